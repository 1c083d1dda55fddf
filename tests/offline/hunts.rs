//! What a hunt in the steps of a drive must try, and what it must not be fooled by.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use kubeloop::{
    client::DeleteOptions,
    drive::Drive,
    k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node},
    prelude::*,
    testing::MemoryServer,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::{harness::*, toy::*};

const CREATE: &str = "create: {apiVersion: v1, kind: Node, metadata: {name: a}}\n";

fn every_node_is_labelled(server: &MemoryServer) -> Result<(), String> {
    let is_bare = |node: &serde_json::Value| node["metadata"]["labels"]["by"].is_null();
    if server.list(&nodes()).iter().any(is_bare) { Err("a Node has no label".into()) } else { Ok(()) }
}

fn drive(steps: &str) -> Drive {
    Drive::parse("f", steps).unwrap().invariant(every_node_is_labelled)
}

fn failure_of(drive: &Drive, add_controllers: impl Fn(Manager) -> Manager + Send + Sync + 'static) -> String {
    *catch_unwind(AssertUnwindSafe(|| drive.hunt(add_controllers))).unwrap_err().downcast().unwrap()
}

/// A controller that calls `sync` with its context and its queue.
struct Closure<F>(Context, RateLimitingQueue<ObjectKey>, F);

impl<F, Done> Controller for Closure<F>
where
    F: Fn(Context, RateLimitingQueue<ObjectKey>, ObjectKey) -> Done + Send + Sync + 'static,
    Done: Future<Output = Result<(), SyncError>> + Send,
{
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        self.2(self.0.clone(), self.1.clone(), key.clone()).await
    }
}

async fn over_nodes<F>(context: Context, sync: F) -> Result<(), SyncError>
where
    Closure<F>: Controller<Key = ObjectKey>,
{
    let queue = context.queue("nodes", default_controller_rate_limiter());
    context.enqueue(&context.informer(&context.api::<Node>()), &queue, |event| [event.key()])?;
    context.run(Closure(context.clone(), queue.clone(), sync), queue, 1).await
}

/// Labels a Node if it has no label, by what the server says.
async fn label(context: Context, key: ObjectKey) -> Result<(), SyncError> {
    let api = context.api::<Node>();
    if api.get(&key).await?.label("by").is_none() {
        api.patch(&key, &Patch::merge(json!({"metadata": {"labels": {"by": "us"}}}))).await?;
    }
    Ok(())
}

#[test]
fn a_step_that_cannot_be_done_is_no_pass() {
    let failure =
        failure_of(&drive(&CREATE.replace("name: a", "name: My_Node")), |it| toy(it, 1, |turn| turn.label("us")));
    assert!(failure.contains("My_Node"), "{failure}");
}

#[test]
fn a_write_after_a_wait_is_no_failure_and_meets_faults_too() {
    let failed_deletions = Arc::new(Mutex::new(0));
    let count = failed_deletions.clone();
    let expire = move |context: Context, queue: RateLimitingQueue<ObjectKey>, key: ObjectKey| {
        let count = count.clone();
        async move {
            let api = context.api::<Node>();
            let node = match api.get(&key).await {
                Err(error) if error.is_missing_object() => return Ok(()),
                node => node?,
            };
            let age = context.env().now().duration_since(node.metadata.creation_timestamp.unwrap().0).unsigned_abs();
            match Duration::from_secs(280).checked_sub(age) {
                Some(left) => queue.add_after(key, left + Duration::from_secs(1)),
                None => api.delete(&key, &DeleteOptions::default()).await.inspect_err(|_| *count.lock() += 1)?,
            }
            Ok(())
        }
    };
    Drive::parse("f", format!("{CREATE}---\nwait: 10m\n")).unwrap().hunt(move |manager| {
        let expire = expire.clone();
        manager.controller("expiry", |context| over_nodes(context, expire))
    });
    assert!(*failed_deletions.lock() > 0);
}

#[test]
fn the_write_of_a_slow_sync_meets_faults_before_any_storm() {
    let forgets_errors = |turn: Turn| async {
        sleep(Duration::from_secs(2)).await;
        _ = turn.label("us").await;
        Ok(())
    };
    let failure = failure_of(&drive(CREATE), move |manager| toy(manager, 1, forgets_errors));
    assert!(failure.starts_with("seed 0 fails") && failure.contains("no label"), "{failure}");
    assert!(failure.contains("the-write-of-a-slow-sync"), "each test has a folder of its own: {failure}");
}

