//! One reflector and one cache for any number of handlers.
//! Mirrors `tools/cache/shared_informer.go`, and `processLoop` and `processDeltas` in `controller.go`.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Deleted, Delta, Event, Index, InformerError, InformerObserver, ListWatch, Lister, ReflectorConfig, Registration,
    Store, StoredEvent, StoredObject, Transform,
    fifo::{Change, Fifo, Snapshot},
    handler_tasks::HandlerTasks,
    listener::Listener,
    reflector::{Reflector, WatchErrorHandler},
};
use crate::{
    Object,
    client::{Error, wire::EventType},
    runtime::{signal::Signal, tasks::catch_panic},
};

const MIN_RESYNC: Duration = Duration::from_secs(1);

/// Keeps a cache of a collection up to date, and tells handlers of each change. Clones are the same informer.
///
/// - The cache follows the server with a delay. It may skip states of an object, but never goes back to an older one.
/// - A handler gets its events one at a time, in order, on a task of its own.
/// - A handler that is added late first hears of every cached object as added. No change is missed or doubled.
/// - An object that does not decode causes no event, and its cached copy stays. See [`Lister::undecodable`].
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
pub struct SharedInformer<K>(pub(crate) Arc<InformerState<K>>);

/// What the clones of an informer share.
pub(crate) struct InformerState<K> {
    pub name: String,
    pub list_watch: ListWatch<K>,
    reflector_config: ReflectorConfig,
    pub cache: Lister<K>,
    observer: Arc<dyn InformerObserver<K>>,

    /// Locked from before a delta is applied until every listener has its event. A new listener takes the same lock
    /// while it reads the store, so it neither misses a change nor hears one twice. client-go's `blockDeltas`.
    listeners: Mutex<Vec<Listener<K>>>,
    handler_tasks: HandlerTasks,
    /// The resync period of a handler that does not choose one.
    default_resync_period: Duration,
    /// How often to check which listeners are due for a resync.
    resync_check_period: Signal<Duration>,

    /// Also locked by whatever changes the phase, or must not see it change. client-go's `startedLock`.
    hooks: Mutex<Hooks<K>>,
    pub lifecycle: Signal<Lifecycle>,
    /// The latest moment that [`SharedInformer::make_current`] was given.
    wanted_current_at: Signal<Option<Instant>>,
}

/// What can be set until the informer starts.
struct Hooks<K> {
    transform: Option<Transform<K>>,
    watch_error_handler: Option<WatchErrorHandler>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Lifecycle {
    pub phase: Phase,
    /// Whether the first snapshot is in the store.
    pub synced: bool,
    /// The store holds every write that the server had accepted by then.
    current_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Idle,
    Running,
    Stopped,
}

impl<K: Object> SharedInformer<K> {
    /// client-go's `NewSharedIndexInformer`. [`Self::new`] calls it with the parts that kubeloop uses by default.
    pub(crate) fn from_parts(list_watch: ListWatch<K>, reflector_config: ReflectorConfig, resync: Duration) -> Self {
        Self(Arc::new(InformerState {
            name: list_watch.api.collection().to_string(),
            cache: list_watch.cache.clone(),
            observer: list_watch.observer.clone(),
            list_watch,
            reflector_config,
            listeners: Mutex::default(),
            handler_tasks: HandlerTasks::default(),
            default_resync_period: resync,
            resync_check_period: Signal::new(resync),
            hooks: Mutex::new(Hooks { transform: None, watch_error_handler: None }),
            lifecycle: Signal::default(),
            wanted_current_at: Signal::default(),
        }))
    }

    /// Lists and watches until `stop` completes, then waits for handlers that are in the middle of an event.
    ///
    /// An informer runs only once. A panic, or dropping this future, stops it too, and drops those handlers where they
    /// stand.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), InformerError> {
        let state = &*self.0;
        let mut watch_error_handler = None;
        state.before_start(|hooks| {
            if let Some(transform) = hooks.transform.take() {
                _ = state.list_watch.transform.set(transform);
            }
            watch_error_handler = hooks.watch_error_handler.take();
            state.lifecycle.update(|lifecycle| lifecycle.phase = Phase::Running);
        })?;
        let stop_on_drop = StopOnDrop(state);

