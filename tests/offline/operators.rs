//! What authors of operators use beside the loop.

#[path = "../../examples/operator.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

use std::{error::Error, io, sync::Arc, time::Duration};

use kubeloop::{
    DynamicObject, PartialObjectMetadata,
    client::{Failure, Request},
    informer::Event,
    k8s_openapi::api::core::v1::Node,
    operator::{CustomObject, is_controlled_by, owner_reference, owners},
    prelude::*,
    testing::{Fault, MemoryServer},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{harness::*, toy::*};

#[test]
fn any_type_with_metadata_can_own_and_be_owned() {
    fn check<K: HasMetadata + DeserializeOwned>() {
        let object = |metadata: Value| Arc::new(K::deserialize(json!({"metadata": metadata, "spec": {}})).unwrap());
        let resource = Resource::namespaced("example.com/v1", "Owner", "owners");
        let owner = object(json!({"namespace": "n", "name": "o", "uid": "1"}));
        let references = [owner_reference(&resource, &owner)];
        let child = object(json!({"namespace": "n", "name": "c", "ownerReferences": references}));
        assert!(is_controlled_by(child.object_meta(), &owner) && !child.is_deleting());
        assert_eq!(
            owners(resource)(&Event::Deleted(kubeloop::informer::Deleted::Final(child))),
            [ObjectKey::new("n", "o")]
        );
    }
    check::<Node>();
    check::<DynamicObject>();
    check::<PartialObjectMetadata>();
    check::<CustomObject<Value, Value>>();
}

#[tokio::test(start_paused = true)]
async fn a_failed_task_keeps_its_error() {
    let fail = |_| async { Err(io::Error::from(io::ErrorKind::StorageFull).into()) };
    let failure =
        Running::start(Manager::new(MemoryServer::new().client()).controller("c", fail)).await.failure().await;
    let cause = failure.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::StorageFull);
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_is_behind_the_same_fence() {
    let (here, there) = (MemoryServer::new(), MemoryServer::new());
    add_node(&here, "a");
    let client = here.client().with_cluster("there", there.client());
    let (give, given) = std::sync::mpsc::channel();
    let manager = Manager::new(client).leader_election(LeaderElection::new("default", "lock"));
    let running = Running::start(toy(manager, 1, move |turn| {
        give.send(turn.context.client().cluster("there").api::<Node>()).unwrap();
        async { Ok(()) }
    }))
    .await;
    let far_nodes = given.try_recv().unwrap();
    far_nodes.create(&json!({"metadata": {"name": "in-time"}})).await.unwrap();

    here.inject(|request| request.path.contains("/leases").then_some(Fault::Status(500)));
    pass(20).await;
    running.failure().await;
    let refusal = far_nodes.create(&json!({"metadata": {"name": "too-late"}})).await.unwrap_err();
    assert!(matches!(refusal, kubeloop::client::Error::NotLeader { .. }), "{refusal}");
    assert_eq!(there.list(&nodes()).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_keeps_the_settings_of_its_client() {
    let (here, there) = (MemoryServer::new(), MemoryServer::new());
    let node = json!({"metadata": {"name": "n"}});
    let careful = there.client().dry_run().with_default_namespace("far").with_timeout(Duration::from_secs(2));
    let far = here.client().with_cluster("there", careful).cluster("there");
    far.api::<Node>().create(&node).await.unwrap();
    assert_eq!((there.list(&nodes()).len(), far.default_namespace()), (0, "far"));
    assert!(there.requests()[0].path.contains("timeout=2000ms"));

    let renamed = here.client().with_cluster("alias", there.client().cluster("third")).cluster("alias");
    renamed.api::<Node>().create(&node).await.unwrap();
    assert_eq!([&there, &there.cluster("third")].map(|server| server.list(&nodes()).len()), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_clients_timeout_covers_its_calls_to_a_back_end() {
    let server = MemoryServer::new();
    server.inject(|_| Some(Fault::Hang));
    let client = server.client().with_timeout(Duration::from_secs(2));
    let call = client.call("cloud", Request::new(http::Method::GET, "/"));
    let error = tokio::time::timeout(Duration::from_secs(3), call).await.unwrap().unwrap_err();
    assert_eq!(error.failure(), Some(Failure::Timeout));
}

#[test]
fn roles_come_from_recordings_and_say_what_they_cover() {
    let output = controller_manager(&["rbac", "testdata/nodelink.jsonl", "testdata/node-ipam.jsonl"]);
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
    assert_refused(&["rbac", "testdata/nodelink.jsonl", "--cluster=other"], "no request to that cluster");
    assert_refused(&["rbac", "testdata/nodelink.jsonl", "--service-account=bare"], "NAMESPACE/NAME");
}

#[tokio::test(start_paused = true)]
async fn the_example_reports_only_a_deletion_that_it_made() {
    for (is_gone_already, expected) in [(false, 1), (true, 0)] {
        let (server, sites) = (MemoryServer::new(), Resource::namespaced("example.com/v1", "Website", "websites"));
        server.serve(sites.clone());
        server.create(&sites, json!({"metadata": {"name": "a"}, "spec": {"image": "web:1", "replicas": 1}}));
        let _running = Running::start(Manager::new(server.client()).controller("operator", example::run)).await;
        server.inject(move |request| (is_gone_already && request.method == "DELETE").then_some(Fault::Status(404)));
        server.delete(&sites, "a");
        pass(1).await;
        assert_eq!(server.get(&sites, "a"), None);
        assert_eq!(events(&server).iter().filter(|event| *event == "Normal TakenOffline").count(), expected);
    }
}

#[test]
fn a_role_allows_the_deletion_of_an_event() {
    let recording = tempfile::NamedTempFile::new().unwrap();
    let deletion = json!({"is": "request", "id": 1, "method": "DELETE", "path": "/api/v1/namespaces/a/events/e"});
    std::fs::write(&recording, format!("{}\n{deletion}\n", json!({"kubeloopRecording": 1, "origin": "edited"})))
        .unwrap();
    let roles = String::from_utf8(controller_manager(&["rbac", recording.path().to_str().unwrap()]).stdout).unwrap();
    assert!(roles.contains("- delete") && !roles.contains("- create"), "{roles}");
}

#[test]
fn roles_from_a_recording_of_format_1_say_that_they_lack_its_lease() {
    let roles = String::from_utf8(controller_manager(&["rbac", "testdata/format-1.jsonl"]).stdout).unwrap();
    assert!(roles.contains("# A recording does not name its Lease."), "{roles}");
}

#[test]
fn a_role_allows_a_path_that_is_of_no_resource_unless_everyone_may_use_it() {
    let recording = tempfile::NamedTempFile::new().unwrap();
    let [metrics, discovery] = [(1, "/metrics?a=b"), (2, "/apis/apps/v1")]
        .map(|(id, path)| json!({"is": "request", "id": id, "method": "GET", "path": path}));
    let header = json!({"kubeloopRecording": 1, "origin": "edited"});
    std::fs::write(&recording, format!("{header}\n{metrics}\n{discovery}\n")).unwrap();
    let roles = controller_manager(&["rbac", recording.path().to_str().unwrap()]).stdout;
    let role: serde_json::Value = serde_saphyr::from_slice(&roles).unwrap();
    assert_eq!(role["rules"], json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]));
}

#[test]
fn a_role_allows_an_update_that_created_its_object() {
    let recording = tempfile::NamedTempFile::new().unwrap();
    let update = json!({"is": "request", "id": 1, "method": "PUT", "path": "/api/v1/namespaces/a/endpoints/e"});
    let [header, reply] =
        [json!({"kubeloopRecording": 1, "origin": "edited"}), json!({"is": "reply", "id": 1, "status": 201})];
    std::fs::write(&recording, format!("{header}\n{update}\n{reply}\n")).unwrap();
    let roles = String::from_utf8(controller_manager(&["rbac", recording.path().to_str().unwrap()]).stdout).unwrap();
    assert!(roles.contains("- update") && roles.contains("- create"), "{roles}");
}

#[tokio::test(start_paused = true)]
async fn the_example_says_that_a_site_is_not_ready_while_its_deployment_is_refused() {
    let (server, sites) = (MemoryServer::new(), Resource::namespaced("example.com/v1", "Website", "websites"));
    server.serve(sites.clone());
    server.create(&sites, json!({"metadata": {"name": "a"}, "spec": {"image": "web:1", "replicas": 1}}));
    server
        .inject(|request| (request.is_write() && request.path.contains("/deployments")).then_some(Fault::Status(403)));
    let _running = Running::start(Manager::new(server.client()).controller("operator", example::run)).await;
    pass(5).await;
    assert_eq!(server.get(&sites, "a").unwrap()["status"]["conditions"][0]["status"], "False");
}

#[tokio::test(start_paused = true)]
async fn the_example_leaves_a_deployment_that_is_to_be_orphaned() {
    let (server, sites) = (MemoryServer::new(), Resource::namespaced("example.com/v1", "Website", "websites"));
    server.serve(sites.clone());
    server.create(&sites, json!({"metadata": {"name": "a"}, "spec": {"image": "web:1", "replicas": 1}}));
    let _running = Running::start(Manager::new(server.client()).controller("operator", example::run)).await;
    let orphan = kubeloop::client::DeleteOptions::default().propagation(kubeloop::client::Propagation::Orphan);
    let api = server.client().api_at::<DynamicObject>(sites.clone()).namespace("default");
    // Only the watch of Deployments lags.
    server.inject(|request| (request.is_watch() && request.path.contains("/deployments")).then_some(Fault::Hang));
    server.close_watches();
    pass(5).await;
    api.delete("a", &orphan).await.unwrap();
    pass(5).await;
    assert_eq!(server.list(&Resource::namespaced("apps/v1", "Deployment", "deployments")).len(), 1);
}

#[test]
fn a_watch_in_one_namespace_does_not_keep_a_right_in_another_from_being_widened() {
    let mut lines =
        vec![json!({"kubeloopRecording": 2, "origin": "edited"}), json!({"is": "leading", "lease": "own/lock"})];
    let requests = [
        ("GET", "/apis/example.com/v1/websites?watch=true"),
        ("GET", "/api/v1/namespaces/own/configmaps?watch=true"),
        ("POST", "/api/v1/namespaces/shop/configmaps"),
        ("DELETE", "/apis/coordination.k8s.io/v1/namespaces/own/leases/a"),
        ("POST", "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/rolebindings"),
    ];
    lines.extend(
        (1..)
            .zip(requests)
            .map(|(id, (method, path))| json!({"is": "request", "id": id, "method": method, "path": path})),
    );
    let recording = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&recording, Vec::from_iter(lines.iter().map(ToString::to_string)).join("\n")).unwrap();
    let roles = String::from_utf8(controller_manager(&["rbac", recording.path().to_str().unwrap()]).stdout).unwrap();
    assert!(roles.contains("#   configmaps: create\n") && roles.contains("#   leases: delete\n"), "{roles}");
    assert!(roles.contains("`bind`"), "{roles}");
    assert!(roles.contains("namespace: own") && !roles.contains("namespace: shop"), "{roles}");
}

#[tokio::test(start_paused = true)]
async fn the_example_does_not_call_a_site_ready_whose_new_image_does_not_run_or_was_refused() {
    let (server, sites) = (MemoryServer::new(), Resource::namespaced("example.com/v1", "Website", "websites"));
    server.serve(sites.clone());
    server.create(&sites, json!({"metadata": {"name": "a"}, "spec": {"image": "web:1", "replicas": 1}}));
    let _running = Running::start(Manager::new(server.client()).controller("operator", example::run)).await;
    let is_ready = || server.get(&sites, "a").unwrap()["status"]["conditions"][0]["status"] == "True";
    let report = async |generation: u8, replicas: u8| {
        let status = json!({"observedGeneration": generation, "replicas": replicas, "updatedReplicas": 1, "availableReplicas": 1});
        server.patch(&Resource::namespaced("apps/v1", "Deployment", "deployments"), "a", json!({"status": status}));
        pass(5).await;
        is_ready()
    };
    assert!(report(1, 1).await);
    server.patch(&sites, "a", json!({"spec": {"image": "web:2"}}));
    assert_eq!([report(1, 1).await, report(2, 2).await], [false, false]);
    // A rolling update of four takes one away at a time.
    server.patch(&sites, "a", json!({"spec": {"replicas": 4}}));
    pass(200).await;
    let reason = || server.get(&sites, "a").unwrap()["status"]["conditions"][0]["reason"].clone();
    assert_eq!(reason(), "Updating");
    let stalled = json!({"status": {"conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]}});
    server.patch(&Resource::namespaced("apps/v1", "Deployment", "deployments"), "a", stalled);
    pass(5).await;
    assert_eq!(reason(), "Stuck");
    server.patch(&sites, "a", json!({"spec": {"replicas": 1}}));
    assert!(report(4, 1).await);
    server
        .inject(|request| (request.is_write() && request.path.contains("/deployments")).then_some(Fault::Status(403)));
    server.patch(&sites, "a", json!({"spec": {"image": "forbidden"}}));
    pass(5).await;
    assert!(!is_ready());
}

#[test]
fn a_type_without_a_status_ignores_one() {
    let object = json!({"metadata": {}, "spec": 1, "status": {"phase": "Ready"}});
    assert_eq!(serde_json::from_value::<kubeloop::operator::CustomObject<u8, ()>>(object).unwrap().spec, 1);
}

#[test]
fn a_role_has_no_rule_without_verbs() {
    let recording = tempfile::NamedTempFile::new().unwrap();
    let text = r#"{"kubeloopRecording": 1, "origin": "edited"}
        {"is": "request", "id": 1, "method": "HEAD", "path": "/api/v1/namespaces/a/services/web/proxy"}
        {"is": "request", "id": 2, "method": "OPTIONS", "path": "/api/v1/namespaces/a/pods/web/proxy"}"#;
    std::fs::write(&recording, text).unwrap();
    let roles = String::from_utf8(controller_manager(&["rbac", recording.path().to_str().unwrap()]).stdout).unwrap();
    assert!(roles.contains("- get") && !roles.contains("pods"), "{roles}");
}

#[test]
fn a_default_that_is_a_variant_without_content_is_left_to_serde() {
    #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    enum Scaling {
        Fixed(u32),
        Auto(Option<u32>),
    }
    #[derive(Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    #[schemars(extend("not" = {"anyOf": [{"required": ["most"]}]}))]
    struct Limits {
        most: Option<u32>,
    }
    #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    struct Spec {
        #[serde(default = "automatic")]
        scaling: Scaling,
        #[serde(default)]
        limits: Limits,
    }
    fn automatic() -> Scaling {
        Scaling::Auto(None)
    }
    let crd = kubeloop::operator::Crd::new::<Spec, ()>(&Resource::cluster("example.com/v1", "W", "ws")).into_json();
    let fields = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    assert_eq!([fields["scaling"].get("default"), fields["limits"].get("default")], [None, Some(&json!({}))]);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_given_metadata_that_was_never_read_leaves_those_of_others() {
    let (server, ours) = (MemoryServer::new(), kubeloop::operator::Finalizer("a.io/ours"));
    server.create(&nodes(), json!({"metadata": {"name": "a", "finalizers": ["a.io/theirs"]}}));
    let (api, built) = (server.client().api::<Node>(), serde_json::from_value(json!({"name": "a"})).unwrap());
    let finalizers = || server.get(&nodes(), "a").unwrap()["metadata"]["finalizers"].take();

    ours.add(&api, &built).await.unwrap();
    assert_eq!(finalizers(), json!(["a.io/theirs", "a.io/ours"]));
    let predecessor = serde_json::from_value(json!({"name": "a", "uid": "old"})).unwrap();
    ours.remove(&api, &predecessor).await.unwrap();
    assert_eq!(finalizers(), json!(["a.io/theirs", "a.io/ours"]));
    ours.remove(&api, &built).await.unwrap();
    assert!(ours.add(&api, &predecessor).await.is_err());
    assert_eq!(finalizers(), json!(["a.io/theirs"]));

    let absent = serde_json::from_value(json!({"name": "b"})).unwrap();
    assert_eq!([ours.add(&api, &absent).await.is_ok(), ours.remove(&api, &absent).await.is_ok()], [false, true]);
}
