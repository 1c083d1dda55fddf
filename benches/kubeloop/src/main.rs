//! The kubeloop contender, and the bare download.

mod breakable;
mod controller;
mod queue;

use std::future::pending;

use contender::{Checksum, chosen, serve, text};
use futures_util::TryStreamExt;
use http::{Method, header::ACCEPT};
use kubeloop::{
    Identity, Meta, Object, Protobuf,
    client::{Client, Config, HttpTransport, Request, Resource},
    informer::{Event, Index, InformerOptions, SharedInformer},
    k8s_openapi::api::core::v1::Pod,
};
use prost::Message;
use serde::Deserialize;
use tokio::sync::watch;

use crate::breakable::Breakable;

/// Its field numbers are only used if `PROTOBUF` is true.
#[derive(Deserialize, Message)]
struct SlimPod<const PROTOBUF: bool> {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(string, tag = "10")]
    node_name: String,
    #[prost(bool, tag = "11")]
    host_network: bool,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "1")]
    phase: String,
    #[prost(string, tag = "5")]
    #[serde(rename = "hostIP")]
    host_ip: String,
    #[prost(string, tag = "6")]
    #[serde(rename = "podIP")]
    pod_ip: String,
}

impl<const PROTOBUF: bool> Object for SlimPod<PROTOBUF> {
    const PROTOBUF: Option<Protobuf<Self>> = if PROTOBUF { Some(Protobuf::prost()) } else { None };

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

trait Measured: Object {
    fn node(&self) -> &str;
    fn add_to(&self, sum: &mut Checksum);

    fn index_by_node(informer: &SharedInformer<Self>) -> Index<Self> {
        informer.add_index("node", |pod| vec![pod.node().to_owned()]).unwrap()
    }
}

impl<const PROTOBUF: bool> Measured for SlimPod<PROTOBUF> {
    fn node(&self) -> &str {
        &self.spec.node_name
    }

    fn add_to(&self, sum: &mut Checksum) {
        let (Identity { name, namespace, uid, resource_version }, status) = (self.identity(), &self.status);
        let spec = (self.node(), self.spec.host_network);
        sum.add_slim([name, namespace, uid, resource_version], spec, [&status.phase, &status.pod_ip, &status.host_ip]);
    }
}

impl Measured for Pod {
    fn node(&self) -> &str {
        self.spec.as_ref().map_or("", |spec| text(&spec.node_name))
    }

    fn add_to(&self, sum: &mut Checksum) {
        sum.add_whole(self);
    }

    fn index_by_node(informer: &SharedInformer<Self>) -> Index<Self> {
        let index = if chosen("field-index") {
            informer.add_field_index("node", &["spec", "nodeName"])
        } else {
            informer.add_index("node", |pod| vec![pod.node().to_owned()])
        };
        index.unwrap()
    }
}

fn main() {
    match ["queue", "controller", "download", "whole", "slim"].into_iter().find(|word| chosen(word)) {
        Some("queue") => contender::run(queue::run()),
        Some("controller") => contender::run(controller::run()),
        Some("download") => contender::run(download()),
        Some("whole") => contender::run(inform::<Pod>()),
        Some(_) if chosen("field-numbers") => contender::run(inform::<SlimPod<true>>()),
        Some(_) => contender::run(inform::<SlimPod<false>>()),
        None => panic!("this program is run by `make bench`"),
    }
}

async fn inform<K: Measured>() {
    let transport = Breakable::new(HttpTransport::new(&Config::infer().unwrap()).unwrap());
    let api =
        Client::from_transport(transport.clone()).with_protobuf(!chosen("json")).api_at::<K>(Resource::of::<Pod>());
    let options = InformerOptions::default().streaming(chosen("streaming")).packed(chosen("packed"));
    let informer = SharedInformer::new(api, options);
    let by_node = K::index_by_node(&informer);
    let (counter, mut updates) = watch::channel(0);
    let handler = informer.add_handler(move |event| {
        if let Event::Updated { .. } = event {
            counter.send_modify(|count| *count += 1);
        }
    });
    tokio::spawn(async move { informer.run(pending()).await.unwrap() });
    assert!(handler.unwrap().wait_for_sync().await);
    println!("synced");

    serve(async |command, count| {
        if command == "checksum" {
            let mut sum = Checksum::default();
            by_node.values().iter().flat_map(|node| by_node.get(node)).for_each(|pod| pod.add_to(&mut sum));
            return sum.to_string();
        }
        if command == "relist" {
            transport.break_watch();
        }
        updates.wait_for(|&seen| seen >= count).await.unwrap();
        "updated".into()
    })
    .await;
}

/// The floor: reads the list and throws it away.
async fn download() {
    let accept = if chosen("protobuf") { "application/vnd.kubernetes.protobuf" } else { "application/json" };
    let mut request = Request::new(Method::GET, "/api/v1/pods?resourceVersion=0");
    request.headers.insert(ACCEPT, accept.parse().unwrap());
    let body = Client::infer().unwrap().send(request).await.unwrap().body;
    let bytes = body.try_fold(0, async |bytes, chunk| Ok(bytes + chunk.len())).await.unwrap();
    println!("synced");
    serve(async |_, _| bytes.to_string()).await;
}
