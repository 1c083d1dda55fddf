//! What a CustomResourceDefinition decides about its objects.

use std::time::Duration;

use kubeloop::{
    DynamicObject,
    client::{Api, DeleteOptions, ListOptions, Patch, Resource},
};
use serde_json::{Value, json};

use super::{Scope, merge, named, ok, refusal};

fn definitions() -> Resource {
    Resource::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
}

fn object(properties: Value) -> Value {
    let mut schema = json!({"type": "object"});
    schema["properties"] = properties;
    schema
}

fn list_by(key: &str) -> Value {
    let item = json!({"type": "object", "required": [key], "properties": {key: {"type": "integer"}}});
    json!({"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})
}

impl Scope {
    fn group(&self) -> String {
        format!("{}.example.org", self.namespace)
    }

    /// Defines Things in a group of the rule's own, with no `status` subresource, and creates the Thing `a`.
    async fn define(&self, properties: Value, selectable: &[&str]) -> Api<DynamicObject> {
        let selectable = Value::from_iter(selectable.iter().map(|path| json!({"jsonPath": path})));
        let version = json!({"name": "v1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": object(properties)}, "selectableFields": selectable});
        let names = json!({"kind": "Thing", "plural": "things"});
        let spec = json!({"group": self.group(), "scope": "Namespaced", "names": names, "versions": [version]});
        let definition = json!({"metadata": {"name": format!("things.{}", self.group())}, "spec": spec});
        self.api(definitions()).create(&definition).await.unwrap();

        let things = self.api(Resource::namespaced(&format!("{}/v1", self.group()), "Thing", "things"));
        while things.create(&named("a")).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        things
    }
}

async fn apply(things: &Api<DynamicObject>, manager: &str, mut fields: Value) -> Value {
    fields["metadata"] = json!({"name": "a"});
    ok(things.patch("a", &Patch::apply(manager, fields)).await)
}

pub async fn each_list_merges_as_its_own_schema_says(scope: Scope) {
    let texts = json!({"type": "array", "items": object(json!({"text": {"type": "string"}}))});
    let by_name = json!({"type": "object", "additionalProperties": list_by("id")});
    let schema = json!({"inner": object(json!({"ports": list_by("containerPort")})),
        "outer": object(json!({"ports": list_by("port")})), "conditions": texts, "teams": by_name});
    let things = scope.define(schema, &[]).await;

    let wanted = json!({"inner": {"ports": [{"containerPort": 1}, {"containerPort": 2}]},
        "outer": {"ports": [{"port": 3}, {"port": 4}]}, "conditions": [{"text": "a"}, {"text": "b"}],
        "teams": {"red": [{"id": 1}]}});
    let stored = apply(&things, "one", wanted.clone()).await;
    for field in ["inner", "outer", "conditions"] {
        assert_eq!(stored[field], wanted[field]);
    }
    let stored = apply(&things, "two", json!({"teams": {"red": [{"id": 2}]}})).await;
    assert_eq!(stored["teams"], json!({"red": [{"id": 1}, {"id": 2}]}));
}

pub async fn an_atomic_map_has_one_owner(scope: Scope) {
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}, "x-kubernetes-map-type": "atomic"});
    let things = scope.define(json!({"selector": map}), &[]).await;
    apply(&things, "one", json!({"selector": {"a": "1"}})).await;
    let second = || Patch::apply("two", json!({"metadata": {"name": "a"}, "selector": {"b": "2"}}));
    assert_eq!(refusal(things.patch("a", &second()).await), "409 Conflict");
    assert_eq!(ok(things.patch("a", &second().force()).await)["selector"], json!({"b": "2"}));
}

pub async fn a_map_that_is_no_longer_applied_goes_whole(scope: Scope) {
    let error = object(json!({"message": {"type": "string"}}));
    let schema = object(json!({"phase": {"type": "string"}, "lastError": error, "all": object(json!({}))}));
    let things = scope.define(json!({"spec": schema}), &[]).await;
    for spec in [
        json!({"phase": "bad", "lastError": {"message": "no"}}),
        json!({"phase": "good", "all": {}}),
        json!({"phase": "good"}),
    ] {
        assert_eq!(apply(&things, "one", json!({"spec": spec})).await["spec"], spec);
    }
}

pub async fn without_its_subresource_a_status_is_a_field_like_any_other(scope: Scope) {
    let things = scope.define(json!({"status": {"type": "string"}}), &[]).await;
    let applied = apply(&things, "one", json!({"status": "applied"})).await;
    assert_eq!(json!([applied["status"], applied["metadata"]["generation"]]), json!(["applied", 2]));
    assert_eq!(ok(merge(&things, "a", json!({"status": "merged"})).await)["metadata"]["generation"], 3);
}

