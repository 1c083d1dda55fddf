//! How something outside follows a queue. Mirrors the interface `queueMetrics` in `util/workqueue/metrics.go`.
//!
//! The queue tells its observer what happens and never asks it anything, so a reader can skip every call to one.

use std::{any::Any, time::Duration};

/// What the caller of an add says about it, such as why it happened.
/// The queue passes this to its order and its observer, and never reads it.
pub type Hint<'a> = &'a dyn Any;

/// What a plain `add` says.
pub const NO_HINT: Hint = &();

/// What an observer wants to remember about one key, such as when it was added.
/// The queue keeps this beside the key, so that the observer needs no table of its own, and never reads it.
pub type Memo = Option<Box<dyn Any + Send + Sync>>;

/// Is told of each step of each key. Most calls come under the queue's lock, so it must not call the queue.
pub trait QueueObserver<K>: Send + Sync {
    /// The key became dirty, and is ready for a worker.
    fn queued(&self, _key: &K, _hint: Hint) -> Memo {
        None
    }

    /// The key became dirty while a worker has it.
    fn held(&self, _key: &K, _hint: Hint) -> Memo {
        None
    }

    /// The key was added while it was dirty already.
    fn merged(&self, _key: &K, _hint: Hint, _memo: &mut Memo) {}

    /// A worker took the key.
    fn started(&self, _key: &K, _memo: &mut Memo) {}

    /// The worker let go of it.
    fn done(&self, _key: &K, _memo: Memo) {}

    /// `add_after` was called.
    fn retried(&self) {}

    /// The key will be added after `delay`.
    fn delayed(&self, _key: &K, _delay: Duration) {}

    /// That delay is over.
    fn due(&self, _key: &K) {}
}

/// Nobody is watching.
impl<K> QueueObserver<K> for () {}
