//! Keeps Secret values out of recordings. Credentials need no such care: they are added below the recorder.

use serde_json::Value;

use super::{
    format::{Call, split_body},
    json::JsonText,
};
use crate::client::Request;

/// `redacted` in base64, so that a Secret still decodes.
const MASK: &str = "cmVkYWN0ZWQ=";

/// How much of an exchange is secret.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Secrecy {
    /// Only objects that say that they are Secrets or tokens, wherever they are nested.
    Ordinary,
    /// It concerns Secrets or tokens, so patches, list items and error messages may hold them too.
    Secret,
}

impl Secrecy {
    pub fn of(request: &Request) -> Self {
        let steps: Vec<_> = request.bare_path().split('/').skip(1).collect();
        match steps[..] {
            ["api", _, "secrets", ..]
            | ["api", _, "namespaces", _, "secrets", ..]
            | [.., "serviceaccounts", _, "token"]
            | [.., "tokenreviews"] => Self::Secret,
            _ => Self::Ordinary,
        }
    }

    /// A body as it may be written down.
    pub fn body(self, bytes: &[u8]) -> (Option<JsonText>, Option<String>) {
        let (mut json, text) = split_body(bytes);
        json.iter_mut().for_each(|json| self.redact(json));
        (json.map(JsonText::from), text.map(|text| if self == Self::Secret { "redacted".into() } else { text }))
    }

    fn redact(mut self, value: &mut Value) {
        let fields = match value {
            Value::Array(items) => return items.iter_mut().for_each(|item| self.redact(item)),
            Value::Object(fields) => fields,
            _ => return,
        };
        if matches!(
            fields.get("kind").and_then(Value::as_str),
            Some("Secret" | "SecretList" | "TokenRequest" | "TokenReview")
        ) {
            self = Self::Secret;
        }
        let is_patch_of_version = fields.get("path").is_some_and(|path| path == "/metadata/resourceVersion");
        for (name, field) in fields {
            match name.as_str() {
                _ if self == Self::Ordinary => self.redact(field),
                "value" if is_patch_of_version => {}
                // Tools keep whole copies of an object in its annotations, and errors quote what they refuse.
                "data" | "stringData" | "token" | "value" | "message" | "annotations" => mask(field),
                _ => self.redact(field),
            }
        }
    }
}

/// Keeps the keys and the shape.
fn mask(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            // This one steers the reflector, and holds nothing.
            fields
                .iter_mut()
                .filter(|(name, _)| *name != "k8s.io/initial-events-end")
                .for_each(|(_, field)| mask(field));
        }
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Null => {}
        _ => *value = MASK.into(),
    }
}

impl Call {
    /// `request` as it may be written down.
    pub(crate) fn of(id: u64, request: &Request) -> Self {
        let (body, text) = Secrecy::of(request).body(&request.body);
        let content_type = request.headers.get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        Self {
            id,
            to: request.backend.map(str::to_owned),
            method: request.method.to_string(),
            path: request.path.clone(),
            content_type: content_type.map(str::to_owned),
            body,
            text,
        }
    }
}
