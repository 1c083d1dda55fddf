//! Lists, watches and discovery.

use std::time::Duration;

use kubeloop::{
    DynamicObject, Object, PartialObjectMetadata,
    client::{Api, DeleteOptions, Error, List, ListOptions, Resource, WatchEvent, WatchOptions},
    k8s_openapi::api::core::v1::{ConfigMap, Node, Pod},
    selector::FieldSelector,
};
use serde_json::json;
use tokio_stream::{Stream, StreamExt};

use super::{Scope, merge, named, refusal, widgets};

fn names(list: &List<DynamicObject>) -> Vec<&str> {
    list.items.iter().map(Object::name).collect()
}

async fn create_all(api: &Api<DynamicObject>, names: &[&str]) {
    for name in names {
        api.create(&named(name)).await.unwrap();
    }
}

/// The next event in words, and its version. Plain bookmarks come when the server likes, and are passed over.
async fn next<K: Object>(watch: &mut (impl Stream<Item = Result<WatchEvent<K>, Error>> + Unpin)) -> (String, String) {
    loop {
        let (verb, object) = match watch.next().await.transpose().unwrap() {
            None => return ("end".into(), String::new()),
            Some(WatchEvent::Added(object)) => ("added", object),
            Some(WatchEvent::Modified(object)) => ("modified", object),
            Some(WatchEvent::Deleted(object)) => ("deleted", object),
            Some(WatchEvent::Bookmark { initial_events_end: true, resource_version, .. }) => {
                return ("synced".into(), resource_version);
            }
            Some(WatchEvent::Bookmark { .. }) => continue,
            Some(_) => panic!("an event does not decode"),
        };
        return (format!("{verb} {}", object.name()), object.identity().resource_version.to_owned());
    }
}

pub async fn pages_come_from_one_snapshot(scope: Scope) {
    let (maps, two) = (scope.maps(), ListOptions::default().limit(2));
    create_all(&maps, &["d", "b", "a", "c"]).await;
    let first = maps.list(&two).await.unwrap();
    maps.delete("c", &DeleteOptions::default()).await.unwrap();
    create_all(&maps, &["e"]).await;
    let latest = maps.get("e").await.unwrap().metadata.resource_version.unwrap();
    let second = maps.list(&two.clone().continue_from(first.continue_token.as_ref().unwrap())).await.unwrap();
    assert_eq!([names(&first), names(&second)], [["a", "b"], ["c", "d"]]);
    assert_eq!((&second.resource_version, &second.continue_token), (&first.resource_version, &None));

    // The server's cache may take a moment to go beyond that version.
    maps.list(&ListOptions::default().resource_version(&latest)).await.unwrap();
    let not_older = ListOptions::default().limit(9).resource_version(&first.resource_version);
    assert_eq!(names(&maps.list(&not_older).await.unwrap()), ["a", "b", "d", "e"]);
    assert_eq!(maps.list(&two.clone().resource_version("0")).await.unwrap().continue_token, None);
    assert_eq!(refusal(maps.list(&two.continue_from("nonsense")).await), "400 BadRequest");
    let impatient = scope.client.with_max_retries(0).api::<ConfigMap>();
    let future = impatient.list(&ListOptions::default().resource_version("999999999")).await.unwrap_err();
    assert!(future.is_too_large_resource_version(), "{future}");
}

pub async fn selectors_narrow_lists(scope: Scope) {
    let pods = scope.api(Resource::of::<Pod>());
    for (name, tier, node) in [("a", "web", "n1"), ("b", "db", "n1"), ("c", "web", "")] {
        let spec = json!({"nodeName": node, "containers": [{"name": "c", "image": "i"}]});
        pods.create(&json!({"metadata": {"name": name, "labels": {"tier": tier}}, "spec": spec})).await.unwrap();
    }
    for (labels, fields, expected) in [
        ("tier=web", "", "ac"),
        ("tier notin (web),!other", "", "b"),
        ("", "spec.nodeName=n1", "ab"),
        ("", "spec.nodeName=", "c"),
        ("tier", "metadata.name!=a,status.phase=Pending,spec.hostNetwork=false", "bc"),
    ] {
        let narrowed = pods.clone().labels(labels.parse().unwrap()).fields(fields.parse().unwrap());
        assert_eq!(names(&narrowed.list(&ListOptions::default()).await.unwrap()).concat(), expected);
    }
    let unknown = pods.fields(FieldSelector::everything().and_equals("spec.hostname", "x"));
    assert_eq!(refusal(unknown.list(&ListOptions::default()).await), "400 BadRequest");
}

