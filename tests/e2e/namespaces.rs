//! One informer over a set of namespaces.

use kubeloop::{
    Object, ObjectKey, PartialObjectMetadata,
    client::{Client, Config, DeleteOptions, Resource},
    informer::{InformerFactory, InformerOptions},
    k8s_openapi::api::core::v1::ConfigMap,
};
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn an_account_that_may_not_list_across_the_cluster_sees_its_namespaces_through_pages_and_a_restart() {
    see_three_namespaces::<ConfigMap>(InformerOptions::default().page_size(2)).await;
}

#[tokio::test]
async fn a_list_after_a_restart_is_of_the_present_with_the_usual_page_size_too() {
    see_three_namespaces::<ConfigMap>(InformerOptions::default()).await;
}

/// The server gives `null` for the items of an empty list of metadata.
#[tokio::test]
async fn an_empty_namespace_does_not_end_a_list_of_metadata() {
    see_three_namespaces::<PartialObjectMetadata>(InformerOptions::default().page_size(2)).await;
}

async fn see_three_namespaces<K: Object>(options: InformerOptions) {
    let (mut cluster, maps) = (Cluster::start().await, Resource::of::<ConfigMap>());
    let admin = cluster.api(&maps);
    let create = async |namespace: &str, name: &str| {
        admin.create(&json!({"metadata": {"namespace": namespace, "name": name}})).await.unwrap();
    };
    cluster.kubectl(&["create", "serviceaccount", "few"]);
    for namespace in ["a", "b", "also", "other"] {
        cluster.kubectl(&["create", "namespace", namespace]);
    }
    for namespace in ["a", "b", "also"] {
        cluster.kubectl(&["-n", namespace, "create", "role", "r", "--verb=list,watch,create", "--resource=configmaps"]);
        cluster.kubectl(&["-n", namespace, "create", "rolebinding", "r", "--role=r", "--serviceaccount=default:few"]);
    }
    for (namespace, name) in [("a", "1"), ("a", "2"), ("a", "3"), ("b", "1"), ("other", "1")] {
        create(namespace, name).await;
    }

    let kubeconfig = cluster.plane.kubeconfig_for_service_account("default", "few").unwrap();
    let api = Client::new(&Config::from_kubeconfig(kubeconfig).unwrap()).unwrap().api_at::<K>(maps.clone());
    let factory = InformerFactory::new(options.namespaces(["b", "also", "a"]));
    let informer = factory.informer(&api);
    let (tell, heard) = std::sync::mpsc::channel();
    informer.add_handler(move |event| _ = tell.send(event.key().to_string())).unwrap();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    assert_eq!(informer.lister().keys().len(), 4);
    let expect = async |expected: &[&str]| {
        let keys = || Vec::from_iter(informer.lister().keys().iter().map(ObjectKey::to_string));
        eventually("the cache", async || (keys() == expected).then_some(()).ok_or_else(keys)).await;
    };
    expect(&["a/1", "a/2", "a/3", "b/1"]).await;

    api.create(&json!({"metadata": {"namespace": "b", "name": "own"}})).await.unwrap();
    assert!(informer.lister().get(&ObjectKey::new("b", "own")).is_some());
    admin.delete(ObjectKey::new("a", "2"), &DeleteOptions::default()).await.unwrap();
    create("other", "2").await;
    expect(&["a/1", "a/3", "b/1", "b/own"]).await;

    // The server's new cache then begins after the last version that the informer has seen.
    create("other", "3").await;
    cluster.plane.stop_api_server();
    cluster.plane.start_api_server(&[]).await.unwrap();
    admin.delete(ObjectKey::new("b", "1"), &DeleteOptions::default()).await.unwrap();
    create("also", "1").await;
    expect(&["a/1", "a/3", "also/1", "b/own"]).await;
    assert!(heard.try_iter().all(|key| !key.starts_with("other/")));
}
