//! The one worker loop that every controller runs on. Mirrors the loop of Kubernetes' Deployment controller.
//!
//! Every controller has the same three steps:
//!
//! 1. Handlers **enqueue** the keys of whatever may need attention.
//! 2. Workers **process** each key by calling [`Controller::sync`], which compares what is with what should be.
//! 3. **`handle_err`** decides what a failure means: retry with backoff, or give up after `MAX_RETRIES`.
//!
//! Step 1 and `sync` are the controller's own. The rest is in `worker.rs`.

mod controller;
mod error;
mod observer;
mod worker;

pub use controller::Controller;
pub use error::SyncError;
pub(crate) use observer::WorkerObserver;
pub(crate) use worker::Workers;
