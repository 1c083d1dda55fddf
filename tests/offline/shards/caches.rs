//! What a new holder knows before it syncs: current caches, and the keys that waited.

use super::*;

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
    let ways = |period| [(period, true, false), (period, false, false), (period, true, true)];
    for (period, by_events, in_a_scope) in periods.into_iter().flat_map(ways) {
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
                context.ready().await;
                let workers = if in_a_scope { context.scope() } else { context.clone() };
                workers.run(Signer { replica, api, cache: informer.lister(), syncs }, queue, 1).await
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
