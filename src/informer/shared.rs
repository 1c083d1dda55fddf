//! One reflector and one cache for any number of handlers. Mirrors `tools/cache/shared_informer.go`.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Event, HandlerBuilder, Index, Indexer, InformerError, InformerOptions, Lister, Registration,
    fifo::Fifo,
    health::{Health, Phase},
    intake::{Intake, Transform},
    listener::Listener,
    packed::Packer,
    processor::Processor,
    reflector::{ErrorHandler, Reflector},
};
use crate::{
    Object,
    client::{Api, Error},
    support::{signal::Signal, tasks::catch_panic},
};

const MIN_RESYNC: Duration = Duration::from_secs(1);

/// Keeps a cache of a collection up to date, and tells handlers of each change. Clones are the same informer.
///
/// - The cache follows the server with a delay. It may skip states of an object, but never goes back to an older one.
/// - A handler gets its events one at a time, in order, on a task of its own.
/// - A handler that is added late first hears of every cached object as added. No change is missed or doubled.
/// - An object that does not decode is logged, counted and skipped. Its cached copy stays.
///
/// ```no_run
/// use kubeloop::{client::Client, informer::{InformerOptions, SharedInformer}, k8s_openapi::api::core::v1::Pod};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let pods = SharedInformer::new(Client::infer()?.api::<Pod>(), InformerOptions::default());
/// pods.add_handler(|event| println!("{} changed", event.key()))?;
/// pods.run(std::future::pending()).await?;
/// # Ok(()) }
/// ```
pub struct SharedInformer<K>(Arc<Shared<K>>);

struct Shared<K> {
    options: InformerOptions,
    indexer: Indexer<K>,
    intake: Arc<Intake<K>>,
    processor: Processor<K>,
    health: Arc<Health>,
    hooks: Mutex<Hooks<K>>,
    /// How often to check which handlers are due for a resync.
    check_period: Signal<Duration>,
    /// The latest moment for which someone has asked that the cache be current.
    wanted: Signal<Option<Instant>>,
    /// The tasks of handlers, until `run` spawns them.
    unspawned: Signal<Vec<BoxFuture<'static, ()>>>,
    stop_handlers: CancellationToken,
}

/// What can be set until the informer starts.
struct Hooks<K> {
    transform: Option<Transform<K>>,
    on_error: Option<ErrorHandler>,
}

impl<K: Object> SharedInformer<K> {
    /// An informer for the objects that `api` covers. It does nothing until it is [run](Self::run).
    pub fn new(api: Api<K>, options: InformerOptions) -> Self {
        let (indexer, env) = (Indexer::new(), api.client().env().clone());
        let health = Health::new(api.collection().to_string(), &env);
        let packer = (options.packed && K::PROTOBUF.is_none()).then(Packer::new);
        let intake = Arc::new(Intake {
            api,
            cache: indexer.lister(),
            health: health.clone(),
            transform: OnceLock::new(),
            packer,
        });
        intake.api.listen_for_writes(Arc::downgrade(&intake) as _);
        let (listeners, current_at, check_period, wanted, unspawned, stop_handlers) = Default::default();
        let processor = Processor { cache: indexer.lister(), health: health.clone(), env, listeners, current_at };
        let hooks = Mutex::new(Hooks { transform: None, on_error: None });
        let shared = Shared {
            options,
            indexer,
            intake,
            processor,
            health,
            hooks,
            check_period,
            wanted,
            unspawned,
            stop_handlers,
        };
        shared.check_period.set(shared.options.resync);
        Self(Arc::new(shared))
    }

    /// Reads the cache, also after the informer has stopped.
    pub fn lister(&self) -> Lister<K> {
        self.0.indexer.lister()
    }

    /// Adds an index, at any time until the informer stops. See [`Indexer::add_index`].
    pub fn add_index(
        &self,
        name: &str,
        function: impl Fn(&K) -> Vec<String> + Send + Sync + 'static,
    ) -> Result<Index<K>, InformerError> {
        if self.phase() == Phase::Stopped {
            Err(InformerError::Stopped)
        } else {
            self.0.indexer.add_index(name, function)
        }
    }

    /// Calls `handler` for every change. It should only note what to do, usually by adding a key to a queue.
    pub fn add_handler(&self, handler: impl FnMut(Event<K>) + Send + 'static) -> Result<Registration, InformerError> {
        self.handler().on_event(handler)
    }

