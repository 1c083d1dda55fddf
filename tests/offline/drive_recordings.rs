//! What a drive takes from a recording: what was there at the start, what others changed, and when.

use kubeloop::{drive::Drive, manager::Manager};
use serde_json::{Value, json};

use crate::{
    drive::{list, object, story},
    harness::nodes,
};

pub fn node(uid: &str, version: u64) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "uid": uid, "resourceVersion": version.to_string()}})
}

/// With no controller.
pub fn story_of_exchanges(exchanges: &[(&str, Value)]) -> String {
    Drive::parse("f", recording_of(exchanges)).unwrap().run(Manager::new).to_string()
}

/// An answer that has a `type` is a watch's frame.
pub fn recording_of(exchanges: &[(&str, Value)]) -> String {
    let mut lines = vec![json!({"kubeloopRecording": 1, "origin": "edited"})];
    for ((request, answer), id) in exchanges.iter().zip(1..) {
        let (method, path) = request.split_once(' ').unwrap();
        lines.push(json!({"is": "request", "id": id, "method": method, "path": path}));
        lines.push(match answer.get("type") {
            Some(_) => json!({"is": "frame", "id": id, "event": answer}),
            None => {
                json!({"is": "reply", "id": id, "status": if method == "POST" { 201 } else { 200 }, "body": answer})
            }
        });
    }
    Vec::from_iter(lines.iter().map(Value::to_string)).join("\n")
}

#[test]
fn one_kind_and_name_in_two_groups_are_two_objects() {
    let story = story_of_exchanges(&[
        ("GET /api/v1/services", list("Service", &[object("v1", "Service", "a", 1)])),
        ("GET /apis/example.com/v1/services", list("Service", &[object("example.com/v1", "Service", "a", 2)])),
    ]);
    assert_eq!(story, "the controllers start, with 2 objects\n");
}

#[test]
fn a_list_of_metadata_and_a_full_one_show_the_same_objects() {
    let partial = "PartialObjectMetadata";
    let story = story_of_exchanges(&[
        ("GET /api/v1/configmaps", list(partial, &[object("meta.k8s.io/v1", partial, "a", 1)])),
        ("GET /api/v1/configmaps", list("ConfigMap", &[object("v1", "ConfigMap", "a", 1)])),
    ]);
    assert_eq!(story, "the controllers start, with 1 object\n");
}

#[test]
fn an_old_object_that_a_sync_reads_was_there_at_the_start() {
    let story = story_of_exchanges(&[
        ("GET /api/v1/configmaps", list("ConfigMap", &[object("v1", "ConfigMap", "a", 5)])),
        ("GET /api/v1/namespaces/default/secrets/old", object("v1", "Secret", "old", 1)),
    ]);
    assert_eq!(story, "the controllers start, with 2 objects\n");
}

#[test]
fn an_object_that_was_only_ever_patched_was_there_at_the_start() {
    let patch = ("PATCH /api/v1/namespaces/default/configmaps/a", object("v1", "ConfigMap", "a", 5));
    let create = ("POST /api/v1/namespaces/default/configmaps", object("v1", "ConfigMap", "b", 6));
    assert_eq!(story_of_exchanges(&[patch, create]), "the controllers start, with 1 object\n");
}

#[test]
fn the_whole_of_an_object_is_there_at_the_start_though_its_metadata_was_seen_first() {
    let (partial, mut whole) = ("PartialObjectMetadata", object("v1", "ConfigMap", "a", 1));
    whole["data"] = json!({"k": "v"});
    let story = story_of_exchanges(&[
        ("GET /api/v1/configmaps", list(partial, &[object("meta.k8s.io/v1", partial, "a", 1)])),
        ("GET /api/v1/namespaces/default/configmaps/a", whole),
    ]);
    assert_eq!(story, "the controllers start, with 1 object\n");
}

