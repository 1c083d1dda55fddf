//! The real server takes the definitions that are made from Rust types, and the values of those types.

use std::collections::{BTreeMap, BTreeSet};

use kubeloop::{
    DynamicObject, HasMetadata,
    client::Resource,
    informer::{InformerFactory, InformerOptions},
    operator::Crd,
    schemars::{self, JsonSchema},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::harness::*;

/// Every shape that a Rust type commonly has.
#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Shapes {
    /// How many there are.
    #[schemars(range(min = 1, max = 9))]
    count: u8,
    #[serde(default = "half")]
    ratio: f64,
    maybe: Option<Box<Tree>>,
    level: Option<Level>,
    #[schemars(with = "Option<IntOrString>")]
    surge: Option<Port>,
    sources: Vec<Source>,
    tagged: Vec<Tagged>,
    ports: BTreeMap<String, Port>,
    by_number: BTreeMap<u16, String>,
    #[serde(default)]
    limits: Limits,
    /// The schema that k8s-openapi has for a `RawExtension`.
    #[schemars(schema_with = "any_object")]
    raw: Value,
    step: std::num::NonZeroI32,
    selector: Selector,
    names: BTreeSet<String>,
    pair: (String, i32),
    anything: Value,
    #[serde(flatten)]
    flat: Source,
}

#[derive(Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Limits {
    most: Option<u32>,
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(untagged)]
enum Selector {
    Full { expressions: Vec<String> },
    Simple(BTreeMap<String, String>),
}

