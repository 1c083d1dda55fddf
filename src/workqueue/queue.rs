//! The plain queue: a lock and two wake-up signals around the rules in `state.rs`. Mirrors `util/workqueue/queue.go`.

use std::{fmt, pin::pin, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{FirstInFirstOut, Hint, Key, NO_HINT, Order, QueueObserver, QueueState};
use crate::runtime::time_slice::give_way;

/// A queue of keys that need work.
///
/// - A plain queue hands keys out in the order in which they became ready. A queue from a
///   [`Manager`](crate::manager::Manager) does not: by default, a key with a live change goes ahead of keys from the
///   first list or a resync. See [`QueueBuilder::fresh_first`](super::QueueBuilder::fresh_first).
/// - A key that is added again before its turn runs once. In a plain queue it keeps its place.
/// - A key that is added while a worker has it runs once more afterwards, never at the same time.
/// - There is no capacity limit: the queue cannot hold more than there are keys.
pub struct WorkQueue<K>(pub(crate) Arc<SharedQueue<K>>);

/// What the clones of a queue share.
pub(crate) struct SharedQueue<K> {
    name: String,
    locked: Mutex<Locked<K>>,
    /// Wakes one sleeping caller of `get` for each key that becomes ready. client-go's `cond`.
    key_ready: Notify,
    /// Wakes callers of `shut_down_with_drain`. Separate, so that they cannot swallow a wake-up meant for a worker.
    drained: Notify,
    pub(super) observer: Arc<dyn QueueObserver<K>>,
}

struct Locked<K> {
    state: QueueState<K>,
    /// Callers of `get` that found nothing and have not been woken since. Counting them saves a busy queue the cost of
    /// waking nobody. One that gave up is counted too, which costs a needless wake-up and no more.
    sleepers: usize,
    shutting_down: bool,
    draining: bool,
}

/// A key that a worker has. Dropping it is client-go's `Done`, so an early return or a panic cannot leave it stuck.
#[must_use = "dropping the item ends the work on its key"]
pub struct WorkItem<K: Key> {
    key: K,
    queue: WorkQueue<K>,
}

impl<K: Key> WorkQueue<K> {
    /// An empty queue. For metrics or priorities, use [`QueueBuilder`](super::QueueBuilder).
    pub fn new() -> Self {
        Self::from_parts("", Box::new(FirstInFirstOut::new()), Arc::new(()))
    }

    pub(crate) fn from_parts(name: &str, order: Box<dyn Order<K>>, observer: Arc<dyn QueueObserver<K>>) -> Self {
        let state = QueueState::new(order, observer.clone());
        Self(Arc::new(SharedQueue {
            name: name.to_owned(),
            locked: Mutex::new(Locked { state, sleepers: 0, shutting_down: false, draining: false }),
            key_ready: Notify::new(),
            drained: Notify::new(),
            observer,
        }))
    }

    /// Marks `key` as needing work. Never waits. Does nothing after shutdown.
    pub fn add(&self, key: K) {
        self.add_with_hint(key, NO_HINT);
    }

    pub(crate) fn add_with_hint(&self, key: K, hint: Hint) {
        let mut locked = self.0.locked.lock();
        if locked.shutting_down {
            return;
        }
        let became_ready = locked.state.add(key, hint);
        if became_ready {
            self.wake_a_worker(locked);
        }
    }

    /// Waits for the next key. `None` means that the queue is shut down and empty.
    ///
    /// Cancellation-safe: if the future is dropped, no key is lost.
    pub async fn get(&self) -> Option<WorkItem<K>> {
        // A worker whose syncs never wait would otherwise keep its thread until the queue is empty.
        give_way().await;
        loop {
            // A shortcut for a busy queue. The rest of the loop is client-go's `for … { q.cond.Wait() }`.
            if let Some(item) = self.try_get() {
                return Some(item);
            }
            // Start listening, then look once more, so that an add in between is not missed.
            // If this future is dropped after it was woken, `Notify` passes the wake-up on to another.
            let mut key_ready = pin!(self.0.key_ready.notified());
            key_ready.as_mut().enable();
            {
                let mut locked = self.0.locked.lock();
                if let Some(key) = locked.state.get() {
                    return Some(WorkItem { key, queue: self.clone() });
                }
                if locked.shutting_down {
                    return None;
                }
                locked.sleepers += 1;
            }
            key_ready.await;
        }
    }

    /// The next key, if one is ready.
    pub fn try_get(&self) -> Option<WorkItem<K>> {
        let key = self.0.locked.lock().state.get()?;
        Some(WorkItem { key, queue: self.clone() })
    }

    /// Called when a [`WorkItem`] is dropped.
    fn done(&self, key: &K) {
        let mut locked = self.0.locked.lock();
        let became_ready = locked.state.done(key);
        if locked.draining && locked.state.processing.is_empty() {
            self.0.drained.notify_waiters();
        }
        if became_ready {
            self.wake_a_worker(locked);
        }
    }

    fn wake_a_worker(&self, mut locked: MutexGuard<Locked<K>>) {
        if locked.sleepers > 0 {
            locked.sleepers -= 1;
            drop(locked);
            self.0.key_ready.notify_one();
        }
    }

    /// How many keys are ready. Those that a worker has and those that are delayed do not count.
    pub fn len(&self) -> usize {
        self.0.locked.lock().state.order.len()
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
            {
                let locked = self.0.locked.lock();
                if !locked.draining || locked.state.processing.is_empty() {
                    return;
                }
            }
            drained.await;
        }
    }

    fn begin_shutdown(&self, draining: bool) {
        let mut locked = self.0.locked.lock();
        locked.shutting_down = true;
        locked.draining = draining;
        drop(locked);
        self.0.key_ready.notify_waiters();
        self.0.drained.notify_waiters();
    }

    /// Whether either kind of shutdown has begun.
    pub fn is_shutting_down(&self) -> bool {
        self.0.locked.lock().shutting_down
    }

    /// The name that it was built with, or an empty one.
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

impl<K> SharedQueue<K> {
    /// Lets something outside look at the sets, or exchange the order, under the lock.
    pub fn with_state<R>(&self, visit: impl FnOnce(&mut QueueState<K>) -> R) -> R {
        visit(&mut self.locked.lock().state)
    }
}

impl<K: Key> WorkItem<K> {
    /// The key to work on.
    pub fn key(&self) -> &K {
        &self.key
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