    /// Like [`add_handler`](Self::add_handler), with more choices.
    pub fn handler(&self) -> HandlerBuilder<'_, K> {
        HandlerBuilder { informer: self, resync: None }
    }

    /// Changes each object once, before the cache and the handlers see it; usually to drop fields.
    /// It must leave the name, namespace, UID and resourceVersion alone.
    /// With [packed](InformerOptions::packed) storage it runs again on each read, and must give the same result.
    pub fn set_transform(&self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Result<(), InformerError> {
        self.before_start(|hooks| hooks.transform = Some(Arc::new(transform)))
    }

    /// Calls `handler` when a list fails or a watch cannot be opened. The informer keeps trying regardless.
    pub fn set_watch_error_handler(
        &self,
        handler: impl Fn(&Error) + Send + Sync + 'static,
    ) -> Result<(), InformerError> {
        self.before_start(|hooks| hooks.on_error = Some(Box::new(handler)))
    }

    /// Whether the first snapshot is in the cache. It does not mean that handlers have seen it; their
    /// [`Registration`]s say that.
    pub fn has_synced(&self) -> bool {
        self.0.health.condition.read(|condition| condition.synced)
    }

    /// Waits for [`has_synced`](Self::has_synced), for as long as it takes. False if the informer stopped first.
    pub async fn wait_for_sync(&self) -> bool {
        let condition = &self.0.health.condition;
        condition.wait_for(|now| (now.synced || now.phase == Phase::Stopped).then_some(now.synced)).await
    }

    /// Lists and watches until `stop` completes, then waits for handlers that are in the middle of an event.
    ///
    /// An informer runs only once. Dropping this future stops it too, and drops those handlers where they stand.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), InformerError> {
        let (shared, mut on_error) = (&*self.0, None);
        self.before_start(|hooks| {
            hooks.transform.take().into_iter().for_each(|transform| _ = shared.intake.transform.set(transform));
            on_error = hooks.on_error.take();
            shared.health.condition.update(|condition| condition.phase = Phase::Running);
        })?;
        let stopped = Stopped(shared);

        let (fifo, mut handlers) = (Fifo::new(), JoinSet::new());
        let reflector = Reflector::new(&shared.intake, &fifo, &shared.options, on_error);
        let process = async {
            loop {
                shared.processor.process(fifo.pop_batch().await);
            }
        };
        // The reflector and the processor share this task, so what was read is in the store before anything else runs.
        let outcome = catch_panic(async {
            tokio::select! {
                biased;
                () = stop => Ok(()),
                panic = shared.supervise(&mut handlers) => Err(panic),
                never = reflector.run(&shared.check_period, &shared.wanted) => match never {},
                never = process => never,
            }
        });
        let outcome = outcome.await.flatten();
        drop(stopped);
        while handlers.join_next().await.is_some() {}
        outcome.map_err(InformerError::Panicked)
    }

    pub(super) fn register<F: Future<Output = ()> + Send>(
        &self,
        handler: impl FnMut(Event<K>) -> F + Send + 'static,
        resync: Option<Duration>,
    ) -> Result<Registration, InformerError> {
        let shared = &*self.0;
        let _phase_stays = shared.hooks.lock();
        let mut period = resync.unwrap_or(shared.options.resync);
        if !period.is_zero() {
            period = period.max(MIN_RESYNC);
            if self.phase() == Phase::Idle {
                shared.check_period.update(|check| *check = period.min(*check));
            }
            period = period.max(shared.check_period.get());
        }
        if self.phase() == Phase::Stopped {
            return Err(InformerError::Stopped);
        }
        let reports_to = (&shared.health, &shared.processor.env);
        let (listener, registration, task) =
            Listener::new(handler, period, reports_to, shared.stop_handlers.child_token());
        shared.processor.add_listener(listener);
        shared.unspawned.update(|tasks| tasks.push(task));
        Ok(registration)
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.health.name
    }

    fn phase(&self) -> Phase {
        self.0.health.condition.read(|condition| condition.phase)
    }

    fn before_start(&self, change: impl FnOnce(&mut Hooks<K>)) -> Result<(), InformerError> {
        let mut hooks = self.0.hooks.lock();
        match self.phase() {
            Phase::Idle => change(&mut hooks),
            Phase::Running => return Err(InformerError::Started),
            Phase::Stopped => return Err(InformerError::Stopped),
        }
        Ok(())
    }
}

impl<K> Shared<K> {
    /// Spawns the handlers' tasks as they come. Returns only if one panics.
    async fn supervise(&self, handlers: &mut JoinSet<Result<(), String>>) -> String {
        loop {
            for task in self.unspawned.update(std::mem::take) {
                handlers.spawn(catch_panic(task));
            }
            tokio::select! {
                biased;
                Some(ended) = handlers.join_next() => if let Ok(Err(panic)) = ended {
                    return format!("a handler {panic}");
                },
                () = self.unspawned.wait_until(|tasks| !tasks.is_empty()) => {}
            }
        }
    }
}

/// Marks the informer as stopped, however `run` ends.
struct Stopped<'a, K>(&'a Shared<K>);

impl<K> Drop for Stopped<'_, K> {
    fn drop(&mut self) {
        let no_new_handlers = self.0.hooks.lock();
        self.0.health.condition.update(|condition| condition.phase = Phase::Stopped);
        drop(no_new_handlers);
        self.0.stop_handlers.cancel();
        drop(self.0.unspawned.update(std::mem::take));
    }
}

/// An informer of any type, as factories and controllers keep them.
pub(crate) trait AnyInformer: Send + Sync {
    fn name(&self) -> &str;

    fn run_until(&self, stop: CancellationToken) -> BoxFuture<'static, Result<(), InformerError>>;

    fn wait_for_sync(&self) -> BoxFuture<'_, bool>;

    /// Asks at once for a cache that holds every write which the server had accepted by `moment`, and waits for it.
    ///
    /// That takes a new snapshot. A watch cannot show it: silence may mean no change, or a connection that lags.
    fn make_current(&self, moment: Instant) -> BoxFuture<'_, ()>;
}

impl<K: Object> AnyInformer for SharedInformer<K> {
    fn name(&self) -> &str {
        self.name()
    }

    fn run_until(&self, stop: CancellationToken) -> BoxFuture<'static, Result<(), InformerError>> {
        let informer = self.clone();
        async move { informer.run(stop.cancelled()).await }.boxed()
    }

    fn wait_for_sync(&self) -> BoxFuture<'_, bool> {
        self.wait_for_sync().boxed()
    }

    fn make_current(&self, moment: Instant) -> BoxFuture<'_, ()> {
        self.0.wanted.update(|wanted| *wanted = Some(moment).max(*wanted));
        self.0.processor.current_at.wait_until(move |current_at| *current_at >= Some(moment)).boxed()
    }
}

impl<K> Clone for SharedInformer<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for SharedInformer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedInformer({})", self.0.health.name)
    }
}
