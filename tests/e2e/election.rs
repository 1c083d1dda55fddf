//! Leader election between real processes.

use std::{
    collections::BTreeSet,
    process::Command,
    time::{Duration, Instant},
};

use kubeloop::{
    ObjectKey,
    client::{ListOptions, Resource},
    k8s_openapi::api::coordination::v1::Lease,
};
use serde_json::{Value, json};

use crate::harness::*;

const LEADS: &str = "leader_election_master_status";
/// Short enough to wait out, and long enough for a busy machine to renew in time.
const QUICK: [&str; 3] =
    ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=500ms"];

async fn lease(cluster: &Cluster, name: &str) -> Value {
    let lease = cluster.api(&Resource::of::<Lease>()).get(ObjectKey::new("kube-system", name)).await;
    lease.map(|lease| lease.fields["spec"].clone()).unwrap_or_default()
}

async fn pod_cidrs(cluster: &Cluster) -> Vec<Value> {
    eventually("every Node to have a range", async || {
        let all = cluster.api(&nodes()).list(&ListOptions::default()).await.unwrap().items;
        let ranges: Vec<_> = all.iter().map(|node| node.fields["spec"]["podCIDR"].clone()).collect();
        if ranges.contains(&Value::Null) { Err(ranges) } else { Ok(ranges) }
    })
    .await
}

/// Set `KUBELOOP_TRIALS` for more than one.
#[tokio::test]
async fn a_frozen_leader_that_wakes_writes_nothing_and_exits_1() {
    let cluster = Cluster::start().await;
    let flags =
        [&QUICK[..], &["--controllers=node-ipam", "--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/12"]].concat();
    let mut leader = cluster.spawn(&flags);
    for trial in 0..std::env::var("KUBELOOP_TRIALS").map_or(1, |trials| trials.parse().unwrap()) {
        // In falling order of name, so that the watch and a list would hand out the same blocks to different Nodes.
        let add_nodes = async |batch| {
            for n in (0..10).rev() {
                cluster.create(&nodes(), json!({"metadata": {"name": format!("n-{trial}-{batch}-{n}")}})).await;
            }
        };
        leader.wait_for_log("starting workers").await;
        let standby = cluster.spawn(&flags);
        standby.ready().await;

        leader.signal("STOP");
        add_nodes("b").await;
        pod_cidrs(&cluster).await;
        add_nodes("c").await;
        pod_cidrs(&cluster).await;
        // The successor has nothing to say about these until the old leader has had its chance.
        standby.signal("STOP");
        add_nodes("a").await;
        leader.signal("CONT");
        assert_eq!(leader.exit().await.code(), Some(1), "{}", leader.log());
        let all = cluster.api(&nodes()).list(&ListOptions::default()).await.unwrap().items;
        let untouched = all.iter().filter(|node| node.fields["spec"]["podCIDR"].is_null()).count();
        assert!(untouched == 10 && leader.log().contains("lost the lease"), "{untouched}: {}", leader.log());

        // A fresh process takes over from the frozen one, and is the next trial's leader.
        drop(standby);
        leader = cluster.spawn(&flags);
        let ranges = pod_cidrs(&cluster).await;
        assert_eq!(ranges.iter().map(Value::to_string).collect::<BTreeSet<_>>().len(), ranges.len(), "{ranges:?}");
        println!("trial {trial}: {} Nodes, no duplicate", ranges.len());
    }
}

/// Waits until the Lease has been renewed for longer than it lasts, all the while by the same holder.
async fn stays_with_its_holder(cluster: &Cluster, check: impl AsyncFn()) {
    let (first, started) = (lease(cluster, "shared").await, Instant::now());
    eventually("the lease to be kept", async || {
        let now = lease(cluster, "shared").await;
        assert_eq!(now["holderIdentity"], first["holderIdentity"]);
        check().await;
        (started.elapsed() > Duration::from_secs(8) && now["renewTime"] != first["renewTime"]).then_some(()).ok_or(now)
    })
    .await;
}

#[tokio::test]
async fn the_lease_is_handed_over_on_sigterm_and_shared_with_kube_controller_manager() {
    let cluster = Cluster::start().await;
    // Nobody would wait out an hour, so only a release can explain the hand-over.
    let flags = ["--leader-elect-lease-duration=1h"];
    let mut first = cluster.spawn(&flags);
    first.wait_for_log("became the leader").await;
    let second = cluster.spawn(&flags);
    second.ready().await;
    assert_eq!((first.metric(LEADS).await, second.metric(LEADS).await), (1.0, 0.0));
    let signalled = Instant::now();
    assert!(first.terminate().await.success());
    second.wait_for_log("became the leader").await;
    println!("handed over in {:?}", signalled.elapsed());

    let flags = [&QUICK[..], &["--leader-elect-resource-name=shared"]].concat();
    let theirs = || {
        let mut command = Command::new(cluster.plane.binary("kube-controller-manager"));
        command
            .arg("--kubeconfig")
            .arg(cluster.plane.kubeconfig())
            .args(["--secure-port=0", "--controllers=ttl"])
            .args(&flags);
        Process::spawn(command, cluster.plane.dir())
    };
    let acquired = "successfully acquired lease";
    let leader = theirs();
    leader.wait_for_log(acquired).await;
    let mut ours = cluster.spawn(&flags);
    ours.ready().await;
    stays_with_its_holder(&cluster, async || assert!(ours.metric(LEADS).await < 1.0)).await;

    drop(leader);
    ours.wait_for_log("became the leader").await;
    let standby = theirs();
    standby.wait_for_log("attempting to acquire leader lease").await;
    stays_with_its_holder(&cluster, async || assert!(!standby.log().contains(acquired))).await;
    assert!(ours.terminate().await.success());
    standby.wait_for_log(acquired).await;
    assert_eq!(lease(&cluster, "shared").await["leaseTransitions"], 2);
}
