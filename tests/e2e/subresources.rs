use std::time::Duration;

use kubeloop::{
    client::{DeleteOptions, LogOptions, Patch, Request},
    k8s_openapi::api::apps::v1::Deployment,
};
use serde_json::json;

use crate::{harness::*, pod_route::pods};

#[tokio::test]
async fn scale_eviction_and_logs_work_and_a_dry_run_changes_nothing() {
    let cluster = Cluster::start().await;
    cluster.kubectl(&["create", "deployment", "web", "--image=i"]);
    let deployments = cluster.client.api::<Deployment>().namespace("default");
    let replicas = async || deployments.scale("web").await.unwrap().spec.unwrap().replicas;
    deployments.set_scale("web", 3).await.unwrap();
    let dry = deployments.clone().dry_run();
    assert_eq!(dry.set_scale("web", 5).await.unwrap().spec.unwrap().replicas, Some(5));
    dry.patch("web", &Patch::merge(json!({"spec": {"replicas": 6}}))).await.unwrap();
    dry.delete("web", &DeleteOptions::default()).await.unwrap();
    let mut by_hand = Request::new(http::Method::DELETE, "/apis/apps/v1/namespaces/default/deployments/web");
    by_hand.body = r#"{"gracePeriodSeconds": 0}"#.into();
    dry.client().send(by_hand).await.unwrap();
    assert_eq!(replicas().await, Some(3));

    let (api, options) = (cluster.api(&pods()), DeleteOptions::default());
    let containers = json!([{"name": "one", "image": "i"}, {"name": "two", "image": "i"}]);
    let spec = json!({"containers": containers, "automountServiceAccountToken": false});
    cluster.create(&pods(), json!({"metadata": {"name": "p", "labels": {"a": "b"}}, "spec": spec})).await;
    // It runs nowhere, so its log is empty.
    let tail = LogOptions::default().container("two").tail_lines(5).since(Duration::from_secs(9)).previous();
    assert_eq!(api.logs("p", &tail).await.unwrap(), "");
    let refusal = api.logs("p", &LogOptions::default()).await.unwrap_err().to_string();
    assert!(refusal.contains("a container name must be specified"), "{refusal}");

    api.clone().dry_run().evict("p", &options).await.unwrap();
    api.patch_status("p", &Patch::merge(json!({"status": {"phase": "Running"}}))).await.unwrap();
    cluster.kubectl(&["create", "pdb", "all", "--selector=a=b", "--min-available=1"]);
    let current = r#"{"status":{"observedGeneration":1,"disruptionsAllowed":0,"currentHealthy":0,"desiredHealthy":1,"expectedPods":1}}"#;
    cluster.kubectl(&["patch", "pdb", "all", "--subresource=status", "--type=merge", "-p", current]);
    let refusal = api.evict("p", &options).await.unwrap_err().to_string();
    assert!(refusal.contains("disruption budget"), "{refusal}");
    cluster.kubectl(&["delete", "pdb", "all"]);
    api.evict("p", &options).await.unwrap();
    assert!(api.get("p").await.unwrap_err().is_not_found());
}
