//! What happens to every request: throttle, send, retry, judge the reply. Mirrors `rest/request.go`.

mod clusters;

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use http::{
    Method, StatusCode,
    header::{RETRY_AFTER, WARNING},
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Body, Config, Error, Failure, Fence, HttpTransport, Request, Resource, Response, Status, Transport, TransportError,
    Veto,
    fence::Fencing,
    fork::{ApiServerOnly, Fork},
    metrics::RestMetrics,
    warning, wire,
    writes::{WriteListener, WriteListeners, Written},
};
use crate::{
    Env,
    runtime::{
        clock::CENTURY,
        repeats::{Repeats, log_limited},
        token_bucket::TokenBucket,
        turns::own_turn,
    },
    telemetry::trace::Stage,
};

const MAX_RETRIES: u32 = 10;
/// The API server asks for seconds. A proxy that asks for hours would stop an informer for that long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// The API server gives up on a request after 60 s, so a silence longer than this is a dead connection.
const SILENCE: Duration = Duration::from_secs(70);
/// How long after its `timeoutSeconds` a watch that the server has not ended counts as dead.
const WATCH_GRACE: Duration = Duration::from_secs(5);

/// A connection to one cluster. Clones share it, and its QPS limit.
///
/// A reply of 429 or 5xx with `Retry-After` is tried again after that many seconds, up to a minute. A read whose
/// connection broke is tried again after one second. Both happen 10 times at most.
/// Dropping a call's future abandons the request; a write may still land.
#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are settings that do not depend on each other")]
pub struct Client {
    transport: Arc<dyn Transport>,
    env: Env,
    host: Arc<str>,
    namespace: Arc<str>,
    throttle: Option<Arc<TokenBucket>>,
    timeout: Option<Duration>,
    max_retries: u32,
    fencing: Fencing,
    unrecorded: bool,
    /// Throttling and warnings come with every request once they come at all.
    noise: Arc<Repeats>,
    listeners: Arc<WriteListeners>,
    /// These hear of the writes to its other clusters too.
    listeners_to_all: Arc<WriteListeners>,
    pub(crate) is_dry_run: bool,
    /// Set by the subcommands `replay` and `drive`, which must never reach a real back end.
    pub(crate) is_offline: bool,
    uses_protobuf: bool,
    pub(super) back_to_json: Arc<BackToJson>,
    /// Which of `other_clusters` its requests go to, if any.
    pub(super) cluster: Option<&'static str>,
    other_clusters: Arc<Mutex<BTreeMap<&'static str, PerCluster>>>,
}

