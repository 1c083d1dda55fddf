//! Chapter 4: a controller that keeps a route to each Node, and a Node that is deleted while no watch is open.

use std::{collections::BTreeSet, time::Duration};

use kubeloop::{
    informer::{Deleted, Event},
    k8s_openapi::api::core::v1::Node,
    prelude::*,
};
use parking_lot::Mutex;

use crate::stage::Stage;

type Handler = fn(&Event<Node>) -> Option<ObjectKey>;

pub async fn missed_delete(stage: &mut Stage) {
    stage.show(&["server", "event", "handler"]);
    delete_unseen(stage, |event| Some(event.key())).await;
}

pub async fn no_tombstones(stage: &mut Stage) {
    stage.show(&["handler"]);
    delete_unseen(stage, skip_tombstones).await;
}

/// The mistake. In Go it is a type assertion that fails, followed by a `return`.
fn skip_tombstones(event: &Event<Node>) -> Option<ObjectKey> {
    match event {
        Event::Deleted(Deleted::Tombstone(_)) => None,
        _ => Some(event.key()),
    }
}

async fn delete_unseen(stage: &mut Stage, handler: Handler) {
    stage.create("a");
    stage.create("b");
    stage.start("router", move |context| router(context, handler));
    stage.until(5).await;
    stage.break_watches();
    stage.delete("b");
    stage.forget_history();
    stage.until(40).await;
}

struct Router {
    context: Context,
    nodes: Lister<Node>,
    /// Stands for something outside the cluster, such as a network switch.
    routes: Mutex<BTreeSet<ObjectKey>>,
}

impl Controller for Router {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let mut routes = self.routes.lock();
        let exists = self.nodes.get(key).is_some();
        if exists && routes.insert(key.clone()) {
            self.context.note(format!("added the route to {key}"));
        }
        if !exists && routes.remove(key) {
            self.context.note(format!("removed the route to {key}"));
        }
        Ok(())
    }
}

async fn router(context: Context, handler: Handler) -> Result<(), SyncError> {
    let context = context.with_resync(Duration::from_secs(30));
    let nodes = context.informer(&context.api::<Node>());
    let queue = context.queue("router", default_controller_rate_limiter());
    context.enqueue(&nodes, &queue, handler)?;
    context.run(Router { context: context.clone(), nodes: nodes.lister(), routes: Mutex::default() }, queue, 1).await
}
