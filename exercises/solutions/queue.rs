//! The work queue. Chapter 5 explains it. In client-go it is `util/workqueue/queue.go`.
//!
//! A key is the name of an object that a worker should look at. Keep one rule true: a key is in `ready` exactly when
//! it is in `dirty` and not in `processing`.

use std::collections::{HashSet, VecDeque};

#[derive(Default)]
pub struct Queue {
    /// The keys that a worker may take, oldest first.
    ready: VecDeque<String>,
    /// The keys that need a sync which has not begun yet.
    dirty: HashSet<String>,
    /// The keys that a worker has.
    processing: HashSet<String>,
}

impl Queue {
    /// Notes that `key` needs a sync.
    pub fn add(&mut self, key: &str) {
        let was_clean = self.dirty.insert(key.to_owned());
        if was_clean && !self.processing.contains(key) {
            self.ready.push_back(key.to_owned());
        }
    }

    /// Hands the oldest ready key to a worker, if there is one.
    pub fn get(&mut self) -> Option<String> {
        let key = self.ready.pop_front()?;
        self.dirty.remove(&key);
        self.processing.insert(key.clone());
        Some(key)
    }

    /// Notes that the worker has finished with `key`.
    pub fn done(&mut self, key: &str) {
        self.processing.remove(key);
        if self.dirty.contains(key) {
            self.ready.push_back(key.to_owned());
        }
    }

    /// How many keys are ready.
    pub fn len(&self) -> usize {
        self.ready.len()
    }
}
