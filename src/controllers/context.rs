//! What a controller sets itself up with, and the order in which it may start.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Controller, SyncError, diagnosis::Diagnosis, worker::Worker};
use crate::{
    Env, Object,
    client::{Api, BuiltIn, Client},
    events::{EventRecorder, EventSink},
    informer::{AnyInformer, Event, InformerError, InformerFactory, InformerOptions, Registration, SharedInformer},
    support::{
        env::Probe,
        signal::Signal,
        tasks::Tasks,
        trace::{Stage, current_sync},
    },
    workqueue::{Cause, Key, QueueBuilder, RateLimiter, RateLimitingQueue, Trigger, WorkQueue},
};

const STARTING: &str = "starting";

/// What a manager provides to a controller.
#[derive(Clone)]
pub(crate) struct Host {
    pub client: Client,
    pub factory: Arc<InformerFactory>,
    pub informer_options: InformerOptions,
    pub tasks: Tasks,
    pub events: EventSink,
    /// Since when this controller may act.
    pub leading_since: Arc<Signal<Option<Instant>>>,
    pub fresh_first: bool,
    /// Overrides every controller's resync period.
    pub resync: Option<Duration>,
}

/// A controller's access to the cluster, the shared informers and the manager. Cheap to clone.
///
/// Ask it for informers and a queue, connect them with [`enqueue`](Self::enqueue), then [`run`](Self::run).
/// Nothing needs to watch for shutdown: the manager drops the set-up future, and lets running syncs finish.
#[derive(Clone)]
pub struct Context {
    host: Host,
    resync: Duration,
    standing: Arc<Standing>,
    needs: Arc<Mutex<Needs>>,
}

/// What must be synced before the workers start.
#[derive(Clone, Default)]
struct Needs {
    informers: Vec<Arc<dyn AnyInformer>>,
    handlers: Vec<Registration>,
}

/// The controller's own line in `/readyz`.
struct Standing {
    name: String,
    verdict: Mutex<Result<(), String>>,
}

impl Context {
    /// The resync period of a controller that does not choose one.
    pub const DEFAULT_RESYNC: Duration = Duration::from_secs(300);

    pub(crate) fn new(name: &str, host: Host) -> Self {
        let standing = Arc::new(Standing { name: name.to_owned(), verdict: Mutex::new(Err(STARTING.into())) });
        host.client.env().add_probe(&standing);
        Self { host, resync: Self::DEFAULT_RESYNC, standing, needs: Arc::default() }
    }

    /// Sets how often later calls of [`enqueue`](Self::enqueue) queue every object again. That is what brings a
    /// dropped key back, so choose zero, for never, only if something else does.
    pub fn with_resync(self, period: Duration) -> Self {
        Self { resync: period, ..self }
    }

    /// That period, unless the manager overrides it.
    pub fn resync(&self) -> Duration {
        self.host.resync.unwrap_or(self.resync)
    }

    /// The client to write with. Under leader election, it refuses writes unless this process surely leads.
    pub fn client(&self) -> &Client {
        &self.host.client
    }

    /// Shorthand for the client's [`api`](Client::api).
    pub fn api<K: Object + BuiltIn>(&self) -> Api<K> {
        self.client().api()
    }

    /// The wall clock and jitter. Take timestamps from here, so that a replay or a simulation controls them.
    pub fn env(&self) -> &Env {
        self.client().env()
    }

    /// A recorder for Kubernetes Events from `component`.
    pub fn events(&self, component: &str) -> EventRecorder {
        self.host.events.recorder(self.client(), component)
    }

    /// The informer for what `api` covers, shared with other controllers. The workers will wait for it.
    pub fn informer<K: Object>(&self, api: &Api<K>) -> SharedInformer<K> {
        self.configured_informer(api, |options| options)
    }

    /// Like [`informer`](Self::informer). If nobody has asked for this one yet, `configure` adjusts its options.
    pub fn configured_informer<K: Object>(
        &self,
        api: &Api<K>,
        configure: impl FnOnce(InformerOptions) -> InformerOptions,
    ) -> SharedInformer<K> {
        // An informer whose own period is zero could never resync for a controller that comes later.
        let period = Some(self.resync()).filter(|period| !period.is_zero()).unwrap_or(Self::DEFAULT_RESYNC);
        let informer = self.host.factory.configured(api, |options| configure(options.resync(period)));
        self.needs.lock().informers.push(Arc::new(informer.clone()));
        informer
    }

    /// A queue that reports metrics under `name`, which must be unique in the process.
    pub fn queue<Q: Key + fmt::Display>(&self, name: &str, limiter: impl RateLimiter<Q>) -> RateLimitingQueue<Q> {
        QueueBuilder::new().named(name, self.env()).fresh_first(self.host.fresh_first).rate_limiting(limiter)
    }

    /// Adds a handler to `informer` that adds to `queue` whichever keys `keys_for` gives for an event.
    ///
    /// Keys from the initial list and from resyncs go in as background work.
    pub fn enqueue<K: Object, Q: Key, Keys: IntoIterator<Item = Q>>(
        &self,
        informer: &SharedInformer<K>,
        queue: &WorkQueue<Q>,
        mut keys_for: impl FnMut(&Event<K>) -> Keys + Send + 'static,
    ) -> Result<(), InformerError> {
        let (queue, env, source) = (queue.clone(), self.env().clone(), informer.name().to_owned());
        let handler = informer.handler().resync(self.resync()).on_event(move |event| {
            for key in keys_for(&event) {
                queue.add_because(key, cause(&event, env.explains().then_some(&source)));
            }
        })?;
        self.needs.lock().handlers.push(handler);
        Ok(())
    }

