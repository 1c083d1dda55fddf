//! Kubernetes Events: the notes that `kubectl describe` shows under an object. Mirrors client-go's `tools/record`.
//!
//! Recording one never blocks and never fails. Events are best effort, so they may be merged, held back or lost;
//! each is also logged. In a controller, get a recorder from [`Context::events`](crate::controllers::Context::events).

mod correlator;
mod sink;

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
pub use sink::EventSink;

use crate::{
    Object, ObjectKey,
    client::{Client, Resource},
};

/// The object that an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    api_version: String,
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    resource_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    field_path: String,
}

impl ObjectRef {
    /// Refers to `object` in full. `kubectl describe` finds events by the UID.
    pub fn of(resource: &Resource, object: &impl Object) -> Self {
        let identity = object.identity();
        let (uid, resource_version) = (identity.uid.into(), identity.resource_version.into());
        Self { uid, resource_version, ..Self::named(resource, object.key()) }
    }

    /// Refers to an object that may not exist.
    pub fn named(resource: &Resource, key: impl Into<ObjectKey>) -> Self {
        let (key, (uid, resource_version, field_path)) = (key.into(), Default::default());
        let (namespace, name) = (key.namespace().unwrap_or_default().into(), key.name().into());
        let (api_version, kind) = (resource.api_version().into(), resource.kind().into());
        Self { api_version, kind, namespace, name, uid, resource_version, field_path }
    }

    /// Refers to a part of the object, such as `spec.containers{web}`.
    pub fn field(self, path: &str) -> Self {
        Self { field_path: path.into(), ..self }
    }
}

/// Records events in the name of one component. Cheap to clone.
#[derive(Clone)]
pub struct EventRecorder {
    sink: EventSink,
    client: Client,
    source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
struct Source {
    component: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    host: String,
}

/// Something that happened once.
#[derive(Clone, Debug)]
struct Occurrence {
    source: Source,
    object: ObjectRef,
    kind: &'static str,
    reason: String,
    message: String,
    at: Timestamp,
}

impl EventRecorder {
    /// Also names the node that the events come from.
    pub fn on_host(mut self, host: &str) -> Self {
        host.clone_into(&mut self.source.host);
        self
    }

    /// Records that something went as it should. `reason` is one UpperCamelCase word, for programs.
    pub fn normal(&self, object: &ObjectRef, reason: &str, message: impl fmt::Display) {
        self.record("Normal", object, reason, message.to_string());
    }

    /// Records that something needs a person's attention.
    pub fn warning(&self, object: &ObjectRef, reason: &str, message: impl fmt::Display) {
        self.record("Warning", object, reason, message.to_string());
    }

    fn record(&self, kind: &'static str, object: &ObjectRef, reason: &str, message: String) {
        let (source, object, at) = (self.source.clone(), object.clone(), self.client.env().now());
        self.sink.push(&self.client, Occurrence { source, object, kind, reason: reason.into(), message, at });
    }
}

crate::support::opaque_debug!(EventRecorder);
