//! Keeps Secret values out of recordings. Credentials need no such care: they are added below the recorder.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    format::{Call, split_body},
    json::JsonText,
};
use crate::client::Request;

const PREFIX: &str = "masked-";
const DIGEST_BYTES: usize = 8;

/// Gives equal values equal masks, and different values different ones. A mask is a hash under a key that is never
/// written down, so that a reader of the file cannot test a guess.
#[derive(Clone)]
pub(crate) struct Masks(hmac::Key);

/// How a secret value is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spelling {
    Plain,
    Base64,
}

/// How much of an exchange is secret.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Secrecy {
    /// Only objects that say that they are Secrets or tokens, wherever they are nested.
    Ordinary,
    /// It concerns Secrets or tokens, so patches, list items and error messages may hold them too.
    Secret,
}

impl Masks {
    pub fn with_random_key() -> Self {
        let mut key = [0; 32];
        aws_lc_rs::rand::fill(&mut key).expect("the system has random numbers");
        Self(hmac::Key::new(hmac::HMAC_SHA256, &key))
    }

    /// For made-up values, in a run that must repeat.
    #[cfg(feature = "testing")]
    pub fn repeatable() -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, b"no secret"))
    }

    /// Replaces `value` by its mask, in the same spelling.
    pub fn apply(&self, value: &mut Value, spelling: Spelling) {
        let digest = hmac::sign(&self.0, &spelling.read(value));
        let number = digest.as_ref()[..DIGEST_BYTES].iter().fold(0_u64, |number, &byte| number << 8 | u64::from(byte));
        *value = spelling.write(format!("{PREFIX}{number:016x}").as_bytes()).into();
    }

    pub fn is_mask(bytes: &[u8]) -> bool {
        bytes.starts_with(PREFIX.as_bytes()) && bytes.len() == PREFIX.len() + 2 * DIGEST_BYTES
    }

    /// A body as it may be written down.
    pub fn body(&self, secrecy: Secrecy, bytes: &[u8]) -> (Option<JsonText>, Option<String>) {
        let (mut json, text) = split_body(bytes);
        if let Some(json) = &mut json {
            secrecy.visit(json, &mut |value, spelling| self.apply(value, spelling));
        }
        (json.map(JsonText::from), text.map(|text| secrecy.text(text)))
    }
}

impl Spelling {
    /// The bytes that `value` stands for.
    pub fn read(self, value: &Value) -> Vec<u8> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let decoded = (self == Self::Base64).then(|| BASE64_STANDARD.decode(&text).ok()).flatten();
        decoded.unwrap_or_else(|| text.into())
    }

    pub fn write(self, bytes: &[u8]) -> String {
        match self {
            Self::Plain => String::from_utf8_lossy(bytes).into_owned(),
            Self::Base64 => BASE64_STANDARD.encode(bytes),
        }
    }
}

impl Secrecy {
    /// Of a request to this path, and of its answers.
    pub fn of(path: &str) -> Self {
        let steps: Vec<_> = path.split('?').next().unwrap_or_default().split('/').skip(1).collect();
        match steps[..] {
            ["api", _, "secrets", ..]
            | ["api", _, "namespaces", _, "secrets", ..]
            | [.., "serviceaccounts", _, "token"]
            | [.., "tokenreviews"] => Self::Secret,
            _ => Self::Ordinary,
        }
    }

    /// A body that is not JSON, as it may be written down.
    pub fn text(self, text: String) -> String {
        if self == Self::Secret { "redacted".into() } else { text }
    }

    /// Shows each secret value within `value`, in the order of their places.
    pub fn visit(mut self, value: &mut Value, each: &mut dyn FnMut(&mut Value, Spelling)) {
        let fields = match value {
            Value::Array(items) => return items.iter_mut().for_each(|item| self.visit(item, each)),
            Value::Object(fields) => fields,
            _ => return,
        };
        let text = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default();
        if matches!(text("kind"), "Secret" | "SecretList" | "TokenRequest" | "TokenReview") {
            self = Self::Secret;
        }
        // What a step of a JSON patch is about.
        let (is_for_version, is_for_data) =
            (text("path") == "/metadata/resourceVersion", text("path").starts_with("/data"));
        for (name, field) in fields {
            match name.as_str() {
                LAST_APPLIED if field.as_str().is_some_and(holds_a_secret) => each(field, Spelling::Plain),
                _ if self == Self::Ordinary => self.visit(field, each),
                "labels" => {}
                "value" if is_for_version => {}
                "value" if is_for_data => visit_leaves(field, Spelling::Base64, each),
                "data" => visit_leaves(field, Spelling::Base64, each),
                // Tools keep whole copies of an object in its annotations, and errors quote what they refuse.
                "stringData" | "token" | "value" | "message" | "annotations" => {
                    visit_leaves(field, Spelling::Plain, each);
                }
                _ => self.visit(field, each),
            }
        }
    }
}

/// Where kubectl keeps a copy of the whole object, as JSON without spaces.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Or held one, before it was masked.
fn holds_a_secret(copy: &str) -> bool {
    let has_values = [r#""data":"#, r#""stringData":"#].iter().any(|field| copy.contains(field));
    (has_values && copy.contains(r#""kind":"Secret""#)) || Masks::is_mask(copy.as_bytes())
}

fn visit_leaves(value: &mut Value, spelling: Spelling, each: &mut dyn FnMut(&mut Value, Spelling)) {
    match value {
        Value::Object(fields) => {
            // This one steers the reflector, and holds nothing.
            let secret = fields.iter_mut().filter(|(name, _)| *name != "k8s.io/initial-events-end");
            secret.for_each(|(_, field)| visit_leaves(field, spelling, each));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| visit_leaves(item, spelling, each)),
        Value::Null => {}
        leaf => each(leaf, spelling),
    }
}

impl Call {
    /// `request`, with a body that has been made fit to be written down.
    pub(crate) fn of(id: u64, request: &Request, (body, text): (Option<JsonText>, Option<String>)) -> Self {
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
