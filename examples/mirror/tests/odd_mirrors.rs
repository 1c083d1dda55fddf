//! Mirrors that cannot be served in full, and sources that hold more than `data`.

use std::time::Duration;

use kubeloop::{
    prelude::*,
    testing::{Fault, MemoryServer},
};
use mirror::{
    Flags, controller,
    resource::{Kind, mirrors},
};
use serde_json::{Value, json};

/// A server with the ConfigMap `source/web` and a Mirror of it, whose `spec` has these changes.
fn cluster(name: &str, changes: Value) -> MemoryServer {
    let server = MemoryServer::new();
    server.serve(mirrors());
    for namespace in ["source", "a", "b"] {
        server.create(&Resource::cluster("v1", "Namespace", "namespaces"), json!({"metadata": {"name": namespace}}));
    }
    server.create(&maps(), json!({"metadata": {"namespace": "source", "name": "web"}, "data": {"v": "1"}}));
    let spec = json!({"kind": "ConfigMap", "name": "web", "from": "source", "to": ["a"]});
    server.create(&mirrors(), json!({"metadata": {"name": name}, "spec": spec}));
    server.patch(&mirrors(), name, Value::from_iter([("spec", changes)]));
    server
}

fn maps() -> Resource {
    Kind::ConfigMap.resource()
}

fn web(namespace: &str) -> ObjectKey {
    ObjectKey::new(namespace, "web")
}

/// Runs the operator for a minute of the paused clock.
async fn run(server: &MemoryServer, flags: &Flags) {
    let manager = controller::install(flags, Manager::new(server.client()));
    manager.run(tokio::time::sleep(Duration::from_secs(60))).await.unwrap();
}

/// The watch of `collection` ends, and takes 20 s to open again.
fn blind_the_cache(server: &MemoryServer, collection: &'static str) {
    let is_its_watch = move |path: &str| path.contains(collection) && path.contains("watch");
    server.inject(move |request| is_its_watch(&request.path).then_some(Fault::Delay(Duration::from_secs(20))));
    server.close_watches();
}

fn only_in(namespaces: &[&str]) -> Flags {
    Flags { namespaces: namespaces.iter().map(ToString::to_string).collect(), ..Flags::default() }
}

fn complaint(server: &MemoryServer, name: &str) -> String {
    server.get(&mirrors(), name).unwrap()["status"]["conditions"][0]["message"].to_string()
}

#[tokio::test(start_paused = true)]
async fn copies_stay_when_their_source_is_in_a_namespace_that_is_not_watched() {
    let server = cluster("web", json!({}));
    run(&server, &only_in(&["source", "a"])).await;
    run(&server, &only_in(&["a"])).await;
    assert!(server.get(&maps(), web("a")).is_some());
    assert!(complaint(&server, "web").contains("source is not among --namespaces"));
}

