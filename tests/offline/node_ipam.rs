//! The range allocator, and what the cloud modes' scenarios share with it.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture};
use kubeloop::{
    client::{Client, Request, Resource, Response, Transport, TransportError},
    controllers::node_ipam::{self, Config},
    k8s_openapi::api::core::v1::Event,
    manager::Manager,
    testing::{Fault, MemoryServer},
};
use serde_json::{Value, json};

use crate::harness::*;

pub struct Cluster {
    pub server: MemoryServer,
    pub client: Client,
    pub config: Config,
}

impl Cluster {
    pub fn new(ranges: &str) -> Self {
        let server = MemoryServer::new();
        Self { client: server.client(), server, config: Config::new(ranges.parse().unwrap()) }
    }

    fn with_prefix(mut self, ipv4: u8) -> Self {
        self.config.node_prefix_ipv4 = ipv4;
        self
    }

    pub fn with_services(mut self, ranges: &str) -> Self {
        self.config.services = Some(ranges.parse().unwrap());
        self
    }

    /// No server stores a range that cannot be read, so this one's replies are changed on the way.
    pub fn showing_as_invalid(mut self, range: &'static str) -> Self {
        self.client = Client::from_transport(Garbling(self.server.clone(), range));
        self
    }

    pub fn manager(&self) -> Manager {
        let config = self.config.clone();
        Manager::new(self.client.clone()).controller(node_ipam::NAME, |context| node_ipam::run(context, config))
    }

    /// With no resync, so that only events can explain what happens.
    pub async fn start(&self) -> Running {
        Running::start(self.manager().resync(Duration::ZERO)).await
    }

    pub fn add(&self, name: &str, ranges: &[&str]) {
        let mut spec = json!({"providerID": format!("gce://p/z/{name}")});
        if !ranges.is_empty() {
            spec["podCIDRs"] = json!(ranges);
        }
        self.server.create(&nodes(), json!({"metadata": {"name": name}, "spec": spec}));
    }

    /// Adds a Node without a range, and returns what it has a moment later.
    pub async fn join(&self, name: &str) -> String {
        self.add(name, &[]);
        settle().await;
        self.ranges(name)
    }

    pub async fn delete(&self, name: &str) {
        self.server.delete(&nodes(), name);
        settle().await;
    }

    pub fn node(&self, name: &str) -> Value {
        self.server.get(&nodes(), name).unwrap()
    }

    pub fn ranges(&self, name: &str) -> String {
        let node = self.node(name);
        let ranges = node["spec"]["podCIDRs"].as_array().into_iter().flatten();
        ranges.map(|range| range.as_str().unwrap()).collect::<Vec<_>>().join(",")
    }

    /// Spoils every write whose path ends like this.
    pub fn spoil(&self, ending: &'static str, fault: Fault) {
        self.server.inject(move |it| (it.is_write() && it.bare_path().ends_with(ending)).then_some(fault));
    }

    pub fn heal(&self) {
        self.server.inject(|_| None);
    }

    /// The value of the first series whose name goes on like this.
    pub fn metric(&self, name: &str) -> String {
        let (page, name) = (self.client.env().render_metrics(), format!("node_ipam_controller_cidrset_{name}"));
        page.lines().find(|line| line.starts_with(&name)).expect(&page).rsplit(' ').next().unwrap().to_owned()
    }

    pub fn blocks_in_use(&self) -> u32 {
        let count = |name| self.metric(name).parse::<u32>().unwrap();
        count("cidrs_allocations_total") - count("cidrs_releases_total")
    }

    /// The only Event must come from `component`, and refer in full to the Node `name`.
    pub fn assert_event_is_about(&self, name: &str, component: &str) {
        let [event] = &self.server.list(&Resource::of::<Event>())[..] else { panic!("expected one event") };
        let about = ["apiVersion", "kind", "name", "uid"].map(|field| &event["involvedObject"][field]);
        assert_eq!(json!(about), json!(["v1", "Node", name, self.node(name)["metadata"]["uid"]]));
        assert_eq!(event["source"]["component"], component);
    }
}

