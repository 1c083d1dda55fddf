use std::{future::pending, sync::Arc, time::Duration};

use kubeloop::{
    DynamicObject,
    client::Resource,
    controllers::{Context, SyncError},
    k8s_openapi::api::core::v1::Node,
    manager::Manager,
    testing::{Fault, MemoryServer},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{harness::*, toy::*};

/// The milliseconds at which one key is synced in 301 s, if the nth sync ends as `outcome(n)` says.
async fn sync_times(outcome: fn(usize) -> Result<(), SyncError>) -> (Vec<u128>, String) {
    let (client, times, start) = (with_nodes(&["a"]).client(), Arc::new(Mutex::new(Vec::new())), Instant::now());
    let seen = times.clone();
    let running = Running::start(toy(Manager::new(client.clone()), 1, move |_| {
        seen.lock().push(start.elapsed().as_millis());
        let count = seen.lock().len();
        async move { outcome(count) }
    }))
    .await;
    pass(301).await;
    let metrics = client.env().render_metrics();
    running.stop().await.unwrap();
    (times.lock().clone(), metrics)
}

#[tokio::test(start_paused = true)]
async fn a_key_is_dropped_after_max_retries_and_starts_afresh_at_the_resync() {
    let (times, metrics) = sync_times(|_| Err("no".into())).await;
    assert_eq!(times, [0, 5, 15, 35, 300_000, 300_005, 300_015, 300_035]);
    assert!(metrics.contains("kubeloop_dropped_keys_total{name=\"toy\"} 2\n"), "{metrics}");
}

#[tokio::test(start_paused = true)]
async fn a_success_resets_the_backoff() {
    let (times, _) = sync_times(|n| if [1, 2, 4].contains(&n) { Err("no".into()) } else { Ok(()) }).await;
    assert_eq!(times, [0, 5, 15, 300_000, 300_005]);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_is_not_retried() {
    assert_eq!(sync_times(|_| Err(SyncError::permanent("never"))).await.0, [0, 300_000]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_its_key_and_the_worker_goes_on() {
    assert_eq!(sync_times(|n| if n == 1 { panic!("boom") } else { Ok(()) }).await.0, [0, 5, 300_000]);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_failure_stops_the_manager() {
    let manager = toy(Manager::new(with_nodes(&["a"]).client()), 1, |_| async { Err(SyncError::fatal("enough")) });
    assert_eq!(Running::start(manager).await.failure().await.to_string(), "toy: enough");
}

#[tokio::test(start_paused = true)]
async fn a_dead_handler_or_a_failed_set_up_stops_the_manager() {
    let manager = Manager::new(with_nodes(&["a"]).client()).controller("c", |context: Context| async move {
        context.informer(&context.api::<Node>()).add_handler(|_| panic!("boom"))?;
        context.ready().await;
        pending().await
    });
    assert_eq!(Running::start(manager).await.failure().await.to_string(), "informer nodes: a handler panicked: boom");

    let manager = Manager::new(MemoryServer::new().client()).controller("c", |_| async { Err("bad idea".into()) });
    assert_eq!(Running::start(manager).await.failure().await.to_string(), "c: bad idea");
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_the_running_sync_and_starts_no_other() {
    let server = with_nodes(&["a", "b"]);
    let slow = |turn: Turn| async {
        pass(5).await;
        turn.label("x").await
    };
    let (running, start) = (Running::start(toy(Manager::new(server.client()), 1, slow)).await, Instant::now());
    running.stop().await.unwrap();
    assert_eq!((label_of(&server, "a"), label_of(&server, "b")), (Some("x".into()), None));
    assert_eq!((start.elapsed().as_millis(), server.open_watches().len()), (4999, 0));
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_hangs_delays_the_stop_by_twenty_seconds() {
    let running = Running::start(toy(Manager::new(with_nodes(&["a"]).client()), 1, |_| pending())).await;
    let start = Instant::now();
    running.stop().await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(20));
}

#[tokio::test(start_paused = true)]
async fn no_worker_starts_before_the_cache_and_a_stop_until_then_is_clean() {
    let server = with_nodes(&["a"]);
    server.inject(|request| (!request.is_write()).then_some(Fault::Hang));
    let running = Running::start(toy(Manager::new(server.client()), 1, |turn| turn.label("x"))).await;
    pass(60).await;
    running.stop().await.unwrap();
    assert_eq!(server.take_writes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_missing_resource_holds_up_only_its_own_controller_and_mends() {
    let (server, widgets) = (with_nodes(&["a"]), Resource::cluster("example.com/v1", "Widget", "widgets"));
    let (started, resource) = (Arc::new(Mutex::new(false)), widgets.clone());
    let flag = started.clone();
    let manager = Manager::new(server.client()).controller("widgets", |context: Context| async move {
        context.informer(&context.client().api_at::<DynamicObject>(resource));
        context.ready().await;
        *flag.lock() = true;
        Ok(())
    });
    let _running = Running::start(toy(manager, 1, |turn| turn.label("x"))).await;
    pass(600).await;
    assert_eq!((label_of(&server, "a"), *started.lock()), (Some("x".into()), false));
    server.serve(widgets);
    pass(60).await;
    assert!(*started.lock());
}

#[tokio::test(start_paused = true)]
async fn a_change_overtakes_the_initial_list_which_still_finishes_under_constant_change() {
    let server = MemoryServer::new();
    (0..10_000).for_each(|n| add_node(&server, &format!("n{n:05}")));
    let order = Arc::new(Mutex::new(Vec::new()));
    let (seen, churn) = (order.clone(), server.clone());
    let _running = Running::start(toy(Manager::new(server.client()).resync(Duration::ZERO), 1, move |turn| {
        seen.lock().push(turn.key.to_string());
        let count = seen.lock().len();
        // From the hundredth sync on, there are changes to a Node at the far end.
        if (100..40_000).contains(&count) && count % 20 == 0 {
            churn.patch(&nodes(), "n09999", json!({"metadata": {"labels": {"n": count.to_string()}}}));
        }
        async {
            settle().await;
            Ok(())
        }
    }))
    .await;
    pass(60).await;
    let order = order.lock();
    assert!(order[100..103].contains(&"n09999".into()), "{:?}", &order[98..105]);
    assert_eq!(order.iter().collect::<std::collections::BTreeSet<_>>().len(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_its_own_writes_keep_queueing_is_reported_and_one_that_others_queue_is_not() {
    for (own_writes, expected) in [(true, 1), (false, 0)] {
        let server = with_nodes(&["a"]);
        let (client, other) = (server.client(), server.clone());
        let _running = Running::start(toy(Manager::new(client.clone()), 1, move |turn| {
            let other = other.clone();
            async move {
                pass(1).await;
                turn.overwrite(&turn.context.env().now().as_second().to_string()).await?;
                if !own_writes {
                    other.patch(&nodes(), "a", json!({"metadata": {"labels": {"by": "someone"}}}));
                }
                settle().await;
                Ok(())
            }
        }))
        .await;
        pass(30).await;
        let line = format!("kubeloop_hot_loops_total{{name=\"toy\"}} {expected}\n");
        assert!(client.env().render_metrics().contains(&line), "{own_writes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_loop_in_a_second_cluster_is_reported_too() {
    use kubeloop::{ObjectKey, controllers::Controller, workqueue::default_controller_rate_limiter};

    struct Stamper(Context, kubeloop::client::Api<Node>);
    impl Controller for Stamper {
        type Key = ObjectKey;

        async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
            pass(1).await;
            let stamp = json!({"metadata": {"labels": {"at": self.0.env().now().as_second().to_string()}}});
            self.1.patch(key, &kubeloop::client::Patch::merge(stamp)).await?;
            Ok(())
        }
    }
    let server = MemoryServer::new();
    add_node(&server.cluster("remote"), "a");
    let client = server.client();
    let _running = Running::start(Manager::new(client.clone()).controller("c", |context| async move {
        let (api, queue) =
            (context.client().cluster("remote").api(), context.queue("c", default_controller_rate_limiter()));
        context.enqueue(&context.informer(&api), &queue, |event| [event.key()])?;
        context.run(Stamper(context.clone(), api), queue, 1).await
    }))
    .await;
    pass(30).await;
    assert!(client.env().render_metrics().contains("kubeloop_hot_loops_total{name=\"c\"} 1\n"));
}

#[tokio::test(start_paused = true)]
async fn no_sync_starts_after_a_fatal_one() {
    let (server, syncs) = (with_nodes(&["a", "b"]), Arc::new(Mutex::new(0)));
    let counted = syncs.clone();
    let give_up = move |_| {
        *counted.lock() += 1;
        async { Err(SyncError::fatal("enough")) }
    };
    Running::start(toy(Manager::new(server.client()), 1, give_up)).await.failure().await;
    assert_eq!(*syncs.lock(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_waits_for_an_informer_does_not_go_on_with_an_empty_cache_at_shutdown() {
    let (server, maps) = (with_nodes(&["a"]), Resource::namespaced("v1", "ConfigMap", "configmaps"));
    server.create(&maps, json!({"metadata": {"name": "settings"}}));
    server.inject(|request| request.path.contains("configmaps").then_some(Fault::Delay(Duration::from_secs(3))));
    let running = Running::start(toy(Manager::new(server.client()), 1, move |turn| {
        let api = turn.context.client().api_at::<DynamicObject>(maps.clone());
        async move {
            let maps = turn.context.informer(&api).lister();
            turn.context.ready().await;
            turn.label(&maps.list().len().to_string()).await
        }
    }))
    .await;
    running.stop().await.unwrap();
    assert_eq!(label_of(&server, "a").unwrap(), "1");
}

#[tokio::test(start_paused = true)]
async fn a_short_resync_period_holds_for_an_informer_that_is_running_already() {
    let events = Arc::new(Mutex::new(0));
    let count = events.clone();
    let manager = Manager::new(with_nodes(&["a"]).client()).controller("c", move |context: Context| async move {
        let nodes = context.informer(&context.api::<Node>());
        context.ready().await;
        let queue = context.queue("c", kubeloop::workqueue::default_controller_rate_limiter());
        let scope = context.scope().with_resync(Duration::from_secs(10));
        scope.enqueue(&nodes, &queue, move |event| {
            *count.lock() += 1;
            [event.key()]
        })?;
        pending().await
    });
    let _running = Running::start(manager).await;
    pass(35).await;
    assert_eq!(*events.lock(), 4);
}

#[tokio::test]
async fn a_backlog_of_syncs_that_never_wait_leaves_room_for_other_tasks() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    let (server, syncs) = (MemoryServer::new(), std::sync::Arc::new(AtomicU32::new(0)));
    (0..100).for_each(|number| add_node(&server, &format!("n{number}")));
    let count = syncs.clone();
    let compute = move |_| {
        let began = std::time::Instant::now();
        while began.elapsed() < std::time::Duration::from_millis(2) {}
        count.fetch_add(1, Relaxed);
        std::future::ready(Ok(()))
    };
    // It stands for the renewal of the lease.
    let neighbour = tokio::spawn(async move {
        let (mut seen, mut most_in_a_row) = (0, 0);
        while seen < 100 {
            tokio::task::yield_now().await;
            most_in_a_row = most_in_a_row.max(syncs.load(Relaxed) - std::mem::replace(&mut seen, syncs.load(Relaxed)));
        }
        assert!(most_in_a_row <= 2, "{most_in_a_row}");
    });
    toy(Manager::new(server.client()), 1, compute).run(async { neighbour.await.unwrap() }).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_an_earlier_run_has_ended_is_refused() {
    let manager = Manager::new(MemoryServer::new().client()).controller("c", |context| async move {
        let [batch, queue] =
            ["q"; 2].map(|name| context.queue(name, kubeloop::workqueue::default_controller_rate_limiter()));
        _ = tokio::time::timeout(std::time::Duration::from_secs(1), context.run(Idle, queue.clone(), 1)).await;
        batch.shut_down();
        context.run(Idle, batch, 1).await.expect("another queue of that name is worked off");
        context.run(Idle, queue, 1).await
    });
    let outcome = manager.run(pass(60)).await;
    assert!(outcome.is_err_and(|failure| failure.to_string().contains("an earlier `run`")));
}

#[tokio::test(start_paused = true)]
async fn a_manager_without_resyncs_has_none_for_a_plain_handler_either() {
    let (server, heard) = (with_nodes(&["a"]), Arc::new(Mutex::new(0)));
    let count = heard.clone();
    let manager = Manager::new(server.client()).resync(Duration::ZERO).controller("c", |context: Context| async move {
        context.informer(&context.api::<Node>()).add_handler(move |_| *count.lock() += 1)?;
        context.ready().await;
        pending().await
    });
    let _running = Running::start(manager).await;
    pass(1000).await;
    assert_eq!(*heard.lock(), 1);
}
