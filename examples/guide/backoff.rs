//! Chapter 6: writes to one Node fail for a while. The queue retries them, or else the sync does.

use std::time::Duration;

use kubeloop::{k8s_openapi::api::core::v1::Node, prelude::*, workqueue::Exponential};
use serde_json::json;

use crate::stage::Stage;

pub async fn retries(stage: &mut Stage) {
    stage.show(&["sync", "backoff", "drop"]);
    stage.start("labeler", |context| labeler(context, Retry::ByTheQueue));
    fail_for_a_while(stage).await;
}

pub async fn retry_in_sync(stage: &mut Stage) {
    stage.show(&["sync"]);
    stage.start("labeler", |context| labeler(context, Retry::InTheSync));
    fail_for_a_while(stage).await;
}

async fn fail_for_a_while(stage: &mut Stage) {
    stage.until(1).await;
    stage.say("writes to Node a begin to fail");
    stage.refuse(|request| request.path.ends_with("/nodes/a"));
    stage.create("a");
    stage.until(3).await;
    stage.create("b");
    stage.until(20).await;
    stage.say("writes work again");
    stage.refuse(|_| false);
    stage.until(29).await;
}

#[derive(Clone, Copy, PartialEq)]
enum Retry {
    ByTheQueue,
    /// The mistake.
    InTheSync,
}

struct Labeler {
    context: Context,
    nodes: Lister<Node>,
    retry: Retry,
}

impl Controller for Labeler {
    type Key = ObjectKey;
    const MAX_RETRIES: u32 = 3;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        if self.retry == Retry::ByTheQueue {
            return self.label(key).await;
        }
        while self.label(key).await.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}

impl Labeler {
    async fn label(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.nodes.get(key) else { return Ok(()) };
        if node.label("seen") != Some("yes") {
            let patch = Patch::merge(json!({"metadata": {"labels": {"seen": "yes"}}}));
            self.context.api::<Node>().patch(key, &patch).await?;
            self.context.note(format!("labelled {key}"));
        }
        Ok(())
    }
}

async fn labeler(context: Context, retry: Retry) -> Result<(), SyncError> {
    let context = context.with_resync(Duration::from_secs(25));
    let nodes = context.informer(&context.api::<Node>());
    let queue = context.queue("labeler", Exponential::new(Duration::from_secs(1), Duration::from_secs(60)));
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    context.run(Labeler { context: context.clone(), nodes: nodes.lister(), retry }, queue, 1).await
}
