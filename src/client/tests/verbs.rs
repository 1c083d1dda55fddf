//! What each verb sends.

use http::Method;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Node},
};
use serde_json::{Value, json};

use super::script::*;
use crate::{
    DynamicObject, ObjectKey, PartialObjectMetadata,
    client::{DeleteOptions, Error, ListOptions, Patch, Propagation, Request, Resource, WatchOptions},
    selector::FieldSelector,
};

fn lines(script: &Script) -> Vec<String> {
    script.requests().iter().map(|request| format!("{request:?}")).collect()
}

fn body(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_path_is_group_namespace_resource_name_and_subresource() {
    let (script, client) = Script::connect();
    (0..6).for_each(|_| _ = script.ok(&json!({})));
    let maps = client.api::<ConfigMap>().namespace("one");
    maps.get("a").await.unwrap();
    maps.get(ObjectKey::new("two", "a")).await.unwrap();
    maps.get("a b?c#d").await.unwrap();
    client.api::<Node>().namespace("ignored").get("n").await.unwrap();
    let deployment = json!({"metadata": {"namespace": "one", "name": "d"}});
    client.api::<Deployment>().update_status(&deployment).await.unwrap();
    client.api_at::<DynamicObject>(Resource::cluster("x.io/v2", "Cat", "Cats")).get("system:c").await.unwrap();
    let expected = [
        "GET /api/v1/namespaces/one/configmaps/a",
        "GET /api/v1/namespaces/two/configmaps/a",
        "GET /api/v1/namespaces/one/configmaps/a%20b%3Fc%23d",
        "GET /api/v1/nodes/n",
        "PUT /apis/apps/v1/namespaces/one/deployments/d/status",
        "GET /apis/x.io/v2/cats/system:c",
    ];
    assert_eq!(lines(&script), expected);
}

#[tokio::test(start_paused = true)]
async fn text_that_could_lead_elsewhere_is_refused_before_anything_is_sent() {
    let (script, client) = Script::connect();
    let maps = client.api::<ConfigMap>();
    for bad in [".", "..", "a/b", "a%2fb"] {
        let elsewhere = client.api_at::<DynamicObject>(Resource::cluster("v1", "X", bad));
        let errors = [
            maps.clone().namespace("ns").get(bad).await.unwrap_err(),
            maps.clone().namespace(bad).get("a").await.unwrap_err(),
            maps.clone().namespace(bad).list(&ListOptions::default()).await.unwrap_err(),
            maps.create(&json!({"metadata": {"namespace": bad, "name": "a"}})).await.unwrap_err(),
            elsewhere.get("a").await.unwrap_err(),
        ];
        for error in errors {
            assert!(matches!(&error, Error::Invalid(why) if why.contains(bad)), "{error}");
        }
    }
    assert!(matches!(maps.clone().namespace("ns").get("").await, Err(Error::Invalid(_))));
    assert!(matches!(maps.namespace("ns").create(&"text").await, Err(Error::Invalid(_))));
    assert_eq!(lines(&script), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn no_namespace_means_all_for_a_list_and_is_refused_for_one_object() {
    let (script, client) = Script::connect();
    let (maps, object) = (client.api::<ConfigMap>().namespace(""), json!({"metadata": {"name": "a"}}));
    let errors = [
        maps.get("a").await.unwrap_err(),
        maps.create(&object).await.unwrap_err(),
        maps.update(&object).await.unwrap_err(),
        maps.patch("a", &Patch::merge(json!({}))).await.unwrap_err(),
        maps.delete("a", &DeleteOptions::default()).await.unwrap_err(),
    ];
    for error in errors {
        let expected = r#"invalid request: configmaps live in namespaces, and the bare name "a" has none;"#;
        assert!(error.to_string().starts_with(expected), "{error}");
    }
    script.list(1, &[]);
    maps.list(&ListOptions::default()).await.unwrap();
    assert_eq!(lines(&script), ["GET /api/v1/configmaps"]);
}

#[tokio::test(start_paused = true)]
async fn create_says_what_the_object_is() {
    let (script, client) = Script::connect();
    script.reply(201, &[], widget("a", 1).to_string());
    assert_eq!(show(&widgets(&client).create(&json!({"metadata": {"generateName": "a"}})).await.unwrap()), "a@1");
    let request = &script.requests()[0];
    assert_eq!(format!("{request:?}"), "POST /apis/example.com/v1/widgets");
    assert_eq!(request.headers["content-type"], "application/json");
    assert_eq!(
        body(request),
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"generateName": "a"}})
    );
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_patch_has_its_content_type_and_can_carry_the_version_that_was_read() {
    let (script, client) = Script::connect();
    let read: Widget = serde_json::from_value(widget("a", 7)).unwrap();
    let guarded = json!({"metadata": {"resourceVersion": "7"}});
    let applied = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"resourceVersion": "7"}});
    let operations = json!([{"op": "replace", "path": "/metadata/resourceVersion", "value": "7"}]);
    for (patch, content_type, query, sent) in [
        (Patch::merge(json!({})), "merge-patch+json", "", &guarded),
        (Patch::strategic(json!({"metadata": {}})), "strategic-merge-patch+json", "", &guarded),
        (Patch::json(json!([])), "json-patch+json", "", &operations),
        (Patch::apply("a&b", json!({})).force(), "apply-patch+yaml", "?fieldManager=a%26b&force=true", &applied),
    ] {
        script.ok(&widget("a", 8));
        widgets(&client).patch_status("a", &patch.if_unchanged(&read)).await.unwrap();
        let request = &script.requests()[0];
        assert_eq!(format!("{request:?}"), format!("PATCH /apis/example.com/v1/widgets/a/status{query}"));
        assert_eq!(request.headers["content-type"], format!("application/{content_type}"));
        assert_eq!(&body(request), sent);
    }
}

