//! Compute Engine in memory, as far as aliases go, and a loopback HTTP front for it.
//!
//! It follows Google's API reference, not observation of the service. It runs on tokio's clock and spawns nothing.
#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::{collections::BTreeMap, future::poll_fn, pin::Pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, StatusCode, header};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use kubeloop::client::{Request, Response, Transport, TransportError};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

/// What every instance has in its metadata.
pub const SECRET: &str = "startup-script-with-a-password";
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Clones share it. An instance is named by its provider id, such as `gce://project/zone/name`.
#[derive(Clone, Default)]
pub struct Compute(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The subnet's ranges by name. The primary one has none.
    subnet: BTreeMap<String, IpNet>,
    /// The interfaces of each instance.
    instances: BTreeMap<String, Vec<Value>>,
    operations: Vec<Operation>,
    operation_time: Duration,
    fingerprints: u64,
    /// Whether someone else changes an interface just before the next update of it.
    race: bool,
    is_over_quota: bool,
}

struct Operation {
    request_id: Option<String>,
    zone: String,
    instance: String,
    interface: usize,
    fingerprint: Value,
    aliases: Value,
    due: Instant,
    outcome: Option<Result<(), Refusal>>,
}

/// The status, the reason and the message.
type Refusal = (u16, &'static str, String);

impl Compute {
    /// With one subnet, of this primary range.
    pub fn new(subnet: &str) -> Self {
        Self::default().with_secondary_range("", subnet)
    }

    pub fn with_secondary_range(self, name: &str, range: &str) -> Self {
        self.0.lock().subnet.insert(name.into(), range.parse().unwrap());
        self
    }

    /// Adds or replaces an instance with one interface, and these aliases of the primary range.
    pub fn add_instance(&self, id: &str, aliases: &[&str]) {
        let aliases: Vec<_> = aliases.iter().map(|range| json!({"ipCidrRange": range})).collect();
        self.add_instance_with(id, [json!({"aliasIpRanges": aliases})]);
    }

    /// Adds or replaces an instance. Its interfaces get their names and fingerprints here.
    pub fn add_instance_with(&self, id: &str, interfaces: impl IntoIterator<Item = Value>) {
        let (mut state, mut interfaces) = (self.0.lock(), Vec::from_iter(interfaces));
        for (position, interface) in interfaces.iter_mut().enumerate() {
            interface["name"] = format!("nic{position}").into();
            interface["fingerprint"] = state.new_fingerprint();
        }
        state.instances.insert(id.into(), interfaces);
    }

    pub fn remove_instance(&self, id: &str) {
        self.0.lock().instances.remove(id);
    }

    /// All aliases of an instance; none if there is no such instance.
    pub fn aliases(&self, id: &str) -> Vec<String> {
        let mut state = self.0.lock();
        state.finish_operations();
        let aliases = state.instances.get(id).into_iter().flatten().flat_map(|it| items(&it["aliasIpRanges"]));
        aliases.map(|alias| text(&alias["ipCidrRange"]).to_owned()).collect()
    }

    /// How long later operations run before they take effect. At first, no time.
    pub fn set_operation_time(&self, time: Duration) {
        self.0.lock().operation_time = time;
    }

    /// Makes the fingerprint of the next update stale.
    pub fn race_next_update(&self) {
        self.0.lock().race = true;
    }

    /// While it is, every call is refused for its rate.
    pub fn set_over_quota(&self, is_over_quota: bool) {
        self.0.lock().is_over_quota = is_over_quota;
    }

    /// Serves it under `/compute/v1/` to those who show `token`.
    pub async fn serve(&self, token: &str) -> Front {
        Front::serve(Gate(self.clone(), format!("Bearer {token}"))).await
    }

    async fn answer(&self, request: &Request) -> Result<Value, Refusal> {
        if self.0.lock().is_over_quota {
            return Err((403, "rateLimitExceeded", "Quota exceeded for quota metric 'Read requests'".into()));
        }
        let steps: Vec<_> = request.bare_path().split('/').collect();
        let ["", "projects", project, "zones", zone, ref rest @ ..] = steps[..] else { return Err(not_found(request)) };
        let (zone, id) = (format!("{project}/{zone}"), |name| format!("gce://{project}/{zone}/{name}"));
        self.0.lock().finish_operations();
        match (request.method.as_str(), rest) {
            ("GET", ["instances", name]) => {
                let interfaces = self.0.lock().instances.get(&id(name)).cloned().ok_or_else(|| not_found(request))?;
                let metadata = json!({"items": [{"key": "startup-script", "value": SECRET}]});
                Ok(json!({"name": name, "metadata": metadata, "networkInterfaces": interfaces}))
            }
            ("PATCH", ["instances", name, "updateNetworkInterface"]) => self.0.lock().update(request, zone, id(name)),
            ("GET", ["operations", name]) | ("POST", ["operations", name, "wait"]) if request.body.is_empty() => {
                let number: Option<usize> = name.strip_prefix("operation-").and_then(|number| number.parse().ok());
                let due = |number| {
                    Some((number, self.0.lock().operations.get(number).filter(|it: &&Operation| it.zone == zone)?.due))
                };
                let (number, due) = number.and_then(due).ok_or_else(|| not_found(request))?;
                if request.is_write() {
                    sleep_until(due.min(Instant::now() + LONGEST_WAIT)).await;
                }
                let mut state = self.0.lock();
                state.finish_operations();
                Ok(state.show(number, "RUNNING"))
            }
            _ => Err(not_found(request)),
        }
    }
}

impl State {
    fn update(&mut self, request: &Request, zone: String, instance: String) -> Result<Value, Refusal> {
        let invalid = |message: &str| (400, "invalid", message.to_owned());
        let request_id = request.query("requestId");
        if let Some(id) = &request_id {
            let digits = id.split('-').map(|part| part.chars().filter(char::is_ascii_hexdigit).count());
            if !digits.eq([8, 4, 4, 4, 12]) || id.chars().all(|c| "0-".contains(c)) {
                return Err(invalid("requestId must be a UUID other than zero"));
            }
            if let Some(number) = self.operations.iter().position(|it| it.request_id == request_id) {
                return Ok(self.show(number, "RUNNING"));
            }
        }
        let is_json = request.headers.get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
        let body: Option<Value> = serde_json::from_slice(&request.body).ok().filter(|_| is_json);
        let body = body.ok_or_else(|| invalid("the body is not JSON"))?;
        let raced = std::mem::take(&mut self.race).then(|| self.new_fingerprint());
        let interfaces = self.instances.get_mut(&instance).ok_or_else(|| not_found(request))?;
        let name = json!(request.query("networkInterface"));
        let interface = interfaces.iter().position(|it| it["name"] == name && body["name"] == name);
        let interface = interface.ok_or_else(|| invalid("there is no such interface"))?;
        if let Some(fingerprint) = raced {
            interfaces[interface]["fingerprint"] = fingerprint;
        }
        if text(&body["fingerprint"]).is_empty() {
            return Err(invalid("the fingerprint is missing"));
        } else if body["fingerprint"] != interfaces[interface]["fingerprint"] {
            return Err((412, "conditionNotMet", "the fingerprint is stale".into()));
        }
        let (aliases, due) = (body["aliasIpRanges"].clone(), Instant::now() + self.operation_time);
        let fingerprint = body["fingerprint"].clone();
        let operation = Operation { request_id, zone, instance, interface, fingerprint, aliases, due, outcome: None };
        self.operations.push(operation);
        Ok(self.show(self.operations.len() - 1, "PENDING"))
    }

    /// An operation ends when it is due, whether or not anybody waits for it.
    fn finish_operations(&mut self) {
        for number in 0..self.operations.len() {
            let operation = &self.operations[number];
            if operation.outcome.is_none() && operation.due <= Instant::now() {
                let outcome = self.check(operation);
                if outcome.is_ok() {
                    let (fingerprint, operation) = (self.new_fingerprint(), &self.operations[number]);
                    let interface = &mut self.instances.get_mut(&operation.instance).unwrap()[operation.interface];
                    interface["aliasIpRanges"] = operation.aliases.clone();
                    interface["fingerprint"] = fingerprint;
                }
                self.operations[number].outcome = Some(outcome);
            }
        }
    }

    fn check(&self, Operation { instance, interface, fingerprint, aliases, .. }: &Operation) -> Result<(), Refusal> {
        if self.instances.get(instance).is_none_or(|interfaces| interfaces.len() <= *interface) {
            return Err((404, "RESOURCE_NOT_FOUND", format!("{instance} is gone")));
        }
        // Of two updates that were made from the same state, only one may succeed.
        if self.instances[instance][*interface]["fingerprint"] != *fingerprint {
            return Err((412, "CONDITION_NOT_MET", "the fingerprint is stale".into()));
        }
        let range_of = |alias: &Value| text(&alias["ipCidrRange"]).parse::<IpNet>().ok();
        for alias in items(aliases) {
            let subnet = self.subnet.get(text(&alias["subnetworkRangeName"]));
            let range = range_of(alias).filter(|range| subnet.is_some_and(|subnet| subnet.contains(range)));
            let range = range.ok_or_else(|| (400, "INVALID_USAGE", format!("{alias} is not in the subnet")))?;
            let others = self.instances.iter().flat_map(|(id, interfaces)| {
                interfaces.iter().enumerate().filter(move |(position, _)| (id, position) != (instance, interface))
            });
            let mut taken = others.flat_map(|(_, other)| items(&other["aliasIpRanges"])).filter_map(range_of);
            if taken.any(|taken| taken.contains(&range) || range.contains(&taken)) {
                return Err((400, "IP_IN_USE_BY_ANOTHER_RESOURCE", format!("{range} is in use")));
            }
        }
        Ok(())
    }

    fn show(&self, number: usize, unfinished: &str) -> Value {
        let (name, outcome) = (format!("operation-{number}"), &self.operations[number].outcome);
        let status = if outcome.is_some() { "DONE" } else { unfinished };
        let mut shown = json!({"name": name, "selfLink": format!("/not-to-be-followed/{name}"), "status": status});
        if let Some(Err((status, code, message))) = outcome {
            shown["httpErrorStatusCode"] = json!(status);
            shown["error"] = json!({"errors": [{"code": code, "message": message}]});
        }
        shown
    }

    fn new_fingerprint(&mut self) -> Value {
        self.fingerprints += 1;
        format!("{:012}", self.fingerprints).into()
    }
}

impl Transport for Compute {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        async move {
            let answer = self.answer(&request).await.map(|whole| match request.query("fields") {
                Some(fields) => select(&whole, &fields),
                None => whole,
            });
            Ok(answer.map_or_else(refuse, |answer| Response::whole(StatusCode::OK, answer.to_string())))
        }
        .boxed()
    }
}

