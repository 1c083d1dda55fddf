//! Gives a queue its order and its observer.

use std::{fmt, sync::Arc};

use crate::{
    Env,
    instruments::{FreshFirst, QueueMonitor},
    workqueue::{DelayingQueue, FirstInFirstOut, Key, Order, RateLimiter, RateLimitingQueue, WorkQueue},
};

/// Builds a queue with a name or priorities.
pub struct QueueBuilder<K> {
    fresh_first: bool,
    monitor: Option<Arc<QueueMonitor<K>>>,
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
        if name.is_empty() {
            return Self { monitor: None, ..self };
        }
        let monitor = Arc::new(QueueMonitor::new(name, env.metrics(), env.tracer.clone()));
        env.probes.add(&monitor);
        Self { monitor: Some(monitor), ..self }
    }

    /// Lets keys from [`add`](WorkQueue::add) overtake those from [`add_background`](WorkQueue::add_background),
    /// so that a live change need not wait behind a start-up or a resync. While both sorts wait, every fourth key
    /// handed out is a background key, so none starves.
    pub fn fresh_first(self, fresh_first: bool) -> Self {
        Self { fresh_first, ..self }
    }

    /// Builds the plain queue.
    pub fn plain(self) -> WorkQueue<K> {
        let order: Box<dyn Order<K>> =
            if self.fresh_first { Box::new(FreshFirst::new()) } else { Box::new(FirstInFirstOut::new()) };
        let Some(monitor) = self.monitor else { return WorkQueue::from_parts("", order, Arc::new(())) };
        let queue = WorkQueue::from_parts(&monitor.name, order, monitor.clone());
        monitor.attach(&queue);
        queue
    }

    /// Builds a delaying queue. Must be called within a tokio runtime.
    pub fn delaying(self) -> DelayingQueue<K> {
        let monitor = self.monitor.clone();
        let queue = DelayingQueue::over(self.plain());
        if let Some(monitor) = monitor {
            monitor.attach_timer(&queue);
        }
        queue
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

crate::runtime::opaque_debug!(QueueBuilder<K>);
