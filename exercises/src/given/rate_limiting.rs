//! Your delaying queue and your limiter, joined. In client-go it is `util/workqueue/rate_limiting_queue.go`.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    task::Poll,
    time::{Duration, Instant},
};

use crate::exercises::{delaying::DelayingQueue, limiter::Exponential};

/// A queue that several workers can share. A key's first retry comes after 10 ms.
pub struct RateLimitingQueue {
    delaying: RefCell<DelayingQueue>,
    limiter: RefCell<Exponential>,
    now: Cell<Instant>,
    is_shut_down: Cell<bool>,
}

impl RateLimitingQueue {
    pub fn add(&self, key: &str) {
        self.delaying.borrow_mut().queue.add(key);
    }

    /// Waits for a key. Returns `None` once the queue has been shut down.
    pub async fn get(&self) -> Option<String> {
        poll_fn(|_| match self.delaying.borrow_mut().queue.get() {
            Some(key) => Poll::Ready(Some(key)),
            None if self.is_shut_down.get() => Poll::Ready(None),
            None => Poll::Pending,
        })
        .await
    }

    pub fn done(&self, key: &str) {
        self.delaying.borrow_mut().queue.done(key);
    }

    /// Counts a failure of `key`, and adds it again after the delay that the limiter gives.
    pub fn add_rate_limited(&self, key: &str) {
        let delay = self.limiter.borrow_mut().when(key);
        self.delaying.borrow_mut().add_after(key, delay, self.now.get());
    }

    /// How many failures of `key` have been counted.
    pub fn num_requeues(&self, key: &str) -> u32 {
        self.limiter.borrow().num_requeues(key)
    }

    /// Clears that count. It does not take the key out of the queue, and it is not `done`.
    pub fn forget(&self, key: &str) {
        self.limiter.borrow_mut().forget(key);
    }

    /// For the judge.
    pub fn shut_down(&self) {
        self.is_shut_down.set(true);
    }

    /// For the judge: moves the clock on.
    pub fn pass(&self, time: Duration) {
        self.now.set(self.now.get() + time);
        self.delaying.borrow_mut().add_due_keys(self.now.get());
    }
}

impl Default for RateLimitingQueue {
    fn default() -> Self {
        Self {
            delaying: RefCell::default(),
            limiter: RefCell::new(Exponential::new(Duration::from_millis(10), Duration::from_secs(1))),
            now: Cell::new(Instant::now()),
            is_shut_down: Cell::new(false),
        }
    }
}
