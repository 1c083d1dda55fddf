//! Adding a key later. Mirrors `util/workqueue/delaying_queue.go`.

use std::{collections::BTreeMap, ops::Deref, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Key, QueueBuilder, Trigger, WorkQueue};
use crate::support::deadline_after;

/// A [`WorkQueue`] that can also add a key after a delay.
pub struct DelayingQueue<K> {
    timer: Arc<Timer<K>>,
    /// The timer task ends with the last clone of the queue.
    task: Arc<AbortOnDropHandle<()>>,
}

struct Timer<K> {
    queue: WorkQueue<K>,
    waiting: Mutex<Waiting<K>>,
    /// Tells the task that the next deadline may be earlier than the one it sleeps for.
    changed: Notify,
}

/// A deadline, and a serial number that keeps equal deadlines apart and in order.
type Slot = (Instant, u64);

struct Waiting<K> {
    by_time: BTreeMap<Slot, K>,
    by_key: HashMap<K, Slot>,
    serial: u64,
}

impl<K: Key> DelayingQueue<K> {
    /// An empty queue. Must be called within a tokio runtime.
    pub fn new() -> Self {
        QueueBuilder::new().delaying()
    }

    pub(super) fn over(queue: WorkQueue<K>) -> Self {
        let waiting = Mutex::new(Waiting { by_time: BTreeMap::new(), by_key: HashMap::default(), serial: 0 });
        let timer = Arc::new(Timer { queue, waiting, changed: Notify::new() });
        Self { task: Arc::new(AbortOnDropHandle::new(tokio::spawn(timer.clone().run()))), timer }
    }

    /// Adds `key` once `delay` has passed.
    ///
    /// A key has one deadline at most, and the earliest wins. Nothing cancels it: a key that is also added directly
    /// runs now and again when it is due. After shutdown, no delayed key is delivered.
    pub fn add_after(&self, key: K, delay: Duration) {
        if self.is_shutting_down() {
            return;
        }
        if let Some(monitor) = self.monitor() {
            monitor.add_after_called();
        }
        if delay.is_zero() {
            return self.add_because(key, Trigger::Timer.into());
        }
        let deadline = deadline_after(delay);
        let mut waiting = self.timer.waiting.lock();
        if waiting.insert(&key, deadline) {
            if let Some(monitor) = self.monitor() {
                monitor.delayed(&key, deadline, delay);
            }
            self.timer.changed.notify_one();
        }
    }
}

impl<K: Key> Timer<K> {
    async fn run(self: Arc<Self>) {
        loop {
            match self.add_due_keys() {
                Some(next) => _ = timeout_at(next, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }

    /// Returns the next deadline.
    fn add_due_keys(&self) -> Option<Instant> {
        let (mut waiting, now) = (self.waiting.lock(), Instant::now());
        while let Some(key) = waiting.pop_due(now) {
            if let Some(monitor) = self.queue.monitor() {
                monitor.due(&key);
            }
            self.queue.add_because(key, Trigger::Timer.into());
        }
        waiting.by_time.first_key_value().map(|(&(deadline, _), _)| deadline)
    }
}

impl<K: Key> Waiting<K> {
    /// False if the key already has a deadline that is no later.
    fn insert(&mut self, key: &K, deadline: Instant) -> bool {
        if self.by_key.get(key).is_some_and(|&(current, _)| current <= deadline) {
            return false;
        }
        self.serial += 1;
        if let Some(later) = self.by_key.insert(key.clone(), (deadline, self.serial)) {
            self.by_time.remove(&later);
        }
        self.by_time.insert((deadline, self.serial), key.clone());
        true
    }

    fn pop_due(&mut self, now: Instant) -> Option<K> {
        let key = self.by_time.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.by_key.remove(&key);
        Some(key)
    }
}

impl<K> Deref for DelayingQueue<K> {
    type Target = WorkQueue<K>;

    fn deref(&self) -> &WorkQueue<K> {
        &self.timer.queue
    }
}

impl<K> Clone for DelayingQueue<K> {
    fn clone(&self) -> Self {
        Self { timer: self.timer.clone(), task: self.task.clone() }
    }
}

impl<K: Key> Default for DelayingQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

crate::support::opaque_debug!(DelayingQueue<K>);
