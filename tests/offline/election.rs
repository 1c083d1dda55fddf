use std::{future::pending, time::Duration};

use kubeloop::{
    ObjectKey,
    client::{Client, Request, Resource},
    controllers::Context,
    k8s_openapi::api::coordination::v1::Lease,
    manager::{LeaderElection, Manager},
    testing::{Fault, Faulty, MemoryServer},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{harness::*, toy::*};

const SECOND: Duration = Duration::from_secs(1);

fn elected(client: Client, identity: &str) -> Manager {
    Manager::new(client).leader_election(LeaderElection::new("default", "lock").identity(identity))
}

async fn candidate(client: Client, identity: &'static str) -> Running {
    Running::start(toy(elected(client, identity), 1, move |turn| turn.label(identity))).await
}

fn leases() -> Resource {
    Resource::of::<Lease>()
}

fn lease(server: &MemoryServer) -> Value {
    server.get(&leases(), ObjectKey::new("default", "lock")).unwrap()["spec"].clone()
}

fn is_lease(request: &Request) -> bool {
    request.path.contains("/leases")
}

/// How long it takes until `identity` holds the lease.
async fn time_until_held_by(server: &MemoryServer, identity: &str) -> Duration {
    let start = Instant::now();
    while lease(server)["holderIdentity"] != identity {
        assert!(start.elapsed() < 600 * SECOND, "{identity} never led");
        tokio::time::sleep(SECOND / 10).await;
    }
    start.elapsed()
}

#[test]
fn timings_that_could_make_two_leaders_are_refused() {
    let accepts = |[lease, renew, retry]: [u32; 3]| {
        LeaderElection::new("a", "b").timing(lease * SECOND, renew * SECOND, retry * SECOND).is_ok()
    };
    assert_eq!(
        [[15, 10, 2], [10, 10, 2], [15, 6, 5], [15, 10, 0], [0, 0, 0]].map(accepts),
        [true, false, false, false, false]
    );
}

#[tokio::test(start_paused = true)]
async fn the_first_candidate_creates_the_lease_lists_once_and_renews_without_reading() {
    let server = MemoryServer::new();
    let _a = candidate(server.client(), "a").await;
    pass(5).await;
    let expected = json!({
        "holderIdentity": "a", "leaseDurationSeconds": 15, "leaseTransitions": 0,
        "acquireTime": "2026-01-01T00:00:00.000000Z", "renewTime": "2026-01-01T00:00:04.000000Z",
    });
    assert_eq!((lease(&server), events(&server)), (expected, vec!["Normal LeaderElection".into()]));
    let (of_lease, others): (Vec<_>, Vec<_>) =
        server.requests().into_iter().partition(|request| request.path.contains("/leases"));
    assert_eq!(
        of_lease.iter().map(|request| request.method.as_str()).collect::<Vec<_>>(),
        ["GET", "POST", "PATCH", "PATCH"]
    );
    assert_eq!(gaps(&of_lease), [0, 2000, 2000]);
    assert_eq!(others.iter().filter(|request| request.path.contains("/nodes")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_standby_keeps_a_warm_cache_writes_nothing_and_takes_over_right_after_a_release() {
    let server = MemoryServer::new();
    let (client_a, client_b) = (server.client(), server.client());
    let (a, _b) = (candidate(client_a.clone(), "a").await, candidate(client_b.clone(), "b").await);
    add_node(&server, "first");
    pass(600).await;
    let leads =
        |client: &Client| client.env().render_metrics().contains("leader_election_master_status{name=\"lock\"} 1");
    assert_eq!((server.open_watches().len(), leads(&client_a), leads(&client_b)), (2, true, false));
    let reads: Vec<_> =
        server.requests().into_iter().filter(|it| it.path.contains("/leases/") && it.method == "GET").collect();
    assert!(gaps(&reads[1..]).iter().all(|gap| (2000..=4401).contains(gap)));

    a.stop().await.unwrap();
    let released = lease(&server);
    assert_eq!(
        [&released["holderIdentity"], &released["leaseDurationSeconds"], &released["leaseTransitions"]],
        [&json!(""), &json!(1), &json!(0)]
    );
    add_node(&server, "second");
    assert!(time_until_held_by(&server, "b").await <= SECOND * 45 / 10);
    settle().await;
    assert_eq!([label_of(&server, "first"), label_of(&server, "second")], [Some("a".into()), Some("b".into())]);
    assert_eq!(lease(&server)["leaseTransitions"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_candidate_waits_out_the_records_duration_by_its_own_clock_whatever_the_metadata_does() {
    let server = MemoryServer::new();
    let spec = json!({"holderIdentity": "gone", "leaseDurationSeconds": 60, "renewTime": "2001-01-01T00:00:00.000000Z", "strategy": "x"});
    server.create(&leases(), json!({"metadata": {"name": "lock"}, "spec": spec}));
    let _a = candidate(server.client(), "a").await;
    pass(40).await;
    server.patch(&leases(), "lock", json!({"metadata": {"labels": {"a": "b"}}}));
    assert!((19 * SECOND..25 * SECOND).contains(&time_until_held_by(&server, "a").await));
    assert_eq!(lease(&server)["strategy"], "x");
}

#[tokio::test(start_paused = true)]
async fn a_restarted_holder_leads_again_at_once() {
    let server = MemoryServer::new();
    drop(candidate(server.client(), "a").await);
    pass(1).await;
    add_node(&server, "n");
    let _again = candidate(server.client(), "a").await;
    assert_eq!((label_of(&server, "n"), &lease(&server)["leaseTransitions"]), (Some("a".into()), &json!(0)));
    assert_eq!(lease(&server)["acquireTime"], "2026-01-01T00:00:00.000000Z");
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_at_the_deadline_and_leaves_the_lease_to_run_out() {
    for fault in [Fault::Status(500), Fault::Hang] {
        let server = MemoryServer::new();
        let a = candidate(server.client(), "a").await;
        server.inject(move |request| is_lease(request).then_some(fault));
        pass(9).await;
        assert!(!a.has_ended());
        pass(2).await;
        settle().await;
        assert!(a.failure().await.to_string().contains("not renewed in time"));
        assert_eq!(lease(&server)["holderIdentity"], "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_finds_another_holder_stops_at_once_and_does_not_release() {
    let server = MemoryServer::new();
    let a = candidate(server.client(), "a").await;
    server.patch(&leases(), "lock", json!({"spec": {"holderIdentity": "usurper"}}));
    pass(3).await;
    assert_eq!(a.failure().await.to_string(), "leader election: lost the lease default/lock to usurper");
    assert_eq!(lease(&server)["holderIdentity"], "usurper");
}

#[tokio::test(start_paused = true)]
async fn a_release_goes_by_what_the_server_says_now() {
    let server = MemoryServer::new();
    let a = candidate(server.client(), "a").await;
    server.patch(&leases(), "lock", json!({"spec": {"holderIdentity": "usurper"}}));
    a.stop().await.unwrap();
    assert_eq!(lease(&server)["holderIdentity"], "usurper");
}

#[tokio::test(start_paused = true)]
async fn no_write_of_an_elected_controller_passes_unless_it_leads_not_even_to_a_back_end() {
    let server = MemoryServer::new();
    server.serve_backend("cloud", kubeloop::testing::WatchFixture::parse("anything that answers", "").unwrap());
    let (tell, told) = tokio::sync::oneshot::channel();
    let manager = elected(server.client(), "a").controller("c", |context: Context| async move {
        _ = tell.send(context.client().clone());
        pending().await
    });
    let a = Running::start(manager).await;
    let client = told.await.unwrap();
    let send = async |method| client.call("cloud", Request::new(method, "/api/v1/nodes/n")).await.is_ok();
    assert!(send(http::Method::DELETE).await);

    // The clock jumps and no other task has run yet, as when a frozen process wakes.
    let mut jump = std::pin::pin!(tokio::time::advance(10 * SECOND));
    _ = futures_util::FutureExt::now_or_never(&mut jump);
    assert!(!a.has_ended());
    assert_eq!((send(http::Method::DELETE).await, send(http::Method::GET).await), (false, true));
    pass(2).await;
    assert!(a.failure().await.to_string().contains("not renewed in time"));
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_renewed_until_the_last_sync_has_ended() {
    let server = MemoryServer::new();
    add_node(&server, "n");
    let slow = |turn: Turn| async {
        pass(18).await;
        turn.label("a").await
    };
    let a = Running::start(toy(elected(server.client(), "a"), 1, slow)).await;
    let _b = candidate(server.client(), "b").await;
    a.stop().await.unwrap();
    assert_eq!((label_of(&server, "n"), &lease(&server)["holderIdentity"]), (Some("a".into()), &json!("")));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_lost_during_a_shutdown_ends_the_running_syncs_at_once() {
    let server = MemoryServer::new();
    add_node(&server, "n");
    let a = Running::start(toy(elected(server.client(), "a"), 1, |_| pending())).await;
    server.patch(&leases(), "lock", json!({"spec": {"holderIdentity": "usurper"}}));
    let start = Instant::now();
    assert!(a.stop().await.unwrap_err().to_string().contains("lost the lease"));
    assert!(start.elapsed() < 5 * SECOND, "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_does_not_act_on_what_its_lagging_watch_shows() {
    let server = MemoryServer::new();
    add_node(&server, "n");
    let link = Faulty::new(server.clone());
    link.inject(|request| (request.is_write() && !is_lease(request)).then_some(Fault::Delay(SECOND)));
    let a = candidate(Client::from_transport(link), "a").await;
    server.delay_watches(3600 * SECOND);
    let _b = candidate(server.client(), "b").await;
    a.stop().await.unwrap();
    time_until_held_by(&server, "b").await;
    server.delay_watches(Duration::ZERO);
    pass(10).await;
    assert_eq!(label_of(&server, "n"), Some("a".into()));
}

#[tokio::test(start_paused = true)]
async fn unelected_controllers_take_no_lease() {
    let server = MemoryServer::new();
    let _running = Running::start(elected(server.client(), "a").unelected_controller("c", |_| pending())).await;
    assert_eq!(server.requests(), []);
}

#[tokio::test(start_paused = true)]
async fn the_release_waits_for_a_write_whose_outcome_is_unknown() {
    for (fault, seconds) in
        [(Fault::LoseRequest, 5), (Fault::Status(504), 5), (Fault::Status(502), 5), (Fault::Status(422), 0)]
    {
        let server = MemoryServer::new();
        add_node(&server, "n");
        server.inject(move |request| request.path.contains("/nodes/").then_some(fault));
        let start = Instant::now();
        candidate(server.client(), "a").await.stop().await.unwrap();
        assert_eq!((start.elapsed().as_secs(), &lease(&server)["holderIdentity"]), (seconds, &json!("")), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_event_that_explains_a_fatal_failure_is_sent_before_the_release() {
    let server = MemoryServer::new();
    add_node(&server, "n");
    server.inject(|request| request.path.contains("/events").then_some(Fault::Delay(SECOND / 10)));
    let give_up = |turn: Turn| async move {
        turn.context.events("toy").warning(&kubeloop::events::ObjectRef::named(&nodes(), "n"), "GivingUp", "why");
        Err(kubeloop::controllers::SyncError::fatal("enough"))
    };
    let _a = Running::start(toy(elected(server.client(), "a"), 1, give_up)).await;
    pass(3).await;
    assert!(events(&server).contains(&"Warning GivingUp".into()));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_takes_four_seconds_for_each_request_still_gets_a_leader() {
    let server = MemoryServer::new();
    server.inject(|request| is_lease(request).then_some(Fault::Delay(4 * SECOND)));
    let a = candidate(server.client(), "a").await;
    pass(600).await;
    assert!(!a.has_ended() && lease(&server)["holderIdentity"] == "a");
}

#[tokio::test(start_paused = true)]
async fn two_managers_on_clones_of_one_client_are_two_candidates() {
    let (server, leaders) = (MemoryServer::new(), std::sync::Arc::new(parking_lot::Mutex::new(0)));
    let client = server.client();
    let start = || {
        let leaders = leaders.clone();
        let manager = Manager::new(client.clone()).leader_election(LeaderElection::new("default", "lock"));
        Running::start(manager.controller("c", |context: Context| async move {
            context.ready().await;
            *leaders.lock() += 1;
            pending().await
        }))
    };
    let _both = tokio::join!(start(), start());
    pass(60).await;
    assert_eq!(*leaders.lock(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_whose_writes_are_dry_runs_never_leads() {
    let server = MemoryServer::new();
    let client = server.client().dry_run();
    let _a = candidate(client.clone(), "a").await;
    pass(60).await;
    assert!(client.env().render_metrics().contains("leader_election_master_status{name=\"lock\"} 0"));
}

#[tokio::test(start_paused = true)]
async fn the_release_waits_for_a_write_that_a_task_of_ones_own_still_has_under_way() {
    let server = MemoryServer::new();
    server.inject(|request| request.path.contains("/nodes").then_some(Fault::Delay(3 * SECOND)));
    let manager = elected(server.client(), "a").controller("c", |context: Context| async move {
        context.ready().await;
        let api = context.client().api_at::<kubeloop::DynamicObject>(nodes());
        tokio::spawn(async move { api.create(&json!({"metadata": {"name": "n"}})).await });
        pending().await
    });
    let start = Instant::now();
    Running::start(manager).await.stop().await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_also_lists_again_for_an_informer_that_the_program_runs_itself() {
    let server = MemoryServer::new();
    let a = candidate(server.client(), "a").await;
    let (tell, told) = tokio::sync::oneshot::channel();
    let _b = Running::start(elected(server.client(), "b").controller("c", |context: Context| async move {
        let factory = kubeloop::informer::InformerFactory::new(kubeloop::informer::InformerOptions::default());
        let informer = factory.informer(&context.client().api_at::<kubeloop::DynamicObject>(nodes()));
        let queue = context.queue("q", kubeloop::workqueue::default_controller_rate_limiter());
        factory.start();
        context.ready().await;
        context.enqueue(&informer, &queue, |event| [event.key()])?;
        context.ready().await;
        _ = tell.send(informer.lister().list().len());
        pending().await
    }))
    .await;
    server.delay_watches(3600 * SECOND);
    add_node(&server, "n");
    a.stop().await.unwrap();
    assert_eq!(told.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_leader_with_a_long_retry_period_survives_one_failed_renewal() {
    let server = MemoryServer::new();
    let election = LeaderElection::new("default", "lock").identity("a").timing(15 * SECOND, 10 * SECOND, 5 * SECOND);
    let manager = Manager::new(server.client()).leader_election(election.unwrap());
    let _running = Running::start(toy(manager, 1, |turn| turn.label("a"))).await;
    let began = Instant::now();
    server.inject(move |_| (began.elapsed() < 6 * SECOND).then_some(Fault::RefuseConnection));
    pass(60).await;
    let before = lease(&server);
    pass(5).await;
    assert_ne!(lease(&server)["renewTime"], before["renewTime"]);
}

#[tokio::test(start_paused = true)]
async fn a_candidate_whose_answers_come_after_the_deadline_does_not_keep_the_lease_from_others() {
    let server = MemoryServer::new();
    let wire = Faulty::new(server.clone());
    wire.inject(|request| is_lease(request).then_some(Fault::Delay(SECOND * 9 / 10)));
    let hasty = LeaderElection::new("default", "lock").timing(2 * SECOND, SECOND * 8 / 10, SECOND / 5).unwrap();
    let slow = Manager::new(Client::from_transport(wire)).leader_election(hasty);
    let _slow = Running::start(toy(slow, 1, |turn| turn.label("slow"))).await;
    pass(10).await;
    let _quick = candidate(server.client(), "quick").await;
    assert!(time_until_held_by(&server, "quick").await < 10 * SECOND);
}
