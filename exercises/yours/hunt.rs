//! A controller with a bug. Chapter 8 introduces it. It is written with kubeloop itself, as yours would be.
//!
//! Its job: each Node has a ConfigMap of the same name, and there are no other ConfigMaps. On a good day it does that
//! job. `make learn` runs it through several hundred bad days, and tells the story of one on which it fails.
//! Work out from that story what the controller failed to do, and why. The fix is small.

use kubeloop::{
    client::DeleteOptions,
    k8s_openapi::api::core::v1::{ConfigMap, Node},
    prelude::*,
    serde_json::json,
};

const NAMESPACE: &str = "default";

struct NodeConfigs {
    api: Api<ConfigMap>,
    nodes: Lister<Node>,
    config_maps: Lister<ConfigMap>,
}

impl Controller for NodeConfigs {
    /// The name that a Node and its ConfigMap share. It has no namespace: `a`, and never `default/a`.
    type Key = String;

    async fn sync(&self, name: &String) -> Result<(), SyncError> {
        let config_map_key = ObjectKey::new(NAMESPACE, name);
        let node = self.nodes.get(&ObjectKey::named(name));
        let config_map = self.config_maps.get(&config_map_key);
        if node.is_some() && config_map.is_none() {
            self.api.create(&json!({"metadata": {"name": name}})).await?;
        }
        if node.is_none() && config_map.is_some() {
            self.api.delete_if_exists(&config_map_key, &DeleteOptions::default()).await?;
        }
        Ok(())
    }
}

/// Sets the controller up, and runs it. This is called each time a process starts.
pub async fn run(context: Context) -> Result<(), SyncError> {
    let api = context.api::<ConfigMap>().namespace(NAMESPACE);
    let nodes = context.informer(&context.api::<Node>());
    let config_maps = context.informer(&api);

    let queue = context.queue("node-configs", default_controller_rate_limiter());
    // This adds a handler to the informer. For each event, the closure gives the keys to put on the queue.
    context.enqueue(&nodes, &queue, |event| [event.key().name().to_owned()])?;

    let controller = NodeConfigs { api, nodes: nodes.lister(), config_maps: config_maps.lister() };
    context.run(controller, queue, 2).await
}