        let fifo = Fifo::new();
        let period = &state.resync_check_period;
        let reflector = Reflector::new(&state.list_watch, &fifo, &state.reflector_config, period, watch_error_handler);
        let mut handlers = FuturesUnordered::new();
        // Both ends of the FIFO share this task, so a delta is applied as soon as the reflector has to wait.
        let work = async {
            tokio::select! {
                biased;
                () = stop => Ok(()),
                panic = state.handler_tasks.supervise(&mut handlers) => Err(panic),
                never = state.run_reflector(reflector) => match never {},
                never = state.process_loop(&fifo) => match never {},
            }
        };
        let outcome = catch_panic(work).await.flatten();
        drop(stop_on_drop);
        // After a panic, the caller must hear at once that the cache stands still.
        while outcome.is_ok() && handlers.next().await.is_some() {}
        outcome.map_err(InformerError::Panicked)
    }

    /// Reads the cache, also after the informer has stopped.
    pub fn lister(&self) -> Lister<K> {
        self.0.cache.clone()
    }

    /// Adds an index, at any time until the informer stops. See [`Indexer::add_index`](super::Indexer::add_index).
    pub fn add_index(
        &self,
        name: &str,
        function: impl Fn(&K) -> Vec<String> + Send + Sync + 'static,
    ) -> Result<Index<K>, InformerError> {
        if self.0.phase() == Phase::Stopped {
            return Err(InformerError::Stopped);
        }
        self.0.cache.add_index(name, Arc::new(function))
    }

    /// Changes each object once, before the cache and the handlers see it; usually to drop fields.
    /// It must leave the name, namespace, UID and resourceVersion alone.
    /// With [packed](super::InformerOptions::packed) storage it runs again on each read, and must give the same result.
    ///
    /// An informer has one, for all who share it. A second call replaces the first.
    pub fn set_transform(&self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Result<(), InformerError> {
        self.0.before_start(|hooks| hooks.transform = Some(Arc::new(transform)))
    }

    /// Calls `handler` when a list fails or a watch is refused. The informer keeps trying regardless. As in client-go, a
    /// watch or a streaming list that meets a server which is down or busy is tried again without a call. A second
    /// handler replaces the first.
    pub fn set_watch_error_handler(
        &self,
        handler: impl Fn(&Error) + Send + Sync + 'static,
    ) -> Result<(), InformerError> {
        self.0.before_start(|hooks| hooks.watch_error_handler = Some(Box::new(handler)))
    }

    /// Whether the first snapshot is in the cache. It does not mean that handlers have seen it; their
    /// [`Registration`]s say that.
    pub fn has_synced(&self) -> bool {
        self.0.lifecycle.get().synced
    }

    /// Waits for [`has_synced`](Self::has_synced), for as long as it takes. False if the informer stopped first.
    pub async fn wait_for_sync(&self) -> bool {
        self.0.lifecycle.wait_until(|lifecycle| lifecycle.synced || lifecycle.phase == Phase::Stopped).await;
        self.has_synced()
    }

    /// Asks for a cache that holds every write which the server had accepted by `moment`. A new leader needs that.
    ///
    /// It takes a new snapshot. A watch cannot show it: silence may mean no change, or a connection that lags.
    pub(crate) fn make_current(&self, moment: Instant) {
        self.0.wanted_current_at.update(|wanted| *wanted = Some(moment).max(*wanted));
    }

    /// False if the informer stopped first.
    pub(crate) async fn wait_until_current(&self, moment: Instant) -> bool {
        let is_current = |lifecycle: &Lifecycle| lifecycle.current_at >= Some(moment);
        self.0.lifecycle.wait_until(|lifecycle| is_current(lifecycle) || lifecycle.phase == Phase::Stopped).await;
        self.0.lifecycle.read(is_current)
    }

    /// For when the future that was to run it is dropped before it has begun.
    pub(crate) fn stop_unless_started(&self) {
        if self.0.phase() == Phase::Idle {
            drop(StopOnDrop(&self.0));
        }
    }

    /// Lets handlers that are added from now on resync this often, even if the informer is running. Zero is never.
    pub(crate) fn allow_resync_every(&self, period: Duration) {
        if period.is_zero() {
            return;
        }
        let period = period.max(MIN_RESYNC);
        self.0.resync_check_period.update(|check| *check = if check.is_zero() { period } else { period.min(*check) });
    }

    /// Adds a handler, and first tells it of everything that is in the store already.
    pub(super) fn add_listener<F: Future<Output = ()> + Send>(
        &self,
        handler: impl FnMut(Event<K>) -> F + Send + 'static,
        resync_period: Option<Duration>,
    ) -> Result<Registration, InformerError> {
        let state = &*self.0;
        let _phase_cannot_change = state.hooks.lock();
        if state.phase() == Phase::Stopped {
            return Err(InformerError::Stopped);
        }
        let resync_period = state.agree_on_resync_period(resync_period.unwrap_or(state.default_resync_period));
        let listener = Listener::new(resync_period, state.handler_tasks.new_stop_token());
        let registration = listener.registration.clone();
        let task = listener.run(handler, state.observer.clone());

        let mut listeners = state.listeners.lock();
        if self.has_synced() {
            for object in state.cache.store.read().contents().objects.values() {
                listener.add(Event::Added { object: object.clone(), initial: true });
            }
            listener.add_synced_mark();
        }
        listeners.push(listener);
        state.handler_tasks.add(task);
        Ok(registration)
    }
}

impl<K: Object> InformerState<K> {
    /// Runs the reflector, and starts it over whenever someone asks for a more current cache.
    async fn run_reflector(&self, mut reflector: Reflector<'_, K>) -> Infallible {
        loop {
            let wanted = self.wanted_current_at.get();
            reflector.require_current_at(wanted);
            tokio::select! {
                biased;
                () = self.wanted_current_at.wait_until(|now_wanted| *now_wanted != wanted) => {}
                never = reflector.run() => match never {},
            }
        }
    }