#[test]
fn an_unelected_controller_needs_no_lease() {
    let sync = |context, _, key| label(context, key);
    drive(CREATE).hunt(move |manager| manager.unelected_controller("c", move |context| over_nodes(context, sync)));
}

#[test]
fn the_namespace_is_that_of_the_recording() {
    let recording = json!({"kubeloopRecording": 2, "origin": "edited", "namespace": "shop"}).to_string() + "\n";
    Drive::parse("f", recording).unwrap().hunt(|manager| {
        manager.controller("c", |context| async move {
            assert_eq!(context.client().default_namespace(), "shop");
            std::future::pending().await
        })
    });
}

#[test]
fn the_events_of_each_watch_come_late() {
    let steps = format!("{CREATE}---\ncreate: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: m}}}}\n");
    let drive = Drive::parse("f", steps).unwrap();
    // Of the three watches, that of the Nodes is the last in the alphabet.
    let failure = failure_of(&drive, |manager| {
        manager.controller("c", |context| async move {
            context.informer(&context.api::<Namespace>());
            let (nodes, maps) =
                (context.informer(&context.api::<Node>()), context.informer(&context.api::<ConfigMap>()));
            context.ready().await;
            while maps.lister().keys().is_empty() {
                sleep(Duration::from_secs(1)).await;
            }
            sleep(Duration::from_secs(1)).await;
            assert!(!nodes.lister().keys().is_empty(), "the Node is late");
            std::future::pending().await
        })
    });
    assert!(
        failure.starts_with("seed 0 fails") && failure.contains("hears nothing on WATCH /api/v1/nodes for 6s"),
        "{failure}"
    );
}

#[test]
fn a_sync_that_queues_its_key_again_at_once_ends_a_drive_and_a_hunt() {
    let spin = |only_after_a_fault: bool| {
        move |context: Context, queue: RateLimitingQueue<ObjectKey>, key: ObjectKey| async move {
            if key.name() == "again" || !only_after_a_fault || label(context, key).await.is_err() {
                queue.add(ObjectKey::named("again"));
            }
            Ok(())
        }
    };
    let outcome =
        drive(CREATE).run(|client| Manager::new(client).controller("c", move |it| over_nodes(it, spin(false))));
    assert!(outcome.failure().is_some_and(|failure| failure.contains("a hot loop")), "{outcome}");
    let failure =
        failure_of(&drive(CREATE), move |manager| manager.controller("c", move |it| over_nodes(it, spin(true))));
    assert!(failure.contains("a hot loop"), "{failure}");
}

#[test]
fn an_assertion_in_a_back_end_fails_the_hunt() {
    use kubeloop::client::{Request, Response, Transport, TransportError};

    #[derive(Default)]
    struct TakesOneCall(Mutex<u32>);
    impl Transport for TakesOneCall {
        fn send(&self, _: Request) -> futures_util::future::BoxFuture<'_, Result<Response, TransportError>> {
            *self.0.lock() += 1;
            assert_eq!(*self.0.lock(), 1, "made twice");
            Box::pin(std::future::ready(Ok(Response::whole(http::StatusCode::OK, ""))))
        }
    }
    let drive = Drive::parse("f", CREATE).unwrap().prepare(|it| it.serve_backend("cloud", TakesOneCall::default()));
    let make_an_instance = |turn: Turn| async move {
        if turn.nodes.get(&turn.key).is_some_and(|node| node.label("by").is_none()) {
            turn.context.client().call("cloud", Request::new(http::Method::POST, "/instances")).await?;
        }
        turn.label("us").await
    };
    let failure = failure_of(&drive, move |manager| toy(manager, 1, make_an_instance));
    assert!(failure.contains("made twice"), "{failure}");
}

/// Labels a Node once it is `seconds` old. Gives up if that fails, unless it `retries`.
fn labeler_after(manager: Manager, seconds: u64, retries: bool) -> Manager {
    let sync = move |context: Context, queue: RateLimitingQueue<ObjectKey>, key: ObjectKey| async move {
        let made = context.api::<Node>().get(&key).await?.metadata.creation_timestamp.unwrap().0;
        match Duration::from_secs(seconds).checked_sub(context.env().now().duration_since(made).unsigned_abs()) {
            Some(left) => queue.add_after(key, left + Duration::from_secs(1)),
            None => label(context, key).await.or_else(|error| if retries { Err(error) } else { Ok(()) })?,
        }
        Ok(())
    };
    manager.resync(Duration::ZERO).controller("c", move |context| over_nodes(context, sync))
}