#[test]
fn a_deletion_between_two_recordings_is_played() {
    let folder = tempfile::tempdir().unwrap();
    let files = [("first", &[object("v1", "ConfigMap", "a", 1)][..]), ("second", &[])].map(|(name, maps)| {
        let text = recording_of(&[("GET /api/v1/configmaps", list("ConfigMap", maps))]);
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    });
    assert!(Drive::open(files).unwrap().run(Manager::new).to_string().ends_with("others delete ConfigMap default/a\n"));
}

#[test]
fn paged_lists_that_overlap_delete_nothing() {
    let page = |name, version, next: &str| {
        let mut page = list("ConfigMap", &[object("v1", "ConfigMap", name, version)]);
        page["metadata"]["continue"] = json!(next);
        page
    };
    let first = ("GET /api/v1/configmaps?limit=500", page("a", 1, "b"));
    let second = ("GET /api/v1/configmaps?limit=500&continue=b", page("b", 2, "c"));
    let third = ("GET /api/v1/configmaps?limit=500&continue=c", page("c", 3, ""));
    let twice = [first.clone(), second.clone(), first, third.clone(), second, third];
    assert_eq!(story_of_exchanges(&twice), "the controllers start, with 3 objects\n");

    let without_b = [("GET /api/v1/configmaps?limit=500", page("a", 1, "c")), twice[3].clone()];
    assert!(
        story_of_exchanges(&[&twice[..], &without_b].concat())
            .ends_with("objects\nothers delete ConfigMap default/b\n")
    );
}

#[test]
fn the_clock_starts_when_the_files_were_captured() {
    let mut map = object("v1", "ConfigMap", "a", 1);
    map["metadata"]["creationTimestamp"] = json!("2031-05-01T00:00:00Z");
    let maps = list("ConfigMap", &[map]);
    let recording = recording_of(&[("GET /api/v1/configmaps", maps.clone())]);
    let dated = recording.replacen('{', r#"{"started": "2032-06-01T00:00:00Z", "#, 1);
    for (text, day) in [(maps.to_string(), "2031-05-01"), (dated, "2032-06-01"), ("wait: 1s".into(), "2026-01-01")] {
        let outcome = Drive::parse("f", text).unwrap().run(|client| {
            assert!(client.env().now().to_string().starts_with(day), "{}", client.env().now());
            Manager::new(client)
        });
        assert!(outcome.server().cluster("other").now().to_string().starts_with(day));
    }
}

#[test]
fn a_late_read_takes_no_gap_away_and_the_time_after_the_last_step_passes_too() {
    let added = |at, name, version| {
        let event = json!({"type": "ADDED", "object": object("v1", "ConfigMap", name, version)});
        json!({"at": at, "is": "frame", "id": 1, "event": event})
    };
    let lines = [
        json!({"kubeloopRecording": 1, "origin": "edited"}),
        json!({"is": "request", "id": 1, "method": "GET", "path": "/api/v1/configmaps?watch=true"}),
        added(10, "a", 1),
        added(200, "b", 3),
        added(900, "c", 4),
        json!({"at": 3000, "is": "request", "id": 2, "method": "GET", "path": "/api/v1/namespaces/default/pods/p"}),
        json!({"at": 3000, "is": "reply", "id": 2, "status": 200, "body": object("v1", "Pod", "p", 2)}),
    ];
    let story = Drive::parse("f", lines.map(|line| line.to_string()).join("\n")).unwrap().run(Manager::new).to_string();
    let waits = Vec::from_iter(story.lines().filter_map(|line| line.strip_suffix(" pass")));
    assert_eq!(waits, ["10s", "190s", "700s", "2100s"], "{story}");
}

#[test]
fn the_gaps_in_a_second_recording_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let files = [("first", 3600, 1), ("second", 600, 2)].map(|(name, at, version)| {
        let event = json!({"type": "ADDED", "object": object("v1", "ConfigMap", name, version)});
        let text = recording_of(&[("GET /api/v1/configmaps?watch=true", event)]);
        std::fs::write(
            folder.path().join(name),
            text.replace(r#""is":"frame""#, &format!(r#""at":{at},"is":"frame""#)),
        )
        .unwrap();
        folder.path().join(name)
    });
    let story = Drive::open(files).unwrap().run(Manager::new).to_string();
    assert!(story.ends_with("\n600s pass\nothers create ConfigMap default/second\n"), "{story}");
}

#[test]
fn an_object_that_drops_out_of_a_selected_list_is_not_deleted_if_a_wider_watch_shows_why() {
    let (before, mut after) = (object("v1", "Pod", "p", 1), object("v1", "Pod", "p", 2));
    after["metadata"]["labels"] = json!({"done": "yes"});
    let (pending, all) = ("GET /api/v1/pods?labelSelector=%21done", "GET /api/v1/pods?watch=true");
    let story = story_of_exchanges(&[
        (pending, list("Pod", &[before])),
        (all, json!({"type": "MODIFIED", "object": after})),
        (pending, list("Pod", &[])),
    ]);
    assert!(story.contains("others change") && !story.contains("delete"), "{story}");
}

#[test]
fn a_secret_that_two_recordings_mask_differently_has_not_changed() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["b25l", "dHdv"].map(|mask| {
        let mut secret = object("v1", "Secret", "s", 1);
        secret["data"] = json!({"k": mask});
        std::fs::write(folder.path().join(mask), recording_of(&[("GET /api/v1/secrets", list("Secret", &[secret]))]))
            .unwrap();
        folder.path().join(mask)
    });
    assert_eq!(Drive::open(files).unwrap().run(Manager::new).to_string(), "the controllers start, with 1 object\n");
}

