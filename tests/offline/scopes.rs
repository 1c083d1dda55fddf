//! Work that ends before its controller does, and what becomes of its informers.

use std::{future::pending, sync::Arc, time::Duration};

use kubeloop::{
    DynamicObject,
    client::Resource,
    controllers::{Context, SyncError},
    k8s_openapi::api::core::v1::Node,
    manager::Manager,
    testing::MemoryServer,
};
use parking_lot::Mutex;

use crate::{harness::*, toy::*};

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
