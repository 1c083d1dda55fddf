//! Files that were written or edited by hand: their forms, their steps and their mistakes.

use kubeloop::{client::Resource, drive::Drive, manager::Manager};
use serde_json::{Value, json};

use crate::{
    drive::{list, object, story},
    harness::*,
    toy::*,
};

#[test]
fn a_file_gives_the_same_story_however_it_was_saved() {
    for name in ["nodes.json", "pods.yaml"] {
        let text = std::fs::read_to_string(format!("testdata/kubectl/{name}")).unwrap();
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.replace('\n', "\r\n").into_bytes(), format!("\u{feff}\n{}", text.trim()).into_bytes(), utf16]
        {
            assert_eq!(story(saved), story(&text));
        }
    }
}

#[test]
fn lists_manifests_and_steps_may_be_json_or_yaml() {
    let node = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}"#;
    let labelled = "  ~ Node a: metadata.labels.by = \"us\"\n";
    for start in [
        node.to_owned(),
        "# one\n---\napiVersion: v1\nkind: Node\nmetadata:\n  name: a\n---\n".to_owned(),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{node}]}}"#),
        r#"{"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "a"}}]}"#.to_owned(),
    ] {
        assert_eq!(story(&start), format!("the controllers start, with 1 object\n{labelled}"), "{start}");
    }
    for steps in
        [format!("{{\"create\": {node}}}\n{{\"delete\": {node}}}"), format!("create: {node}\n---\ndelete: {node}")]
    {
        assert!(story(&steps).ends_with(&format!("others create Node a\n{labelled}others delete Node a\n")), "{steps}");
    }
}

#[test]
fn a_mistake_in_a_file_is_named() {
    for (text, expected) in [
        ("", "f: it holds no object and no step"),
        ("NAME   STATUS\nn1     Ready\n", "f: document 1: it has no apiVersion; a file holds objects"),
        ("create: {apiVersion: v1, kind: Node}", "f: document 1: it has no metadata.name"),
        ("create: {apiVersion: v1, kind: node, metadata: {name: a}}", r#"the kind "node" is written "Node""#),
        ("apiVersion: v1\nkind: Node.\nmetadata: {name: a}", r#""Node." is no kind"#),
        ("{apiVersion: v1, kind: Deployment, metadata: {name: a}}", r#""v1" has no kind "Deployment""#),
        ("{apiVersion: core/v1, kind: Node, metadata: {name: a}}", r#""core/v1" has no kind "Node""#),
        ("{apiVersion: v1, kind: Nodes, metadata: {name: a}}", r#""v1" has no kind "Nodes""#),
        ("wait: 10", "f: document 1: `wait` takes a time such as 30s"),
        ("a: [\nb", "it is not YAML"),
        ("{\"type\": \"CHANGED\", \"object\": {}}", "f:1: the type of an event is ADDED"),
        (&"[".repeat(100_000), "it is not YAML"),
    ] {
        let error = Drive::parse("f", text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error:.300}");
    }
}

#[test]
fn a_number_with_a_leading_zero_is_octal_as_with_kubectl() {
    let steps = "create: {apiVersion: v1, kind: Pod, metadata: {namespace: default, name: p}, spec: {priority: 0644}}";
    let is_octal =
        |server: &kubeloop::testing::MemoryServer| match server.get(&Resource::namespaced("v1", "Pod", "pods"), "p") {
            Some(pod) if pod["spec"]["priority"] != 420 => Err(pod.to_string()),
            _ => Ok(()),
        };
    Drive::parse("steps", steps).unwrap().invariant(is_octal).run(Manager::new).assert_ok();
}

#[test]
fn a_step_written_by_hand_that_cannot_be_done_fails_the_drive() {
    for verb in ["delete", "patch"] {
        let drive =
            Drive::parse("f", format!("{verb}: {{apiVersion: v1, kind: Node, metadata: {{name: a}}}}")).unwrap();
        assert_eq!(drive.run(Manager::new).failure(), Some("a step that was written by hand cannot be done"));
    }
}

#[test]
fn a_name_may_be_left_to_the_server() {
    let node = "{apiVersion: v1, kind: Node, metadata: {generateName: n-}}";
    let outcome = Drive::parse("f", format!("{node}\n---\ncreate: {node}")).unwrap().run(Manager::new);
    assert_eq!(outcome.server().list(&nodes()).len(), 2, "{outcome}");
}

#[test]
fn a_repeated_key_counts_last_and_a_hash_that_looks_like_a_number_is_explained() {
    let labelled = |labels: &str| format!("apiVersion: v1\nkind: Node\nmetadata: {{name: a, labels: {{{labels}}}}}");
    let outcome = Drive::parse("f", labelled("by: one, by: two")).unwrap().run(Manager::new);
    assert_eq!(label_of(outcome.server(), "a").unwrap(), "two");
    for hash in ["12e4567", "0x4bf92f3577b34da6a3ce929d0e0e4736"] {
        let error = Drive::parse("f", labelled(&format!("sha: {hash}"))).unwrap_err().to_string();
        assert!(error.contains("-o json"), "{error}");
    }
}

#[test]
fn what_was_written_by_hand_is_never_dropped_in_silence() {
    let node = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}"#;
    let with_a_number = "apiVersion: v1\nkind: Node\nmetadata: {name: a, labels: {version: 1}}".to_owned();
    for text in [format!("{node}\n{{\"create\": {node}}}"), with_a_number] {
        assert!(Drive::parse("f", &text).unwrap().run(Manager::new).failure().is_some(), "{text}");
    }
    for first in [node.to_owned(), object("v1", "ConfigMap", "captured", 1).to_string()] {
        let unclosed = Drive::parse("f", format!("{first}\n{{\"delete\": {node}")).unwrap_err();
        assert!(unclosed.to_string().starts_with("f:2"), "{unclosed}");
    }
}

#[test]
fn a_job_is_deleted_with_what_it_owns_as_kubectl_does_it() {
    let steps = "
{apiVersion: batch/v1, kind: Job, metadata: {name: j, uid: u}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: u}]}}
---
delete: {apiVersion: batch/v1, kind: Job, metadata: {name: j}}";
    let outcome = Drive::parse("f", steps).unwrap().run(Manager::new);
    assert!(outcome.server().list(&Resource::namespaced("v1", "Pod", "pods")).is_empty());
}

#[test]
fn events_without_versions_are_played_in_the_order_of_their_file() {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}});
    let events = ["ADDED", "DELETED", "ADDED"].map(|what| json!({"type": what, "object": node}).to_string());
    assert_eq!(Drive::parse("f", events.join("\n")).unwrap().run(Manager::new).server().list(&nodes()).len(), 1);
}

