//! The four kinds of patch.

use kubeloop::{
    client::{Patch, Resource},
    k8s_openapi::api::core::v1::{Node, PodTemplate},
};
use serde_json::{Value, json};

use super::{Scope, merge, named, ok, refusal, widgets};

fn conditions(pairs: &[(&str, &str)]) -> Value {
    let list: Vec<_> = pairs.iter().map(|(kind, status)| json!({"type": kind, "status": status})).collect();
    json!({"apiVersion": "v1", "kind": "Node", "status": {"conditions": list}})
}

fn summary(node: &Value) -> String {
    let text = |it: &Value| format!("{}={}", it["type"].as_str().unwrap(), it["status"].as_str().unwrap());
    node["status"]["conditions"].as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(" ")
}

pub async fn a_merge_patch_replaces_lists_and_a_json_patch_can_test(scope: Scope) {
    let api = scope.api(widgets());
    api.create(&json!({"metadata": {"name": "a"}, "spec": {"list": [1, 2], "x": 1, "y": 2}})).await.unwrap();
    let merged = ok(merge(&api, "a", json!({"spec": {"list": [3], "x": null}})).await);
    assert_eq!(merged["spec"], json!({"list": [3], "y": 2}));

    let if_y_is = |y: u32| {
        Patch::json(
            json!([{"op": "test", "path": "/spec/y", "value": y}, {"op": "add", "path": "/spec/list/-", "value": 4}]),
        )
    };
    assert_eq!(refusal(api.patch("a", &if_y_is(1)).await), "422 Invalid");
    assert_eq!(ok(api.patch("a", &if_y_is(2)).await)["spec"]["list"], json!([3, 4]));
    assert_eq!(refusal(api.patch("a", &Patch::json(json!({}))).await), "400 BadRequest");
    assert_eq!(refusal(api.patch("a", &Patch::strategic(json!({}))).await), "415 UnsupportedMediaType");
}

pub async fn a_json_patch_takes_a_missing_key_for_null(scope: Scope) {
    let api = scope.api(widgets());
    api.create(&json!({"metadata": {"name": "a"}, "spec": {"x": 1}})).await.unwrap();
    let first_finalizer = Patch::json(json!([{"op": "test", "path": "/metadata/finalizers", "value": null},
        {"op": "add", "path": "/metadata/finalizers", "value": ["example.com/hold"]}]));
    assert_eq!(ok(api.patch("a", &first_finalizer).await)["metadata"]["finalizers"], json!(["example.com/hold"]));
    assert_eq!(refusal(api.patch("a", &first_finalizer).await), "422 Invalid");

    let one = |op: &str, path: &str| Patch::json(json!([{"op": op, "path": path, "value": 2}]));
    assert_eq!(ok(api.patch("a", &one("replace", "/spec/y")).await)["spec"], json!({"x": 1, "y": 2}));
    for (op, path) in [("test", "/spec/z"), ("remove", "/spec/z"), ("replace", "/spec/z/deeper")] {
        assert_eq!(refusal(api.patch("a", &one(op, path)).await), "422 Invalid", "{op} {path}");
    }
}

pub async fn apply_adds_an_empty_map_and_drops_an_emptied_one(scope: Scope) {
    let templates = scope.api(Resource::of::<PodTemplate>());
    let apply = async |spec| {
        let patch = Patch::apply("one", json!({"metadata": {"name": "a"}, "template": {"spec": spec}}));
        ok(templates.patch("a", &patch).await)["template"]["spec"].take()
    };
    apply(json!({"containers": [{"name": "c", "image": "i", "livenessProbe": {"httpGet": {"port": 80}}}]})).await;
    let volumes = json!([{"name": "tmp", "emptyDir": {}}]);
    let spec = apply(json!({"containers": [{"name": "c", "image": "i"}], "volumes": volumes})).await;
    assert_eq!(json!([spec["containers"][0]["livenessProbe"], spec["volumes"]]), json!([null, volumes]));
}