#[test]
fn a_recorded_object_without_a_version_is_there_from_the_start() {
    let odd = json!({"metadata": {"name": "b", "labels": {"provider": "two words"}}});
    let usage = json!({"metadata": {"name": "a"}, "usage": {"cpu": "1"}});
    let answer = json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "NodeMetricsList", "items": [usage, odd]});
    let recording = recording_of(&[("GET /apis/metrics.k8s.io/v1beta1/nodes", answer)]);
    let outcome = Drive::parse("f", recording).unwrap().run(Manager::new);
    let metrics = kubeloop::client::Resource::cluster("metrics.k8s.io/v1beta1", "NodeMetrics", "nodes");
    assert_eq!(outcome.server().get(&metrics, "a").unwrap()["usage"], usage["usage"]);
    outcome.assert_ok();
}

#[test]
fn a_busy_recording_keeps_its_length() {
    let mut lines = vec![
        json!({"kubeloopRecording": 1, "origin": "edited"}),
        json!({"is": "request", "id": 1, "method": "GET", "path": "/api/v1/configmaps?watch=true"}),
    ];
    lines.extend((1..=100).map(|number| {
        let event = json!({"type": "ADDED", "object": object("v1", "ConfigMap", &format!("m{number}"), number)});
        json!({"at": 4 * u32::from(number), "is": "frame", "id": 1, "event": event})
    }));
    let text = Vec::from_iter(lines.iter().map(Value::to_string)).join("\n");
    let outcome = Drive::parse("f", text).unwrap().run(Manager::new);
    let maps = outcome.server().list(&kubeloop::client::Resource::namespaced("v1", "ConfigMap", "configmaps"));
    let times = Vec::from_iter(maps.iter().map(|map| map["metadata"]["creationTimestamp"].as_str().unwrap()));
    let latest = *times.iter().max().unwrap();
    assert!(("2026-01-01T00:06:35Z".."2026-01-01T00:06:50Z").contains(&latest), "{latest}");
}

#[test]
fn what_a_list_of_one_item_shows_is_there() {
    let answer = list("Pod", &[object("v1", "Pod", "a", 1)]);
    assert_eq!(story_of_exchanges(&[("GET /api/v1/pods?limit=1", answer)]), "the controllers start, with 1 object\n");
    let probe = list("PartialObjectMetadata", &[object("meta.k8s.io/v1", "PartialObjectMetadata", "a", 1)]);
    let (question, selected) =
        (("GET /api/v1/pods?limit=1", probe), ("GET /api/v1/pods?labelSelector=a", list("Pod", &[])));
    assert_eq!(story_of_exchanges(std::slice::from_ref(&question)), "the controllers start, with 1 object\n");
    // An informer has asked for the server's version.
    assert_eq!(story_of_exchanges(&[selected, question]), "the controllers start, with 0 objects\n");
}

