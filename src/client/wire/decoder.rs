//! Chooses between JSON and protobuf.

use http::header::CONTENT_TYPE;

use super::{EventType, ListMeta, Raw, WireError, json, protobuf, reader::Reader};
use crate::client::{Response, Status};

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
