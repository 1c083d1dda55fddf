//! The real API server keeps the contract that `MemoryServer` is held to.

use std::time::Duration;

use kubeloop::{
    DynamicObject,
    client::{Client, Resource},
    testing::ControlPlane,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::contract::{self, Scope, widgets};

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

#[tokio::test]
async fn the_real_server_keeps_the_contract() {
    let plane = ControlPlane::builder().api_server_flag("--watch-cache-sizes=secrets#0").start().await.unwrap();
    let client = Client::new(&plane.config()).unwrap().with_qps(0.0, 0);
    timeout(PATIENCE, define_widgets(&client)).await.unwrap();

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