    /// Adds `key` to `queue` now, and again after each [`resync`](Self::resync) period. For a key that needs a sync
    /// even when there is no object whose events or resyncs could queue it.
    pub fn enqueue_periodically<Q: Key>(&self, queue: &WorkQueue<Q>, key: Q) {
        queue.add_because(key.clone(), Trigger::Initial.into());
        let (queue, period) = (queue.clone(), self.resync());
        if !period.is_zero() {
            self.spawn(async move {
                loop {
                    tokio::time::sleep(period).await;
                    queue.add_because(key.clone(), Trigger::Resync.into());
                }
            });
        }
    }

    /// Starts the informers, and waits until this controller may act: it leads, if there is an election, and its
    /// caches hold everything that was written until then. [`run`](Self::run) does this first.
    pub async fn ready(&self) {
        let Needs { informers, handlers } = self.needs.lock().clone();
        let make_current = |since| informers.iter().map(|informer| informer.make_current(since)).collect::<Vec<_>>();
        // Asking before they start makes their first snapshot count. A standby's will have to be taken again.
        drop(self.host.leading_since.get().map(make_current));
        informers.iter().for_each(|informer| self.host.factory.start_only(&**informer));
        for informer in &informers {
            informer.wait_for_sync().await;
        }
        // Whatever the controller itself has said stays.
        if self.is_starting() {
            self.set_readiness(Ok(()));
        }

        let since = self.host.leading_since.wait_for(|since| *since).await;
        for current in make_current(since) {
            current.await;
        }
        for handler in &handlers {
            handler.wait_for_sync().await;
        }
    }

    /// Waits until [`ready`](Self::ready), then processes `queue` with this many workers (at least one) until the
    /// manager stops or the queue is shut down. If the future is dropped, the workers finish their syncs and stop.
    pub async fn run<C: Controller>(
        &self,
        controller: C,
        queue: RateLimitingQueue<C::Key>,
        workers: usize,
    ) -> Result<(), SyncError> {
        let (tasks, workers) = (self.host.tasks.child(), workers.max(1));
        let name = Some(queue.name()).filter(|name| !name.is_empty()).unwrap_or(&self.standing.name).to_owned();
        let _stop = (tasks.stopping().clone().drop_guard(), ShutDownOnDrop(WorkQueue::clone(&queue)));
        self.ready().await;

        let diagnosis = Diagnosis::new(&name, self.env());
        let worker = Arc::new(Worker { controller, queue, tasks: tasks.clone(), diagnosis });
        #[cfg(feature = "testing")]
        if let Some(schedule) = self.env().schedule.as_ref().filter(|_| !worker.queue.name().is_empty()) {
            let scripted = super::scripted::Scripted::new(worker.clone(), workers);
            if schedule.drive(&name, Arc::downgrade(&scripted) as _) {
                tasks.stopping().cancelled().await;
                return Ok(());
            }
        }
        tracing::info!(queue = name, workers, "starting workers");
        for worker in std::iter::repeat_n(worker, workers) {
            tasks.spawn_graceful(&name, async move {
                worker.run().await;
                Ok(())
            });
        }
        tasks.join().await;
        Ok(())
    }

    /// Runs `task` beside the controller until it is stopped. An error or a panic in it stops the manager.
    pub fn spawn(&self, task: impl Future<Output = Result<(), SyncError>> + Send + 'static) {
        self.host.tasks.spawn(&self.standing.name, async { task.await.map_err(|error| error.to_string()) });
    }

    /// A context for work that ends before the controller does. Its informers are its own, and end with its
    /// [`stop`](Self::stop).
    pub fn scope(&self) -> Self {
        let tasks = self.host.tasks.child();
        let factory = Arc::new(InformerFactory::within(tasks.child(), self.host.informer_options.clone()));
        Self { host: Host { factory, tasks, ..self.host.clone() }, needs: Arc::default(), ..self.clone() }
    }

    /// Stops the workers and tasks of this context, and waits for running syncs. So never call it from one of those.
    pub async fn stop(&self) {
        self.host.tasks.stop().await;
    }

    /// Sets what `/readyz` says of this controller, apart from its informers. It says `starting` until this is
    /// called or the informers have synced.
    pub fn set_readiness(&self, verdict: Result<(), String>) {
        *self.standing.verdict.lock() = verdict;
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.standing.verdict.lock().as_ref().is_err_and(|cause| cause == STARTING)
    }

    /// Logs what a sync has done, in words that a replay can also use for its narration.
    pub fn note(&self, what: impl fmt::Display) {
        tracing::info!("{what}");
        let (queue, key) = current_sync().unwrap_or_default();
        self.env().trace(Stage::Note, &queue, key, format_args!("{}: {what}", self.standing.name));
    }
}

fn cause<K: Object>(event: &Event<K>, source: Option<&String>) -> Cause {
    let trigger = match event {
        Event::Added { initial: true, .. } => Trigger::Initial,
        _ if event.is_resync() => Trigger::Resync,
        _ => Trigger::Change,
    };
    let identity = event.object().identity();
    let text = |source| format!("{source} {} {} at version {}", event.key(), event.verb(), identity.resource_version);
    Cause {
        trigger,
        version: identity.version().filter(|_| trigger == Trigger::Change),
        text: source.map(text).map(Into::into),
    }
}

struct ShutDownOnDrop<K: Key>(WorkQueue<K>);

impl<K: Key> Drop for ShutDownOnDrop<K> {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

impl Probe for Standing {
    fn readiness(&self) -> Option<(String, Result<(), String>)> {
        Some((format!("controller {}", self.name), self.verdict.lock().clone()))
    }
}

crate::support::opaque_debug!(Context);