/// Applies a mask such as `a,b(c,d/e)`.
fn select(value: &Value, fields: &str) -> Value {
    if let Value::Array(items) = value {
        return items.iter().map(|item| select(item, fields)).collect();
    }
    let mut depth = 0;
    let paths = fields.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let pick = |path: &str| {
        let (name, rest) = path.split_at(path.find(['(', '/']).unwrap_or(path.len()));
        let inner = rest.strip_prefix('/').or_else(|| rest.strip_prefix('(')?.strip_suffix(')'));
        let field = value.get(name)?;
        Some((name.to_owned(), inner.map_or_else(|| field.clone(), |inner| select(field, inner))))
    };
    Value::Object(paths.filter_map(pick).collect())
}

fn not_found(request: &Request) -> Refusal {
    (404, "notFound", format!("there is no {}", request.bare_path()))
}

fn refuse((code, reason, message): Refusal) -> Response {
    let body = json!({"error": {"code": code, "message": message, "errors": [{"reason": reason, "message": message}]}});
    Response::whole(StatusCode::from_u16(code).unwrap(), body.to_string())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// What stands between the network and the API: the base path, and the `Authorization` that it wants.
struct Gate(Compute, String);

impl Transport for Gate {
    fn send(&self, mut request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let refusal = match request.path.strip_prefix("/compute/v1") {
            _ if request.headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes) != Some(self.1.as_bytes()) => {
                (401, "authError", "the credentials are not valid".into())
            }
            _ if request.is_write() && !request.headers.contains_key(header::CONTENT_LENGTH) => {
                (411, "badContent", "the length is missing".into())
            }
            None => not_found(&request),
            Some(path) => {
                request.path = path.into();
                return self.0.send(request);
            }
        };
        std::future::ready(Ok(refuse(refusal))).boxed()
    }
}

/// Any transport as an HTTP server on loopback, until this is dropped. A transport error closes the connection.
pub struct Front {
    /// `http://127.0.0.1:PORT`.
    pub url: String,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    pub async fn serve(transport: impl Transport) -> Self {
        let (transport, listener) = (Arc::new(transport), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let transport = transport.clone();
                let service = service_fn(move |request| pass_on(transport.clone(), request));
                _ = stream.set_nodelay(true);
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, _task: AbortOnDropHandle::new(task) }
    }
}

async fn pass_on(
    transport: impl Transport,
    incoming: http::Request<Incoming>,
) -> Result<http::Response<reqwest::Body>, Box<dyn std::error::Error + Send + Sync>> {
    let ((head, mut frames), mut body) = (incoming.into_parts(), Vec::new());
    while let Some(frame) = poll_fn(|context| Pin::new(&mut frames).poll_frame(context)).await {
        body.extend(frame?.into_data().unwrap_or_default());
    }
    let mut request = Request::new(head.method, head.uri.to_string());
    (request.headers, request.body) = (head.headers, body.into());
    request.headers.remove(header::HOST);
    let Response { status, headers, body, .. } = transport.send(request).await?;
    let mut response = http::Response::new(reqwest::Body::wrap_stream(body));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}
