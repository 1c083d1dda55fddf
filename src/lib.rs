//! Kubernetes' client-go controller machinery, hand-written in Rust.
//!
//! An [`informer`] lists and watches a collection through the [`client`], and keeps it in an indexed cache. Its
//! handlers put keys on a [`workqueue`]. One worker loop, in [`controllers`], takes each key to your `sync` and retries
//! failures with backoff. A [`manager`] runs it all, with leader election, health checks and metrics.
//!
//! ```no_run
#![doc = include_str!("../examples/labeler.rs")]
//! ```
//!
//! | To | See |
//! |---|---|
//! | cache only the fields that you read | [`Object`] |
//! | own other objects, or use finalizers and conditions | [`operator`] |
//! | tell users what happened | [`events`] |
//! | record a run | [`recording`] |
//! | test against a recording, a simulation or a real server | `testing`, behind the feature of that name |

#![cfg_attr(not(feature = "testing"), expect(dead_code, reason = "some hooks are only used by a replay"))]

pub mod client;
pub mod controllers;
pub mod events;
pub mod informer;
mod key;
pub mod manager;
#[cfg(all(doctest, feature = "testing"))]
mod manual;
mod object;
pub mod operator;
pub mod recording;
pub mod selector;
mod support;
#[cfg(feature = "testing")]
pub mod testing;
pub mod workqueue;

pub use k8s_openapi;
pub use key::{InvalidKey, ObjectKey};
pub use object::{DynamicObject, Identity, Labeled, Meta, Object, PartialObjectMetadata, Protobuf};
pub use support::{env::Env, tasks::TaskFailure};

/// What nearly every controller uses: `use kubeloop::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::{
        Labeled, Object, ObjectKey,
        client::{Api, Client, Patch, Resource},
        controllers::{Context, Controller, SyncError},
        events::{EventRecorder, ObjectRef},
        informer::{Index, Lister},
        manager::{LeaderElection, Manager, termination},
        workqueue::{RateLimitingQueue, default_controller_rate_limiter},
    };
}
