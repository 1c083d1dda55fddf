//! Adding a key later. Mirrors `util/workqueue/delaying_queue.go`.

use std::{collections::BTreeMap, ops::Deref, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::RemoteHandle;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{Key, WorkQueue};
use crate::runtime::{clock::instant_after, tasks::spawn_owned};

/// A [`WorkQueue`] that can also add a key after a delay.
pub struct DelayingQueue<K> {
    pub(crate) timer: Arc<Timer<K>>,
    /// The timer's task ends with the last clone of the queue.
    task: Arc<RemoteHandle<()>>,
}

/// The keys that wait for their time, and the queue that they go to then.
pub(crate) struct Timer<K> {
    queue: WorkQueue<K>,
    waiting: Mutex<Waiting<K>>,
    /// Tells the task that the next deadline may be earlier than the one it sleeps for.
    changed: Notify,
}

/// Each waiting key is in both maps. client-go has a heap and a map.
struct Waiting<K> {
    by_time: BTreeMap<Deadline, K>,
    by_key: HashMap<K, Deadline>,
    last_serial: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Deadline {
    at: Instant,
    /// Keeps keys that are due at the same moment apart, and in order.
    serial: u64,
}

/// The hint with which a delayed key is added.
pub(crate) struct DelayEnded;

impl<K: Key> DelayingQueue<K> {
    /// An empty queue. Must be called within a tokio runtime.
    pub fn new() -> Self {
        Self::over(WorkQueue::new())
    }

    pub(crate) fn over(queue: WorkQueue<K>) -> Self {
        let waiting = Waiting { by_time: BTreeMap::new(), by_key: HashMap::default(), last_serial: 0 };
        let timer = Arc::new(Timer { queue, waiting: Mutex::new(waiting), changed: Notify::new() });
        let task = spawn_owned("delaying queue", timer.clone().waiting_loop());
        Self { timer, task: Arc::new(task) }
    }

    /// Adds `key` once `delay` has passed.
    ///
    /// A key has one deadline at most, and the earliest wins. Nothing cancels it: a key that is also added directly
    /// runs now and again when it is due. After shutdown, no delayed key is delivered.
    pub fn add_after(&self, key: K, delay: Duration) {
        let queue = &self.timer.queue;
        if queue.is_shutting_down() {
            return;
        }
        queue.0.observer.retried();
        if delay.is_zero() {
            queue.add_with_hint(key, &DelayEnded);
            return;
        }
        let mut waiting = self.timer.waiting.lock();
        if waiting.insert(&key, instant_after(delay)) {
            queue.0.observer.delayed(&key, delay);
            self.timer.changed.notify_one();
        }
    }
}

impl<K: Key> Timer<K> {
    /// Sleeps until the next deadline, or until `add_after` brings an earlier one.
    async fn waiting_loop(self: Arc<Self>) {
        loop {
            match self.add_due_keys() {
                Some(next) => _ = timeout_at(next, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }

    /// Returns the next deadline.
    fn add_due_keys(&self) -> Option<Instant> {
        let mut waiting = self.waiting.lock();
        let now = Instant::now();
        while let Some(key) = waiting.pop_due(now) {
            self.queue.0.observer.due(&key);
            self.queue.add_with_hint(key, &DelayEnded);
        }
        waiting.by_time.keys().next().map(|next| next.at)
    }

    /// Each waiting key, and when it is due.
    pub fn deadlines(&self) -> Vec<(K, Instant)> {
        self.waiting.lock().by_time.iter().map(|(deadline, key)| (key.clone(), deadline.at)).collect()
    }
}

impl<K: Key> Waiting<K> {
    /// False if the key already has a deadline that is no later.
    fn insert(&mut self, key: &K, at: Instant) -> bool {
        if let Some(current) = self.by_key.get(key) {
            if current.at <= at {
                return false;
            }
            self.by_time.remove(current);
        }
        self.last_serial += 1;
        let deadline = Deadline { at, serial: self.last_serial };
        self.by_key.insert(key.clone(), deadline);
        self.by_time.insert(deadline, key.clone());
        true
    }

    fn pop_due(&mut self, now: Instant) -> Option<K> {
        let first = self.by_time.first_entry()?;
        if first.key().at > now {
            return None;
        }
        let key = first.remove();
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

crate::runtime::opaque_debug!(DelayingQueue<K>);
