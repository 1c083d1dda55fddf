//! Drives with what kubectl printed, and the stories that they tell.
//!
//! After a change to what a controller writes: `INSTA_UPDATE=always cargo test`.

use kubeloop::{client::Resource, drive::Drive, events::ObjectRef, manager::Manager};
use serde_json::{Value, json};

use crate::{harness::*, toy::*};

/// Drives the binary with files that kubectl wrote. Gives its status and its story.
fn drive(files: &[&str], flags: &[&str]) -> (Option<i32>, String) {
    let paths = Vec::from_iter(files.iter().map(|name| format!("testdata/kubectl/{name}")));
    let arguments = ["drive"].into_iter().chain(paths.iter().map(String::as_str)).chain(["--"]);
    let output = controller_manager(&Vec::from_iter(arguments.chain(flags.iter().copied())));
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

macro_rules! driven {
    ($($name:ident: $files:expr, $flags:expr, $status:literal;)*) => {$(
        #[test]
        fn $name() {
            let (status, story) = drive(&$files, &$flags);
            assert_eq!(status, Some($status), "{story}");
            insta::assert_snapshot!(story);
        }
    )*};
}

driven! {
    nodelink: ["nodes.json", "machines.json"], ["--controllers=nodelink", "--machine-namespace=default"], 0;
    node_ipam: ["nodes.json"], ["--controllers=node-ipam", "--allocate-node-cidrs", "--cluster-cidr=10.8.0.0/16"], 0;
    node_manager: ["nodes.json"], ["--controllers=node-manager", "--node-name=node-1"], 1;
    pod_route: ["pods.yaml", "gateways.json"], ["--controllers=pod-route", "--node-name=node-1", "--gateway-namespace=default"], 0;
    service_cidr: ["servicecidrs.json"], ["--controllers=service-cidr", "--service-cluster-ip-range=10.96.0.0/16,2001:db8::/112"], 0;
}

#[test]
fn the_manuals_command_runs() {
    let manual = std::fs::read_to_string("docs/operations.md").unwrap();
    let flags = manual.lines().find_map(|line| line.strip_prefix("controller-manager drive nodes.json -- ")).unwrap();
    let (status, story) = drive(&["nodes.json"], &Vec::from_iter(flags.split(' ')));
    assert!(status == Some(0) && story.contains(r#"~ Node node-1: spec.podCIDR = "10.244.0.0/24""#), "{story}");
}

#[test]
fn a_list_beside_a_watch_says_what_was_there_before() {
    let node = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "resourceVersion": "3"}}"#;
    let folder = tempfile::tempdir().unwrap();
    let (list, watch) = (folder.path().join("list"), folder.path().join("watch"));
    std::fs::write(&list, format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{node}]}}"#)).unwrap();
    std::fs::write(&watch, format!(r#"{{"type": "ADDED", "object": {node}}}"#)).unwrap();
    let outcome =
        Drive::open([list, watch]).unwrap().run(|client| toy(Manager::new(client), 1, |turn| turn.label("us")));
    assert_eq!(outcome.to_string(), "the controllers start, with 1 object\n  ~ Node a: metadata.labels.by = \"us\"\n");
}

pub fn story(text: impl AsRef<[u8]>) -> String {
    Drive::parse("f", text).unwrap().run(|client| toy(Manager::new(client), 1, |turn| turn.label("us"))).to_string()
}

#[test]
fn an_event_that_is_repeated_is_told_again() {
    let steps = "create: {apiVersion: v1, kind: Node, metadata: {name: a}}\n---\n\
                 patch: {apiVersion: v1, kind: Node, metadata: {name: a, labels: {b: c}}}";
    let greet = |turn: Turn| async move {
        turn.context.events("toy").normal(&ObjectRef::named(&nodes(), &turn.key), "Seen", "hello");
        Ok(())
    };
    let story = Drive::parse("f", steps).unwrap().run(|client| toy(Manager::new(client), 1, greet)).to_string();
    assert_eq!(story.matches("  ! Node a: Normal Seen: hello").count(), 2, "{story}");
}

#[test]
fn a_sync_that_keeps_failing_is_told() {
    let drive = Drive::parse("f", "create: {apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    let story = drive.run(|client| toy(Manager::new(client), 1, |_| async { Err("no luck".into()) })).to_string();
    assert!(story.ends_with("others create Node a\n  x the sync of a in toy fails: no luck\n"), "{story}");
}

pub fn object(api_version: &str, kind: &str, name: &str, version: u8) -> Value {
    let (uid, version) = (format!("{api_version}-{name}").replace("meta.k8s.io/", ""), version.to_string());
    let metadata = json!({"namespace": "default", "name": name, "uid": uid, "resourceVersion": version});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

pub fn list(kind: &str, items: &[Value]) -> Value {
    json!({"kind": format!("{kind}List"), "metadata": {"resourceVersion": "9"}, "items": items})
}

#[test]
fn a_long_watch_keeps_its_deletions_and_beside_a_list_its_creations() {
    let maps =
        |first_version: u8| (0..110_u8).map(move |n| object("v1", "ConfigMap", &format!("m{n}"), first_version + n));
    let events = |what: &'static str, from| maps(from).map(move |map| json!({"type": what, "object": map}));
    let added = json!({"type": "ADDED", "object": object("v1", "ConfigMap", "new", 200)});
    for (watch, step, expected) in [
        (Vec::from_iter(events("DELETED", 120)), "others delete", 110),
        (Vec::from_iter(events("ADDED", 1).chain([added])), "others create", 1),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let files = ["watch", "list"].map(|name| folder.path().join(name));
        std::fs::write(&files[0], String::from_iter(watch.iter().map(Value::to_string))).unwrap();
        std::fs::write(&files[1], list("ConfigMap", &Vec::from_iter(maps(1))).to_string()).unwrap();
        assert_eq!(Drive::open(files).unwrap().run(Manager::new).to_string().matches(step).count(), expected);
    }
}

/// A controller that only watches `resource`, with this field selector.
fn watcher(client: kubeloop::client::Client, resource: Resource, fields: &'static str) -> Manager {
    Manager::new(client).controller("c", move |context| async move {
        context.informer(&context.client().api_at::<kubeloop::DynamicObject>(resource).fields(fields.parse()?));
        context.ready().await;
        std::future::pending().await
    })
}

#[test]
fn a_list_that_the_server_refuses_fails_the_drive() {
    let outcome = Drive::parse("f", "wait: 1s").unwrap().run(|client| watcher(client, nodes(), "spec.odd=1"));
    assert!(outcome.failure().is_some_and(|failure| failure.contains("spec.odd")), "{outcome}");
}

#[test]
fn a_definition_that_kubectl_printed_alone_is_there_at_the_start() {
    let mut definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "ws.example.com", 5);
    let versions = json!([{"name": "v1", "served": true, "storage": true}]);
    definition["spec"] = json!({"group": "example.com", "scope": "Cluster", "names": {"kind": "W", "plural": "ws"}, "versions": versions});
    definition["metadata"]["namespace"].take();
    let resource = Resource::cluster("example.com/v1", "W", "ws");
    Drive::parse("f", definition.to_string()).unwrap().run(|client| watcher(client, resource, "")).assert_ok();
}

#[test]
fn a_namespace_that_is_held_up_by_its_content_stays_terminating() {
    let start = "
{apiVersion: v1, kind: Namespace, metadata: {name: n1, deletionTimestamp: '2026-01-01T00:00:00Z'}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: n1, name: a, finalizers: [example.com/hold]}}";
    let outcome = Drive::parse("f", start).unwrap().run(Manager::new);
    let namespace = outcome.server().get(&Resource::cluster("v1", "Namespace", "namespaces"), "n1");
    assert!(namespace.unwrap()["metadata"]["deletionTimestamp"].is_string());
}

#[test]
fn objects_in_another_version_than_the_controllers_watch_fail_the_drive() {
    let drive = Drive::parse("f", "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: a}}");
    let resource = Resource::namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    let outcome = drive.unwrap().run(|client| watcher(client, resource, ""));
    assert!(outcome.failure().is_some_and(|failure| failure.contains("autoscaling/v1")), "{outcome}");
}

#[test]
fn a_controller_that_is_idle_or_not_ready_in_the_end_is_told() {
    let outcome = Drive::parse("f", "wait: 1s").unwrap().run(|client| {
        let manager = Manager::new(client).controller("a", |context| async move {
            context.set_idle(Some("nothing to link"));
            context.ready().await;
            std::future::pending().await
        });
        manager.controller("b", |context| async move {
            // The manager's own word, until a controller has said something.
            context.set_readiness(Err("starting".into()));
            context.ready().await;
            std::future::pending().await
        })
    });
    let expected =
        "in the end, controller a is idle: nothing to link\nin the end, controller b is not ready: starting\n";
    assert!(outcome.to_string().ends_with(expected), "{outcome}");
}

#[test]
fn a_custom_kind_that_is_called_event_or_lease_is_told_like_any_other() {
    for (kind, plural) in [("Event", "events"), ("Lease", "leases")] {
        let resource = Resource::cluster("example.com/v1", kind, plural);
        let drive = Drive::parse("f", format!("{{apiVersion: example.com/v1, kind: {kind}, metadata: {{name: a}}}}"));
        let outcome = drive.unwrap().run(|client| {
            Manager::new(client).controller("c", move |context| async move {
                let api = context.client().api_at::<kubeloop::DynamicObject>(resource);
                context.ready().await;
                api.patch("a", &kubeloop::client::Patch::merge(json!({"spec": {"size": 1}}))).await?;
                std::future::pending().await
            })
        });
        assert!(outcome.to_string().ends_with(&format!("  ~ {kind} a: spec.size = 1\n")), "{outcome}");
        assert_eq!(outcome.writes().len(), 1);
    }
}

#[test]
fn a_change_of_field_managers_alone_is_no_deletion() {
    let [mut before, mut after] = [1, 2].map(|version| object("v1", "ConfigMap", "a", version));
    before["metadata"]["managedFields"] = json!([{"manager": "one"}]);
    after["metadata"]["managedFields"] = json!([{"manager": "one"}, {"manager": "another"}]);
    assert!(!story(format!("{before}\n{after}\n")).contains("delete"));
}

#[test]
fn an_owner_that_waits_in_a_foreground_deletion_is_there_at_the_start() {
    let start = "
{apiVersion: batch/v1, kind: Job, metadata: {name: j, uid: u, deletionTimestamp: '2026-01-01T00:00:00Z', finalizers: [foregroundDeletion]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p, deletionTimestamp: '2026-01-01T00:00:00Z', finalizers: [example.com/hold],
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: u, blockOwnerDeletion: true}]}}";
    let outcome = Drive::parse("f", start).unwrap().run(Manager::new);
    let jobs = outcome.server().list(&Resource::namespaced("batch/v1", "Job", "jobs"));
    assert!(jobs.first().is_some_and(|job| job["metadata"]["deletionTimestamp"].is_string()), "{outcome}");
}

