//! One informer over a set of namespaces.

use kubeloop::{
    ObjectKey,
    client::{Client, Config, DeleteOptions, Resource},
    informer::{InformerFactory, InformerOptions},
    k8s_openapi::api::core::v1::ConfigMap,
};
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn an_account_that_may_not_list_across_the_cluster_sees_its_namespaces_through_pages_and_a_restart() {
    let (mut cluster, maps) = (Cluster::start().await, Resource::of::<ConfigMap>());
    let admin = cluster.api(&maps);
    let create = async |namespace: &str, name: &str| {
        admin.create(&json!({"metadata": {"namespace": namespace, "name": name}})).await.unwrap();
    };
    cluster.kubectl(&["create", "serviceaccount", "few"]);
    for namespace in ["a", "b", "empty", "other"] {
        cluster.kubectl(&["create", "namespace", namespace]);
    }
    for namespace in ["a", "b", "empty"] {
        cluster.kubectl(&["-n", namespace, "create", "role", "r", "--verb=list,watch,create", "--resource=configmaps"]);
        cluster.kubectl(&["-n", namespace, "create", "rolebinding", "r", "--role=r", "--serviceaccount=default:few"]);
    }
    for (namespace, name) in [("a", "1"), ("a", "2"), ("a", "3"), ("b", "1"), ("other", "1")] {
        create(namespace, name).await;
    }

    let kubeconfig = cluster.plane.kubeconfig_for_service_account("default", "few").unwrap();
    let api = Client::new(&Config::from_kubeconfig(kubeconfig).unwrap()).unwrap().api::<ConfigMap>();
    let factory = InformerFactory::new(InformerOptions::default().namespaces(["b", "empty", "a"]).page_size(2));
    let informer = factory.informer(&api);
    let (tell, heard) = std::sync::mpsc::channel();
    informer.add_handler(move |event| _ = tell.send(event.key().to_string())).unwrap();
    factory.start();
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

    cluster.plane.stop_api_server();
    cluster.plane.start_api_server(&[]).await.unwrap();
    admin.delete(ObjectKey::new("b", "1"), &DeleteOptions::default()).await.unwrap();
    create("empty", "1").await;
    expect(&["a/1", "a/3", "b/own", "empty/1"]).await;
    assert!(heard.try_iter().all(|key| !key.starts_with("other/")));
}
