//! From a method and a path to a verb on the store, and discovery.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, StatusCode, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Part, Refusal, Storage,
    faults::Faulty,
    fields::body,
    reads::{Selection, Shape},
    rules::may_be_of_kind,
    store::Serialized,
    watch,
};
use crate::{
    ObjectKey,
    client::{ApiPath, Failure, Request, Resource, Response, Transport, TransportError},
};

const PARAMETERS: [&str; 20] = [
    "allowWatchBookmarks",
    "container",
    "continue",
    "dryRun",
    "fieldManager",
    "fieldSelector",
    "fieldValidation",
    "force",
    "labelSelector",
    "limit",
    "limitBytes",
    "previous",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "sinceSeconds",
    "tailLines",
    "timeout",
    "timeoutSeconds",
    "watch",
];

pub struct Router {
    pub store: Arc<Mutex<Storage>>,
    pub backends: Mutex<BTreeMap<&'static str, Arc<dyn Transport>>>,
    /// The other clusters, each of which comes to be when it is first asked for.
    pub clusters: Mutex<BTreeMap<String, Faulty<Router>>>,
}

impl Transport for Router {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        async move {
            if let Some(name) = request.backend {
                let missing = || format!("there is no back end `{name}`; add it with `MemoryServer::serve_backend`");
                let backend = self.backends.lock().get(name).cloned();
                let is_for_a_cluster = request.goes_to_a_cluster();
                // A cluster must not be told its name, or it would look for another of that name in turn.
                let request = Request { backend: request.backend.filter(|_| !is_for_a_cluster), ..request };
                return match backend {
                    Some(backend) => backend.send(request).await,
                    None if is_for_a_cluster => self.cluster(name).send(request).await,
                    None => Err(TransportError::new(Failure::Other, missing())),
                };
            }
            let mut response = self
                .answer(&request)
                .unwrap_or_else(|refusal| Response::whole(refusal.code, refusal.status().to_string()));
            response.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Ok(response)
        }
        .boxed()
    }
}

impl Router {
    pub fn new(store: Storage) -> Self {
        Self { store: Arc::new(Mutex::new(store)), backends: Mutex::default(), clusters: Mutex::default() }
    }

    pub fn cluster(&self, name: &str) -> Faulty<Self> {
        let mut clusters = self.clusters.lock();
        let number = clusters.len() + 1;
        let new = || Faulty::new(Self::new(self.store.lock().sibling(number)));
        clusters.entry(name.to_owned()).or_insert_with(new).clone()
    }

    /// This cluster's store, with no name, and those of the others.
    pub fn all_stores(&self) -> Vec<(String, Arc<Mutex<Storage>>)> {
        let others = self.clusters.lock();
        let others = others.iter().map(|(name, cluster)| (name.clone(), cluster.inner().store.clone()));
        std::iter::once((String::new(), self.store.clone())).chain(others).collect()
    }

