//! The options that all three kinds of queue share.

use std::{fmt, sync::Arc};

use super::{DelayingQueue, Key, RateLimiter, RateLimitingQueue, WorkQueue, monitor::Monitor};
use crate::Env;

/// Builds a queue with a name or priorities.
pub struct QueueBuilder<K> {
    fresh_first: bool,
    monitor: Option<Arc<Monitor<K>>>,
}

impl<K: Key> QueueBuilder<K> {
    /// First in, first out, and no metrics.
    pub fn new() -> Self {
        Self { fresh_first: false, monitor: None }
    }

    /// Reports the `workqueue_*` metrics to `env`, under this name.
    pub fn named(self, name: &str, env: &Env) -> Self
    where
        K: fmt::Display,
    {
        Self { monitor: (!name.is_empty()).then(|| Monitor::new(name, env)), ..self }
    }

    /// Lets keys from [`add`](WorkQueue::add) overtake those from [`add_background`](WorkQueue::add_background),
    /// so that a live change need not wait behind a start-up or a resync. While both sorts wait, every fourth key
    /// handed out is a background key, so none starves.
    pub fn fresh_first(self, fresh_first: bool) -> Self {
        Self { fresh_first, ..self }
    }

    /// Builds the plain queue.
    pub fn plain(self) -> WorkQueue<K> {
        WorkQueue::build(self.fresh_first, self.monitor)
    }

    /// Builds a delaying queue. Must be called within a tokio runtime.
    pub fn delaying(self) -> DelayingQueue<K> {
        DelayingQueue::over(self.plain())
    }

    /// Builds a rate-limiting queue. Must be called within a tokio runtime.
    pub fn rate_limiting(self, limiter: impl RateLimiter<K>) -> RateLimitingQueue<K> {
        RateLimitingQueue::over(self.delaying(), limiter)
    }
}

impl<K: Key> Default for QueueBuilder<K> {
    fn default() -> Self {
        Self::new()
    }
}

crate::support::opaque_debug!(QueueBuilder<K>);
