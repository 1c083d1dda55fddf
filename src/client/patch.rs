//! The four ways to describe a change.

use serde::Serialize;
use serde_json::{Value, json};

use crate::AsObject;

pub(super) const APPLY: &str = "application/apply-patch+yaml";

/// A change to an object.
///
/// Prefer it to [`Api::update`](super::Api::update): a Rust struct drops the fields that it does not know, and
/// writing it back would erase them.
#[derive(Clone, PartialEq)]
pub struct Patch {
    pub(super) content_type: &'static str,
    pub(super) body: Value,
    pub(super) field_manager: String,
    pub(super) force: bool,
    /// The UID of the object that must be unchanged, if any.
    pub(super) uid: String,
}

impl Patch {
    /// A JSON merge patch: maps are merged, `null` removes a key, and a list is replaced whole.
    pub fn merge(body: Value) -> Self {
        let (field_manager, uid) = Default::default();
        Self { content_type: "application/merge-patch+json", body, field_manager, force: false, uid }
    }

    /// Like [`merge`](Self::merge), but lists such as `conditions` are merged by their key. For built-in types only.
    pub fn strategic(body: Value) -> Self {
        Self { content_type: "application/strategic-merge-patch+json", ..Self::merge(body) }
    }

    /// A JSON patch: a list of operations.
    pub fn json(operations: Value) -> Self {
        Self { content_type: "application/json-patch+json", ..Self::merge(operations) }
    }

    /// Server-side apply: `object` is everything that `field_manager` wants of it, as a typed object or as JSON.
    /// `apiVersion` and `kind` are filled in.
    pub fn apply(field_manager: &str, object: impl Serialize) -> Self {
        // What cannot be JSON becomes a body that is no object, which is refused when the patch is sent.
        let body = serde_json::to_value(object).unwrap_or_default();
        Self { content_type: APPLY, field_manager: field_manager.into(), ..Self::merge(body) }
    }

    /// Lets an [`apply`](Self::apply) take fields from other managers, as a controller usually should.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Fails with a conflict if `object` has changed since it was read. Use it when the patch depends on what was read.
    /// A JSON patch that no longer fits the object fails as invalid instead. An object that you built yourself has no
    /// version. Most built-in kinds then take the patch with no condition, and a custom resource refuses it.
    pub fn if_unchanged<Via>(mut self, object: &impl AsObject<Via>) -> Self {
        let version = object.object_identity().resource_version;
        object.object_identity().uid.clone_into(&mut self.uid);
        match &mut self.body {
            Value::Array(operations) => {
                operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
            }
            Value::Object(fields) => {
                if let Value::Object(metadata) = fields.entry("metadata").or_insert_with(|| json!({})) {
                    metadata.insert("resourceVersion".into(), version.into());
                }
            }
            // No patch at all, which the server will say.
            _ => {}
        }
        self
    }
}

// Its body may be a Secret.
crate::runtime::opaque_debug!(Patch);
