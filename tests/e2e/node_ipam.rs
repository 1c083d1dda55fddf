//! The range allocator on the real server: alone, beside kube-controller-manager, and under fire.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use ipnet::IpNet;
use kubeloop::{
    DynamicObject, Object,
    client::{
        Api, DeleteOptions, HttpTransport, ListOptions, Request, Response, Transport, TransportError, WatchEvent,
        WatchOptions,
    },
    testing::{Fault, Faulty},
};
use serde_json::{Value, json};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::{compute::Front, harness::*};

pub const ALONE: [&str; 3] = ["--controllers=node-ipam", "--allocate-node-cidrs", "--leader-elect=false"];

/// A `--kubeconfig` flag with the rights that the manual lists, and no others.
pub fn least_privilege(cluster: &Cluster, with_status: bool) -> String {
    let mut rules = vec![("nodes", "list,watch,patch"), ("events", "create,patch")];
    rules.extend(with_status.then_some(("nodes/status", "patch")));
    cluster.kubectl(&["create", "serviceaccount", "ipam"]);
    for (resource, verbs) in rules {
        let role = format!("ipam-{}", resource.replace('/', "-"));
        cluster.kubectl(&["create", "clusterrole", &role, "--resource", resource, "--verb", verbs]);
        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            &role,
            "--clusterrole",
            &role,
            "--serviceaccount=default:ipam",
        ]);
    }
    format!("--kubeconfig={}", cluster.plane.kubeconfig_for_service_account("default", "ipam").unwrap().display())
}

pub async fn delete(cluster: &Cluster, name: &str) {
    cluster.api(&nodes()).delete(name, &DeleteOptions::default()).await.unwrap();
}

