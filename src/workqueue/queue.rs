//! The plain queue: a lock and two wake-up signals around [`State`]. Mirrors `util/workqueue/queue.go`.

use std::{fmt, pin::pin, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{
    Cause, Key, QueueBuilder, Trigger,
    cause::Causes,
    monitor::Monitor,
    state::{Added, Lane, State},
};

/// A queue of keys that need work.
///
/// - Keys are handed out in the order they were added.
/// - A key that is added again before its turn keeps its place, and runs once.
/// - A key that is added while a worker has it runs once more afterwards, never at the same time.
/// - There is no capacity limit: the queue cannot hold more than there are keys.
pub struct WorkQueue<K>(Arc<Shared<K>>);

struct Shared<K> {
    inner: Mutex<Inner<K>>,
    /// Wakes one sleeping caller of `get` for each key that becomes ready.
    key_ready: Notify,
    /// Wakes callers of `shut_down_with_drain`. Separate, so that they cannot swallow a wake-up meant for a worker.
    drained: Notify,
    fresh_first: bool,
    monitor: Option<Arc<Monitor<K>>>,
}

struct Inner<K> {
    state: State<K>,
    /// Callers of `get` that found nothing and have not been woken since. One that gave up is counted too, which costs
    /// a needless wake-up and no more.
    sleepers: usize,
    shutting_down: bool,
    draining: bool,
}

/// A key that a worker has. Dropping it is client-go's `Done`, so an early return or a panic cannot leave it stuck.
#[must_use = "dropping the item ends the work on its key"]
pub struct WorkItem<K: Key> {
    key: K,
    causes: Option<Box<Causes>>,
    queue: WorkQueue<K>,
}

impl<K: Key> WorkQueue<K> {
    /// An empty queue. For metrics or priorities, use [`QueueBuilder`].
    pub fn new() -> Self {
        QueueBuilder::new().plain()
    }

    pub(super) fn build(fresh_first: bool, monitor: Option<Arc<Monitor<K>>>) -> Self {
        let inner = Mutex::new(Inner { state: State::new(), sleepers: 0, shutting_down: false, draining: false });
        Self(Arc::new(Shared { inner, key_ready: Notify::new(), drained: Notify::new(), fresh_first, monitor }))
    }

    /// Marks `key` as needing work. Never waits. Does nothing after shutdown.
    pub fn add(&self, key: K) {
        self.add_because(key, Trigger::Direct.into());
    }

    /// Like [`add`](Self::add), for work that is not urgent. See [`QueueBuilder::fresh_first`].
    pub fn add_background(&self, key: K) {
        self.add_because(key, Trigger::Resync.into());
    }

    pub(crate) fn add_because(&self, key: K, cause: Cause) {
        let lane = if self.0.fresh_first && cause.is_background() { Lane::Background } else { Lane::Fresh };
        let mut inner = self.0.inner.lock();
        if inner.shutting_down {
            return;
        }
        let watched = self.monitor().map(|monitor| (monitor, key.clone()));
        let added = inner.state.add(key, lane);
        if let Some((monitor, key)) = watched {
            monitor.added(key, added, cause);
        }
        if added == Added::Queued {
            self.wake_one(inner);
        }
    }

    fn wake_one(&self, mut inner: MutexGuard<Inner<K>>) {
        if inner.sleepers > 0 {
            inner.sleepers -= 1;
            drop(inner);
            self.0.key_ready.notify_one();
        }
    }

    /// Waits for the next key. `None` means that the queue is shut down and empty.
    ///
    /// Cancellation-safe: if the future is dropped, no key is lost.
    pub async fn get(&self) -> Option<WorkItem<K>> {
        // A worker whose syncs never wait would otherwise keep its thread until the queue is empty.
        tokio::task::coop::consume_budget().await;
        loop {
            if let Some(item) = self.try_get() {
                return Some(item);
            }
            // Enabled before looking again, so that an add in between is not missed. If this future is dropped after
            // it was woken, `Notify` passes the wake-up on.
            let mut key_ready = pin!(self.0.key_ready.notified());
            key_ready.as_mut().enable();
            match &mut *self.0.inner.lock() {
                inner if inner.state.ready() > 0 => continue,
                inner if inner.shutting_down => return None,
                inner => inner.sleepers += 1,
            }
            key_ready.await;
        }
    }

    /// The next key, if one is ready.
    pub fn try_get(&self) -> Option<WorkItem<K>> {
        self.hand_out(State::get)
    }

    /// The first ready key that `wanted` accepts.
    pub(crate) fn take(&self, wanted: impl Fn(&K) -> bool) -> Option<WorkItem<K>> {
        self.hand_out(|state| state.take(wanted))
    }

    fn hand_out(&self, choose: impl FnOnce(&mut State<K>) -> Option<K>) -> Option<WorkItem<K>> {
        let mut inner = self.0.inner.lock();
        let key = choose(&mut inner.state)?;
        let causes = self.monitor().and_then(|monitor| monitor.started(&key));
        drop(inner);
        Some(WorkItem { key, causes, queue: self.clone() })
    }

    fn done(&self, key: &K) {
        let mut inner = self.0.inner.lock();
        let ready = inner.state.done(key);
        if let Some(monitor) = self.monitor() {
            monitor.done(key);
        }
        if inner.draining && inner.state.processing() == 0 {
            self.0.drained.notify_waiters();
        }
        if ready {
            self.wake_one(inner);
        }
    }

    /// How many keys are ready. Those that a worker has and those that are delayed do not count.
    pub fn len(&self) -> usize {
        self.0.inner.lock().state.ready()
    }

    /// Whether no key is ready.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Ignores all further adds. Keys that are ready are still handed out; then `get` returns `None`.
    pub fn shut_down(&self) {
        self.begin_shutdown(false);
    }

    /// Shuts down, then waits until no worker has a key, or until someone calls [`shut_down`](Self::shut_down).
    /// It does not wait for keys that are merely ready. If the future is dropped, the queue stays shut down.
    pub async fn shut_down_with_drain(&self) {
        self.begin_shutdown(true);
        loop {
            let drained = self.0.drained.notified();
            if self.inspect(|inner| !inner.draining || inner.state.processing() == 0) {
                return;
            }
            drained.await;
        }
    }

    /// Whether either kind of shutdown has begun.
    pub fn is_shutting_down(&self) -> bool {
        self.inspect(|inner| inner.shutting_down)
    }

    /// The name that it was built with, or an empty one.
    pub fn name(&self) -> &str {
        self.monitor().map_or("", |monitor| &monitor.name)
    }

    /// The ready keys whose latest cause was not a timer or a resync.
    pub(crate) fn ready_by_event(&self) -> Vec<K> {
        let by_event = |key: &&K| {
            let trigger = self.monitor().and_then(|monitor| monitor.trigger(key));
            !matches!(trigger, Some(Trigger::Timer | Trigger::Resync))
        };
        self.inspect(|inner| inner.state.ready_keys().filter(by_event).cloned().collect())
    }

    /// How many keys workers have.
    pub(crate) fn processing(&self) -> usize {
        self.inspect(|inner| inner.state.processing())
    }

    pub(super) fn monitor(&self) -> Option<&Monitor<K>> {
        self.0.monitor.as_deref()
    }

    fn inspect<R>(&self, look: impl FnOnce(&Inner<K>) -> R) -> R {
        look(&self.0.inner.lock())
    }

    fn begin_shutdown(&self, draining: bool) {
        let mut inner = self.0.inner.lock();
        (inner.shutting_down, inner.draining) = (true, draining);
        drop(inner);
        self.0.key_ready.notify_waiters();
        self.0.drained.notify_waiters();
    }
}

impl<K: Key> WorkItem<K> {
    /// The key to work on.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// Why it was queued. Only a named queue keeps track.
    pub(crate) fn causes(&self) -> Option<&Causes> {
        self.causes.as_deref()
    }
}

impl<K: Key> Drop for WorkItem<K> {
    fn drop(&mut self) {
        self.queue.done(&self.key);
    }
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Key> fmt::Debug for WorkQueue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkQueue").field("name", &self.name()).field("len", &self.len()).finish()
    }
}

impl<K: Key + fmt::Debug> fmt::Debug for WorkItem<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WorkItem").field(&self.key).finish()
    }
}