    async fn process_loop(&self, fifo: &Fifo<K>) -> Infallible {
        loop {
            self.handle_deltas(fifo.pop_batch().await);
        }
    }

    /// Applies deltas to the store, and then tells the listeners what that changed.
    fn handle_deltas(&self, deltas: Vec<Delta<K>>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.has_ended());
        // The reflector begins with a snapshot, so that is what the first deltas are.
        let is_initial_list = !self.lifecycle.get().synced;
        let mut events = Vec::new();
        let mut current_at = None;

        let mut store = self.cache.store.write();
        for delta in deltas {
            self.observer.popped(&delta);
            match delta {
                Delta::Changed(change) => events.extend(self.apply(&mut *store, change)),
                Delta::Bookmark { resource_version, .. } => store.set_resource_version(&resource_version),
                Delta::Replace(snapshot) => {
                    current_at = snapshot.current_at;
                    events.extend(self.replace(&mut *store, snapshot, is_initial_list));
                }
                Delta::Resync(tick) => self.resync(&*store, &mut listeners, tick),
            }
        }
        let objects = store.contents().objects.len();
        // Handlers hear of a change only once it can be read.
        drop(store);

        for event in events {
            distribute(&listeners, &event);
        }
        if is_initial_list {
            for listener in listeners.iter() {
                listener.add_synced_mark();
            }
            self.lifecycle.update(|lifecycle| lifecycle.synced = true);
            tracing::info!(informer = self.name, objects, "synced");
        }
        if current_at.is_some() {
            self.lifecycle.update(|lifecycle| lifecycle.current_at = current_at);
        }
    }

    /// Applies one change from the watch, and returns the event for it.
    fn apply(&self, store: &mut dyn Store<K>, change: Change<K>) -> Option<StoredEvent<K>> {
        let Change { kind, key, resource_version, object } = change;
        let event = match (kind, object) {
            (EventType::Deleted, Ok(last)) => {
                store.remove(&key);
                Some(Event::Deleted(Deleted::Final(last)))
            }
            // Its final state does not decode, so the cached copy is the best that we have.
            (EventType::Deleted, Err(_)) => store.remove(&key).map(|cached| Event::Deleted(Deleted::Tombstone(cached))),
            // The store decides between added and updated, whichever of the two the server said.
            (_, Ok(new)) => match store.insert(&key, &new) {
                Some(old) => Some(Event::Updated { old, new }),
                None => Some(Event::Added { object: new, initial: false }),
            },
            // An object that does not decode is not gone. Its cached copy stays.
            (_, Err(error)) => {
                store.mark_undecodable(key, error);
                None
            }
        };
        store.set_resource_version(&resource_version);
        event.inspect(|event| self.observer.stored(event))
    }

