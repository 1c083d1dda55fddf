//! Chapter 1: a controller that labels Nodes, and one that never stops writing.

use std::time::Duration;

use kubeloop::{k8s_openapi::api::core::v1::Node, prelude::*};
use serde_json::json;

use crate::stage::Stage;

pub async fn one_event(stage: &mut Stage) {
    stage.show(&["event", "fifo", "store", "handler", "queue", "sync", "write", "done"]);
    stage.start("labeler", labeler);
    stage.until(1).await;
    stage.create("a");
    stage.until(2).await;
}

pub async fn always_writes(stage: &mut Stage) {
    stage.show(&["sync", "write"]);
    stage.server.delay_watches(Duration::from_secs(1));
    stage.start("stamper", stamper);
    stage.until(1).await;
    stage.create("a");
    stage.until(6).await;
}

struct Labeler {
    api: Api<Node>,
    nodes: Lister<Node>,
}

impl Controller for Labeler {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        // If the Node is not in the store, it has been deleted, and there is nothing to label.
        let Some(node) = self.nodes.get(key) else { return Ok(()) };
        if node.label("seen") != Some("yes") {
            self.api.patch(key, &Patch::merge(json!({"metadata": {"labels": {"seen": "yes"}}}))).await?;
        }
        Ok(())
    }
}

async fn labeler(context: Context) -> Result<(), SyncError> {
    let api = context.api::<Node>();
    let nodes = context.informer(&api);
    let queue = context.queue("labeler", default_controller_rate_limiter());
    // The handler: for each event, it puts the key of that Node on the queue.
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    // Two workers take keys from the queue, and call `sync`.
    context.run(Labeler { api, nodes: nodes.lister() }, queue, 2).await
}

/// The mistake: it writes the time in every sync, without asking whether anything needs to change.
struct Stamper {
    context: Context,
}

impl Controller for Stamper {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let now = self.context.env().now().strftime("%H.%M.%S").to_string();
        let patch = Patch::merge(json!({"metadata": {"labels": {"checked": now}}}));
        self.context.api::<Node>().patch(key, &patch).await?;
        Ok(())
    }
}

async fn stamper(context: Context) -> Result<(), SyncError> {
    let nodes = context.informer(&context.api::<Node>());
    let queue = context.queue("stamper", default_controller_rate_limiter());
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    context.run(Stamper { context: context.clone() }, queue, 1).await
}
