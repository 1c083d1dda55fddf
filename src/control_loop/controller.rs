//! What a controller has to provide. Mirrors the `syncHandler` and `maxRetries` of a Go controller.

use std::fmt;

use super::SyncError;
use crate::workqueue::Key;

/// Brings one thing at a time to the state that it should be in.
pub trait Controller: Send + Sync + 'static {
    /// What names one such thing; usually an [`ObjectKey`](crate::ObjectKey).
    type Key: Key + fmt::Display;

    /// How often a failing key is retried before it is dropped. The next event or resync brings it back.
    const MAX_RETRIES: u32 = 15;

    /// Reads the caches, and writes whatever differs from what should be.
    ///
    /// It is told the key and never what happened: any number of events may have merged into this call, or none at
    /// all. It never runs twice at once for one key. A panic counts as a failure of that key.
    fn sync(&self, key: &Self::Key) -> impl Future<Output = Result<(), SyncError>> + Send;
}
