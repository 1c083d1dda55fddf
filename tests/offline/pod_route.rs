use std::time::Duration;

use kubeloop::{
    client::{Client, Request, Resource},
    controllers::pod_route::{self, BACKEND, Config, gateways},
    k8s_openapi::api::core::v1::Pod,
    manager::Manager,
    recording::{Header, Origin, Recorder, Recording},
    testing::{Fault, LoggedRequest, MemoryServer, Replay},
};
use serde_json::{Value, json};

use crate::{harness::*, switch::FakeSwitch};

const IP: &str = "192.168.1.12";
const HOST: &str = "10.170.10.11";
const OTHER_HOST: &str = "10.170.10.12";
/// The seconds before each of 15 retries.
const DELAYS: [u128; 15] = [2, 4, 8, 16, 32, 64, 120, 120, 120, 120, 120, 120, 120, 120, 120];
const NOTHING: [Value; 0] = [];

/// The local node is `node-1`.
struct Cluster {
    server: MemoryServer,
    switch: FakeSwitch,
}

fn pods() -> Resource {
    Resource::of::<Pod>()
}

fn pod(name: &str, ip: &str, host: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"nodeName": "node-2"}, "status": {"podIP": ip, "hostIP": host}})
}

fn manager(client: Client) -> Manager {
    Manager::new(client).unelected_controller(pod_route::NAME, |context| pod_route::run(context, Config::new("node-1")))
}

fn spoil_switch_writes(fault: Fault) -> impl FnMut(&Request) -> Option<Fault> {
    move |request| (request.backend.is_some() && request.is_write()).then_some(fault)
}

impl Cluster {
    fn new() -> Self {
        let (server, switch) = (MemoryServer::new(), FakeSwitch::default());
        server.serve(gateways());
        server.serve_backend(BACKEND, switch.clone());
        Self { server, switch }
    }

    /// The local node is the gateway, and Pod `p` has `IP` on `HOST`.
    fn with_pod() -> Self {
        let cluster = Self::new();
        cluster.add_gateway("node-1");
        cluster.server.create(&pods(), pod("p", IP, HOST));
        cluster
    }

    fn manager(&self) -> Manager {
        manager(self.server.client())
    }

    /// With no resync and no periodic check, so that only events can explain what happens. Forgets the first writes.
    async fn start(&self) -> Running {
        let running = Running::start(self.manager().resync(Duration::ZERO)).await;
        self.server.take_writes();
        running
    }

    fn add_gateway(&self, name: &str) {
        self.server.create(&gateways(), json!({"metadata": {"name": name}}));
    }

    /// The bundles since the last call, with `"clear"` for the removal of all flows.
    async fn bundles(&self) -> Vec<Value> {
        settle().await;
        let bundle = |write: LoggedRequest| if write.method == "DELETE" { json!("clear") } else { write.body };
        self.server.take_writes().into_iter().map(bundle).collect()
    }

    async fn add(&self, pod: Value) -> Vec<Value> {
        self.server.create(&pods(), pod);
        self.bundles().await
    }

    async fn change(&self, name: &str, status: Value) -> Vec<Value> {
        self.server.patch(&pods(), name, json!({"status": status}));
        self.bundles().await
    }

    async fn delete(&self, resource: &Resource, name: &str) -> Vec<Value> {
        self.server.delete(resource, name);
        self.bundles().await
    }

    fn flows(&self) -> Value {
        json!(self.switch.flows())
    }

    fn pod_watches(&self) -> usize {
        self.server.open_watches().iter().filter(|watch| watch.contains("/pods")).count()
    }
}