#[test]
fn a_hunt_gives_a_controller_as_long_as_the_pause_of_its_drive() {
    let drive = drive(CREATE.trim_start_matches("create: ")).pause(Duration::from_secs(300));
    drive.hunt(|manager| labeler_after(manager, 290, true));
}

#[test]
fn with_a_longer_pause_a_scenarios_delayed_writes_meet_faults() {
    use kubeloop::testing::{Scenario, Simulation, World};

    struct OneNode;
    impl Scenario for OneNode {
        fn new(world: &World) -> Self {
            add_node(world, "a");
            Self
        }

        fn manager(&mut self, manager: Manager) -> Manager {
            labeler_after(manager, 8, false)
        }

        fn churn(&mut self, _: &World) {}

        fn converged(&mut self, world: &World) -> Result<(), String> {
            every_node_is_labelled(world)
        }
    }
    let hunt = || {
        Simulation::<OneNode>::new()
            .trouble(Duration::ZERO)
            .quiet(Duration::ZERO)
            .pause(Duration::from_secs(10))
            .hunt();
    };
    let failure: Box<String> = catch_unwind(hunt).unwrap_err().downcast().unwrap();
    assert!(failure.contains("a Node has no label"), "{failure}");
}

#[test]
fn a_second_cluster_meets_conflicts_too() {
    let drive = Drive::parse("f", format!("{CREATE}---\ncluster: remote\n{CREATE}")).unwrap();
    let conflicts = Arc::new(Mutex::new(0));
    let count = conflicts.clone();
    drive.hunt(move |manager| {
        let count = count.clone();
        manager.controller("c", |context| async move {
            let remote = context.client().cluster("remote").api::<Node>();
            for _ in 0..40 {
                let outcome = remote.patch("a", &Patch::merge(json!({}))).await;
                *count.lock() += u32::from(outcome.is_err_and(|error| error.is_conflict()));
                sleep(Duration::from_millis(200)).await;
            }
            std::future::pending().await
        })
    });
    assert!(*conflicts.lock() > 0);
}

#[test]
fn a_dry_run_in_each_resync_is_no_write() {
    let check = |turn: Turn| async move {
        turn.context.api::<Node>().dry_run().patch(&turn.key, &Patch::merge(json!({}))).await?;
        turn.label("us").await
    };
    drive(CREATE).hunt(move |manager| toy(manager, 1, check));
}

#[test]
fn the_write_of_a_sync_that_takes_most_of_a_minute_meets_faults() {
    let forgets_errors = |turn: Turn| async {
        sleep(Duration::from_secs(45)).await;
        _ = turn.label("us").await;
        Ok(())
    };
    assert!(failure_of(&drive(CREATE), move |manager| toy(manager, 1, forgets_errors)).starts_with("seed 0 fails"));
}

#[test]
fn a_hunt_does_not_wait_for_the_queue_of_a_standby() {
    use kubeloop::testing::{Scenario, Simulation, World};

    struct Brief(kubeloop::jiff::Timestamp);
    impl Scenario for Brief {
        fn new(world: &World) -> Self {
            add_node(world, "a");
            Self(world.now())
        }

        fn manager(&mut self, manager: Manager) -> Manager {
            toy(manager, 1, |_| async { Ok(()) })
        }

        fn churn(&mut self, _: &World) {}

        fn calm(&mut self, world: &World) {
            assert!(world.now().duration_since(self.0).as_secs() < 60, "a blind standby would have caught up by now");
        }

        fn converged(&mut self, _: &World) -> Result<(), String> {
            Ok(())
        }
    }
    Simulation::<Brief>::new().trouble(Duration::ZERO).quiet(Duration::ZERO).hunt();
}

#[test]
fn a_list_that_accepts_any_version_gets_an_old_one_after_a_crash() {
    let drive = drive(&format!("{CREATE}---\nwait: 1s"));
    let failure = failure_of(&drive, |manager| {
        toy(manager, 1, |turn| turn.label("us")).controller("c", |context| async move {
            let (nodes, any) = (context.api::<Node>(), kubeloop::client::ListOptions::default());
            let [Ok(new), Ok(old)] = [nodes.list(&any).await, nodes.list(&any.resource_version("0")).await] else {
                return std::future::pending().await;
            };
            assert!(old.items.len() >= new.items.len(), "a stale list");
            std::future::pending().await
        })
    });
    assert!(failure.starts_with("seed 0 fails") && failure.contains("a stale list"), "{failure}");
}

