//! What a lister shows of the writes of its own process.

use std::time::Duration;

use futures_util::future::BoxFuture;
use kubeloop::{
    client::{DeleteOptions, Request, Response, Transport, TransportError},
    informer::{InformerFactory, InformerOptions},
    k8s_openapi::api::core::v1::{ConfigMap, Pod},
    prelude::*,
    testing::{Fault, MemoryServer},
};
use serde_json::json;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn writes_during_the_first_list_show_before_the_watch_brings_them() {
    let server = MemoryServer::new();
    server.create(&Resource::of::<ConfigMap>(), json!({"metadata": {"name": "old"}}));
    server.inject(|request| (request.method == "GET").then_some(Fault::DelayReply(Duration::from_secs(5))));
    let api = server.client().api::<ConfigMap>().namespace("default");
    let factory = InformerFactory::new(InformerOptions::default().streaming(false));
    let lister = factory.informer(&api).lister();
    factory.start();
    pass(1).await;
    api.create(&json!({"metadata": {"name": "new"}})).await.unwrap();
    api.delete("old", &DeleteOptions::default()).await.unwrap();
    assert!(factory.wait_for_cache_sync().await);
    assert_eq!(lister.keys(), [ObjectKey::new("default", "new")]);
}

/// When another deletion of a Pod lands first, the real server answers ours with the Pod as it was before both.
struct SecondToDelete(MemoryServer);

impl Transport for SecondToDelete {
    fn send(&self, mut request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        if request.method == "DELETE" {
            request.method = http::Method::GET;
        }
        self.0.send(request)
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_another_deleted_at_the_same_moment_stays_while_it_terminates() {
    let server = MemoryServer::new();
    server.create(&Resource::of::<Pod>(), json!({"metadata": {"name": "a", "finalizers": ["example.com/ours"]}}));
    let api = Client::from_transport(SecondToDelete(server.clone())).api::<Pod>().namespace("default");
    let factory = InformerFactory::new(InformerOptions::default());
    let lister = factory.informer(&api).lister();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    api.delete("a", &DeleteOptions::default()).await.unwrap();
    server.delete(&Resource::of::<Pod>(), "a");
    settle().await;
    assert!(lister.list().first().is_some_and(|pod| pod.is_deleting()));
}
