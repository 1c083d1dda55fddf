//! Several replicas that share the keys of one controller.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU8,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kubeloop::{
    client::Request,
    k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap},
    prelude::*,
    testing::{Fault, Faulty, MemoryServer},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::harness::*;

const KEYS: usize = 40;

/// Signs each ConfigMap whose `data.job` is not yet done. `data.seconds` says how long that takes.
struct Signer {
    replica: &'static str,
    api: Api<ConfigMap>,
    cache: Lister<ConfigMap>,
    syncs: Syncs,
}

/// Who began a sync of which key.
type Syncs = Arc<Mutex<Vec<(&'static str, ObjectKey)>>>;

impl Controller for Signer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        self.syncs.lock().push((self.replica, key.clone()));
        let Some(data) = self.cache.get(key).and_then(|map| map.data.clone()) else { return Ok(()) };
        if data.get("job") != data.get("done") {
            sleep(Duration::from_secs(data.get("seconds").map_or(Ok(0), |text| text.parse())?)).await;
            self.api.patch(key, &Patch::merge(json!({"data": {"done": data["job"], "by": self.replica}}))).await?;
        }
        Ok(())
    }
}

struct Fleet {
    server: MemoryServer,
    syncs: Syncs,
    hashed_part: fn(&ObjectKey) -> String,
    /// Whether the workers run in a scope, on an informer of the context around it.
    in_a_scope: bool,
    jobs: u32,
}

fn maps() -> Resource {
    Resource::of::<ConfigMap>()
}

fn key(number: usize) -> ObjectKey {
    ObjectKey::new(&format!("ns-{}", number % 5), &format!("map-{number}"))
}

impl Fleet {
    fn new() -> Self {
        let server = MemoryServer::new();
        for number in 0..5 {
            let namespace = json!({"metadata": {"name": format!("ns-{number}")}});
            server.create(&Resource::cluster("v1", "Namespace", "namespaces"), namespace);
        }
        for key in (0..KEYS).map(key) {
            server.create(&maps(), json!({"metadata": {"namespace": key.namespace(), "name": key.name()}}));
        }
        Self { server, syncs: Syncs::default(), hashed_part: ToString::to_string, in_a_scope: false, jobs: 0 }
    }

    /// With 0 shards, it is an ordinary candidate for leader.
    fn manager(&self, client: Client, replica: &'static str, shards: u8) -> Manager {
        let (syncs, hashed_part, in_a_scope) = (self.syncs.clone(), self.hashed_part, self.in_a_scope);
        let election = LeaderElection::new("default", "lock").identity(replica);
        let manager = match NonZeroU8::new(shards) {
            Some(shards) => Manager::new(client).sharded_election(election, shards),
            None => Manager::new(client).leader_election(election),
        };
        manager.sharded_controller("signer", move |context| async move {
            let (api, queue) = (context.api(), context.queue("signer", default_controller_rate_limiter()));
            let informer = context.informer(&api);
            context.enqueue(&informer, &queue, |event| [event.key()])?;
            let signer = Signer { replica, api, cache: informer.lister(), syncs };
            let context = if in_a_scope {
                context.ready().await;
                context.scope()
            } else {
                context
            };
            context.run_sharded_by(hashed_part, signer, queue, KEYS).await
        })
    }

    async fn start(&self, replica: &'static str, shards: u8) -> Running {
        Running::start(self.manager(self.server.client(), replica, shards)).await
    }

    /// Gives every key a new job.
    fn hand_out_jobs(&mut self, seconds: u64) {
        self.jobs += 1;
        let job = json!({"data": {"job": self.jobs.to_string(), "seconds": seconds.to_string()}});
        (0..KEYS).for_each(|number| _ = self.server.patch(&maps(), key(number), job.clone()));
    }

    /// Who has done the latest job of each key. `-` if nobody has.
    fn signatures(&self) -> Vec<String> {
        let data = (0..KEYS).map(|number| self.server.get(&maps(), key(number)).unwrap()["data"].clone());
        data.map(|data| if data["job"] == data["done"] { data["by"].as_str().unwrap() } else { "-" }.into()).collect()
    }

    fn signers(&self) -> String {
        BTreeSet::from_iter(self.signatures()).into_iter().collect()
    }

