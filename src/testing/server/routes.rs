//! From a method and a path to a verb on the store, and discovery.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Definition, Part, Refusal, Storage,
    fields::body,
    reads::{Selection, Shape},
    watch,
};
use crate::{
    ObjectKey,
    client::{Failure, Request, Resource, Response, Transport, TransportError},
};

const PARAMETERS: [&str; 13] = [
    "allowWatchBookmarks",
    "continue",
    "fieldManager",
    "fieldSelector",
    "force",
    "labelSelector",
    "limit",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "timeout",
    "timeoutSeconds",
    "watch",
];

pub struct Router {
    pub store: Arc<Mutex<Storage>>,
    pub backends: Mutex<BTreeMap<&'static str, Arc<dyn Transport>>>,
}

/// What a path names.
struct Target<'a> {
    resource: Resource,
    /// Empty for all of them, or none.
    namespace: &'a str,
    name: Option<&'a str>,
    part: Part,
}

impl Transport for Router {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        async move {
            if let Some(name) = request.backend {
                let missing = || format!("there is no back end `{name}`; add it with `MemoryServer::serve_backend`");
                let backend = self.backends.lock().get(name).cloned();
                return backend.ok_or_else(|| TransportError::new(Failure::Other, missing()))?.send(request).await;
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
    pub fn new() -> Self {
        Self { store: Arc::new(Mutex::new(Storage::new())), backends: Mutex::default() }
    }

    fn answer(&self, request: &Request) -> Result<Response, Refusal> {
        let query = request.path.split_once('?').unwrap_or_default().1;
        if let Some((name, _)) =
            form_urlencoded::parse(query.as_bytes()).find(|(name, _)| !PARAMETERS.contains(&&**name))
        {
            return Err(Refusal::not_modelled(format_args!("the parameter `{name}`")));
        }
        let path = percent_encoding::percent_decode_str(request.bare_path()).decode_utf8_lossy();
        let steps: Vec<_> = path.split('/').filter(|step| !step.is_empty()).collect();
        let mut store = self.store.lock();
        let (api_version, rest) = match &steps[..] {
            ["api"] => return Ok(ok(&json!({"kind": "APIVersions", "versions": ["v1"]}))),
            ["apis"] => return Ok(ok(&groups(&store))),
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(Refusal::not_modelled(format_args!("the path {path}"))),
        };
        if rest.is_empty() {
            return resources(&store, &api_version).map(|list| ok(&list));
        }
        let Target { resource, namespace, name, part } = target(&store, &api_version, rest)?;
        let (key, shape) = (name.map(|name| ObjectKey::new(namespace, name)), Shape::asked_for(request));
        let (code, object) = match (&request.method, key) {
            (&Method::GET, None) => {
                let selection = Selection::new(resource, namespace, request)?;
                return if request.is_watch() {
                    Ok(Response::new(StatusCode::OK, watch::open(&self.store, &mut store, selection, request)?))
                } else {
                    Ok(Response::whole(StatusCode::OK, store.list(&selection, request)?))
                };
            }
            (&Method::GET, Some(key)) if !request.is_watch() => (StatusCode::OK, store.get(&resource, &key)?),
            (&Method::POST, None) => {
                (StatusCode::CREATED, store.create(&resource, namespace, body(request)?, Value::Null)?)
            }
            (&Method::PUT, Some(key)) => store.replace(&resource, &key, body(request)?, part)?,
            (&Method::PATCH, Some(key)) => store.patch(&resource, &key, request, part)?,
            (&Method::DELETE, Some(key)) if part == Part::Main => {
                let options = if request.body.is_empty() { Value::Null } else { body(request)? };
                (StatusCode::OK, store.delete(&resource, &key, &options)?)
            }
            _ => return Err(Refusal::not_modelled(format_args!("{request:?}"))),
        };
        Ok(Response::whole(code, shape.render(&object).into_owned()))
    }
}

fn target<'a>(store: &Storage, api_version: &str, steps: &[&'a str]) -> Result<Target<'a>, Refusal> {
    let (namespace, steps) = match steps {
        ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status" | "finalize"]) => (*namespace, rest),
        _ => ("", steps),
    };
    let plural = steps.first().copied().unwrap_or_default();
    let (resource, table) = store
        .served()
        .find(|(resource, _)| resource.plural() == plural && resource.api_version() == api_version)
        .filter(|(resource, _)| resource.is_namespaced() || namespace.is_empty())
        .ok_or_else(|| Refusal::not_served(format_args!("{plural} in {api_version}")))?;
    let part = match steps {
        [] | [_] | [_, _] => Part::Main,
        [_, _, "status"] if table.definition == Definition::BuiltIn => {
            return Err(Refusal::not_served(format_args!("{plural}/status")));
        }
        [_, _, "status"] => Part::Status,
        [_, _, other, ..] => return Err(Refusal::not_modelled(format_args!("the subresource {plural}/{other}"))),
    };
    Ok(Target { resource: resource.clone(), namespace, name: steps.get(1).copied(), part })
}

fn groups(store: &Storage) -> Value {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (resource, _) in store.served() {
        let Some((group, version)) = resource.api_version().split_once('/') else { continue };
        groups.entry(group).or_default().push(json!({"groupVersion": resource.api_version(), "version": version}));
    }
    let group = |(name, mut versions): (_, Vec<_>)| {
        versions.dedup();
        json!({"name": name, "preferredVersion": versions[0], "versions": versions})
    };
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups.into_iter().map(group).collect::<Vec<_>>()})
}

fn resources(store: &Storage, api_version: &str) -> Result<Value, Refusal> {
    let mut list = Vec::new();
    for (resource, table) in store.served().filter(|(resource, _)| resource.api_version() == api_version) {
        let entry = |name: &str| json!({"name": name, "kind": resource.kind(), "namespaced": resource.is_namespaced()});
        list.push(entry(resource.plural()));
        list.extend((table.definition != Definition::BuiltIn).then(|| entry(&format!("{}/status", resource.plural()))));
    }
    if list.is_empty() {
        return Err(Refusal::not_served(api_version));
    }
    Ok(json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": list}))
}

fn ok(body: &Value) -> Response {
    Response::whole(StatusCode::OK, body.to_string())
}
