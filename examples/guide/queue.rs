//! Chapter 5: three quick changes to one Node, and slow work for each, with a queue and without one.

use std::time::Duration;

use kubeloop::{k8s_openapi::api::core::v1::Node, prelude::*};

use crate::stage::Stage;

pub async fn burst(stage: &mut Stage) {
    stage.show(&["queue", "sync", "done"]);
    stage.start("resizer", with_a_queue);
    change_quickly(stage).await;
}

pub async fn no_queue(stage: &mut Stage) {
    stage.start("resizer", with_a_task_for_each_event);
    change_quickly(stage).await;
}

async fn change_quickly(stage: &mut Stage) {
    stage.until(1).await;
    stage.create_with_label("a", "disk", "5");
    stage.until(2).await;
    stage.set_label("a", "disk", "3");
    stage.until(3).await;
    stage.set_label("a", "disk", "1");
    stage.until(9).await;
}

/// Gives the Node's disk the size in its label. That takes a second for each GB.
async fn resize(context: &Context, node: &Node) -> Result<(), SyncError> {
    let size: u64 = node.label("disk").unwrap_or("0").parse()?;
    tokio::time::sleep(Duration::from_secs(size)).await;
    context.note(format!("the disk of {} now has {size} GB", node.name()));
    Ok(())
}

struct Resizer {
    context: Context,
    nodes: Lister<Node>,
}

impl Controller for Resizer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.nodes.get(key) else { return Ok(()) };
        resize(&self.context, &node).await
    }
}

async fn with_a_queue(context: Context) -> Result<(), SyncError> {
    let nodes = context.informer(&context.api::<Node>());
    let queue = context.queue("resizer", default_controller_rate_limiter());
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    context.run(Resizer { context: context.clone(), nodes: nodes.lister() }, queue, 2).await
}

/// The mistake: the handler starts the work itself, on the copy that came with the event.
async fn with_a_task_for_each_event(context: Context) -> Result<(), SyncError> {
    let nodes = context.informer(&context.api::<Node>());
    let for_handler = context.clone();
    nodes.add_handler(move |event| {
        let for_task = for_handler.clone();
        for_handler.spawn(async move { resize(&for_task, event.object()).await });
    })?;
    context.ready().await;
    std::future::pending().await
}
