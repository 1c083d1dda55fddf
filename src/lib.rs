//! Kubernetes' client-go controller machinery, hand-written in Rust.

pub mod client;
pub mod controllers;
pub mod events;
pub mod informer;
mod key;
pub mod manager;
mod object;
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
