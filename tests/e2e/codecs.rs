//! A projection with its own field numbers reads the same from the real server in protobuf as in JSON.

use std::{collections::BTreeMap, future::pending, sync::Arc};

use futures_util::future::BoxFuture;
use kubeloop::{
    Identity, Meta, Object, Protobuf,
    client::{
        Client, DeleteOptions, HttpTransport, ListOptions, Patch, Request, Resource, Response, Transport,
        TransportError,
    },
    informer::{Deleted, Event, InformerOptions, SharedInformer},
    k8s_openapi::api::core::v1 as core,
};
use parking_lot::Mutex;
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::{Cluster, eventually};

#[derive(Clone, PartialEq, Deserialize, Message)]
struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Clone, PartialEq, Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(int64, optional, tag = "5")]
    active_deadline_seconds: Option<i64>,
    #[prost(btree_map = "string, string", tag = "7")]
    node_selector: BTreeMap<String, String>,
    #[prost(bool, tag = "11")]
    host_network: bool,
}

#[derive(Clone, PartialEq, Deserialize, Message)]
#[serde(default)]
struct Container {
    #[prost(string, repeated, tag = "4")]
    args: Vec<String>,
}

#[derive(Clone, PartialEq, Deserialize, Message)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "3")]
    message: String,
}

impl Object for Pod {
    const PROTOBUF: Option<Protobuf<Self>> = Some(Protobuf::prost());

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

/// Text that JSON must escape, and that looks like the end of an object.
const AWKWARD: &str = "\"}]}\\ <é\u{1F600}>\n";

/// A connection that is held to one codec: it refuses to pass on a reply in the other.
struct Codec {
    server: HttpTransport,
    json: bool,
}

impl Transport for Codec {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        Box::pin(async move {
            let response = self.server.send(request).await?;
            let media_type = response.headers["content-type"].to_str().unwrap();
            assert_eq!(media_type.starts_with("application/json"), self.json, "{media_type}");
            Ok(response)
        })
    }

    fn json_only(&self) -> bool {
        self.json
    }
}

fn pod(name: &str, argument: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "a", "image": "a", "args": [argument, ""]}, {"name": "b", "image": "b"}]);
    json!({"metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn both_codecs_give_the_same_lists_events_and_errors() {
    let (cluster, resource) = (Cluster::start().await, Resource::of::<core::Pod>());
    let [json, protobuf] = [true, false].map(|json| {
        let codec = Codec { server: HttpTransport::new(&cluster.plane.config()).unwrap(), json };
        Client::from_transport(codec).api_at::<Pod>(resource.clone())
    });
    let options = json!({"hostNetwork": true, "activeDeadlineSeconds": 300, "nodeSelector": {"a": "b", "c": ""}});
    cluster.create(&resource, pod("full", AWKWARD, options)).await;
    // It spans many network chunks.
    cluster.create(&resource, pod("large", &AWKWARD.repeat(20_000), json!({}))).await;

    let listed = json.list(&ListOptions::default()).await.unwrap().items;
    let full = &listed[0].spec;
    assert_eq!((full.host_network, full.active_deadline_seconds, full.node_selector.len()), (true, Some(300), 2));
    assert_eq!(full.containers[0].args, [AWKWARD, ""]);
    assert_eq!(protobuf.list(&ListOptions::default()).await.unwrap().items, listed);

    let (mut running, mut journals) = (JoinSet::new(), Vec::new());
    for api in [&json, &protobuf] {
        let ways = InformerOptions::default();
        for options in [ways.clone(), ways.clone().streaming(false), ways.streaming(false).page_size(1)] {
            let (informer, journal) = (SharedInformer::new(api.clone(), options), Arc::new(Mutex::new(Vec::new())));
            journals.push(journal.clone());
            let handler = informer.add_handler(move |event| {
                journal.lock().push(match event {
                    Event::Added { object, .. } => ("added", object),
                    Event::Updated { new, .. } => ("updated", new),
                    Event::Deleted(Deleted::Final(object)) => ("deleted", object),
                    other => panic!("{other:?}"),
                });
            });
            running.spawn(async move { informer.run(pending()).await });
            assert!(handler.unwrap().wait_for_sync().await);
        }
    }
    let writer = cluster.api(&resource);
    cluster.create(&resource, pod("late", "", json!({}))).await;
    writer.patch_status("late", &Patch::merge(json!({"status": {"message": AWKWARD}}))).await.unwrap();
    writer.delete("large", &DeleteOptions::default()).await.unwrap();

    for journal in &journals {
        let last = || journal.lock().last().map(|(verb, _)| *verb);
        eventually("the deletion", async || if last() == Some("deleted") { Ok(()) } else { Err(last()) }).await;
    }
    let heard: Vec<_> = journals.iter().map(|journal| journal.lock().clone()).collect();
    assert!(heard[0].iter().map(|(_, pod)| &**pod).take(2).eq(&listed));
    assert_eq!((heard[0][3].0, &*heard[0][3].1.status.message), ("updated", AWKWARD));
    assert!(heard.iter().all(|events| *events == heard[0]));

    let nonsense = ListOptions::default().continue_from("nonsense");
    let (in_json, in_protobuf) = (json.list(&nonsense).await.unwrap_err(), protobuf.list(&nonsense).await.unwrap_err());
    assert!(in_json.to_string().contains("continue"), "{in_json}");
    assert_eq!(in_protobuf.to_string(), in_json.to_string());
}
