//! `MemoryServer` keeps the contract of the real server, and its own promises to tests.

use std::time::Duration;

use http::Method;
use kubeloop::{
    client::{Failure, Patch, Request, Resource, WatchEvent, WatchOptions},
    k8s_openapi::api::core::v1::{ConfigMap, Node, Pod},
    testing::{Fault, MemoryServer},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_stream::StreamExt;

use crate::contract::{self, Scope, widgets};

const SECOND: Duration = Duration::from_secs(1);

macro_rules! test {
    ($module:ident::$rule:ident) => {
        #[tokio::test(start_paused = true)]
        async fn $rule() {
            let server = MemoryServer::new();
            server.serve(widgets());
            contract::$module::$rule(Scope::new(server.client()).await).await;
        }
    };
}
contract::for_each_rule!(test);

fn nodes() -> Resource {
    Resource::of::<Node>()
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

#[tokio::test(start_paused = true)]
async fn compaction_expires_watches_and_pages() {
    let server = MemoryServer::new();
    let scope = Scope::new(server.client()).await;
    contract::reads::compaction_expires_watches_and_pages(scope, async || server.compact()).await;
}

#[tokio::test(start_paused = true)]
async fn what_is_not_modelled_is_refused_by_name() {
    let server = MemoryServer::new();
    let (client, gates) = (server.client(), json!({"spec": {"readinessGates": [{"conditionType": "c"}]}}));
    server.create(&Resource::of::<Pod>(), json!({"metadata": {"name": "a"}, "spec": gates["spec"]}));
    let pods = client.api::<Pod>().namespace("default");
    let raw = async |method, path: &str| client.send(Request::new(method, path)).await.unwrap_err();
    for (error, what) in [
        (raw(Method::GET, "/api/v1/namespaces/default/pods/a/proxy").await, "pods/proxy"),
        (raw(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews").await, "subjectaccessreviews"),
        (raw(Method::POST, "/api/v1/namespaces/default/bindings").await, "bindings"),
        (raw(Method::GET, "/api/v1/services?fieldSelector=spec.clusterIP%21%3DNone").await, "spec.clusterIP"),
        (raw(Method::DELETE, "/api/v1/nodes").await, "DELETE /api/v1/nodes"),
        (raw(Method::GET, "/api/v1/nodes?pretty=true").await, "pretty"),
        (
            pods.patch("a", &Patch::strategic(json!({"spec": {"volumes": [{"name": "v", "$patch": "delete"}]}})))
                .await
                .unwrap_err(),
            "$patch",
        ),
        (pods.patch("a", &Patch::strategic(gates)).await.unwrap_err(), "readinessGates"),
        (pods.patch("a", &Patch::strategic(json!({"spec": {"$patch": "delete"}}))).await.unwrap_err(), "$patch"),
    ] {
        let status = error.status().unwrap();
        assert!(status.code == 501 && status.message.contains(what), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn helpers_write_status_and_age_and_stay_out_of_the_log() {
    let (server, pods) = (MemoryServer::new(), Resource::of::<Pod>());
    let metadata = json!({"name": "a", "creationTimestamp": "2001-01-01T00:00:00Z"});
    let pod = json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": {"phase": "Running"}});
    let created = server.create(&pods, pod);
    assert_eq!(created["metadata"]["creationTimestamp"], metadata["creationTimestamp"]);
    let patched = server.patch(&pods, "a", json!({"status": {"podIP": "10.0.0.1"}}));
    assert_eq!(patched["status"], json!({"phase": "Running", "podIP": "10.0.0.1"}));
    assert_eq!(server.list(&pods), [patched]);
    server.delete(&pods, "a");
    assert_eq!((server.get(&pods, "a"), server.requests()), (None, vec![]));
}

#[test]
#[should_panic(expected = r#"the server refuses to delete nodes: nodes "a" not found (404 Not Found)"#)]
fn a_refused_helper_panics_with_the_reason() {
    MemoryServer::new().delete(&nodes(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_delayed_watch_reports_late_and_sends_no_bookmark_past_what_it_holds() {
    let (server, start) = (MemoryServer::new(), Instant::now());
    let mut watch = server.client().api::<Node>().watch(&WatchOptions::default()).await.unwrap();
    server.delay_watches(90 * SECOND);
    server.create(&nodes(), named("a"));
    let elsewhere = server.create(&Resource::of::<ConfigMap>(), named("b"));
    assert!(matches!(watch.next().await, Some(Ok(WatchEvent::Added(_)))));
    assert_eq!(start.elapsed(), 90 * SECOND);
    let Some(Ok(WatchEvent::Bookmark { resource_version, .. })) = watch.next().await else { panic!("no bookmark") };
    assert_eq!(elsewhere["metadata"]["resourceVersion"], resource_version);
}

#[tokio::test(start_paused = true)]
async fn watches_end_when_closed_dropped_or_no_longer_served() {
    let (server, options) = (MemoryServer::new(), WatchOptions::default());
    let api = server.client().api::<Node>();
    let (mut closed, dropped) = (api.watch(&options).await.unwrap(), api.watch(&options).await.unwrap());
    drop(dropped);
    assert_eq!(server.open_watches(), ["/api/v1/nodes?watch=true&allowWatchBookmarks=true"]);
    server.create(&nodes(), named("a"));
    server.close_watches();
    assert!(closed.next().await.is_none() && server.open_watches().is_empty());

    server.serve(widgets());
    server.create(&widgets(), named("a"));
    let api = server.client().api_at::<kubeloop::DynamicObject>(widgets());
    let watch = api.watch(&options).await.unwrap();
    server.unserve(&widgets());
    let events: Vec<_> = watch.collect().await;
    assert!(matches!(events[..], [Ok(WatchEvent::Added(_)), Ok(WatchEvent::Deleted(_))]), "{events:?}");
    assert!(api.watch(&options).await.err().unwrap().is_not_found());
}

#[tokio::test(start_paused = true)]
async fn each_fault_lands_or_not_and_is_answered_as_it_says() {
    for (fault, lands, status, failure, seconds) in [
        (Fault::Status(503), false, Some(503), None, 0),
        (Fault::RetryAfter(3), false, Some(429), None, 0),
        (Fault::RefuseConnection, false, None, Some(Failure::Refused), 0),
        (Fault::LoseRequest, false, None, Some(Failure::Lost), 0),
        (Fault::LoseReply, true, None, Some(Failure::Lost), 0),
        (Fault::Delay(5 * SECOND), true, Some(201), None, 5),
        (Fault::Delay(20 * SECOND), false, None, None, 10),
        (Fault::DelayReply(20 * SECOND), true, None, None, 10),
        (Fault::Hang, false, None, None, 10),
    ] {
        let (server, start) = (MemoryServer::new(), Instant::now());
        server.inject(move |_| Some(fault));
        let api = server.client().with_max_retries(0).api::<Node>();
        let error = timeout(10 * SECOND, api.create(&named("a"))).await.ok().and_then(Result::err);
        let [write] = &server.take_writes()[..] else { panic!("not one write") };
        let seen = (server.get(&nodes(), "a").is_some(), write.status, error.and_then(|error| error.failure()));
        assert_eq!((seen, start.elapsed().as_secs()), ((lands, status, failure), seconds), "{fault:?}");
        assert_eq!((&write.body["metadata"]["name"], server.take_writes()), (&json!("a"), vec![]));
    }
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "is served, but with another version, kind, plural or scope")]
async fn an_object_is_not_called_absent_because_its_resource_was_described_wrongly() {
    let server = MemoryServer::new();
    server.serve(Resource::cluster("example.com/v1", "Widget", "widgets"));
    server.get(&Resource::namespaced("example.com/v1", "Widget", "widgets"), "a");
}

#[tokio::test(start_paused = true)]
async fn what_the_objects_of_a_resource_own_goes_when_that_is_no_longer_served() {
    let (server, widgets) = (MemoryServer::new(), Resource::namespaced("example.com/v1", "Widget", "widgets"));
    server.serve(widgets.clone());
    let owner = json!({"uid": server.create(&widgets, json!({"metadata": {"name": "a"}}))["metadata"]["uid"]});
    server.create(&Resource::of::<Pod>(), json!({"metadata": {"name": "a", "ownerReferences": [owner]}}));
    server.unserve(&widgets);
    assert_eq!([server.get(&widgets, "a"), server.get(&Resource::of::<Pod>(), "a")], [None, None]);
}

#[tokio::test(start_paused = true)]
async fn the_watches_of_a_second_cluster_are_counted_and_delayed_too() {
    let server = MemoryServer::new();
    server.delay_watches(std::time::Duration::from_secs(5));
    let factory = kubeloop::informer::InformerFactory::new(kubeloop::informer::InformerOptions::default());
    let pods = factory.informer(&server.client().cluster("remote").api::<Pod>()).lister();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    server.cluster("remote").create(&Resource::of::<Pod>(), json!({"metadata": {"name": "a"}}));
    for expected in [0, 1] {
        crate::harness::pass(3).await;
        assert_eq!([pods.keys().len(), server.open_watches().len()], [expected, 1]);
    }
}

#[test]
fn each_cluster_has_uids_of_its_own() {
    let (home, namespaces) = (MemoryServer::new(), Resource::cluster("v1", "Namespace", "namespaces"));
    let [a, b, c] = [home.cluster("a"), home.cluster("b"), home]
        .map(|server| server.get(&namespaces, "kube-system").unwrap()["metadata"]["uid"].take());
    assert!(a != b && b != c && a != c);
}

#[test]
#[should_panic(expected = "no name holds a slash")]
fn a_key_that_could_never_match_is_refused() {
    MemoryServer::new().get(&Resource::namespaced("v1", "Pod", "pods"), "shop/web");
}

#[tokio::test(start_paused = true)]
async fn an_apply_that_repeats_a_key_does_not_erase_the_items_of_others() {
    let server = MemoryServer::new();
    let nodes = server.client().api::<kubeloop::k8s_openapi::api::core::v1::Node>();
    let with = |kinds: &[&str]| {
        let conditions = Vec::from_iter(kinds.iter().map(|kind| serde_json::json!({"type": kind, "status": "True"})));
        serde_json::json!({"metadata": {"name": "a"}, "status": {"conditions": conditions}})
    };
    nodes.create(&with(&["Theirs"])).await.unwrap();
    assert!(nodes.patch_status("a", &kubeloop::client::Patch::apply("us", with(&["A", "A"]))).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn another_server_may_be_the_second_cluster() {
    let (here, there) = (MemoryServer::new(), MemoryServer::new());
    there.create(&nodes(), named("a"));
    here.serve_backend("remote", there);
    assert_eq!(here.client().cluster("remote").api::<Node>().get("a").await.unwrap().metadata.name.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_has_a_log_of_the_requests_that_were_for_it() {
    let server = MemoryServer::new();
    for (client, name) in [(server.client(), "here"), (server.client().cluster("remote"), "there")] {
        client.api::<Node>().create(&json!({"metadata": {"name": name}})).await.unwrap();
    }
    let writes = server.cluster("remote").take_writes();
    assert_eq!((writes.len(), &writes[0].body["metadata"]["name"], writes[0].status), (1, &json!("there"), Some(201)));
    assert_eq!((server.cluster("remote").take_writes().len(), server.take_writes().len()), (0, 2));
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "another version, kind, plural or scope")]
async fn an_object_is_not_called_absent_because_the_plural_is_wrong() {
    MemoryServer::new().get(&Resource::cluster("v1", "Node", "nodeses"), "a");
}

#[test]
fn a_watch_fixture_with_an_unknown_type_of_event_is_refused() {
    let error = kubeloop::testing::WatchFixture::parse("f", r#"{"type": "Modified", "object": {}}"#).unwrap_err();
    assert!(error.to_string().starts_with("f:1: the type of an event is"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_apply_prunes_a_list_of_conditions_that_have_no_type() {
    let (server, rules) = (MemoryServer::new(), Resource::cluster("example.com/v1", "Rule", "rules"));
    server.serve(rules.clone());
    let api = server.client().api_at::<kubeloop::DynamicObject>(rules.clone());
    for spec in [json!({"on": true, "conditions": [{"namespaces": ["a"]}]}), json!({"on": true})] {
        api.patch("a", &Patch::apply("us", json!({"metadata": {"name": "a"}, "spec": spec}))).await.unwrap();
        assert_eq!(server.get(&rules, "a").unwrap()["spec"], spec);
    }
}

#[test]
fn a_namespaced_owner_in_another_version_does_not_get_a_cluster_scoped_object_collected() {
    let server = MemoryServer::new();
    server.serve(widgets());
    let owner = server.create(&widgets(), named("owner"));
    let mut node = named("a");
    let old_version = format!("{}/v1alpha1", widgets().group());
    node["metadata"]["ownerReferences"] =
        json!([{"apiVersion": old_version, "kind": owner["kind"], "name": "owner", "uid": owner["metadata"]["uid"]}]);
    server.create(&nodes(), node);
    server.delete(&widgets(), "owner");
    assert!(server.get(&nodes(), "a").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_custom_kind_has_its_names_checked_though_the_built_in_kind_of_its_name_has_not() {
    let (server, addresses) = (MemoryServer::new(), Resource::cluster("example.com/v1", "IPAddress", "ipaddresses"));
    server.serve(addresses.clone());
    let created = server.client().api_at::<kubeloop::DynamicObject>(addresses).create(&named("fd00::1")).await;
    assert!(created.unwrap_err().is_invalid());
}
