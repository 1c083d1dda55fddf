//! What a controller is made of, and the five controllers that come with kubeloop.
//!
//! Every controller has the same three steps:
//!
//! 1. Handlers **enqueue** the keys of whatever may need attention.
//! 2. Workers **process** each key by calling [`Controller::sync`], which compares what is with what should be.
//! 3. **`handle_err`** decides what a failure means: retry with backoff, or give up after `MAX_RETRIES`.
//!
//! Steps 2 and 3 are written once, in `control_loop/worker.rs`. [`Context`] has what a controller needs to set itself
//! up, and a [`Manager`](crate::manager::Manager) runs it. `examples/labeler.rs` is a whole one.
//!
//! The five use only kubeloop's public API. To change one, copy its folder into your own crate.

pub mod addresses;
pub mod node_ipam;
pub mod node_manager;
pub mod nodelink;
pub mod pod_route;
pub mod service_cidr;

pub use crate::{
    control_loop::{Controller, SyncError},
    manager::context::Context,
};