#[test]
fn a_manifest_beside_a_capture_is_laid_over_it_and_must_be_valid() {
    let mut captured = object("v1", "ConfigMap", "a", 1);
    captured["data"] = json!({"v": "captured"});
    let drive = |metadata: Value| {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": "edited"}});
        let captured = list("ConfigMap", std::slice::from_ref(&captured));
        Drive::parse("f", format!("{captured}\n{manifest}\n")).unwrap().run(Manager::new)
    };
    let maps = Resource::namespaced("v1", "ConfigMap", "configmaps");
    let stored = drive(json!({"name": "a"})).server().get(&maps, "a").unwrap();
    assert_eq!([&stored["data"]["v"], &stored["metadata"]["uid"]], ["edited", "v1-a"]);
    assert!(drive(json!({"name": "B"})).failure().is_some());
}

#[test]
fn json_documents_may_have_dashes_between_them() {
    let [a, b] = ["a", "b"].map(|name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
    assert_eq!(story(format!("{a}\n---\n{b}\n")), "the controllers start, with 2 objects\n");
}

#[test]
fn a_manifest_replaces_the_lists_of_an_object_that_was_captured_alone() {
    let mut captured = object("v1", "ConfigMap", "a", 1);
    captured["metadata"]["finalizers"] = json!(["a.io/old"]);
    let manifest =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "finalizers": ["a.io/new"]}});
    let outcome = Drive::parse("f", format!("{captured}\n{manifest}\n")).unwrap().run(Manager::new);
    let stored = outcome.server().get(&Resource::namespaced("v1", "ConfigMap", "configmaps"), "a").unwrap();
    assert_eq!([&stored["metadata"]["finalizers"], &stored["metadata"]["uid"]], [&json!(["a.io/new"]), &json!("v1-a")]);
}

#[test]
fn a_list_may_be_empty_or_hold_lists_and_leave_names_to_the_server() {
    let list = |items: &str| format!("{{apiVersion: v1, kind: List, items: {items}}}");
    let inner = list("[{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}]");
    assert_eq!(story(list(&format!("[{}, {inner}]", list("null")))), "the controllers start, with 1 object\n");
}