pub async fn a_patch_and_an_apply_keep_the_order_of_their_items(scope: Scope) {
    let templates = scope.api(Resource::of::<PodTemplate>());
    let with = |names: &str| {
        let containers = Value::from_iter(names.chars().map(|name| json!({"name": name, "image": "i"})));
        json!({"metadata": {"name": "a"}, "template": {"spec": {"containers": containers}}})
    };
    let order_after = async |patch| {
        let containers = ok(templates.patch("a", &patch).await)["template"]["spec"]["containers"].take();
        String::from_iter(containers.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()))
    };
    for names in ["b", "ab", "bac"] {
        assert_eq!(order_after(Patch::apply("one", with(names))).await, names);
    }
    for (names, expected) in [("ad", "badc"), ("e", "ebadc"), ("cb", "eadcb")] {
        assert_eq!(order_after(Patch::strategic(with(names))).await, expected);
    }
}

pub async fn a_strategic_patch_keeps_the_second_of_two_ports_with_one_number(scope: Scope) {
    let services = scope.api(Resource::namespaced("v1", "Service", "services"));
    let ports = json!([{"name": "udp", "port": 53, "protocol": "UDP"}, {"name": "tcp", "port": 53, "protocol": "TCP"}]);
    services.create(&json!({"metadata": {"name": "a"}, "spec": {"ports": ports}})).await.unwrap();
    let patch = Patch::strategic(json!({"spec": {"ports": [{"port": 53, "targetPort": 5353}]}}));
    let ports = ok(services.patch("a", &patch).await)["spec"]["ports"].take();
    assert_eq!(json!([ports[0]["name"], ports[0]["targetPort"], ports[1]["name"]]), json!(["udp", 5353, "tcp"]));

    let patch = Patch::strategic(json!({"spec": {"ports": [{"name": "web", "port": 80}, {"port": 53}]}}));
    let ports = ok(services.patch("a", &patch).await)["spec"]["ports"].take();
    assert_eq!(json!([ports[0]["name"], ports[1]["name"], ports[2]["name"]]), json!(["web", "udp", "tcp"]));
}

pub async fn the_pull_secrets_of_a_service_account_are_replaced_whole(scope: Scope) {
    let accounts = scope.api(Resource::namespaced("v1", "ServiceAccount", "serviceaccounts"));
    let with = |name| json!({"metadata": {"name": "a"}, "imagePullSecrets": [{"name": name}]});
    accounts.create(&with("theirs")).await.unwrap();
    assert_eq!(refusal(accounts.patch("a", &Patch::apply("one", with("ours"))).await), "409 Conflict");
    let patched = ok(accounts.patch("a", &Patch::strategic(with("ours"))).await);
    assert_eq!(patched["imagePullSecrets"], json!([{"name": "ours"}]));
}

