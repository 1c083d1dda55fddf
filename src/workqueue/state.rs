//! The rules of the queue, with no locks and no waiting. Mirrors `Add`, `Get` and `Done` in `util/workqueue/queue.go`.
//!
//! A key is *dirty* if it needs a sync, and *processing* while a worker has it. It is *ready*, and so in the order,
//! exactly when it is dirty and not processing. Everything that the queue promises follows from keeping that true.
//!
//! Skip `observer`, `hint` and `memo` as you read. They only carry news to the outside, and no rule depends on them.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Hint, Key, Memo, NO_HINT, Order, QueueObserver};

pub struct QueueState<K> {
    /// The keys that need a sync. This and `processing` are used as sets: the values belong to the observer.
    pub dirty: HashMap<K, Memo>,
    /// The keys that a worker has.
    pub processing: HashMap<K, Memo>,
    /// The keys that are ready. client-go calls this field `queue`.
    pub order: Box<dyn Order<K>>,
    observer: Arc<dyn QueueObserver<K>>,
}

impl<K: Key> QueueState<K> {
    pub fn new(order: Box<dyn Order<K>>, observer: Arc<dyn QueueObserver<K>>) -> Self {
        Self { dirty: HashMap::default(), processing: HashMap::default(), order, observer }
    }

    /// Marks `key` as dirty. True if that made it ready.
    pub fn add(&mut self, key: K, hint: Hint) -> bool {
        // It is waiting already, and will run once.
        if let Some(memo) = self.dirty.get_mut(&key) {
            self.observer.merged(&key, hint, memo);
            self.order.touch(&key, hint);
            return false;
        }
        // A worker has it. Queueing it now would let a second worker run it too; `done` queues it instead.
        if self.processing.contains_key(&key) {
            let memo = self.observer.held(&key, hint);
            self.order.hold(&key, hint);
            self.dirty.insert(key, memo);
            return false;
        }
        let memo = self.observer.queued(&key, hint);
        self.dirty.insert(key.clone(), memo);
        self.order.push(key, hint);
        true
    }

    /// Hands out the next ready key.
    pub fn get(&mut self) -> Option<K> {
        let key = self.order.pop()?;
        // It stops being dirty now, not when the sync ends. So a change during the sync makes it dirty again.
        let (key_copy, mut memo) = self.dirty.remove_entry(&key).expect("every key in the order is dirty");
        self.observer.started(&key, &mut memo);
        self.processing.insert(key_copy, memo);
        Some(key)
    }

    /// Ends the processing of `key`. True if that made it ready, because it was added in the meantime.
    pub fn done(&mut self, key: &K) -> bool {
        let memo = self.processing.remove(key).flatten();
        self.observer.done(key, memo);
        if !self.dirty.contains_key(key) {
            return false;
        }
        self.order.push(key.clone(), NO_HINT);
        true
    }
}
