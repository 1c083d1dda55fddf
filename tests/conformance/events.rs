//! Event correlation: what is recorded, and which writes the server gets for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Method, StatusCode};
use k8s_openapi::api::core::v1::{Node, Pod};
use kubeloop::{
    DynamicObject, Env,
    client::{Client, Request, Resource, Response, Transport, TransportError},
    events::{EventSink, ObjectRef},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::script::{Journal, Run, Subject, number, pick};

pub struct Events {
    client: Client,
    sink: EventSink,
    server: Arc<Server>,
}

#[derive(Default)]
struct Server {
    journal: Journal,
    stored: Mutex<BTreeSet<String>>,
    last_created: Mutex<Value>,
    /// The status with which to refuse the next write.
    refusal: Mutex<Option<StatusCode>>,
}

impl Transport for Server {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let (body, mut stored) = (serde_json::from_slice::<Value>(&request.body).unwrap(), self.stored.lock().unwrap());
        let mut name = request.path.rsplit('/').next().unwrap();
        if request.method == Method::POST {
            name = body["metadata"]["name"].as_str().unwrap();
            let fields =
                ["type", "reason", "message", "count", "firstTimestamp", "lastTimestamp", "source", "involvedObject"];
            self.journal
                .note("", format!("{request:?} {name} {}", fields.map(|field| body[field].to_string()).join(" ")));
            stored.insert(name.into());
            body.clone_into(&mut self.last_created.lock().unwrap());
        } else {
            self.journal.note("", format!("{request:?} {} {body}", request.headers["content-type"].to_str().unwrap()));
        }
        let refusal = self.refusal.lock().unwrap().take().inspect(|_| _ = stored.remove(name));
        let status = refusal.unwrap_or(if stored.contains(name) { StatusCode::OK } else { StatusCode::NOT_FOUND });
        std::future::ready(Ok(Response::whole(status, "{}"))).boxed()
    }
}

impl Subject for Events {
    const KIND: &str = "events";

    fn new() -> Self {
        // When Go's fake clock starts.
        let env = Env::simulated("2000-01-01T00:00:00Z".parse().unwrap(), 1);
        let (sink, server) = (EventSink::new(&env), Arc::<Server>::default());
        let running = sink.clone();
        tokio::spawn(async move { running.run().await });
        Self { client: Client::from_transport(server.clone()).with_env(env), sink, server }
    }

    async fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let words: Vec<_> = rest.split(' ').collect();
        let recorder = || {
            let (component, host) = words[0].split_once('@').unwrap();
            self.sink.recorder(&self.client, component).on_host(host)
        };
        match verb {
            "Normal" => recorder().normal(&reference(words[1]), words[2], words[3]),
            "Warning" => recorder().warning(&reference(words[1]), words[2], words[3]),
            "sleep" => sleep(Duration::from_secs(number(words[0]))).await,
            "expire" => self.server.stored.lock().unwrap().clear(),
            "refuse" => *self.server.refusal.lock().unwrap() = Some(words[0].parse().unwrap()),
            "reporter" => {
                let event = self.server.last_created.lock().unwrap();
                let fields =
                    ["reportingComponent", "reportingInstance"].map(|field| event[field].as_str().unwrap_or_default());
                self.server.journal.note("", fields.join("@"));
            }
            _ => panic!("unknown step {verb}"),
        }
        sleep(Duration::from_millis(1)).await;
        self.server.journal.take()
    }

    async fn generate(run: &mut Run<Self>, rng: &mut Rng) {
        // For each group of similar events: when it was last added to, and its messages.
        let mut groups = BTreeMap::<String, (Instant, BTreeSet<u32>)>::new();
        let (usual_share, variety) = (rng.u8(7..=10), pick(rng, &[2, 12, 100]));
        for step in 0..70 {
            let line = match rng.u8(..40) {
                0 => "expire".into(),
                1 => format!("refuse {}", pick(rng, &[403, 409, 429, 500])),
                2..5 => format!("sleep {}", pick(rng, &[1, 30, 100, 299, 300, 599, 600])),
                _ => {
                    let mut vary = |usual, other| if rng.u8(..10) < usual_share { usual } else { other };
                    let (kind, object) = (vary("Warning", "Normal"), vary("x/a:u1", "/n:u2"));
                    let mut vary = |usual, other| if rng.u8(..20) < usual_share + 10 { usual } else { other };
                    let (source, reason, field) = (vary("c@h", "d@"), vary("Failed", "Pulled"), vary("", "spec"));
                    let group = groups.entry([kind, source, object, reason].concat());
                    let (last, messages) = group.or_insert_with(|| (Instant::now(), BTreeSet::new()));
                    if std::mem::replace(last, Instant::now()).elapsed() > Duration::from_secs(600) {
                        messages.clear();
                    }
                    // A full group forgets a message of Go's random choice, so only new ones have a sure answer.
                    let message = if messages.len() < 10 { rng.u32(..variety) } else { 100 + step };
                    messages.insert(message);
                    format!("{kind} {source} {object}:{step}:{field} {reason} m{message}")
                }
            };
            run.step(line).await;
        }
    }
}

/// Reads `NAMESPACE/NAME:UID:VERSION:FIELD`. Without a namespace it is a Node, and otherwise a Pod.
fn reference(word: &str) -> ObjectRef {
    let parts: Vec<_> = word.split(['/', ':']).collect();
    let resource = if parts[0].is_empty() { Resource::of::<Node>() } else { Resource::of::<Pod>() };
    let metadata = json!({"namespace": parts[0], "name": parts[1], "uid": parts[2], "resourceVersion": parts[3]});
    let object: DynamicObject = serde_json::from_value(json!({"metadata": metadata})).unwrap();
    ObjectRef::of(&resource, &object).field(parts[4])
}
