//! An API server in memory. It sits below the transport seam, so everything above runs as it does in production.
//!
//! A request passes the log (`log.rs`) and the injected faults, and is then routed (`routes.rs`) to a read (`reads.rs`,
//! `watch.rs`) or a write (`writes.rs`, `patch.rs`, `apply.rs`, `rules.rs`) on the store (`store.rs`).
//! After a write, garbage is collected (`collector.rs`).

mod apply;
mod backstage;
mod collector;
mod faults;
mod fields;
mod kinds;
mod leaves;
mod log;
mod merging;
mod ownership;
mod patch;
mod reads;
mod refusal;
mod routes;
mod rules;
mod selectable;
mod store;
mod subresources;
mod watch;
mod writes;

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use http::Method;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub use self::{
    faults::{Fault, Faulty},
    log::LoggedRequest,
};
pub(crate) use self::{
    fields::{finalizers, is_deleting, items, meta, owner_uids},
    kinds::{
        built_in_kind, built_in_resource, built_in_spelling, is_a_slip, is_served_by_default, resource,
        resources_defined_by,
    },
    writes::has_a_generated_name,
};
use self::{
    kinds::{BUILT_IN, Definition},
    log::RequestLog,
    ownership::Part,
    refusal::Refusal,
    routes::Router,
    store::{Serialized, Storage},
};
use crate::{
    Env, ObjectKey,
    client::{Client, Request, Resource, Response, Transport, TransportError},
};

/// A test double for the API server. It runs on tokio's clock, spawns nothing, and repeats exactly. Clones share it.
///
/// It serves every stable kind of k8s-openapi's that is stored, and whatever is added with [`serve`](Self::serve) or by creating a
/// CustomResourceDefinition. It collects garbage and empties deleted namespaces, as kube-controller-manager would.
/// A request that needs something it does not model is answered with 501 and a message that says what.
/// It knows no schemas, so it neither fills in defaults nor drops unknown fields.
///
/// The methods that take a [`Resource`] stand for the rest of the cluster: they act at once, meet no injected fault
/// and are not logged.
///
/// ```
/// use kubeloop::{client::Resource, k8s_openapi::api::core::v1::Node, testing::MemoryServer};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let server = MemoryServer::new();
/// server.create(&Resource::of::<Node>(), serde_json::json!({"metadata": {"name": "a"}}));
/// assert!(server.client().api::<Node>().get("a").await.is_ok());
/// assert_eq!(server.requests()[0].path, "/api/v1/nodes/a");
/// # }
/// ```
#[derive(Clone)]
pub struct MemoryServer {
    routes: Faulty<Router>,
    log: Arc<Mutex<RequestLog>>,
}

impl MemoryServer {
    /// A server that holds only the namespaces `default` and `kube-system`. Its wall clock starts at 2026-01-01.
    pub fn new() -> Self {
        Self { routes: Faulty::new(Router::new(Storage::new())), log: Arc::default() }
    }

    /// Serves an alpha or beta API from now on, or a custom resource with a status subresource.
    /// One that is served already, as by its definition, stays as it is.
    pub fn serve(&self, resource: Resource) {
        let (traits, mut store) = (BUILT_IN.get(&resource).cloned().unwrap_or_default(), self.store());
        if store.table(&resource).is_err() {
            store.serve(resource, traits);
        }
    }

    /// Deletes a resource's objects, ends its watches and stops serving it, as deleting its definition would.
    pub fn unserve(&self, resource: &Resource) {
        self.store().unserved.insert(resource.clone());
        self.change(|store| store.unserve(resource));
    }

    /// Passes the requests for the back end `name` on to `transport`, so that the log and the faults cover them too.
    ///
    /// For a second cluster, prefer [`cluster`](Self::cluster). One that is served here is out of reach for that method,
    /// for the steps of a drive, and for `compact` and `close_watches`.
    pub fn serve_backend(&self, name: &'static str, transport: impl Transport) {
        self.routes.inner().backends.lock().insert(name, Arc::new(transport));
    }

    /// Another cluster, to which [`Client::cluster`] leads under this name. It comes to be when it is first asked for.
    /// This server's log and faults cover the requests that its clients send there. That cluster's own log has them too.
    pub fn cluster(&self, name: &str) -> Self {
        let log = self.log.lock().of_clusters.entry(name.to_owned()).or_default().clone();
        Self { routes: self.routes.inner().cluster(name), log }
    }