    fn holder(&self, lease: &str) -> String {
        let lease = self.server.get(&Resource::of::<Lease>(), ObjectKey::new("default", lease)).unwrap_or_default();
        lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).unwrap_or("-").into()
    }

    /// A letter for each of 8 shards.
    fn holders(&self) -> String {
        (0..8).map(|shard| self.holder(&format!("lock-shard-{shard}"))).collect()
    }

    fn shares(&self) -> Vec<usize> {
        let holders = self.holders();
        let mut shares =
            Vec::from_iter(BTreeSet::from_iter(holders.chars()).iter().map(|it| holders.matches(*it).count()));
        shares.sort_unstable();
        shares
    }

    /// The keys that more than one replica has synced since the last look.
    fn contested_keys(&self) -> usize {
        let mut replicas = BTreeMap::<_, BTreeSet<_>>::new();
        for (replica, key) in std::mem::take(&mut *self.syncs.lock()) {
            replicas.entry(key).or_default().insert(replica);
        }
        replicas.values().filter(|replicas| replicas.len() > 1).count()
    }
}

fn moved(before: &str, after: &str) -> usize {
    before.chars().zip(after.chars()).filter(|(before, after)| before != after).count()
}

#[tokio::test(start_paused = true)]
async fn replicas_share_evenly_move_the_fewest_shards_and_each_key_has_one() {
    let (mut fleet, mut running) = (Fleet::new(), Vec::new());
    let expected: [(_, &[usize], _); 5] =
        [("a", &[8], 8), ("b", &[4, 4], 4), ("c", &[2, 3, 3], 2), ("d", &[2, 2, 2, 2], 2), ("e", &[1, 1, 2, 2, 2], 1)];
    for (replica, shares, moves) in expected {
        let before = fleet.holders();
        running.push(fleet.start(replica, 8).await);
        pass(10).await;
        assert_eq!((&*fleet.shares(), moved(&before, &fleet.holders())), (shares, moves), "{}", fleet.holders());
    }
    fleet.contested_keys();
    fleet.hand_out_jobs(0);
    settle().await;
    assert_eq!((&*fleet.signers(), fleet.contested_keys()), ("abcde", 0));

    let before = fleet.holders();
    running.remove(0).stop().await.unwrap();
    fleet.hand_out_jobs(0);
    sleep(Duration::from_millis(1200)).await;
    assert_eq!((&*fleet.signers(), fleet.shares()), ("bcde", vec![2; 4]));
    assert_eq!(moved(&before, &fleet.holders()), before.matches('a').count());

    // A crash leaves the others at work, and its own keys waiting for its Leases to run out.
    drop(running.remove(0));
    fleet.hand_out_jobs(0);
    pass(12).await;
    assert_eq!(fleet.signers(), "-cde");
    pass(6).await;
    assert_eq!((&*fleet.signers(), fleet.shares()), ("cde", vec![2, 3, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_shard_is_handed_over_only_after_its_syncs_however_long_they_take() {
    for seconds in [10, 100] {
        let mut fleet = Fleet::new();
        let _a = fleet.start("a", 8).await;
        pass(5).await;
        fleet.hand_out_jobs(seconds);
        let _b = fleet.start("b", 8).await;
        pass(seconds - 1).await;
        assert_eq!(fleet.holders(), "aaaaaaaa");
        pass(5).await;
        assert_eq!((&*fleet.holders(), &*fleet.signers()), ("aaaabbbb", "a"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shard_is_handed_over_though_it_always_has_a_long_sync() {
    let fleet = Fleet::new();
    let _a = fleet.start("a", 2).await;
    let mut b = None;
    for (second, number) in (0..200).zip((0..KEYS).cycle()) {
        fleet.server.patch(&maps(), key(number), json!({"data": {"job": format!("{second}"), "seconds": "35"}}));
        pass(1).await;
        if second == 60 {
            b = Some(fleet.start("b", 2).await);
        }
    }
    assert!(b.is_some() && fleet.holders().contains('b'), "{}", fleet.holders());
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_never_ends_does_not_starve_the_rest_of_its_shard() {
    let mut fleet = Fleet::new();
    fleet.hashed_part = |_| "web".into();
    let _a = fleet.start("a", 8).await;
    pass(5).await;
    fleet.server.patch(&maps(), key(0), json!({"data": {"job": "endless", "seconds": "100000"}}));
    let _others = [fleet.start("b", 8).await, fleet.start("c", 8).await];
    pass(10).await;
    fleet.hand_out_jobs(0);
    pass(5).await;
    assert_eq!(fleet.signers(), "-", "{}", fleet.holders());
    pass(10).await;
    assert_eq!(fleet.signatures().concat(), format!("-{}", "a".repeat(KEYS - 1)));
}

#[tokio::test(start_paused = true)]
async fn losing_one_shard_stops_its_syncs_and_the_others_go_on() {
    let mut fleet = Fleet::new();
    let a = fleet.start("a", 8).await;
    pass(5).await;
    fleet.server.inject(|request| request.path.contains("lock-shard-3").then_some(Fault::Status(500)));
    fleet.hand_out_jobs(12);
    pass(30).await;
    let undone = fleet.signatures().iter().filter(|signature| *signature == "-").count();
    assert!((1..KEYS / 3).contains(&undone) && !a.has_ended(), "{undone}");

    fleet.server.inject(|_| None);
    pass(20).await;
    assert_eq!(fleet.signers(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_shard_is_not_handed_over_while_a_write_may_still_land() {
    let mut fleet = Fleet::new();
    let a = fleet.start("a", 1).await;
    pass(5).await;
    fleet.server.inject(|request| request.path.contains("/configmaps/").then_some(Fault::LoseRequest));
    fleet.hand_out_jobs(0);
    settle().await;
    let stopping = Instant::now();
    a.stop().await.unwrap();
    assert_eq!((stopping.elapsed().as_secs_f64().round(), &*fleet.holder("lock-shard-0")), (5.0, "-"));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_cut_off_stops_and_comes_back_without_a_restart() {
    let mut fleet = Fleet::new();
    let wire = Arc::new(Faulty::new(fleet.server.clone()));
    let a = Running::start(fleet.manager(Client::from_transport(wire.clone()), "a", 8)).await;
    let _b = fleet.start("b", 8).await;
    pass(10).await;
    wire.inject(|request: &Request| request.path.contains("/leases").then_some(Fault::Hang));
    pass(11).await;
    fleet.hand_out_jobs(0);
    pass(1).await;
    assert_eq!(fleet.signers(), "-b");
    pass(10).await;
    assert_eq!(fleet.signers(), "b");

    wire.inject(|_| None);
    pass(30).await;
    fleet.hand_out_jobs(0);
    settle().await;
    assert_eq!((&*fleet.signers(), a.has_ended()), ("ab", false));
}

#[tokio::test(start_paused = true)]
async fn replicas_that_disagree_about_the_shards_take_turns() {
    for (old, new) in [(0, 8), (8, 0), (8, 4)] {
        let mut fleet = Fleet::new();
        let old_ones = [fleet.start("a", old).await, fleet.start("b", old).await];
        pass(10).await;
        let client = fleet.server.client();
        let _new_one = Running::start(fleet.manager(client.clone(), "n", new)).await;
        for replica in old_ones {
            pass(60).await;
            fleet.hand_out_jobs(0);
            settle().await;
            assert!(!fleet.signers().contains(['n', '-']) && fleet.syncs.lock().iter().all(|(by, _)| *by != "n"));
            assert_eq!(client.env().render_metrics().contains("kubeloop_shards_waiting 1"), new > 0);
            replica.stop().await.unwrap();
        }
        fleet.hand_out_jobs(0);
        pass(25).await;
        assert_eq!(fleet.signers(), "n", "from {old} to {new}");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_with_the_same_hashed_part_stay_together() {
    let mut fleet = Fleet::new();
    fleet.hashed_part = |key| key.namespace().unwrap_or_default().into();
    let _running = [fleet.start("a", 8).await, fleet.start("b", 8).await, fleet.start("c", 8).await];
    pass(15).await;
    fleet.hand_out_jobs(0);
    settle().await;
    let signatures = fleet.signatures();
    assert!(signatures.chunks(5).all(|one_of_each_namespace| *one_of_each_namespace == signatures[..5]));
    assert!(fleet.signers().len() > 1 && !fleet.signers().contains('-'), "{signatures:?}");
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_is_not_sharded_acts_in_one_replica() {
    let (fleet, leaders, mut running) = (Fleet::new(), Arc::new(Mutex::new(Vec::new())), Vec::new());
    for replica in ["a", "b"] {
        let leaders = leaders.clone();
        let manager = fleet.manager(fleet.server.client(), replica, 8).controller("whole", move |context| async move {
            context.ready().await;
            context.api::<ConfigMap>().patch(key(0), &Patch::merge(json!({"data": {"leader": replica}}))).await?;
            leaders.lock().push(replica);
            std::future::pending().await
        });
        running.push(Running::start(manager).await);
    }
    pass(60).await;
    assert_eq!((leaders.lock().concat(), fleet.shares(), &*fleet.holder("lock-leader")), ("a".into(), vec![4, 4], "a"));
    running.remove(0).stop().await.unwrap();
    pass(5).await;
    assert_eq!(leaders.lock().concat(), "ab");

    // Without the election's own Lease, a replica that is not sharded could take over.
    fleet.server.inject(|request| request.path.contains("/leases/lock?").then_some(Fault::Status(500)));
    pass(11).await;
    assert!(running.remove(0).failure().await.to_string().contains("lost the lease default/lock"));
}

#[tokio::test(start_paused = true)]
async fn a_sharded_controller_cannot_write_outside_a_sync() {
    let (fleet, election) = (Fleet::new(), LeaderElection::new("default", "lock"));
    let manager = Manager::new(fleet.server.client()).sharded_election(election, NonZeroU8::MIN);
    let running = Running::start(manager.sharded_controller("eager", |context| async move {
        Ok(context.api::<ConfigMap>().patch(key(0), &Patch::merge(json!({}))).await.map(drop)?)
    }))
    .await;
    settle().await;
    let failure = running.failure().await.to_string();
    assert!(failure.ends_with("a sharded controller may write only in the task of a sync"), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn the_key_of_an_object_that_is_long_gone_is_not_kept() {
    let fleet = Fleet::new();
    let a = fleet.start("a", 1).await;
    pass(5).await;
    let _b = fleet.start("b", 1).await;
    fleet.server.delete(&maps(), key(0));
    pass(1900).await;
    fleet.server.delete(&maps(), key(1));
    a.stop().await.unwrap();
    pass(5).await;
    let synced = BTreeSet::from_iter(fleet.syncs.lock().drain(..).filter(|(by, _)| *by == "b").map(|(_, key)| key));
    assert_eq!(synced, (1..KEYS).map(key).collect());
}

#[tokio::test(start_paused = true)]
async fn lease_traffic_is_as_the_manual_says() {
    let fleet = Fleet::new();
    let _running = [fleet.start("a", 8).await, fleet.start("b", 8).await, fleet.start("c", 8).await];
    pass(20).await;
    let before = fleet.server.requests().len();
    pass(100).await;
    let requests = fleet.server.requests().split_off(before);
    let count = |method| requests.iter().filter(|it| it.path.contains("/leases") && it.method == method).count();
    // In each 2 s: a write for each shard, and two writes and two lists for each replica.
    assert_eq!([count("PATCH"), count("GET")], [50 * (8 + 2 * 3), 50 * 2 * 3]);
}

#[test]
fn the_flag_is_refused_where_it_would_do_nothing() {
    assert_refused(&["--shards=0"], "from 1 to 255");
    assert_refused(&["--shards=256"], "from 1 to 255");
    assert_refused(&["--shards=4", "--leader-elect=false"], "--shards: it needs --leader-elect");
    let unsharded = ["--shards=4", "--controllers=service-cidr", "--service-cluster-ip-range=10.0.0.0/24"];
    assert_refused(&unsharded, "none of the controllers can be sharded: service-cidr");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_set_aside_does_not_count_as_a_success() {
    let mut fleet = Fleet::new();
    let client = fleet.server.client();
    let _a = Running::start(fleet.manager(client.clone(), "a", 8)).await;
    let _b = fleet.start("b", 8).await;
    pass(30).await;
    fleet.hand_out_jobs(0);
    pass(5).await;
    assert_eq!(fleet.signers(), "ab");
    let syncs = fleet.syncs.lock().iter().filter(|(replica, _)| *replica == "a").count();
    let (metrics, expected) = (client.env().render_metrics(), format!("result=\"success\"}} {syncs}\n"));
    assert!(metrics.contains(&expected), "{expected}{metrics}");
}

#[tokio::test(start_paused = true)]
async fn a_new_holder_lists_again_what_its_scope_reads_from_the_context_around_it() {
    let fleet = Fleet { in_a_scope: true, ..Fleet::new() };
    let (a, _b) = (fleet.start("a", 8).await, fleet.start("b", 8).await);
    pass(30).await;
    let snapshots = || fleet.server.requests().iter().filter(|it| it.path.contains("sendInitialEvents")).count();
    let before = snapshots();
    a.stop().await.unwrap();
    pass(30).await;
    assert!(fleet.holders() == "bbbbbbbb" && snapshots() > before);
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_has_stopped_does_not_hold_up_a_shard() {
    let (mut fleet, shards) = (Fleet::new(), NonZeroU8::new(8).unwrap());
    let (election, syncs) = (LeaderElection::new("default", "lock").identity("a"), fleet.syncs.clone());
    let manager = Manager::new(fleet.server.client()).sharded_election(election, shards);
    let _a = Running::start(manager.sharded_controller("signer", |context| async move {
        let (api, queue) = (context.api(), context.queue("signer", default_controller_rate_limiter()));
        let (informer, scope) = (context.informer(&api), context.scope());
        context.enqueue(&informer, &queue, |event| [event.key()])?;
        context.enqueue(&scope.informer(&api), &queue, |event| [event.key()])?;
        scope.ready().await;
        scope.stop().await;
        context.run(Signer { replica: "a", api, cache: informer.lister(), syncs }, queue, 1).await
    }))
    .await;
    fleet.hand_out_jobs(0);
    pass(30).await;
    assert_eq!(fleet.signers(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_is_stopped_before_its_informer_has_synced_does_not_hold_up_the_controller() {
    for is_already_waiting in [false, true] {
        let mut fleet = Fleet::new();
        let syncs = fleet.syncs.clone();
        fleet.server.inject(|request| request.path.contains("/nodes?").then_some(Fault::Status(403)));
        let manager = Manager::new(fleet.server.client()).controller("signer", move |context| async move {
            let (api, queue) = (context.api(), context.queue("signer", default_controller_rate_limiter()));
            let (informer, scope) = (context.informer(&api), context.scope());
            context.enqueue(&informer, &queue, |event| [event.key()])?;
            let optional = scope.informer(&scope.client().api_at::<kubeloop::DynamicObject>(nodes()));
            context.enqueue(&optional, &queue, |event| [event.key()])?;
            let give_up = async move {
                tokio::time::timeout(Duration::from_secs(10), scope.ready()).await.unwrap_err();
                scope.stop().await;
                Ok(())
            };
            if is_already_waiting {
                context.spawn(give_up);
            } else {
                give_up.await?;
            }
            context.run(Signer { replica: "a", api, cache: informer.lister(), syncs }, queue, 1).await
        });
        let _a = Running::start(manager).await;
        fleet.hand_out_jobs(0);
        pass(30).await;
        assert_eq!(fleet.signers(), "a");
    }
}

/// Asks for an informer of Nodes only in its syncs, and tells of a failed read with an Event.
struct Latecomer(Context);

impl Controller for Latecomer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        self.0.informer(&self.0.client().api_at::<kubeloop::DynamicObject>(nodes()));
        self.0.ready().await;
        if let Err(error) = self.0.api::<ConfigMap>().get(key).await {
            self.0.events("late").warning(&ObjectRef::named(&maps(), key), "Failed", error);
        }
        Ok(())
    }
}

fn latecomer(client: Client, replica: &str) -> Manager {
    latecomer_with_a_scope(client, replica, false)
}

fn latecomer_with_a_scope(client: Client, replica: &str, enqueues_from_it: bool) -> Manager {
    let election = LeaderElection::new("default", "lock").identity(replica);
    let manager = Manager::new(client).sharded_election(election, NonZeroU8::new(8).unwrap());
    manager.sharded_controller("late", move |context| async move {
        let queue = context.queue("late", default_controller_rate_limiter());
        context.enqueue(&context.informer(&context.api::<ConfigMap>()), &queue, |event| [event.key()])?;
        let scope = context.scope();
        let namespaces = Resource::cluster("v1", "Namespace", "namespaces");
        let namespaces = scope.informer(&scope.client().api_at::<kubeloop::DynamicObject>(namespaces));
        if enqueues_from_it {
            context.enqueue(&namespaces, &queue, |_| None)?;
        }
        scope.ready().await;
        context.run(Latecomer(context.clone()), queue, 1).await
    })
}

#[tokio::test(start_paused = true)]
async fn a_new_holder_lists_again_for_an_informer_that_a_sync_or_a_scope_asked_for() {
    let server = Fleet::new().server;
    let a = Running::start(latecomer(server.client(), "a")).await;
    let _b = Running::start(latecomer(server.client(), "b")).await;
    pass(30).await;
    let before = server.requests().len();
    a.stop().await.unwrap();
    pass(30).await;
    for resource in ["/nodes?", "/namespaces?"] {
        let is_a_snapshot = |path: &str| path.contains(resource) && path.contains("sendInitialEvents");
        assert!(server.requests()[before..].iter().any(|request| is_a_snapshot(&request.path)), "{resource}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_informer_of_another_scope_that_can_no_longer_list_does_not_stop_a_new_shard() {
    for enqueues_from_it in [false, true] {
        let server = Fleet::new().server;
        let a = Running::start(latecomer_with_a_scope(server.client(), "a", enqueues_from_it)).await;
        let _b = Running::start(latecomer_with_a_scope(server.client(), "b", enqueues_from_it)).await;
        pass(30).await;
        server.inject(|request| request.path.contains("/namespaces?").then_some(Fault::Status(403)));
        let before = server.requests().len();
        a.stop().await.unwrap();
        pass(90).await;
        let paths = server.requests().into_iter().skip(before).map(|request| request.path);
        assert_eq!(BTreeSet::from_iter(paths.filter(|path| path.contains("/configmaps/"))).len(), KEYS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_list_that_began_before_a_hand_over_does_not_count_for_the_new_shard() {
    let server = Fleet::new().server;
    let a = Running::start(latecomer(server.client(), "a")).await;
    pass(10).await;
    let wire = Faulty::new(server.clone());
    wire.inject(|request| request.path.contains("/nodes?").then_some(Fault::DelayReply(Duration::from_secs(20))));
    let _b = Running::start(latecomer(Client::from_transport(wire), "b")).await;
    pass(10).await;
    let before = server.requests().len();
    a.stop().await.unwrap();
    pass(60).await;
    let is_a_snapshot = |path: &str| path.contains("/nodes?") && path.contains("sendInitialEvents");
    assert!(server.requests()[before..].iter().any(|request| is_a_snapshot(&request.path)));
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_queued_again_seldom_or_never_are_kept_for_a_takeover() {
    let periods = [Duration::ZERO, Duration::from_secs(6 * 3600)];
    for (period, by_events) in periods.into_iter().flat_map(|period| [(period, true), (period, false)]) {
        let fleet = Fleet::new();
        let start = |replica| {
            let (election, syncs) = (LeaderElection::new("default", "lock").identity(replica), fleet.syncs.clone());
            let manager = Manager::new(fleet.server.client()).sharded_election(election, NonZeroU8::MIN);
            Running::start(manager.sharded_controller("signer", move |context| async move {
                let (api, queue) = (context.api(), context.queue("signer", default_controller_rate_limiter()));
                let informer = context.informer(&api);
                let seldom = context.clone().with_resync(period);
                if by_events {
                    seldom.enqueue(&informer, &queue, |event| [event.key()])?;
                } else {
                    (0..KEYS).for_each(|number| seldom.enqueue_periodically(&queue, key(number)));
                }
                context.run(Signer { replica, api, cache: informer.lister(), syncs }, queue, 1).await
            }))
        };
        let a = start("a").await;
        pass(10).await;
        let _b = start("b").await;
        pass(2000).await;
        fleet.syncs.lock().clear();
        drop(a);
        pass(60).await;
        assert_eq!(fleet.syncs.lock().len(), KEYS, "{period:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_a_freeze_cut_short_does_not_go_on_in_the_replay() {
    use kubeloop::recording::{Header, Origin, Recorder, Recording};

    let (server, folder) = (Fleet::new().server, tempfile::tempdir().unwrap());
    let recorder = Recorder::create(folder.path().join("run"), Header::new(Origin::Generated)).unwrap();
    let running = Running::start(latecomer(recorder.record(server.client()), "a")).await;
    pass(10).await;
    server.inject(|request| request.path.contains("/configmaps/").then_some(Fault::Delay(Duration::from_millis(10))));
    server.patch(&maps(), key(0), json!({"data": {"a": "b"}}));
    settle().await;
    tokio::time::advance(Duration::from_secs(20)).await;
    pass(30).await;
    running.stop().await.unwrap();
    let recording = Recording::open(folder.path().join("run")).unwrap();
    kubeloop::testing::Replay::new(recording).run(|client| latecomer(client, "a")).assert_same();
}

/// Writes, and tells of a failure with an Event. Just before, it may freeze until its Leases have run out.
struct Freezer(Context, AtomicBool);

impl Controller for Freezer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        if self.1.swap(false, Ordering::Relaxed) {
            _ = futures_util::FutureExt::now_or_never(tokio::time::advance(Duration::from_secs(20)));
        }
        if let Err(error) = self.0.api::<ConfigMap>().patch(key, &Patch::merge(json!({}))).await {
            self.0.events("freezer").warning(&ObjectRef::named(&maps(), key), "Failed", error);
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_goes_no_further_than_a_write_for_which_its_lease_has_just_run_out() {
    let server = Fleet::new().server;
    let election = LeaderElection::new("default", "lock").identity("a");
    let manager = Manager::new(server.client()).sharded_election(election, NonZeroU8::MIN);
    let _a = Running::start(manager.sharded_controller("freezer", |context| async move {
        let queue = context.queue("freezer", default_controller_rate_limiter());
        queue.add(key(0));
        context.run(Freezer(context.clone(), true.into()), queue, 1).await
    }))
    .await;
    pass(60).await;
    let writes = server.requests().into_iter().filter(|it| it.path.contains("/configmaps/"));
    assert_eq!(writes.count(), 1, "the key is synced again once the shard is back");
    let events = server.list(&Resource::namespaced("v1", "Event", "events"));
    assert!(events.iter().all(|event| event["reason"] != "Failed"), "{events:?}");
}

#[tokio::test(start_paused = true)]
async fn a_deletion_in_a_shard_that_is_held_and_waits_for_its_list_is_not_forgotten() {
    let (server, synced) = (Fleet::new().server, Syncs::default());
    let start = |replica| {
        let (election, syncs) = (LeaderElection::new("default", "lock").identity(replica), synced.clone());
        let manager = Manager::new(server.client()).sharded_election(election, NonZeroU8::MIN);
        Running::start(manager.sharded_controller("signer", move |context| async move {
            let (api, queue) = (context.api(), context.queue("signer", default_controller_rate_limiter()));
            let informer = context.informer(&api);
            context.enqueue(&informer, &queue, |event| [event.key()])?;
            context.informer(&context.client().api_at::<kubeloop::DynamicObject>(nodes()));
            context.run(Signer { replica, api, cache: informer.lister(), syncs }, queue, 1).await
        }))
    };
    let a = start("a").await;
    pass(5).await;
    let _b = start("b").await;
    pass(5).await;
    server.inject(|request| request.path.contains("/nodes?").then_some(Fault::Status(403)));
    a.stop().await.unwrap();
    pass(30).await;
    server.delete(&maps(), key(0));
    pass(1900).await;
    server.inject(|_| None);
    pass(120).await;
    assert!(synced.lock().contains(&("b", key(0))));
}

#[tokio::test(start_paused = true)]
async fn a_scopes_new_shard_waits_for_a_slow_informer_around_it_that_synced_after_the_scope_was_made() {
    let (server, synced) = (Fleet::new().server, Syncs::default());
    let start = |replica| {
        let (election, syncs) = (LeaderElection::new("default", "lock").identity(replica), synced.clone());
        let manager = Manager::new(server.client()).sharded_election(election, NonZeroU8::MIN);
        Running::start(manager.sharded_controller("signer", move |context| async move {
            context.informer(&context.client().api_at::<kubeloop::DynamicObject>(nodes()));
            let scope = context.scope();
            context.ready().await;
            let (api, queue) = (scope.api(), scope.queue("signer", default_controller_rate_limiter()));
            let informer = scope.informer(&api);
            scope.enqueue(&informer, &queue, |event| [event.key()])?;
            scope.run(Signer { replica, api, cache: informer.lister(), syncs }, queue, 1).await
        }))
    };
    let a = start("a").await;
    pass(5).await;
    let _b = start("b").await;
    pass(5).await;
    server.inject(|request| request.path.contains("/nodes?").then_some(Fault::Status(500)));
    a.stop().await.unwrap();
    let has_begun = || synced.lock().iter().any(|(replica, _)| *replica == "b");
    pass(120).await;
    assert!(!has_begun());
    server.inject(|_| None);
    pass(120).await;
    assert!(has_begun());
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_starts_its_workers_later_does_not_have_the_others_list_again() {
    let (server, syncs) = (Fleet::new().server, Syncs::default());
    let election = LeaderElection::new("default", "lock").identity("a");
    let manager = Manager::new(server.client()).sharded_election(election, NonZeroU8::MIN);
    let _a = Running::start(manager.sharded_controller("signer", move |context| async move {
        let informer = context.informer(&context.api());
        context.ready().await;
        for number in 0.. {
            let (scope, api, syncs) = (context.scope(), context.api(), syncs.clone());
            let queue = scope.queue(&format!("tenant-{number}"), default_controller_rate_limiter());
            let signer = Signer { replica: "a", api, cache: informer.lister(), syncs };
            context.spawn(async move { scope.run(signer, queue, 1).await });
            sleep(Duration::from_secs(10)).await;
        }
        Ok(())
    }))
    .await;
    let snapshots = || server.requests().iter().filter(|it| it.path.contains("sendInitialEvents")).count();
    pass(9).await;
    let before = snapshots();
    pass(50).await;
    assert_eq!(snapshots(), before);
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_is_lost_and_taken_again_still_waits_for_its_unanswered_write() {
    let mut fleet = Fleet::new();
    let a = fleet.start("a", 1).await;
    pass(5).await;
    let cut_off = Instant::now();
    fleet.server.inject(|request| match request.bare_path() {
        path if path.ends_with("lock-shard-0") => Some(Fault::RefuseConnection),
        path => path.contains("/configmaps/").then_some(Fault::Hang),
    });
    fleet.hand_out_jobs(0);
    pass(10).await;
    fleet.server.inject(|_| None);
    while fleet.signers() != "a" {
        sleep(Duration::from_millis(100)).await;
    }
    a.stop().await.unwrap();
    // The fence closed 8 to 10 s after the last renewal.
    assert!(cut_off.elapsed() >= Duration::from_secs(13), "{:?}", cut_off.elapsed());
}

#[tokio::test(start_paused = true)]
async fn one_lost_renewal_on_a_slow_server_does_not_cost_a_replica_its_shards() {
    let (fleet, is_lost) = (Fleet::new(), AtomicBool::new(false));
    let _a = fleet.start("a", 8).await;
    pass(30).await;
    fleet.syncs.lock().clear();
    fleet.server.inject(move |request| {
        let time = if is_lost.load(Ordering::Relaxed) { 1100 } else { 60_000 };
        request.path.split('?').next()?.ends_with("/leases/lock").then(|| {
            is_lost.store(true, Ordering::Relaxed);
            Fault::Delay(Duration::from_millis(time))
        })
    });
    pass(60).await;
    assert_eq!(fleet.syncs.lock().len(), 0, "a shard that is taken again has its keys synced again");
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_is_shut_down_is_refused_rather_than_left_undone() {
    let election = LeaderElection::new("default", "lock");
    let manager = Manager::new(Fleet::new().server.client()).sharded_election(election, NonZeroU8::MIN);
    let manager = manager.sharded_controller("signer", |context| async move {
        let (api, queue) = (context.api(), context.queue("signer", default_controller_rate_limiter()));
        queue.add(key(0));
        queue.shut_down();
        let signer = Signer { replica: "a", cache: context.informer(&api).lister(), api, syncs: Syncs::default() };
        context.run(signer, queue, 1).await
    });
    assert!(manager.run(pass(60)).await.is_err_and(|failure| failure.to_string().contains("is shut down")));
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_syncs_while_a_new_shard_waits_for_another_does_not_stop_that_shard() {
    let (server, start) = (Fleet::new().server, Instant::now());
    server.inject(move |request| {
        let (second, path) = (start.elapsed().as_secs(), &request.path);
        let until = |second| Some(Fault::Delay((start + Duration::from_secs(second)).duration_since(Instant::now())));
        match second {
            _ if path.contains("/nodes?") => until(60),
            10..25 if path.contains("/leases") => Some(Fault::Status(500)),
            25.. if path.contains("/configmaps?") => until(70),
            _ => None,
        }
    });
    let _a = Running::start(latecomer(server.client(), "a")).await;
    pass(200).await;
    assert!(server.requests().iter().any(|request| request.path.contains("/configmaps/map-")), "no sync has run");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_crashed_long_ago_is_dealt_no_shards_by_one_that_joins() {
    let fleet = Fleet::new();
    let (_a, crashing) = (fleet.start("a", 8).await, fleet.start("g", 8).await);
    pass(30).await;
    drop(crashing);
    pass(60).await;
    let _b = fleet.start("b", 8).await;
    pass(6).await;
    assert_eq!(fleet.shares(), [4, 4], "{}", fleet.holders());
    assert!(!fleet.holders().contains('-'));
}
