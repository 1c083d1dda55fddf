//! An informer with an index, on a projection: prints how many Pods each node has, as that changes.

use std::collections::BTreeSet;

use kubeloop::{
    Identity, Meta,
    informer::{InformerOptions, SharedInformer},
    k8s_openapi::api::core::v1 as core,
    prelude::*,
};
use serde::Deserialize;

/// All that is kept of each Pod.
#[derive(Deserialize)]
struct Pod {
    metadata: Meta,
    spec: PodSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
}

impl Object for Pod {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let api = Client::infer().map_err(|error| error.to_string())?.api_at::<Pod>(Resource::of::<core::Pod>());
    let pods = SharedInformer::new(api, InformerOptions::default());
    let by_node = pods.add_index("node", |pod| Vec::from_iter(pod.spec.node_name.clone()))?;

    pods.add_handler(move |event| {
        // An update has two: after a relist, it can stand for a Pod that was made anew on another Node.
        let nodes = BTreeSet::from_iter(event.objects().filter_map(|pod| pod.spec.node_name.as_ref()));
        for node in nodes {
            println!("{}: {node} has {} Pods", event.key(), by_node.keys(node).len());
        }
    })?;
    Ok(pods.run(termination()).await?)
}
