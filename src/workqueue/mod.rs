//! The work queue: what stands between "something changed" and "a worker looks at it".
//!
//! Mirrors client-go's `util/workqueue`, in the same three layers:
//!
//! | Layer | Adds |
//! |---|---|
//! | [`WorkQueue`] | A key added many times runs once, and never on two workers at a time. |
//! | [`DelayingQueue`] | `add_after`: add a key later. |
//! | [`RateLimitingQueue`] | `add_rate_limited`: add it as much later as a [`RateLimiter`] says. |
//!
//! Each layer derefs to the one below, and clones share one queue. Nothing here knows of Kubernetes.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let queue = kubeloop::workqueue::WorkQueue::new();
//! for key in ["a", "b", "a"] {
//!     queue.add(key);
//! }
//! assert_eq!(queue.len(), 2);
//!
//! let item = queue.get().await.unwrap();
//! queue.add("a"); // held back: a worker has it
//! assert_eq!((*item.key(), queue.len()), ("a", 1));
//!
//! drop(item); // client-go's `Done`
//! assert_eq!(queue.len(), 2);
//! # }
//! ```

mod builder;
mod cause;
mod delaying;
mod limiters;
mod monitor;
mod queue;
mod rate_limiting;
mod state;
#[cfg(test)]
mod tests;

pub use builder::QueueBuilder;
pub(crate) use cause::{Cause, Trigger};
pub use delaying::DelayingQueue;
pub use limiters::{
    Bucket, Exponential, FastSlow, MaxOf, RateLimiter, WithMaxWait, default_controller_rate_limiter,
    default_item_based_rate_limiter,
};
pub use queue::{WorkItem, WorkQueue};
pub use rate_limiting::RateLimitingQueue;

/// What a queue can hold. Every type with these traits is one.
pub trait Key: Clone + Eq + std::hash::Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static> Key for K {}
