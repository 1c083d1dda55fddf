//! The client's verbs and errors, as the real server answers them.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::{
    api::core::v1::{ConfigMap, Node, Pod, ServiceAccount},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kubeloop::{
    DynamicObject, Identity, Labeled, Meta, Object, PartialObjectMetadata, Protobuf,
    client::{
        Client, Config, ConflictRetry, DeleteOptions, Error, Failure, ListOptions, Patch, Resource, WatchEvent,
        WatchOptions, retry_on_conflict,
    },
    selector::FieldSelector,
    testing::ControlPlane,
};
use serde_json::{Value, json};
use tokio_stream::StreamExt;

pub const PATIENCE: Duration = Duration::from_secs(120);

/// A projection that lists and watches in protobuf.
#[derive(serde::Deserialize, prost::Message)]
pub struct Compact {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
}

impl Object for Compact {
    const PROTOBUF: Option<Protobuf<Self>> = Some(Protobuf::prost());

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

pub fn connect(config: &Config) -> Client {
    Client::new(config).unwrap().with_qps(0.0, 0)
}

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "c", "image": "none"}]}})
}

/// Waits until `look` gives `expected`.
pub async fn eventually<T: PartialEq<U> + Debug, U: Debug>(mut look: impl AsyncFnMut() -> T, expected: U) {
    let start = tokio::time::Instant::now();
    loop {
        let seen = look().await;
        if seen == expected {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "still {seen:?}, not {expected:?}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Defines `widgets.example.com`, and waits until discovery shows it.
pub async fn define_widgets(client: &Client) -> Resource {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": spec});
    client.api::<CustomResourceDefinition>().create(&definition).await.unwrap();
    let widgets = Resource::namespaced("example.com/v1", "Widget", "widgets");
    eventually(async || client.resources("example.com/v1").await.unwrap(), [widgets.clone()]).await;
    widgets
}

#[tokio::test]
async fn every_verb_and_error_works_on_the_real_server() {
    let mut plane = ControlPlane::start().await.unwrap();
    let client = connect(&plane.config());
    verbs_guard_against_lost_updates(&client).await;
    each_kind_of_patch_merges_in_its_own_way(&client).await;
    lists_page_and_select(&client).await;
    watches_see_changes::<ConfigMap>(&client, "typed").await;
    watches_see_changes::<PartialObjectMetadata>(&client, "metadata").await;
    watches_see_changes::<Compact>(&client, "protobuf").await;
    custom_resources_are_discovered_and_keep_unknown_fields(&client).await;
    refusals_are_told_apart(&plane, &client).await;

    plane.stop_api_server();
    assert_eq!(client.api::<Node>().get("n").await.unwrap_err().failure(), Some(Failure::Refused));
}

async fn verbs_guard_against_lost_updates(client: &Client) {
    let maps = client.api::<ConfigMap>().namespace("default");
    let first = maps.create(&json!({"metadata": {"name": "verbs"}, "data": {"k": "0"}})).await.unwrap();
    assert_eq!(maps.get("verbs").await.unwrap(), first);
    assert_eq!(first.metadata.managed_fields, None);
    let taken = maps.create(&named("verbs")).await.unwrap_err();
    assert!(taken.is_already_exists() && !taken.is_conflict(), "{taken}");

    let with =
        |map: &ConfigMap, value: &str| ConfigMap { data: Some([("k".into(), value.into())].into()), ..map.clone() };
    maps.update(&with(&first, "1")).await.unwrap();
    assert!(maps.update(&with(&first, "2")).await.unwrap_err().is_conflict());
    let mut stale = Some(first.clone());
    let attempt = || {
        let stale = stale.take();
        async {
            let read = if let Some(stale) = stale { stale } else { maps.get("verbs").await? };
            maps.update(&with(&read, "3")).await
        }
    };
    let last = retry_on_conflict(client, ConflictRetry::Quick, attempt).await.unwrap();
    assert_eq!(last.data.as_ref().unwrap()["k"], "3");
    assert!(maps.clone().with_managed_fields().get("verbs").await.unwrap().metadata.managed_fields.is_some());

    assert!(maps.delete("verbs", &DeleteOptions::default().if_unchanged(&first)).await.unwrap_err().is_conflict());
    maps.delete("verbs", &DeleteOptions::default().if_same(&first).if_unchanged(&last)).await.unwrap();
    assert!(maps.get("verbs").await.unwrap_err().is_not_found());
    maps.create(&named("verbs")).await.unwrap();
    assert!(maps.delete("verbs", &DeleteOptions::default().if_same(&first)).await.unwrap_err().is_conflict());
}

async fn each_kind_of_patch_merges_in_its_own_way(client: &Client) {
    let nodes = client.api::<Node>();
    let first = nodes.create(&named("n")).await.unwrap();
    let condition = |name: &str| json!({"status": {"conditions": [{"type": name, "status": "True"}]}});
    let appended = json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": "D", "status": "True"}}]);
    let conditions = |node: Node| {
        let mut names: Vec<_> = node.status.unwrap().conditions.into_iter().flatten().map(|it| it.type_).collect();
        names.sort();
        names.concat()
    };
    assert_eq!(conditions(nodes.patch("n", &Patch::merge(condition("A"))).await.unwrap()), "");
    for (patch, expected) in [
        (Patch::merge(condition("A")), "A"),
        (Patch::strategic(condition("B")), "AB"),
        (Patch::merge(condition("C")), "C"),
        (Patch::json(appended), "CD"),
    ] {
        let read = nodes.get("n").await.unwrap();
        let node = nodes.patch_status("n", &patch.clone().if_unchanged(&read)).await.unwrap();
        assert_eq!(conditions(node), expected);
        assert!(nodes.patch_status("n", &patch.if_unchanged(&first)).await.unwrap_err().is_conflict());
    }
    let emptied = Node { status: None, ..nodes.get("n").await.unwrap() };
    assert_eq!(conditions(nodes.update_status(&emptied).await.unwrap()), "");

    let apply = |manager: &str| {
        Patch::apply(manager, json!({"apiVersion": "v1", "kind": "Node", "metadata": {"labels": {"owner": manager}}}))
    };
    assert_eq!(nodes.patch("n", &apply("one")).await.unwrap().label("owner"), Some("one"));
    assert!(nodes.patch("n", &apply("two")).await.unwrap_err().is_conflict());
    assert!(nodes.patch("n", &apply("two").force().if_unchanged(&first)).await.unwrap_err().is_conflict());
    assert_eq!(nodes.patch("n", &apply("two").force()).await.unwrap().label("owner"), Some("two"));

    let metadata = client.api_at::<PartialObjectMetadata>(Resource::of::<Node>());
    let relabel = Patch::merge(json!({"metadata": {"labels": {"owner": "three"}}}));
    assert_eq!(metadata.patch("n", &relabel).await.unwrap(), metadata.get("n").await.unwrap());
    assert_eq!(nodes.get("n").await.unwrap().label("owner"), Some("three"));
    metadata.delete("n", &DeleteOptions::default()).await.unwrap();
}

async fn lists_page_and_select(client: &Client) {
    async fn pages<K: Object>(client: &Client, fields: FieldSelector) -> Vec<String> {
        let api = client.api_at::<K>(Resource::of::<Pod>()).labels("n notin (3)".parse().unwrap()).fields(fields);
        let (mut pages, mut next) = (Vec::new(), Some(ListOptions::default().limit(2)));
        while let Some(options) = next {
            let page = api.list(&options).await.unwrap();
            pages.push(page.items.iter().map(Object::name).collect());
            next = page.continue_token.map(|token| options.continue_from(&token));
        }
        pages
    }
    for (n, name) in ["a", "b", "c", "d", "e", "f"].into_iter().enumerate() {
        let mut pod = pod(name);
        pod["metadata"]["labels"] = json!({"n": n.to_string()});
        client.api::<Pod>().namespace("default").create(&pod).await.unwrap();
    }
    assert_eq!(pages::<Pod>(client, FieldSelector::everything()).await, ["ab", "ce", "f"]);
    assert_eq!(pages::<PartialObjectMetadata>(client, FieldSelector::everything()).await, ["ab", "ce", "f"]);
    assert_eq!(pages::<Compact>(client, FieldSelector::everything()).await, ["ab", "ce", "f"]);
    assert_eq!(pages::<DynamicObject>(client, FieldSelector::name("b")).await, ["b"]);
    assert_eq!(pages::<Compact>(client, FieldSelector::name("b,metadata.name=b")).await, [""]);
}

async fn watches_see_changes<K: Object>(client: &Client, name: &str) {
    let maps = client.api::<ConfigMap>().namespace("default");
    let watched = client.api_at::<K>(Resource::of::<ConfigMap>()).fields(FieldSelector::name(name));
    let start = watched.list(&ListOptions::default()).await.unwrap().resource_version;
    maps.create(&named(name)).await.unwrap();
    maps.patch(name, &Patch::merge(json!({"data": {"k": "v"}}))).await.unwrap();
    maps.delete(name, &DeleteOptions::default()).await.unwrap();

    let watch = watched.watch(&WatchOptions::default().resource_version(&start).timeout(PATIENCE)).await.unwrap();
    let changes = watch.filter_map(|event| match event.unwrap() {
        WatchEvent::Added(object) => Some(format!("added {}", object.name())),
        WatchEvent::Modified(object) => Some(format!("modified {}", object.name())),
        WatchEvent::Deleted(object) => Some(format!("deleted {}", object.name())),
        WatchEvent::Undecodable(error) => panic!("{error}"),
        _ => None,
    });
    let changes: Vec<_> = changes.take(3).collect().await;
    assert_eq!(changes, ["added", "modified", "deleted"].map(|change| format!("{change} {name}")));
}

async fn custom_resources_are_discovered_and_keep_unknown_fields(client: &Client) {
    assert!(client.resources("v1").await.unwrap().contains(&Resource::of::<Node>()));
    assert_eq!(client.resources("example.com/v1").await.unwrap(), []);
    let widgets = client.api_at::<DynamicObject>(define_widgets(client).await).namespace("default");
    eventually(async || client.api_versions().await.unwrap().contains(&"example.com/v1".into()), true).await;

    let mut widget = widgets.create(&json!({"metadata": {"generateName": "w-"}, "spec": {"odd": [1]}})).await.unwrap();
    widget.fields.insert("status".into(), json!({"ready": true}));
    let widget = widgets.update_status(&widget).await.unwrap();
    assert_eq!((&widget.fields["spec"], &widget.fields["status"]), (&json!({"odd": [1]}), &json!({"ready": true})));
    assert_eq!(widgets.list(&ListOptions::default()).await.unwrap().items, std::slice::from_ref(&widget));
    assert!(widgets.patch(widget.key(), &Patch::strategic(json!({}))).await.unwrap_err().is_unsupported_media_type());

    // There is no protobuf for custom resources.
    let compact = client.api_at::<Compact>(widgets.resource().clone()).list(&ListOptions::default()).await.unwrap();
    assert_eq!(compact.items[0].identity(), widget.identity());
}

async fn refusals_are_told_apart(plane: &ControlPlane, client: &Client) {
    #[track_caller]
    fn check<T>(outcome: Result<T, Error>, is: fn(&Error) -> bool) {
        let error = outcome.err().expect("a refusal");
        assert!(is(&error), "{error}");
    }
    let (maps, all) = (client.api::<ConfigMap>().namespace("default"), ListOptions::default());
    check(maps.create(&named("Not A Name")).await, Error::is_invalid);
    check(maps.clone().fields("no.such=field".parse().unwrap()).list(&all).await, Error::is_bad_request);
    check(maps.create(&json!({"data": {"k": "x".repeat(3 << 20)}})).await, Error::is_request_entity_too_large);
    let at = |plural| client.api_at::<DynamicObject>(Resource::cluster("v1", "Thing", plural));
    check(at("unicorns").list(&all).await, Error::is_not_found);
    check(at("componentstatuses").create(&named("a")).await, Error::is_method_not_supported);

    let compact = client.clone().with_max_retries(0).api_at::<Compact>(Resource::of::<ConfigMap>());
    check(compact.list(&all.clone().resource_version("999999999")).await, Error::is_too_large_resource_version);
    // The server's history of these begins with their definition.
    let widgets = client.api_at::<Compact>(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    let mut too_old = widgets.watch(&WatchOptions::default().resource_version("1").timeout(PATIENCE)).await.unwrap();
    check(too_old.next().await.unwrap(), Error::is_resource_expired);

    let accounts = client.api::<ServiceAccount>().namespace("default");
    accounts.create(&named("robot")).await.unwrap();
    let file = plane.kubeconfig_for_service_account("default", "robot").unwrap();
    let robot = connect(&Config::from_kubeconfig(&file).unwrap());
    check(robot.api::<Node>().watch(&WatchOptions::default()).await, Error::is_forbidden);

    let mut forged: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    forged["users"][0]["user"]["token"] = "unknown".into();
    std::fs::write(&file, forged.to_string()).unwrap();
    check(connect(&Config::from_kubeconfig(&file).unwrap()).api::<Node>().get("n").await, Error::is_unauthorized);
}