fn bare(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

async fn create_all(cluster: &Cluster, numbers: Range<usize>) {
    let create = async |n| cluster.create(&nodes(), bare(&format!("n{n}"))).await;
    stream::iter(numbers).for_each_concurrent(8, create).await;
}

fn ranges_of(node: &DynamicObject) -> Vec<IpNet> {
    let ranges = node.fields["spec"]["podCIDRs"].as_array().into_iter().flatten();
    ranges.map(|range| range.as_str().unwrap().parse().unwrap()).collect()
}

/// Waits until every Node has its ranges, and returns them all.
async fn all_served(cluster: &Cluster) -> BTreeSet<IpNet> {
    let api = cluster.api(&nodes());
    let all = api.list(&ListOptions::default()).await.unwrap().items;
    for node in all.iter().filter(|node| ranges_of(node).is_empty()) {
        let served = async || ranges_of(&api.get(node.key()).await.unwrap()).pop().ok_or(node.key());
        eventually("a range", served).await;
    }
    api.list(&ListOptions::default()).await.unwrap().items.iter().flat_map(ranges_of).collect()
}

/// Follows every change of every Node, to see that no two overlap at any moment.
struct Audit(AbortOnDropHandle<usize>);

impl Audit {
    const END: &str = "end-of-audit";

    async fn start(cluster: &Cluster) -> Self {
        let version = cluster.api(&nodes()).list(&ListOptions::default()).await.unwrap().resource_version;
        Self(AbortOnDropHandle::new(tokio::spawn(Self::follow(cluster.api(&nodes()), version))))
    }

    /// How many ranges it saw given out.
    async fn finish(self, cluster: &Cluster) -> usize {
        cluster.create(&nodes(), bare(Self::END)).await;
        self.0.await.unwrap()
    }

    async fn follow(api: Api<DynamicObject>, mut version: String) -> usize {
        let (mut holders, mut given) = (BTreeMap::new(), 0);
        loop {
            let mut watch = api.watch(&WatchOptions::default().resource_version(&version)).await.unwrap();
            while let Some(event) = watch.next().await {
                let (node, exists) = match event.unwrap() {
                    WatchEvent::Added(node) if node.name() == Self::END => return given,
                    WatchEvent::Added(node) | WatchEvent::Modified(node) => (node, true),
                    WatchEvent::Deleted(node) => (node, false),
                    _ => continue,
                };
                node.identity().resource_version.clone_into(&mut version);
                for range in ranges_of(&node) {
                    let overlaps = |other: &IpNet| other.contains(&range) || range.contains(other);
                    let rival = holders.iter().find(|(other, holder)| overlaps(other) && **holder != node.key());
                    assert_eq!(rival, None, "{} has {range} too", node.key());
                    if exists {
                        given += usize::from(holders.insert(range, node.key()).is_none());
                    } else {
                        holders.remove(&range);
                    }
                }
            }
        }
    }
}

#[tokio::test]
async fn fixture_of_a_pool_that_runs_out_and_recovers() {
    let cluster = Cluster::start().await;
    let rights = least_privilege(&cluster, false);
    let ranges = ["--cluster-cidr=10.0.0.0/22, FD00::/48", "--service-cluster-ip-range=10.0.0.0/24", &rights];
    cluster.create(&nodes(), json!({"metadata": {"name": "old"}, "spec": {"podCIDR": "10.0.2.0/24"}})).await;
    let note = "Two Nodes get the last free blocks. A third finds none, until one of them is deleted.";
    let story = async |process: &mut Process| {
        process.ready().await;
        for (name, ranges) in [("a", ["10.0.1.0/24", "fd00::/64"]), ("b", ["10.0.3.0/24", "fd00:0:0:1::/64"])] {
            cluster.create(&nodes(), bare(name)).await;
            cluster.wait_for(&nodes(), name, "/spec/podCIDRs", json!(ranges)).await;
        }
        cluster.create(&nodes(), bare("c")).await;
        let described = async || Some(cluster.kubectl(&["describe", "node", "c"]));
        eventually("the event", async || described().await.filter(|it| it.contains("CIDRNotAvailable")).ok_or(()))
            .await;
        delete(&cluster, "a").await;
        cluster.wait_for(&nodes(), "c", "/spec/podCIDRs", json!(["10.0.1.0/24", "fd00:0:0:2::/64"])).await;
    };
    cluster.record("node-ipam", note, cluster.command(&[ALONE, ranges].concat()), story).await;

    let mut for_another_cluster = cluster.spawn(&[&ALONE[..], &["--cluster-cidr=10.7.0.0/16"]].concat());
    assert_eq!(for_another_cluster.exit().await.code(), Some(1));
    for_another_cluster.wait_for_log("10.0.3.0/24 is outside the cluster range 10.7.0.0/16").await;
}

#[tokio::test]
async fn it_gives_out_the_blocks_that_kube_controller_manager_does_and_each_takes_over_from_the_other() {
    let cluster = Cluster::start().await;
    let audit = Audit::start(&cluster).await;
    let flags = [
        "--allocate-node-cidrs=true",
        "--leader-elect=false",
        "--cluster-cidr=10.0.0.0/16,fd00::/56",
        "--service-cluster-ip-range=10.0.2.0/23,fd00:0:0:5::/112",
        "--node-cidr-mask-size-ipv4=25",
    ];
    let ours = || cluster.spawn(&[&flags[..], &["--controllers=node-ipam"]].concat());
    let theirs = || {
        let mut command = Command::new(cluster.plane.binary("kube-controller-manager"));
        command.arg("--kubeconfig").arg(cluster.plane.kubeconfig()).args(flags);
        command.args(["--controllers=nodeipam", "--secure-port=0", "--bind-address=127.0.0.1"]);
        Process::spawn(command, cluster.plane.dir())
    };
    let both: [&dyn Fn() -> Process; 2] = [&theirs, &ours];
    let serve = async |start: &dyn Fn() -> Process| {
        let _process = start();
        all_served(&cluster).await
    };

    let mut outcomes = Vec::new();
    for start in both {
        for node in cluster.api(&nodes()).list(&ListOptions::default()).await.unwrap().items {
            delete(&cluster, node.name()).await;
        }
        let odd = [&["10.0.0.128/25", "fd00:0:0:2::/64"][..], &["10.0.5.0/24", "fd00:0:0:8::/62"], &["10.0.1.7/32"]];
        for (n, ranges) in odd.iter().enumerate() {
            cluster
                .create(&nodes(), json!({"metadata": {"name": format!("odd{n}")}, "spec": {"podCIDRs": ranges}}))
                .await;
        }
        create_all(&cluster, 0..20).await;
        outcomes.push(serve(start).await);
    }
    assert_eq!((outcomes[0].len(), &outcomes[0]), (45, &outcomes[1]));

    // Each finds holes among the other's blocks, and more Nodes than holes.
    for (round, start) in both.into_iter().enumerate() {
        for n in [3, 9, 15] {
            delete(&cluster, &format!("n{}", n + round)).await;
        }
        create_all(&cluster, 20 + 10 * round..30 + 10 * round).await;
        assert_eq!(serve(start).await.len(), 45 + 14 * (round + 1));
    }
    assert_eq!(audit.finish(&cluster).await, 2 * 45 + 2 * 20);
}

/// Carries each request to its end even if its sender dies, and knows when none is under way.
#[derive(Clone)]
struct Wire(Faulty<HttpTransport>, TaskTracker);

impl Transport for Wire {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let server = self.0.clone();
        self.1.spawn(async move { server.send(request).await }).map(Result::unwrap).boxed()
    }
}