#[test]
fn a_captured_object_keeps_its_generation() {
    let [mut living, mut ending] =
        [("a", 1), ("b", 2)].map(|(name, version)| object("apps/v1", "Deployment", name, version));
    json_patch::merge(
        &mut ending["metadata"],
        &json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["a.io/b"]}),
    );
    (living["metadata"]["generation"], ending["metadata"]["generation"]) = (7.into(), 9.into());
    let outcome = Drive::parse("f", list("Deployment", &[living, ending]).to_string()).unwrap().run(Manager::new);
    let deployments = outcome.server().list(&Resource::namespaced("apps/v1", "Deployment", "deployments"));
    assert_eq!(Vec::from_iter(deployments.iter().map(|it| it["metadata"]["generation"].clone())), [7, 9]);
}

#[test]
fn an_empty_map_is_told() {
    let policy = "apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}";
    let [allow_all, narrow] =
        ["{}", "{ports: [{port: 80}]}"].map(|rule| format!("patch: {{{policy}, spec: {{ingress: [{rule}]}}}}"));
    let story = story(format!("{{{policy}}}\n---\n{allow_all}\n---\n{narrow}"));
    assert!(story.contains("spec.ingress[0] = {}") && !story.contains("is removed"), "{story}");
}

#[test]
fn a_kubelets_certificate_request_may_have_its_name() {
    let story =
        story("{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: node-csr-A_b}}");
    assert_eq!(story, "the controllers start, with 1 object\n");
}

