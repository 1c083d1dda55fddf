//! A server that says what a test tells it to, and a small kind of object for it to serve.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{HeaderName, StatusCode};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    Env, Identity, Labeled, Object, ObjectKey,
    client::{Api, Client, Failure, Request, Resource, Response, Transport, TransportError},
    runtime::signal::Signal,
};

pub const SECOND: Duration = Duration::from_secs(1);

/// Each request takes the next reply, and waits if there is none yet.
pub struct Script {
    replies: Signal<VecDeque<Result<Response, TransportError>>>,
    requests: Mutex<Vec<(Duration, Request)>>,
    start: Instant,
}

impl Script {
    pub fn connect() -> (Arc<Self>, Client) {
        let script = Arc::new(Self { replies: Signal::default(), requests: Mutex::default(), start: Instant::now() });
        (script.clone(), Client::from_transport(script).with_env(Env::simulated(Timestamp::UNIX_EPOCH, 1)))
    }

    pub fn reply(&self, code: u16, headers: &[(&'static str, &str)], body: impl Into<Bytes>) -> &Self {
        let mut response = Response::whole(StatusCode::from_u16(code).unwrap(), body);
        for (name, value) in headers {
            response.headers.append(HeaderName::from_static(name), value.parse().unwrap());
        }
        self.push(Ok(response))
    }

    pub fn ok(&self, body: &Value) -> &Self {
        self.reply(200, &[], body.to_string())
    }

    pub fn list(&self, version: u64, items: &[Value]) -> &Self {
        self.page(version, "", items)
    }

    pub fn page(&self, version: u64, token: &str, items: &[Value]) -> &Self {
        self.ok(&json!({"metadata": {"resourceVersion": version.to_string(), "continue": token}, "items": items}))
    }

    pub fn refuse(&self, code: u16, reason: &str) -> &Self {
        self.reply(code, &[], status(code, reason).to_string())
    }

    pub fn fail(&self, failure: Failure) -> &Self {
        self.push(Err(TransportError::new(failure, "scripted failure")))
    }

    /// A 200 whose body the test writes as it goes.
    pub fn feed(&self) -> Feed {
        self.feed_with(StatusCode::OK)
    }

    pub fn feed_with(&self, code: StatusCode) -> Feed {
        let (sender, mut chunks) = mpsc::unbounded_channel();
        self.push(Ok(Response::new(code, stream::poll_fn(move |context| chunks.poll_recv(context)).boxed())));
        Feed(sender)
    }

    /// The requests since the last look, each with the time at which it came.
    pub fn timed_requests(&self) -> Vec<(Duration, Request)> {
        std::mem::take(&mut self.requests.lock())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.timed_requests().into_iter().map(|(_, request)| request).collect()
    }

    pub fn request_millis(&self) -> Vec<u128> {
        self.timed_requests().iter().map(|(at, _)| at.as_millis()).collect()
    }

    fn push(&self, reply: Result<Response, TransportError>) -> &Self {
        self.replies.update(|replies| replies.push_back(reply));
        self
    }
}

impl Transport for Script {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        self.requests.lock().push((self.start.elapsed(), request));
        async {
            self.replies.wait_until(|replies| !replies.is_empty()).await;
            self.replies.update(VecDeque::pop_front).unwrap()
        }
        .boxed()
    }
}

/// An open response body. Dropping it ends the body.
pub struct Feed(mpsc::UnboundedSender<Result<Bytes, TransportError>>);

impl Feed {
    pub fn bytes(&self, bytes: impl Into<Bytes>) -> &Self {
        self.0.send(Ok(bytes.into())).unwrap();
        self
    }

    pub fn event(&self, kind: &str, object: &Value) -> &Self {
        self.bytes(format!("{}\n", json!({"type": kind, "object": object})))
    }

    pub fn bookmark(&self, version: u64) -> &Self {
        self.event("BOOKMARK", &json!({"kind": "Widget", "metadata": {"resourceVersion": version.to_string()}}))
    }

    pub fn end_initial_events(&self, version: u64) -> &Self {
        let annotations = json!({"k8s.io/initial-events-end": "true"});
        self.event(
            "BOOKMARK",
            &json!({"metadata": {"resourceVersion": version.to_string(), "annotations": annotations}}),
        )
    }

    pub fn error(&self, code: u16, reason: &str) {
        self.event("ERROR", &status(code, reason));
    }

    pub fn fail(&self, failure: Failure) {
        self.0.send(Err(TransportError::new(failure, "scripted failure"))).unwrap();
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// Lets every other task run until it has to wait. It takes one millisecond of paused time.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

pub fn status(code: u16, reason: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "scripted refusal"})
}

/// The value of the one series whose line starts with `name` and holds `label`.
#[track_caller]
pub fn metric(client: &Client, name: &str, label: &str) -> String {
    let page = client.env().render_metrics();
    let lines: Vec<_> = page.lines().filter(|line| line.starts_with(name) && line.contains(label)).collect();
    assert_eq!(lines.len(), 1, "{name} with {label} in:\n{page}");
    lines[0].rsplit(' ').next().unwrap().to_owned()
}

#[derive(Debug, PartialEq, serde::Deserialize)]
pub struct Widget {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub colors: Vec<String>,
}

impl Object for Widget {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

impl Labeled for Widget {
    fn labels(&self) -> Option<&std::collections::BTreeMap<String, String>> {
        self.metadata.labels.as_ref()
    }
}

pub fn widgets(client: &Client) -> Api<Widget> {
    client.api_at(Resource::cluster("example.com/v1", "Widget", "widgets"))
}

pub fn widget(key: &str, version: u64) -> Value {
    let key: ObjectKey = key.parse().unwrap();
    let metadata = json!({
        "name": key.name(),
        "namespace": key.namespace().unwrap_or_default(),
        "uid": format!("uid-{key}"),
        "resourceVersion": version.to_string(),
    });
    json!({"kind": "Widget", "metadata": metadata})
}

pub fn colored(key: &str, version: u64, colors: &[&str]) -> Value {
    let mut widget = widget(key, version);
    widget["colors"] = json!(colors);
    widget
}

/// A widget that does not fit [`Widget`].
pub fn broken(key: &str, version: u64) -> Value {
    let mut widget = widget(key, version);
    widget["colors"] = json!(5);
    widget
}

pub fn with_metadata(mut object: Value, field: &str, value: impl Into<Value>) -> Value {
    object["metadata"][field] = value.into();
    object
}

/// `key@version`.
pub fn show(object: &impl Object) -> String {
    format!("{}@{}", object.key(), object.identity().resource_version)
}