    fn answer(&self, request: &Request) -> Result<Response, Refusal> {
        let query = request.path.split_once('?').unwrap_or_default().1;
        if let Some((name, _)) =
            form_urlencoded::parse(query.as_bytes()).find(|(name, _)| !PARAMETERS.contains(&&**name))
        {
            return Err(Refusal::not_modelled(format_args!("the parameter `{name}`")));
        }
        let mut store = self.store.lock();
        let Some(route) = ApiPath::parse(&request.path) else { return discovery(&store, request.bare_path()) };
        let resource = resource_at(&store, &route)?;
        if route.name.is_none() && !request.is_write() {
            let (traits, namespace) = (&store.table(&resource)?.traits, route.namespace.as_deref().unwrap_or_default());
            let selection = Selection::new(resource, traits, namespace, request)?;
            return Ok(if request.is_watch() {
                Response::new(StatusCode::OK, watch::open(&self.store, &mut store, selection, request)?)
            } else {
                Response::whole(StatusCode::OK, store.list(&selection, request)?)
            });
        }
        if matches!(route.subresource.as_deref(), Some("log" | "eviction")) && resource != Resource::of::<Pod>() {
            return Err(if store.table(&resource)?.traits.definition.is_custom() {
                Refusal::not_modelled(format_args!("{request:?}"))
            } else {
                Refusal::new(StatusCode::NOT_FOUND, "NotFound", "only a Pod has this subresource")
            });
        }
        if let (Some(name), Some("log")) = (&route.name, route.subresource.as_deref()) {
            // No container runs here, so each has printed nothing.
            store.get(&resource, &ObjectKey::new(route.namespace.as_deref().unwrap_or_default(), name))?;
            return Ok(Response::whole(StatusCode::OK, ""));
        }
        let options =
            if request.method == Method::DELETE && !request.body.is_empty() { body(request)? } else { Value::Null };
        // Like the real server, it ignores the query of a deletion that has a body.
        store.is_dry_run =
            if options.is_null() { request.query("dryRun").is_some() } else { !options["dryRun"].is_null() };
        if route.subresource.as_deref() == Some("eviction") {
            store.is_dry_run |= body(request).is_ok_and(|eviction| !eviction["deleteOptions"]["dryRun"].is_null());
        }
        let outcome = store.carry_out(request, &resource, &route, &options);
        store.is_dry_run = false;
        store.follow_up();
        outcome.map(|(code, object)| Response::whole(code, Shape::asked_for(request).render(&object).into_owned()))
    }
}

impl Storage {
    /// A request that concerns one object. `options` are those of a deletion.
    fn carry_out(
        &mut self,
        request: &Request,
        resource: &Resource,
        route: &ApiPath,
        options: &Value,
    ) -> Result<(StatusCode, Arc<Serialized>), Refusal> {
        let [namespace, subresource] =
            [&route.namespace, &route.subresource].map(|it| it.as_deref().unwrap_or_default());
        let part = if subresource == "status" { Part::Status } else { Part::Main };
        Ok(match (&request.method, route.name.as_ref().map(|name| ObjectKey::new(namespace, name))) {
            (_, Some(key)) if subresource == "scale" => (StatusCode::OK, self.scale(resource, &key, request)?),
            (&Method::POST, Some(key)) if subresource == "eviction" => {
                (StatusCode::CREATED, self.evict(resource, &key, &body(request)?)?)
            }
            _ if !matches!(subresource, "" | "status") => {
                return Err(Refusal::not_modelled(format_args!("the subresource {}/{subresource}", resource.plural())));
            }
            (&Method::GET, Some(key)) if !request.is_watch() => (StatusCode::OK, self.get(resource, &key)?),
            (&Method::POST, None) => {
                (StatusCode::CREATED, self.create(resource, namespace, object_in(request, resource)?, Value::Null)?)
            }
            (&Method::PUT, Some(key)) => self.replace(resource, &key, object_in(request, resource)?, part)?,
            (&Method::PATCH, Some(key)) => self.patch(resource, &key, request, part)?,
            (&Method::DELETE, Some(key)) if part == Part::Main => {
                (StatusCode::OK, self.delete(resource, &key, options)?)
            }
            _ => return Err(Refusal::not_modelled(format_args!("{request:?}"))),
        })
    }
}

fn object_in(request: &Request, resource: &Resource) -> Result<Value, Refusal> {
    let object = body(request)?;
    let is_given = |field| object[field].as_str().is_some_and(|text: &str| !text.is_empty());
    let [api_version, kind] = [&object["apiVersion"], &object["kind"]];
    if (is_given("apiVersion") && *api_version != resource.api_version())
        || (is_given("kind") && !may_be_of_kind(resource, kind))
    {
        return Err(Refusal::bad_request(format_args!("a {kind} of {api_version} does not belong among {resource}")));
    }
    Ok(object)
}

