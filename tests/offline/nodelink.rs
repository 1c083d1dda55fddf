use std::time::Duration;

use kubeloop::{
    ObjectKey,
    client::Resource,
    controllers::nodelink::{self, Config, MachineApi},
    manager::Manager,
    testing::{Fault, MemoryServer},
};
use serde_json::{Value, json};

use crate::harness::*;

const API: MachineApi = MachineApi::OpenShift;
const LINK: &str = "machine.openshift.io/machine";

struct Cluster(MemoryServer);

fn host(name: &str, provider_id: &str, ips: &[&str]) -> Value {
    let addresses: Vec<_> = ips.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
    json!({"metadata": {"name": name}, "spec": {"providerID": provider_id}, "status": {"addresses": addresses}})
}

fn taint(key: &str, value: &str) -> Value {
    json!({"key": key, "value": value, "effect": "NoSchedule"})
}

impl Cluster {
    fn new() -> Self {
        let server = MemoryServer::new();
        server.serve(API.resource());
        Self(server)
    }

    /// Node `n` and Machine `m`, with one address.
    fn with_pair() -> Self {
        let cluster = Self::new();
        cluster.add_node("n", "", &["10.0.0.1"]);
        cluster.add_machine("m", "", &["10.0.0.1"]);
        cluster
    }

    fn manager(&self) -> Manager {
        Manager::new(self.0.client()).controller(nodelink::NAME, |context| nodelink::run(context, Config::default()))
    }

    /// With no resync, so that only events can explain what happens.
    async fn start(&self) -> Running {
        Running::start(self.manager().resync(Duration::ZERO)).await
    }

    fn add_node(&self, name: &str, provider_id: &str, ips: &[&str]) {
        self.0.create(&nodes(), host(name, provider_id, ips));
    }

    fn add_machine(&self, name: &str, provider_id: &str, ips: &[&str]) {
        self.0.create(&API.resource(), host(name, provider_id, ips));
    }

    async fn change_node(&self, patch: Value) {
        self.0.patch(&nodes(), "n", patch);
        settle().await;
    }

    async fn change_machine(&self, patch: Value) {
        self.0.patch(&API.resource(), "m", patch);
        settle().await;
    }

    fn node(&self) -> Value {
        self.0.get(&nodes(), "n").unwrap()
    }

    fn machine(&self) -> Value {
        self.0.get(&API.resource(), "m").unwrap()
    }

