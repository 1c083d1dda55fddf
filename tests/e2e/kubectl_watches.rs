//! Captures a cluster with nothing but kubectl, for the controllers to be driven by.

use std::{fs::File, process::Command};

use kubeloop::{
    client::{DeleteOptions, Patch},
    controllers::{nodelink::MachineApi, pod_route::gateways, service_cidr::service_cidrs},
};
use serde_json::json;

use crate::{
    harness::*,
    node_manager::with_ip,
    nodelink::{machine, node},
    pod_route::{gateway, pod, pods},
    service_cidr::servers_range,
};

/// The file, and the options with which kubectl writes it.
const CAPTURES: [(&str, &[&str]); 5] = [
    ("nodes.json", &["-o=json", "--output-watch-events"]),
    ("machines.json", &["-o=json"]),
    ("pods.yaml", &["-o=yaml", "--output-watch-events"]),
    ("gateways.json", &["-o=json", "--output-watch-events"]),
    ("servicecidrs.json", &["-o=json", "--output-watch-events"]),
];

#[tokio::test]
async fn fixtures_captured_by_kubectl() {
    let (cluster, machines) = (Cluster::start().await, MachineApi::OpenShift.resource());
    cluster.install("machines", std::slice::from_ref(&machines)).await;
    cluster.install("gateways", &[gateways()]).await;
    servers_range(&cluster).await;
    cluster.create(&nodes(), node("node-1", "10.0.0.1")).await;
    cluster.create(&machines, machine("node-1", "10.0.0.1")).await;
    cluster.create(&gateways(), gateway("node-1")).await;
    cluster.create(&pods(), pod("a", "node-2", "10.1.2.5", "10.0.0.2")).await;

    let path = |name: &str| cluster.plane.dir().join(name);
    let shows = async |name: &str, text: &str, times: usize| {
        let look =
            async || Some(std::fs::read_to_string(path(name)).unwrap()).filter(|it| it.matches(text).count() < times);
        eventually(name, async || look().await.map_or(Ok(()), Err)).await;
    };
    let mut watches = Vec::new();
    for (name, options) in CAPTURES {
        let mut kubectl = cluster.plane.kubectl();
        let resource = name.split('.').next().unwrap().replace("machines", "machines.machine.openshift.io");
        kubectl.args(["get", &resource, "--watch"]).args(options);
        kubectl.stdout(File::create(path(name)).unwrap());
        watches.push(Process::spawn(kubectl, cluster.plane.dir()));
        shows(name, "resourceVersion", 1).await;
    }

    let now = DeleteOptions::default().grace_period(std::time::Duration::ZERO);
    cluster.create(&nodes(), node("node-2", "10.0.0.2")).await;
    cluster.create(&machines, machine("node-2", "10.0.0.2")).await;
    cluster.create(&pods(), pod("b", "node-2", "10.1.2.6", "10.0.0.2")).await;
    cluster.api(&pods()).delete("a", &now).await.unwrap();
    cluster.api(&machines).delete("node-2", &now).await.unwrap();
    cluster.api(&nodes()).delete("node-2", &now).await.unwrap();
    cluster.create(&nodes(), node("node-3", "10.0.0.3")).await;
    cluster.api(&gateways()).delete("node-1", &now).await.unwrap();
    cluster.api(&service_cidrs()).delete("kubernetes", &now).await.unwrap();
    cluster.api(&nodes()).patch_status("node-1", &Patch::merge(with_ip("10.0.0.9"))).await.unwrap();
    shows("nodes.json", "10.0.0.9", 1).await;
    shows("machines.json", "resourceVersion", 4).await;
    for name in ["pods.yaml", "gateways.json", "servicecidrs.json"] {
        shows(name, "DELETED", 1).await;
    }
    drop(watches);

    let mut drive = Command::new(env!("CARGO_BIN_EXE_controller-manager"));
    drive.arg("drive").args(CAPTURES.map(|(name, _)| path(name))).args(["--", "--machine-namespace=default"]);
    let story = String::from_utf8(drive.output().unwrap().stdout).unwrap();
    let label = json!("gpu");
    assert!(story.contains(&format!("~ Node node-2: metadata.labels.role = {label}")), "{story}");
    assert!(story.contains("others delete Machine default/node-2"), "{story}");
    if std::env::var_os("KUBELOOP_FIXTURES").is_some() {
        std::fs::create_dir_all("testdata/kubectl").unwrap();
        for (name, _) in CAPTURES {
            std::fs::copy(path(name), format!("testdata/kubectl/{name}")).unwrap();
        }
    }
}