#[test]
fn a_manager_may_come_with_an_election_of_its_own() {
    let election = || kubeloop::manager::LeaderElection::new("default", "lock");
    drive(CREATE).hunt(move |manager| toy(manager.leader_election(election()), 1, |turn| turn.label("us")));
}

#[test]
fn an_invariant_that_panics_gets_time_to_hold() {
    let drive = Drive::parse("f", CREATE).unwrap().invariant(|server| {
        every_node_is_labelled(server).unwrap();
        Ok(())
    });
    drive.hunt(|manager| toy(manager, 1, |turn| turn.label("us")));
}

#[test]
fn a_step_that_only_a_wait_of_over_an_hour_makes_possible_is_no_pass() {
    let create_later = |context: Context| async move {
        sleep(Duration::from_secs(7000)).await;
        context.api::<Node>().create(&json!({"metadata": {"name": "a"}})).await?;
        std::future::pending().await
    };
    let steps = format!("wait: 2h\n---\n{}", CREATE.replace("create", "delete"));
    let failure = failure_of(&drive(&steps), move |manager| manager.controller("c", create_later));
    assert!(failure.ends_with("step 2: it does not exist"), "{failure}");
}

#[test]
fn a_hunt_of_too_many_steps_is_refused() {
    assert!(failure_of(&drive(&"---\nwait: 1s\n".repeat(1001)), |manager| manager).contains("1000 steps at most"));
}

#[test]
fn work_that_a_timer_begins_after_convergence_gets_time_to_end() {
    let drive = drive(&format!("{CREATE}---\nwait: 10m\n"));
    let rotation_until = |end: u64| {
        let sync = move |context: Context, queue: RateLimitingQueue<ObjectKey>, key: ObjectKey| async move {
            let api = context.api::<Node>();
            let node = api.get(&key).await?;
            let age = context.env().now().duration_since(node.metadata.creation_timestamp.as_ref().unwrap().0);
            let wanted = (!(300..end).contains(&age.unsigned_abs().as_secs())).then_some("us");
            if node.label("by") != wanted {
                api.patch(&key, &Patch::merge(json!({"metadata": {"labels": {"by": wanted}}}))).await?;
            }
            queue.add_after(key, Duration::from_secs(20));
            Ok(())
        };
        move |manager: Manager| manager.controller("c", move |context| over_nodes(context, sync))
    };
    drive.hunt(rotation_until(360));
    assert!(failure_of(&drive, rotation_until(u64::MAX)).contains("a Node has no label"));
}

#[test]
fn it_is_the_standby_that_takes_over_from_a_leader_that_is_told_to_stop() {
    use kubeloop::testing::{Scenario, Simulation, World};

    static SUCCESSORS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Idle;
    impl Scenario for Idle {
        fn new(_: &World) -> Self {
            Self
        }

        fn manager(&mut self, manager: Manager) -> Manager {
            toy(manager, 1, |_| async { Ok(()) })
        }

        fn churn(&mut self, _: &World) {}

        fn calm(&mut self, world: &World) {
            let leases = world.list(&Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"));
            let taken_over = leases.iter().filter(|lease| lease["spec"]["leaseTransitions"] == 1);
            SUCCESSORS.lock().extend(taken_over.map(|lease| lease["spec"]["holderIdentity"].as_str().unwrap().into()));
        }

        fn converged(&mut self, _: &World) -> Result<(), String> {
            Ok(())
        }
    }
    Simulation::<Idle>::new().trouble(Duration::ZERO).quiet(Duration::ZERO).hunt();
    let successors = SUCCESSORS.lock();
    assert!(successors.len() > 10 && successors.iter().all(|name| name.ends_with('1')), "{successors:?}");
}

#[test]
fn an_invariant_that_time_alone_breaks_gets_time_to_hold_again() {
    let drive = Drive::parse("f", format!("{CREATE}---\nwait: 10m\n")).unwrap().invariant(|server| {
        let Some(node) = server.get(&nodes(), "a") else { return Ok(()) };
        let made = node["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
        if server.now().duration_since(made).as_secs() < 300 { Ok(()) } else { every_node_is_labelled(server) }
    });
    drive.hunt(|manager| labeler_after(manager, 360, true));
}