#[test]
fn a_definition_that_a_step_creates_decides_the_scope_the_plural_and_the_spelling() {
    let spec = "{group: example.com, scope: Namespaced, names: {kind: Mouse, plural: mice}, versions: [{name: v1, served: true}]}";
    let run = |kind: &str| {
        let steps = format!(
            "create: {{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: mice.example.com}}, spec: {spec}}}\n\
             ---\ncreate: {{apiVersion: example.com/v1, kind: {kind}, metadata: {{name: a}}}}"
        );
        Drive::parse("f", steps).unwrap().run(Manager::new)
    };
    let mice = Resource::namespaced("example.com/v1", "Mouse", "mice");
    assert!(run("Mouse").server().get(&mice, "a").is_some());
    let slip = run("mouse");
    assert!(slip.failure().is_some() && slip.to_string().contains(r#"is written "Mouse""#), "{slip}");
}

#[test]
fn any_amount_of_a_file_may_be_commented_out() {
    let text = format!("apiVersion: v1\nkind: Node\nmetadata:\n{}  name: a\n", "  # name: old\n".repeat(100));
    assert!(story(text).contains("~ Node a"));
}

#[test]
fn a_name_from_a_file_is_told_as_it_is() {
    let story = story("create: {apiVersion: v1, kind: Pod, metadata: {name: web-0, generateName: web-}}");
    assert!(story.contains("others create Pod web-0"), "{story}");
}

#[test]
fn a_cluster_that_would_be_ignored_is_refused() {
    let node = "apiVersion: v1, kind: Node, metadata: {name: a}";
    for text in [format!("{{cluster: 2, create: {{{node}}}}}"), format!("{{cluster: remote, {node}}}")] {
        assert!(Drive::parse("f", text).is_err_and(|error| error.to_string().contains("`cluster`")));
    }
}

#[test]
fn a_listed_object_without_a_version_is_not_taken_for_one_written_by_hand() {
    let metadata =
        json!({"name": "a", "creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"provider": "two words"}});
    let item = json!({"apiVersion": "example.com/v1", "kind": "Package", "metadata": metadata});
    Drive::parse("f", list("", &[item]).to_string()).unwrap().run(Manager::new).assert_ok();
}

#[test]
fn a_list_cannot_be_sent_to_another_cluster() {
    let error = Drive::parse("f", "{cluster: b, apiVersion: v1, kind: List, items: []}").unwrap_err();
    assert!(error.to_string().contains("`cluster` goes beside a step"), "{error}");
}

#[test]
fn a_step_that_would_be_lost_is_refused() {
    let pod = |metadata: &str| format!("{{apiVersion: v1, kind: Pod, metadata: {{{metadata}}}}}");
    let ending = pod("name: a, deletionTimestamp: '2026-01-01T00:00:00Z'");
    for (text, cause) in [
        (format!("create: {}\ncreate: {}", pod("name: a"), pod("name: b")), "f:2: two steps need"),
        ("apiVersion: v1\nitems: []\nkind: List\n".repeat(2), "f:4: two objects or lists need"),
        (format!("object: {}\ntype: DELETED\n", pod("name: a")).repeat(2), "f:3: two events need"),
        (format!("kind: List\nitems: []\nobject: {}\ntype: DELETED", pod("name: a")), "an event needs a line `---`"),
        (format!("cluster: remote\nobject: {}\ntype: DELETED", pod("name: a")), "this has cluster, object, type"),
        (format!("# Two.\n  create: {}\n  create: {}", pod("name: a"), pod("name: b")), "f:3: two steps need"),
        (format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\ndelete: {}", pod("name: a")), "needs a line `---`"),
        ("{cluster: remote, apiVersion: a.io/v1, kind: Widget, metadata: {name: a}}".into(), "beside a step"),
        (format!("kind: List\nitems: []\ncreate: {}", pod("name: a")), "needs a line `---`"),
        (format!("kind: List\nitems: {}", pod("name: a")), "must be a list"),
        ("{cluster: remote, wait: 5s}".into(), "this has cluster, wait"),
        ("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicies, metadata: {name: a}}".into(), "has no kind"),
        (format!("patch: {ending}"), "use `delete`"),
        (format!("create: {ending}"), "needs a finalizer"),
        (format!("delete: {}", pod("name: shop/web")), "no slash"),
    ] {
        assert!(Drive::parse("f", text).is_err_and(|error| error.to_string().contains(cause)), "{cause}");
    }
    assert!(Drive::parse("f", ending).unwrap().run(Manager::new).failure().is_some());
}

#[test]
fn a_deletion_by_hand_may_have_a_grace_period() {
    let pod = "apiVersion: v1, kind: Pod, spec: {nodeName: n}";
    let delete = format!("delete: {{{pod}, metadata: {{name: a, deletionGracePeriodSeconds: 30}}}}");
    let outcome =
        Drive::parse("f", format!("{{{pod}, metadata: {{name: a}}}}\n---\n{delete}")).unwrap().run(Manager::new);
    let pods = outcome.server().list(&Resource::namespaced("v1", "Pod", "pods"));
    assert_eq!(pods[0]["metadata"]["deletionGracePeriodSeconds"], 30);
}

#[test]
fn the_error_that_ended_a_watch_is_passed_over_and_a_deletion_of_a_manifest_is_not() {
    let (a, b) = (object("v1", "ConfigMap", "a", 1), object("v1", "ConfigMap", "b", 2));
    let status = json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "code": 410});
    assert_eq!(story(format!("{a}\n{b}\n{status}\n")), story(format!("{a}\n{b}\n")));
    let definition = std::fs::read_to_string("testdata/crds/websites.yaml").unwrap();
    assert_eq!(story(format!("{definition}\n---\n{status}\n")), story(definition));

    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": "a"}});
    let listed = list("ConfigMap", std::slice::from_ref(&a));
    let bare = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    for (start, deleted) in [(&bare, &a), (&listed, &manifest), (&listed, &bare)] {
        let told = story(format!("{start}\n{}\n", json!({"type": "DELETED", "object": deleted})));
        assert!(told.contains("others delete ConfigMap default/a"), "{told}");
    }
}

#[test]
fn a_slip_in_a_custom_kind_is_told_and_an_edited_watch_loses_no_event() {
    let slip = story("create: {apiVersion: example.com/v1, kind: Miror, metadata: {name: a}}");
    assert!(slip.ends_with("have not asked for Miror in example.com/v1\n"), "{slip}");

    let event = |kind: &str, object: Value| format!("{}\n", json!({"type": kind, "object": object}));
    let opening =
        event("ADDED", object("v1", "ConfigMap", "a", 50)) + &event("ADDED", object("v1", "ConfigMap", "b", 20));
    let bare = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    assert!(story(opening.clone() + &event("DELETED", bare.clone())).ends_with("others delete ConfigMap default/a\n"));
    assert!(Drive::parse("f", opening + &event("MODIFIED", bare)).is_err_and(|it| it.to_string().contains("`patch`")));
    assert!(Drive::parse("f", "{apiVersion: apps/v1, kind: DaemonSetList, items: null}").is_ok());
    assert!(Drive::parse("f", "[".repeat(70) + &"]".repeat(70)).is_err_and(|it| it.to_string().contains("64 deep")));
}

#[test]
fn a_manifest_without_a_namespace_leaves_watched_objects_in_theirs() {
    let watched = [("shop", 1), ("blog", 2)].map(|(namespace, version)| {
        let mut widget = object("example.com/v1", "Widget", "web", version);
        (widget["metadata"]["namespace"], widget["metadata"]["uid"]) = (namespace.into(), namespace.into());
        json!({"type": "ADDED", "object": widget})
    });
    let manifest = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "extra"}});
    let text = format!("{}\n{}\n{manifest}\n", watched[0], watched[1]);
    let outcome = Drive::parse("f", text).unwrap().run(Manager::new);
    let widgets = outcome.server().list(&Resource::namespaced("example.com/v1", "Widget", "widgets"));
    assert_eq!(Vec::from_iter(widgets.iter().map(|it| &it["metadata"]["namespace"])), ["blog", "default", "shop"]);
}