    /// A new client with no QPS limit, whose wall clock is the server's and whose jitter repeats from run to run.
    pub fn client(&self) -> Client {
        let now = self.now();
        let mut log = self.log.lock();
        log.clients += 1;
        Client::from_transport(self.clone()).with_env(Env::simulated(now, log.clients))
    }

    /// The server's wall time.
    pub fn now(&self) -> jiff::Timestamp {
        self.store().now()
    }

    /// Creates an object, and its namespace if need be. Unlike a request, it keeps a given `status` and
    /// `creationTimestamp`. A `deletionTimestamp` is dropped: give it a finalizer, and [`delete`](Self::delete) it.
    /// A `uid` is replaced, as on a real server, so take an owner's from the object that this returns.
    ///
    /// # Panics
    /// If the server refuses.
    #[track_caller]
    pub fn create(&self, resource: &Resource, object: Value) -> Value {
        accepted("create", resource, self.change(|store| store.seed(resource, object, "", None))).value.clone()
    }

    /// Changes an object, its status too, by a JSON merge patch.
    ///
    /// # Panics
    /// If the server refuses.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "it is nearly always a `json!` literal")]
    pub fn patch(&self, resource: &Resource, key: impl Into<ObjectKey>, patch: Value) -> Value {
        let key = in_default_namespace(resource, key);
        let patched = self.change(|store| {
            let mut object = store.get(resource, &key)?.value.clone();
            json_patch::merge(&mut object, &patch);
            store.update(resource, &key, object, Part::Whole)
        });
        accepted("patch", resource, patched).value.clone()
    }

    /// Deletes an object, with no grace period. If it has finalizers, it is only marked. As in a request without a
    /// policy, a Job or a ReplicationController leaves its Pods behind.
    ///
    /// # Panics
    /// If the server refuses.
    #[track_caller]
    pub fn delete(&self, resource: &Resource, key: impl Into<ObjectKey>) {
        let key = in_default_namespace(resource, key);
        accepted(
            "delete",
            resource,
            self.change(|store| store.delete(resource, &key, &json!({"gracePeriodSeconds": 0}))),
        );
    }

    /// An object, if it exists. Here as in the other methods, a bare name is looked for in the namespace `default`.
    /// A resource that is not served has no objects, so a slip in its API group gives `None` too.
    ///
    /// # Panics
    /// If the resource is served only with another version, kind, plural or scope, or the name holds a slash. No object
    /// would ever be found.
    #[track_caller]
    pub fn get(&self, resource: &Resource, key: impl Into<ObjectKey>) -> Option<Value> {
        let (store, key) = (self.store(), in_default_namespace(resource, key));
        let is_alike = |other: &Resource| {
            other.group() == resource.group()
                && (other.plural() == resource.plural() || other.kind() == resource.kind())
        };
        assert!(
            store.tables.contains_key(resource) || !store.served().any(|(other, _)| is_alike(other)),
            "{resource} is served, but with another version, kind, plural or scope than {resource:?}"
        );
        store.get(resource, &key).ok().map(|object| object.value.clone())
    }

    /// All objects of a resource, in the order of their keys.
    ///
    /// # Panics
    /// If the resource is not served.
    #[track_caller]
    pub fn list(&self, resource: &Resource) -> Vec<Value> {
        let store = self.store();
        accepted("list", resource, store.table(resource)).objects.values().map(|object| object.value.clone()).collect()
    }

    /// Forgets all history, which is otherwise kept for good. A watch or a page that needs any of it gets a 410.
    pub fn compact(&self) {
        self.routes.inner().all_stores().iter().for_each(|(_, store)| store.lock().compact());
    }

    /// Ends every open watch, without sending what it has not sent yet.
    pub fn close_watches(&self) {
        for (_, store) in self.routes.inner().all_stores() {
            let mut store = store.lock();
            store.watches.clear();
            store.wake_watches();
        }
    }

    /// The path and query of each open watch, oldest first. Those of other clusters follow.
    pub fn open_watches(&self) -> Vec<String> {
        let stores = self.routes.inner().all_stores();
        stores.iter().flat_map(|(_, store)| store.lock().watches.clone().into_values()).collect()
    }

