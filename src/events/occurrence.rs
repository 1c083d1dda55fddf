//! What an event says: who saw what happen to which object.

use jiff::Timestamp;
use serde::Serialize;

use crate::{AsObject, ObjectKey, client::Resource};

/// The object that an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub(super) api_version: String,
    pub(super) kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) namespace: String,
    pub(super) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) resource_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) field_path: String,
}

impl ObjectRef {
    /// Refers to `object` in full. `kubectl describe` finds events by the UID.
    pub fn of<Via>(resource: &Resource, object: &impl AsObject<Via>) -> Self {
        let identity = object.object_identity();
        let (uid, resource_version) = (identity.uid.into(), identity.resource_version.into());
        Self { uid, resource_version, ..Self::named(resource, ObjectKey::new(identity.namespace, identity.name)) }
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

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Reporter {
    pub(super) component: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) host: String,
}

/// Something that happened once.
#[derive(Clone, Debug)]
pub(super) struct Occurrence {
    pub(super) source: Reporter,
    pub(super) object: ObjectRef,
    pub(super) kind: &'static str,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) at: Timestamp,
}
