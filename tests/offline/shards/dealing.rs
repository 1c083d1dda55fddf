//! Which replica gets which shard, and which keys a shard has.

use super::*;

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