    fn link(&self) -> Value {
        self.node()["metadata"]["annotations"][LINK].clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_node_is_linked_after_its_machine_is_told_and_then_nothing_is_written() {
    let cluster = Cluster::with_pair();
    let version = cluster.node()["metadata"]["resourceVersion"].clone();
    let _running = Running::start(cluster.manager()).await;

    let [status, link] = &writes(&cluster.0)[..] else { panic!("expected two writes") };
    assert!(status.path.ends_with("/machines/m/status"));
    let node_ref = json!({"kind": "Node", "name": "n", "uid": cluster.node()["metadata"]["uid"]});
    assert_eq!(status.body["status"], json!({"nodeRef": node_ref, "lastUpdated": "2026-01-01T00:00:00Z"}));
    assert_eq!(link.body, json!({"metadata": {"annotations": {LINK: "default/m"}, "resourceVersion": version}}));

    pass(600).await;
    let _restarted = Running::start(cluster.manager()).await;
    assert_eq!(cluster.0.take_writes(), []);
}

#[tokio::test(start_paused = true)]
async fn taints_are_appended_and_a_pair_that_exists_keeps_its_value() {
    let cluster = Cluster::with_pair();
    let _running = cluster.start().await;
    assert_eq!(cluster.node()["spec"]["taints"], Value::Null);

    let own = json!({"key": "key1", "value": "v1", "effect": "NoSchedule", "fromTheFuture": true});
    cluster.change_node(json!({"spec": {"taints": [own], "alsoUnknown": 1}})).await;
    let wanted = [taint("dedicated", "first"), taint("key1", "v2"), taint("dedicated", "second")];
    cluster.change_machine(json!({"spec": {"taints": wanted}})).await;
    cluster.change_machine(json!({"spec": {"taints": null}})).await;
    assert_eq!(cluster.node()["spec"]["taints"], json!([own, taint("dedicated", "first")]));
    assert_eq!(cluster.node()["spec"]["alsoUnknown"], 1);
}

#[tokio::test(start_paused = true)]
async fn labels_and_annotations_come_from_the_spec_and_cannot_replace_the_link() {
    let cluster = Cluster::with_pair();
    cluster.change_node(json!({"metadata": {"labels": {"zone": "old", "own": "1"}}})).await;
    let wanted = json!({"labels": {"zone": "new"}, "annotations": {"note": "x", LINK: "other/machine"}});
    cluster.change_machine(json!({"metadata": {"labels": {"not": "copied"}}, "spec": {"metadata": wanted}})).await;
    let _running = cluster.start().await;
    assert_eq!(cluster.node()["metadata"]["labels"], json!({"zone": "new", "own": "1"}));
    assert_eq!(cluster.node()["metadata"]["annotations"], json!({"note": "x", LINK: "default/m"}));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_comes_later_finds_its_node_by_id_or_any_of_its_addresses() {
    for (node, machine, linked) in [
        (("id", &[][..]), ("id", &[][..]), true),
        (("", &["ip1"]), ("", &["ip1"]), true),
        (("id", &["ip1"]), ("id", &["ip1"]), true),
        (("", &["ip2"]), ("", &["ip1", "ip2"]), true),
        (("", &["ip2", "ip1"]), ("", &["ip1"]), false),
        (("", &[]), ("", &[]), false),
        (("", &[""]), ("", &[""]), false),
        (("id1", &["ip1"]), ("id2", &["ip2"]), false),
    ] {
        let cluster = Cluster::new();
        cluster.add_node("n", node.0, node.1);
        let _running = cluster.start().await;
        cluster.add_machine("m", machine.0, machine.1);
        settle().await;
        assert_eq!(
            (cluster.link() == "default/m", writes(&cluster.0).len()),
            (linked, 2 * usize::from(linked)),
            "{node:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_without_a_machine_is_a_success() {
    let cluster = Cluster::new();
    cluster.add_node("n", "id", &["ip"]);
    let client = cluster.0.client();
    let manager = Manager::new(client.clone()).controller("n", |context| nodelink::run(context, Config::default()));
    let _running = Running::start(manager).await;
    pass(12).await;
    let metrics = client.env().render_metrics();
    assert!(metrics.contains("kubeloop_syncs_total{name=\"nodelink\",result=\"success\"} 3\n"), "{metrics}");
    assert!(metrics.contains("kubeloop_syncs_total{name=\"nodelink\",result=\"error\"} 0\n"));
}

#[tokio::test(start_paused = true)]
async fn the_provider_id_beats_the_annotation_which_beats_the_address() {
    for (provider_id, annotation, winner) in [
        ("id", "default/annotated", "default/by-id"),
        ("", "default/annotated", "default/annotated"),
        ("", "default/missing", "default/by-ip"),
        ("", "annotated", "default/by-ip"),
        ("another", "annotated", "default/by-ip"),
        ("", "a/b/c", "default/by-ip"),
    ] {
        let cluster = Cluster::new();
        cluster.add_machine("by-id", "id", &[]);
        cluster.add_machine("annotated", "", &[]);
        cluster.add_machine("by-ip", "", &["ip"]);
        cluster.add_node("n", provider_id, &["ip"]);
        cluster.change_node(json!({"metadata": {"annotations": {LINK: annotation}}})).await;
        let _running = cluster.start().await;
        assert_eq!(cluster.link(), winner);
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_a_machine_gave_up_no_longer_leads_to_it() {
    let cluster = Cluster::new();
    cluster.add_machine("m", "", &["old"]);
    let _running = cluster.start().await;
    cluster.change_machine(host("m", "", &["new"])).await;
    cluster.add_node("n", "", &["old"]);
    settle().await;
    assert_eq!(cluster.link(), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_machine_vanished_in_a_gap_is_linked_anew_and_keeps_its_labels() {
    let cluster = Cluster::with_pair();
    cluster.change_machine(json!({"spec": {"metadata": {"labels": {"from": "m"}}}})).await;
    let running = cluster.start().await;
    cluster.0.close_watches();
    cluster.0.delete(&API.resource(), "m");
    cluster.add_machine("successor", "", &["10.0.0.1"]);
    cluster.0.compact();
    pass(5).await;
    assert_eq!(
        (cluster.link(), &cluster.node()["metadata"]["labels"]),
        (json!("default/successor"), &json!({"from": "m"}))
    );
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_ambiguous_match_writes_nothing_and_warns_once_until_it_is_settled() {
    for (provider_id, ip) in [("id", "other"), ("", "ip")] {
        let cluster = Cluster::new();
        cluster.add_node("n", provider_id, &["ip"]);
        cluster.add_machine("m", provider_id, &["ip"]);
        cluster.add_machine("rival", provider_id, &[ip]);
        let _running = Running::start(cluster.manager()).await;
        pass(600).await;
        assert_eq!(cluster.0.take_writes().len(), 1);
        assert_eq!((events(&cluster.0), cluster.link()), (vec!["Warning AmbiguousMachine".into()], Value::Null));
        cluster.0.delete(&API.resource(), "rival");
        pass(5).await;
        assert_eq!(cluster.link(), "default/m");
    }
}

#[tokio::test(start_paused = true)]
async fn the_machine_hears_when_readiness_flips_and_when_its_node_is_recreated() {
    let cluster = Cluster::with_pair();
    let _running = cluster.start().await;
    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    cluster.0.take_writes();
    for (status, expected) in [("False", 0), ("True", 1), ("True", 0), ("Unknown", 1)] {
        cluster.change_node(ready(status)).await;
        assert_eq!(writes(&cluster.0).len(), expected, "{status}");
    }
    cluster.0.delete(&nodes(), "n");
    cluster.add_node("n", "", &["10.0.0.1"]);
    settle().await;
    assert_eq!(cluster.machine()["status"]["nodeRef"]["uid"], cluster.node()["metadata"]["uid"]);
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_match_one_machine_do_not_take_turns() {
    let cluster = Cluster::with_pair();
    cluster.add_node("twin", "", &["10.0.0.1"]);
    let _running = Running::start(cluster.manager()).await;
    cluster.0.take_writes();
    pass(60).await;
    assert_eq!((writes(&cluster.0), &cluster.machine()["status"]["nodeRef"]["name"]), (vec![], &json!("n")));
}

#[tokio::test(start_paused = true)]
async fn a_terminating_node_causes_no_write_and_a_terminating_machine_no_sync() {
    for (resource, name) in [(nodes(), "n"), (API.resource(), "m")] {
        let cluster = Cluster::with_pair();
        let _running = cluster.start().await;
        cluster.0.patch(&resource, name, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        cluster.0.delete(&resource, name);
        settle().await;
        cluster.0.take_writes();
        cluster.change_machine(json!({"spec": {"taints": [taint("new", "")]}})).await;
        assert_eq!((writes(&cluster.0), &cluster.machine()["status"]["nodeRef"]["name"]), (vec![], &json!("n")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_older_api_has_its_own_annotation_no_node_ref_and_may_be_installed_late() {
    let (server, api) = (MemoryServer::new(), MachineApi::ClusterV1Alpha1);
    server.create(&nodes(), host("n", "", &["ip"]));
    let mut config = Config::default();
    config.namespace = Some("kube-system".into());
    let _running =
        Running::start(Manager::new(server.client()).controller("n", |context| nodelink::run(context, config))).await;
    assert_eq!(server.open_watches(), [""; 0]);

    server.serve(api.resource());
    for namespace in ["default", "kube-system"] {
        let mut machine = host("m", "", &["ip"]);
        machine["metadata"]["namespace"] = namespace.into();
        server.create(&api.resource(), machine);
    }
    pass(10).await;
    let [write] = &writes(&server)[..] else { panic!("expected one write") };
    assert_eq!(write.body["metadata"]["annotations"], json!({"cluster.k8s.io/machine": "kube-system/m"}));
    assert_eq!(
        server.get(&api.resource(), ObjectKey::new("kube-system", "m")).unwrap()["status"]["nodeRef"],
        Value::Null
    );
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_backs_off_fifteen_times_and_is_then_dropped() {
    let cluster = Cluster::with_pair();
    cluster.0.inject(|request| request.is_write().then_some(Fault::Status(500)));
    let _running = cluster.start().await;
    pass(3600).await;
    let attempts = writes(&cluster.0);
    assert_eq!(gaps(&attempts), DEFAULT_DELAYS);
    assert!(attempts.iter().all(|write| write.path.ends_with("/status")), "the Node must wait for the Machine");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_key_returns_with_the_resync() {
    let cluster = Cluster::with_pair();
    cluster.0.inject(|request| request.is_write().then_some(Fault::Status(500)));
    let _running = Running::start(cluster.manager().resync(Duration::from_secs(300))).await;
    pass(299).await;
    cluster.0.inject(|_| None);
    assert_eq!((writes(&cluster.0).len(), cluster.link()), (16, Value::Null));
    pass(1).await;
    assert_eq!(cluster.link(), "default/m");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_echoes_late_causes_no_second_write() {
    let cluster = Cluster::with_pair();
    cluster.0.delay_watches(Duration::from_secs(20));
    let _running = Running::start(cluster.manager()).await;
    pass(60).await;
    assert_eq!(writes(&cluster.0).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_not_adopted_by_the_machine_that_reuses_its_address() {
    for was_linked in [true, false] {
        let cluster = Cluster::new();
        cluster.add_node("old-node", "test:///old", &["10.0.0.7"]);
        let _running = Running::start(cluster.manager()).await;
        if was_linked {
            cluster.add_machine("old", "test:///old", &["10.0.0.7"]);
            pass(10).await;
            cluster.0.delete(&API.resource(), "old");
        }
        cluster.add_machine("m", "test:///new", &["10.0.0.7"]);
        cluster.change_machine(json!({"spec": {"metadata": {"labels": {"of": "new"}}}})).await;
        pass(10).await;
        cluster.add_node("n", "test:///new", &["10.0.0.7"]);
        pass(10).await;
        assert_eq!([&cluster.machine()["status"]["nodeRef"]["name"], &cluster.link()], ["n", "default/m"]);
        assert_eq!(cluster.0.get(&nodes(), "old-node").unwrap()["metadata"]["labels"], Value::Null);
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_links_nothing_while_a_machine_does_not_decode_but_a_provider_id_does() {
    let cluster = Cluster::with_pair();
    cluster.add_node("by-id", "test:///1", &[]);
    cluster.add_machine("by-id", "test:///1", &[]);
    cluster.0.create(&API.resource(), json!({"metadata": {"name": "odd"}, "status": {"addresses": 5}}));
    let _running = cluster.start().await;
    assert_eq!(cluster.0.get(&nodes(), "by-id").unwrap()["metadata"]["annotations"][LINK], "default/by-id");
    assert_eq!(cluster.link(), Value::Null);
    cluster.0.delete(&API.resource(), "odd");
    settle().await;
    assert_eq!(cluster.link(), "default/m");
}

#[tokio::test(start_paused = true)]
async fn a_cluster_api_machine_is_linked_by_provider_id_alone_and_is_never_written() {
    for (version, node_ref) in [("v1beta1", json!({"kind": "Node", "name": "n"})), ("v1beta2", json!({"name": "n"}))] {
        let cluster = Cluster(MemoryServer::new());
        let machines = Resource::namespaced(&format!("cluster.x-k8s.io/{version}"), "Machine", "machines");
        cluster.0.serve(machines.clone());
        cluster.add_node("n", "test:///1", &["10.0.0.1"]);
        cluster.0.create(&machines, host("of-another-cluster", "", &["10.0.0.1"]));
        let client = cluster.0.client();
        let manager =
            Manager::new(client.clone()).controller(nodelink::NAME, |it| nodelink::run(it, Config::default()));
        let _running = Running::start(manager).await;
        let is_idle = || client.env().render_metrics().contains(r#"kubeloop_controller_idle{controller="nodelink""#);
        assert!(is_idle() && writes(&cluster.0).is_empty());

        let mut machine = host("m", "test:///1", &[]);
        machine["status"]["nodeRef"] = node_ref;
        machine["spec"]["taints"] = json!([taint("of-cluster-api", "")]);
        cluster.0.create(&machines, machine);
        pass(11).await;
        let [link] = &writes(&cluster.0)[..] else { panic!("expected one write") };
        assert_eq!(link.body["metadata"]["annotations"], json!({"kubeloop/machine": "default/m"}));
        assert!(link.body["spec"].is_null() && !is_idle());
    }
}

#[test]
fn the_recorded_fixtures_replay() {
    assert_fixture_replays("nodelink");
    assert_fixture_replays("nodelink-v1alpha1");
    assert_fixture_replays("nodelink-ambiguous");
}

#[test]
fn bad_flags_are_refused() {
    assert_refused(&["--machine-api-version=cluster.x-k8s.io/v1alpha4"], "--machine-api-version");
    assert_refused(&["--machine-namespace=a/b"], "--machine-namespace");
}

#[tokio::test(start_paused = true)]
async fn an_address_does_not_take_a_machine_whose_own_node_may_be_one_that_does_not_decode() {
    let cluster = Cluster::new();
    cluster.add_node("n", "", &["10.0.0.1"]);
    cluster.add_machine("m", "test:///1", &["10.0.0.1"]);
    let its_own = json!({"metadata": {"name": "odd"}, "spec": {"providerID": "test:///1"}, "status": {"addresses": 5}});
    cluster.0.create(&nodes(), its_own);
    let _running = cluster.start().await;
    assert_eq!(cluster.link(), Value::Null);
    cluster.0.delete(&nodes(), "odd");
    settle().await;
    assert_eq!(cluster.link(), "default/m");
}

#[tokio::test(start_paused = true)]
async fn when_an_upgrade_takes_its_machine_api_away_it_goes_on_with_the_next() {
    let cluster = Cluster(MemoryServer::new());
    let [old, new] = [MachineApi::ClusterApiV1Beta1, MachineApi::ClusterApiV1Beta2].map(MachineApi::resource);
    cluster.0.serve(old.clone());
    cluster.add_node("n", "test:///1", &[]);
    let _running = cluster.start().await;

    cluster.0.unserve(&old);
    cluster.0.serve(new.clone());
    cluster.0.create(&new, host("m", "test:///1", &[]));
    pass(60).await;
    assert_eq!(cluster.node()["metadata"]["annotations"]["kubeloop/machine"], "default/m");
    assert_eq!(cluster.0.open_watches().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_not_tied_to_a_new_machine_of_the_same_name() {
    let cluster = Cluster::new();
    cluster.add_node("n", "test:///old", &["10.0.0.1"]);
    cluster.add_machine("m", "test:///old", &["10.0.0.1"]);
    let _running = cluster.start().await;
    cluster.0.delete(&API.resource(), "m");
    pass(5).await;
    cluster.add_machine("m", "", &[]);
    settle().await;
    assert_eq!(cluster.machine()["status"]["nodeRef"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn the_machine_hears_of_a_flip_that_happened_while_nobody_was_running() {
    let cluster = Cluster::with_pair();
    drop(cluster.start().await);
    pass(5).await;
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", cluster.0.now())});
    cluster.change_node(json!({"status": {"conditions": [ready]}})).await;
    cluster.0.take_writes();
    for expected in [1, 0] {
        pass(5).await;
        drop(cluster.start().await);
        assert_eq!(writes(&cluster.0).len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_api_that_comes_back_is_used_at_the_next_look() {
    let cluster = Cluster::new();
    cluster.add_node("n", "", &["10.0.0.1"]);
    let _running = cluster.start().await;
    cluster.0.unserve(&API.resource());
    pass(100).await;
    cluster.0.serve(API.resource());
    cluster.add_machine("m", "", &["10.0.0.1"]);
    pass(10).await;
    assert_eq!(cluster.link(), "default/m");
}

#[tokio::test(start_paused = true)]
async fn with_shards_a_flip_and_its_return_while_the_node_was_anothers_are_noticed() {
    let cluster = Cluster::with_pair();
    let election = kubeloop::manager::LeaderElection::new("default", "lock");
    let manager = Manager::new(cluster.0.client()).sharded_election(election, std::num::NonZeroU8::MIN);
    let _running = Running::start(manager.sharded_controller("c", |it| nodelink::run(it, Config::default()))).await;
    let mut touches = std::collections::BTreeSet::new();
    for since in ["2026-01-01T00:00:00Z", "2026-01-01T00:00:30Z"] {
        pass(30).await;
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": since});
        cluster.change_node(json!({"status": {"conditions": [ready]}})).await;
        touches.insert(cluster.machine()["status"]["lastUpdated"].to_string());
    }
    assert_eq!(touches.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_new_node_is_not_given_to_a_dead_machine_that_had_its_address() {
    for is_terminating in [false, true] {
        let cluster = Cluster::new();
        cluster.add_machine("m", "test:///old", &["10.0.0.7"]);
        cluster.add_node("n", "", &["10.0.0.7"]);
        if is_terminating {
            cluster.change_machine(json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
            cluster.0.delete(&API.resource(), "m");
        } else {
            let waiting = taint("node.cloudprovider.kubernetes.io/uninitialized", "true");
            cluster.change_node(json!({"spec": {"taints": [waiting]}})).await;
        }
        let _running = cluster.start().await;
        assert_eq!(cluster.link(), Value::Null, "{is_terminating}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_into_a_namespace_that_is_not_watched_stays() {
    let (cluster, mut config) = (Cluster::with_pair(), Config::default());
    config.namespace = Some("default".into());
    cluster.0.patch(&nodes(), "n", json!({"metadata": {"annotations": {LINK: "elsewhere/x"}}}));
    let manager = Manager::new(cluster.0.client()).controller(nodelink::NAME, |context| nodelink::run(context, config));
    let _running = Running::start(manager).await;
    assert_eq!(cluster.node()["metadata"]["annotations"][LINK], "elsewhere/x");
    cluster.change_node(json!({"metadata": {"annotations": null}})).await;
    assert_eq!(cluster.node()["metadata"]["annotations"][LINK], "default/m");
}
