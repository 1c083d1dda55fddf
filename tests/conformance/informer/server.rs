//! A server that answers each request as the script's next step says.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::StatusCode;
use kubeloop::client::{Client, Failure, Request, Response, Transport, TransportError};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::script::number;

type Reply = Result<Response, TransportError>;
type Call = (Request, oneshot::Sender<Reply>);

struct Line(mpsc::UnboundedSender<Call>);

impl Transport for Line {
    fn send(&self, request: Request) -> BoxFuture<'_, Reply> {
        let (reply, replied) = oneshot::channel();
        self.0.send((request, reply)).unwrap();
        replied.map(Result::unwrap).boxed()
    }
}

pub struct Server {
    calls: mpsc::UnboundedReceiver<Call>,
    pending: Option<Call>,
    stream: Option<mpsc::UnboundedSender<Bytes>>,
}

impl Server {
    pub fn connect() -> (Self, Client) {
        let (line, calls) = mpsc::unbounded_channel();
        (Self { calls, pending: None, stream: None }, Client::from_transport(Line(line)))
    }

    /// The request that waits for its reply.
    pub fn pending(&self) -> Option<Request> {
        self.pending.as_ref().map(|(request, _)| request.clone())
    }

    /// `None` if it has no request to answer, or no watch to write to.
    pub fn step(&mut self, verb: &str, words: &[&str]) -> Option<()> {
        match verb {
            "list" => {
                let items: Vec<_> = words[2..].iter().map(|word| config_map(word)).collect();
                let meta = json!({"resourceVersion": words[0], "continue": words[1].trim_matches('-')});
                self.reply(Ok(respond(
                    "200",
                    &json!({"apiVersion": "v1", "kind": "ConfigMapList", "metadata": meta, "items": items}),
                )))
            }
            "refuse" => self.reply(Ok(respond(words[0], &status(words[0], words[1])))),
            "busy" => {
                let mut response = respond("429", &status("429", "TooManyRequests"));
                response.headers.insert("retry-after", 1.into());
                self.reply(Ok(response))
            }
            "unreachable" => self.reply(Err(TransportError::new(Failure::Refused, verb))),
            "reset" => self.reply(Err(TransportError::new(Failure::Lost, verb))),
            "open" => {
                let (sender, mut chunks) = mpsc::unbounded_channel();
                let body = stream::poll_fn(move |context| chunks.poll_recv(context)).map(Ok).boxed();
                self.reply(Ok(Response::new(StatusCode::OK, body))).inspect(|()| self.stream = Some(sender))
            }
            "ADDED" | "MODIFIED" | "DELETED" => self.event(verb, &config_map(words[0])),
            "BOOKMARK" | "END" => {
                let annotations = if verb == "END" { json!({"k8s.io/initial-events-end": "true"}) } else { json!({}) };
                let meta = json!({"resourceVersion": words[0], "annotations": annotations});
                self.event("BOOKMARK", &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta}))
            }
            "ERROR" => self.event(verb, &status(words[0], words[1])).and(self.hang_up()),
            "garbage" => self.write("<html>").and(self.hang_up()),
            "cut" => self.write(r#"{"type":"ADDED","obj"#).and(self.hang_up()),
            "close" => self.hang_up(),
            _ => panic!("unknown step {verb}"),
        }
    }

    /// Describes the request that has come. If the client has no request or watch open, waits for one.
    pub async fn next_request(&mut self) -> Option<String> {
        let when = match self.calls.len() {
            0 if self.pending.is_some() || self.stream.is_some() => return None,
            0 => "after a pause",
            _ => "at once",
        };
        let Ok(call) = tokio::time::timeout(Duration::from_secs(61), self.calls.recv()).await else {
            return Some("no request".into());
        };
        let (request, _) = self.pending.insert(call?);
        let query = request.path.split_once('?').unwrap_or_default().1;
        let mut query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        // A watch's length is random.
        if let Some(seconds) = query.get_mut("timeoutSeconds").filter(|seconds| (300..600).contains(&number(seconds))) {
            *seconds = "300-599".into();
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        Some(format!("{when}: {}?{query}", request.bare_path()).trim_end_matches('?').into())
    }

    fn reply(&mut self, reply: Reply) -> Option<()> {
        self.pending.take()?.1.send(reply).ok()
    }

    fn event(&self, kind: &str, object: &Value) -> Option<()> {
        self.write(format!("{}\n", json!({"type": kind, "object": object})))
    }

    fn write(&self, text: impl Into<Bytes>) -> Option<()> {
        self.stream.as_ref()?.send(text.into()).ok()
    }

    fn hang_up(&mut self) -> Option<()> {
        self.stream.take().map(drop)
    }
}

fn respond(code: &str, body: &Value) -> Response {
    Response::whole(code.parse().unwrap(), body.to_string())
}

fn status(code: &str, reason: &str) -> Value {
    let mut status =
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": number(code), "reason": reason});
    if reason == "TooLarge" {
        status["reason"] = "Timeout".into();
        status["details"] = json!({"causes": [{"reason": "ResourceVersionTooLarge"}]});
    }
    status
}

/// Reads `NAMESPACE/NAME:UID:VERSION:COLORS`. The color `!` makes it undecodable.
fn config_map(word: &str) -> Value {
    let parts: Vec<_> = word.split(['/', ':']).collect();
    let meta = json!({"namespace": parts[0], "name": parts[1], "uid": parts[2], "resourceVersion": parts[3]});
    let colors = if parts[4] == "!" { json!(5) } else { json!(parts[4]) };
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"colors": colors}})
}