#[tokio::test(start_paused = true)]
async fn delete_options_travel_in_the_body() {
    let (script, client) = Script::connect();
    let read: Widget = serde_json::from_value(widget("a", 7)).unwrap();
    let options = DeleteOptions::default().if_same(&read).if_unchanged(&read);
    script.ok(&json!({"kind": "Status", "status": "Success"}));
    widgets(&client).delete("a", &options.grace_period(3 * SECOND).propagation(Propagation::Orphan)).await.unwrap();
    let request = &script.requests()[0];
    assert_eq!((&request.method, &*request.path), (&Method::DELETE, "/apis/example.com/v1/widgets/a"));
    let expected = json!({
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "preconditions": {"uid": "uid-a", "resourceVersion": "7"},
        "gracePeriodSeconds": 3,
        "propagationPolicy": "Orphan",
    });
    assert_eq!(body(request), expected);
}

#[tokio::test(start_paused = true)]
async fn delete_if_exists_excuses_only_a_missing_object() {
    let (script, client) = Script::connect();
    script.ok(&widget("a", 7)).refuse(404, "NotFound").refuse(409, "Conflict");
    let delete = async || widgets(&client).delete_if_exists("a", &DeleteOptions::default()).await;
    assert!(delete().await.unwrap());
    assert!(!delete().await.unwrap());
    assert!(delete().await.unwrap_err().is_conflict());

    let about = |details| json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "NotFound", "code": 404, "details": details});
    script.reply(404, &[], about(json!({"name": "a"})).to_string());
    assert!(!delete().await.unwrap());
    // The object may well exist, in a version that is served or behind a gateway that has lost its route.
    script.reply(404, &[], about(json!({})).to_string()).reply(404, &[], "404 page not found");
    let mut of_a_gateway = about(json!(null));
    of_a_gateway["message"] = r#"Kubernetes cluster "east" not found"#.into();
    script.reply(404, &[], of_a_gateway.to_string());
    of_a_gateway["message"] = r#"cluster "widgets" not found"#.into();
    script.reply(404, &[], of_a_gateway.to_string());
    // A webhook may pass on the error from a lookup of its own.
    for (kind, name) in [("widgets", "b"), ("configmaps", "a"), ("clusters", "east")] {
        script.reply(404, &[], about(json!({"kind": kind, "name": name})).to_string());
    }
    let mut of_a_namesake = about(json!({"group": "other.io", "kind": "widgets", "name": "a"}));
    of_a_namesake["message"] = r#"admission webhook "w" denied the request: widgets.other.io "a" not found"#.into();
    script.reply(404, &[], of_a_namesake.to_string());
    for _ in 0..8 {
        assert!(delete().await.unwrap_err().is_not_found());
    }

    let in_shop = client.api_at::<Widget>(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    for (kind, name) in [("widgets", "a"), ("Widget", "a"), ("widgets/scale", "a"), ("namespaces", "shop")] {
        script.reply(404, &[], about(json!({"kind": kind, "name": name})).to_string());
        assert!(in_shop.get(crate::ObjectKey::new("shop", "a")).await.is_err_and(|error| error.is_missing_object()));
    }

    script.reply(404, &[], about(json!({"kind": "namespaces", "name": "shop"})).to_string());
    let error = in_shop.patch(crate::ObjectKey::new("shop", "a"), &Patch::merge(json!({}))).await.unwrap_err();
    assert!(error.is_not_found() && !error.is_missing_object());
    script.reply(404, &[], about(json!({"kind": "namespaces", "name": "shop"})).to_string());
    assert!(in_shop.delete_if_exists(crate::ObjectKey::new("shop", "a"), &DeleteOptions::default()).await.is_err());

    for (path, kind, is_missing) in [
        ("/api/v1/namespaces/shop/pods/a/log", "pods", true),
        ("/api/v1/namespaces/shop/pods/a/log", "pods/log", false),
        ("/apis/project.openshift.io/v1/projects/a", "namespaces", true),
        ("/api/v1/nodes/a", "namespaces", false),
    ] {
        script.reply(404, &[], about(json!({"kind": kind, "name": "a"})).to_string());
        let error = client.send(Request::new(Method::GET, path)).await.unwrap_err();
        assert_eq!(error.is_missing_object(), is_missing, "{path} {kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_that_is_answered_with_a_status_gives_what_was_sent() {
    use k8s_openapi::api::core::v1::Binding;

    let (script, client) = Script::connect();
    script.reply(201, &[], json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "code": 201}).to_string());
    let binding = json!({"metadata": {"namespace": "default", "name": "web"}, "target": {"name": "node-1"}});
    assert_eq!(client.api::<Binding>().create(&binding).await.unwrap().target.name.unwrap(), "node-1");
}

