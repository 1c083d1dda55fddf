//! A captured watch as an informer's server.

use std::{future::ready, path::Path};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::StatusCode;
use serde_json::json;

use crate::{
    client::{ApiPath, Client, Request, Response, Transport, TransportError, wire::MAX_OBJECT_BYTES},
    recording::{RecordingError, json_values, parse_within},
};

const END: &str = "k8s.io/initial-events-end";

/// Watch events from a file: a plain watch stream, or the output of
/// `kubectl get --watch --output-watch-events -o json`.
///
/// An informer on its [`client`](Self::client) syncs to an empty cache, gets the events in order, and then hears
/// nothing more. If the file is a streaming list, its own snapshot comes first. Writes, discovery, and reads of
/// one object are refused. An `ERROR` event is left out, since it would have the informer list again.
#[derive(Clone, Debug)]
pub struct WatchFixture {
    frames: Vec<Bytes>,
    has_snapshot: bool,
    /// Whether a watch that resumes after the last event could be told from a first one.
    ends_with_a_version: bool,
}

impl WatchFixture {
    /// Reads a file of at most 1 GiB. An empty one is a watch without events.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordingError> {
        Self::parse(&path.as_ref().display().to_string(), RecordingError::read(path.as_ref())?)
    }

    /// Reads events that are at hand; `name` is for errors. A last event that breaks off is left out.
    pub fn parse(name: &str, content: impl AsRef<[u8]>) -> Result<Self, RecordingError> {
        let (text, ..) = encoding_rs::UTF_8.decode(content.as_ref());
        let mut fixture = Self { frames: Vec::new(), has_snapshot: false, ends_with_a_version: true };
        for (line, raw) in json_values(name, &text)? {
            let fail = |cause: &str| RecordingError::new(name, Some(line), cause);
            let frame = parse_within(raw, "the event", MAX_OBJECT_BYTES >> 20).map_err(|cause| fail(&cause))?;
            if !frame["type"].is_string() || !frame["object"].is_object() {
                return Err(fail(
                    "it is not a watch event with a `type` and an `object`; kubectl needs --output-watch-events",
                ));
            }
            match frame["type"].as_str().unwrap_or_default() {
                "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK" => {}
                "ERROR" => continue,
                other => {
                    return Err(fail(&format!("the type of an event is ADDED, MODIFIED or DELETED, not {other:?}")));
                }
            }
            fixture.has_snapshot |= frame["object"]["metadata"]["annotations"][END] == "true";
            fixture.ends_with_a_version = !is_a_start(frame["object"]["metadata"]["resourceVersion"].as_str());
            fixture.frames.push(frame.to_string().into());
        }
        Ok(fixture)
    }

    /// A client whose every watch delivers these events.
    pub fn client(&self) -> Client {
        Client::from_transport(self.clone())
    }

    fn watch(&self, streaming: bool, takes_bookmarks: bool) -> Response {
        let metadata = json!({"resourceVersion": "1", "annotations": {END: "true"}});
        let bookmark = Bytes::from(json!({"type": "BOOKMARK", "object": {"metadata": metadata}}).to_string());
        let empty_snapshot = (streaming && !self.has_snapshot).then_some(bookmark);
        let end =
            Bytes::from(json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "2"}}}).to_string());
        let end = (takes_bookmarks && !self.ends_with_a_version).then_some(end);
        let frames: Vec<_> = empty_snapshot.iter().chain(&self.frames).chain(&end).cloned().map(Ok).collect();
        Response::new(StatusCode::OK, stream::iter(frames).chain(stream::pending()).boxed())
    }
}

/// The empty snapshot has version 1.
fn is_a_start(version: Option<&str>) -> bool {
    matches!(version, None | Some("" | "0" | "1"))
}

impl Transport for WatchFixture {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let streaming = request.query("sendInitialEvents").is_some();
        let resumes = !is_a_start(request.query("resourceVersion").as_deref());
        let is_for_a_collection =
            ApiPath::parse(&request.path).map_or(request.backend.is_some(), |it| it.name.is_none());
        let response = match () {
            () if request.is_write() || !is_for_a_collection => {
                Response::whole(StatusCode::METHOD_NOT_ALLOWED, "a watch fixture answers only lists and watches")
            }
            // The informer has had the events, and its watch has timed out since.
            () if request.is_watch() && resumes => Response::new(StatusCode::OK, stream::pending().boxed()),
            () if request.is_watch() => self.watch(streaming, request.query("allowWatchBookmarks").is_some()),
            // Someone checks that the server's version has not gone back. This one has none to give.
            () if request.query("limit").as_deref() == Some("1") && request.query("resourceVersion").is_none() => {
                Response::whole(StatusCode::OK, r#"{"metadata": {}, "items": []}"#)
            }
            () => Response::whole(StatusCode::OK, r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#),
        };
        ready(Ok(response)).boxed()
    }

    fn json_only(&self) -> bool {
        true
    }
}
