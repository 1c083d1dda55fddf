//! What authors of operators use beside the loop.

use std::{error::Error, io, sync::Arc};

use kubeloop::{
    DynamicObject, PartialObjectMetadata,
    informer::Event,
    k8s_openapi::api::core::v1::Node,
    operator::{CustomObject, is_controlled_by, owner_reference, owners},
    prelude::*,
    testing::{Fault, MemoryServer},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{harness::*, toy::*};

#[test]
fn any_type_with_metadata_can_own_and_be_owned() {
    fn check<K: HasMetadata + DeserializeOwned>() {
        let object = |metadata: Value| Arc::new(K::deserialize(json!({"metadata": metadata, "spec": {}})).unwrap());
        let resource = Resource::namespaced("example.com/v1", "Owner", "owners");
        let owner = object(json!({"namespace": "n", "name": "o", "uid": "1"}));
        let references = [owner_reference(&resource, &owner)];
        let child = object(json!({"namespace": "n", "name": "c", "ownerReferences": references}));
        assert!(is_controlled_by(child.object_meta(), &owner) && !child.is_deleting());
        assert_eq!(
            owners(resource)(&Event::Deleted(kubeloop::informer::Deleted::Final(child))),
            [ObjectKey::new("n", "o")]
        );
    }
    check::<Node>();
    check::<DynamicObject>();
    check::<PartialObjectMetadata>();
    check::<CustomObject<Value, Value>>();
}

#[tokio::test(start_paused = true)]
async fn a_failed_task_keeps_its_error() {
    let fail = |_| async { Err(io::Error::from(io::ErrorKind::StorageFull).into()) };
    let failure =
        Running::start(Manager::new(MemoryServer::new().client()).controller("c", fail)).await.failure().await;
    let cause = failure.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::StorageFull);
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_is_behind_the_same_fence() {
    let (here, there) = (MemoryServer::new(), MemoryServer::new());
    add_node(&here, "a");
    let client = here.client().with_cluster("there", there.client());
    let (give, given) = std::sync::mpsc::channel();
    let manager = Manager::new(client).leader_election(LeaderElection::new("default", "lock"));
    let running = Running::start(toy(manager, 1, move |turn| {
        give.send(turn.context.client().cluster("there").api::<Node>()).unwrap();
        async { Ok(()) }
    }))
    .await;
    let far_nodes = given.try_recv().unwrap();
    far_nodes.create(&json!({"metadata": {"name": "in-time"}})).await.unwrap();

    here.inject(|request| request.path.contains("/leases").then_some(Fault::Status(500)));
    pass(20).await;
    running.failure().await;
    let refusal = far_nodes.create(&json!({"metadata": {"name": "too-late"}})).await.unwrap_err();
    assert!(matches!(refusal, kubeloop::client::Error::NotLeader { .. }), "{refusal}");
    assert_eq!(there.list(&nodes()).len(), 1);
}

#[test]
fn roles_come_from_recordings_and_say_what_they_cover() {
    let output = controller_manager(&["rbac", "testdata/nodelink.jsonl", "testdata/node-ipam.jsonl"]);
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
    assert_refused(&["rbac", "testdata/nodelink.jsonl", "--cluster=other"], "no request to that cluster");
    assert_refused(&["rbac", "testdata/nodelink.jsonl", "--service-account=bare"], "NAMESPACE/NAME");
}