struct Garbling(MemoryServer, &'static str);

impl Transport for Garbling {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let range = self.1;
        let garble = move |mut response: Response| {
            let chunks = response.body.map_ok(move |it| String::from_utf8_lossy(&it).replace(range, "invalid").into());
            response.body = chunks.boxed();
            response
        };
        self.0.send(request).map(move |outcome| outcome.map(garble)).boxed()
    }

    fn json_only(&self) -> bool {
        true
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_node_gets_a_block_of_each_family_in_flag_order_in_one_write() {
    let cluster = Cluster::new("fd00::/48,10.0.0.0/16");
    cluster.add("a", &[]);
    let version = cluster.node("a")["metadata"]["resourceVersion"].clone();
    let running = Running::start(cluster.manager()).await;
    let [write] = &writes(&cluster.server)[..] else { panic!("expected one write") };
    let spec = json!({"podCIDR": "fd00::/64", "podCIDRs": ["fd00::/64", "10.0.0.0/24"]});
    assert_eq!(write.body, json!({"metadata": {"resourceVersion": version}, "spec": spec}));

    pass(600).await;
    running.stop().await.unwrap();
    let _restarted = cluster.start().await;
    assert_eq!(cluster.server.take_writes(), []);
    assert_eq!(cluster.join("b").await, "fd00:0:0:1::/64,10.0.1.0/24");
}

#[tokio::test(start_paused = true)]
async fn the_service_range_and_the_blocks_of_existing_nodes_are_passed_over() {
    for (services, taken, expected) in [
        ("10.0.0.0/8", &[][..], "127.123.234.0/30"),
        ("127.123.234.0/26", &[], "127.123.234.64/30"),
        ("fd00::/108,127.123.234.0/26", &[64, 68, 72, 80], "127.123.234.76/30"),
    ] {
        let cluster = Cluster::new("127.123.234.0/24").with_prefix(30).with_services(services);
        cluster.add("a-sorts-first", &[]);
        for last in taken {
            cluster.add(&format!("old-{last}"), &[&format!("127.123.234.{last}/30")]);
        }
        let _running = cluster.start().await;
        assert_eq!(cluster.ranges("a-sorts-first"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_finds_no_block_is_told_so_and_gets_the_next_that_is_freed() {
    let cluster = Cluster::new("127.123.234.0/28").with_prefix(30);
    for last in [0, 4, 8, 12] {
        cluster.add(&format!("old-{last}"), &[&format!("127.123.234.{last}/30")]);
    }
    let _running = cluster.start().await;
    cluster.add("new", &[]);
    pass(3600).await;
    assert_eq!(writes(&cluster.server), []);
    assert_eq!(events(&cluster.server), ["Normal CIDRNotAvailable"]);
    cluster.assert_event_is_about("new", "cidrAllocator");
    cluster.delete("old-4").await;
    assert_eq!(cluster.ranges("new"), "127.123.234.4/30");
}

#[tokio::test(start_paused = true)]
async fn the_start_fails_before_any_write_if_nodes_have_ranges_and_none_fits() {
    let dual = "10.10.0.0/16,a00::/8";
    for (clusters, ranges, problem) in [
        ("10.10.0.0/16", &["10.10.0.1/24"][..], None),
        ("10.10.0.0/16", &["172.10.0.1/24"], Some("172.10.0.0/24 is outside the cluster range 10.10.0.0/16")),
        ("10.10.0.0/16", &["10.10.9.0/24"], Some("\"invalid\" is not a CIDR")),
        (dual, &["10.10.0.0/24", "a00::/86"], None),
        (dual, &["10.10.0.0/24"], None),
        (dual, &["10.10.0.0/24", "cdd::/86"], Some("cdd::/86 is outside")),
        (dual, &["a00::/86", "10.10.0.0/24"], Some("a00::/86 is outside")),
    ] {
        let mut cluster = Cluster::new(clusters).showing_as_invalid("10.10.9.0/24");
        cluster.config.node_prefix_ipv6 = 24;
        cluster.add("new", &[]);
        cluster.add("old", ranges);
        let running = cluster.start().await;
        pass(5).await;
        assert_eq!(writes(&cluster.server).len(), usize::from(problem.is_none()), "{ranges:?}");
        if let Some(problem) = problem {
            let failure = running.failure().await.to_string();
            assert!(failure.contains(&format!("Node old: {problem}")), "{failure}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_start_a_node_that_does_not_fit_fails_alone_with_an_event() {
    for ranges in [&["10.9.0.0/24"][..], &["10.1.1.0/24", "a00::/86"]] {
        let cluster = Cluster::new("10.1.0.0/16");
        cluster.add("fits", &["10.1.0.0/24"]);
        cluster.add("odd", ranges);
        let running = cluster.start().await;
        let given = cluster.join("new").await;
        assert!(!running.has_ended() && !given.is_empty() && !ranges.contains(&given.as_str()), "{ranges:?}");
        assert_eq!(events(&cluster.server), ["Warning CIDROutsideClusterRange"]);
        cluster.assert_event_is_about("odd", "cidrAllocator");
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_start_a_node_that_does_not_fit_fails_alone_and_keeps_what_it_has() {
    let cluster = Cluster::new("10.0.0.0/16");
    let _running = cluster.start().await;
    cluster.add("odd", &["fd00::/64", "10.0.0.0/24"]);
    settle().await;
    assert_eq!(cluster.join("a").await, "10.0.1.0/24");
    assert!(cluster.client.env().render_metrics().contains("dropped_keys_total{name=\"cidrallocator_node\"} 1"));
}

#[tokio::test(start_paused = true)]
async fn a_terminating_node_gets_no_block_and_keeps_its_own_until_it_is_gone() {
    let cluster = Cluster::new("10.0.0.0/24");
    for (name, ranges) in [("bare", &[][..]), ("old", &["10.0.0.0/24"])] {
        cluster.add(name, ranges);
        cluster.server.patch(&nodes(), name, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        cluster.delete(name).await;
    }
    let _running = cluster.start().await;
    assert!(events(&cluster.server).is_empty());
    assert_eq!(cluster.join("new").await, "");
    cluster.server.patch(&nodes(), "old", json!({"metadata": {"finalizers": null}}));
    settle().await;
    assert_eq!([cluster.ranges("bare"), cluster.ranges("new")], ["", "10.0.0.0/24"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cached_but_not_yet_synced_keeps_its_range() {
    for (range, next) in [("10.0.0.0/24", 1), ("10.0.0.128/25", 1), ("10.0.0.0/22", 4)] {
        let cluster = Cluster::new("10.0.0.0/16");
        let _running = cluster.start().await;
        cluster.add("first-in-the-queue", &[]);
        cluster.add("second", &[range]);
        settle().await;
        assert_eq!(cluster.ranges("first-in-the-queue"), format!("10.0.{next}.0/24"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_frees_no_block_that_another_node_or_the_service_range_touches() {
    let cluster = Cluster::new("10.0.0.0/22").with_services("10.0.0.128/25");
    cluster.add("wide", &["10.0.0.0/22"]);
    cluster.add("half", &["10.0.1.0/25"]);
    cluster.add("other-half", &["10.0.1.128/25"]);
    cluster.add("twin", &["10.0.2.0/24"]);
    cluster.add("other-twin", &["10.0.2.0/24"]);
    let _running = cluster.start().await;
    for (name, left) in [("other-twin", 4), ("wide", 3), ("half", 3), ("other-half", 2), ("twin", 1)] {
        cluster.delete(name).await;
        assert_eq!(cluster.blocks_in_use(), left, "after {name}");
    }
    assert_eq!(cluster.join("new").await, "10.0.1.0/24");
}

#[tokio::test(start_paused = true)]
async fn deletions_that_only_a_relist_shows_free_their_blocks_even_if_the_name_is_back() {
    let cluster = Cluster::new("10.0.0.0/16");
    let _running = cluster.start().await;
    for name in ["vanished", "bare-again", "same-again"] {
        cluster.join(name).await;
    }
    cluster.server.close_watches();
    for name in ["vanished", "bare-again", "same-again"] {
        cluster.server.delete(&nodes(), name);
    }
    cluster.add("bare-again", &[]);
    cluster.add("same-again", &["10.0.2.0/24"]);
    cluster.server.compact();
    pass(60).await;
    assert_eq!((cluster.ranges("bare-again"), cluster.blocks_in_use()), ("10.0.3.0/24".into(), 2));
    cluster.delete("same-again").await;
    assert_eq!(cluster.blocks_in_use(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_full_second_family_costs_no_block_of_the_first() {
    let cluster = Cluster::new("10.0.0.0/16,fd00::/64");
    let _running = cluster.start().await;
    cluster.join("a").await;
    cluster.join("b").await;
    pass(60).await;
    assert_eq!(cluster.metric(r#"cidrs_allocations_total{clusterCIDR="10.0.0.0/16"}"#), "1");
    cluster.delete("a").await;
    assert_eq!(cluster.ranges("b"), "10.0.1.0/24,fd00::/64");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_replaced_during_the_write_neither_gets_nor_keeps_the_block() {
    let cluster = Cluster::new("10.0.0.0/16");
    let _running = cluster.start().await;
    cluster.spoil("", Fault::Delay(Duration::from_secs(1)));
    for name in ["gone", "replaced"] {
        cluster.join(name).await;
        cluster.delete(name).await;
    }
    cluster.add("replaced", &[]);
    pass(10).await;
    assert_eq!((cluster.ranges("replaced"), cluster.blocks_in_use()), ("10.0.2.0/24".into(), 1));
    assert!(events(&cluster.server).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_block_whose_reply_was_lost_goes_to_nobody_else_while_the_cache_lags() {
    let cluster = Cluster::new("10.0.0.0/24");
    cluster.add("a", &[]);
    cluster.add("b", &[]);
    cluster.server.delay_watches(Duration::from_secs(600));
    cluster.spoil("/a", Fault::LoseReply);
    let _running = cluster.start().await;
    pass(1200).await;
    assert_eq!([cluster.ranges("a"), cluster.ranges("b")], ["10.0.0.0/24", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_cache_causes_no_second_block_and_no_false_alarm() {
    let cluster = Cluster::new("10.0.0.0/16");
    cluster.add("a", &[]);
    cluster.server.delay_watches(Duration::from_secs(20));
    let mut first = Some(Fault::LoseReply);
    cluster.server.inject(move |request| first.take_if(|_| request.is_write()));
    let _running = cluster.start().await;
    pass(60).await;
    assert_eq!((cluster.ranges("a"), cluster.metric("cidrs_allocations")), ("10.0.0.0/24".into(), "1".into()));
    assert!(events(&cluster.server).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pending_block_is_given_up_when_either_node_turns_up_with_a_range_from_elsewhere() {
    let cluster = Cluster::new("10.0.0.0/16");
    let _running = cluster.start().await;
    cluster.spoil("", Fault::Status(500));
    cluster.join("a").await;
    cluster.join("b").await;
    cluster.add("intruder", &["10.0.0.0/24"]);
    cluster.server.patch(&nodes(), "b", json!({"spec": {"podCIDR": "10.0.9.0/24"}}));
    cluster.heal();
    pass(1).await;
    assert_eq!((cluster.ranges("a"), cluster.blocks_in_use()), ("10.0.2.0/24".into(), 3));
}

#[tokio::test(start_paused = true)]
async fn a_failing_write_is_tried_thrice_in_each_of_sixteen_syncs_with_one_block() {
    let cluster = Cluster::new("10.0.0.0/16");
    cluster.add("a", &[]);
    cluster.spoil("/a", Fault::Status(500));
    let _running = cluster.start().await;
    pass(3600).await;
    let attempts = writes(&cluster.server);
    let expected: Vec<_> = DEFAULT_DELAYS.into_iter().flat_map(|delay| [0, 0, delay]).chain([0, 0]).collect();
    assert_eq!(gaps(&attempts), expected);
    assert!(attempts.iter().all(|write| write.body["spec"]["podCIDR"] == "10.0.0.0/24"));
    assert_eq!(events(&cluster.server), ["Normal CIDRAssignmentFailed"]);
    assert_eq!(cluster.blocks_in_use(), 1);
    cluster.delete("a").await;
    assert_eq!(cluster.blocks_in_use(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_node_returns_with_the_resync_and_finds_its_block_kept() {
    let cluster = Cluster::new("10.0.0.0/16");
    cluster.add("a", &[]);
    cluster.spoil("/a", Fault::Status(500));
    let _running = Running::start(cluster.manager()).await;
    pass(299).await;
    cluster.heal();
    assert_eq!([cluster.join("b").await, cluster.ranges("a")], ["10.0.1.0/24", ""]);
    pass(1).await;
    assert_eq!(cluster.ranges("a"), "10.0.0.0/24");
}

#[tokio::test(start_paused = true)]
async fn metrics_count_blocks_and_how_many_a_search_passed_over() {
    let cluster = Cluster::new("10.0.0.0/21").with_services("10.0.0.0/23");
    cluster.add("old", &["10.0.2.0/24"]);
    let _running = cluster.start().await;
    cluster.join("a").await;
    cluster.join("b").await;
    cluster.delete("old").await;
    for (series, value) in [
        (r#"cidrs_allocations_total{clusterCIDR="10.0.0.0/21"}"#, "5"),
        ("cidrs_releases_total", "1"),
        ("usage_cidrs", "0.5"),
        ("allocation_tries_per_request_sum", "3.0"),
        (r#"allocation_tries_per_request_bucket{le="1.0""#, "1"),
        (r#"allocation_tries_per_request_bucket{le="625.0""#, "2"),
    ] {
        assert_eq!(cluster.metric(series), value, "{series}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_does_not_decode_still_holds_its_range() {
    let unreadable = json!({"metadata": {"name": "odd"}, "spec": {"podCIDRs": ["10.0.0.0/24"], "providerID": 5}});
    let odd_conditions =
        json!({"metadata": {"name": "odd"}, "spec": {"podCIDRs": ["10.0.0.0/24"]}, "status": {"conditions": 5}});
    for (odd, while_it_is_there) in [(odd_conditions, "10.0.1.0/24"), (unreadable, "")] {
        let cluster = Cluster::new("10.0.0.0/16");
        cluster.server.create(&nodes(), odd);
        let running = cluster.start().await;
        assert_eq!(cluster.join("new").await, while_it_is_there);
        cluster.delete("odd").await;
        assert!(!cluster.ranges("new").is_empty() && !running.has_ended());
    }
}

#[tokio::test(start_paused = true)]
async fn as_many_waiting_nodes_are_served_as_blocks_are_freed() {
    let cluster = Cluster::new("10.0.0.0/22");
    cluster.add("wide", &["10.0.0.0/22"]);
    let _running = cluster.start().await;
    let waiting = ["a", "b", "c", "d", "e"];
    waiting.iter().for_each(|name| cluster.add(name, &[]));
    pass(3600).await;
    cluster.delete("wide").await;
    assert_eq!(waiting.iter().filter(|name| !cluster.ranges(name).is_empty()).count(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_number_of_blocks_is_a_series_under_kube_controller_managers_name() {
    let cluster = Cluster::new("10.0.0.0/16");
    let _running = cluster.start().await;
    let page = cluster.client.env().render_metrics();
    assert!(page.contains(r#"node_ipam_controller_cirdset_max_cidrs{clusterCIDR="10.0.0.0/16"} 256"#), "{page}");
}

#[test]
fn more_than_sixteen_million_blocks_are_refused() {
    assert_refused(&["--allocate-node-cidrs", "--cluster-cidr=0.0.0.0/0", "--node-cidr-mask-size=32"], "by 24 at most");
}

#[test]
fn the_recorded_fixtures_replay() {
    assert_fixture_replays("node-ipam");
    assert_fixture_replays("node-ipam-from-cluster");
    assert_fixture_replays("node-ipam-from-cloud");
}

#[test]
fn bad_configuration_is_refused_with_the_flag_and_the_cause() {
    assert_refused(&["--controllers=node-ipam"], "--allocate-node-cidrs: node-ipam needs it");
    assert_refused(&["--allocate-node-cidrs"], "--cluster-cidr: node-ipam needs it");
    for (ranges, more, expected) in [
        ("10.0.0.0", "", "--cluster-cidr <CIDR[,CIDR]>': \"10.0.0.0\" is not a CIDR"),
        ("10.0.0.0/16,10.1.0.0/16", "", "two of different IP families"),
        ("10.0.0.0/16", "--service-cluster-ip-range=x", "--service-cluster-ip-range <CIDR[,CIDR]>': \"x\" is not"),
        ("10.0.0.0/26", "", "--node-cidr-mask-size-ipv4: 10.0.0.0/26 cannot be divided into /24 blocks"),
        ("10.0.0.0/16", "--node-cidr-mask-size=33", "--node-cidr-mask-size: 10.0.0.0/16 cannot be divided into /33"),
        ("10.0.0.0/16, FD00::/32", "", "--node-cidr-mask-size-ipv6: fd00::/32 is too big for /64 blocks"),
        ("10.0.0.0/16,fd00::/48", "--node-cidr-mask-size=24", "--node-cidr-mask-size: with two ranges"),
        ("10.0.0.0/16", "--node-cidr-mask-size=24 --node-cidr-mask-size-ipv4=24", "cannot be combined"),
        ("10.0.0.0/16", "--node-cidr-mask-size-ipv6=64", "-ipv6: --cluster-cidr has no IPv6 range"),
        ("fd00::/48", "--node-cidr-mask-size-ipv4=24", "-ipv4: --cluster-cidr has no IPv4 range"),
        ("10.0.0.0/16", "--cidr-allocator-type=CloudAllocator", "there is no \"CloudAllocator\""),
        ("10.0.0.0/16", "--gce-project=a/b", "--gce-project"),
        ("10.0.0.0/16", "--gce-endpoint=nonsense", "--gce-endpoint: it is no URL"),
        ("10.0.0.0/16", "--gce-endpoint=ftp://127.0.0.1:1", "--gce-endpoint: the token is sent to it"),
        ("10.0.0.0/16", "--gce-endpoint=http://me:secret@127.0.0.1:1", "--gce-endpoint: it may hold no user"),
    ] {
        let ranges = format!("--cluster-cidr={ranges}");
        let flags = ["--allocate-node-cidrs", &ranges].into_iter().chain(more.split_whitespace());
        assert_refused(&flags.collect::<Vec<_>>(), expected);
    }
}
