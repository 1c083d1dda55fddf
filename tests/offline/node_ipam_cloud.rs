//! node-ipam's cloud modes, on the fake Compute Engine.

use std::{collections::BTreeSet, ops::Deref, time::Duration};

use kubeloop::{
    controllers::node_ipam::{
        Allocator::{self, FromCloud, FromCluster},
        CLOUD,
    },
    testing::{Fault, LoggedRequest},
};
use serde_json::{Value, json};

use crate::{compute::Compute, harness::*, node_ipam::Cluster};

const RANGE: &str = "patch range";
const ALIAS: &str = "add alias";
const CONDITION: &str = "patch condition";
const INVALID_MODE: &str = "Warning CloudCIDRAllocatorInvalidMode";
const FAILED: &str = "Warning CloudCIDRAllocatorFailed";
const DELAYS: [u128; 15] =
    [250, 500, 1000, 2000, 4000, 8000, 10000, 10000, 10000, 10000, 10000, 10000, 10000, 10000, 10000];

struct Cloud {
    cluster: Cluster,
    compute: Compute,
}

impl Deref for Cloud {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn id(name: &str) -> String {
    format!("gce://p/z/{name}")
}

impl Cloud {
    fn new(mode: Allocator) -> Self {
        Self::on(Cluster::new("10.1.0.0/16"), mode)
    }

    fn on(mut cluster: Cluster, mode: Allocator) -> Self {
        let compute = Compute::new("10.0.0.0/8").with_secondary_range("pods", "10.1.0.0/16");
        cluster.server.serve_backend(CLOUD, compute.clone());
        cluster.config.allocator = mode;
        Self { cluster, compute }
    }

    /// A Node and its instance.
    fn add_pair(&self, name: &str, ranges: &[&str], aliases: &[&str]) {
        self.compute.add_instance(&id(name), aliases);
        self.add(name, ranges);
    }

    /// Adds a bare Node and instance, and returns the Node's range once there was time for everything.
    async fn join_pair(&self, name: &str) -> String {
        self.add_pair(name, &[], &[]);
        pass(2).await;
        self.ranges(name)
    }

    fn steps(&self) -> Vec<&'static str> {
        let step = |write: &LoggedRequest| match write.backend {
            Some(_) => write.path.contains("/updateNetworkInterface").then_some(ALIAS),
            None => Some(if write.path.ends_with("/status") { CONDITION } else { RANGE }),
        };
        writes(&self.server).iter().filter_map(step).collect()
    }

    fn calls(&self, method: &str) -> Vec<LoggedRequest> {
        self.server.requests().into_iter().filter(|it| it.backend.is_some() && it.method == method).collect()
    }