#[tokio::test(start_paused = true)]
async fn selectors_and_tokens_stay_one_parameter_each() {
    let (script, client) = Script::connect();
    let api = widgets(&client).labels("a in (x,y)".parse().unwrap()).fields(FieldSelector::name("n&watch=true"));
    script.list(1, &[]);
    api.list(&ListOptions::default().resource_version("5").limit(2).continue_from("t&u+v")).await.unwrap();
    let query =
        "limit=2&continue=t%26u%2Bv&labelSelector=a+in+%28x%2Cy%29&fieldSelector=metadata.name%3Dn%26watch%5C%3Dtrue";
    assert_eq!(lines(&script), [format!("GET /apis/example.com/v1/widgets?{query}")]);
}

#[tokio::test(start_paused = true)]
async fn metadata_only_reads_ask_for_metadata_and_cope_with_whole_objects() {
    let (script, client) = Script::connect();
    let api = client.api_at::<PartialObjectMetadata>(widgets(&client).resource().clone());
    script.ok(&colored("a", 1, &["red"])).ok(&widget("a", 2)).list(2, &[colored("a", 2, &["red"])]).feed();
    assert_eq!(show(&api.get("a").await.unwrap()), "a@1");
    assert_eq!(show(&api.patch("a", &Patch::merge(json!({}))).await.unwrap()), "a@2");
    assert_eq!(show(&api.list(&ListOptions::default()).await.unwrap().items[0]), "a@2");
    drop(api.watch(&WatchOptions::default()).await.unwrap());
    let accepted: Vec<_> = script.requests().iter().map(|request| request.headers["accept"].clone()).collect();
    let accept = |list| format!("application/json;as=PartialObjectMetadata{list};g=meta.k8s.io;v=v1,application/json");
    let protobuf =
        |list| format!("application/vnd.kubernetes.protobuf;as=PartialObjectMetadata{list};g=meta.k8s.io;v=v1");
    let either = |list| format!("{},{}", protobuf(list), accept(list));
    assert_eq!(accepted, [accept(""), "application/json".into(), either("List"), either("")]);
}