pub async fn the_fields_that_it_names_can_be_selected_by(scope: Scope) {
    let schema = json!({"size": {"type": "integer"}, "on": {"type": "boolean"}, "other": {"type": "string"}});
    let things = scope.define(schema, &[".size", ".on"]).await;
    things.create(&json!({"metadata": {"name": "b"}, "size": 3, "on": false})).await.unwrap();
    let select =
        async |fields: &str| things.clone().fields(fields.parse().unwrap()).list(&ListOptions::default()).await;
    for fields in ["size=3", "on=false"] {
        let names = Vec::from_iter(select(fields).await.unwrap().items.into_iter().filter_map(|it| it.metadata.name));
        assert_eq!(names, ["b"], "{fields}");
    }
    assert_eq!(refusal(select("other=x").await), "400 BadRequest");
}

pub async fn a_deleted_definition_waits_for_the_finalizers_of_its_objects(scope: Scope) {
    let (things, name) = (scope.define(json!({}), &[]).await, format!("things.{}", scope.group()));
    things.create(&json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}})).await.unwrap();
    let definitions = scope.api(definitions());
    definitions.delete(&*name, &DeleteOptions::default()).await.unwrap();
    while things.get("held").await.unwrap().metadata.deletion_timestamp.is_none() || things.get("a").await.is_ok() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(definitions.get(&*name).await.unwrap().metadata.deletion_timestamp.is_some());
    assert_eq!(refusal(things.create(&named("late")).await), "403 Forbidden");

    merge(&things, "held", json!({"metadata": {"finalizers": null}})).await.unwrap();
    while definitions.get(&*name).await.is_ok() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub async fn an_empty_list_is_applied_and_the_newest_version_is_preferred_while_it_is_served(scope: Scope) {
    let things = scope.define(json!({"members": list_by("id")}), &[]).await;
    assert_eq!(apply(&things, "one", json!({"members": []})).await["members"], json!([]));

    let (definitions, name) = (scope.api(definitions()), format!("things.{}", scope.group()));
    for (others, expected) in [(&["v10", "v2", "v2alpha1", "v2beta1"][..], "v10 v2 v1 v2beta1 v2alpha1"), (&[], "v1")] {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == "v1", "schema": schema});
        let versions = Value::from_iter(["v1"].iter().chain(others).map(version));
        merge(&definitions, &name, json!({"spec": {"versions": versions}})).await.unwrap();
        let mut served = String::new();
        for _ in 0..300 {
            let all = scope.client.api_versions().await.unwrap();
            let prefix = scope.group() + "/";
            served = Vec::from_iter(all.iter().filter_map(|version| version.strip_prefix(&prefix))).join(" ");
            if served == expected {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(served, expected);
    }
}

pub async fn a_definition_keeps_a_default_that_is_empty(scope: Scope) {
    scope.define(json!({"tags": {"type": "array", "items": {"type": "string"}, "default": []}}), &[]).await;
    let stored = json!(scope.api(definitions()).get(&*format!("things.{}", scope.group())).await.unwrap());
    assert_eq!(stored["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["tags"]["default"], json!([]));
}

pub async fn an_item_with_two_keys_goes_whole(scope: Scope) {
    let mut item = object(json!({"namespace": {"type": "string"}, "name": {"type": "string"}}));
    item["required"] = json!(["namespace", "name"]);
    let list = json!({"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["namespace", "name"]});
    let things = scope.define(json!({"targets": list}), &[]).await;
    for names in [&["a", "b"][..], &["a"]] {
        let targets = Value::from_iter(names.iter().map(|name| json!({"namespace": "x", "name": name})));
        assert_eq!(apply(&things, "one", json!({"targets": targets})).await["targets"], targets);
    }
}

pub async fn a_scale_has_the_selector_that_the_definition_points_to(scope: Scope) {
    let part = object(json!({"replicas": {"type": "integer"}, "selector": {"type": "string"}}));
    let things = scope.define(json!({"spec": part, "status": part}), &[]).await;
    merge(&things, "a", json!({"spec": {"replicas": 1}, "status": {"selector": "app=web"}})).await.unwrap();
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.selector"});
    let add = Patch::json(json!([{"op": "add", "path": "/spec/versions/0/subresources", "value": {"scale": scale}}]));
    scope.api(definitions()).patch(&*format!("things.{}", scope.group()), &add).await.unwrap();
    while things.scale("a").await.is_err() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(things.scale("a").await.unwrap().status.unwrap().selector.as_deref(), Some("app=web"));
}