#[test]
fn objects_in_another_version_fail_the_drive_though_the_watched_one_has_some_too() {
    let scaler = |version| {
        format!("{{apiVersion: autoscaling/{version}, kind: HorizontalPodAutoscaler, metadata: {{name: {version}}}}}")
    };
    let resource = Resource::namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    let drive = Drive::parse("f", ["v1", "v2"].map(scaler).join("\n---\n")).unwrap();
    let outcome = drive.run(|client| watcher(client, resource, ""));
    assert!(outcome.failure().is_some_and(|failure| failure.contains("autoscaling/v1")), "{outcome}");
}

#[test]
fn a_back_end_is_no_cluster_though_its_paths_begin_with_api() {
    use kubeloop::client::{Request, Response, Transport, TransportError};

    struct FindsNothing;
    impl Transport for FindsNothing {
        fn send(&self, _: Request) -> futures_util::future::BoxFuture<'_, Result<Response, TransportError>> {
            Box::pin(std::future::ready(Ok(Response::whole(http::StatusCode::NOT_FOUND, ""))))
        }
    }

    let call = |turn: Turn| async move {
        for method in [http::Method::GET, http::Method::POST] {
            turn.context.client().call("dns", Request::new(method, "/api/v1/zones")).await?;
        }
        Ok(())
    };
    let drive = Drive::parse("f", "{apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    let without_it = drive.run(|client| toy(Manager::new(client), 1, call)).to_string();
    assert!(without_it.contains("there is no back end `dns`"), "{without_it}");

    let drive = drive.prepare(|server| server.serve_backend("dns", FindsNothing));
    let outcome = drive.run(|client| toy(Manager::new(client), 1, call));
    assert_eq!(outcome.to_string(), "the controllers start, with 1 object\n  > dns: POST /api/v1/zones\n");
}