/// It has the schema that k8s-openapi has for its type of this name.
#[derive(JsonSchema)]
#[serde(transparent)]
#[expect(dead_code, reason = "only its schema is used")]
struct IntOrString(#[schemars(schema_with = "int_or_string")] Port);

fn int_or_string(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-int-or-string": true})
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object"})
}

fn half() -> f64 {
    0.5
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Tree {
    children: Vec<Tree>,
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
enum Level {
    /// Little.
    Low,
    High,
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Source {
    Git { url: String },
    Inline(String),
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(tag = "type", deny_unknown_fields)]
enum Tagged {
    Disk {
        #[serde(default)]
        size: u64,
    },
    Share {
        server: String,
    },
    Memory,
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(untagged)]
enum Port {
    Number(u16),
    Name(String),
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Progress {
    done: u32,
}

fn define(cluster: &Cluster, crd: &Crd) {
    let file = cluster.plane.dir().join("crd.yaml");
    std::fs::write(&file, crd.to_string()).unwrap();
    cluster.kubectl(&["create", "--validate=strict", "-f", file.to_str().unwrap()]);
    cluster.plane.wait_for_definitions().unwrap();
}

#[tokio::test]
async fn every_shape_of_type_survives_the_server_and_wrong_values_are_refused() {
    let (cluster, resource) = (Cluster::start().await, Resource::namespaced("example.com/v1", "Shape", "shapes"));
    define(&cluster, &Crd::new::<Shapes, Progress>(&resource).column("Done", ".status.done"));
    let spec = json!({
        "count": 3,
        "maybe": {"children": [{"children": [{"children": []}]}]},
        "level": "High",
        "sources": [{"git": {"url": "u"}}, {"inline": "text"}],
        "tagged": [{"type": "Disk", "size": 1}, {"type": "Share", "server": "s"}, {"type": "Memory"}],
        "ports": {"a": 80, "b": "http"},
        "byNumber": {"80": "http"},
        "selector": {"app": "web"},
        "step": -1,
        "raw": {"a": 1},
        "names": ["x"],
        "pair": ["x", 1],
        "anything": [{"a": {"b": 1}}],
        "inline": "flat",
    });
    cluster.create(&resource, json!({"metadata": {"name": "s"}, "spec": spec, "status": {"done": 7}})).await;
    let stored: DynamicObject = cluster.api(&resource).get("s").await.unwrap();
    let [sent, kept] = [&spec, &stored.fields["spec"]].map(|spec| Shapes::deserialize(spec).unwrap());
    assert_eq!((kept, &stored.fields["spec"]["ratio"]), (sent, &json!(0.5)));
    let table = cluster.kubectl(&["get", "shapes"]);
    assert_eq!(Vec::from_iter(table.split_whitespace().take(5)), ["NAME", "DONE", "AGE", "s", "7"]);

    let mut with_nulls = Shapes::deserialize(&spec).unwrap();
    with_nulls.maybe = None;
    let apply = kubeloop::client::Patch::apply("test", json!({"metadata": {"name": "nulls"}, "spec": with_nulls}));
    let applied = cluster.api(&resource).patch("nulls", &apply).await.unwrap();
    assert_eq!(Shapes::deserialize(&applied.fields["spec"]).unwrap(), with_nulls);
    with_nulls.level = None;
    cluster.create(&resource, json!({"metadata": {"name": "created"}, "spec": with_nulls})).await;

    for (field, value) in [
        ("count", json!(0)),
        ("step", json!(0)),
        ("step", json!(3_000_000_000_u32)),
        ("limits", json!({"most": 5_000_000_000_u64})),
        ("level", json!("Middle")),
        ("names", Value::Null),
        ("ports", json!({"a": true})),
    ] {
        let mut wrong = spec.clone();
        wrong[field] = value;
        let refusal =
            cluster.api(&resource).create(&json!({"metadata": {"name": "w"}, "spec": wrong})).await.unwrap_err();
        assert!(refusal.to_string().contains(&format!("spec.{field}")), "{refusal}");
    }
}

#[tokio::test]
async fn a_status_of_any_shape_can_be_written_beside_a_spec_that_holds_nothing() {
    let (cluster, resource) = (Cluster::start().await, Resource::namespaced("example.com/v1", "Loose", "looses"));
    define(&cluster, &Crd::new::<(), Value>(&resource));
    cluster.create(&resource, json!({"metadata": {"name": "a"}, "spec": {}})).await;
    let change = kubeloop::client::Patch::merge(json!({"status": {"any": 1}}));
    assert_eq!(cluster.api(&resource).patch_status("a", &change).await.unwrap().fields["status"]["any"], 1);
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize, kube::CustomResource)]
#[kube(group = "example.com", version = "v1", kind = "Policy", namespaced, schema = "disabled")]
pub struct PolicySpec {
    rule: String,
}

kubeloop::kube_type!(OurPolicy = Policy);

#[tokio::test]
async fn a_type_made_for_kube_rs_is_written_and_cached() {
    let (cluster, resource) = (Cluster::start().await, OurPolicy::resource());
    assert_eq!(resource, Resource::namespaced("example.com/v1", "Policy", "policies"));
    define(&cluster, &Crd::new::<PolicySpec, ()>(&resource));
    let api = cluster.client.api_at::<OurPolicy>(resource).namespace("default");
    api.create(&Policy::new("p", PolicySpec { rule: "deny".into() })).await.unwrap();

    let factory = InformerFactory::new(InformerOptions::default());
    let informer = factory.informer(&api);
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    let cached = informer.lister().list().remove(0);
    assert_eq!((cached.spec.rule.as_str(), cached.is_deleting()), ("deny", false));
}

#[tokio::test]
async fn an_object_without_a_status_can_be_applied() {
    let (cluster, resource) = (Cluster::start().await, Resource::namespaced("example.com/v1", "Plain", "plains"));
    define(&cluster, &Crd::new::<PolicySpec, ()>(&resource));
    let api = cluster.client.api_at::<kubeloop::operator::CustomObject<PolicySpec, ()>>(resource).namespace("default");
    let mut object = api.create(&json!({"metadata": {"name": "a"}, "spec": {"rule": "deny"}})).await.unwrap();
    object.spec.rule = "allow".into();
    assert_eq!(
        api.patch("a", &kubeloop::client::Patch::apply("me", &object).force()).await.unwrap().spec.rule,
        "allow"
    );
}

#[tokio::test]
async fn a_rule_that_names_fields_or_stands_beside_flattened_enums_leaves_their_types() {
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Source {
        Git(String),
        Url(String),
    }
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Target {
        Path(String),
        Bucket(String),
    }
    #[derive(JsonSchema)]
    #[schemars(extend("anyOf" = [
        {"properties": {"a": {}}, "required": ["a"]},
        {"properties": {"mode": {"const": "bare"}}, "required": ["mode"]}
    ]))]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Named {
        a: Option<String>,
        mode: Option<String>,
    }
    #[derive(JsonSchema)]
    #[schemars(extend("allOf" = [{"oneOf": [{"required": ["Git"]}, {"required": ["Url"]}]}]))]
    #[serde(transparent)]
    struct OneSource(#[expect(dead_code, reason = "only its schema is used")] Source);
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Spec {
        named: Option<Named>,
        #[serde(flatten)]
        source: OneSource,
        #[serde(flatten)]
        target: Target,
    }
    let (cluster, resource) = (Cluster::start().await, Resource::namespaced("example.com/v1", "Copy", "copies"));
    define(&cluster, &Crd::new::<Spec, ()>(&resource));
    for (spec, is_valid) in [
        (json!({"Git": "g", "Path": "p", "named": {"a": "1"}}), true),
        (json!({"Git": "g", "Path": "p", "named": {"mode": "bare"}}), true),
        (json!({"Git": "g", "Path": "p", "named": {"mode": "other"}}), false),
        (json!({"Git": "g", "Path": "p", "named": {"a": 5}}), false),
        (json!({"Git": "g", "Url": "u", "Path": "p"}), false),
        (json!({"Git": "g", "Path": 5}), false),
    ] {
        let outcome = cluster.api(&resource).create(&json!({"metadata": {"generateName": "a"}, "spec": spec})).await;
        assert_eq!(outcome.is_ok(), is_valid, "{spec}");
    }
}

#[tokio::test]
async fn a_flattened_option_of_an_enum_keeps_the_types_of_its_variants() {
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Source {
        Git { url: String },
        Inline(String),
    }
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Spec {
        name: String,
        #[serde(flatten)]
        source: Option<Source>,
    }
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Target {
        Path(String),
        Port(u16),
    }
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct WithTwo {
        name: String,
        #[serde(flatten)]
        source: Option<Source>,
        #[serde(flatten)]
        target: Option<Target>,
    }
    #[derive(JsonSchema)]
    #[serde(untagged)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Open {
        Known { url: String },
        Other(Value),
    }
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct TakesAnything {
        name: String,
        #[serde(flatten)]
        rest: Option<Open>,
    }
    let cluster = Cluster::start().await;
    let [one, two] =
        [("One", "ones"), ("Two", "twos")].map(|(kind, plural)| Resource::namespaced("example.com/v1", kind, plural));
    define(&cluster, &Crd::new::<Spec, ()>(&one));
    define(&cluster, &Crd::new::<WithTwo, ()>(&two));
    for (spec, is_valid) in [
        (json!({"name": "n"}), true),
        (json!({"name": "n", "Git": {"url": "u"}}), true),
        (json!({"name": "n", "Git": {"url": 5}}), false),
        (json!({"Inline": "i"}), false),
    ] {
        for resource in [&one, &two] {
            let outcome = cluster.api(resource).create(&json!({"metadata": {"generateName": "a"}, "spec": spec})).await;
            assert_eq!(outcome.map(|stored| json!(stored)["spec"].take()).ok().as_ref(), is_valid.then_some(&spec));
        }
    }

    let open = Resource::namespaced("example.com/v1", "Open", "opens");
    define(&cluster, &Crd::new::<TakesAnything, ()>(&open));
    for (resource, keeps_it) in [(&one, false), (&two, false), (&open, true)] {
        let misspelt = json!({"metadata": {"generateName": "a"}, "spec": {"name": "n", "Gti": {"url": "u"}}});
        let stored = cluster.api(resource).create(&misspelt).await.unwrap();
        assert_eq!(json!(stored)["spec"].get("Gti").is_some(), keeps_it, "{resource}");
    }
}