/// The cluster, resource and Rust type of each list or watch for which protobuf was given up.
type BackToJson = Mutex<BTreeSet<(Option<&'static str>, Resource, TypeId)>>;

/// What a client has one of for each cluster. Where a setting is `None`, that of the first cluster applies.
#[derive(Clone, Default)]
struct PerCluster {
    host: Arc<str>,
    throttle: Option<Arc<TokenBucket>>,
    listeners: Arc<WriteListeners>,
    namespace: Option<Arc<str>>,
    timeout: Option<Duration>,
    max_retries: Option<u32>,
    is_dry_run: bool,
    json_only: bool,
}

impl Client {
    /// Connects as kubectl would, or with the Pod's service account inside a cluster.
    pub fn infer() -> Result<Self, Error> {
        Self::new(&Config::infer()?)
    }

    /// Connects over HTTP, with client-go's limit of 5 requests a second after a burst of 10.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let client = Self::from_transport(ApiServerOnly(HttpTransport::new(config)?)).with_qps(5.0, 10);
        Ok(Self { host: config.host().into(), namespace: config.namespace().into(), ..client })
    }

    /// A client on any transport, with no QPS limit.
    ///
    /// The transport also gets the calls to each [back end](Self::with_backend) that was not added, with its name in
    /// [`Request::backend`]. An [`HttpTransport`] sends those to its own server.
    pub fn from_transport(transport: impl Transport) -> Self {
        Self {
            transport: Arc::new(transport),
            env: Env::new(),
            host: "".into(),
            namespace: "default".into(),
            throttle: None,
            timeout: None,
            max_retries: MAX_RETRIES,
            fencing: Fencing::None,
            unrecorded: false,
            noise: Arc::new(Repeats::per_minute(6)),
            listeners: Arc::default(),
            listeners_to_all: Arc::default(),
            is_dry_run: false,
            is_offline: false,
            uses_protobuf: true,
            back_to_json: Arc::default(),
            cluster: None,
            other_clusters: Arc::default(),
        }
    }

    /// Gives this client and its future clones a limit of their own. A `qps` that is not positive removes the limit.
    ///
    /// A call that is dropped while it waits still uses its turn, so timeouts around many calls can starve them all.
    /// Use [`with_timeout`](Self::with_timeout), which starts after that wait.
    pub fn with_qps(self, qps: f64, burst: u32) -> Self {
        Self { throttle: (qps > 0.0).then(|| Arc::new(TokenBucket::new(qps, burst))), ..self }
    }

    /// Gives up on a call after this long, retries included, and tells the server so. Watches are not affected.
    /// Once a reply has begun, this takes the place of the usual limit of 70 s of silence.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How often a request is tried again. The default is 10.
    pub fn with_max_retries(self, max_retries: u32) -> Self {
        Self { max_retries, ..self }
    }

    /// Whether lists and watches of built-in resources ask for protobuf. They do by default, as it is several times
    /// quicker and gives the same objects. Turn it off to read the traffic, or for a proxy that knows only JSON.
    pub fn with_protobuf(self, uses_protobuf: bool) -> Self {
        Self { uses_protobuf, ..self }
    }

    /// Uses this clock, jitter and metrics registry, as will everything that is built on the client.
    pub fn with_env(self, env: Env) -> Self {
        Self { env, ..self }
    }

    /// Routes requests for the back end `name` to `transport`. Going through [`call`](Self::call), they are recorded,
    /// replayed and fenced like requests to the API server. Of a reply's headers, a recording keeps only `Retry-After`.
    ///
    /// Add it before the client is given to a recorder or a manager, as in `App::connect`. One that is added later is not
    /// recorded, and a `Replay` or a `Drive` calls it for real. The subcommands of an `App` leave it out.
    pub fn with_backend(self, name: &'static str, transport: impl Transport) -> Self {
        if self.is_offline { self } else { self.map_transport(|others| Fork { name, backend: transport, others }) }
    }

    /// The server checks and answers each write of this client, and stores none. Calls to back ends are not affected.
    /// Such a client never wins an election, so give a manager the real one, and make this of a context's.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    pub(super) fn announce(&self, resource: &Resource, write: &Written) {
        if !self.is_dry_run {
            self.listeners.notify(resource, write);
            self.listeners_to_all.notify(resource, write);
        }
    }

    pub(crate) fn map_transport<T: Transport>(self, wrap: impl FnOnce(Arc<dyn Transport>) -> T) -> Self {
        Self { transport: Arc::new(wrap(self.transport)), ..self }
    }

    pub(crate) fn unrecorded(self) -> Self {
        Self { unrecorded: true, ..self }
    }

    /// Sets what [`default_namespace`](Self::default_namespace) returns.
    pub fn with_default_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub(crate) fn fenced(self, fence: Fence) -> Self {
        Self { fencing: Fencing::Fixed(fence), ..self }
    }

    pub(crate) fn fenced_by_sync(self) -> Self {
        Self { fencing: Fencing::BySync, ..self }
    }

    /// For writes that a sync decides on, and another task sends.
    pub(crate) fn not_fenced_by_sync(self) -> Self {
        if let Fencing::BySync = self.fencing { Self { fencing: Fencing::None, ..self } } else { self }
    }

    /// The namespace of the kubeconfig's context, or the Pod's own.
    pub fn default_namespace(&self) -> &str {
        &self.namespace
    }

    /// Its clock, jitter and metrics.
    pub fn env(&self) -> &Env {
        &self.env
    }

    /// Tells `listener` of each write of this client and its clones, for as long as `listener` lives.
    pub(crate) fn listen_for_writes(&self, listener: &Arc<impl WriteListener + 'static>) {
        self.listeners.add(Arc::downgrade(listener) as _);
    }

    /// Like [`listen_for_writes`](Self::listen_for_writes), but to whichever of its clusters they go.
    pub(crate) fn listen_for_writes_to_all_clusters(&self, listener: &Arc<impl WriteListener + 'static>) {
        self.listeners_to_all.add(Arc::downgrade(listener) as _);
    }

    /// Whether both come from one `new` or `from_transport`, and so surely lead to the same cluster.
    pub(crate) fn is_related_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.listeners, &other.listeners)
    }

    pub(super) fn json_only(&self) -> bool {
        !self.uses_protobuf || self.transport.json_only()
    }

    /// Sends a request to a [back end](Self::with_backend) once, and returns its reply whatever the status.
    /// It has no time limit but that of [`with_timeout`](Self::with_timeout).
    pub async fn call(&self, backend: &'static str, mut request: Request) -> Result<Response, Error> {
        request.backend = Some(backend);
        let Some(deadline) = self.timeout.map(|timeout| self.env.clock.deadline(timeout)) else {
            return self.send_once(&request).await;
        };
        let response =
            within(Some(deadline), self.send_once(&request)).await.map_err(|cause| request.broke(cause))??;
        Ok(Response { body: self.limit_body(&request, Some(deadline), response.body), ..response })
    }

    /// Sends any request to the API server, throttled and retried. A reply that is no success becomes an error.
    pub async fn send(&self, mut request: Request) -> Result<Response, Error> {
        request.is_for_a_cluster = request.backend.is_none() && self.cluster.is_some();
        request.backend = request.backend.or(self.cluster);
        if self.is_dry_run && request.is_write() {
            request.ask_for_dry_run()?;
        }
        // Opening a watch is free: it is one request that saves many.
        if !request.is_watch() {
            // A stopped sync is dropped when it waits. If each took a turn with it, all other requests would starve.
            if Veto::is_final_here() && Veto::current().is_some() {
                wait_once().await;
            }
            self.wait_for_turn(&request).await;
        }
        let deadline = self.timeout.filter(|_| !request.is_watch()).map(|timeout| {
            let separator = if request.path.contains('?') { '&' } else { '?' };
            request.path = format!("{}{separator}timeout={}ms", request.path, timeout.min(CENTURY).as_millis());
            self.env.clock.deadline(timeout)
        });
        let started = Instant::now();
        let outcome = within(deadline, self.send_with_retries(&request)).await;
        self.metrics(&request).answered_after(started.elapsed());

        let mut response = outcome.map_err(|cause| request.broke(cause))??;
        response.body = self.limit_body(&request, deadline, response.body);
        let most = if request.is_watch() { 200 } else { 206 };
        if (200..=most).contains(&response.status.as_u16()) {
            return Ok(response);
        }
        let code = response.status;
        let body = match response.bytes(wire::MAX_OBJECT_BYTES).await {
            // Only the body tells a conflict from an object that exists already.
            Err(cause) if code == http::StatusCode::CONFLICT && request.method == http::Method::POST => {
                return Err(request.broke(cause));
            }
            body => body.unwrap_or_default(),
        };
        let status = wire::status(&body).filter(|status| status.status == "Failure");
        Err(request.refused(status.unwrap_or_else(|| Status::from_code(code, &request.method, &body))))
    }

    async fn send_with_retries(&self, request: &Request) -> Result<Response, Error> {
        let mut retries = 0;
        loop {
            let outcome = within(Some(self.env.clock.deadline(SILENCE)), self.send_once(request)).await;
            let outcome = outcome.unwrap_or_else(|cause| Err(request.broke(cause)));
            self.account(request, &outcome, retries > 0);
            match retry_after(request, &outcome) {
                Some(pause) if retries < self.max_retries => {
                    drop(outcome);
                    sleep(pause).await;
                }
                _ => return outcome,
            }
            retries += 1;
            self.wait_for_turn(request).await;
        }
    }

    async fn send_once(&self, request: &Request) -> Result<Response, Error> {
        let withheld = |reason: &str| Error::Withheld { request: request.name(), reason: reason.to_owned() };
        let fence = match Veto::current() {
            _ if !request.is_write() => None,
            Some(veto) => return Err(withheld(&veto.reason)),
            None => self.fencing.fence().map_err(withheld)?,
        };
        let sending = async { self.transport.send(Request { unrecorded: self.unrecorded, ..request.clone() }).await };
        let outcome = match &fence {
            Some(fence) => {
                let write = fence.begin_write();
                let Some(outcome) = fence.guard(sending).await else {
                    if let Fencing::BySync = self.fencing {
                        // A sharded sync stands still from the moment that its lease runs out. It is about to be dropped.
                        std::future::pending::<()>().await;
                    }
                    self.env.tracer.step(Stage::Fenced, "", "", "");
                    return Err(Error::NotLeader { request: request.name() });
                };
                if is_settled(&outcome) {
                    write.settle();
                }
                outcome
            }
            None => sending.await,
        };
        outcome.map_err(|cause| request.broke(cause))
    }

    async fn wait_for_turn(&self, request: &Request) {
        let Some(throttle) = &self.throttle else { return };
        let wait = throttle.reserve();
        self.metrics(request).throttled_for(wait);
        if wait > Duration::from_secs(1) {
            log_limited!(self.noise, info, ?wait, request = request.name(), "waiting for the client's own QPS limit");
        } else if wait > Duration::from_millis(50) {
            tracing::debug!(?wait, request = request.name(), "waiting for the client's own QPS limit");
        }
        if !wait.is_zero() {
            let mut unsent = Unsent(Some((&self.env, request)).filter(|_| !self.unrecorded));
            own_turn(sleep(wait)).await;
            unsent.0 = None;
        }
    }

    fn account(&self, request: &Request, outcome: &Result<Response, Error>, is_retry: bool) {
        let code = outcome.as_ref().map_or("<error>", |response| response.status.as_str());
        self.metrics(request).attempted(code, is_retry);
        let headers = outcome.iter().flat_map(|response| response.headers.get_all(WARNING));
        for warning in headers.flat_map(|header| warning::parse(&String::from_utf8_lossy(header.as_bytes()))) {
            log_limited!(self.noise, warn, warning, request = request.name(), "the server warns");
        }
    }

    /// Makes a body fail rather than hang. HTTP/2 pings notice a dead connection sooner; HTTP/1.1 has only this.
    fn limit_body(&self, request: &Request, deadline: Option<Instant>, body: Body) -> Body {
        let clock = self.env.clock.clone();
        let is_watch = request.is_watch();
        let watch_ends = request.query("timeoutSeconds").and_then(|seconds| seconds.parse().ok());
        // To the server, 0 means its default.
        let watch_ends = watch_ends.filter(|&seconds| seconds > 0 && is_watch);
        let watch_ends = watch_ends.map(|seconds| clock.deadline(Duration::from_secs(seconds)) + WATCH_GRACE);
        if is_watch && watch_ends.is_none() {
            return body;
        }
        let next_chunk = move |body: Option<Body>| {
            let deadline = watch_ends.or(deadline).unwrap_or_else(|| clock.deadline(SILENCE));
            async move {
                let mut body = body?;
                match timeout_at(deadline, body.next()).await {
                    Ok(chunk) => Some((chunk?, Some(body))),
                    Err(_) => Some((Err(timed_out()), None)),
                }
            }
        };
        stream::unfold(Some(body), next_chunk).boxed()
    }

    fn metrics<'a>(&'a self, request: &'a Request) -> RestMetrics<'a> {
        RestMetrics { metrics: self.env.metrics(), method: request.method.as_str(), host: &self.host }
    }
}