#[test]
fn a_controller_still_owns_what_it_applied_before_the_capture() {
    let mut map = object("v1", "ConfigMap", "a", 1);
    (map["data"], map["metadata"]["finalizers"]) =
        (json!({"old": "1", "size": "1", "theirs": "1"}), json!(["a.io/old"]));
    let ours = json!({"f:data": {"f:old": {}, "f:size": {}}, "f:nodeSelector": {}, "f:resources": {},
        "f:metadata": {"f:finalizers": {"v:\"a.io/old\"": {}}}});
    (map["nodeSelector"], map["resources"]) = (json!({"disk": "ssd"}), json!({"filled": "since"}));
    map["metadata"]["managedFields"] = json!([{"manager": "us", "operation": "Apply", "fieldsV1": ours},
        {"manager": "them", "operation": "Update", "fieldsV1": {"f:data": {".": {}, "f:theirs": {}}}}]);
    let outcome = Drive::parse("f", list("", &[map]).to_string()).unwrap().run(|client| {
        Manager::new(client).controller("c", |context| async move {
            let maps = context.api::<kubeloop::k8s_openapi::api::core::v1::ConfigMap>().namespace("default");
            let wanted = json!({"metadata": {"name": "a"}, "data": {"size": "2"}});
            maps.patch("a", &kubeloop::client::Patch::apply("us", wanted)).await?;
            std::future::pending().await
        })
    });
    let map = outcome.server().get(&Resource::namespaced("v1", "ConfigMap", "configmaps"), "a").unwrap();
    assert_eq!(
        json!([map["data"], map["metadata"]["finalizers"], map["nodeSelector"]]),
        json!([{"size": "2", "theirs": "1"}, null, null])
    );
    assert_eq!(map["resources"]["filled"], "since");
}