    fn has_failed(&self) -> bool {
        !self.client.env().render_metrics().contains(r#"{name="cidrallocator_node",result="error"} 0"#)
    }

    fn network_unavailable(&self, name: &str) -> Value {
        self.node(name)["status"]["conditions"][0]["status"].clone()
    }
}

#[tokio::test(start_paused = true)]
async fn each_pairing_of_range_and_alias_has_its_outcome_in_each_mode() {
    let (none, one, mismatch) = (&[][..], &["10.1.1.0/24"][..], &["Warning CloudCIDRAllocatorMismatch"][..]);
    // The mode, the Node's range and the alias; then the writes, the events, whether it fails, and the range after.
    for (mode, ranges, aliases, steps, warnings, fails, after) in [
        (FromCluster, none, none, &[ALIAS, RANGE, CONDITION][..], none, false, "10.1.0.0/24"),
        (FromCluster, none, one, &[RANGE, CONDITION], none, false, one[0]),
        (FromCluster, none, &["10.1.2.3/16"][..], none, &[INVALID_MODE][..], true, ""),
        (FromCluster, one, none, &[ALIAS, CONDITION], none, false, one[0]),
        (FromCluster, one, one, &[CONDITION], none, false, one[0]),
        (FromCluster, one, &["192.168.0.0/24"], none, mismatch, false, one[0]),
        (FromCluster, &["10.2.0.0/24"], none, none, &["Warning CIDROutsideClusterRange"], true, "10.2.0.0/24"),
        (FromCloud, none, none, none, &[INVALID_MODE], true, ""),
        (FromCloud, none, &["10.1.2.3/16"], &[RANGE, CONDITION], none, false, "10.1.0.0/16"),
        (FromCloud, none, &["10.2.0.0/24"], none, &["Warning CIDROutsideClusterRange"], true, ""),
        (FromCloud, none, &["192.168.0.5/32", "10.1.1.0/24"], &[RANGE, CONDITION], none, false, one[0]),
        (FromCloud, none, &["192.168.0.5", "10.1.1.0/24"], &[RANGE, CONDITION], none, false, one[0]),
        (FromCloud, none, &["nonsense"], none, &[FAILED], true, ""),
        (FromCloud, one, none, none, &[INVALID_MODE], true, one[0]),
        (FromCloud, one, one, &[CONDITION], none, false, one[0]),
        (FromCloud, one, &["10.1.7.0/24", "10.1.1.0/24"], &[CONDITION], none, false, one[0]),
        (FromCloud, one, &["192.168.0.0/24"], none, mismatch, false, one[0]),
    ] {
        let (cloud, case) = (Cloud::new(mode), format!("{mode:?} {ranges:?} {aliases:?}"));
        cloud.add_pair("a", ranges, aliases);
        let _running = Running::start(cloud.manager()).await;
        pass(70).await;
        assert_eq!((&cloud.steps()[..], cloud.has_failed(), &*cloud.ranges("a")), (steps, fails, after), "{case}");
        assert_eq!(events(&cloud.server), warnings, "{case}");
        if !warnings.is_empty() {
            cloud.assert_event_is_about("a", "cloudCIDRAllocator");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_writes_keep_other_aliases_and_conditions_and_pay_no_heed_to_other_ranges() {
    let mut cloud = Cloud::new(FromCluster);
    cloud.cluster.config.secondary_range_name = Some("pods".into());
    let other = json!({"ipCidrRange": "10.9.0.0/28"});
    cloud.compute.add_instance_with(&id("a"), [json!({"aliasIpRanges": [other], "ipv6Address": "fd00::1"}), json!({})]);
    cloud.add("a", &[]);
    cloud.server.patch(&nodes(), "a", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
    let version = cloud.node("a")["metadata"]["resourceVersion"].clone();
    let _running = cloud.start().await;
    pass(2).await;

    let [alias, wait, range, _] = &writes(&cloud.server)[..] else { panic!("expected four writes") };
    assert_eq!(range.body, json!({"metadata": {"resourceVersion": version}, "spec": {"podCIDR": "10.1.0.0/24"}}));
    let update = "/projects/p/zones/z/instances/a/updateNetworkInterface?networkInterface=nic0&requestId=";
    assert!(alias.path.starts_with(update), "{alias}");
    let aliases = json!([other, {"ipCidrRange": "10.1.0.0/24", "subnetworkRangeName": "pods"}]);
    assert_eq!(alias.body, json!({"name": "nic0", "fingerprint": "000000000001", "aliasIpRanges": aliases}));
    assert!(wait.path.starts_with("/projects/p/zones/z/operations/operation-0/wait?"), "{wait}");

    let conditions = cloud.node("a")["status"]["conditions"].as_array().unwrap().clone();
    let ours = conditions.iter().find(|condition| condition["type"] == "NetworkUnavailable").unwrap();
    let fields = ["status", "reason", "lastTransitionTime", "lastHeartbeatTime"].map(|field| &ours[field]);
    assert_eq!(fields, ["False", "RouteCreated", "2026-01-01T00:00:01Z", "2026-01-01T00:00:01Z"]);
    assert_eq!(conditions.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_cluster_takes_the_interfaces_address() {
    let cloud = Cloud::on(Cluster::new("2001:2d00::/48,10.1.0.0/16"), FromCloud);
    let interface = json!({"aliasIpRanges": [{"ipCidrRange": "10.1.1.0/24"}], "ipv6Address": "2001:2d00::1:0:0"});
    cloud.compute.add_instance_with(&id("a"), [interface]);
    let _running = cloud.start().await;
    assert_eq!(cloud.join("a").await, "2001:2d00::1:0:0/112");
}

#[tokio::test(start_paused = true)]
async fn a_node_without_a_usable_instance_fails_with_an_event_and_takes_no_block() {
    let cloud = Cloud::new(FromCluster);
    cloud.server.create(&nodes(), json!({"metadata": {"name": "no-id"}}));
    cloud.add("no-instance", &[]);
    let _running = cloud.start().await;
    pass(200).await;
    assert_eq!((cloud.calls("GET").len(), cloud.has_failed()), (16, true));
    assert_eq!((writes(&cloud.server), cloud.blocks_in_use()), (vec![], 0));
    assert_eq!(events(&cloud.server), [FAILED; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_configured_project_replaces_that_of_the_provider_id() {
    let mut cloud = Cloud::new(FromCloud);
    cloud.cluster.config.project = Some("other".into());
    cloud.compute.add_instance("gce://other/z/a", &["10.1.5.0/24"]);
    let _running = cloud.start().await;
    assert_eq!(cloud.join("a.c.p.internal").await, "10.1.5.0/24");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_cannot_take_an_alias_costs_one_block_and_exhaustion_is_reported() {
    let cloud = Cloud::on(Cluster::new("10.1.0.0/23"), FromCluster);
    cloud.compute.add_instance_with(&id("no-interface"), []);
    cloud.add("no-interface", &[]);
    let _running = Running::start(cloud.manager()).await;
    pass(600).await;
    assert_eq!([cloud.join_pair("b").await, cloud.join_pair("c").await], ["10.1.1.0/24", ""]);
    assert_eq!((cloud.ranges("no-interface"), cloud.network_unavailable("no-interface")), (String::new(), Value::Null));
    assert_eq!(events(&cloud.server), ["Normal CIDRNotAvailable", FAILED]);
}

#[tokio::test(start_paused = true)]
async fn a_range_that_the_cloud_refuses_is_never_written_to_the_node() {
    let mut cloud = Cloud::on(Cluster::new("10.2.0.0/16"), FromCluster);
    cloud.cluster.config.secondary_range_name = Some("pods".into());
    let _running = cloud.start().await;
    cloud.join_pair("a").await;
    pass(300).await;
    assert_eq!((cloud.ranges("a"), cloud.blocks_in_use()), (String::new(), 0));
    assert!(events(&cloud.server).contains(&FAILED.to_owned()));
}

#[tokio::test(start_paused = true)]
async fn many_nodes_are_read_at_twenty_a_second() {
    let cloud = Cloud::on(Cluster::new("10.0.0.0/8"), FromCloud);
    for n in 0..400 {
        let range = format!("10.{}.{}.0/24", n / 256, n % 256);
        cloud.add_pair(&format!("n{n}"), &[&range], &[&range]);
    }
    let _running = cloud.start().await;
    pass(10).await;
    assert_eq!(cloud.calls("GET").len(), 100 + 20 * 10);
}

#[tokio::test(start_paused = true)]
async fn all_calls_pause_for_longer_and_longer_while_the_cloud_says_that_they_are_too_many() {
    let cloud = Cloud::new(FromCluster);
    cloud.compute.set_over_quota(true);
    (0..10).for_each(|n| cloud.add_pair(&format!("n{n}"), &[], &[]));
    let _running = cloud.start().await;
    pass(190).await;
    let seconds = BTreeSet::from_iter(cloud.calls("GET").iter().map(|call| call.at.as_secs()));
    assert_eq!(Vec::from_iter(seconds), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
    cloud.compute.set_over_quota(false);
    pass(65).await;
    assert!((0..10).all(|n| !cloud.ranges(&format!("n{n}")).is_empty()));
}

#[tokio::test(start_paused = true)]
async fn whichever_write_fails_and_however_a_retry_or_a_restart_finishes_the_job() {
    for ending in ["/nodes/a", "/updateNetworkInterface", "/wait", "/status"] {
        for (fault, crash) in [(Fault::Status(500), false), (Fault::LoseReply, false), (Fault::Hang, true)] {
            let cloud = Cloud::new(FromCluster);
            cloud.spoil(ending, fault);
            let mut running = cloud.start().await;
            cloud.join_pair("a").await;
            cloud.heal();
            if crash {
                drop(running);
                running = cloud.start().await;
            }
            pass(20).await;
            assert_eq!(cloud.join_pair("b").await, "10.1.1.0/24", "{ending} {fault:?}");
            assert_eq!(cloud.compute.aliases(&id("a")), ["10.1.0.0/24"], "{ending} {fault:?}");
            assert_eq!((cloud.ranges("a"), cloud.network_unavailable("a")), ("10.1.0.0/24".into(), json!("False")));
            let only_says_so = events(&cloud.server).iter().all(|event| event == FAILED);
            assert!(only_says_so && !running.has_ended(), "{ending} {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_fingerprint_is_read_again_and_a_block_that_the_cloud_refuses_is_passed_over() {
    let cloud = Cloud::new(FromCluster);
    cloud.compute.add_instance(&id("no-node"), &["10.1.0.0/24"]);
    cloud.compute.race_next_update();
    let _running = cloud.start().await;
    cloud.join_pair("a").await;
    assert_eq!(cloud.calls("PATCH").iter().take(2).map(|it| it.status.unwrap()).collect::<Vec<_>>(), [412, 200]);
    pass(10).await;
    assert_eq!((cloud.ranges("a"), cloud.network_unavailable("a")), ("10.1.1.0/24".into(), json!("False")));
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_appears_just_before_ours_is_added_stays_the_only_one() {
    let cloud = Cloud::new(FromCluster);
    let _running = cloud.start().await;
    let (compute, mut reads) = (cloud.compute.clone(), 0);
    cloud.server.inject(move |request| {
        reads += usize::from(request.backend.is_some());
        if reads == 2 {
            compute.add_instance(&id("a"), &["10.1.7.0/24"]);
        }
        None
    });
    assert_eq!(cloud.join_pair("a").await, "10.1.7.0/24");
    assert_eq!((cloud.compute.aliases(&id("a")), cloud.blocks_in_use()), (vec!["10.1.7.0/24".to_owned()], 1));
}

#[tokio::test(start_paused = true)]
async fn ranges_and_aliases_that_arrive_after_the_start_are_not_given_away() {
    let cloud = Cloud::new(FromCluster);
    let _running = cloud.start().await;
    cloud.add_pair("in-step", &["10.1.0.0/24"], &["10.1.0.0/24"]);
    cloud.add_pair("mismatched", &["10.1.1.0/24"], &["10.9.0.0/24"]);
    cloud.add_pair("alias-only", &[], &["10.1.2.0/24"]);
    settle().await;
    assert_eq!(cloud.blocks_in_use(), 3);
    assert_eq!(cloud.join_pair("new").await, "10.1.3.0/24");
}

#[tokio::test(start_paused = true)]
async fn an_alias_is_not_copied_while_it_overlaps_another_nodes_range() {
    for (first, second) in
        [("10.1.0.0/24", "10.1.0.0/24"), ("10.1.0.0/22", "10.1.1.0/25"), ("10.1.1.0/25", "10.1.0.0/22")]
    {
        let cloud = Cloud::new(FromCloud);
        cloud.add_pair("a", &[], &[first]);
        cloud.add_pair("b", &[], &[second]);
        cloud.spoil("/nodes/a", Fault::Delay(Duration::from_secs(1)));
        let _running = cloud.start().await;
        pass(5).await;
        assert_eq!([cloud.ranges("a"), cloud.ranges("b")], [first, ""]);
        assert_eq!(events(&cloud.server), ["Warning CloudCIDRAllocatorOverlap"]);
        cloud.delete("a").await;
        pass(10).await;
        assert_eq!(cloud.ranges("b"), second);
    }
}

#[tokio::test(start_paused = true)]
async fn an_alias_in_the_service_range_is_not_copied() {
    let cloud = Cloud::on(Cluster::new("10.0.0.0/8").with_services("10.96.0.0/16"), FromCloud);
    cloud.add_pair("a", &[], &["10.96.0.0/24"]);
    let _running = cloud.start().await;
    assert_eq!(
        (cloud.ranges("a"), events(&cloud.server)),
        (String::new(), vec!["Warning CloudCIDRAllocatorOverlap".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn two_aliases_may_share_a_block_if_they_do_not_overlap() {
    let cloud = Cloud::new(FromCloud);
    cloud.add_pair("a", &[], &["10.1.0.0/25"]);
    cloud.add_pair("b", &[], &["10.1.0.128/25"]);
    let _running = cloud.start().await;
    assert_eq!([cloud.ranges("a"), cloud.ranges("b")], ["10.1.0.0/25", "10.1.0.128/25"]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_frees_the_block_or_warns_and_ends_all_calls() {
    let cloud = Cloud::on(Cluster::new("10.1.0.0/16").showing_as_invalid("10.1.9.0/24"), FromCluster);
    cloud.add_pair("held", &["10.1.1.0/24"], &["10.1.1.0/24"]);
    cloud.add("bare", &[]);
    cloud.add_pair("unreadable", &["10.1.9.0/24"], &[]);
    let _running = Running::start(cloud.manager()).await;
    assert_eq!((cloud.blocks_in_use(), events(&cloud.server)), (1, vec![FAILED.to_owned()]));
    let calls = cloud.calls("GET").len();
    for name in ["held", "bare", "unreadable"] {
        cloud.delete(name).await;
    }
    pass(600).await;
    assert_eq!((cloud.blocks_in_use(), cloud.calls("GET").len()), (0, calls));
    assert_eq!(events(&cloud.server), [FAILED, "Warning CloudCIDRAllocatorInvalidPodCIDR"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_operation_holds_up_neither_other_nodes_nor_a_stop_for_long() {
    let cloud = Cloud::new(FromCluster);
    let running = Running::start(cloud.manager()).await;
    cloud.compute.set_operation_time(Duration::from_secs(7200));
    cloud.join_pair("slow").await;
    cloud.compute.set_operation_time(Duration::ZERO);
    for n in 0..5 {
        cloud.server.patch(&nodes(), "slow", json!({"metadata": {"labels": {"n": n.to_string()}}}));
    }
    cloud.join_pair("quick").await;
    assert_eq!([cloud.network_unavailable("slow"), cloud.network_unavailable("quick")], [Value::Null, json!("False")]);
    tokio::time::timeout(Duration::from_secs(25), running.stop()).await.unwrap().unwrap();
    let requests = cloud.server.requests().len();
    pass(600).await;
    assert_eq!((cloud.server.requests().len(), events(&cloud.server)), (requests, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_sync_decides_on_the_node_as_it_is_after_a_slow_read() {
    let cloud = Cloud::new(FromCluster);
    cloud.server.inject(|request| request.backend.map(|_| Fault::Delay(Duration::from_secs(5))));
    cloud.add_pair("a", &[], &["10.1.1.0/24"]);
    let _running = cloud.start().await;
    cloud.server.patch(&nodes(), "a", json!({"spec": {"podCIDR": "10.1.1.0/24"}}));
    pass(30).await;
    assert_eq!((cloud.steps(), events(&cloud.server)), (vec![CONDITION], vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_operation_is_polled_with_pauses_and_for_an_hour_at_most() {
    let cloud = Cloud::new(FromCluster);
    cloud.compute.set_operation_time(Duration::from_secs(7200));
    cloud.add_pair("a", &["10.1.0.0/24"], &[]);
    let _running = cloud.start().await;
    pass(3601).await;
    assert_eq!(gaps(&cloud.calls("PATCH")), [3_600_250]);
    assert_eq!(gaps(&cloud.calls("POST")), [121_000; 29]);
}

#[tokio::test(start_paused = true)]
async fn all_operations_together_are_polled_five_times_a_second() {
    let cloud = Cloud::new(FromCluster);
    (0..8).for_each(|n| cloud.add_pair(&format!("n{n}"), &[], &[]));
    let _running = cloud.start().await;
    pass(5).await;
    let polls = cloud.calls("POST").iter().map(|poll| poll.at.as_millis()).collect::<Vec<_>>();
    assert_eq!(polls, [1000, 1000, 1000, 1000, 1000, 1200, 1400, 1600]);
}

#[tokio::test(start_paused = true)]
async fn retries_double_up_to_ten_seconds_end_after_fifteen_and_start_afresh_after_a_success() {
    let cloud = Cloud::new(FromCloud);
    cloud.add("a", &[]);
    let _running = cloud.start().await;
    pass(3600).await;
    assert_eq!(gaps(&cloud.calls("GET")), DELAYS);

    cloud.server.patch(&nodes(), "a", json!({"spec": {"podCIDR": "10.1.0.0/24"}}));
    pass(3).await;
    cloud.compute.add_instance(&id("a"), &["10.1.0.0/24"]);
    pass(60).await;
    let before = cloud.calls("GET").len();
    cloud.compute.remove_instance(&id("a"));
    cloud.server.patch(&nodes(), "a", json!({"status": {"conditions": null}}));
    pass(1).await;
    assert_eq!(gaps(&cloud.calls("GET")[before..]), [250, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_node_returns_with_the_resync() {
    let cloud = Cloud::new(FromCloud);
    cloud.add("a", &[]);
    let _running = Running::start(cloud.manager().resync(Duration::from_secs(300))).await;
    pass(299).await;
    cloud.compute.add_instance(&id("a"), &["10.1.0.0/24"]);
    assert_eq!((cloud.calls("GET").len(), cloud.ranges("a")), (16, String::new()));
    pass(301).await;
    assert_eq!(cloud.ranges("a"), "10.1.0.0/24");
}

#[tokio::test(start_paused = true)]
async fn each_instance_is_read_every_thirty_seconds_and_not_for_a_heartbeat() {
    let cloud = Cloud::new(FromCluster);
    (0..10).for_each(|n| cloud.add_pair(&format!("n{n}"), &[], &[]));
    let _running = Running::start(cloud.manager()).await;
    pass(29).await;
    let before = cloud.calls("GET").len();
    cloud.server.patch(&nodes(), "n0", json!({"metadata": {"labels": {"beat": "1"}}}));
    pass(91).await;
    let mut reads = cloud.calls("GET").split_off(before);
    reads.retain(|read| read.path.contains("/n0?"));
    assert_eq!(gaps(&reads), [30_000; 3]);

    cloud.compute.add_instance(&id("n0"), &[]);
    pass(32).await;
    assert_eq!(cloud.compute.aliases(&id("n0")), ["10.1.0.0/24"]);
}

#[tokio::test(start_paused = true)]
async fn a_cloud_mode_starts_only_with_a_free_block() {
    for (range, services, problem) in [
        ("10.0.0.0/21", "10.1.0.0/21", None),
        ("10.0.0.0/26", "10.1.0.0/21", Some("cannot be divided")),
        ("10.0.0.0/23", "10.0.0.0/21", Some("leaves no free block")),
    ] {
        let running = Cloud::on(Cluster::new(range).with_services(services), FromCluster).start().await;
        pass(5).await;
        match problem {
            Some(problem) => assert!(running.failure().await.to_string().contains(problem)),
            None => assert!(!running.has_ended()),
        }
    }
    let range_allocator = Cluster::new("10.0.0.0/23").with_services("10.0.0.0/21").start().await;
    pass(5).await;
    assert!(!range_allocator.has_ended());
}

#[test]
fn bad_cloud_configuration_is_refused_with_the_flag_and_the_cause() {
    let flags = [
        "--allocate-node-cidrs",
        "--cluster-cidr=10.0.0.0/23",
        "--cidr-allocator-type=IPAMFromCloud",
        "--gce-endpoint=http://127.0.0.1:1",
        "--gce-token-file=/nonexistent",
        "--service-cluster-ip-range=10.0.0.0/21",
    ];
    assert_refused(&flags, "--service-cluster-ip-range: the service range leaves no free block in 10.0.0.0/23");
    let ipv6 = [flags[0], "--cluster-cidr=fd00::/48", "--cidr-allocator-type=IPAMFromCluster", flags[3], flags[4]];
    assert_refused(&ipv6, "Compute Engine takes only IPv4 ranges as aliases");
}

#[tokio::test(start_paused = true)]
async fn an_alias_of_a_second_interface_in_another_network_is_not_taken_for_the_nodes_range() {
    let cloud = Cloud::new(FromCluster);
    let storage = json!({"aliasIpRanges": [{"ipCidrRange": "192.168.0.0/28"}]});
    cloud.compute.add_instance_with(&id("a"), [json!({}), storage]);
    cloud.add("a", &[]);
    let _running = Running::start(cloud.manager()).await;
    pass(2).await;
    assert_eq!((cloud.ranges("a"), events(&cloud.server)), ("10.1.0.0/24".into(), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_alias_that_covers_all_blocks_holds_them_only_until_it_is_removed() {
    let cloud = Cloud::new(FromCluster);
    cloud.add_pair("a", &[], &["10.1.0.0/16"]);
    let _running = Running::start(cloud.manager()).await;
    assert_eq!(cloud.join_pair("b").await, "");
    cloud.compute.add_instance(&id("a"), &[]);
    pass(30).await;
    assert_eq!(
        BTreeSet::from(["a", "b"].map(|name| cloud.ranges(name))),
        ["10.1.0.0/24", "10.1.1.0/24"].map(String::from).into()
    );
}

#[tokio::test(start_paused = true)]
async fn a_network_plugin_that_says_that_it_is_down_is_not_contradicted() {
    for (reason, expected) in [("CalicoIsDown", "True"), ("NoRouteCreated", "False")] {
        let cloud = Cloud::new(FromCloud);
        cloud.add_pair("a", &["10.1.1.0/24"], &["10.1.1.0/24"]);
        let _running = cloud.start().await;
        pass(2).await;
        let down = json!({"type": "NetworkUnavailable", "status": "True", "reason": reason});
        cloud.server.patch(&nodes(), "a", json!({"status": {"conditions": [down]}}));
        pass(2).await;
        assert_eq!(cloud.network_unavailable("a"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_nodes_alias_in_another_secondary_range_is_not_replaced() {
    let cloud = Cloud::new(FromCluster);
    let alias = json!({"ipCidrRange": "10.1.0.0/24", "subnetworkRangeName": "pods"});
    cloud.compute.add_instance_with(&id("a"), [json!({"aliasIpRanges": [alias]})]);
    cloud.add("a", &["10.1.0.0/24"]);
    let _running = cloud.start().await;
    pass(5).await;
    assert!(cloud.calls("PATCH").is_empty() && cloud.has_failed());
}
