use std::{sync::Arc, time::Duration};

use kubeloop::{
    controllers::node_manager::{self, Config, NodeManager, StartError},
    manager::Manager,
    recording::Recording,
    testing::{MemoryServer, Replay},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;

const IPS: [&str; 2] = ["192.168.1.1", "fd00:1:2:3::1"];
const CIDRS: [&str; 2] = ["10.0.0.0/8", "fd01:2345::/64"];

/// The Node is `n`.
#[derive(Default)]
struct Cluster {
    server: MemoryServer,
    started: Arc<Mutex<Option<Result<NodeManager, StartError>>>>,
}

fn node(ips: &[&str], pod_cidrs: &[&str]) -> Value {
    let addresses: Vec<_> = ips.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
    json!({"metadata": {"name": "n"}, "spec": {"podCIDRs": pod_cidrs}, "status": {"addresses": addresses}})
}

fn config(watch_pod_cidrs: bool, exit_on_node_change: bool) -> Config {
    let mut config = Config::new("n");
    (config.watch_pod_cidrs, config.exit_on_node_change) = (watch_pod_cidrs, exit_on_node_change);
    config
}

impl Cluster {
    fn with(node: Option<Value>) -> Self {
        let cluster = Self::default();
        cluster.server.create(&nodes(), json!({"metadata": {"name": "another"}}));
        if let Some(node) = node {
            cluster.server.create(&nodes(), node);
        }
        cluster
    }

    /// A failure to start is kept, and does not stop the manager.
    async fn start(&self, config: Config) -> Running {
        let started = self.started.clone();
        let set_up = |context| async move {
            let outcome = NodeManager::new(&context, config).await;
            *started.lock() = Some(outcome.clone());
            if let Ok(manager) = outcome { manager.run().await } else { Ok(()) }
        };
        Running::start(Manager::new(self.server.client()).unelected_controller(node_manager::NAME, set_up)).await
    }

    /// The IPs and pod CIDRs that it started with, once it has started.
    fn baseline(&self) -> Option<Result<Value, StartError>> {
        let started = self.started.lock().clone()?;
        Some(started.map(|manager| json!([manager.node_ips(), manager.pod_cidrs()])))
    }

    async fn change(&self, patch: Value) {
        self.server.patch(&nodes(), "n", patch);
        settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn without_ips_it_starts_after_thirty_seconds_and_without_watched_cidrs_it_fails_five_minutes_later() {
    for (watch, node, seconds, expected) in [
        (false, None, 30, Ok(json!([[], []]))),
        (false, Some(node(&[], &[])), 30, Ok(json!([[], []]))),
        (true, Some(node(&[], &["10.0.0.0/24"])), 30, Ok(json!([[], ["10.0.0.0/24"]]))),
        (true, None, 330, Err(StartError::NoNode("n".into()))),
        (true, Some(node(&IPS, &[])), 300, Err(StartError::NoPodCidr("n".into()))),
    ] {
        let cluster = Cluster::with(node);
        let running = cluster.start(config(watch, true)).await;
        pass(seconds - 1).await;
        assert_eq!(cluster.baseline(), None);
        pass(1).await;
        assert_eq!(cluster.server.open_watches().len(), usize::from(expected.is_ok()));
        assert_eq!(cluster.baseline(), Some(expected));
        assert!(!running.has_ended());
    }
}

#[tokio::test(start_paused = true)]
async fn it_starts_at_the_first_poll_that_finds_an_ip() {
    let cluster = Cluster::with(None);
    let _running = cluster.start(config(false, true)).await;
    cluster.server.create(&nodes(), node(&[], &[]));
    pass(3).await;
    cluster.change(node(&["192.168.1.10"], &[])).await;
    assert_eq!(cluster.baseline(), None);
    pass(1).await;
    assert_eq!(cluster.baseline(), Some(Ok(json!([["192.168.1.10"], []]))));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_pod_cidrs_keeps_the_ips_fresh() {
    let cluster = Cluster::with(Some(node(&["192.168.1.10"], &[])));
    let running = cluster.start(config(true, true)).await;
    cluster.change(node(&["192.168.1.1"], &["10.0.0.0/24"])).await;
    pass(1).await;
    assert_eq!(cluster.baseline(), Some(Ok(json!([["192.168.1.1"], ["10.0.0.0/24"]]))));
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_ips_are_the_first_of_each_family_with_internal_ones_first() {
    let addresses = [
        ("Hostname", "9.9.9.9"),
        ("ExternalIP", "4.3.2.1"),
        ("InternalIP", "nonsense"),
        ("InternalIP", "001.2.3.4"),
        ("InternalIP", "5.6.7.8"),
        ("ExternalIP", "a:b::c:d"),
    ];
    let cluster = Cluster::with(Some(node(&[], &CIDRS)));
    let addresses = addresses.map(|(kind, address)| json!({"type": kind, "address": address}));
    cluster.change(json!({"status": {"addresses": addresses}})).await;
    let _running = cluster.start(config(false, true)).await;
    assert_eq!(cluster.baseline(), Some(Ok(json!([["1.2.3.4", "a:b::c:d"], CIDRS]))));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_chosen_ips_stops_the_manager_and_nothing_less_does() {
    for changed in [&["10.0.1.1", "fd00:3:2:1::2"][..], &[IPS[1], IPS[0]], &[IPS[0]], &[]] {
        let cluster = Cluster::with(Some(node(&IPS, &[])));
        let running = cluster.start(config(false, true)).await;
        cluster.change(node(&[IPS[0], "FD00:1:2:3:0::1", "10.9.9.9"], &CIDRS)).await;
        pass(600).await;
        assert!(!running.has_ended());
        cluster.change(node(changed, &CIDRS)).await;
        let cause = format!("changed its IPs from [{}] to [{}]", IPS.join(", "), changed.join(", "));
        assert_eq!(running.failure().await.to_string(), format!("node-manager: Node n {cause}"));
        assert_eq!(cluster.server.take_writes(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_watched_pod_cidrs_always_stops_the_manager() {
    for changed in [&["172.16.10.0/24", "fd01:5422::/64"][..], &[CIDRS[1], CIDRS[0]], &[]] {
        let cluster = Cluster::with(Some(node(&IPS, &CIDRS)));
        let running = cluster.start(config(true, false)).await;
        cluster.change(json!({"metadata": {"labels": {"a": "b"}}})).await;
        // The server lets pod CIDRs change only with a new Node.
        cluster.server.delete(&nodes(), "n");
        settle().await;
        assert!(!running.has_ended());
        cluster.server.create(&nodes(), node(&IPS, changed));
        settle().await;
        assert!(running.failure().await.to_string().contains("changed its pod CIDRs from [10.0.0.0/8, fd01"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_stops_the_manager_even_if_the_watch_missed_it_and_the_node_is_back() {
    for (missed, back) in [(false, false), (false, true), (true, false), (true, true)] {
        let cluster = Cluster::with(Some(node(&IPS, &[])));
        let running = cluster.start(config(false, true)).await;
        if missed {
            cluster.server.close_watches();
        }
        cluster.server.delete(&nodes(), "n");
        if back {
            cluster.server.create(&nodes(), node(&IPS, &[]));
        }
        if missed {
            cluster.server.compact();
        }
        pass(10).await;
        assert_eq!(running.failure().await.to_string(), "node-manager: Node n was deleted");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_comes_late_stops_the_manager_unless_that_is_turned_off() {
    for exit in [true, false] {
        let cluster = Cluster::with(None);
        let running = cluster.start(config(false, exit)).await;
        pass(31).await;
        cluster.server.create(&nodes(), node(&IPS, &[]));
        settle().await;
        assert_eq!(running.has_ended(), exit);
    }
}

#[tokio::test(start_paused = true)]
async fn the_node_accessor_follows_the_node_and_the_others_do_not() {
    let cluster = Cluster::with(Some(node(&IPS, &[])));
    let running = cluster.start(config(false, false)).await;
    let manager = cluster.started.lock().clone().unwrap().unwrap();
    let version = || json!(manager.node().map(|node| node.metadata.resource_version.clone()));
    let stored = || cluster.server.get(&nodes(), "n").unwrap_or_default()["metadata"]["resourceVersion"].clone();
    let first = version();
    assert_eq!(first, stored());
    cluster.change(node(&["10.0.1.1"], &CIDRS)).await;
    assert!(version() == stored() && version() != first);
    assert_eq!(manager.informer().lister().list().len(), 1);
    cluster.server.delete(&nodes(), "n");
    settle().await;
    assert_eq!((version(), cluster.baseline()), (Value::Null, Some(Ok(json!([IPS, []])))));
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn giving_up_the_wait_is_not_a_timeout_and_ends_the_watch() {
    let cluster = Cluster::with(None);
    let set_up = |context| async move {
        let waiting = NodeManager::new(&context, config(false, true));
        assert!(tokio::time::timeout(Duration::from_secs(5), waiting).await.is_err());
        Ok(())
    };
    let abandoned = Running::start(Manager::new(cluster.server.client()).unelected_controller("n", set_up)).await;
    pass(5).await;
    assert_eq!(cluster.server.open_watches(), [""; 0]);
    abandoned.stop().await.unwrap();

    cluster.start(config(true, true)).await.stop().await.unwrap();
    assert_eq!((cluster.baseline(), cluster.server.open_watches().len()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_no_longer_decodes_is_not_taken_for_deleted() {
    let cluster = Cluster::with(Some(node(&IPS, &CIDRS)));
    let running = cluster.start(config(true, true)).await;
    cluster.change(json!({"spec": {"unschedulable": "perhaps"}})).await;
    cluster.server.compact();
    cluster.server.close_watches();
    pass(600).await;
    assert!(!running.has_ended());

    let restarted = Cluster { server: cluster.server.clone(), ..Cluster::default() };
    let _running = restarted.start(config(true, true)).await;
    pass(3600).await;
    assert_eq!(restarted.baseline().unwrap().unwrap_err().to_string(), "gave up waiting for Node n to be readable");
}

#[test]
fn the_recorded_fixture_ends_in_the_same_exit() {
    let report = Replay::new(Recording::open("testdata/node-manager.jsonl").unwrap()).run(|client| {
        Manager::new(client)
            .unelected_controller(node_manager::NAME, |context| node_manager::run(context, config(true, true)))
    });
    report.assert_same();
    let cause = "node-manager: Node n changed its IPs from [192.168.1.10] to [192.168.1.11]";
    assert_eq!(report.failure().unwrap().to_string(), cause);
}

#[test]
fn bad_flags_are_refused() {
    assert_refused(&["--controllers=node-manager"], "--node-name: node-manager needs it");
    assert_refused(&["--controllers=node-manager", "--node-name=a,b"], "--node-name");
    assert_refused(&["--watch-pod-cidrs=perhaps"], "--watch-pod-cidrs");
}

#[tokio::test(start_paused = true)]
async fn a_change_is_not_lost_when_the_next_version_does_not_decode() {
    let cluster = Cluster::with(Some(node(&IPS, &CIDRS)));
    let running = cluster.start(config(false, true)).await;
    let moved = node(&["192.168.1.2"], &CIDRS);
    cluster.server.patch(&nodes(), "n", moved.clone());
    cluster.change(json!({"status": {"addresses": 5}})).await;
    cluster.change(moved).await;
    assert!(running.failure().await.to_string().contains("192.168.1.2"));
}

#[tokio::test(start_paused = true)]
async fn without_its_node_it_says_that_it_is_idle() {
    let client = MemoryServer::new().client();
    let manager =
        Manager::new(client.clone()).controller("node-manager", |it| node_manager::run(it, config(false, true)));
    let _running = Running::start(manager).await;
    pass(31).await;
    assert!(client.env().render_metrics().contains(r#"kubeloop_controller_idle{controller="node-manager""#));
}