#[test]
fn it_also_owns_what_it_applied_to_a_namespace_that_every_cluster_has() {
    let ours = json!({"manager": "us", "operation": "Apply", "fieldsV1": {"f:metadata": {"f:labels": {"f:team": {}}}}});
    let metadata =
        json!({"name": "default", "resourceVersion": "1", "labels": {"team": "old"}, "managedFields": [ours]});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let outcome = Drive::parse("f", list("", &[namespace]).to_string()).unwrap().run(|client| {
        Manager::new(client).controller("c", |context| async move {
            let namespaces = context.api::<kubeloop::k8s_openapi::api::core::v1::Namespace>();
            let wanted = json!({"metadata": {"name": "default", "labels": {"team": "new"}}});
            namespaces.patch("default", &kubeloop::client::Patch::apply("us", wanted)).await?;
            std::future::pending().await
        })
    });
    assert!(outcome.to_string().contains("metadata.labels.team = \"new\"\n"), "{outcome}");
}

#[test]
fn a_second_cluster_is_checked_for_versions_and_one_that_is_never_used_is_told() {
    let run = |cluster: &str| {
        let step = "create: {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: a}}";
        let resource = Resource::namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
        let drive = Drive::parse("f", format!("cluster: {cluster}\n{step}")).unwrap();
        drive.run(|client| {
            Manager::new(client).controller("c", |context| async move {
                context.informer(&context.client().cluster("remote").api_at::<kubeloop::DynamicObject>(resource));
                context.ready().await;
                std::future::pending().await
            })
        })
    };
    assert!(run("remote").failure().is_some_and(|failure| failure.contains("autoscaling/v1")));
    assert!(run("remot").to_string().ends_with("in the end, the controllers have not used the cluster remot\n"));
}

#[test]
fn a_definition_may_be_deleted_while_its_kind_is_watched() {
    let definition =
        "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ws.example.com}";
    let spec =
        "{group: example.com, scope: Cluster, names: {kind: W, plural: ws}, versions: [{name: v1, served: true}]}";
    let drive =
        Drive::parse("f", format!("{{{definition}, spec: {spec}}}\n---\ndelete: {{{definition}}}\n---\nwait: 1m"));
    let resource = Resource::cluster("example.com/v1", "W", "ws");
    drive.unwrap().run(|client| watcher(client, resource, "")).assert_ok();
}

#[test]
fn a_terminating_pod_stays_although_it_has_finished() {
    let mut pod = object("v1", "Pod", "a", 1);
    pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    (pod["metadata"]["deletionGracePeriodSeconds"], pod["status"]) = (json!(30), json!({"phase": "Failed"}));
    let outcome = Drive::parse("f", list("Pod", &[pod]).to_string()).unwrap().run(Manager::new);
    assert_eq!(outcome.server().list(&Resource::namespaced("v1", "Pod", "pods")).len(), 1);
}

#[test]
fn a_custom_resource_that_was_recorded_as_metadata_alone_reaches_the_controller() {
    let output = controller_manager(&["drive", "testdata/pod-route.jsonl"]);
    let story = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && story.contains("\n  > "), "{story}");
}

#[test]
fn beside_an_empty_list_all_that_a_watch_shows_is_created() {
    let events = (1..=110).map(|n| json!({"type": "ADDED", "object": object("v1", "ConfigMap", &format!("m{n}"), n)}));
    for (kind, created) in [("", 110), ("ConfigMap", 110), ("Service", 0)] {
        let text = String::from_iter(events.clone().chain([list(kind, &[])]).map(|document| document.to_string()));
        assert_eq!(story(text).matches("others create").count(), created, "{kind}");
    }
}

#[test]
fn a_namespace_that_a_watch_first_shows_as_terminating_waits_for_its_content() {
    let mut held = object("v1", "ConfigMap", "a", 2);
    (held["metadata"]["namespace"], held["metadata"]["finalizers"]) = (json!("shop"), json!(["a.io/hold"]));
    for version in ["1", "3"] {
        let metadata = json!({"name": "shop", "resourceVersion": version, "deletionTimestamp": "2026-01-01T00:00:00Z"});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let folder = tempfile::tempdir().unwrap();
        let files = [("namespaces", &namespace), ("maps", &held)].map(|(name, object)| {
            std::fs::write(folder.path().join(name), object.to_string()).unwrap();
            folder.path().join(name)
        });
        let outcome = Drive::open(files).unwrap().run(Manager::new);
        let stored = outcome.server().get(&Resource::cluster("v1", "Namespace", "namespaces"), "shop");
        assert!(stored.unwrap()["metadata"]["deletionTimestamp"].is_string(), "{outcome}");
    }
}