#[test]
fn recordings_are_played_in_the_order_in_which_they_were_made() {
    let folder = tempfile::tempdir().unwrap();
    let files =
        [("2026-01-02", vec![]), ("2026-01-01", vec![object("v1", "ConfigMap", "a", 1)])].map(|(day, items)| {
            let text = recording_of(&[("GET /api/v1/configmaps", list("ConfigMap", &items))]);
            let started = format!(r#""started":"{day}T00:00:00Z","origin""#);
            std::fs::write(folder.path().join(day), text.replacen(r#""origin""#, &started, 1)).unwrap();
            folder.path().join(day)
        });
    assert!(Drive::open(files).unwrap().run(Manager::new).to_string().contains("others delete ConfigMap default/a"));
}

#[test]
fn an_object_with_a_finalizer_that_a_later_list_lacks_is_gone() {
    let mut held = object("v1", "ConfigMap", "a", 1);
    held["metadata"]["finalizers"] = json!(["example.com/theirs"]);
    let lists = [&[held][..], &[]].map(|maps| ("GET /api/v1/configmaps", list("ConfigMap", maps)));
    let outcome = Drive::parse("f", recording_of(&lists)).unwrap().run(Manager::new);
    assert!(outcome.server().list(&kubeloop::client::Resource::namespaced("v1", "ConfigMap", "configmaps")).is_empty());
}

#[test]
fn an_object_that_is_older_than_the_recording_is_there_at_the_start_however_late_it_is_read() {
    for (created, expected) in [("2025-12-31T23:59:59Z", "with 1 object"), ("2026-01-01T00:00:01Z", "with 0 objects")] {
        let mut pod = object("v1", "Pod", "p", 2);
        pod["metadata"]["creationTimestamp"] = json!(created);
        let text = recording_of(&[
            (
                "GET /api/v1/configmaps?watch=true",
                json!({"type": "ADDED", "object": object("v1", "ConfigMap", "a", 1)}),
            ),
            ("GET /api/v1/pods", list("Pod", &[pod])),
        ]);
        let text = text.replacen(r#""origin""#, r#""started":"2026-01-01T00:00:00Z","origin""#, 1);
        assert!(Drive::parse("f", text).unwrap().run(Manager::new).to_string().contains(expected), "{created}");
    }
}

#[test]
fn a_list_that_misses_an_object_late_does_not_end_its_successor() {
    let (old, mut new) = (object("v1", "ConfigMap", "a", 1), object("v1", "ConfigMap", "a", 3));
    new["metadata"]["uid"] = json!("new");
    let story = story_of_exchanges(&[
        ("GET /api/v1/configmaps?labelSelector=old", list("ConfigMap", &[old])),
        ("GET /api/v1/configmaps?watch=true", json!({"type": "ADDED", "object": new})),
        ("GET /api/v1/configmaps?labelSelector=old", list("ConfigMap", &[])),
    ]);
    assert!(story.ends_with("others create ConfigMap default/a\n"), "{story}");
}

#[test]
fn an_object_that_was_made_long_after_the_start_is_created_even_as_the_first_step() {
    let mut secret = object("v1", "Secret", "a", 1);
    secret["metadata"]["creationTimestamp"] = json!("2026-01-01T00:10:00Z");
    let text = recording_of(&[("GET /api/v1/namespaces/default/secrets/a", secret)]);
    let text = text.replacen(r#""origin""#, r#""started":"2026-01-01T00:00:00Z","origin""#, 1);
    assert!(story(text).contains("others create Secret"));
}

#[test]
fn an_object_that_is_nested_too_deeply_is_refused_rather_than_taken_for_absent() {
    let deep = format!(r#"{{"items": [{}{}]}}"#, "[".repeat(130), "]".repeat(130));
    let refusal = |answer: Value| {
        let request = json!({"is": "request", "id": 1, "method": "GET", "path": "/api/v1/nodes"});
        let lines = [json!({"kubeloopRecording": 1, "origin": "edited"}), request, answer];
        Drive::parse("f", lines.map(|line| line.to_string()).join("\n")).err().map(|error| error.to_string())
    };
    for answer in
        [json!({"is": "reply", "id": 1, "status": 200, "text": deep}), json!({"is": "frame", "id": 1, "text": deep})]
    {
        assert_eq!(refusal(answer).unwrap(), "f:3: an object in it is nested too deeply to be driven");
    }
    assert_eq!(refusal(json!({"is": "reply", "id": 1, "status": 200, "text": "null"})), None);
}

#[test]
fn a_resource_that_was_recorded_as_metadata_alone_is_the_one_that_another_file_names() {
    let metadata = json!({"name": "a", "resourceVersion": "1"});
    let seen = json!({"kind": "PartialObjectMetadataList", "apiVersion": "meta.k8s.io/v1", "metadata": {}, "items": [{"metadata": metadata}]});
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("recording", recording_of(&[("GET /apis/a.io/v1/widgets", seen)])),
        ("steps", "create: {apiVersion: a.io/v1, kind: Widget, metadata: {name: b}}".into()),
    ];
    let files = files.map(|(name, text)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    });
    let outcome = Drive::open(files).unwrap().run(Manager::new);
    let widgets = kubeloop::client::Resource::cluster("a.io/v1", "Widget", "widgets");
    assert_eq!(outcome.server().list(&widgets).len(), 2, "{outcome}");
}

#[test]
fn an_api_that_the_recorded_server_lacked_or_the_test_hides_may_be_asked_for() {
    let call = json!({"is": "request", "id": 1, "method": "GET", "path": "/api/v1/nodes"});
    let beta =
        json!({"is": "request", "id": 2, "method": "GET", "path": "/apis/networking.k8s.io/v1beta1/servicecidrs"});
    let [first, second] = [1, 2].map(|id| json!({"is": "reply", "id": id, "status": 404}));
    let recording = format!("{}\n{call}\n{first}\n{beta}\n{second}", recording_of(&[]));
    let with_nodes = Drive::parse("f", &recording).unwrap().prepare(|server| server.serve(nodes()));
    assert!(with_nodes.run(Manager::new).server().list(&nodes()).is_empty());
    let insist_on_a_404 = |context: kubeloop::prelude::Context| async move {
        let api = context.client().api_at::<kubeloop::DynamicObject>(nodes());
        assert!(api.list(&kubeloop::client::ListOptions::default()).await.is_err_and(|error| error.is_not_found()));
        std::future::pending().await
    };
    Drive::parse("f", recording)
        .unwrap()
        .run(|client| Manager::new(client).controller("c", insist_on_a_404))
        .assert_ok();
    let hidden = Drive::parse("f", "wait: 1s").unwrap().prepare(|server| server.unserve(&nodes()));
    hidden.run(|client| Manager::new(client).controller("c", insist_on_a_404)).assert_ok();
}

#[test]
fn a_proxys_json_is_no_empty_list_and_a_header_may_span_lines() {
    let recording = recording_of(&[
        ("GET /api/v1/nodes", json!({"message": "log in"})),
        ("GET /api/v1/nodes", list("Node", &[node("old", 1)])),
    ]);
    let spread = recording.replacen('{', "{\n\"note\": \"n\",\n", 1);
    assert!(story(spread).starts_with("the controllers start, with 1 object\n"));
}

#[test]
fn an_object_that_left_a_selection_is_not_deleted_if_a_later_recording_shows_it_again() {
    let (folder, watch) = (tempfile::tempdir().unwrap(), "GET /api/v1/nodes?watch=true&labelSelector=a");
    let event = |what, version| (watch, json!({"type": what, "object": node("same", version)}));
    let first = recording_of(&[event("ADDED", 1), event("DELETED", 2)]);
    let files = [("first", first), ("second", recording_of(&[event("ADDED", 3)]))].map(|(name, text)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    });
    let story = Drive::open(files).unwrap().run(Manager::new).to_string();
    assert!(!story.contains("delete"), "{story}");
}
