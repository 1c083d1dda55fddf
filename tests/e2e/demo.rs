//! The story that `controller-manager demo` tells.

use kubeloop::{
    client::Patch,
    controllers::{nodelink::MachineApi, pod_route::gateways},
};
use serde_json::json;

use crate::{
    harness::*,
    node_manager::with_ip,
    pod_route::{gateway, pod, pods},
    service_cidr::servers_range,
};

const NOTE: &str = "\
Five controllers, replayed offline from a recording made on a real API server.
The cluster goes dual stack. Node node-1 joins, and is given a pod range and its Machine's labels.
It becomes the multi-cluster gateway and routes to Pods. Then its IP changes, which ends the process.";

#[tokio::test]
async fn fixture_of_one_story_through_all_five_controllers() {
    let (cluster, machines) = (Cluster::start().await, MachineApi::OpenShift.resource());
    cluster.install("machines", std::slice::from_ref(&machines)).await;
    cluster.install("gateways", &[gateways()]).await;
    let mut node = with_ip("192.168.0.1");
    node["metadata"] = json!({"name": "node-1"});
    let mut machine = with_ip("192.168.0.1");
    (machine["metadata"], machine["spec"]) = (json!({"name": "vm-1"}), json!({"metadata": {"labels": {"zone": "a"}}}));
    cluster.create(&machines, machine).await;
    cluster.create(&pods(), pod("web", "node-2", "10.244.1.5", "192.168.0.2")).await;
    cluster.create(&pods(), pod("db", "node-3", "10.244.2.7", "192.168.0.3")).await;

    let command = cluster.command(&[
        "--controllers=nodelink,node-ipam,service-cidr,node-manager,pod-route",
        &format!("--service-cluster-ip-range={},fd00:96::/112", servers_range(&cluster).await),
        "--allocate-node-cidrs",
        "--cluster-cidr=10.244.0.0/16",
        "--node-name=node-1",
        "--watch-pod-cidrs",
        "--gateway-namespace=default",
        "--route-backend=log",
        "--leader-elect=false",
    ]);
    let story = async |process: &mut Process| {
        process.wait_for_log("extended ServiceCIDR").await;
        let all_at_work =
            async || Some(process.log()).filter(|log| log.matches("starting workers").count() >= 4).ok_or(());
        eventually("all but node-manager to start", all_at_work).await;
        process.at_rest().await;

        // node-ipam and nodelink both patch the new Node, so one of them usually meets a conflict and retries.
        cluster.create(&nodes(), node).await;
        cluster.wait_for(&nodes(), "node-1", "/metadata/labels/zone", json!("a")).await;
        process.wait_for_log("has IPs [192.168.0.1] and pod CIDRs [10.244.0.0/24]").await;

        cluster.create(&gateways(), gateway("node-1")).await;
        process.wait_for_log("2 installed").await;
        let finished = Patch::merge(json!({"status": {"phase": "Succeeded"}}));
        cluster.api(&pods()).patch_status("web", &finished).await.unwrap();
        process.wait_for_log("removed the flow for Pod IP 10.244.1.5").await;

        cluster.api(&nodes()).patch_status("node-1", &Patch::merge(with_ip("192.168.0.9"))).await.unwrap();
        assert_eq!(process.exit().await.code(), Some(1));
    };
    cluster.record("demo", NOTE, command, story).await;
}
