//! The one worker loop, and the five controllers that run on it.
//!
//! Every controller has the same three steps:
//!
//! 1. Handlers **enqueue** the keys of whatever may need attention.
//! 2. Workers **process** each key by calling [`Controller::sync`], which compares what is with what should be.
//! 3. **`handle_err`** decides what a failure means: retry with backoff, or give up after `MAX_RETRIES`.
//!
//! Steps 2 and 3 are in `worker.rs`, once. [`Context`] has what a controller needs to set itself up, and a
//! [`Manager`](crate::manager::Manager) runs it. `examples/labeler.rs` is a whole one.

pub mod addresses;
mod context;
mod diagnosis;
mod error;
pub mod node_ipam;
pub mod node_manager;
pub mod nodelink;
pub mod pod_route;
#[cfg(feature = "testing")]
mod scripted;
pub mod service_cidr;
mod worker;

use std::fmt;

pub use context::Context;
pub(crate) use context::Host;
pub use error::SyncError;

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
