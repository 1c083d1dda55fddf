//! Makes several namespaces look like one collection, for an informer that may not list across the cluster.
//!
//! The server has no such request. So a list goes through the namespaces in turn, all at the version of the first, and
//! a watch is one watch for each, merged. Events of different namespaces then come in no certain order, so one version
//! cannot say where to resume. This keeps one for each namespace.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream,
};
use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::mpsc, time::sleep};

use super::{
    Body, Failure, Request, Response, Transport, TransportError, api::with_query, is_unset_or_zero, wire::JsonValues,
};
use crate::Meta;

/// For one page. With no limit on its objects, that is a whole namespace.
const MAX_PAGE_BYTES: usize = 1 << 30;

/// Sits under one informer, and takes all requests for its collection.
pub(crate) struct SeveralNamespaces {
    inner: Arc<dyn Transport>,
    /// The path of the collection in each namespace.
    paths: Vec<String>,
    /// For each of those, the version up to which its changes have been handed on.
    reached: Arc<Mutex<Vec<String>>>,
}

#[derive(Deserialize, Serialize)]
struct Page<'a> {
    #[serde(default)]
    kind: String,
    metadata: Value,
    /// In an empty list, this may be `null` or left out.
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FrameHead {
    r#type: String,
    object: ObjectHead,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectHead {
    metadata: Meta,
}

impl SeveralNamespaces {
    pub fn new(inner: Arc<dyn Transport>, paths: Vec<String>) -> Self {
        Self { inner, reached: Arc::new(Mutex::new(vec![String::new(); paths.len()])), paths }
    }

    /// Our token for the next page is the place of its namespace, the version of the list, and the server's token.
    async fn list(&self, request: Request) -> Result<Response, TransportError> {
        let token = request.query("continue").unwrap_or_default();
        let (place, version, their_token): (usize, String, String) = serde_json::from_str(&token).unwrap_or_default();
        let changes = match (place, their_token.as_str()) {
            (0, "") if request.query("resourceVersion").is_some_and(|version| version == "0") => vec![],
            // Any other version is that of one namespace's watch, and in pages it would mean exactly that old state.
            (0, "") => vec![("resourceVersion", "")],
            // The lists of some extension APIs have no version to ask for.
            (_, "") if is_unset_or_zero(&version) => {
                vec![("continue", ""), ("resourceVersion", ""), ("resourceVersionMatch", "")]
            }
            (_, "") => vec![("continue", ""), ("resourceVersion", &version), ("resourceVersionMatch", "Exact")],
            (_, token) => vec![("continue", token)],
        };
        let response = self.inner.send(self.in_namespace(&request, place, &changes)).await?;
        if !response.status.is_success() {
            return Ok(response);
        }
        // An empty chunk for each that arrives tells the client that the server has not gone silent.
        let (progress, mut chunks_seen) = mpsc::unbounded_channel();
        let body = response.body.inspect(move |_| _ = progress.send(Ok(Bytes::new()))).boxed();
        let empty_chunks = stream::poll_fn(move |context| chunks_seen.poll_recv(context));
        let reached = self.reached.clone();
        let page = async move {
            let theirs = Response { body, ..response }.bytes(MAX_PAGE_BYTES).await?;
            with_our_token(&theirs, place, version, &reached)
        };
        Ok(Response::new(StatusCode::OK, stream::select(empty_chunks, page.into_stream()).boxed()))
    }

    /// It ends as soon as the watch of any namespace does.
    async fn watch(&self, request: Request) -> Result<Response, TransportError> {
        let reached = self.reached.lock().clone();
        let open = |&place: &usize| {
            self.inner.send(self.in_namespace(&request, place, &[("resourceVersion", &reached[place])]))
        };
        let (mut watches, mut to_open) = (Vec::new(), Vec::from_iter(0..reached.len()));
        while !to_open.is_empty() {
            let outcomes = join_all(to_open.iter().map(open)).await;
            let has_opened_one = outcomes.iter().flatten().any(|response| response.status.is_success());
            for (place, outcome) in std::mem::take(&mut to_open).into_iter().zip(outcomes) {
                match outcome? {
                    response if response.status.is_success() => watches.push(frames(place, response.body)),
                    // A server may admit only so many at once. Starting again with all would never get further.
                    refusal if refusal.status == StatusCode::TOO_MANY_REQUESTS && has_opened_one => to_open.push(place),
                    refusal => return Ok(refusal),
                }
            }
            if !to_open.is_empty() {
                sleep(Duration::from_secs(1)).await;
            }
        }
        let reached = self.reached.clone();
        let until_one_ends =
            stream::select_all(watches).scan((), |(), (place, frame)| std::future::ready(Some(place).zip(frame)));
        let changes = until_one_ends.filter_map(move |(place, frame)| {
            let head = frame.as_ref().ok().and_then(|frame| serde_json::from_slice(frame).ok());
            let FrameHead { r#type, object } = head.unwrap_or_default();
            let mut reached = reached.lock();
            // A watch from no version begins with all that exists, in no order.
            let is_in_order = r#type != "ADDED" || !is_unset_or_zero(&reached[place]);
            if is_in_order && !object.metadata.resource_version.is_empty() {
                reached[place] = object.metadata.resource_version;
            }
            // A bookmark speaks for its own namespace only.
            std::future::ready((r#type != "BOOKMARK").then_some(frame))
        });
        Ok(Response::new(StatusCode::OK, changes.boxed()))
    }

    /// `request` for one namespace, with these parameters changed. An empty one is left out.
    fn in_namespace(&self, request: &Request, place: usize, changes: &[(&str, &str)]) -> Request {
        let given =
            Vec::from_iter(form_urlencoded::parse(request.path.split_once('?').unwrap_or_default().1.as_bytes()));
        let kept = given
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .filter(|(name, _)| changes.iter().all(|(it, _)| it != name));
        let path = with_query(self.paths[place].clone(), &Vec::from_iter(kept.chain(changes.iter().copied())));
        Request { path, ..request.clone() }
    }
}

/// Makes a page of the namespace at `place` lead on to the next. `version` is empty until the first page has come.
fn with_our_token(
    page: &[u8],
    place: usize,
    version: String,
    reached: &Mutex<Vec<String>>,
) -> Result<Bytes, TransportError> {
    let no_list = |cause: String| TransportError::new(Failure::Other, format!("the reply is no list: {cause}"));
    let failed = |error: serde_json::Error| no_list(error.to_string());
    let page = String::from_utf8_lossy(page);
    let mut page: Page = serde_json::from_str(&page).map_err(failed)?;
    if page.items.is_none() && !page.kind.ends_with("List") {
        return Err(no_list("it has no `items`".into()));
    }
    let text = |field| page.metadata[field].as_str().unwrap_or_default().to_owned();
    let version = if version.is_empty() { text("resourceVersion") } else { version };
    let mut reached = reached.lock();
    let next = match text("continue").as_str() {
        "" if place + 1 >= reached.len() => {
            reached.fill(version.clone());
            String::new()
        }
        "" => json!([place + 1, version, ""]).to_string(),
        token => json!([place, version, token]).to_string(),
    };
    page.metadata = json!({"resourceVersion": version, "continue": next});
    Ok(serde_json::to_vec(&page).map_err(failed)?.into())
}

/// Each frame of one watch, and then `None`.
fn frames(place: usize, body: Body) -> stream::BoxStream<'static, (usize, Option<Result<Bytes, TransportError>>)> {
    let next = move |mut values: JsonValues| async move { Some(((place, values.next().await.transpose()), values)) };
    stream::unfold(JsonValues::new(body), next).boxed()
}

impl Transport for SeveralNamespaces {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        if request.is_watch() { self.watch(request).boxed() } else { self.list(request).boxed() }
    }

    fn json_only(&self) -> bool {
        true
    }
}