fn resource_at(
    store: &Storage,
    ApiPath { api_version, namespace, plural, subresource, .. }: &ApiPath,
) -> Result<Resource, Refusal> {
    let is_a_review =
        api_version.starts_with("authentication.k8s.io/") || api_version.starts_with("authorization.k8s.io/");
    let is_never_stored = is_a_review || (api_version == "v1" && plural == "bindings");
    let missing = || match format!("{plural} in {api_version}") {
        what if is_never_stored => Refusal::not_modelled(what),
        what => Refusal::not_served(what),
    };
    let (resource, table) = store
        .served()
        .find(|(resource, _)| resource.plural() == plural && resource.api_version() == api_version)
        .filter(|(resource, _)| resource.is_namespaced() || namespace.is_none())
        .ok_or_else(missing)?;
    if subresource.as_deref() == Some("status") && !table.traits.definition.has_status() {
        return Err(Refusal::not_served(format_args!("{plural}/status")));
    }
    Ok(resource.clone())
}

fn discovery(store: &Storage, path: &str) -> Result<Response, Refusal> {
    let answer = match Vec::from_iter(path.split('/').filter(|step| !step.is_empty()))[..] {
        ["api"] => json!({"kind": "APIVersions", "versions": ["v1"]}),
        ["apis"] => groups(store),
        ["api", version] => resources(store, version)?,
        ["apis", group, version] => resources(store, &format!("{group}/{version}"))?,
        _ => return Err(Refusal::not_modelled(format_args!("the path {path}"))),
    };
    Ok(Response::whole(StatusCode::OK, answer.to_string()))
}

fn groups(store: &Storage) -> Value {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (resource, _) in store.served() {
        let Some((group, version)) = resource.api_version().split_once('/') else { continue };
        groups.entry(group).or_default().push(json!({"groupVersion": resource.api_version(), "version": version}));
    }
    let group = |(name, mut versions): (_, Vec<_>)| {
        versions.dedup();
        versions.sort_by_key(|it: &Value| rank(it["version"].as_str().unwrap_or_default()));
        json!({"name": name, "preferredVersion": versions[0], "versions": versions})
    };
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups.into_iter().map(group).collect::<Vec<_>>()})
}

/// Stable versions come before beta, and those before alpha. Within each, the higher number comes first.
fn rank(version: &str) -> (bool, bool, Reverse<Vec<u64>>) {
    let numbers = version.split(char::is_alphabetic).filter_map(|digits| digits.parse().ok());
    (version.contains("alpha"), version.contains("beta"), Reverse(numbers.collect()))
}

fn resources(store: &Storage, api_version: &str) -> Result<Value, Refusal> {
    let mut list = Vec::new();
    for (resource, table) in store.served().filter(|(resource, _)| resource.api_version() == api_version) {
        let mut add = |subresource: &str, kind: &str, verbs: &[&str]| {
            let name = format!("{}{subresource}", resource.plural());
            let mut entry = json!({"name": name, "kind": kind, "namespaced": resource.is_namespaced(), "verbs": verbs});
            if let Some((_, group)) =
                [("/scale", "autoscaling"), ("/eviction", "policy")].iter().find(|(it, _)| *it == subresource)
            {
                (entry["group"], entry["version"]) = (json!(group), json!("v1"));
            }
            list.push(entry);
        };
        add("", resource.kind(), &["create", "delete", "get", "list", "patch", "update", "watch"]);
        if table.traits.definition.has_status() {
            add("/status", resource.kind(), &["get", "patch", "update"]);
        }
        if table.traits.scale.is_some() {
            add("/scale", "Scale", &["get", "patch", "update"]);
        }
        if api_version == "v1" && resource.kind() == "Pod" {
            add("/eviction", "Eviction", &["create"]);
            add("/log", "Pod", &["get"]);
        }
    }
    if list.is_empty() {
        return Err(Refusal::not_served(api_version));
    }
    Ok(json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": list}))
}
