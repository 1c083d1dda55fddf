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

fn with_nodes(names: &[&str]) -> MemoryServer {
    let server = MemoryServer::new();
    names.iter().for_each(|name| add_node(&server, name));
    server
}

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
async fn waiting_for_a_resource_that_is_not_served_ends_with_the_scope() {
    let (tell, told) = tokio::sync::oneshot::channel();
    let manager = Manager::new(MemoryServer::new().client()).controller("c", |context| async move {
        let (scope, absent) = (context.scope(), kubeloop::client::Resource::cluster("example.com/v1", "A", "as"));
        scope.informer(&scope.client().api_at::<kubeloop::DynamicObject>(absent));
        tokio::join!(scope.ready(), async {
            pass(10).await;
            scope.stop().await;
        });
        _ = tell.send(());
        Ok(())
    });
    let _running = Running::start(manager).await;
    tokio::time::timeout(Duration::from_secs(11), told).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_informer_of_a_scope_lives_as_long_as_the_scopes_tasks() {
    let (server, (tell, told)) = (MemoryServer::new(), tokio::sync::oneshot::channel());
    let _running = Running::start(Manager::new(server.client()).controller("c", |context: Context| async move {
        let scope = context.scope();
        let nodes = scope.informer(&scope.api::<Node>()).lister();
        scope.ready().await;
        scope.spawn(async move {
            pass(5).await;
            _ = tell.send(nodes.list().len());
            Ok(())
        });
        drop(scope);
        pending().await
    }))
    .await;
    add_node(&server, "a");
    assert_eq!(told.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_informer_of_a_scope_outlasts_a_sync_that_is_running_at_the_shutdown() {
    struct Slow(kubeloop::informer::Lister<Node>, Arc<Mutex<usize>>);

    impl kubeloop::controllers::Controller for Slow {
        type Key = u8;

        async fn sync(&self, _: &u8) -> Result<(), SyncError> {
            pass(10).await;
            *self.1.lock() = self.0.list().len();
            Ok(())
        }
    }
    let (server, seen) = (MemoryServer::new(), Arc::new(Mutex::new(0)));
    let count = seen.clone();
    let running = Running::start(Manager::new(server.client()).controller("c", |context: Context| async move {
        let scope = context.scope();
        let queue = scope.queue("q", kubeloop::workqueue::default_controller_rate_limiter());
        queue.add(0);
        scope.run(Slow(scope.informer(&scope.api::<Node>()).lister(), count), queue, 1).await
    }))
    .await;
    let add_later = async {
        pass(5).await;
        add_node(&server, "a");
    };
    tokio::join!(running.stop(), add_later).0.unwrap();
    assert_eq!((*seen.lock(), server.open_watches()), (1, vec![]));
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
async fn a_scope_outlives_the_scope_that_it_was_made_of() {
    let server = MemoryServer::new();
    let _running = Running::start(Manager::new(server.client()).controller("c", |context: Context| async move {
        let inner = context.scope().scope();
        inner.informer(&inner.api::<Node>());
        inner.ready().await;
        pending().await
    }))
    .await;
    assert_eq!(server.open_watches().len(), 1);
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
async fn a_scope_that_stops_takes_its_handlers_off_an_informer_that_goes_on() {
    let (server, heard) = (with_nodes(&["a"]), Arc::new(Mutex::new(0)));
    let count = heard.clone();
    let _running = Running::start(Manager::new(server.client()).controller("c", |context: Context| async move {
        let (nodes, scope) = (context.informer(&context.api::<Node>()), context.scope());
        let queue = scope.queue("q", kubeloop::workqueue::default_controller_rate_limiter());
        let inner = scope.scope();
        for (context, count) in [(&scope, count.clone()), (&inner, count)] {
            context.enqueue(&nodes, &queue, move |event| {
                *count.lock() += 1;
                [event.key()]
            })?;
        }
        context.ready().await;
        scope.ready().await;
        inner.ready().await;
        scope.stop().await;
        pending().await
    }))
    .await;
    add_node(&server, "b");
    settle().await;
    assert_eq!(*heard.lock(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_is_stopped_before_its_informer_has_started_does_not_hold_up_the_controller() {
    for is_nested in [false, true] {
        let (tell, mut told) = tokio::sync::oneshot::channel();
        let manager = Manager::new(with_nodes(&["a"]).client()).controller("c", move |context: Context| async move {
            let queue = context.queue("c", kubeloop::workqueue::default_controller_rate_limiter());
            let scope = context.scope();
            let inner = if is_nested { scope.scope() } else { scope.clone() };
            let optional = inner.informer(&inner.api::<Node>());
            context.enqueue(&optional, &queue, |event| [event.key()])?;
            scope.stop().await;
            context.ready().await;
            _ = tell.send(());
            pending().await
        });
        let _running = Running::start(manager).await;
        pass(1).await;
        assert_eq!(told.try_recv(), Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_one_whose_inner_scope_ends_while_it_waits_for_its_last_sync() {
    let (tell, mut told) = tokio::sync::oneshot::channel();
    let manager = Manager::new(with_nodes(&["a"]).client()).controller("c", move |context: Context| async move {
        let queue = context.queue("c", kubeloop::workqueue::default_controller_rate_limiter());
        let outer = context.scope();
        let inner = outer.scope();
        let unserved = Resource::cluster("example.com/v1", "Widget", "widgets");
        let optional = inner.informer(&inner.client().api_at::<DynamicObject>(unserved));
        context.enqueue(&optional, &queue, |event| [event.key()])?;
        outer.spawn(async move {
            inner.ready().await;
            Ok(())
        });
        outer.spawn(run_toy(outer.clone(), 1, |_| futures_util::FutureExt::map(pass(10), Ok)));
        let stop_it = async {
            pass(1).await;
            outer.stop().await;
        };
        tokio::join!(context.ready(), stop_it);
        _ = tell.send(());
        pending().await
    });
    let _running = Running::start(manager).await;
    pass(20).await;
    assert_eq!(told.try_recv(), Ok(()));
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
async fn a_sync_that_waits_for_an_informer_does_not_go_on_with_an_empty_cache_when_its_scope_is_stopped() {
    let server = MemoryServer::new();
    add_node(&server, "a");
    let slow = kubeloop::testing::Fault::Delay(Duration::from_secs(60));
    server.inject(move |request| request.path.contains("/namespaces").then_some(slow));
    let wait_and_label = |turn: Turn| async move {
        turn.context.informer(&turn.context.api::<kubeloop::k8s_openapi::api::core::v1::Namespace>());
        turn.context.ready().await;
        turn.label("us").await
    };
    let manager = Manager::new(server.client()).controller("c", move |context| async move {
        let scope = context.scope();
        context.spawn(run_toy(scope.clone(), 1, wait_and_label));
        pass(5).await;
        scope.stop().await;
        std::future::pending().await
    });
    let _running = Running::start(manager).await;
    pass(10).await;
    assert!(server.requests().iter().any(|request| request.path.contains("/namespaces")));
    assert_eq!(label_of(&server, "a"), None);
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_gives_up_on_a_scope_of_its_own_goes_on() {
    let server = with_nodes(&["a"]);
    let give_up_and_label = |turn: Turn| async move {
        let scope = turn.context.scope();
        let widgets = Resource::namespaced("example.com/v1", "Widget", "widgets");
        scope.informer(&scope.client().api_at::<kubeloop::PartialObjectMetadata>(widgets));
        tokio::join!(scope.ready(), async {
            pass(5).await;
            scope.stop().await;
        });
        turn.label("us").await
    };
    let _running = Running::start(toy(Manager::new(server.client()), 1, give_up_and_label)).await;
    pass(10).await;
    assert_eq!(label_of(&server, "a").as_deref(), Some("us"));
}

#[tokio::test(start_paused = true)]
async fn a_periodic_key_does_not_keep_the_informers_of_a_dropped_scope() {
    let server = with_nodes(&["a"]);
    let _running = Running::start(Manager::new(server.client()).controller("c", |context: Context| async move {
        let scope = context.scope();
        scope.informer(&scope.api::<Node>());
        scope.enqueue_periodically(&scope.queue("q", kubeloop::workqueue::default_controller_rate_limiter()), "all");
        scope.ready().await;
        drop(scope);
        pending().await
    }))
    .await;
    let requests = server.requests().len();
    pass(3600).await;
    assert_eq!(server.requests().len(), requests);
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

#[test]
fn an_informer_that_stopped_counts_against_readiness_only_while_a_scope_waits_for_it() {
    let widgets = || Resource::cluster("example.com/v1", "Widget", "widgets");
    let story = |stops_the_scope: bool| {
        let set_up = move |context: Context| async move {
            context.ready().await;
            let factory = kubeloop::informer::InformerFactory::new(kubeloop::informer::InformerOptions::default());
            let tenant = factory.informer(&context.client().api_at::<DynamicObject>(widgets()));
            let scope = context.scope();
            let queue = scope.queue("tenant", kubeloop::workqueue::default_controller_rate_limiter());
            scope.enqueue(&tenant, &queue, |event| [event.key()])?;
            scope.spawn(run_toy(scope.clone(), 1, |turn| turn.label("us")));
            factory.start();
            pass(1).await;
            drop(factory);
            pass(1).await;
            if stops_the_scope {
                scope.stop().await;
            }
            pending().await
        };
        let drive =
            kubeloop::drive::Drive::parse("f", "wait: 10s").unwrap().prepare(move |server| server.unserve(&widgets()));
        drive.run(|client| Manager::new(client).controller("c", set_up)).to_string()
    };
    assert!(story(false).contains("has stopped"), "{}", story(false));
    assert!(!story(true).contains("not ready"), "{}", story(true));
}
