//! How something outside follows a controller's workers.
//!
//! A worker tells its observer what happens and never asks it anything, so a reader can skip every call to one.

use std::time::Duration;

use super::SyncError;

/// Is told what became of each sync.
pub trait WorkerObserver<K>: Send + Sync {
    fn succeeded(&self, _key: &K) {}

    /// The key will come again after `delay`. The first `retry` is number 1.
    fn retrying(&self, _key: &K, _error: &SyncError, _retry: u32, _delay: Duration) {}

    /// The key is given up until its next event or resync.
    fn dropped(&self, _key: &K, _error: &SyncError) {}

    /// The process must end.
    fn fatal(&self, _key: &K, _error: &SyncError) {}
}

/// Nobody is watching.
impl<K> WorkerObserver<K> for () {}