#[tokio::test]
async fn a_thousand_nodes_under_churn_faults_and_kills_end_with_no_overlap_and_no_leak() {
    const ROUNDS: usize = 8;
    const CREATED: usize = 165;
    const DELETED: usize = 40;
    let cluster = Cluster::start().await;
    let audit = Audit::start(&cluster).await;
    let wire = Wire(Faulty::new(HttpTransport::new(&cluster.plane.config()).unwrap()), TaskTracker::new());
    let (patches, mut random) = (Arc::new(AtomicUsize::new(0)), fastrand::Rng::with_seed(1));
    let counted = patches.clone();
    wire.0.inject(move |request| {
        let slow = Fault::DelayReply(Duration::from_millis(200));
        let faults =
            [Fault::Status(500), Fault::Status(504), Fault::LoseRequest, Fault::LoseReply, Fault::LoseReply, slow];
        let is_patch = request.is_write() && request.path.starts_with("/api/v1/nodes/");
        counted.fetch_add(is_patch.into(), Ordering::Relaxed);
        faults.get(random.usize(..12)).copied().filter(|_| is_patch)
    });
    let start = async || {
        let front = Front::serve(wire.clone()).await;
        let master = format!("--master={}", front.url);
        let process = cluster.spawn(&[ALONE, ["--cluster-cidr=10.0.0.0/14", "--kube-api-qps=-1", &master]].concat());
        (process, front)
    };
    // Nodes of this round and the last are deleted, and so some are gone before their turn and some long after.
    let churn = async |round: usize| {
        let (first, half) = (round * CREATED, DELETED / 2);
        for step in 0..5 {
            let new = first + step * CREATED / 5;
            create_all(&cluster, new..new + CREATED / 5).await;
            let earlier = new.checked_sub(CREATED).map_or(new + 20, |earlier| earlier + 10);
            for n in (new..new + half / 5).chain(earlier..earlier + half / 5) {
                delete(&cluster, &format!("n{n}")).await;
            }
        }
    };

    for round in 0..ROUNDS - 1 {
        let (running, enough) = (start().await, patches.load(Ordering::Relaxed) + 100);
        let kill = async {
            let is_busy = async || Some(patches.load(Ordering::Relaxed)).filter(|&sent| sent >= enough).ok_or(enough);
            eventually("writes", is_busy).await;
            drop(running);
        };
        tokio::join!(churn(round), kill);
        // A successor waits for the Lease to run out, which gives its predecessor's last requests time to land.
        eventually("an empty wire", async || wire.1.is_empty().then_some(()).ok_or(())).await;
    }
    let (process, _front) = start().await;
    process.ready().await;
    churn(ROUNDS - 1).await;
    assert_eq!(all_served(&cluster).await.len(), 1000);

    // Nothing has leaked if the process that lived through the last round can still give out every other block.
    create_all(&cluster, 5000..5024).await;
    assert_eq!(all_served(&cluster).await.len(), 1024);
    let given = audit.finish(&cluster).await;
    println!("{} patches gave out {given} blocks", patches.load(Ordering::Relaxed));
    assert!(given > 1024, "no block was used twice");
}