#[test]
fn a_definition_that_was_captured_while_terminating_waits_for_its_objects() {
    let mut held = object("example.com/v1", "W", "a", 2);
    held["metadata"]["finalizers"] = json!(["a.io/hold"]);
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "ws.example.com", "resourceVersion": "1", "deletionTimestamp": "2026-01-01T00:00:00Z",
            "finalizers": ["customresourcecleanup.apiextensions.k8s.io"],
        },
        "spec": {
            "group": "example.com", "scope": "Namespaced", "names": {"kind": "W", "plural": "ws"},
            "versions": [{"name": "v1", "served": true}],
        },
    });
    let [definition, held] = [definition, held].map(|object| json!({"type": "ADDED", "object": object}));
    let outcome = Drive::parse("f", format!("{definition}\n{held}\n")).unwrap().run(Manager::new);
    let definitions =
        Resource::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    assert_eq!(outcome.server().list(&definitions).len(), 1, "{outcome}");
}

#[test]
fn a_watched_namespace_is_there_before_what_is_in_it() {
    let metadata = json!({"name": "shop", "uid": "real", "resourceVersion": "9", "labels": {"protected": "yes"}});
    let mut content = object("v1", "ConfigMap", "a", 2);
    content["metadata"]["namespace"] = "shop".into();
    let events = [json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}), content]
        .map(|object| format!("{}\n", json!({"type": "ADDED", "object": object})));
    let outcome = Drive::parse("f", events.concat()).unwrap().run(Manager::new);
    assert_eq!(outcome.to_string(), "the controllers start, with 1 object\nothers create ConfigMap shop/a\n");
}

