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
//! To read the source, start with `state.rs`: it has client-go's `Add`, `Get` and `Done`.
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

mod delaying;
mod key;
mod limiters;
mod observer;
mod order;
mod queue;
mod rate_limiting;
mod state;
#[cfg(test)]
mod tests;

pub use delaying::DelayingQueue;
pub(crate) use delaying::{DelayEnded, Timer};
pub use key::Key;
pub use limiters::{
    Bucket, Exponential, FastSlow, MaxOf, RateLimiter, WithMaxWait, default_controller_rate_limiter,
    default_item_based_rate_limiter,
};
pub(crate) use observer::{Hint, Memo, NO_HINT, QueueObserver};
pub(crate) use order::{FirstInFirstOut, Order};
pub(crate) use queue::SharedQueue;
pub use queue::{WorkItem, WorkQueue};
pub use rate_limiting::RateLimitingQueue;
pub(crate) use state::QueueState;

// Builds these queues with metrics and priorities. It is offered here, but is no part of this module.
pub use crate::assembly::QueueBuilder;
