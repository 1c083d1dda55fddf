//! Chapter 7: a controller that gives each Node a number, on a watch that is five seconds late.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use kubeloop::{informer::Indexer, k8s_openapi::api::core::v1::Node, prelude::*, workqueue::Exponential};
use serde_json::json;

use crate::stage::Stage;

/// What the controller does about a cache that is behind.
#[derive(Clone, Copy, PartialEq)]
enum Care {
    /// It reads a store that only the watch fills, like a plain client-go informer's.
    None,
    /// It reads kubeloop's store, which shows its own writes at once.
    OwnWrites,
    /// It also tells the server which version each write is based on.
    OwnWritesAndVersion,
}

pub async fn own_write(stage: &mut Stage) {
    create_and_change(stage, Care::OwnWrites, "zone", "east").await;
}

pub async fn watch_only(stage: &mut Stage) {
    create_and_change(stage, Care::None, "zone", "east").await;
}

pub async fn conflict(stage: &mut Stage) {
    create_and_change(stage, Care::OwnWritesAndVersion, "number", "99").await;
}

pub async fn blind_write(stage: &mut Stage) {
    create_and_change(stage, Care::OwnWrites, "number", "99").await;
}

async fn create_and_change(stage: &mut Stage, care: Care, label: &str, value: &str) {
    stage.show(&["event", "write", "backoff"]);
    stage.say("events take 5 s to arrive");
    stage.server.delay_watches(Duration::from_secs(5));
    stage.start("numberer", move |context| numberer(context, care));
    stage.until(1).await;
    stage.create("a");
    stage.until(2).await;
    stage.set_label("a", label, value);
    stage.until(13).await;
    stage.look_at("a");
}

struct Numberer {
    context: Context,
    nodes: Lister<Node>,
    next_number: AtomicU32,
    care: Care,
}

impl Controller for Numberer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.nodes.get(key) else { return Ok(()) };
        if let Some(number) = node.label("number") {
            self.context.note(format!("{key} has number {number} already"));
            return Ok(());
        }
        let number = self.next_number.fetch_add(1, Ordering::Relaxed).to_string();
        let mut patch = Patch::merge(json!({"metadata": {"labels": {"number": number}}}));
        if self.care == Care::OwnWritesAndVersion {
            patch = patch.if_unchanged(&*node);
        }
        self.context.api::<Node>().patch(key, &patch).await?;
        Ok(())
    }
}

async fn numberer(context: Context, care: Care) -> Result<(), SyncError> {
    let informer = context.informer(&context.api::<Node>());
    let queue = context.queue("numberer", Exponential::new(Duration::from_secs(2), Duration::from_secs(60)));

    // kubeloop's informers always show own writes. To do without, we keep a second store, and fill it from events.
    let watched = Indexer::new();
    let nodes = if care == Care::None { watched.lister() } else { informer.lister() };
    context.enqueue(&informer, &queue, move |event| {
        watched.insert(Node::clone(event.object()));
        [event.key()]
    })?;
    context.run(Numberer { context: context.clone(), nodes, next_number: AtomicU32::new(1), care }, queue, 1).await
}
