//! A replica acts on a key only while it holds the Lease of its shard.

use super::*;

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
async fn one_lost_renewal_of_the_groups_lease_on_a_slow_server_does_not_cost_a_replica_its_shards() {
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
async fn a_replica_that_may_not_list_the_leases_does_not_lock_out_one_that_can_work() {
    let mut fleet = Fleet::new();
    let wire = Faulty::new(fleet.server.clone());
    wire.inject(|request| (!request.is_write() && request.path.contains("/leases?")).then_some(Fault::Status(403)));
    let _new = Running::start(fleet.manager(Client::from_transport(wire), "new", 8)).await;
    let _old = fleet.start("old", 0).await;
    fleet.hand_out_jobs(0);
    pass(30).await;
    assert_eq!(fleet.signers(), "old");
}
