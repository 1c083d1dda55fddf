use std::{
    process::Command,
    time::{Duration, Instant},
};

use kubeloop::{
    client::{DeleteOptions, Patch, Resource},
    controllers::pod_route::gateways,
    k8s_openapi::api::core::v1::Pod,
};
use serde_json::{Value, json};

use crate::{
    harness::*,
    ovs::{GATEWAY_MAC, Ovs, POD_FLOWS},
};

const FLAGS: [&str; 3] = ["--controllers=pod-route", "--node-name=node-1", "--gateway-namespace=default"];

/// Antrea's other flows: the way to our table, a multi-cluster flow in it, and the way on to the tunnel. The last
/// two are Pod flows of its agent, one of them for a Pod that gets a flow of ours too.
const OTHERS: [&str; 5] = [
    "table=0,actions=goto_table:20",
    "cookie=0x1060000000000,table=20,priority=200,ip,nw_dst=10.96.0.0/12,actions=set_field:aa:bb:cc:dd:ee:f0->eth_dst",
    "table=21,reg0=0x10/0xf0,actions=output:2",
    "cookie=0x1060000000000,table=20,priority=210,ip,dl_dst=aa:bb:cc:dd:ee:f0,nw_dst=10.9.9.9,actions=drop",
    "cookie=0x1060000000000,table=20,priority=210,ipv6,dl_dst=aa:bb:cc:dd:ee:f0,ipv6_dst=fd00::b,actions=drop",
];

pub fn pods() -> Resource {
    Resource::of::<Pod>()
}

pub fn pod(name: &str, node: &str, ip: &str, host: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"nodeName": node, "automountServiceAccountToken": false, "containers": [{"name": "c", "image": "c"}]},
        "status": {"podIP": ip, "hostIP": host},
    })
}

pub fn gateway(node: &str) -> Value {
    json!({"metadata": {"name": node}})
}

struct Stage {
    cluster: Cluster,
    ovs: Ovs,
}

impl Stage {
    async fn start() -> Self {
        let (cluster, ovs) = (Cluster::start().await, Ovs::start());
        cluster.install("gateways", &[gateways()]).await;
        Self { cluster, ovs }
    }

    fn command(&self, more: &[&str]) -> Command {
        let mut command = self.cluster.command(&[&FLAGS, more].concat());
        self.ovs.point_at(&mut command);
        command
    }

    async fn demote(&self) {
        self.cluster.api(&gateways()).delete("node-1", &DeleteOptions::default()).await.unwrap();
    }

    async fn set_status(&self, name: &str, status: Value) {
        self.cluster.api(&pods()).patch_status(name, &Patch::merge(json!({"status": status}))).await.unwrap();
    }

    /// Waits until the switch has exactly these flows of ours, each as `POD>HOST`.
    async fn expect(&self, expected: &[&str]) {
        let route = |line: &str| {
            let (matching, actions) = line.split_once(" actions=")?;
            let host = actions.split_once("->tun_")?.0.rsplit_once("set_field:")?.1;
            Some(format!("{}>{host}", matching.rsplit_once('=')?.1))
        };
        eventually(&format!("the flows {expected:?}"), async || {
            let mut found: Vec<_> = self.ovs.ofctl("dump-flows", POD_FLOWS).lines().filter_map(route).collect();
            found.sort();
            if found == expected { Ok(()) } else { Err(found) }
        })
        .await;
    }

