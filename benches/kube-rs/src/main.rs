//! The kube-rs contender. Its store has no indexes, so it keeps none.

mod controller;

use std::{fmt::Debug, pin::pin};

use contender::{Checksum, chosen, serve, text};
use futures_util::StreamExt;
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, Client, Resource,
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use tokio::sync::watch;

/// kube-rs needs a whole `ObjectMeta`, but nothing obliges us to fill it.
#[derive(Clone, Debug, Deserialize)]
struct SlimPod {
    #[serde(deserialize_with = "identity_only")]
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
}

fn identity_only<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
    }
    let Identity { name, namespace, uid, resource_version } = Identity::deserialize(from)?;
    Ok(ObjectMeta { name, namespace, uid, resource_version, ..ObjectMeta::default() })
}

impl k8s_openapi::Resource for SlimPod {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Pod";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "pods";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for SlimPod {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

fn add_slim(sum: &mut Checksum, SlimPod { metadata, spec, status }: &SlimPod) {
    let metadata = [&metadata.name, &metadata.namespace, &metadata.uid, &metadata.resource_version].map(text);
    sum.add_slim(metadata, (&spec.node_name, spec.host_network), [&status.phase, &status.pod_ip, &status.host_ip]);
}

fn main() {
    if chosen("controller") {
        contender::run(controller::run())
    } else if chosen("slim") {
        contender::run(inform(add_slim))
    } else {
        contender::run(inform(Checksum::add_whole))
    }
}

async fn inform<K>(add: fn(&mut Checksum, &K))
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let api = Api::<K>::all(Client::try_default().await.unwrap());
    let config = watcher::Config::default();
    let config = if chosen("streaming") { config.streaming_lists() } else { config };
    let trim = chosen("trim");
    let (store, writer) = reflector::store();
    let (counter, mut updates) = watch::channel(0);
    tokio::spawn(async move {
        let events = watcher(api, config).modify(|pod| _ = pod.meta_mut().managed_fields.take_if(|_| trim));
        let mut events = pin!(events.reflect(writer));
        while let Some(event) = events.next().await {
            if let watcher::Event::Apply(_) = event.unwrap() {
                counter.send_modify(|count| *count += 1);
            }
        }
    });
    store.wait_until_ready().await.unwrap();
    println!("synced");

    serve(async |command, count| {
        if command == "checksum" {
            let mut sum = Checksum::default();
            store.state().iter().for_each(|pod| add(&mut sum, pod));
            return sum.to_string();
        }
        updates.wait_for(|&seen| seen >= count).await.unwrap();
        "updated".into()
    })
    .await;
}