pub async fn an_apply_that_holds_an_empty_list_can_be_repeated(scope: Scope) {
    let policies = scope.api(Resource::namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"));
    let apply = async |spec: Value| {
        ok(policies.patch("a", &Patch::apply("one", json!({"metadata": {"name": "a"}, "spec": spec}))).await)
    };
    for port in [53, 53, 54] {
        let policy = apply(json!({"podSelector": {}, "egress": [{"to": [], "ports": [{"port": port}]}]})).await;
        assert_eq!(policy["spec"]["egress"][0]["ports"][0]["port"], port);
    }
    assert_eq!(apply(json!({"podSelector": {}})).await["spec"]["egress"], Value::Null);
}

pub async fn a_strategic_patch_merges_conditions_by_type(scope: Scope) {
    let (nodes, name) = (scope.api(Resource::of::<Node>()), &*scope.namespace);
    nodes.create(&named(name)).await.unwrap();
    let set = async |pairs| summary(&ok(nodes.patch_status(name, &Patch::strategic(conditions(pairs))).await));
    assert_eq!(set(&[("A", "True"), ("B", "True")]).await, "A=True B=True");
    assert_eq!(set(&[("B", "False")]).await, "A=True B=False");
    assert_eq!(set(&[("C", "True")]).await, "C=True A=True B=False");

    let mut node = Value::Null;
    for key in ["a.io/one", "a.io/two"] {
        let metadata = json!({"finalizers": [key], "labels": {key: "x"}});
        let patch = json!({"metadata": metadata, "spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
        node = ok(nodes.patch(name, &Patch::strategic(patch)).await);
    }
    assert_eq!(node["metadata"]["finalizers"], json!(["a.io/two", "a.io/one"]));
    assert_eq!(node["metadata"]["labels"], json!({"a.io/one": "x", "a.io/two": "x"}));
    assert_eq!(node["spec"]["taints"], json!([{"key": "a.io/two", "effect": "NoSchedule"}]));
}

pub async fn apply_owns_prunes_and_conflicts(scope: Scope) {
    let maps = scope.maps();
    let nameless = Patch::apply("one", json!({"apiVersion": "v1", "kind": "ConfigMap"}));
    assert_eq!(refusal(maps.patch("a", &nameless).await), "400 BadRequest");
    let apply = |manager, data| {
        Patch::apply(manager, json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}))
    };
    let data = async |patch| ok(maps.patch("a", &patch).await)["data"].take();
    assert_eq!(data(apply("one", json!({"a": "1", "b": "1", "c": "1"}))).await, json!({"a": "1", "b": "1", "c": "1"}));
    assert_eq!(refusal(maps.patch("a", &apply("two", json!({"a": "2"}))).await), "409 Conflict");
    assert_eq!(data(apply("two", json!({"a": "2", "b": "1"})).force()).await, json!({"a": "2", "b": "1", "c": "1"}));
    // `a` was taken over and `b` is shared, so only `c` goes.
    assert_eq!(data(apply("one", json!({"d": "1"}))).await, json!({"a": "2", "b": "1", "d": "1"}));
    assert_eq!(data(apply("one", json!({"d": "2"}))).await["d"], "2");

    merge(&maps, "a", json!({"data": {"d": "3"}})).await.unwrap();
    assert_eq!(refusal(maps.patch("a", &apply("one", json!({"d": "2"}))).await), "409 Conflict");
    assert_eq!(
        refusal(maps.patch("a", &Patch::apply("one", json!({"apiVersion": "", "kind": ""}))).await),
        "400 BadRequest"
    );
}

pub async fn apply_merges_conditions_by_type(scope: Scope) {
    let (nodes, name) = (scope.api(Resource::of::<Node>()), &*scope.namespace);
    nodes.create(&named(name)).await.unwrap();
    let set = async |by, pairs| summary(&ok(nodes.patch_status(name, &Patch::apply(by, conditions(pairs))).await));
    assert_eq!(set("one", &[("A", "True")]).await, "A=True");
    assert_eq!(set("two", &[("B", "True")]).await, "A=True B=True");
    assert_eq!(set("one", &[("A", "False")]).await, "A=False B=True");
    let stale = nodes.get(name).await.unwrap();
    assert_eq!(set("two", &[("C", "True")]).await, "A=False C=True");
    let guarded = Patch::apply("one", conditions(&[("A", "True")])).force().if_unchanged(&stale);
    assert_eq!(refusal(nodes.patch_status(name, &guarded).await), "409 Conflict");
}

pub async fn a_guarded_apply_does_not_bring_a_deleted_object_back(scope: Scope) {
    let maps = scope.maps();
    let read = maps.create(&named("a")).await.unwrap();
    maps.delete("a", &kubeloop::client::DeleteOptions::default()).await.unwrap();
    assert_eq!(refusal(maps.patch("a", &Patch::apply("one", named("a")).if_unchanged(&read)).await), "409 Conflict");
    // A version alone does not prevent it.
    let with_a_version = json!({"metadata": {"name": "a", "resourceVersion": read.metadata.resource_version}});
    assert_ne!(maps.patch("a", &Patch::apply("one", with_a_version)).await.unwrap().metadata.uid, read.metadata.uid);
}

pub async fn an_apply_keeps_text_that_means_something_in_yaml(scope: Scope) {
    for odd in ['\u{2028}', '\u{2029}', '\u{85}', '\u{7f}', '\u{9b}', '\u{feff}', '\u{ffff}', '🦀'] {
        let map = json!({"metadata": {"name": "a"}, "data": {"text": format!("a {odd} b")}});
        assert_eq!(ok(scope.maps().patch("a", &Patch::apply("one", &map)).await)["data"], map["data"]);
    }
}

pub async fn a_field_that_was_taken_over_does_not_go_back_with_its_value(scope: Scope) {
    scope.maps().create(&json!({"metadata": {"name": "a"}, "data": {"tier": "a", "kept": "1"}})).await.unwrap();
    for data in [json!({"tier": "a"}), json!({"tier": "b"}), json!({"tier": "a"}), json!({})] {
        let apply = Patch::apply("ours", json!({"metadata": {"name": "a"}, "data": data})).force();
        scope.maps().patch("a", &apply).await.unwrap();
    }
    assert_eq!(ok(scope.maps().get("a").await)["data"], json!({"kept": "1"}));
}

pub async fn force_is_only_for_an_apply_and_an_apply_only_for_its_own_name(scope: Scope) {
    scope.maps().create(&json!({"metadata": {"name": "a"}})).await.unwrap();
    assert_eq!(refusal(scope.maps().patch("a", &Patch::merge(json!({})).force()).await), "422 Invalid");
    for metadata in [json!({"name": "b"}), json!({"name": "a", "namespace": "default"})] {
        let apply = Patch::apply("ours", json!({"metadata": metadata}));
        assert_eq!(refusal(scope.maps().patch("a", &apply).await), "400 BadRequest");
    }
}

pub async fn an_applied_null_takes_a_field_from_its_owner(scope: Scope) {
    let leases = scope.api(Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"));
    let apply = |manager, holder: Value| {
        Patch::apply(manager, json!({"metadata": {"name": "a"}, "spec": {"holderIdentity": holder}}))
    };
    leases.patch("a", &apply("one", json!("one"))).await.unwrap();
    assert_eq!(refusal(leases.patch("a", &apply("two", Value::Null)).await), "409 Conflict");
    assert_eq!(ok(leases.patch("a", &apply("two", Value::Null).force()).await)["spec"]["holderIdentity"], Value::Null);
}

pub async fn a_patch_cannot_begin_a_deletion(scope: Scope) {
    scope.maps().create(&json!({"metadata": {"name": "a"}})).await.unwrap();
    let patch = Patch::merge(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    assert_eq!(refusal(scope.maps().patch("a", &patch).await), "422 Invalid");
}

fn pod_with(env: &Value) -> Value {
    let spec = json!({"containers": [{"name": "c", "image": "i", "env": env}]});
    json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "a"}, "template": {"spec": spec}})
}