    async fn expect_pod_watches(&self, expected: usize) {
        eventually("the Pod watches", async || {
            let metrics = self.cluster.kubectl(&["get", "--raw", "/metrics"]);
            let counts = metrics.lines().filter(|line| {
                line.starts_with("apiserver_longrunning_requests") && line.contains(r#"resource="pods""#)
            });
            let found: usize = counts.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
            // One is the API server's own.
            if found == expected + 1 { Ok(()) } else { Err(found) }
        })
        .await;
    }
}

#[tokio::test]
async fn fixture_of_two_terms_as_gateway_on_a_real_switch() {
    let stage = Stage::start().await;
    let Stage { cluster, ovs } = &stage;
    for flow in OTHERS {
        ovs.ofctl("add-flow", flow);
    }
    cluster.create(&pods(), pod("a", "node-2", "192.168.1.12", "10.170.10.11")).await;
    cluster.create(&pods(), pod("local", "node-1", "192.168.0.5", "10.170.10.10")).await;

    let note = "This node becomes the gateway, Pods come and change, and it is demoted and promoted again.";
    let story = async |process: &mut Process| {
        process.ready().await;
        stage.expect_pod_watches(0).await;
        cluster.create(&gateways(), gateway("node-1")).await;
        stage.expect(&["192.168.1.12>10.170.10.11"]).await;
        let trace = ovs.trace("in_port=antrea-gw0,ip,dl_dst=aa:bb:cc:dd:ee:f0,nw_dst=192.168.1.12");
        let end = trace.split("Final flow").nth(1).unwrap();
        assert!(end.contains("tun_dst=10.170.10.11") && end.contains(&format!("dl_src={GATEWAY_MAC}")), "{trace}");
        assert!(trace.contains("output:2") && trace.contains("tunnel"), "{trace}");

        cluster.create(&pods(), pod("b", "node-3", "fd00::b", "fd01::3")).await;
        stage.set_status("a", json!({"hostIP": "10.170.10.12", "hostIPs": null})).await;
        stage.expect(&["192.168.1.12>10.170.10.12", "fd00::b>fd01::3"]).await;
        stage.demote().await;
        stage.expect(&[]).await;
        stage.expect_pod_watches(0).await;

        stage.set_status("a", json!({"phase": "Succeeded"})).await;
        cluster.create(&gateways(), gateway("node-1")).await;
        stage.expect(&["fd00::b>fd01::3"]).await;
        stage.expect_pod_watches(1).await;
        let two_terms = async || Some(process.log()).filter(|log| log.matches("workers=5").count() == 2).ok_or(());
        eventually("five workers in each term", two_terms).await;
        stage.set_status("b", json!({"phase": "Failed"})).await;
        stage.expect(&[]).await;
        process.wait_for_log("removed the flow for Pod IP fd00::b").await;
    };
    cluster.record("pod-route", note, stage.command(&[]), story).await;
    assert_eq!(ovs.ofctl("dump-flows", "").matches(" actions=").count(), OTHERS.len());
}

#[tokio::test]
async fn flows_outlive_the_process_and_return_after_the_switch_restarts() {
    let mut stage = Stage::start().await;
    let mut no_ofctl = stage.command(&[]);
    let refused = no_ofctl.env("PATH", stage.cluster.plane.dir()).output().unwrap();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(refused.status.code() == Some(2) && said.contains("--route-backend: cannot run ovs-ofctl"), "{said}");

    // Not being recorded, these Pods arrive in protobuf.
    let mut host_network = pod("host", "node-2", "10.170.10.11", "10.170.10.11");
    host_network["spec"]["hostNetwork"] = true.into();
    let mut finished = pod("finished", "node-2", "192.168.1.13", "10.170.10.11");
    finished["status"]["phase"] = "Failed".into();
    for pod in [pod("a", "node-2", "192.168.1.12", "10.170.10.11"), host_network, finished] {
        stage.cluster.create(&pods(), pod).await;
    }
    stage.cluster.create(&pods(), pod("v6", "node-3", "fd00::b", "fd01::3")).await;
    stage.cluster.create(&gateways(), gateway("node-1")).await;
    let first = Process::spawn(stage.command(&[]), stage.cluster.plane.dir());
    stage.expect(&["192.168.1.12>10.170.10.11", "fd00::b>fd01::3"]).await;
    drop(first);

    // The switch counts it among ours, but it has another priority.
    let lookalike =
        "cookie=0x6b7562656c70,table=20,priority=9,ip,dl_dst=aa:bb:cc:dd:ee:f0,nw_dst=10.8.8.8,actions=drop";
    stage.ovs.ofctl("add-flow", lookalike);
    let by_number = ["--ovs-table=20", "--ovs-next-table=21", &format!("--gateway-mac={GATEWAY_MAC}")];
    for flags in [&[][..], &by_number, &["--ovs-next-table=21"], &["--ovs-table=20"]] {
        let successor = Process::spawn(stage.command(flags), stage.cluster.plane.dir());
        successor.wait_for_log("workers=5").await;
        successor.ready().await;
        assert!(!successor.log().contains("bundle"), "{}", successor.log());
    }

    assert!(stage.ovs.ofctl("dump-flows", "").contains("10.8.8.8"));

    // Adding ours would replace it.
    let in_our_place = "cookie=0x7,table=20,priority=209,ip,dl_dst=aa:bb:cc:dd:ee:f0,nw_dst=10.7.7.7,actions=drop";
    stage.ovs.ofctl("add-flow", in_our_place);
    stage.cluster.create(&pods(), pod("contested", "node-2", "10.7.7.7", "10.170.10.11")).await;
    let polite = Process::spawn(stage.command(&[]), stage.cluster.plane.dir());
    polite.wait_for_log("another owner has flows for Pod IPs").await;
    polite.wait_for_log("workers=5").await;
    polite.at_rest().await;
    assert!(stage.ovs.ofctl("dump-flows", "cookie=0x7/-1").contains("nw_dst=10.7.7.7 actions=drop"));
    drop(polite);
    stage.set_status("contested", json!({"phase": "Failed"})).await;

    let astray = Process::spawn(stage.command(&["--ovs-table=Missing"]), stage.cluster.plane.dir());
    let is_told =
        async || Some(astray.get("/readyz").await).filter(|(_, page)| page.contains("unknown table")).ok_or(());
    assert_ne!(eventually("the cause in /readyz", is_told).await.0, 200);
    drop(astray);

    let process = Process::spawn(stage.command(&[]), stage.cluster.plane.dir());
    process.wait_for_log("workers=5").await;
    stage.ovs.restart();
    let restarted = Instant::now();
    stage.expect(&["192.168.1.12>10.170.10.11", "fd00::b>fd01::3"]).await;
    println!("the flows were back after {:?}", restarted.elapsed());

    // Its name sorts later, so only its age can make it win.
    let older = stage.cluster.api(&pods()).get("a").await.unwrap().metadata.creation_timestamp.unwrap().0;
    let is_later = async || (jiff::Timestamp::now() > older + Duration::from_secs(1)).then_some(()).ok_or(());
    eventually("the next second", is_later).await;
    stage.cluster.create(&pods(), pod("newer", "node-3", "192.168.1.12", "10.170.10.12")).await;
    stage.expect(&["192.168.1.12>10.170.10.12", "fd00::b>fd01::3"]).await;
}