pub async fn a_watch_reports_what_enters_and_leaves_its_selection(scope: Scope) {
    let maps = scope.maps();
    let start = maps.create(&named("a")).await.unwrap().metadata.resource_version.unwrap();
    let mut versions = Vec::new();
    for labels in [json!({"on": "1"}), json!({"on": "2"}), json!({"on": null}), json!({"on": "3"})] {
        let changed = merge(&maps, "a", json!({"metadata": {"labels": labels}})).await.unwrap();
        versions.push(changed.metadata.resource_version.unwrap());
    }
    let selected = maps.clone().labels("on".parse().unwrap());
    let mut watch = selected.watch(&WatchOptions::default().resource_version(&start)).await.unwrap();
    for (event, version) in ["added a", "modified a", "deleted a", "added a"].into_iter().zip(&versions) {
        assert_eq!(next(&mut watch).await, (event.to_owned(), version.clone()));
    }
    let mut from_now = selected.watch(&WatchOptions::default()).await.unwrap();
    assert_eq!(next(&mut from_now).await.0, "added a");

    maps.delete("a", &DeleteOptions::default()).await.unwrap();
    let (event, version) = next(&mut watch).await;
    assert_eq!(event, "deleted a");
    assert!(version.parse::<u64>().unwrap() > versions[3].parse().unwrap());
}

pub async fn a_streaming_list_ends_with_a_bookmark_and_a_timeout_ends_the_watch(scope: Scope) {
    let maps = scope.maps();
    create_all(&maps, &["a"]).await;
    let mut watch = maps.watch(&WatchOptions::default().initial_events()).await.unwrap();
    assert_eq!([next(&mut watch).await.0, next(&mut watch).await.0], ["added a", "synced"]);
    create_all(&maps, &["b"]).await;
    let (event, version) = next(&mut watch).await;
    assert_eq!(event, "added b");

    let brief = WatchOptions::default().resource_version(&version).timeout(Duration::from_secs(1));
    assert_eq!(next(&mut maps.watch(&brief).await.unwrap()).await.0, "end");
}

pub async fn metadata_can_be_asked_for_alone(scope: Scope) {
    scope.maps().create(&json!({"metadata": {"name": "a"}, "data": {"k": "v"}})).await.unwrap();
    let path = format!("/api/v1/namespaces/{}/configmaps/a", scope.namespace);
    let mut request = kubeloop::client::Request::new(http::Method::GET, path);
    request.headers.insert("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1".parse().unwrap());
    let body = scope.client.send(request).await.unwrap().bytes(1 << 20).await.unwrap();
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
    assert_eq!((&body["kind"], &body["data"]), (&json!("PartialObjectMetadata"), &json!(null)));

    let api = scope.client.api_at::<PartialObjectMetadata>(Resource::of::<ConfigMap>()).namespace(&scope.namespace);
    assert_eq!(api.list(&ListOptions::default()).await.unwrap().items[0].name(), "a");
    let mut watch = api.watch(&WatchOptions::default().initial_events()).await.unwrap();
    assert_eq!([next(&mut watch).await.0, next(&mut watch).await.0], ["added a", "synced"]);
}

pub async fn discovery_lists_what_is_served(scope: Scope) {
    let client = &scope.client;
    let versions = client.api_versions().await.unwrap();
    assert!(["v1", "apps/v1", "example.com/v1"].iter().all(|version| versions.iter().any(|it| it == version)));
    assert!(client.resources("v1").await.unwrap().contains(&Resource::of::<Node>()));
    assert_eq!(client.resources("example.com/v1").await.unwrap(), [widgets()]);
    assert_eq!(client.resources("example.com/v2").await.unwrap(), []);
    let gadgets = scope.api(Resource::namespaced("example.com/v1", "Gadget", "gadgets"));
    assert_eq!(refusal(gadgets.list(&ListOptions::default()).await), "404 NotFound");

    let options = kubeloop::client::DeleteOptions::default();
    assert_eq!(refusal(gadgets.delete_if_exists("a", &options).await), "404 NotFound");
    for resource in [widgets(), Resource::of::<ConfigMap>()] {
        let api = scope.api(resource);
        assert!(!api.delete_if_exists("absent", &options).await.unwrap());
        assert!(!api.namespace("absent").delete_if_exists("absent", &options).await.unwrap());
    }
}