#[test]
fn a_manifest_with_a_stray_namespace_gives_none_to_watched_objects() {
    let widget = |metadata| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata});
    let watched =
        json!({"type": "ADDED", "object": widget(json!({"name": "web", "uid": "u", "resourceVersion": "1"}))});
    let manifest = widget(json!({"name": "extra", "namespace": "default"}));
    let outcome = Drive::parse("f", format!("{watched}\n{manifest}\n")).unwrap().run(Manager::new);
    assert_eq!(outcome.server().list(&Resource::cluster("example.com/v1", "Widget", "widgets")).len(), 2, "{outcome}");
}

#[test]
fn a_name_or_namespace_that_yaml_does_not_take_for_text_is_refused() {
    for (metadata, field) in
        [("namespace: y, name: a", "namespace"), ("namespace: 1234, name: a", "namespace"), ("name: no", "name")]
    {
        let manifest = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{{metadata}}}}}");
        let error = Drive::parse("f", manifest).unwrap_err().to_string();
        assert!(error.contains(&format!("metadata.{field} must be text")), "{error}");
    }
    assert!(Drive::parse("f", "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: null, name: a}}").is_ok());
}

#[test]
fn a_slash_in_a_namespace_is_refused() {
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: namespace/shop, name: a}}";
    assert!(Drive::parse("f", manifest).unwrap_err().to_string().contains("a namespace holds no slash"));
}
