//! Create, update and delete.

use kubeloop::{
    client::{DeleteOptions, Patch, Resource},
    k8s_openapi::api::apps::v1::Deployment,
};
use serde_json::json;

use super::{Scope, merge, named, ok, refusal, widgets};

pub async fn create_fills_in_identity_and_refuses_duplicates(scope: Scope) {
    let maps = scope.maps();
    let sent = json!({"metadata": {"name": "a", "uid": "mine", "creationTimestamp": "2001-01-01T00:00:00Z"}});
    let created = maps.create(&sent).await.unwrap().metadata;
    assert_eq!(created.namespace, Some(scope.namespace.clone()));
    assert_eq!(created.uid.as_ref().unwrap().len(), 36);
    assert!(created.creation_timestamp.unwrap().0.as_second() > 1_600_000_000);
    assert_eq!(refusal(maps.create(&named("a")).await), "409 AlreadyExists");

    maps.delete("a", &DeleteOptions::default()).await.unwrap();
    assert_eq!(refusal(maps.get("a").await), "404 NotFound");
    assert_eq!(refusal(maps.delete("a", &DeleteOptions::default()).await), "404 NotFound");
    assert_eq!(refusal(maps.update(&named("a")).await), "404 NotFound");
    assert_eq!(refusal(merge(&maps, "a", json!({})).await), "404 NotFound");
    assert_ne!(maps.create(&named("a")).await.unwrap().metadata.uid, created.uid);

    let generated = json!({"metadata": {"generateName": "g-"}});
    let first = maps.create(&generated).await.unwrap().metadata.name.unwrap();
    assert!(first.starts_with("g-") && first.len() == 7, "{first}");
    assert_ne!(maps.create(&generated).await.unwrap().metadata.name.unwrap(), first);

    for metadata in [json!({}), json!({"name": "Upper"}), json!({"name": "b", "labels": {"k": "no spaces"}})] {
        assert_eq!(refusal(maps.create(&json!({"metadata": metadata})).await), "422 Invalid", "{metadata}");
    }
    assert_eq!(refusal(maps.create(&json!({"metadata": {"name": "b", "resourceVersion": "1"}})).await), "500 ");
    assert_eq!(refusal(maps.namespace("missing").create(&named("a")).await), "404 NotFound");
}

pub async fn a_stale_version_or_a_wrong_uid_is_refused(scope: Scope) {
    let (maps, options) = (scope.maps(), DeleteOptions::default);
    let stale = maps.create(&named("a")).await.unwrap();
    let change = Patch::merge(json!({"data": {"k": "1"}})).if_unchanged(&stale);
    maps.patch("a", &change).await.unwrap();
    assert_eq!(refusal(maps.patch("a", &change).await), "409 Conflict");
    assert_eq!(refusal(maps.patch("a", &Patch::json(json!([])).if_unchanged(&stale)).await), "409 Conflict");
    assert_eq!(refusal(maps.update(&stale).await), "409 Conflict");
    assert_eq!(refusal(maps.delete("a", &options().if_unchanged(&stale)).await), "409 Conflict");
    assert_eq!(ok(maps.update(&named("a")).await)["data"], json!(null));

    let never_read = kubeloop::k8s_openapi::api::core::v1::ConfigMap::default();
    let (erasing, custom) = (Patch::merge(json!({})).if_unchanged(&never_read), scope.api(widgets()));
    maps.patch("a", &erasing).await.unwrap();
    custom.create(&named("a")).await.unwrap();
    assert_eq!(refusal(custom.patch("a", &erasing).await), "422 Invalid");
    assert_eq!(
        refusal(custom.patch("a", &Patch::apply("us", named("a")).if_unchanged(&never_read)).await),
        "422 Invalid"
    );
    for empty in [options().if_same(&never_read), options().if_unchanged(&never_read)] {
        assert_eq!(refusal(maps.delete("a", &empty).await), "409 Conflict");
    }
    maps.delete("a", &options().if_same(&stale)).await.unwrap();
    maps.create(&named("a")).await.unwrap();
    let old_uid = json!({"metadata": {"name": "a", "uid": stale.metadata.uid}, "data": {"k": "2"}});
    assert_eq!(refusal(maps.delete("a", &options().if_same(&stale)).await), "409 Conflict");
    assert_eq!(refusal(maps.update(&old_uid).await), "409 Conflict");
    assert_eq!(refusal(merge(&maps, "a", old_uid).await), "422 Invalid");
}

pub async fn a_write_that_changes_nothing_keeps_the_version(scope: Scope) {
    let maps = scope.maps();
    let created = ok(maps.create(&json!({"metadata": {"name": "a"}, "data": {"k": "1"}})).await);
    let nothing = json!({"metadata": {"labels": {"absent": null}, "finalizers": []}, "data": {"k": "1"}});
    assert_eq!(ok(merge(&maps, "a", nothing).await), created);
    assert_eq!(ok(maps.update(&created).await), created);
    let changed = ok(merge(&maps, "a", json!({"data": {"k": "2"}})).await);
    assert_ne!(changed["metadata"]["resourceVersion"], created["metadata"]["resourceVersion"]);
}

pub async fn status_and_spec_are_written_apart(scope: Scope) {
    let labels = json!({"app": "a"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
    let both = |n: u32| json!({"spec": {"replicas": n}, "status": {"replicas": n}});
    let read =
        |it: serde_json::Value| json!([it["spec"]["replicas"], it["status"]["replicas"], it["metadata"]["generation"]]);
    for resource in [widgets(), Resource::of::<Deployment>()] {
        let api = scope.api(resource);
        let created = api.create(&json!({"metadata": {"name": "a"}, "spec": spec, "status": {"replicas": 1}})).await;
        assert_eq!(read(ok(created)), json!([1, null, 1]));
        assert_eq!(read(ok(api.patch_status("a", &Patch::merge(both(2))).await)), json!([1, 2, 1]));
        assert_eq!(read(ok(merge(&api, "a", both(3)).await)), json!([3, 2, 2]));
        let mut labelled = ok(merge(&api, "a", json!({"metadata": {"labels": labels}})).await);
        labelled["status"]["replicas"] = 4.into();
        assert_eq!(read(ok(api.update_status(&labelled).await)), json!([3, 4, 2]));
    }
    scope.maps().create(&named("a")).await.unwrap();
    assert_eq!(refusal(scope.maps().patch_status("a", &Patch::merge(json!({}))).await), "404 NotFound");
}

pub async fn finalizers_hold_a_deletion(scope: Scope) {
    for api in [scope.maps(), scope.api(widgets())] {
        let finalizers = |list: &[&str]| json!({"metadata": {"name": "a", "finalizers": list}});
        api.create(&finalizers(&["a.io/one", "a.io/two"])).await.unwrap();
        api.delete("a", &DeleteOptions::default()).await.unwrap();
        let marked = ok(api.get("a").await);
        assert!(marked["metadata"]["deletionTimestamp"].is_string());
        assert_eq!(marked["metadata"]["deletionGracePeriodSeconds"], 0);
        api.delete("a", &DeleteOptions::default()).await.unwrap();
        assert_eq!(ok(api.get("a").await), marked);

        assert_eq!(refusal(merge(&api, "a", finalizers(&["a.io/one", "a.io/new"])).await), "422 Invalid");
        merge(&api, "a", finalizers(&["a.io/one"])).await.unwrap();
        api.get("a").await.unwrap();
        merge(&api, "a", finalizers(&[])).await.unwrap();
        assert_eq!(refusal(api.get("a").await), "404 NotFound");
    }
}
