//! The examples that need a cluster, on the one that `make cluster` starts. `make e2e` builds them first.

use std::{fs::File, path::Path, process::Command};

use kubeloop::{
    client::{Client, Config, DeleteOptions, Patch, Resource},
    k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{Event, Pod},
    },
};
use serde_json::json;

use crate::harness::*;

/// Starts an example, and gives a way to read what it has printed.
fn example(name: &str, kubeconfig: &str, folder: &Path) -> (Process, impl Fn() -> String + use<>) {
    let program = Path::new(env!("CARGO_BIN_EXE_controller-manager")).with_file_name("examples").join(name);
    assert!(program.exists(), "run `cargo build --examples` first");
    let (mut command, printed) = (Command::new(program), folder.join(name));
    command.env("KUBECONFIG", kubeconfig).stdout(File::create(&printed).unwrap());
    (Process::spawn(command, folder), move || std::fs::read_to_string(&printed).unwrap())
}

#[tokio::test]
async fn each_example_does_what_it_says() {
    let (cluster, folder) = (Cluster::start().await, tempfile::tempdir().unwrap());
    let sites = Resource::namespaced("example.com/v1", "Website", "websites");
    cluster.install("websites", std::slice::from_ref(&sites)).await;
    let kubeconfig = cluster.plane.kubeconfig().display().to_string();
    let mut running = ["labeler", "index", "operator"].map(|name| example(name, &kubeconfig, folder.path()));

    cluster.create(&nodes(), json!({"metadata": {"name": "n"}})).await;
    cluster.wait_for(&nodes(), "n", "/metadata/labels/example.com~1seen", json!("true")).await;

    for name in ["a", "b"] {
        let spec = json!({"nodeName": "n", "containers": [{"name": "c", "image": "i"}]});
        cluster.create(&Resource::of::<Pod>(), json!({"metadata": {"name": name}, "spec": spec})).await;
    }
    eventually("the count", async || {
        running[1].1().contains("default/b: n has 2 Pods").then_some(()).ok_or_else(&running[1].1)
    })
    .await;

    let (deployments, reason) = (Resource::of::<Deployment>(), "/status/conditions/0/reason");
    cluster.create(&sites, json!({"metadata": {"name": "site"}, "spec": {"image": "web:1", "replicas": 2}})).await;
    cluster.wait_for(&sites, "site", reason, json!("Starting")).await;
    cluster.api(&deployments).patch("site", &Patch::merge(json!({"spec": {"replicas": 9}}))).await.unwrap();
    cluster.wait_for(&deployments, "site", "/spec/replicas", json!(2)).await;

    // With a few seconds of its patience left, only the delayed requeue can bring the key back.
    let mut conditions =
        cluster.wait_for(&sites, "site", reason, json!("Starting")).await["status"]["conditions"].take();
    conditions[0]["lastTransitionTime"] =
        json!(format!("{:.0}", cluster.client.env().now() - std::time::Duration::from_secs(117)));
    cluster
        .api(&sites)
        .patch_status("site", &Patch::merge(json!({"status": {"conditions": conditions}})))
        .await
        .unwrap();
    cluster.wait_for(&sites, "site", reason, json!("Stuck")).await;

    let generation = cluster.api(&deployments).get("site").await.unwrap().metadata.generation;
    let available = json!({"status": {
        "observedGeneration": generation, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
    }});
    cluster.api(&deployments).patch_status("site", &Patch::merge(available)).await.unwrap();
    cluster.wait_for(&sites, "site", "/status/conditions/0/status", json!("True")).await;
    cluster.api(&sites).delete("site", &DeleteOptions::default()).await.unwrap();
    eventually("the site to go", async || {
        cluster.api(&sites).get("site").await.err().filter(kubeloop::client::Error::is_not_found).ok_or(())
    })
    .await;
    assert!(cluster.api(&deployments).get("site").await.unwrap_err().is_not_found());

    for (process, _) in &mut running {
        assert!(process.terminate().await.success(), "{}", process.log());
    }
    let events =
        cluster.api(&Resource::of::<Event>()).list(&kubeloop::client::ListOptions::default()).await.unwrap().items;
    assert!(events.iter().any(|event| event.fields["reason"] == "Deployed"));
}

#[tokio::test]
async fn the_playground_has_its_samples_and_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let (mut process, printed) = example("cluster", "", folder.path());
    let kubeconfig = eventually("the instructions", async || {
        printed().split('\'').nth(1).map(str::to_owned).ok_or_else(|| process.log())
    })
    .await;
    let client = Client::new(&Config::from_kubeconfig(&kubeconfig).unwrap()).unwrap();
    let sample = client.api_at::<kubeloop::DynamicObject>(nodes()).get("worker-1").await;
    assert!(process.terminate().await.success());
    assert!(sample.is_ok() && !Path::new(&kubeconfig).exists());
}