#[tokio::test]
async fn a_default_may_hold_a_null_that_is_required_and_an_optional_spec_may_be_absent() {
    #[derive(Default, JsonSchema, Serialize)]
    struct Chart {
        values: Value,
    }
    #[derive(Default, JsonSchema, Serialize)]
    struct Release {
        chart: Chart,
    }
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Spec {
        #[serde(default)]
        chart: Chart,
        #[serde(default)]
        release: Release,
    }
    let (cluster, resource) = (Cluster::start().await, Resource::namespaced("example.com/v1", "Copy", "copies"));
    define(&cluster, &Crd::new::<Option<Spec>, ()>(&resource));
    assert!(cluster.api(&resource).create(&json!({"metadata": {"name": "a"}, "spec": {}})).await.is_ok());
    assert!(cluster.api(&resource).create(&json!({"metadata": {"name": "b"}})).await.is_ok());
}

#[tokio::test]
async fn rules_that_an_author_adds_to_a_schema_are_kept() {
    #[derive(JsonSchema)]
    #[schemars(extend("oneOf" = [{"required": ["a"]}, {"type": "object", "required": ["b"]}]))]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Either {
        a: Option<String>,
        b: Option<String>,
    }
    #[derive(JsonSchema)]
    #[schemars(extend("allOf" = [{"oneOf": [{"type": "object", "required": ["Git"]}, {"required": ["Text"]}]}]))]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Source {
        Git { url: String },
        Text(String),
    }
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Peer {
        #[schemars(extend("anyOf" = [{"format": "ipv4"}, {"format": "ipv6"}]))]
        address: String,
        #[schemars(range(min = 0), extend("exclusiveMinimum" = true, "anyOf" = [{"exclusiveMaximum": 1}, {"exclusiveMinimum": 5}]))]
        share: f64,
    }
    let (cluster, resource) = (Cluster::start().await, Resource::namespaced("example.com/v1", "Either", "eithers"));
    define(&cluster, &Crd::new::<Either, ()>(&resource));
    let create =
        async |spec| cluster.api(&resource).create(&json!({"metadata": {"generateName": "a"}, "spec": spec})).await;
    assert_eq!(create(json!({"a": "1", "misspelt": "2"})).await.unwrap().fields["spec"], json!({"a": "1"}));
    assert!(create(json!({"a": "1", "b": "2"})).await.is_err_and(|error| error.is_invalid()));

    let resource = Resource::namespaced("example.com/v1", "Peer", "peers");
    define(&cluster, &Crd::new::<Peer, ()>(&resource));
    for (address, share, is_valid) in
        [("::1", 0.5, true), ("host", 0.5, false), ("::1", 0.0, false), ("::1", 1.0, false)]
    {
        let peer = json!({"metadata": {"generateName": "a"}, "spec": {"address": address, "share": share}});
        assert_eq!(cluster.api(&resource).create(&peer).await.is_ok(), is_valid, "{peer}");
    }

    let resource = Resource::namespaced("example.com/v1", "Source", "sources");
    define(&cluster, &Crd::new::<Source, ()>(&resource));
    for (spec, is_valid) in [
        (json!({"Git": {"url": "u"}}), true),
        (json!({"Git": {}}), false),
        (json!({"Git": {"url": "u"}, "Text": "t"}), false),
    ] {
        let outcome = cluster.api(&resource).create(&json!({"metadata": {"generateName": "a"}, "spec": spec})).await;
        assert_eq!(outcome.is_ok(), is_valid, "{spec}");
    }
}