/// Not in the common list, since each server is compacted in its own way.
pub async fn compaction_expires_watches_and_pages(scope: Scope, compact: impl AsyncFn()) {
    // The real server must be started with no watch cache for Secrets.
    let secrets = scope.api(Resource::namespaced("v1", "Secret", "secrets"));
    create_all(&secrets, &["a", "b"]).await;
    let first = secrets.list(&ListOptions::default().limit(1)).await.unwrap();
    create_all(&secrets, &["c", "d"]).await;
    compact().await;
    let next_page = ListOptions::default().limit(1).continue_from(&first.continue_token.unwrap());
    assert_eq!(refusal(secrets.list(&next_page).await), "410 Expired");
    let mut watch = secrets.watch(&WatchOptions::default().resource_version(&first.resource_version)).await.unwrap();
    assert_eq!(refusal(watch.next().await.unwrap()), "410 Expired");
}

pub async fn each_kind_has_its_own_fields_to_select_by(scope: Scope) {
    let services = scope.api(Resource::namespaced("v1", "Service", "services"));
    let select = async |api: &Api<DynamicObject>, by: &str| {
        api.clone().fields(by.parse().unwrap()).list(&ListOptions::default()).await
    };
    for (name, kind) in [("plain", None), ("open", Some("NodePort"))] {
        services
            .create(&json!({"metadata": {"name": name}, "spec": {"type": kind, "ports": [{"port": 80}]}}))
            .await
            .unwrap();
    }
    for (by, name) in [("spec.type=ClusterIP", "plain"), ("spec.type=NodePort", "open")] {
        let found = select(&services, by).await.unwrap().items;
        assert_eq!(Vec::from_iter(found.into_iter().filter_map(|it| it.metadata.name)), [name]);
    }
    let requests =
        Resource::cluster("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests");
    for (resource, by) in [
        (requests, "spec.signerName=example.com/none"),
        (Resource::cluster("resource.k8s.io/v1", "ResourceSlice", "resourceslices"), "spec.nodeName=a,spec.driver=b"),
        (Resource::namespaced("batch/v1", "Job", "jobs"), "status.successful=0"),
        (Resource::namespaced("v1", "ReplicationController", "replicationcontrollers"), "status.replicas=0"),
    ] {
        assert!(select(&scope.api(resource), by).await.unwrap().items.is_empty());
    }
    assert_eq!(refusal(select(&services, "spec.sessionAffinity=None").await), "400 BadRequest");
}

pub async fn any_value_of_watch_but_false_and_0_asks_for_one(scope: Scope) {
    for (value, is_a_watch) in [("1", true), ("True", true), ("0", false), ("FALSE", false)] {
        let path = format!("/api/v1/namespaces?fieldSelector=metadata.name%3Ddefault&watch={value}&timeoutSeconds=1");
        let request = kubeloop::client::Request::new(http::Method::GET, path);
        assert_eq!(request.is_watch(), is_a_watch);
        let reply = scope.client.send(request).await.unwrap().bytes(1 << 20).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&reply).contains("ADDED"), is_a_watch, "{value}");
    }
}

pub async fn discovery_has_verbs_and_subresources(scope: Scope) {
    for (path, name, kind, group, verb) in [
        ("/api/v1", "pods", "Pod", None, "list"),
        ("/api/v1", "pods/eviction", "Eviction", Some("policy"), "create"),
        ("/api/v1", "pods/log", "Pod", None, "get"),
        ("/apis/apps/v1", "deployments/scale", "Scale", Some("autoscaling"), "patch"),
    ] {
        let reply = scope.client.send(kubeloop::client::Request::new(http::Method::GET, path)).await.unwrap();
        let list: serde_json::Value = serde_json::from_slice(&reply.bytes(1 << 20).await.unwrap()).unwrap();
        let entry = list["resources"].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap();
        assert_eq!((entry["kind"].as_str(), entry["group"].as_str()), (Some(kind), group));
        assert!(entry["verbs"].as_array().unwrap().contains(&verb.into()), "{entry}");
    }
}
