//! Kubernetes' client-go controller machinery, hand-written in Rust.
//!
//! An [`informer`] lists and watches a collection through the [`client`], and keeps it in an indexed cache. Its
//! handlers put keys on a [`workqueue`]. One worker loop takes each key to the `sync` of one of your
//! [`controllers`], and retries failures with backoff.
//! A [`manager`] runs it all, with leader election, health checks and metrics.
//!
//! ```no_run
#![doc = include_str!("../examples/labeler.rs")]
//! ```
//!
//! | To | See |
//! |---|---|
//! | cache only the fields that you read | [`Object`] |
//! | own other objects, or use finalizers and conditions | [`operator`] |
//! | write a whole program, with flags, logging and subcommands | `app`, behind the feature of that name |
//! | tell users what happened | [`events`] |
//! | add metrics of your own | [`metrics`] |
//! | record a run, and play it again | [`recording`]; `replay`, behind the feature of that name |
//! | test against a simulation or a real server | `testing`, behind the feature of that name |
//!
//! # Reading the source
//!
//! Four folders hold what client-go also has, under its names. Read them in this order:
//!
//! | Folder | Start at | For |
//! |---|---|---|
//! | `workqueue` | `state.rs` | `Add`, `Get` and `Done`, with `dirty` and `processing` |
//! | `informer` | `mod.rs` | `ListAndWatch`, `Replace`, `handleDeltas` and `distribute` |
//! | `control_loop` | `worker.rs` | `processNextWorkItem` and `handleErr` |
//! | `election` | `elector.rs` | `acquire`, `renew` and `release` |
//!
//! They use three small helpers: `Signal` (a value that tasks can wait on, like Go's `sync.Cond`) and `Tasks` (a group of
//! tasks that stop together) in `runtime`, and `Fence` (stops a deposed leader's writes) in `client`.
//!
//! What kubeloop adds to them is in `instruments`, and `assembly` and `manager` plug it in.
//! `docs/architecture.md` has the whole layout.

#![cfg_attr(
    not(feature = "replay"),
    expect(dead_code, unused_imports, reason = "parts of some seams are only used by a replay")
)]

// Lets the five controllers name this crate as a user's crate would.
extern crate self as kubeloop;

#[cfg(feature = "app")]
pub mod app;
mod assembly;
pub mod client;
mod control_loop;
pub mod controllers;
#[cfg(feature = "replay")]
pub mod drive;
mod election;
mod env;
pub mod events;
pub mod informer;
mod instruments;
mod key;
mod kube_type;
pub mod manager;
#[cfg(all(doctest, feature = "testing"))]
mod manual;
mod object;
pub mod operator;
pub mod recording;
#[cfg(feature = "replay")]
pub mod replay;
mod runtime;
pub mod selector;
#[cfg(feature = "replay")]
mod server;
mod shards;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
pub mod workqueue;

pub use env::Env;
// The crates whose types are in our signatures.
#[cfg(feature = "app")]
pub use clap;
pub use key::{InvalidKey, ObjectKey};
pub use object::{
    AsObject, DynamicObject, HasMetadata, Identity, Labeled, Meta, Object, PartialObjectMetadata, Protobuf,
    null_as_default,
};
pub use runtime::tasks::TaskFailure;
#[cfg(feature = "crd")]
pub use schemars;
#[doc(inline)]
pub use telemetry::metrics;
pub use {bytes, http, ipnet, jiff, k8s_openapi, prost, serde, serde_json};

/// What nearly every controller uses: `use kubeloop::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::{
        HasMetadata, Labeled, Object, ObjectKey,
        client::{Api, Client, Patch, Resource},
        controllers::{Context, Controller, SyncError},
        events::{EventRecorder, ObjectRef},
        informer::{Index, Lister},
        manager::{LeaderElection, Manager, termination},
        workqueue::{RateLimitingQueue, default_controller_rate_limiter},
    };
}