    /// Makes every watch report each change this long after it happened. Zero ends the delay, for waiting changes too.
    pub fn delay_watches(&self, delay: Duration) {
        for (_, store) in self.routes.inner().all_stores() {
            let mut store = store.lock();
            store.watch_delay = delay;
            store.wake_watches();
        }
    }

    /// Asks `rule` before each request whether to spoil it. It replaces the previous rule; `|_| None` ends the faults.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.routes.inject(rule);
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.log.lock().requests.clone()
    }

    /// The requests other than `GET` since the last call, whether they succeeded or not.
    pub fn take_writes(&self) -> Vec<LoggedRequest> {
        let RequestLog { requests, taken, .. } = &mut *self.log.lock();
        let new = &requests[std::mem::replace(taken, requests.len())..];
        new.iter().filter(|request| request.method != Method::GET).cloned().collect()
    }

    fn change<T>(&self, write: impl FnOnce(&mut Storage) -> T) -> T {
        let mut store = self.store();
        let outcome = write(&mut store);
        store.follow_up();
        outcome
    }

    fn store(&self) -> MutexGuard<'_, Storage> {
        self.routes.inner().store.lock()
    }
}

/// One change to one object.
#[derive(Clone)]
pub(crate) struct Alteration {
    /// Empty for the server's own.
    pub cluster: String,
    pub serial: u64,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "only the simulation reads it"))]
    pub version: u64,
    pub resource: Resource,
    pub key: ObjectKey,
    old: Option<Arc<Serialized>>,
    new: Option<Arc<Serialized>>,
}

impl Alteration {
    /// The object before and after. `None` where it does not exist.
    pub fn states(&self) -> [Option<&Value>; 2] {
        [&self.old, &self.new].map(|state| state.as_ref().map(|state| &state.value))
    }

    /// Those change all the time, whatever the controllers achieve.
    pub fn is_of_an_event_or_lease(&self) -> bool {
        self.resource.is_of_events() || self.resource.group() == "coordination.k8s.io"
    }
}

/// For those who play a cluster from a file, where a refusal is no reason to panic.
impl MemoryServer {
    #[cfg(feature = "testing")]
    pub(crate) fn version(&self) -> u64 {
        self.store().version
    }
}

impl Transport for MemoryServer {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        async {
            let body = match &*request.body {
                [] => Value::Null,
                body => serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into()),
            };
            let (at, method, path) = (self.store().started.elapsed(), request.method.clone(), request.path.clone());
            let (backend, goes_to_a_cluster) = (request.backend, request.goes_to_a_cluster());
            let logged = LoggedRequest { at, backend, method, path, body, status: None, goes_to_a_cluster };
            let is_a_cluster =
                |name: &&str| goes_to_a_cluster && !self.routes.inner().backends.lock().contains_key(name);
            let mut entries = Vec::new();
            if let Some(name) = backend.filter(is_a_cluster) {
                let log = self.cluster(name).log;
                let place = log.lock().add(LoggedRequest { backend: None, ..logged.clone() });
                entries.push((log, place));
            }
            entries.push((self.log.clone(), self.log.lock().add(logged)));

            let response = self.routes.send(request).await?;
            for (log, place) in entries {
                log.lock().requests[place].status = Some(response.status.as_u16());
            }
            Ok(response)
        }
        .boxed()
    }

    fn json_only(&self) -> bool {
        true
    }
}

impl Default for MemoryServer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryServer").finish_non_exhaustive()
    }
}

#[track_caller]
fn accepted<T>(verb: &str, resource: &Resource, outcome: Result<T, Refusal>) -> T {
    match outcome {
        Ok(value) => value,
        Err(refusal) => panic!("the server refuses to {verb} {resource}: {refusal}"),
    }
}

#[track_caller]
fn in_default_namespace(resource: &Resource, key: impl Into<ObjectKey>) -> ObjectKey {
    let key = key.into();
    assert!(!key.name().contains('/'), "no name holds a slash; give {key} as `ObjectKey::new(namespace, name)`");
    ObjectKey::new(if resource.is_namespaced() { key.namespace().unwrap_or("default") } else { "" }, key.name())
}