#[tokio::test(start_paused = true)]
async fn the_gateway_installs_its_first_flows_in_one_bundle_and_removes_them_when_demoted() {
    let cluster = Cluster::with_pod();
    let (mut local, mut host_network) = (pod("local", "10.0.0.1", HOST), pod("host", HOST, HOST));
    local["spec"]["nodeName"] = "node-1".into();
    host_network["spec"]["hostNetwork"] = true.into();
    for pod in [local, host_network, pod("pending", "", ""), pod("v6", "fd00::1", "fd01::1")] {
        cluster.server.create(&pods(), pod);
    }
    let _running = Running::start(cluster.manager()).await;
    pass(3600).await;
    assert_eq!(cluster.bundles().await, [json!({IP: HOST, "fd00::1": "fd01::1"})]);
    assert_eq!(cluster.delete(&gateways(), "node-1").await, ["clear"]);
    assert_eq!((cluster.flows(), cluster.pod_watches()), (json!({}), 0));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_loses_its_host_loses_its_flow_and_its_deletion_then_does_nothing() {
    let cluster = Cluster::with_pod();
    let _running = cluster.start().await;
    assert_eq!(cluster.change("p", json!({"hostIP": ""})).await, [json!({IP: null})]);
    assert_eq!(cluster.delete(&pods(), "p").await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn changes_that_concern_no_flow_are_not_even_queued() {
    let cluster = Cluster::with_pod();
    let client = cluster.server.client();
    let _running = Running::start(manager(client.clone())).await;
    let adds = || {
        let metrics = client.env().render_metrics();
        metrics.lines().filter(|line| line.starts_with("workqueue_adds_total")).map(str::to_owned).collect::<Vec<_>>()
    };
    let before = adds();

    let mut host_network = pod("host", HOST, HOST);
    host_network["spec"]["hostNetwork"] = true.into();
    cluster.server.create(&pods(), host_network);
    cluster.server.create(&pods(), pod("pending", "", ""));
    cluster.server.patch(&pods(), "p", json!({"metadata": {"labels": {"a": "b"}}}));
    cluster.server.patch(&gateways(), "node-1", json!({"gatewayIP": "10.9.9.9"}));
    settle().await;
    assert_eq!((adds(), before.len()), (before, 2));
}

#[tokio::test(start_paused = true)]
async fn a_flow_follows_its_pods_host_and_ip() {
    let cluster = Cluster::new();
    cluster.add_gateway("node-1");
    let _running = cluster.start().await;
    assert_eq!(cluster.add(pod("p", "", "")).await, NOTHING);
    assert_eq!(cluster.change("p", json!({"podIP": IP, "hostIP": HOST})).await, [json!({IP: HOST})]);
    assert_eq!(cluster.change("p", json!({"hostIP": OTHER_HOST})).await, [json!({IP: OTHER_HOST})]);
    let moved = [json!({IP: null}), json!({"192.168.110.10": OTHER_HOST})];
    assert_eq!(cluster.change("p", json!({"podIP": "192.168.110.10"})).await, moved);
}

#[tokio::test(start_paused = true)]
async fn the_newest_pod_with_an_ip_has_its_flow() {
    let cluster = Cluster::with_pod();
    let _running = cluster.start().await;
    pass(300).await;
    assert_eq!(cluster.add(pod("q", IP, OTHER_HOST)).await, [json!({IP: OTHER_HOST})]);
    assert_eq!(cluster.change("p", json!({"podIP": ""})).await, NOTHING);
    assert_eq!(cluster.delete(&pods(), "p").await, NOTHING);
    assert_eq!(cluster.delete(&pods(), "q").await, [json!({IP: null})]);
}

#[tokio::test(start_paused = true)]
async fn a_tie_goes_to_the_first_name_and_a_finished_pod_has_no_claim() {
    for phase in ["Succeeded", "Failed"] {
        let cluster = Cluster::with_pod();
        let _running = cluster.start().await;
        assert_eq!(cluster.add(pod("z", IP, "10.9.9.9")).await, NOTHING);
        assert_eq!(cluster.add(pod("a", IP, OTHER_HOST)).await, [json!({IP: OTHER_HOST})]);
        assert_eq!(cluster.change("a", json!({"phase": phase})).await, [json!({IP: HOST})]);
    }
}

#[tokio::test(start_paused = true)]
async fn addresses_are_compared_parsed_and_one_that_does_not_parse_is_none() {
    let cluster = Cluster::with_pod();
    let _running = cluster.start().await;
    assert_eq!(cluster.add(pod("bad-ip", "10.0.0.1,actions=drop", HOST)).await, NOTHING);
    assert_eq!(cluster.add(pod("bad-host", "10.0.0.1", "nowhere")).await, NOTHING);
    assert_eq!(cluster.add(pod("v6", "FD00:0::01", HOST)).await, [json!({"fd00::1": HOST})]);
    assert_eq!(cluster.change("p", json!({"podIP": "192.168.001.012"})).await, NOTHING);
    assert_eq!(cluster.delete(&pods(), "v6").await, [json!({"fd00::1": null})]);
}

#[tokio::test(start_paused = true)]
async fn deletions_that_the_watch_missed_take_effect() {
    for (resource, name) in [(pods(), "p"), (gateways(), "node-1")] {
        let cluster = Cluster::with_pod();
        let _running = cluster.start().await;
        cluster.server.close_watches();
        cluster.server.delete(&resource, name);
        cluster.server.compact();
        pass(10).await;
        assert_eq!(cluster.flows(), json!({}));
    }
}

#[tokio::test(start_paused = true)]
async fn each_term_has_one_watch_five_workers_and_the_current_pods_flows() {
    let cluster = Cluster::with_pod();
    let running = cluster.start().await;
    cluster.delete(&gateways(), "node-1").await;
    cluster.delete(&pods(), "p").await;
    assert_eq!(cluster.add(pod("q", "10.0.0.1", HOST)).await, NOTHING);
    cluster.add_gateway("node-1");
    assert_eq!((cluster.bundles().await, cluster.pod_watches()), (vec![json!({"10.0.0.1": HOST})], 1));

    cluster.server.inject(spoil_switch_writes(Fault::Delay(Duration::from_secs(1))));
    (0..20).for_each(|n| _ = cluster.server.create(&pods(), pod(&format!("p{n}"), &format!("10.1.0.{n}"), HOST)));
    assert_eq!(cluster.bundles().await.len(), 5);

    running.stop().await.unwrap();
    assert_eq!((cluster.server.open_watches().len(), cluster.switch.flows().len()), (0, 6));
}

#[tokio::test(start_paused = true)]
async fn no_flow_lands_behind_a_demotion() {
    let cluster = Cluster::with_pod();
    let _running = cluster.start().await;
    cluster.server.inject(|request| (request.method == "PATCH").then_some(Fault::Delay(Duration::from_secs(3))));
    cluster.add(pod("slow", "10.0.0.1", HOST)).await;
    cluster.delete(&gateways(), "node-1").await;
    pass(10).await;
    assert_eq!(cluster.flows(), json!({}));
}

#[tokio::test(start_paused = true)]
async fn pods_that_cannot_be_listed_leave_the_flows_alone_and_do_not_hold_up_a_demotion() {
    let cluster = Cluster::with_pod();
    cluster.switch.insert(IP.parse().unwrap(), HOST.parse().unwrap());
    cluster.server.inject(|request| request.path.contains("/pods").then_some(Fault::Status(403)));
    let _running = Running::start(cluster.manager()).await;
    pass(600).await;
    assert_eq!(cluster.bundles().await, NOTHING);
    assert_eq!(cluster.delete(&gateways(), "node-1").await, ["clear"]);
    let requests = cluster.server.requests().len();
    pass(120).await;
    assert!(!cluster.server.requests()[requests..].iter().any(|request| request.path.contains("/pods")));
}

#[tokio::test(start_paused = true)]
async fn with_no_gateway_the_flows_of_an_earlier_process_are_removed() {
    let cluster = Cluster::new();
    cluster.switch.insert(IP.parse().unwrap(), HOST.parse().unwrap());
    let _running = Running::start(cluster.manager()).await;
    pass(3600).await;
    assert_eq!((cluster.bundles().await, cluster.pod_watches()), (vec![json!("clear")], 0));
}

#[tokio::test(start_paused = true)]
async fn a_restart_touches_only_the_flows_that_are_wrong() {
    let cluster = Cluster::with_pod();
    cluster.server.create(&pods(), pod("moved", "10.0.0.1", HOST));
    cluster.server.create(&pods(), pod("gone", "10.0.0.2", HOST));
    drop(cluster.start().await);
    cluster.change("moved", json!({"hostIP": OTHER_HOST})).await;
    cluster.delete(&pods(), "gone").await;
    let _running = Running::start(cluster.manager()).await;
    assert_eq!(cluster.bundles().await, [json!({"10.0.0.1": OTHER_HOST, "10.0.0.2": null})]);
}

#[tokio::test(start_paused = true)]
async fn flows_are_back_five_seconds_after_a_switch_returns_however_long_it_was_down() {
    let cluster = Cluster::with_pod();
    let _running = Running::start(cluster.manager()).await;
    for down_for in [0, 61, 3600] {
        cluster.switch.stop();
        pass(down_for).await;
        cluster.switch.restart();
        pass(5).await;
        assert_eq!(cluster.flows(), json!({IP: HOST}), "{down_for}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_ip_that_was_given_up_ends_with_a_good_sync_once_a_check_has_mended_its_flow() {
    let cluster = Cluster::with_pod();
    let client = cluster.server.client();
    let _running = Running::start(manager(client.clone())).await;
    let good_syncs = || {
        let metrics = client.env().render_metrics();
        let count =
            |line: &str| line.strip_prefix(r#"kubeloop_syncs_total{name="pod-route",result="success"} "#)?.parse().ok();
        metrics.lines().find_map::<u32, _>(count).unwrap()
    };
    cluster.server.inject(spoil_switch_writes(Fault::Status(500)));
    cluster.server.delete(&pods(), "p");
    pass(3600).await;
    let before = good_syncs();
    cluster.server.inject(|_| None);
    pass(5).await;
    assert_eq!((cluster.flows(), good_syncs()), (json!({}), before + 1));
}

#[tokio::test(start_paused = true)]
async fn checks_only_count_until_one_in_five_minutes_reads_and_mends_an_altered_flow() {
    let cluster = Cluster::with_pod();
    let _running = Running::start(cluster.manager()).await;
    cluster.switch.insert(IP.parse().unwrap(), OTHER_HOST.parse().unwrap());
    pass(300).await;
    let reads = cluster.server.requests().iter().filter(|request| request.to_string() == "GET /flows").count();
    assert_eq!((reads, cluster.flows()), (1, json!({IP: OTHER_HOST})));
    pass(5).await;
    assert_eq!(cluster.flows(), json!({IP: HOST}));
}

#[tokio::test(start_paused = true)]
async fn the_oldest_gateway_and_then_the_first_name_is_the_active_one() {
    for (rival, year, is_active) in
        [("node-0", 2027, true), ("node-2", 2025, false), ("node-0", 2026, false), ("node-2", 2026, true)]
    {
        let cluster = Cluster::with_pod();
        let metadata = json!({"name": rival, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        cluster.server.create(&gateways(), json!({"metadata": metadata}));
        let elsewhere = json!({"name": "node-9", "namespace": "other", "creationTimestamp": "2020-01-01T00:00:00Z"});
        cluster.server.create(&gateways(), json!({"metadata": elsewhere}));
        let _running = cluster.start().await;
        assert_eq!(cluster.pod_watches(), usize::from(is_active), "{rival} of {year}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_install_whose_reply_was_lost_is_still_removed() {
    let cluster = Cluster::with_pod();
    let _running = cluster.start().await;
    cluster.server.inject(spoil_switch_writes(Fault::LoseReply));
    cluster.add(pod("q", "10.0.0.1", HOST)).await;
    cluster.server.inject(|_| None);
    assert_eq!(cluster.delete(&pods(), "q").await, [json!({"10.0.0.1": null})]);
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_never_answers_does_not_hold_a_key_for_good() {
    let cluster = Cluster::with_pod();
    let _running = cluster.start().await;
    cluster.server.inject(spoil_switch_writes(Fault::Hang));
    cluster.delete(&pods(), "p").await;
    cluster.server.inject(|_| None);
    pass(62).await;
    assert_eq!(cluster.flows(), json!({}));
}

#[tokio::test(start_paused = true)]
async fn a_key_of_either_queue_backs_off_fifteen_times_and_is_then_dropped() {
    for (resource, name) in [(pods(), "p"), (gateways(), "node-1")] {
        let cluster = Cluster::with_pod();
        let _running = cluster.start().await;
        cluster.server.inject(spoil_switch_writes(Fault::Status(500)));
        cluster.server.delete(&resource, name);
        pass(3600).await;
        assert_eq!(gaps(&writes(&cluster.server)), DELAYS.map(|seconds| seconds * 1000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_key_of_either_queue_returns_with_the_resync() {
    for (resource, name) in [(pods(), "p"), (gateways(), "node-1")] {
        let cluster = Cluster::with_pod();
        let _running = Running::start(cluster.manager().resync(Duration::from_secs(2000))).await;
        cluster.server.inject(spoil_switch_writes(Fault::Status(500)));
        cluster.server.delete(&resource, name);
        pass(1999).await;
        cluster.server.inject(|_| None);
        assert_eq!((writes(&cluster.server).len(), cluster.flows()), (1 + 16, json!({IP: HOST})));
        pass(1).await;
        assert_eq!(cluster.flows(), json!({}));
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_with_periodic_checks_and_an_outage_replays_without_a_switch() {
    let (cluster, folder) = (Cluster::with_pod(), tempfile::tempdir().unwrap());
    let path = folder.path().join("run.jsonl");
    let recorder = Recorder::create(&path, Header::new(Origin::Recorded)).unwrap();
    let running = Running::start(manager(recorder.record(cluster.server.client()))).await;
    for n in 0..20 {
        match n {
            5 => cluster.switch.stop(),
            9 => cluster.switch.restart(),
            _ => {}
        }
        cluster.server.create(&pods(), pod(&format!("p{n}"), &format!("10.1.0.{n}"), HOST));
        pass(n).await;
    }
    running.stop().await.unwrap();
    let report = Replay::new(Recording::open(path).unwrap()).run(manager);
    report.assert_same();
    assert_eq!((report.same_writes(), cluster.switch.flows().len()), (writes(&cluster.server).len(), 21));
}

#[tokio::test(start_paused = true)]
async fn the_flow_of_a_pod_that_does_not_decode_survives_a_restart() {
    let cluster = Cluster::with_pod();
    drop(cluster.start().await);
    cluster.server.patch(&pods(), "p", json!({"spec": {"hostNetwork": "perhaps"}}));
    let _running = Running::start(cluster.manager()).await;
    cluster.add(pod("other", "192.168.1.13", HOST)).await;
    pass(600).await;
    assert_eq!(cluster.flows(), json!({IP: HOST, "192.168.1.13": HOST}));
    cluster.delete(&pods(), "p").await;
    pass(600).await;
    assert_eq!(cluster.flows(), json!({"192.168.1.13": HOST}));
}

#[tokio::test(start_paused = true)]
async fn a_term_begins_once_a_gateway_that_did_not_decode_is_gone() {
    let cluster = Cluster::with_pod();
    cluster.add_gateway("odd");
    let odd = cluster.server.list(&gateways()).pop().unwrap();
    let odd = kubeloop::ObjectKey::new(odd["metadata"]["namespace"].as_str().unwrap(), "odd");
    cluster.server.patch(&gateways(), &odd, json!({"metadata": {"annotations": {"a": ["no text"]}}}));
    let _running = Running::start(cluster.manager()).await;
    assert_eq!(cluster.flows(), json!({}));
    cluster.server.delete(&gateways(), &odd);
    pass(10).await;
    assert_eq!(cluster.flows(), json!({IP: HOST}));
}

#[test]
fn the_recorded_fixture_replays() {
    assert_fixture_replays("pod-route");
}

#[test]
fn bad_flags_are_refused() {
    assert_refused(&["--controllers=pod-route"], "--node-name: pod-route needs it");
    for (flag, expected) in [
        ("--route-backend=iptables", "--route-backend"),
        ("--ovs-bridge=a:b", "--ovs-bridge"),
        ("--ovs-table=254", "from 0 to 253"),
        ("--ovs-next-table=20", "--ovs-next-table: the next table must have a higher number"),
        ("--ovs-next-table=19", "--ovs-next-table: the next table must have a higher number"),
        ("--gateway-mac=0a:00", "--gateway-mac"),
        ("--gateway-namespace=A", "--gateway-namespace"),
    ] {
        assert_refused(&["--controllers=pod-route", "--node-name=n", "--ovs-table=20", flag], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_not_the_gateway_says_why_it_is_idle() {
    let cluster = Cluster::new();
    let client = cluster.server.client();
    let _running = Running::start(manager(client.clone())).await;
    let reason = async || {
        settle().await;
        let metrics = client.env().render_metrics();
        let line = metrics.lines().find(|line| line.starts_with("kubeloop_controller_idle"))?;
        line.split('"').nth(3).map(str::to_owned)
    };
    assert_eq!(reason().await.unwrap(), "there is no Gateway in the namespace default");
    cluster.add_gateway("node-2");
    assert_eq!(reason().await.unwrap(), "another node is the gateway");
    cluster.add_gateway("node-1");
    assert_eq!(reason().await, None);
}
