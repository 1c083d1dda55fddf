//! The server's account of what went wrong. Mirrors `metav1.Status` and apimachinery's `pkg/api/errors`.

use std::{fmt, time::Duration};

use http::{Method, StatusCode};
use serde::Deserialize;

use crate::object::null_as_default;

use crate::runtime::printable::Printable;

/// Of an error body that is no `Status`, such as a proxy's page, this many bytes are kept.
const TEXT_KEPT: usize = 2048;

/// The reasons that Kubernetes defines. Any other says nothing, and the code decides.
const REASONS: [&str; 20] = [
    "AlreadyExists",
    "BadRequest",
    "Conflict",
    "Expired",
    "Forbidden",
    "Gone",
    "InternalError",
    "Invalid",
    "MethodNotAllowed",
    "NotAcceptable",
    "NotFound",
    "RequestEntityTooLarge",
    "ServerTimeout",
    "ServiceUnavailable",
    "StorageReadError",
    "StoreReadError",
    "Timeout",
    "TooManyRequests",
    "Unauthorized",
    "UnsupportedMediaType",
];

/// An error reply. The predicates on [`Error`](super::Error) are the usual way to look at one.
#[derive(Clone, PartialEq, Eq, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// `Success` or `Failure`.
    #[prost(string, tag = "2")]
    pub status: String,
    /// For people.
    #[prost(string, tag = "3")]
    pub message: String,
    /// For programs, such as `AlreadyExists`. May be empty.
    #[prost(string, tag = "4")]
    pub reason: String,
    /// What it is about.
    #[prost(message, optional, tag = "5")]
    pub details: Option<StatusDetails>,
    /// The HTTP status.
    #[prost(int32, tag = "6")]
    pub code: i32,
}

/// The object that a [`Status`] is about, and the causes.
#[derive(Clone, PartialEq, Eq, Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct StatusDetails {
    /// The object's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its API group.
    #[prost(string, tag = "2")]
    pub group: String,
    /// Its kind or resource.
    #[prost(string, tag = "3")]
    pub kind: String,
    /// Each thing that was wrong.
    #[prost(message, repeated, tag = "4")]
    #[serde(deserialize_with = "null_as_default")]
    pub causes: Vec<StatusCause>,
    /// How long the server would like the client to wait.
    #[prost(int32, tag = "5")]
    pub retry_after_seconds: i32,
    /// The object's UID.
    #[prost(string, tag = "6")]
    pub uid: String,
}

/// One cause of a [`Status`].
#[derive(Clone, PartialEq, Eq, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct StatusCause {
    /// For programs, such as `FieldValueInvalid`.
    #[prost(string, tag = "1")]
    pub reason: String,
    /// For people.
    #[prost(string, tag = "2")]
    pub message: String,
    /// The path of the field at fault.
    #[prost(string, tag = "3")]
    pub field: String,
}

impl Status {
    /// Makes one up for a reply that did not bring its own.
    pub(crate) fn from_code(code: StatusCode, method: &Method, body: &[u8]) -> Self {
        let reason = match code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 if method == Method::POST => "AlreadyExists",
            409 => "Conflict",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            500.. => "InternalError",
            _ => "",
        };
        let message = match String::from_utf8_lossy(&body[..body.len().min(TEXT_KEPT)]).trim() {
            _ if code.is_redirection() => "the server redirects, and redirects are never followed".to_owned(),
            "" => code.canonical_reason().unwrap_or_default().to_owned(),
            text => text.to_owned(),
        };
        // Like the API server's own 404 for a path that it does not serve, this one is about no object.
        let details = (code == StatusCode::NOT_FOUND).then(StatusDetails::default);
        Self { status: "Failure".into(), message, reason: reason.into(), details, code: code.as_u16().into() }
    }

    /// Whether the reason is `reason` or, only if it has none that Kubernetes defines, the code is `code`.
    pub(crate) fn is(&self, reason: &str, code: i32) -> bool {
        self.reason == reason || (self.code == code && !REASONS.contains(&self.reason.as_str()))
    }

    pub(crate) fn causes(&self) -> impl Iterator<Item = &StatusCause> {
        self.details.iter().flat_map(|details| &details.causes)
    }

    /// How long the server suggests waiting before another try.
    pub fn suggested_delay(&self) -> Option<Duration> {
        let seconds = self.details.as_ref()?.retry_after_seconds;
        (seconds > 0 || self.reason == "ServerTimeout").then(|| Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The message quotes whatever the server refused, and goes into logs.
        let code = format!("{} {}", self.code, self.reason);
        write!(f, "{} ({})", Printable(&self.message), Printable(code.trim_end()))
    }
}
