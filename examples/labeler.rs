//! The smallest controller: it puts a label on every Node. Run it with `cargo run --example labeler`.

use kubeloop::k8s_openapi::api::core::v1::Node;
use kubeloop::prelude::*;
use serde_json::json;

struct Labeler {
    api: Api<Node>,
    nodes: Lister<Node>,
}

impl Controller for Labeler {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.nodes.get(key) else { return Ok(()) };
        if node.label("example.com/seen").is_none() {
            let patch = Patch::merge(json!({"metadata": {"labels": {"example.com/seen": "true"}}}));
            self.api.patch(key, &patch).await?;
        }
        Ok(())
    }
}

/// Sets the controller up, and runs it.
pub async fn labeler(context: Context) -> Result<(), SyncError> {
    let api = context.api::<Node>();
    let nodes = context.informer(&api);
    let queue = context.queue("labeler", default_controller_rate_limiter());
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    context.run(Labeler { api, nodes: nodes.lister() }, queue, 2).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let client = Client::infer().map_err(|error| error.to_string())?;
    Ok(Manager::new(client).controller("labeler", labeler).run(termination()).await?)
}