#[test]
fn watched_dependents_name_the_owner_that_todays_controller_has_made() {
    let (owner, mut pod) = (object("v1", "ConfigMap", "owner", 3), object("v1", "Pod", "p", 2));
    pod["metadata"]["ownerReferences"] =
        json!([{"kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    let resource = |kind, plural| Resource::namespaced("v1", kind, plural);
    let drive = Drive::parse("f", format!("{owner}\n{pod}\n")).unwrap();
    let made = move |server: &kubeloop::testing::MemoryServer| {
        server.create(&resource("ConfigMap", "configmaps"), json!({"metadata": {"name": "owner"}}));
    };
    let outcome = drive.prepare(made).run(Manager::new);
    outcome.server().delete(&resource("ConfigMap", "configmaps"), "owner");
    assert_eq!(outcome.server().get(&resource("Pod", "pods"), "p"), None);
}

#[test]
fn an_event_of_the_newer_api_is_told_with_its_object_and_its_note() {
    let tell = |turn: Turn| async move {
        let events = Resource::namespaced("events.k8s.io/v1", "Event", "events");
        let event = json!({"metadata": {"name": "e"}, "regarding": {"kind": "Node", "name": "a"},
            "type": "Warning", "reason": "Hot", "note": "90 degrees"});
        turn.context.client().api_at::<kubeloop::DynamicObject>(events).namespace("default").create(&event).await?;
        Ok(())
    };
    let drive = Drive::parse("f", "{apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    let story = drive.run(|client| toy(Manager::new(client), 1, tell)).to_string();
    assert!(story.ends_with("  ! Node a: Warning Hot: 90 degrees\n"), "{story}");
}

#[test]
fn an_object_that_kubectl_printed_alone_is_there_at_the_start() {
    assert!(story(object("v1", "Node", "a", 7).to_string()).starts_with("the controllers start, with 1 object\n"));
    for (version, is_a_change) in [(7, true), (4, false)] {
        let both =
            format!("{}\n{}\n", list("Node", &[object("v1", "Node", "b", 5)]), object("v1", "Node", "a", version));
        assert_eq!(story(both).contains("others create"), is_a_change, "{version}");
    }
}

#[test]
fn a_captured_object_keeps_a_field_that_is_named_like_a_step_and_kube_system_keeps_its_uid() {
    let (mut widget, mut namespace) =
        (object("a.io/v1", "Widget", "a", 7), object("v1", "Namespace", "kube-system", 1));
    (widget["patch"], namespace["metadata"]["uid"]) = (json!("text"), json!("captured"));
    let outcome =
        Drive::parse("f", format!("{}\n{widget}\n", list("Namespace", &[namespace]))).unwrap().run(Manager::new);
    let get = |resource: Resource, name| outcome.server().get(&resource, name).unwrap();
    assert_eq!(get(Resource::namespaced("a.io/v1", "Widget", "widgets"), "a")["patch"], "text");
    assert_eq!(get(Resource::cluster("v1", "Namespace", "namespaces"), "kube-system")["metadata"]["uid"], "captured");
}

#[test]
fn a_drive_needs_a_file_and_its_server_keeps_the_time_at_which_it_ended() {
    assert!(Drive::open([""; 0]).is_err());
    let outcome = Drive::parse("f", "wait: 10m").unwrap().run(Manager::new);
    assert!(outcome.server().now() >= "2026-01-01T00:10:00Z".parse().unwrap());
}

#[test]
fn a_captured_change_keeps_the_generation_that_the_real_server_gave_it() {
    let deployment = |version, generation: u8, replicas: u8, revision: &str| {
        let mut deployment = object("apps/v1", "Deployment", "a", version);
        deployment["metadata"]["generation"] = generation.into();
        deployment["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": revision});
        deployment["spec"] = json!({"replicas": replicas});
        format!("{deployment}\n")
    };
    let made_by_us = json!({"metadata": {"name": "a"}, "spec": {}});
    let deployments = || Resource::namespaced("apps/v1", "Deployment", "deployments");
    for (later, generation) in [(deployment(2, 1, 1, "1"), 1), (deployment(2, 3, 5, "1"), 3)] {
        let drive = Drive::parse("f", deployment(1, 1, 1, "0") + &later).unwrap();
        let made_by_us = made_by_us.clone();
        for drive in [drive.clone(), drive.prepare(move |server| _ = server.create(&deployments(), made_by_us.clone()))]
        {
            assert_eq!(drive.run(Manager::new).server().list(&deployments())[0]["metadata"]["generation"], generation);
        }
    }
}

#[test]
fn an_object_that_was_made_again_outlives_a_later_list_and_the_deletion_of_its_predecessor() {
    let map = |uid: &str, version, owner: &str| {
        let mut map = object("v1", "ConfigMap", "a", version);
        map["metadata"]["uid"] = uid.into();
        map["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": owner}]);
        map
    };
    let event = |kind: &str, object: Value| format!("{}\n", json!({"type": kind, "object": object}));
    let maps = || Resource::namespaced("v1", "ConfigMap", "configmaps");
    let old = event("ADDED", map("old", 1, "first")) + &event("DELETED", map("old", 2, "first"));
    let all =
        format!("{old}{}{}\n", event("ADDED", map("new", 3, "second")), list("ConfigMap", &[map("new", 3, "second")]));
    assert_eq!(Drive::parse("f", all).unwrap().run(Manager::new).server().list(&maps()).len(), 1);

    // Today's controllers have made it again, for the next owner, before the garbage collector's step comes.
    let owner = |uid: &str, version: &str| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "uid": uid, "resourceVersion": version}});
    let replaced = [
        event("ADDED", owner("first", "1")),
        event("ADDED", map("old", 2, "first")),
        event("DELETED", owner("first", "3")),
        event("ADDED", owner("second", "4")),
        event("DELETED", map("old", 5, "first")),
    ];
    let own_a_map = move |turn: Turn| async move {
        if turn.nodes.get(&turn.key).is_some_and(|node| node.metadata.uid.as_deref() == Some("second")) {
            let metadata = json!({"name": "a", "ownerReferences": map("", 0, "second")["metadata"]["ownerReferences"]});
            let api = turn.context.client().api_at::<kubeloop::DynamicObject>(maps()).namespace("default");
            api.create(&json!({"metadata": metadata})).await?;
        }
        Ok(())
    };
    let outcome = Drive::parse("f", replaced.concat()).unwrap().run(|client| toy(Manager::new(client), 1, own_a_map));
    assert_eq!(outcome.server().list(&maps()).len(), 1, "{outcome}");
}
