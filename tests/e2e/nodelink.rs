use std::time::Instant;

use kubeloop::{client::Patch, controllers::nodelink::MachineApi};
use serde_json::{Value, json};

use crate::harness::*;

pub fn node(name: &str, ip: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"taints": [{"key": "own", "effect": "NoExecute"}], "unschedulable": true},
        "status": {"addresses": [{"type": "InternalIP", "address": ip}]},
    })
}

pub fn machine(name: &str, ip: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"metadata": {"labels": {"role": "gpu"}}, "taints": [{"key": "gpu", "effect": "NoSchedule"}]},
        "status": {"addresses": [{"type": "InternalIP", "address": ip}], "unknownToUs": 1},
    })
}

async fn link_in_both_orders(cluster: &Cluster, api: MachineApi, process: &Process, subnet: u8) {
    process.ready().await;
    for (n, node_first) in [(1, true), (2, false)] {
        let (name, ip) = (format!("worker-{subnet}{n}"), format!("10.0.{subnet}.{n}"));
        let mut objects = [(nodes(), node(&name, &ip)), (api.resource(), machine(&name, &ip))];
        objects.rotate_left((!node_first).into());
        for (resource, object) in objects {
            cluster.create(&resource, object).await;
        }
        let created = Instant::now();
        let linked = cluster.wait_for(&nodes(), &*name, "/metadata/labels/role", json!("gpu")).await;
        println!("{api}: linked in {:?}", created.elapsed());

        assert_eq!(linked["metadata"]["annotations"][api.link_annotation()], format!("default/{name}"));
        let taints: Vec<_> = linked["spec"]["taints"].as_array().unwrap().iter().map(|taint| &taint["key"]).collect();
        assert_eq!(taints, ["own", "node.kubernetes.io/not-ready", "gpu"]);
        assert_eq!(linked["spec"]["unschedulable"], true);
        let uid = if api == MachineApi::OpenShift { linked["metadata"]["uid"].clone() } else { Value::Null };
        let machine = cluster.wait_for(&api.resource(), &*name, "/status/nodeRef/uid", uid).await;
        assert_eq!(machine["status"]["unknownToUs"], 1);
    }

    // Each Node is synced once more, and that must write nothing.
    process.at_rest().await;
    let counts = async || {
        (
            process.metric(r#"rest_client_request_duration_seconds_count{verb="PATCH""#).await,
            process.metric("kubeloop_syncs_total").await,
        )
    };
    let before = counts().await;
    for n in 1..=2 {
        let touch = Patch::merge(json!({"metadata": {"labels": {"touched": "yes"}}}));
        cluster.api(&nodes()).patch(&*format!("worker-{subnet}{n}"), &touch).await.unwrap();
    }
    let after =
        eventually("two syncs", async || Some(counts().await).filter(|now| now.1 >= before.1 + 2.0).ok_or(())).await;
    assert!(before.0 > 0.0 && after.0 <= before.0, "{before:?} then {after:?}");
}

#[tokio::test]
async fn fixture_of_linking_in_either_order_for_both_apis() {
    let cluster = Cluster::start().await;
    let apis = [("nodelink", MachineApi::OpenShift), ("nodelink-v1alpha1", MachineApi::ClusterV1Alpha1)];
    cluster.install("machines", &apis.map(|(_, api)| api.resource())).await;
    for ((name, api), subnet) in apis.into_iter().zip(1..) {
        let command = cluster.command(&[
            "--controllers=nodelink",
            &format!("--machine-api-version={api}"),
            "--leader-elect=false",
        ]);
        let note = "A Node and then its Machine are created; then a Machine and then its Node.";
        cluster
            .record(name, note, command, async |process| link_in_both_orders(&cluster, api, process, subnet).await)
            .await;
    }
}

#[tokio::test]
async fn fixture_of_an_ambiguous_match_that_kubectl_describes() {
    let (cluster, machines) = (Cluster::start().await, MachineApi::OpenShift.resource());
    cluster.install("machines", std::slice::from_ref(&machines)).await;
    for name in ["new", "old"] {
        cluster.create(&machines, machine(name, "10.0.0.1")).await;
    }
    let note =
        "Two Machines have a Node's address. nodelink warns and backs off, and links the Node once one is deleted.";
    let story = async |process: &mut Process| {
        process.ready().await;
        cluster.create(&nodes(), node("worker-1", "10.0.0.1")).await;
        process.wait_for_log("retry=3").await;
        let described = async || {
            Some(cluster.kubectl(&["describe", "node", "worker-1"])).filter(|text| text.contains("AmbiguousMachine"))
        };
        let described = eventually("the event", async || described().await.ok_or(())).await;
        assert!(
            described.contains("nodelink  more than one Machine matches this Node: default/new, default/old"),
            "{described}"
        );

        cluster.api(&machines).delete("old", &kubeloop::client::DeleteOptions::default()).await.unwrap();
        cluster.wait_for(&nodes(), "worker-1", "/metadata/labels/role", json!("gpu")).await;
    };
    cluster.record("nodelink-ambiguous", note, cluster.command(&[]), story).await;
}
