//! A captured watch as an informer's server.

use std::{future::ready, path::Path};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    client::{Client, Request, Response, Transport, TransportError},
    recording::{RecordingError, json_values},
};

/// Watch events from a file: a plain watch stream, or the output of
/// `kubectl get --watch --output-watch-events -o json`.
///
/// An informer on its [`client`](Self::client) syncs to an empty cache, gets the events in order, and then hears
/// nothing more. If the file is a streaming list, its own snapshot comes first. Writes are refused.
#[derive(Clone, Debug)]
pub struct WatchFixture {
    frames: Vec<Value>,
}

impl WatchFixture {
    /// Reads a file of at most 1 GiB.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordingError> {
        Self::parse(&path.as_ref().display().to_string(), RecordingError::read(path.as_ref())?)
    }

    /// Reads events that are at hand; `name` is for errors. A last event that breaks off is left out.
    pub fn parse(name: &str, content: impl AsRef<[u8]>) -> Result<Self, RecordingError> {
        let event = |(line, frame): (usize, Value)| {
            let cause = "it is not a watch event with a `type` and an `object`; kubectl needs --output-watch-events";
            let is_event = frame["type"].is_string() && frame["object"].is_object();
            is_event.then_some(frame).ok_or_else(|| RecordingError::new(name, Some(line), cause))
        };
        Ok(Self { frames: json_values(name, content.as_ref())?.into_iter().map(event).collect::<Result<_, _>>()? })
    }

    /// A client whose every watch delivers these events.
    pub fn client(&self) -> Client {
        Client::from_transport(self.clone())
    }

    fn watch(&self, streaming: bool) -> Response {
        const END: &str = "k8s.io/initial-events-end";
        let has_snapshot = self.frames.iter().any(|frame| frame["object"]["metadata"]["annotations"][END] == "true");
        let metadata = json!({"resourceVersion": "1", "annotations": {END: "true"}});
        let empty_snapshot =
            (streaming && !has_snapshot).then(|| json!({"type": "BOOKMARK", "object": {"metadata": metadata}}));
        let frames: Vec<_> =
            empty_snapshot.iter().chain(&self.frames).map(|frame| Ok(Bytes::from(frame.to_string()))).collect();
        Response::new(StatusCode::OK, stream::iter(frames).chain(stream::pending()).boxed())
    }
}

impl Transport for WatchFixture {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let streaming = request.query("sendInitialEvents").is_some();
        let resumes = request.query("resourceVersion").is_some_and(|version| version != "1");
        let response = match () {
            () if request.is_write() => {
                Response::whole(StatusCode::METHOD_NOT_ALLOWED, "a watch fixture takes no writes")
            }
            // The informer has had the events, and its watch has timed out since.
            () if request.is_watch() && resumes => Response::new(StatusCode::OK, stream::pending().boxed()),
            () if request.is_watch() => self.watch(streaming),
            () => Response::whole(StatusCode::OK, r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#),
        };
        ready(Ok(response)).boxed()
    }

    fn json_only(&self) -> bool {
        true
    }
}