#[tokio::test(start_paused = true)]
async fn copies_stay_when_their_source_is_itself_a_copy() {
    let server = cluster("web", json!({"to": ["a", "b"]}));
    run(&server, &Flags::default()).await;
    server.patch(&mirrors(), "web", json!({"spec": {"from": "a", "to": ["b"]}}));
    run(&server, &Flags::default()).await;
    assert_eq!(server.list(&maps()).len(), 3);
    assert!(complaint(&server, "web").contains("a/web is itself a copy"));

    server.patch(&maps(), web("a"), json!({"metadata": {"labels": {"example.com/mirror": null}}}));
    run(&server, &Flags::default()).await;
    assert_eq!(server.list(&maps()).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_mirror_that_cannot_be_served_says_why_and_gets_no_copy() {
    for (name, changes, expected) in [
        ("web".to_owned(), json!({"to": ["a", "b"]}), "b is not among --namespaces"),
        ("web".to_owned(), json!({"remote": ["a"]}), "--remote-kubeconfig"),
        ("web".to_owned(), json!({"from": ""}), "has no name"),
        ("w".repeat(64), json!({}), "longer than 63"),
    ] {
        let server = cluster(&name, changes);
        run(&server, &only_in(&["source", "a"])).await;
        assert!(complaint(&server, &name).contains(expected), "{expected}");
        assert_eq!(server.list(&maps()).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mirror_with_remote_copies_is_let_go_only_by_an_operator_that_removes_them() {
    let server = cluster("web", json!({"remote": ["default"]}));
    let with_remote = Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() };
    run(&server, &with_remote).await;
    server.delete(&mirrors(), "web");
    for flags in [Flags::default(), Flags { dry_run: true, ..with_remote.clone() }] {
        run(&server, &flags).await;
        assert!(server.get(&mirrors(), "web").is_some(), "{flags:?}");
    }
    run(&server, &with_remote).await;
    assert_eq!((server.get(&mirrors(), "web"), server.cluster(mirror::REMOTE).list(&maps())), (None, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_mirror_that_no_longer_has_remote_copies_needs_no_second_cluster() {
    let server = cluster("web", json!({"remote": ["default"]}));
    let with_remote = Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() };
    run(&server, &with_remote).await;
    server.patch(&mirrors(), "web", json!({"spec": {"remote": []}}));
    run(&server, &with_remote).await;
    server.delete(&mirrors(), "web");
    run(&server, &Flags::default()).await;
    assert_eq!((server.get(&mirrors(), "web"), server.cluster(mirror::REMOTE).list(&maps())), (None, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_that_cannot_be_cleaned_up_is_reported_and_does_not_hold_up_the_copies_at_home() {
    let server = cluster("web", json!({"remote": ["default"]}));
    let with_remote = Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() };
    run(&server, &with_remote).await;
    server.inject(|request| (request.method == "DELETE").then_some(Fault::Status(403)));
    server.patch(&mirrors(), "web", json!({"spec": {"remote": []}}));
    server.patch(&maps(), web("source"), json!({"data": {"v": "2"}}));
    run(&server, &with_remote).await;
    assert_eq!(server.get(&maps(), web("a")).unwrap()["data"]["v"], "2");
    assert!(complaint(&server, "web").contains("DELETE"));
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_refuses_its_copy_does_not_hold_up_the_others() {
    let server = cluster("web", json!({"to": ["a", "b"]}));
    server.inject(|request| (request.is_write() && request.path.contains("/a/")).then_some(Fault::Status(400)));
    run(&server, &Flags::default()).await;
    assert!(server.get(&maps(), web("b")).is_some());
    assert!(complaint(&server, "web").contains("/a/configmaps"));
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_is_refused_is_made_up_for_later_and_spares_newer_pods() {
    let (server, pods) = (cluster("web", json!({})), Resource::namespaced("v1", "Pod", "pods"));
    let add_reader = |name| {
        let labels = json!({"example.com/restart-for": "web"});
        server.create(&pods, json!({"metadata": {"namespace": "a", "name": name, "labels": labels}}));
    };
    run(&server, &Flags::default()).await;
    add_reader("old");
    server.patch(&maps(), web("source"), json!({"data": {"v": "2"}}));
    server.inject(|request| request.path.contains("/eviction").then_some(Fault::Status(429)));
    run(&server, &Flags::default()).await;

    add_reader("new");
    server.inject(|_| None);
    run(&server, &Flags::default()).await;
    assert_eq!(Vec::from_iter(server.list(&pods).iter().map(|pod| pod["metadata"]["name"].clone())), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn binary_data_and_the_type_of_a_secret_are_copied() {
    let server = cluster("web", json!({}));
    for binary_data in [json!({"icon": "AAE="}), json!({"icon": "AAI="}), Value::Null] {
        server.patch(&maps(), web("source"), json!({"binaryData": binary_data}));
        run(&server, &Flags::default()).await;
        assert_eq!(server.get(&maps(), web("a")).unwrap()["binaryData"], binary_data);
    }

    let secrets = Kind::Secret.resource();
    server.patch(&mirrors(), "web", json!({"spec": {"kind": "Secret"}}));
    for kind in ["example.com/one", "example.com/another"] {
        server.create(&secrets, json!({"metadata": {"namespace": "source", "name": "web"}, "type": kind}));
        run(&server, &Flags::default()).await;
        assert_eq!(server.get(&secrets, web("a")).unwrap()["type"], kind);
        server.delete(&secrets, web("source"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_copies_of_another_clusters_mirror_of_the_same_name_are_left_alone() {
    let server = cluster("web", json!({}));
    let metadata = json!({"namespace": "default", "name": "web", "labels": {"example.com/mirror": "web"}});
    server.cluster(mirror::REMOTE).create(&maps(), json!({"metadata": metadata}));
    run(&server, &Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() }).await;
    assert_eq!(server.cluster(mirror::REMOTE).list(&maps()).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_replaced_restarts_its_readers() {
    let (server, pods) = (cluster("web", json!({})), Resource::namespaced("v1", "Pod", "pods"));
    run(&server, &Flags::default()).await;
    let labels = json!({"example.com/restart-for": "web"});
    server.create(&pods, json!({"metadata": {"namespace": "a", "name": "reader", "labels": labels}}));
    server.delete(&maps(), web("source"));
    run(&server, &Flags::default()).await;
    assert_eq!(server.list(&pods).len(), 1);
    server.create(&maps(), json!({"metadata": {"namespace": "source", "name": "web"}, "data": {"v": "2"}}));
    run(&server, &Flags::default()).await;
    assert_eq!(server.list(&pods).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_that_is_the_first_does_not_lose_its_copies() {
    let server = cluster("web", json!({}));
    let flags = Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() };
    let client = server.client().with_qps(5.0, 10).with_cluster(mirror::REMOTE, server.client());
    controller::install(&flags, Manager::new(client)).run(tokio::time::sleep(Duration::from_secs(5))).await.unwrap();
    assert!(server.take_writes().iter().all(|write| write.method != "DELETE"));

    let uid_at_home = || server.get(&maps(), web("a")).unwrap()["metadata"]["uid"].clone();
    let before = uid_at_home();
    for remote in [json!(["b"]), json!([])] {
        server.patch(&mirrors(), "web", json!({"spec": {"remote": remote}}));
        let client = server.client().with_cluster(mirror::REMOTE, server.client());
        controller::install(&flags, Manager::new(client))
            .run(tokio::time::sleep(Duration::from_secs(5)))
            .await
            .unwrap();
    }
    assert_eq!((uid_at_home(), server.get(&maps(), web("b"))), (before, None));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_does_not_take_the_lease_from_the_real_operator() {
    let (server, flags) = (cluster("web", json!({})), Flags { dry_run: true, ..Flags::default() });
    let manager = Manager::new(flags.connect(server.client()).unwrap()).leader_election(LeaderElection::new("a", "l"));
    controller::install(&flags, manager).run(tokio::time::sleep(Duration::from_secs(5))).await.unwrap();
    assert!(server.list(&Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases")).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_cannot_be_evicted_is_reported_and_does_not_hold_up_the_others() {
    let (server, pods) = (cluster("web", json!({})), Resource::namespaced("v1", "Pod", "pods"));
    for name in ["guarded", "other"] {
        let labels = json!({"example.com/restart-for": "web"});
        server.create(&pods, json!({"metadata": {"namespace": "a", "name": name, "labels": labels}}));
    }
    server.inject(|request| request.path.contains("/guarded/eviction").then_some(Fault::Status(429)));
    run(&server, &Flags::default()).await;
    assert!(server.list(&pods).len() == 1 && complaint(&server, "web").contains("guarded"));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_stores_no_event() {
    let server = cluster("web", json!({"name": "absent"}));
    for (dry_run, events) in [(true, 0), (false, 1)] {
        run(&server, &Flags { dry_run, ..Flags::default() }).await;
        assert_eq!(server.list(&Resource::namespaced("v1", "Event", "events")).len(), events);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_name_among_the_namespaces_is_ignored() {
    for names in [&[""][..], &["source", "a", ""]] {
        let server = cluster("web", json!({}));
        run(&server, &only_in(names)).await;
        assert!(server.get(&maps(), web("a")).is_some(), "{names:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn copies_stay_while_the_cache_does_not_show_their_new_source() {
    let server = cluster("web", json!({}));
    let move_the_source = async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        blind_the_cache(&server, "/configmaps?");
        server.create(&maps(), json!({"metadata": {"namespace": "b", "name": "web"}, "data": {"v": "2"}}));
        server.patch(&mirrors(), "web", json!({"spec": {"from": "b"}}));
    };
    let flags = Flags::default();
    tokio::join!(run(&server, &flags), move_the_source);
    assert!(server.requests().iter().all(|request| request.method != "DELETE"));
    assert_eq!(server.get(&maps(), web("a")).unwrap()["data"]["v"], "2");
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_evicted_for_a_mirror_that_only_the_cache_still_has() {
    let (server, pods) = (cluster("web", json!({})), Resource::namespaced("v1", "Pod", "pods"));
    let delete_it_unseen = async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        let labels = json!({"example.com/restart-for": "web"});
        server.create(&pods, json!({"metadata": {"namespace": "a", "name": "reader", "labels": labels}}));
        let is_its_watch = |path: &str| path.contains("/mirrors?") && path.contains("watch");
        let milliseconds = move |path: &str| if is_its_watch(path) { 20_000 } else { 100 };
        server.inject(move |request| Some(Fault::Delay(Duration::from_millis(milliseconds(&request.path)))));
        server.close_watches();
        server.delete(&mirrors(), "web");
    };
    let flags = Flags::default();
    tokio::join!(run(&server, &flags), delete_it_unseen);
    assert_eq!(server.list(&pods).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn copies_stay_while_the_cache_does_not_show_that_their_mirror_has_a_new_source() {
    let server = cluster("web", json!({}));
    let move_the_source = async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        blind_the_cache(&server, "/mirrors?");
        server.create(&maps(), json!({"metadata": {"namespace": "b", "name": "web"}, "data": {"v": "1"}}));
        server.patch(&mirrors(), "web", json!({"spec": {"from": "b"}}));
        server.delete(&maps(), web("source"));
    };
    let flags = Flags::default();
    tokio::join!(run(&server, &flags), move_the_source);
    assert!(server.requests().iter().all(|request| request.method != "DELETE"));
}

#[tokio::test(start_paused = true)]
async fn a_spec_that_changes_during_a_sync_is_not_reported_as_done() {
    let server = cluster("web", json!({}));
    server.inject(|request| (request.method == "POST").then_some(Fault::Delay(Duration::from_secs(10))));
    let change_it = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        server.patch(&mirrors(), "web", json!({"spec": {"to": ["a", "b"]}}));
        tokio::time::sleep(Duration::from_secs(10)).await;
        assert_eq!(server.get(&mirrors(), "web").unwrap()["status"]["conditions"], Value::Null);
    };
    let flags = Flags::default();
    tokio::join!(run(&server, &flags), change_it);
    assert_eq!(server.get(&mirrors(), "web").unwrap()["status"]["copies"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_has_lost_its_owner_reference_is_reported() {
    let server = cluster("web", json!({}));
    run(&server, &Flags::default()).await;
    server.patch(&maps(), web("a"), json!({"metadata": {"ownerReferences": null}}));
    run(&server, &Flags::default()).await;
    assert!(complaint(&server, "web").contains("a/web is taken"));
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_was_taken_over_unseen_is_not_deleted() {
    let server = cluster("web", json!({}));
    let take_it_over = async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        blind_the_cache(&server, "/configmaps?");
        server.patch(&maps(), web("a"), json!({"metadata": {"labels": null, "ownerReferences": null}}));
        server.patch(&mirrors(), "web", json!({"spec": {"to": ["b"]}}));
    };
    let flags = Flags::default();
    tokio::join!(run(&server, &flags), take_it_over);
    assert!(server.get(&maps(), web("a")).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_goes_before_its_eviction_is_no_failure() {
    let (server, pods) = (cluster("web", json!({})), Resource::namespaced("v1", "Pod", "pods"));
    let labels = json!({"example.com/restart-for": "web"});
    server.create(&pods, json!({"metadata": {"namespace": "a", "name": "reader", "labels": labels}}));
    server.inject(|request| request.path.contains("/eviction").then_some(Fault::Delay(Duration::from_secs(10))));
    let rollout = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        server.delete(&pods, ObjectKey::new("a", "reader"));
    };
    let flags = Flags::default();
    tokio::join!(run(&server, &flags), rollout);
    let writes = server.take_writes();
    assert!(writes.iter().any(|write| write.status == Some(404)));
    assert!(!writes.iter().any(|write| write.body.to_string().contains("Incomplete")));
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_that_does_not_answer_is_reported_after_one_wait_and_not_one_for_each_copy() {
    let server = cluster("web", json!({"remote": ["a", "b", "c", "d"]}));
    server.inject(|request| (request.backend.is_some() && request.is_write()).then_some(Fault::Hang));
    let flags = Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() };
    let manager = controller::install(&flags, Manager::new(server.client()));
    manager.run(tokio::time::sleep(Duration::from_secs(100))).await.unwrap();
    assert!(complaint(&server, "web").contains("/namespaces/a/configmaps"));
}

#[tokio::test(start_paused = true)]
async fn leaving_a_second_cluster_that_does_not_answer_is_reported_after_one_wait_too() {
    let server = cluster("web", json!({"remote": ["default"]}));
    let flags = Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() };
    let leave_it = async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        server.inject(|request| request.backend.is_some().then_some(Fault::Hang));
        server.patch(&mirrors(), "web", json!({"spec": {"remote": []}}));
        tokio::time::sleep(Duration::from_secs(90)).await;
        assert!(complaint(&server, "web").contains("/namespaces/default/configmaps"), "{}", complaint(&server, "web"));
    };
    controller::install(&flags, Manager::new(server.client())).run(leave_it).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_error_whose_text_keeps_changing_is_retried_with_backoff() {
    let (server, mut tries) = (cluster("web", json!({})), 0);
    server.inject(move |request| {
        let is_a_copy = request.is_write() && request.path.contains("/configmaps");
        tries += u16::from(is_a_copy);
        (is_a_copy && tries < 100).then_some(Fault::Status([400, 403][usize::from(tries % 2)]))
    });
    run(&server, &Flags::default()).await;
    let tries = server.take_writes().iter().filter(|write| write.path.contains("/configmaps")).count();
    assert!((10..20).contains(&tries), "{tries}");
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_is_refused_is_reported() {
    let server = cluster("web", json!({"remote": ["a"]}));
    server.inject(|request| {
        (request.is_write() && request.bare_path().ends_with("/mirrors/web")).then_some(Fault::Status(403))
    });
    run(&server, &Flags { remote_kubeconfig: Some("unused".into()), ..Flags::default() }).await;
    assert!(complaint(&server, "web").contains("/mirrors/web"));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_cannot_be_asked_for_is_told_and_its_copies_stay() {
    let server = cluster("web", json!({}));
    run(&server, &Flags::default()).await;
    server.patch(&mirrors(), "web", json!({"spec": {"from": "source/web"}}));
    run(&server, &Flags::default()).await;
    assert!(server.get(&maps(), web("a")).is_some());
    assert!(complaint(&server, "web").contains("source/web"), "{}", complaint(&server, "web"));
}
