//! A controller over Nodes whose `sync` is a closure, for testing the framework around it.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use kubeloop::{
    Labeled, ObjectKey,
    client::Patch,
    controllers::{Context, Controller, SyncError},
    informer::Lister,
    k8s_openapi::api::core::v1::Node,
    manager::Manager,
    testing::MemoryServer,
    workqueue::default_controller_rate_limiter,
};
use serde_json::json;

use crate::harness::nodes;

/// What a toy's `sync` gets.
pub struct Turn {
    pub context: Context,
    pub nodes: Lister<Node>,
    pub key: ObjectKey,
}

impl Turn {
    /// Sets the label `by`, unless the cache shows that it is set.
    pub async fn label(self, value: &str) -> Result<(), SyncError> {
        if self.nodes.get(&self.key).is_some_and(|node| node.label("by").is_none()) {
            self.overwrite(value).await?;
        }
        Ok(())
    }

    pub async fn overwrite(&self, value: &str) -> Result<(), SyncError> {
        self.context
            .api::<Node>()
            .patch(&self.key, &Patch::merge(json!({"metadata": {"labels": {"by": value}}})))
            .await?;
        Ok(())
    }
}

type SyncFn = dyn Fn(Turn) -> BoxFuture<'static, Result<(), SyncError>> + Send + Sync;

struct Toy(Context, Lister<Node>, Arc<SyncFn>);

impl Controller for Toy {
    type Key = ObjectKey;
    const MAX_RETRIES: u32 = 3;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        self.2(Turn { context: self.0.clone(), nodes: self.1.clone(), key: key.clone() }).await
    }
}

pub fn toy<F>(manager: Manager, workers: usize, sync: impl Fn(Turn) -> F + Send + Sync + 'static) -> Manager
where
    F: Future<Output = Result<(), SyncError>> + Send + 'static,
{
    manager.controller("toy", move |context| run_toy(context, workers, sync))
}

pub async fn run_toy<F>(
    context: Context,
    workers: usize,
    sync: impl Fn(Turn) -> F + Send + Sync + 'static,
) -> Result<(), SyncError>
where
    F: Future<Output = Result<(), SyncError>> + Send + 'static,
{
    run_toy_with_queue(context, "toy", workers, sync).await
}

pub async fn run_toy_with_queue<F>(
    context: Context,
    queue_name: &str,
    workers: usize,
    sync: impl Fn(Turn) -> F + Send + Sync + 'static,
) -> Result<(), SyncError>
where
    F: Future<Output = Result<(), SyncError>> + Send + 'static,
{
    let nodes = context.informer(&context.api::<Node>());
    let queue = context.queue(queue_name, default_controller_rate_limiter());
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    context.run(Toy(context.clone(), nodes.lister(), Arc::new(move |turn| sync(turn).boxed())), queue, workers).await
}

pub fn add_node(server: &MemoryServer, name: &str) {
    server.create(&nodes(), json!({"metadata": {"name": name}}));
}

pub fn label_of(server: &MemoryServer, name: &str) -> Option<String> {
    server.get(&nodes(), name)?["metadata"]["labels"]["by"].as_str().map(str::to_owned)
}

pub fn with_nodes(names: &[&str]) -> MemoryServer {
    let server = MemoryServer::new();
    names.iter().for_each(|name| add_node(&server, name));
    server
}
