//! The real API server keeps the contract that `MemoryServer` is held to.

use std::time::Duration;

use kubeloop::{
    DynamicObject,
    client::{Client, Request, Resource},
    testing::{ControlPlane, MemoryServer},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    contract::{self, Scope, widgets},
    harness::{Cluster, Process},
};

const PATIENCE: Duration = Duration::from_secs(120);

async fn define_widgets(client: &Client) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    let definitions =
        Resource::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": spec});
    client.api_at::<DynamicObject>(definitions).create(&definition).await.unwrap();
    while client.resources("example.com/v1").await.unwrap() != [widgets()]
        || !client.api_versions().await.unwrap().contains(&"example.com/v1".to_owned())
    {
        sleep(Duration::from_millis(50)).await;
    }
}

/// Every resource that the real server can list, with its scope and its status.
async fn serves_the_same_kinds(real: &Client) {
    let discover = async |client: &Client, api_version: &str| {
        let path = if api_version == "v1" { "/api/v1".into() } else { format!("/apis/{api_version}") };
        let Ok(reply) = client.send(Request::new(http::Method::GET, path)).await else { return Vec::new() };
        let list: Value = serde_json::from_slice(&reply.bytes(1 << 20).await.unwrap()).unwrap();
        list["resources"].as_array().unwrap().clone()
    };
    let (memory, mut compared) = (MemoryServer::new().client(), 0);
    for api_version in real.api_versions().await.unwrap().iter().filter(|version| *version != "example.com/v1") {
        let (theirs, ours) = (discover(real, api_version).await, discover(&memory, api_version).await);
        for listable in theirs.iter().filter(|it| it["verbs"].as_array().unwrap().contains(&json!("list"))) {
            let name = listable["name"].as_str().unwrap();
            let describe = |all: &[Value]| {
                let entry = all.iter().find(|it| it["name"] == name).cloned().unwrap_or_default();
                // A CSINode has a status only in later versions.
                let has_status = name != "csinodes" && all.iter().any(|it| it["name"] == format!("{name}/status"));
                json!([entry["kind"], entry["namespaced"], has_status])
            };
            assert_eq!(describe(&ours), describe(&theirs), "{name} in {api_version}");
            compared += 1;
        }
    }
    assert!(compared > 50, "{compared}");
}

#[tokio::test]
async fn the_real_server_keeps_the_contract() {
    let plane = ControlPlane::builder().api_server_flag("--watch-cache-sizes=secrets#0").start().await.unwrap();
    let client = Client::new(&plane.config()).unwrap().with_qps(0.0, 0);
    timeout(PATIENCE, define_widgets(&client)).await.unwrap();

    let mut collector = std::process::Command::new(plane.binary("kube-controller-manager"));
    collector.arg("--kubeconfig").arg(plane.kubeconfig());
    collector.args(["--controllers=garbagecollector,namespace", "--leader-elect=false", "--secure-port=0"]);
    let _collector = Process::spawn(collector, plane.dir());
    serves_the_same_kinds(&client).await;

    let mut running = Vec::new();
    macro_rules! start {
        ($module:ident::$rule:ident) => {
            let rule = contract::$module::$rule(Scope::new(client.clone()).await);
            running.push((stringify!($rule), tokio::spawn(timeout(PATIENCE, rule))));
        };
    }
    contract::for_each_rule!(start);
    let mut broken = Vec::new();
    for (name, task) in running {
        if !matches!(task.await, Ok(Ok(()))) {
            broken.push(name);
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");

    let compact = async || plane.compact().await.unwrap();
    let rule = contract::reads::compaction_expires_watches_and_pages(Scope::new(client).await, compact);
    timeout(PATIENCE, rule).await.unwrap();
}

#[tokio::test]
async fn a_binding_is_created_and_a_pod_that_is_gone_leaves_the_cache_at_once() {
    use kubeloop::{
        client::DeleteOptions,
        informer::{InformerFactory, InformerOptions},
        k8s_openapi::api::core::v1::{Binding, Pod},
    };

    let cluster = Cluster::start().await;
    let pods = cluster.client.api::<Pod>().namespace("default");
    let factory = InformerFactory::new(InformerOptions::default());
    let lister = factory.informer(&pods).lister();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    for name in ["bound", "pending"] {
        let spec = json!({"containers": [{"name": "c", "image": "i"}]});
        pods.create(&json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
    }
    let binding = json!({"metadata": {"namespace": "default", "name": "bound"}, "target": {"name": "node-1"}});
    cluster.client.api::<Binding>().create(&binding).await.unwrap();
    for name in ["bound", "pending"] {
        pods.delete(name, &DeleteOptions::default()).await.unwrap();
    }
    assert_eq!(lister.keys(), [kubeloop::ObjectKey::new("default", "bound")]);
}