    /// Swaps the store's content for a snapshot, and returns the events that lead from the one to the other.
    /// Does the job of the FIFO's `Replace` in client-go.
    fn replace(&self, store: &mut dyn Store<K>, snapshot: Snapshot<K>, is_initial_list: bool) -> Vec<StoredEvent<K>> {
        let Snapshot { mut objects, undecodable, resource_version, .. } = snapshot;
        // An object that does not decode is not gone. Its cached copy stays.
        for key in undecodable.keys() {
            if let Some(cached) = store.get(key).or_else(|| store.contents().objects.get(key)) {
                objects.entry(key.clone()).or_insert_with(|| cached.clone());
            }
        }
        let before = store.replace(objects, &resource_version);
        for (key, error) in undecodable {
            store.mark_undecodable(key, error);
        }
        let after = &store.contents().objects;

        let mut events = Vec::new();
        for (key, cached) in &before {
            // It was deleted while no watch was open, so no watch will ever report that, or its final state.
            if !after.contains_key(key) {
                events.push(Event::Deleted(Deleted::Tombstone(cached.clone())));
            }
        }
        for (key, new) in after {
            events.push(match before.get(key) {
                Some(old) => Event::Updated { old: old.clone(), new: new.clone() },
                None => Event::Added { object: new.clone(), initial: is_initial_list },
            });
        }
        for event in &events {
            self.observer.stored(event);
        }
        events
    }

    /// Reminds each listener that is due of every object. It reads only the cache.
    fn resync(&self, store: &dyn Store<K>, listeners: &mut [Listener<K>], tick: Instant) {
        for listener in listeners {
            if listener.should_resync(tick) {
                self.observer.resyncing();
                for object in store.contents().objects.values() {
                    listener.add(Event::Updated { old: object.clone(), new: object.clone() });
                }
            }
        }
    }

    /// The period that a handler gets if it asks for `desired`. Until the start, the checks are made frequent enough
    /// for it. After that, it cannot resync more often than we check.
    fn agree_on_resync_period(&self, desired: Duration) -> Duration {
        if desired.is_zero() {
            return desired;
        }
        let desired = desired.max(MIN_RESYNC);
        if self.phase() == Phase::Idle {
            self.resync_check_period.update(|check| *check = desired.min(*check));
        }
        desired.max(self.resync_check_period.get())
    }

    fn before_start(&self, change: impl FnOnce(&mut Hooks<K>)) -> Result<(), InformerError> {
        let mut hooks = self.hooks.lock();
        match self.phase() {
            Phase::Idle => change(&mut hooks),
            Phase::Running => return Err(InformerError::Started),
            Phase::Stopped => return Err(InformerError::Stopped),
        }
        Ok(())
    }

    pub fn phase(&self) -> Phase {
        self.lifecycle.get().phase
    }

    /// How many events wait for a handler.
    pub fn backlog(&self) -> usize {
        self.listeners.lock().iter().map(Listener::backlog).sum()
    }
}

/// Puts an event into the buffer of each listener that wants it.
fn distribute<K: Object>(listeners: &[Listener<K>], event: &StoredEvent<K>) {
    // A new list reports every object, also those that have not changed. To a handler, that is a resync.
    let is_sync = event.repeats_a_version(StoredObject::identity);
    for listener in listeners {
        if !is_sync || listener.is_syncing {
            listener.add(event.duplicate());
        }
    }
}

/// Marks the informer as stopped, however `run` ends.
struct StopOnDrop<'a, K>(&'a InformerState<K>);

impl<K> Drop for StopOnDrop<'_, K> {
    fn drop(&mut self) {
        let no_new_handlers = self.0.hooks.lock();
        self.0.lifecycle.update(|lifecycle| lifecycle.phase = Phase::Stopped);
        drop(no_new_handlers);
        self.0.handler_tasks.stop();
    }
}

impl<K> Clone for SharedInformer<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for SharedInformer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedInformer({})", self.0.name)
    }
}
