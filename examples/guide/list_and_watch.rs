//! Chapter 2: a watch that breaks twice, under an informer and under a loop that never lists again.

use std::time::Duration;

use futures_util::StreamExt;
use kubeloop::{
    client::{ListOptions, WatchEvent, WatchOptions},
    k8s_openapi::api::core::v1::Node,
    prelude::*,
};

use crate::stage::Stage;

pub async fn broken_watch(stage: &mut Stage) {
    stage.show(&["request", "server", "event"]);
    stage.create("a");
    stage.start("informer", informer);
    break_the_watch_twice(stage).await;
}

pub async fn no_relist(stage: &mut Stage) {
    stage.show(&["request", "server"]);
    stage.create("a");
    stage.start("loop", list_only_once);
    break_the_watch_twice(stage).await;
}

async fn break_the_watch_twice(stage: &mut Stage) {
    stage.until(5).await;
    stage.break_watches();
    stage.create("b");

    stage.until(10).await;
    stage.break_watches();
    stage.create("c");
    stage.forget_history();
    stage.until(15).await;
}

async fn informer(context: Context) -> Result<(), SyncError> {
    context.informer(&context.api::<Node>());
    context.ready().await;
    std::future::pending().await
}

/// The mistake: however a watch ends, it opens another from the same version.
async fn list_only_once(context: Context) -> Result<(), SyncError> {
    let api = context.api::<Node>();
    let list = api.list(&ListOptions::default()).await?;
    for node in &list.items {
        context.note(format!("found Node {}", node.name()));
    }
    let mut version = list.resource_version;
    loop {
        let mut watch = api.watch(&WatchOptions::default().resource_version(&version)).await?;
        while let Some(event) = watch.next().await {
            match event {
                Ok(WatchEvent::Added(node)) => {
                    context.note(format!("found Node {}", node.name()));
                    version = node.metadata.resource_version.unwrap_or_default();
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(Duration::from_secs(2)).await,
            }
        }
    }
}