/// A request that waits for the QPS limit. If it is given up there, a replay, which has no such limit, must not make it.
struct Unsent<'a>(Option<(&'a Env, &'a Request)>);

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        if let Some((env, request)) = self.0 {
            env.tracer.step(Stage::Unsent, request.backend.unwrap_or_default(), &request.method, request.bare_path());
        }
    }
}

async fn within<T>(deadline: Option<Instant>, future: impl Future<Output = T>) -> Result<T, TransportError> {
    match deadline {
        Some(deadline) => timeout_at(deadline, future).await.map_err(|_| timed_out()),
        None => Ok(future.await),
    }
}

/// tokio's `yield_now` has the runtime wake the task, which a recording would take for a timer.
async fn wait_once() {
    let mut has_waited = false;
    let once = std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return std::task::Poll::Ready(());
        }
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    });
    once.await;
}

fn timed_out() -> TransportError {
    TransportError::new(Failure::Timeout, "the server did not answer in time")
}

/// Whether a write has either happened by now, or never will.
fn is_settled(outcome: &Result<Response, TransportError>) -> bool {
    match outcome {
        // After a 504, the server is still at it. Any other 5xx may come from a proxy, or from a timeout of etcd's.
        Ok(response) => !response.status.is_server_error(),
        Err(error) => error.failure() == Failure::Refused,
    }
}