#[tokio::test(start_paused = true)]
async fn managed_fields_are_decoded_only_on_request() {
    let (script, client) = Script::connect();
    let object = with_metadata(widget("a", 1), "managedFields", json!([{"manager": "m"}]));
    script.ok(&object).ok(&object);
    assert_eq!(widgets(&client).get("a").await.unwrap().metadata.managed_fields, None);
    assert_eq!(
        widgets(&client).with_managed_fields().get("a").await.unwrap().metadata.managed_fields.unwrap().len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn discovery_leaves_out_subresources_and_takes_null_and_404_for_nothing() {
    let (script, client) = Script::connect();
    script.ok(&json!({"groups": [{"versions": [{"groupVersion": "x.io/v2"}]}, {"versions": null}]}));
    assert_eq!(client.api_versions().await.unwrap(), ["v1", "x.io/v2"]);
    let served = |name| json!({"name": name, "kind": "Cat", "namespaced": true});
    script.ok(&json!({"resources": [served("cats"), served("cats/status")]})).ok(&json!({"resources": null}));
    assert_eq!(client.resources("x.io/v2").await.unwrap(), [Resource::namespaced("x.io/v2", "Cat", "cats")]);
    assert_eq!(client.resources("x.io/v2").await.unwrap(), []);
    script.reply(404, &[], "404 page not found").ok(&json!({"versions": ["v1"]})).refuse(503, "ServiceUnavailable");
    assert_eq!(client.resources("x.io/v3").await.unwrap(), []);
    assert!(client.resources("x.io/v3").await.unwrap_err().is_service_unavailable());
}

#[tokio::test(start_paused = true)]
async fn discovery_fails_where_every_path_is_answered_with_404() {
    let (script, client) = Script::connect();
    script.reply(404, &[], "404 page not found").reply(404, &[], "404 page not found");
    assert!(client.resources("x.io/v3").await.unwrap_err().is_not_found());
}

#[tokio::test(start_paused = true)]
async fn a_call_to_a_back_end_goes_there_once_whatever_the_answer() {
    let ((server, client), (cloud, _)) = (Script::connect(), Script::connect());
    cloud.reply(503, &[("retry-after", "1")], "");
    let response = client.with_backend("cloud", cloud.clone()).call("cloud", Request::new(Method::GET, "/x")).await;
    assert_eq!(response.unwrap().status, 503);
    assert_eq!((server.requests().len(), cloud.requests().len()), (0, 1));
}

#[test]
fn only_a_grace_period_of_zero_forces_a_deletion() {
    let seconds = |period| DeleteOptions::default().grace_period(period).0["gracePeriodSeconds"].clone();
    assert_eq!([std::time::Duration::ZERO, SECOND / 2, SECOND * 5 / 2].map(seconds), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_custom_resource_of_the_kind_status_is_no_refusal() {
    let (script, client) = Script::connect();
    script.ok(&json!({"apiVersion": "example.com/v1", "kind": "Status", "metadata": {"name": "a"}}));
    let api = client.api_at::<PartialObjectMetadata>(crate::client::Resource::cluster(
        "example.com/v1",
        "Status",
        "statuses",
    ));
    assert_eq!(api.get("a").await.unwrap().metadata.name.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_decimal_number_is_read_exactly() {
    let (script, client) = Script::connect();
    script.reply(200, &[], r#"{"metadata": {"name": "a"}, "ratio": 0.09090909090909091}"#);
    let object = client.api_at::<crate::DynamicObject>(widgets(&client).resource().clone()).get("a").await.unwrap();
    assert_eq!(object.fields["ratio"], 1.0 / 11.0);
}

#[tokio::test(start_paused = true)]
async fn a_scale_in_the_form_of_openshifts_deployment_configs_is_read() {
    let (script, client) = Script::connect();
    let status = json!({"replicas": 2, "selector": {"app": "x"}, "targetSelector": "app=x"});
    script.ok(&json!({"kind": "Scale", "apiVersion": "extensions/v1beta1", "spec": {}, "status": status}));
    let status = widgets(&client).scale("a").await.unwrap().status.unwrap();
    assert_eq!((status.replicas, status.selector.as_deref()), (2, Some("app=x")));
}
