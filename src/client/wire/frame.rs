//! What lists and watches consist of, in either form.

use serde::Deserialize;

use super::Raw;
use crate::{
    client::{Status, TransportError},
    object::null_as_default,
};

/// The longest object that is accepted. etcd stores at most 1.5 MiB by default, and JSON is a few times longer.
pub(crate) const MAX_OBJECT_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WireError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    /// The server sent an error in place of what was asked for.
    #[error("{0}")]
    Status(Box<Status>),
    #[error("it ends in the middle")]
    Truncated,
    #[error("it holds an object of more than 16 MiB")]
    TooLarge,
    #[error("{0}")]
    Malformed(String),
}

/// The `type` of a watch frame, other than `ERROR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
}

/// The `metadata` of a list.
#[derive(Clone, PartialEq, Deserialize, prost::Message)]
#[serde(default)]
pub(crate) struct ListMeta {
    #[prost(string, tag = "2")]
    #[serde(rename = "resourceVersion", deserialize_with = "null_as_default")]
    pub resource_version: String,
    #[prost(string, tag = "3")]
    #[serde(rename = "continue", deserialize_with = "null_as_default")]
    pub continue_token: String,
}

pub(super) fn event(kind: &[u8], object: Raw) -> Result<(EventType, Raw), WireError> {
    let kind = match kind {
        b"ADDED" => EventType::Added,
        b"MODIFIED" => EventType::Modified,
        b"DELETED" => EventType::Deleted,
        b"BOOKMARK" => EventType::Bookmark,
        b"ERROR" => return Err(refusal(&object, "an ERROR event holds no Status")),
        other => return Err(WireError::Malformed(format!("{} is not a type of watch event", excerpt(other)))),
    };
    Ok((kind, object))
}

/// The error that `object` reports, if it is a Status.
pub(super) fn refusal(object: &Raw, otherwise: &str) -> WireError {
    object.status().map_or_else(|| WireError::Malformed(otherwise.into()), |status| WireError::Status(Box::new(status)))
}

pub(super) fn excerpt(bytes: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(40)]))
}

impl std::fmt::Display for EventType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}
