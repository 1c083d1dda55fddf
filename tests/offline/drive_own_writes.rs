//! How a drive tells the recorded process's own writes from the steps of others.

use kubeloop::{drive::Drive, manager::Manager};
use serde_json::{Value, json};

use crate::{
    drive::{list, object, story},
    drive_recordings::{node, recording_of, story_of_exchanges},
    harness::{nodes, pass},
};

#[test]
fn the_echo_of_an_own_write_is_no_step_even_if_it_comes_before_the_reply() {
    let node = |version: u8, labels: &str| {
        format!(
            r#"{{"apiVersion":"v1","kind":"Node","metadata":{{"name":"a","resourceVersion":"{version}","labels":{labels}}}}}"#
        )
    };
    let (bare, labelled) = (node(1, "{}"), node(2, r#"{"by":"then"}"#));
    let recording = format!(
        r#"{{"kubeloopRecording":1,"origin":"edited"}}
        {{"is":"request","id":1,"method":"GET","path":"/api/v1/nodes?watch=true"}}
        {{"is":"frame","id":1,"event":{{"type":"ADDED","object":{bare}}}}}
        {{"is":"request","id":2,"method":"PATCH","path":"/api/v1/nodes/a"}}
        {{"is":"frame","id":1,"event":{{"type":"MODIFIED","object":{labelled}}}}}
        {{"is":"reply","id":2,"status":200,"body":{labelled}}}"#
    );
    assert!(story(recording).ends_with("others create Node a\n  ~ Node a: metadata.labels.by = \"us\"\n"));
}

/// The steps in a recording with a watch on `collection`, whose objects are given as `(type, fields)`. After the first
/// `seen_before` of them, the process sends `write`.
fn steps_around(
    collection: &str,
    kind: &str,
    states: &[(&str, Value)],
    seen_before: usize,
    write: [Value; 2],
) -> String {
    let api_version =
        collection.split('/').skip(2).take_while(|part| *part != "namespaces").collect::<Vec<_>>().join("/");
    let frames = states.iter().zip(1..).map(|((what, fields), version)| {
        let mut object = fields.clone();
        (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
        for (field, value) in [("namespace", "default"), ("name", "a"), ("uid", "u")] {
            object["metadata"][field] = json!(value);
        }
        object["metadata"]["resourceVersion"] = json!(format!("{version}"));
        json!({"is": "frame", "id": 1, "event": {"type": what, "object": object}})
    });
    let mut lines = vec![
        json!({"kubeloopRecording": 1, "origin": "edited"}),
        json!({"is": "request", "id": 1, "method": "GET", "path": format!("{collection}?watch=true")}),
    ];
    lines.extend(frames);
    let [request, reply] = write;
    lines.insert(2 + seen_before, request);
    lines.push(reply);
    let recording = Vec::from_iter(lines.iter().map(Value::to_string)).join("\n");
    let story = Drive::parse("f", recording).unwrap().run(Manager::new).to_string();
    Vec::from_iter(story.lines().filter_map(|line| line.strip_prefix("others "))).join("; ")
}

#[test]
fn an_own_write_of_the_scale_is_no_step() {
    let deployments = "/apis/apps/v1/namespaces/default/deployments";
    let states = [("ADDED", 3), ("MODIFIED", 0), ("MODIFIED", 5)];
    let states = states.map(|(what, replicas)| (what, json!({"spec": {"replicas": replicas}})));
    let scale = json!({"kind": "Scale", "metadata": {"namespace": "default", "name": "a", "resourceVersion": "2"}});
    let write = [
        json!({"is": "request", "id": 2, "method": "PATCH", "path": format!("{deployments}/a/scale")}),
        json!({"is": "reply", "id": 2, "status": 200, "body": scale}),
    ];
    assert_eq!(
        steps_around(deployments, "Deployment", &states, 1, write.clone()),
        "create Deployment default/a; change Deployment default/a: spec.replicas = 5"
    );
    // Others had set it already, so the write changed nothing.
    assert!(steps_around(deployments, "Deployment", &states, 2, write).contains("spec.replicas = 0"));
}

#[test]
fn an_own_eviction_is_no_step_but_the_kubelets_part_in_it_is() {
    let pods = "/api/v1/namespaces/default/pods";
    let marked = json!({"conditions": [{"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}]});
    let steps = |grace: u8, seen_before| {
        let metadata = json!({"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace});
        let ending = json!({"metadata": metadata, "status": marked});
        let states = [
            ("ADDED", json!({})),
            ("MODIFIED", json!({"status": marked})),
            ("MODIFIED", ending.clone()),
            ("DELETED", ending),
        ];
        let write = [
            json!({"is": "request", "id": 2, "method": "POST", "path": format!("{pods}/a/eviction")}),
            json!({"is": "reply", "id": 2, "status": 201, "body": {"kind": "Status", "status": "Success"}}),
        ];
        steps_around(pods, "Pod", &states, seen_before, write)
    };
    assert_eq!(steps(0, 1), "create Pod default/a");
    assert_eq!(steps(30, 1), "create Pod default/a; finish deleting Pod default/a");
    // Others had evicted it already.
    assert!(steps(30, 3).contains("; delete Pod default/a"));
}

#[test]
fn an_object_that_we_took_out_of_a_selection_is_not_deleted() {
    let [before, after] = [1, 10].map(|version| object("v1", "ConfigMap", "a", version));
    let story = story_of_exchanges(&[
        ("GET /api/v1/configmaps?labelSelector=new", list("ConfigMap", &[before])),
        ("PATCH /api/v1/namespaces/default/configmaps/a", after.clone()),
        ("GET /api/v1/configmaps?labelSelector=new&watch=true", json!({"type": "DELETED", "object": after})),
    ]);
    assert_eq!(story, "the controllers start, with 1 object\n");
}

/// What is left of a running Pod with a finalizer, in a drive of a recording with these frames and writes of it.
fn pod_after(exchanges: &[(&str, Option<u8>)]) -> Option<Value> {
    let pods = "/api/v1/namespaces/default/pods";
    let (watch, delete) = (format!("GET {pods}?watch=true"), format!("DELETE {pods}/a"));
    let exchanges = exchanges.iter().zip(1..).map(|(&(what, grace), version)| {
        let mut pod = object("v1", "Pod", "a", version);
        (pod["spec"], pod["metadata"]["finalizers"]) = (json!({"nodeName": "n"}), json!(["example.com/ours"]));
        pod["metadata"]["deletionTimestamp"] = json!(grace.map(|_| "2026-01-01T00:00:00Z"));
        pod["metadata"]["deletionGracePeriodSeconds"] = json!(grace);
        if what == "we delete" { (&*delete, pod) } else { (&*watch, json!({"type": what, "object": pod})) }
    });
    let outcome = Drive::parse("f", recording_of(&Vec::from_iter(exchanges))).unwrap().run(Manager::new);
    outcome.server().get(&kubeloop::client::Resource::namespaced("v1", "Pod", "pods"), "a")
}

#[test]
fn others_do_not_finish_a_deletion_that_todays_controller_did_not_begin() {
    assert!(pod_after(&[("ADDED", None), ("we delete", Some(30)), ("DELETED", Some(0))]).is_some());
}

#[test]
fn the_kubelets_part_in_a_deletion_is_played_while_a_finalizer_holds_the_pod() {
    let pod = pod_after(&[("ADDED", None), ("MODIFIED", Some(30)), ("MODIFIED", Some(0))]).unwrap();
    assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 0);
}

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// The steps if the process sends a write between these two states of a ConfigMap, and gets `answer`.
fn steps_with_a_write(method: &str, body: &Value, states: &[(&str, Value)], answer: Value) -> String {
    let path = if method == "POST" { MAPS.to_owned() } else { format!("{MAPS}/a") };
    let request = json!({"is": "request", "id": 2, "method": method, "path": path, "body": body});
    steps_around(MAPS, "ConfigMap", states, states.len() - 1, [request, answer])
}

#[test]
fn a_change_of_others_is_played_though_it_first_showed_in_the_reply_to_a_write_that_changed_nothing() {
    let states =
        [("ADDED", json!({"data": {"ours": "1"}})), ("MODIFIED", json!({"data": {"ours": "1", "theirs": "1"}}))];
    let mut reply = object("v1", "ConfigMap", "a", 2);
    (reply["data"], reply["metadata"]["uid"]) = (states[1].1["data"].clone(), json!("u"));
    let answer = json!({"is": "reply", "id": 2, "status": 200, "body": reply});
    let steps = steps_with_a_write("PATCH", &json!({"data": {"ours": "1"}}), &states, answer);
    assert!(steps.ends_with(r#"change ConfigMap default/a: data.theirs = "1""#), "{steps}");
}

#[test]
fn an_own_write_that_got_no_answer_is_no_step_if_its_echo_fits() {
    let (before, after) = (("ADDED", json!({})), json!({"metadata": {"name": "a"}, "data": {"ours": "1"}}));
    let created = "create ConfigMap default/a";
    for answer in [json!({"is": "abandon", "id": 2}), json!({"is": "reply", "id": 2, "status": 504})] {
        let steps = |method, body: &Value, states: &[_]| steps_with_a_write(method, body, states, answer.clone());
        let changed = [before.clone(), ("MODIFIED", after.clone())];
        assert_eq!(steps("POST", &after, &[("ADDED", after.clone())]), "");
        assert_eq!(steps("PATCH", &after, &changed), created);
        assert_eq!(steps("DELETE", &json!({}), &[before.clone(), ("DELETED", json!({}))]), created);
        assert!(steps("PATCH", &json!({"data": {"ours": "2"}}), &changed).contains("change"));
    }
    let refused = json!({"is": "reply", "id": 2, "status": 409});
    assert_eq!(steps_with_a_write("POST", &after, &[("ADDED", after.clone())], refused), created);
}

#[test]
fn an_own_deletion_of_a_pod_that_ends_at_once_is_no_step() {
    let pods = "/api/v1/namespaces/default/pods";
    let ending =
        json!({"metadata": {"uid": "u", "deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0}});
    let states = [("ADDED", json!({})), ("MODIFIED", ending.clone()), ("DELETED", ending.clone())];
    let write = [
        json!({"is": "request", "id": 2, "method": "DELETE", "path": format!("{pods}/a")}),
        json!({"is": "reply", "id": 2, "status": 200, "body": ending}),
    ];
    assert_eq!(steps_around(pods, "Pod", &states, 1, write), "create Pod default/a");
}

#[test]
fn the_kubelet_finishes_an_evicted_pod_though_it_first_takes_its_grace_away() {
    let pods = "/api/v1/namespaces/default/pods";
    let ending =
        |grace| json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace}});
    let states = [("ADDED", json!({})), ("MODIFIED", ending(30)), ("MODIFIED", ending(0)), ("DELETED", ending(0))];
    let write = [
        json!({"is": "request", "id": 2, "method": "POST", "path": format!("{pods}/a/eviction")}),
        json!({"is": "reply", "id": 2, "status": 201, "body": {"kind": "Status", "status": "Success"}}),
    ];
    assert_eq!(steps_around(pods, "Pod", &states, 1, write), "create Pod default/a; finish deleting Pod default/a");
}

#[test]
fn an_own_apply_that_takes_an_item_off_a_list_is_no_step() {
    let with = |finalizers: &[&str]| json!({"metadata": {"name": "a", "finalizers": finalizers}});
    let states = [("ADDED", with(&["a.io/ours", "a.io/theirs"])), ("MODIFIED", with(&["a.io/theirs"]))];
    let mut reply = object("v1", "ConfigMap", "a", 2);
    (reply["metadata"]["finalizers"], reply["metadata"]["uid"]) = (json!(["a.io/theirs"]), json!("u"));
    let answer = json!({"is": "reply", "id": 2, "status": 200, "body": reply});
    for (kind, is_of_others) in [("application/apply-patch+yaml", false), ("application/merge-patch+json", true)] {
        let request = json!({"is": "request", "id": 2, "method": "PATCH", "path": format!("{MAPS}/a"),
            "contentType": kind, "body": {"metadata": {"name": "a"}}});
        let steps = steps_around(MAPS, "ConfigMap", &states, 1, [request, answer.clone()]);
        assert_eq!(steps.contains("change"), is_of_others, "{steps}");
    }
}

/// The steps of a recording in which these lines follow a watch of ConfigMaps that began empty.
fn story_after_an_empty_list(lines: &[Value]) -> String {
    let start = recording_of(&[("GET /api/v1/configmaps", list("ConfigMap", &[]))]);
    let watch = json!({"is": "request", "id": 2, "method": "GET", "path": "/api/v1/configmaps?watch=true"});
    let text = [start, watch.to_string()].into_iter().chain(lines.iter().map(Value::to_string));
    Drive::parse("f", Vec::from_iter(text).join("\n")).unwrap().run(Manager::new).to_string()
}

#[test]
fn a_creation_whose_reply_was_lost_is_our_own_if_it_was_retried_or_an_apply() {
    let write = |id, method, path: &str| json!({"is": "request", "id": id, "method": method, "path": path, "body": {"metadata": {"name": "a"}}});
    let lost = json!({"is": "abandon", "id": 3});
    let echo =
        json!({"is": "frame", "id": 2, "event": {"type": "ADDED", "object": object("v1", "ConfigMap", "a", 10)}});
    let refused = json!({"is": "reply", "id": 4, "status": 409});
    let mut apply = write(3, "PATCH", &format!("{MAPS}/a"));
    apply["contentType"] = "application/apply-patch+yaml".into();
    for lines in [
        vec![write(3, "POST", MAPS), lost.clone(), write(4, "POST", MAPS), refused, echo.clone()],
        vec![apply, lost, echo],
    ] {
        assert_eq!(story_after_an_empty_list(&lines), "the controllers start, with 0 objects\n");
    }
}

#[test]
fn our_own_removal_of_a_namespaces_last_finalizer_is_no_step() {
    let state = |version, finalizers: &[&str]| {
        json!({"apiVersion": "v1", "kind": "Namespace", "spec": {}, "metadata": {"name": "a", "uid": "u",
            "resourceVersion": version, "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": finalizers}})
    };
    let story = story_of_exchanges(&[
        ("GET /api/v1/namespaces", list("Namespace", &[state("1", &["a.io/ours"])])),
        ("PATCH /api/v1/namespaces/a", state("1", &[])),
        ("GET /api/v1/namespaces?watch=true", json!({"type": "DELETED", "object": state("2", &["a.io/ours"])})),
    ]);
    assert_eq!(story, "the controllers start, with 1 object\n");
}

#[test]
fn a_label_that_others_removed_is_a_step_even_if_it_first_shows_in_the_answer_to_an_own_patch() {
    let states = [("ADDED", json!({"metadata": {"labels": {"a": "b"}}})), ("MODIFIED", json!({}))];
    let mut reply = object("v1", "ConfigMap", "a", 2);
    reply["metadata"]["uid"] = json!("u");
    let write = [
        json!({"is": "request", "id": 2, "method": "PATCH", "path": format!("{MAPS}/a"), "body": {"data": {"a": null}}}),
        json!({"is": "reply", "id": 2, "status": 200, "body": reply}),
    ];
    assert!(steps_around(MAPS, "ConfigMap", &states, 1, write).contains("change"));
}

#[test]
fn an_own_patch_that_drops_a_field_from_an_item_is_no_step() {
    let (full, bare) = (json!([{"key": "k", "value": "v"}]), json!([{"key": "k"}]));
    let mut reply = object("v1", "ConfigMap", "a", 2);
    (reply["metadata"]["uid"], reply["list"]) = (json!("u"), bare.clone());
    let write = [
        json!({"is": "request", "id": 2, "method": "PATCH", "path": format!("{MAPS}/a"), "body": {"list": bare}}),
        json!({"is": "reply", "id": 2, "status": 200, "body": reply}),
    ];
    let states = [("ADDED", json!({"list": full})), ("MODIFIED", json!({"list": bare}))];
    assert!(!steps_around(MAPS, "ConfigMap", &states, 1, write).contains("change"));
}

#[test]
fn an_object_whose_label_we_took_off_is_not_deleted_when_a_list_by_that_label_lacks_it() {
    for (labels, is_deleted) in [(json!({"done": ""}), false), (json!({"pending": "", "seen": ""}), true)] {
        let [mut before, mut after] = [1, 7].map(|version| object("v1", "ConfigMap", "a", version));
        (before["metadata"]["labels"], after["metadata"]["labels"]) = (json!({"pending": ""}), labels);
        let story = story_of_exchanges(&[
            ("GET /api/v1/configmaps?labelSelector=pending", list("ConfigMap", &[before])),
            ("PATCH /api/v1/namespaces/default/configmaps/a", after),
            ("GET /api/v1/configmaps?labelSelector=pending", list("ConfigMap", &[])),
        ]);
        assert_eq!(story.contains("others delete"), is_deleted, "{story}");
    }
}

#[test]
fn taking_our_last_finalizer_off_is_no_step_even_if_its_reply_was_lost() {
    let ending = json!({"metadata": {"finalizers": ["a.io/ours"], "deletionTimestamp": "2026-01-01T00:00:00Z"}});
    let write = [
        json!({"is": "request", "id": 2, "method": "PATCH", "path": format!("{MAPS}/a"), "body": {"metadata": {"finalizers": []}}}),
        json!({"is": "reply", "id": 2, "status": 504}),
    ];
    let steps = steps_around(MAPS, "ConfigMap", &[("ADDED", ending.clone()), ("DELETED", ending)], 1, write);
    assert!(!steps.contains("finish"), "{steps}");
}

#[test]
fn an_own_patch_that_adds_an_empty_list_is_no_step() {
    let mut reply = object("v1", "ConfigMap", "a", 2);
    (reply["metadata"]["uid"], reply["list"]) = (json!("u"), json!([]));
    let write = [
        json!({"is": "request", "id": 2, "method": "PATCH", "path": format!("{MAPS}/a"), "body": {"list": []}}),
        json!({"is": "reply", "id": 2, "status": 200, "body": reply}),
    ];
    let states = [("ADDED", json!({})), ("MODIFIED", json!({"list": []}))];
    assert!(!steps_around(MAPS, "ConfigMap", &states, 1, write).contains("change"));
}

#[test]
fn content_that_first_shows_after_an_own_write_is_there_from_the_start() {
    let [partial, mut whole] =
        [("PartialObjectMetadata", 5), ("ConfigMap", 6)].map(|(kind, version)| object("v1", kind, "a", version));
    whole["data"] = json!({"v": "1", "ours": "1"});
    let text = recording_of(&[
        ("GET /api/v1/configmaps", list("PartialObjectMetadata", &[partial])),
        ("PATCH /api/v1/namespaces/default/configmaps/a", whole),
    ]);
    for (patch, data) in
        [(json!({"data": {"ours": "1"}}), json!({"v": "1"})), (json!([]), json!({"v": "1", "ours": "1"}))]
    {
        let text = text.replace(r#""method":"PATCH""#, &format!(r#""method":"PATCH","body":{patch}"#));
        let outcome = Drive::parse("f", text).unwrap().run(Manager::new);
        let maps = kubeloop::client::Resource::namespaced("v1", "ConfigMap", "configmaps");
        assert_eq!(outcome.server().get(&maps, "a").unwrap()["data"], data);
    }
}

#[test]
fn an_object_that_the_process_ended_is_not_deleted_by_others_when_a_later_list_shows_its_successor() {
    let pod = |uid: &str, version| {
        let mut pod = object("v1", "Pod", "a", version);
        (pod["metadata"]["namespace"], pod["metadata"]["uid"]) = (json!("default"), json!(uid));
        list("Pod", &[pod])
    };
    let pods = "/api/v1/namespaces/default/pods";
    let ended = json!({"kind": "Status", "details": {"uid": "old"}});
    for (write, answer, expected) in [
        (format!("DELETE {pods}/a"), ended, "create Pod default/a"),
        (
            format!("POST {pods}/a/eviction"),
            json!({"kind": "Status"}),
            "finish deleting Pod default/a; create Pod default/a",
        ),
    ] {
        let read = format!("GET {pods}");
        let story = story_of_exchanges(&[(&read, pod("old", 1)), (&write, answer), (&read, pod("new", 5))]);
        assert_eq!(Vec::from_iter(story.lines().filter_map(|line| line.strip_prefix("others "))).join("; "), expected);
    }
}

#[test]
fn an_object_that_the_process_applied_twice_is_not_made_by_others() {
    let apply = |id: u8, reply| {
        let call = json!({"is": "request", "id": id, "method": "PATCH", "path": "/api/v1/nodes/a", "contentType": "application/apply-patch+yaml", "body": {"kind": "Node"}});
        format!("{call}\n{}", json!({"is": "reply", "id": id, "status": 201, "body": reply}))
    };
    let recording = [recording_of(&[]), apply(1, node("old", 1)), apply(2, node("new", 5))].join("\n");
    assert!(!story(recording).contains("others"));
}

#[test]
fn the_answer_of_others_waits_for_the_write_that_it_answered() {
    let mut labelled = node("second", 4);
    labelled["metadata"]["labels"] = json!({"by": "others"});
    let recording = recording_of(&[
        ("POST /api/v1/nodes", node("first", 1)),
        ("GET /api/v1/nodes?watch=true", json!({"type": "DELETED", "object": node("first", 2)})),
        ("POST /api/v1/nodes", node("second", 3)),
        ("GET /api/v1/nodes?watch=true", json!({"type": "MODIFIED", "object": labelled})),
    ]);
    let create_later = |context: kubeloop::prelude::Context| async move {
        for seconds in [3, 6] {
            pass(seconds).await;
            let api = context.client().api_at::<kubeloop::DynamicObject>(nodes());
            api.create(&json!({"metadata": {"name": "a"}})).await?;
        }
        std::future::pending().await
    };
    let outcome =
        Drive::parse("f", recording).unwrap().run(|client| Manager::new(client).controller("c", create_later));
    assert_eq!(crate::toy::label_of(outcome.server(), "a").as_deref(), Some("others"), "{outcome}");
}

#[test]
fn a_dependent_waits_for_its_owner_but_only_once_in_vain() {
    let added = |name, version| {
        let mut map = object("v1", "ConfigMap", name, version);
        map["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "then"}]);
        ("GET /api/v1/configmaps?watch=true", json!({"type": "ADDED", "object": map}))
    };
    let recording =
        recording_of(&[("POST /api/v1/nodes", node("then", 1)), added("m", 2), added("n", 3), added("o", 4)]);
    let drive = Drive::parse("f", recording).unwrap();
    let create_later = |context: kubeloop::prelude::Context| async move {
        pass(3).await;
        context.client().api_at::<kubeloop::DynamicObject>(nodes()).create(&json!({"metadata": {"name": "a"}})).await?;
        std::future::pending().await
    };
    let maps = kubeloop::client::Resource::namespaced("v1", "ConfigMap", "configmaps");
    let outcome = drive.run(|client| Manager::new(client).controller("c", create_later));
    let (owner, first) = (outcome.server().get(&nodes(), "a").unwrap(), outcome.server().list(&maps).remove(0));
    assert_eq!(first["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"], "{outcome}");

    let end = drive.run(Manager::new).server().now();
    assert!(end.duration_since(outcome.server().now()).as_secs() < 5);
}

#[test]
fn a_successor_waits_for_the_deletion_that_made_room_for_it() {
    let recording = recording_of(&[
        ("GET /api/v1/nodes", list("Node", &[node("old", 1)])),
        ("DELETE /api/v1/nodes/a", json!({"kind": "Status", "details": {"uid": "old"}})),
        ("GET /api/v1/nodes", list("Node", &[node("new", 5)])),
    ]);
    let delete_later = |context: kubeloop::prelude::Context| async move {
        pass(3).await;
        let api = context.client().api_at::<kubeloop::DynamicObject>(nodes());
        api.delete("a", &kubeloop::client::DeleteOptions::default()).await?;
        std::future::pending().await
    };
    let outcome =
        Drive::parse("f", recording).unwrap().run(|client| Manager::new(client).controller("c", delete_later));
    assert_eq!(outcome.server().list(&nodes())[0]["metadata"]["uid"], "new", "{outcome}");
}
