//! What a drive waits for before its next step: slow syncs and Leases, but not loops.

use kubeloop::{drive::Drive, manager::Manager};
use serde_json::json;

use crate::{
    drive::{list, object},
    harness::*,
    toy::*,
};

#[test]
fn a_broken_invariant_and_a_controller_that_never_rests_end_the_drive() {
    let drive = Drive::parse("f", "create: {apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    let unlabelled = drive.clone().invariant(|server| label_of(server, "a").map_or(Ok(()), Err));
    let outcome = unlabelled.run(|client| toy(Manager::new(client), 1, |turn| turn.label("us")));
    assert_eq!((outcome.failure(), outcome.writes().len()), (Some("an invariant is broken: us"), 1));

    let flip = |turn: Turn| async move { turn.overwrite(&fastrand::u64(..).to_string()).await };
    let outcome = drive.run(|client| toy(Manager::new(client), 1, flip));
    assert_eq!(outcome.failure(), Some("the controllers never come to rest; they keep changing Node a"));
}

#[test]
fn a_controller_that_works_slowly_through_many_objects_comes_to_rest() {
    let manifests =
        (0..200).map(|number| format!("---\n{{apiVersion: v1, kind: Node, metadata: {{name: n{number}}}}}\n"));
    let slow = |turn: Turn| async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        turn.label("us").await
    };
    let outcome =
        Drive::parse("f", String::from_iter(manifests)).unwrap().run(|client| toy(Manager::new(client), 1, slow));
    assert_eq!((outcome.failure(), outcome.writes().len()), (None, 200));
}

#[test]
fn a_hot_loop_that_begins_during_a_wait_ends_the_drive() {
    let others = list("ConfigMap", &Vec::from_iter((0..700).map(|n| object("v1", "ConfigMap", &format!("m{n}"), 1))));
    let text = format!("{{apiVersion: v1, kind: Node, metadata: {{name: a}}}}\n---\n{others}\n---\nwait: 3m");
    let drive = Drive::parse("f", text).unwrap();
    let flip_later = |turn: Turn| async move {
        if turn.nodes.get(&turn.key).is_some_and(|node| node.metadata.labels.is_none()) {
            tokio::time::sleep(std::time::Duration::from_secs(109)).await;
        }
        turn.overwrite(&fastrand::u64(..).to_string()).await
    };
    let outcome = drive.run(|client| toy(Manager::new(client), 1, flip_later));
    assert!(outcome.failure().is_some_and(|why| why.contains("never come to rest")));
    assert!(outcome.writes().len() < 20_000, "{}", outcome.writes().len());
}

#[test]
fn controllers_that_work_off_a_long_queue_without_writing_are_not_at_rest() {
    let node = |number| format!("---\n{{apiVersion: v1, kind: Node, metadata: {{name: n{number}}}}}\n");
    let synced = std::sync::Arc::new(parking_lot::Mutex::new(0));
    let count = synced.clone();
    let look_only = move |_| {
        *count.lock() += 1;
        futures_util::FutureExt::map(tokio::time::sleep(std::time::Duration::from_millis(100)), Ok)
    };
    let drive = Drive::parse("f", (0..50).map(node).collect::<String>()).unwrap();
    drive.run(|client| toy(Manager::new(client), 1, look_only)).assert_ok();
    assert_eq!(*synced.lock(), 50);
}

#[test]
fn a_slow_sync_is_waited_for_and_one_that_never_ends_is_told() {
    let node = |number| format!("---\n{{apiVersion: v1, kind: Node, metadata: {{name: n{number}}}}}\n");
    let drive = Drive::parse("f", (0..30).map(node).collect::<String>()).unwrap();
    let story_with_syncs_of = |seconds| {
        let sync = move |turn: Turn| async move {
            tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
            turn.label("us").await
        };
        drive.run(|client| toy(Manager::new(client), 1, sync)).to_string()
    };
    assert_eq!(story_with_syncs_of(3).matches("~ Node").count(), 30);
    assert_eq!(
        story_with_syncs_of(3600),
        "the controllers start, with 30 objects\nin the end, work is still under way\n"
    );
}

