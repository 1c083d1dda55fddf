//! Cutting a response body into objects, without decoding them.
//!
//! Finding where each object ends comes first and is cheap. That lets a list be decoded as it arrives, an unchanged
//! object be skipped, and one that does not decode be passed over without losing the rest.

mod json;
mod protobuf;
mod raw;
mod reader;
mod scan;
#[cfg(test)]
pub(crate) mod tests;

use http::header::CONTENT_TYPE;
pub(crate) use json::JsonValues;
pub(crate) use raw::Raw;
use reader::Reader;
use serde::Deserialize;

use super::{Response, Status, TransportError};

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
    #[serde(rename = "resourceVersion")]
    pub resource_version: String,
    #[prost(string, tag = "3")]
    #[serde(rename = "continue")]
    pub continue_token: String,
}

/// Reads a list or a watch, in whichever form the server chose.
pub(crate) struct Decoder {
    reader: Reader,
    protobuf: bool,
}

impl Decoder {
    pub fn new(response: Response) -> Self {
        let media_type = response.headers.get(CONTENT_TYPE).map(http::HeaderValue::as_bytes).unwrap_or_default();
        let protobuf = media_type.starts_with(b"application/vnd.kubernetes.protobuf");
        Self { reader: Reader::new(response.body), protobuf }
    }

    pub async fn list(&mut self, each: impl FnMut(Raw)) -> Result<ListMeta, WireError> {
        if self.protobuf {
            protobuf::list(&mut self.reader, each).await
        } else {
            json::list(&mut self.reader, each).await
        }
    }

    pub async fn frame(&mut self) -> Result<Option<(EventType, Raw)>, WireError> {
        if self.protobuf { protobuf::frame(&mut self.reader).await } else { json::frame(&mut self.reader).await }
    }
}

/// Reads an error body, which may be in either form.
pub(crate) fn status(body: &bytes::Bytes) -> Option<Status> {
    protobuf::unwrap(body).unwrap_or_else(|_| Raw::json(body.clone())).status()
}

fn event(kind: &[u8], object: Raw) -> Result<(EventType, Raw), WireError> {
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
fn refusal(object: &Raw, otherwise: &str) -> WireError {
    object.status().map_or_else(|| WireError::Malformed(otherwise.into()), |status| WireError::Status(Box::new(status)))
}

fn excerpt(bytes: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(40)]))
}

impl std::fmt::Display for EventType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}
