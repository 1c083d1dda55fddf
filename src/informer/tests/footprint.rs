//! What a cached object holds on to.

use k8s_openapi::api::core::v1::Pod;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_cached_pod_has_no_spare_capacity() {
    let (script, client) = Script::connect();
    let container = json!({"name": "main", "env": vec![json!({"name": "A"}); 5]});
    let _watch = script.list(1, &[json!({"metadata": {"name": "web"}, "spec": {"containers": [container]}})]).feed();
    let informer = SharedInformer::new(client.api::<Pod>(), plain());
    tokio::spawn(informer.run_until(CancellationToken::new()));
    assert!(informer.wait_for_sync().await);

    let pod = informer.lister().get(&"web".into()).unwrap();
    let containers = &pod.spec.as_ref().unwrap().containers;
    assert_eq!((containers.capacity(), containers[0].env.as_ref().unwrap().capacity()), (1, 5));
}
