//! Retrying with backoff. Mirrors `util/workqueue/rate_limiting_queue.go`.

use std::{ops::Deref, sync::Arc, time::Duration};

use super::{DelayingQueue, Key, RateLimiter};

/// A [`DelayingQueue`] that asks a [`RateLimiter`] how long a failed key should wait.
pub struct RateLimitingQueue<K> {
    queue: DelayingQueue<K>,
    limiter: Arc<dyn RateLimiter<K>>,
}

impl<K: Key> RateLimitingQueue<K> {
    /// An empty queue. Must be called within a tokio runtime.
    pub fn new(limiter: impl RateLimiter<K>) -> Self {
        Self::over(DelayingQueue::new(), limiter)
    }

    pub(crate) fn over(queue: DelayingQueue<K>, limiter: impl RateLimiter<K>) -> Self {
        Self { queue, limiter: Arc::new(limiter) }
    }

    /// Adds `key` after the delay that the limiter gives it, and returns that delay.
    /// The limiter is charged even if the key already has an earlier deadline.
    pub fn add_rate_limited(&self, key: K) -> Duration {
        let delay = self.limiter.when(&key);
        self.queue.add_after(key, delay);
        delay
    }

    /// Makes the limiter forget `key`'s failures. Nothing else does, so a key that is never forgotten is remembered
    /// for ever. It does not take the key out of the queue.
    pub fn forget(&self, key: &K) {
        self.limiter.forget(key);
    }

    /// How often `key` was added rate-limited since it was last forgotten.
    pub fn num_requeues(&self, key: &K) -> u32 {
        self.limiter.num_requeues(key)
    }
}

impl<K> Deref for RateLimitingQueue<K> {
    type Target = DelayingQueue<K>;

    fn deref(&self) -> &DelayingQueue<K> {
        &self.queue
    }
}

impl<K> Clone for RateLimitingQueue<K> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), limiter: self.limiter.clone() }
    }
}

crate::runtime::opaque_debug!(RateLimitingQueue<K>);