/// How long to wait before trying again, if that is safe.
fn retry_after(request: &Request, outcome: &Result<Response, Error>) -> Option<Duration> {
    match outcome {
        // The header is the server's word that it did nothing, so even a POST may be repeated.
        Ok(Response { status, headers, .. }) if *status == StatusCode::TOO_MANY_REQUESTS || status.as_u16() >= 500 => {
            let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
            Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
        }
        Ok(_) => None,
        // A write whose connection broke may have landed. Only its caller can tell whether to repeat it.
        Err(error) => {
            let broke = match error.failure()? {
                Failure::Lost => request.method == Method::GET,
                Failure::Timeout => request.is_watch(),
                _ => false,
            };
            broke.then_some(Duration::from_secs(1))
        }
    }
}

impl Request {
    pub(crate) fn name(&self) -> String {
        format!("{} {}", self.method, self.bare_path())
    }

    fn ask_for_dry_run(&mut self) -> Result<(), Error> {
        self.path += if self.path.contains('?') { "&dryRun=All" } else { "?dryRun=All" };
        // The server ignores the query of a deletion that has a body.
        if self.method == Method::DELETE && !self.body.is_empty() {
            let mut options: Map<String, Value> = serde_json::from_slice(&self.body)
                .map_err(|_| Error::Invalid("in a dry run, the body of a deletion must be a JSON object".into()))?;
            options.insert("dryRun".into(), json!(["All"]));
            self.body = Value::from(options).to_string().into();
        }
        Ok(())
    }

    pub(crate) fn broke(&self, cause: TransportError) -> Error {
        Error::Transport { request: self.name(), cause }
    }

    pub(super) fn refused(&self, status: Status) -> Error {
        Error::Status { request: self.name(), status: Box::new(status) }
    }

    pub(crate) fn undecodable(&self, cause: impl fmt::Display) -> Error {
        Error::Decode { request: self.name(), cause: cause.to_string() }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("host", &self.host).finish_non_exhaustive()
    }
}
