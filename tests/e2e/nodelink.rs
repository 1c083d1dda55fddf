use std::time::Instant;

use kubeloop::{
    client::{Patch, Resource},
    controllers::nodelink::MachineApi,
};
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

#[tokio::test]
async fn it_says_why_it_is_idle_links_cluster_apis_machines_and_names_one_that_does_not_decode() {
    let cluster = Cluster::start().await;
    let says = async |process: &Process, words: &str| {
        eventually(words, async || {
            let (status, page) = process.get("/readyz?verbose").await;
            (status == 200 && page.contains(words)).then_some(()).ok_or(page)
        })
        .await;
    };
    let process = cluster.spawn(&["--leader-elect=false"]);
    says(&process, "idle: not served: machines in").await;
    drop(process);

    let resource = |version| Resource::namespaced(&format!("cluster.x-k8s.io/{version}"), "Machine", "machines");
    cluster.install("cluster-api", &[resource("v1beta2")]).await;
    let of_v1beta1 = ["--machine-api-version=cluster.x-k8s.io/v1beta1"];
    for (name, flags) in [("v1beta2", &[][..]), ("v1beta1", &of_v1beta1)] {
        let process = cluster.spawn(&[&["--leader-elect=false"], flags].concat());
        if flags.is_empty() {
            says(&process, "idle: no Machine in this cluster matches").await;
            assert!(process.metric("kubeloop_controller_idle").await > 0.0 && process.log().contains("no Machine"));
        }
        let host = json!({"metadata": {"name": name}, "spec": {"providerID": format!("test:///{name}")}});
        cluster.create(&nodes(), host.clone()).await;
        cluster.create(&resource(name), host).await;
        cluster
            .wait_for(&nodes(), name, "/metadata/annotations/kubeloop~1machine", json!(format!("default/{name}")))
            .await;

        cluster
            .create(&resource(name), json!({"metadata": {"name": format!("odd-{name}")}, "spec": {"providerID": 5}}))
            .await;
        says(&process, &format!("default/odd-{name}")).await;
    }
}

#[tokio::test]
async fn a_control_character_that_the_server_quotes_reaches_no_terminal() {
    let (cluster, machines) = (Cluster::start().await, MachineApi::OpenShift.resource());
    cluster.install("machines", std::slice::from_ref(&machines)).await;
    let mut hostile = machine("m", "10.0.0.1");
    hostile["spec"]["metadata"]["labels"] = json!({"role": "\u{9b}31m"});
    cluster.create(&machines, hostile).await;
    cluster.create(&nodes(), node("n", "10.0.0.1")).await;
    let recording = cluster.plane.dir().join("recording");
    let mut process = cluster.spawn(&["--leader-elect=false", "--record", recording.to_str().unwrap()]);
    process.wait_for_log("retry=2").await;
    process.terminate().await;

    let mut replay = std::process::Command::new(env!("CARGO_BIN_EXE_controller-manager"));
    let explained = replay.arg("replay").arg(&recording).arg("--explain").output().unwrap().stdout;
    for text in [process.log(), String::from_utf8(explained).unwrap()] {
        assert!(text.contains("31m") && text.chars().all(|c| c == '\n' || !c.is_control()), "{text:?}");
    }
}
