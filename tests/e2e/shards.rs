//! `controller-manager --shards`, under the roles in `deploy/`.

use kubeloop::controllers::nodelink::MachineApi;
use serde_json::json;

use crate::{
    harness::*,
    nodelink::{machine, node},
};

#[tokio::test]
async fn two_replicas_share_nodelink_and_one_of_them_runs_node_ipam() {
    let (cluster, machines) = (Cluster::start().await, MachineApi::OpenShift.resource());
    cluster.kubectl(&["apply", "-k", "deploy"]);
    cluster.kubectl(&["apply", "--validate=strict", "-f", "deploy/rbac/shards.yaml"]);
    cluster.install("machines", std::slice::from_ref(&machines)).await;
    let kubeconfig = cluster.plane.kubeconfig_for_service_account("kube-system", "kubeloop").unwrap();
    let flags = ["--shards=8", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"];
    let replicas =
        [(); 2].map(|()| cluster.spawn(&[&flags[..], &["--kubeconfig", kubeconfig.to_str().unwrap()]].concat()));
    for replica in &replicas {
        let held = async || replica.metric("kubeloop_shard_held").await;
        eventually("four shards", async || {
            Some(held().await).filter(|held| (held - 4.0).abs() < 0.5).ok_or(replica.log())
        })
        .await;
    }

    // Each Machine matches two Nodes, so that one of them has to ask the server about the other.
    for number in 0..6 {
        let (name, ip) = (format!("host-{number}"), format!("10.0.0.{number}"));
        cluster.create(&machines, machine(&name, &ip)).await;
        cluster.create(&nodes(), node(&name, &ip)).await;
        cluster.wait_for(&machines, &*name, "/status/nodeRef/name", json!(name)).await;
        cluster.create(&nodes(), node(&format!("twin-{number}"), &ip)).await;
        cluster.wait_for(&nodes(), &*format!("twin-{number}"), "/metadata/labels/role", json!("gpu")).await;
        cluster.wait_for(&machines, &*name, "/status/nodeRef/name", json!(name)).await;
    }
    cluster.wait_for(&nodes(), "twin-5", "/spec/podCIDR", json!("10.244.11.0/24")).await;

    let mut leaders = 0.0;
    for replica in &replicas {
        replica.ready().await;
        leaders += replica.metric("leader_election_master_status").await;
        assert!(replica.log().contains("linked Node") && !replica.log().contains("forbidden"), "{}", replica.log());
    }
    assert!((leaders - 1.0).abs() < 0.5);
}
