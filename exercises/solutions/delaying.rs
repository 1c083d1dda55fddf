//! The delaying queue. Chapter 6 explains it. In client-go it is `util/workqueue/delaying_queue.go`.
//!
//! It holds keys back until their time has come, and then adds them to your `Queue`. It has no timer and never reads
//! the clock: the caller says what time it is.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::queue::Queue;

#[derive(Default)]
pub struct DelayingQueue {
    pub queue: Queue,
    /// When each waiting key is due.
    deadlines: HashMap<String, Instant>,
}

impl DelayingQueue {
    /// Arranges for `key` to be added once `delay` has passed. If it is waiting already, the earlier deadline wins.
    ///
    /// With a delay of zero it adds the key at once, and leaves `deadlines` alone.
    pub fn add_after(&mut self, key: &str, delay: Duration, now: Instant) {
        if delay.is_zero() {
            self.queue.add(key);
            return;
        }
        let wanted = now + delay;
        let deadline = self.deadlines.entry(key.to_owned()).or_insert(wanted);
        *deadline = wanted.min(*deadline);
    }

    /// Moves every key that is due to `queue`, the earliest first. It is called whenever time has passed.
    pub fn add_due_keys(&mut self, now: Instant) {
        let mut due = Vec::new();
        for (key, deadline) in &self.deadlines {
            if *deadline <= now {
                due.push((*deadline, key.clone()));
            }
        }
        due.sort();
        for (_, key) in due {
            self.deadlines.remove(&key);
            self.queue.add(&key);
        }
    }
}
