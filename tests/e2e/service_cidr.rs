//! The API server runs a controller of its own for the same object, every 10 seconds. It knows only the first range,
//! so it leaves an object with two alone; and our log says which writes were ours.

use kubeloop::{client::DeleteOptions, controllers::service_cidr::service_cidrs};
use serde_json::json;

use crate::harness::*;

/// The range that the API server was started with.
pub async fn servers_range(cluster: &Cluster) -> String {
    let stored = cluster.wait_for(&service_cidrs(), "kubernetes", "/status/conditions/0/status", json!("True")).await;
    stored["spec"]["cidrs"][0].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn fixture_of_extending_and_recreating_and_then_a_warning_in_kubectl() {
    let cluster = Cluster::start().await;
    let (resource, first) = (service_cidrs(), servers_range(&cluster).await);
    let both = json!([first, "2001:db8::/112"]);

    let ranges = format!("--service-cluster-ip-range={first}, 2001:DB8::/112");
    let command = cluster.command(&["--controllers=service-cidr", &ranges, "--leader-elect=false"]);
    let note = "The default ServiceCIDR is extended to dual stack, deleted, and created again.";
    let story = async |process: &mut Process| {
        process.wait_for_log("extended ServiceCIDR").await;
        // Once in a long while, the API server is the quicker to create it.
        while !process.log().contains("created ServiceCIDR") {
            cluster.api(&resource).delete("kubernetes", &DeleteOptions::default()).await.unwrap();
            cluster.wait_for(&resource, "kubernetes", "/spec/cidrs", both.clone()).await;
            cluster.wait_for(&resource, "kubernetes", "/status/conditions/0/status", json!("True")).await;
        }
        let message = json!("The default ServiceCIDR holds the configured ranges");
        cluster.wait_for(&resource, "kubernetes", "/status/conditions/0/message", message).await;
    };
    cluster.record("service-cidr", note, command, story).await;
    let managers = "jsonpath={.metadata.managedFields[?(@.operation=='Apply')].manager}";
    let applied_by = cluster.kubectl(&["get", "servicecidr", "kubernetes", "--show-managed-fields", "-o", managers]);
    assert_eq!(applied_by, "kubernetes-service-cidr-controller");

    let _process = cluster.spawn(&["--service-cluster-ip-range=172.30.0.0/16"]);
    let shown = eventually("the warning", async || {
        let described = cluster.kubectl(&["describe", "servicecidr", "kubernetes"]);
        described.lines().find(|line| line.contains("172.30.0.0/16")).map(str::to_owned).ok_or(described)
    })
    .await;
    let columns: Vec<_> = shown.split_whitespace().collect();
    assert_eq!(columns[..2], ["Warning", "KubernetesDefaultServiceCIDRInconsistent"]);
    assert!(columns[2].ends_with('s') && columns[3] == "kubernetes-service-cidr-controller", "{shown}");
}

#[tokio::test]
async fn it_is_ready_on_any_version_and_works_wherever_there_are_service_cidrs() {
    let mut cluster = Cluster::start().await;
    let process = cluster.spawn(&["--service-cluster-ip-range=10.96.0.0/16,fd00::/112", "--leader-elect=false"]);
    process.ready().await;
    let minor = minor_version(&cluster.plane);
    if minor < 33 {
        let page = process.get("/readyz?verbose").await.1;
        assert!(page.contains("[+]controller service-cidr ok, but idle: this server has no ServiceCIDRs"), "{page}");
    }
    if minor == 31 || minor == 32 {
        let beta =
            ["--feature-gates=MultiCIDRServiceAllocator=true", "--runtime-config=networking.k8s.io/v1beta1=true"];
        cluster.plane.start_api_server(&beta).await.unwrap();
        // The beta API lets nobody add a range. Once in a long while, the API server is the quicker to create it anew.
        process.wait_for_log("field is immutable").await;
        eventually("it to be created", async || {
            let log = process.log();
            if log.contains("marked ServiceCIDR kubernetes as ready") && log.contains("created ServiceCIDR") {
                return Ok(());
            } else if !cluster.kubectl(&["get", "servicecidr"]).contains("fd00::/112") {
                cluster.kubectl(&["delete", "servicecidr", "kubernetes", "--ignore-not-found", "--wait=false"]);
            }
            Err(log)
        })
        .await;
    } else if minor >= 33 {
        process.wait_for_log("extended ServiceCIDR").await;
    }
    if minor >= 31 {
        assert!(cluster.kubectl(&["get", "servicecidr", "kubernetes"]).contains("fd00::/112"));
    }
}