pub async fn a_strategic_patch_needs_the_key_of_each_item(scope: Scope) {
    let api = scope.api(Resource::of::<PodTemplate>());
    api.create(&pod_with(&json!([]))).await.unwrap();
    let patch = Patch::strategic(json!({"template": {"spec": {"containers": [{"image": "other"}]}}}));
    assert_eq!(refusal(api.patch("a", &patch).await).trim(), "500");
}

pub async fn an_apply_prunes_its_item_from_a_list_in_which_two_others_have_one_key(scope: Scope) {
    let api = scope.api(Resource::of::<PodTemplate>());
    let twins = json!([{"name": "X", "value": "1"}, {"name": "X", "value": "2"}]);
    api.create(&pod_with(&twins)).await.unwrap();
    let env_after = async |env: Value| {
        let applied = ok(api.patch("a", &Patch::apply("me", pod_with(&env))).await);
        applied["template"]["spec"]["containers"][0]["env"].as_array().unwrap().len()
    };
    assert_eq!(env_after(json!([{"name": "Y", "value": "1"}])).await, 3);
    ok(merge(&api, "a", json!({"metadata": {"labels": {"by": "others"}}})).await);
    assert_eq!(env_after(json!([{"name": "Y", "value": "2"}])).await, 3);
    assert_eq!(env_after(json!([{"name": "Z", "value": "1"}])).await, 3);
}

pub async fn an_apply_has_no_conflict_with_what_the_server_filled_in(scope: Scope) {
    let api = scope.api(Resource::of::<kubeloop::k8s_openapi::api::core::v1::Pod>());
    let metadata = json!({"name": "a", "creationTimestamp": "2020-01-01T00:00:00Z", "generation": 7});
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
    pod["spec"] = json!({"containers": [{"name": "c", "image": "i"}]});
    for _ in 0..2 {
        ok(api.patch("a", &Patch::apply("me", &pod)).await);
    }
    pod["metadata"]["name"] = "b".into();
    ok(api.patch("b", &Patch::apply("me", &pod)).await);
    for (name, phase) in [("a", "Running"), ("b", "Pending"), ("b", "Running")] {
        let status = json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": phase}});
        assert_eq!(ok(api.patch_status(name, &Patch::apply("me", &status)).await)["status"]["phase"], phase);
    }
}