#[test]
fn a_sync_that_writes_again_after_a_minute_is_no_loop() {
    let provision = |turn: Turn| async move {
        if turn.nodes.get(&turn.key).is_some_and(|node| node.metadata.labels.is_none()) {
            turn.overwrite("provisioning").await?;
            tokio::time::sleep(std::time::Duration::from_secs(60)).await;
            turn.overwrite("failed").await?;
        }
        Ok(())
    };
    let drive = Drive::parse("f", "{apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    drive.run(|client| toy(Manager::new(client), 1, provision)).assert_ok();
}

#[test]
fn a_loop_of_slow_syncs_never_comes_to_rest() {
    let count = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let restless = move |turn: Turn| {
        let number = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        async move {
            pass(2).await;
            turn.overwrite(&number.to_string()).await
        }
    };
    let drive = Drive::parse("f", "{apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    let outcome = drive.run(|client| toy(Manager::new(client), 1, restless));
    assert!(outcome.failure().is_some_and(|why| why.contains("never come to rest")), "{outcome}");
}

#[test]
fn many_slow_syncs_that_each_write_twice_are_no_loop() {
    let nodes = (0..40).map(|n| format!("---\n{{apiVersion: v1, kind: Node, metadata: {{name: n{n}}}}}\n"));
    let provision = |turn: Turn| async move {
        match turn.nodes.get(&turn.key).and_then(|node| node.metadata.labels.clone()) {
            None => turn.overwrite("begun").await,
            Some(labels) if labels["by"] == "begun" => {
                pass(2).await;
                turn.overwrite("done").await
            }
            Some(_) => Ok(()),
        }
    };
    let drive = Drive::parse("f", String::from_iter(nodes)).unwrap();
    let outcome = drive.run(|client| toy(Manager::new(client), 1, provision));
    outcome.assert_ok();
    assert_eq!(outcome.to_string().matches("\"done\"").count(), 40);
}

#[test]
fn a_slow_sync_that_keeps_failing_is_told_under_its_step() {
    let time_out = |_| async {
        pass(25).await;
        Err("no answer".into())
    };
    let drive = Drive::parse("f", "{apiVersion: v1, kind: Node, metadata: {name: a}}\n---\nwait: 1s").unwrap();
    let story = drive.run(|client| toy(Manager::new(client), 1, time_out)).to_string();
    assert_eq!(story.lines().nth(1), Some("  x the sync of a in toy fails: no answer"), "{story}");
}

#[test]
fn a_successor_is_created_once_the_controller_has_let_its_predecessor_go() {
    let (old, mut new) = (object("v1", "Node", "a", 1), object("v1", "Node", "a", 3));
    new["metadata"]["uid"] = json!("new");
    let events =
        [("ADDED", &old), ("DELETED", &old), ("ADDED", &new)].map(|(what, it)| json!({"type": what, "object": it}));
    let hold_for_a_while = |turn: Turn| async move {
        let Some(node) = turn.nodes.get(&turn.key) else { return Ok(()) };
        let (api, ours) =
            (turn.context.api::<kubeloop::k8s_openapi::api::core::v1::Node>(), kubeloop::operator::Finalizer("a.io/b"));
        if node.metadata.deletion_timestamp.is_none() {
            return Ok(ours.add(&api, &node.metadata).await?);
        }
        turn.context.spawn(async move {
            pass(3).await;
            while ours.remove(&api, &node.metadata).await.is_err_and(|it| !it.is_not_found() && !it.is_conflict()) {
                pass(1).await;
            }
            Ok(())
        });
        Ok(())
    };
    let drive = Drive::parse("f", String::from_iter(events.map(|event| event.to_string()))).unwrap();
    let outcome = drive.run(|client| toy(Manager::new(client), 1, hold_for_a_while));
    assert_eq!(outcome.server().get(&nodes(), "a").unwrap()["metadata"]["uid"], "new", "{outcome}");

    let runs_with_it = std::sync::Arc::new(parking_lot::Mutex::new(0));
    let count = runs_with_it.clone();
    drive.hunt(move |manager| {
        let count = count.clone();
        toy(manager, 1, move |turn| {
            let is_new = |node: &kubeloop::k8s_openapi::api::core::v1::Node| {
                node.metadata.uid.as_deref() == Some("new") && node.metadata.finalizers.is_none()
            };
            *count.lock() += u32::from(turn.nodes.get(&turn.key).is_some_and(|node| is_new(&node)));
            hold_for_a_while(turn)
        })
    });
    assert!(*runs_with_it.lock() > 50, "the 50 storms alone could have come that far");
}

fn elected_and_sharded(drive: &Drive, namespace: &str, lease: &str) -> [kubeloop::drive::Outcome; 2] {
    let election = || kubeloop::manager::LeaderElection::new(namespace, lease);
    let elected = drive.run(|client| toy(Manager::new(client).leader_election(election()), 1, |it| it.label("us")));
    let sharded = drive.run(|client| {
        let manager = Manager::new(client).sharded_election(election(), std::num::NonZeroU8::MIN);
        manager.sharded_controller("toy", |context| run_toy(context, 1, |turn| turn.label("us")))
    });
    [elected, sharded]
}

#[test]
fn a_drive_fails_if_its_manager_cannot_lead() {
    let drive = Drive::parse("f", "wait: 1s").unwrap();
    for (namespace, fails) in [("default", false), ("absent", true)] {
        for outcome in elected_and_sharded(&drive, namespace, "lock") {
            assert_eq!(outcome.failure().is_some_and(|why| why.contains("leader election")), fails, "{outcome}");
        }
    }
}

#[test]
fn a_story_says_if_the_manager_only_stood_by() {
    let lease = "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: lock}, \
        spec: {holderIdentity: other, leaseDurationSeconds: 600}}";
    for (name, stands_by) in [("lock", true), ("free", false)] {
        for outcome in elected_and_sharded(&Drive::parse("f", lease).unwrap(), "default", name) {
            assert_eq!(outcome.to_string().contains("still lacks a Lease"), stands_by, "{outcome}");
        }
    }
}

#[test]
fn a_drive_waits_until_its_manager_holds_the_shards() {
    let drive = Drive::parse("f", "{apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    for outcome in elected_and_sharded(&drive, "default", "lock") {
        assert_eq!(
            outcome.to_string(),
            "the controllers start, with 1 object\n  ~ Node a: metadata.labels.by = \"us\"\n"
        );
    }
}

#[test]
fn the_namespace_of_a_recorded_election_is_there() {
    let text = r#"{"kubeloopRecording":2,"origin":"edited","namespace":"ops"}
        {"is":"leading","lease":"ops/lock"}"#;
    elected_and_sharded(&Drive::parse("f", text).unwrap(), "ops", "lock")
        .iter()
        .for_each(kubeloop::drive::Outcome::assert_ok);
}

#[test]
fn a_hot_loop_of_reads_ends_the_drive() {
    struct Poller(kubeloop::controllers::Context, kubeloop::workqueue::WorkQueue<kubeloop::ObjectKey>);
    impl kubeloop::controllers::Controller for Poller {
        type Key = kubeloop::ObjectKey;

        async fn sync(&self, key: &Self::Key) -> Result<(), kubeloop::controllers::SyncError> {
            self.0.api::<kubeloop::k8s_openapi::api::core::v1::Node>().get(key).await?;
            self.1.add(key.clone());
            Ok(())
        }
    }
    let drive = Drive::parse("f", "{apiVersion: v1, kind: Node, metadata: {name: a}}").unwrap();
    let outcome = drive.run(|client| {
        Manager::new(client).controller("poller", |context| async move {
            let queue = context.queue("poller", kubeloop::workqueue::default_controller_rate_limiter());
            queue.add("a".into());
            context.run(Poller(context.clone(), (**queue).clone()), queue, 1).await
        })
    });
    assert!(outcome.failure().is_some_and(|why| why.starts_with("a hot loop")), "{outcome}");
}
