//! **pod-route** runs on every node. On the one that is the multi-cluster gateway, it keeps one Open vSwitch flow for
//! each Pod on another node, which tunnels traffic from other clusters to that Pod's host.
//! See `docs/controllers/pod-route.md`.
//!
//! There are two queues. The one here has a single key, and decides whether this node is the gateway. While it is,
//! a *term* (`term.rs`) has a Pod informer and a queue of Pod IPs. `switch.rs` is how both talk to the switch.
//!
//! After Antrea, `pkg/agent/multicluster/pod_route_controller.go`.

mod log_switch;
mod openflow;
mod ovs;
mod pod;
mod queues;
mod switch;
mod term;

use std::sync::Arc;

pub use log_switch::LogSwitch;
pub use openflow::{InvalidSetting, Mac, OvsName, Table};
pub use ovs::{OvsConfig, OvsSwitch};
pub use queues::NAME;
use queues::{GATEWAY_KEY, GATEWAY_QUEUE, limiter};
pub use switch::BACKEND;
use switch::Switch;
use term::Term;
use tokio::sync::Mutex;

use kubeloop::{
    Object, PartialObjectMetadata,
    client::Resource,
    controllers::{Context, Controller, SyncError},
    informer::{Event, Lister},
    workqueue::WorkQueue,
};

const GATEWAY_WORKERS: usize = 1;

/// A Gateway is named after its node, and nothing else in it matters here.
type Gateway = PartialObjectMetadata;

/// Which node this is, and where Gateways are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The name of this node.
    pub node_name: String,
    /// The namespace of the Gateways. The default is the client's.
    pub namespace: Option<String>,
}

impl Config {
    /// The defaults for the node of this name.
    pub fn new(node_name: &str) -> Self {
        Self { node_name: node_name.to_owned(), namespace: None }
    }
}

/// Antrea's multi-cluster Gateways.
pub fn gateways() -> Resource {
    Resource::namespaced("multicluster.crd.antrea.io/v1alpha1", "Gateway", "gateways")
}

struct PodRoute {
    context: Context,
    node_name: String,
    namespace: String,
    gateways: Lister<Gateway>,
    queue: WorkQueue<&'static str>,
    switch: Switch,
    term: Mutex<Option<Term>>,
}

/// Keeps this node's flows right until the manager stops, and then leaves them in place.
///
/// The client needs an [`OvsSwitch`] or a [`LogSwitch`] as its back end [`BACKEND`].
pub async fn run(context: Context, config: Config) -> Result<(), SyncError> {
    let client = context.client();
    let namespace = config.namespace.as_deref().unwrap_or(client.default_namespace());
    let gateways = context.informer(&client.api_at::<Gateway>(gateways()).namespace(namespace));

    let queue = context.queue(GATEWAY_QUEUE, limiter());
    context.enqueue(&gateways, &queue, |event| {
        let same_gateway = matches!(event, Event::Updated { old, new } if old.identity().uid == new.identity().uid);
        (!same_gateway).then_some(GATEWAY_KEY)
    })?;
    // With no Gateway there is no event, yet an earlier process may have left flows behind.
    context.enqueue_periodically(&queue, GATEWAY_KEY);
    context.set_readiness(Err("the switch has not been checked yet".into()));

    let controller = PodRoute {
        context: context.clone(),
        node_name: config.node_name,
        namespace: namespace.to_owned(),
        gateways: gateways.lister(),
        queue: WorkQueue::clone(&queue),
        switch: Switch::new(client),
        term: Mutex::default(),
    };
    context.run(controller, queue, GATEWAY_WORKERS).await
}

impl Controller for PodRoute {
    type Key = &'static str;
    /// `handle_err` then drops the key, and its periodic add brings it back.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, _: &&'static str) -> Result<(), SyncError> {
        let mut term = self.term.lock().await;
        let why_idle = match active(&self.gateways.list()) {
            None => Some(format!("there is no Gateway in the namespace {}", self.namespace)),
            Some(gateway) if *gateway != self.node_name => Some("another node is the gateway".to_owned()),
            Some(_) => None,
        };
        self.context.set_idle(why_idle.as_deref());
        let outcome = if why_idle.is_none() { self.serve(&mut term).await } else { self.stand_down(&mut term).await };
        self.context.set_readiness(match &outcome {
            Err(error) => Err(error.to_string()),
            Ok(()) if term.as_ref().is_some_and(|term| !term.has_begun()) => Err("waiting for the Pods".into()),
            Ok(()) => Ok(()),
        });
        outcome
    }
}

impl PodRoute {
    async fn serve(&self, term: &mut Option<Term>) -> Result<(), SyncError> {
        if let Some(term) = term {
            return term.check().await;
        }
        // The manager has stopped this sync then, and would not start the term's tasks.
        if let Some(gateway) = self.gateways.undecodable().pop() {
            return Err(gateway.into());
        }
        *term = Some(Term::new(&self.context, &self.node_name, &self.queue)?);
        self.context.note(format_args!("{} is the gateway; watching Pods", self.node_name));
        Ok(())
    }

    async fn stand_down(&self, term: &mut Option<Term>) -> Result<(), SyncError> {
        if let Some(term) = term.take() {
            // Once its workers have finished, nothing can install a flow behind the removal.
            term.end().await;
            self.context.note(format_args!("{} is no longer the gateway", self.node_name));
        }
        let count = self.switch.count().await?;
        if count > 0 {
            self.switch.clear().await?;
            self.context.note(format_args!("removed all Pod flows ({count})"));
        }
        Ok(())
    }
}

/// The node of the oldest Gateway, and of those the first by name, so that every node comes to the same answer.
fn active(gateways: &[Arc<Gateway>]) -> Option<&String> {
    let all = gateways.iter().map(|gateway| &gateway.metadata);
    all.min_by_key(|metadata| (&metadata.creation_timestamp, &metadata.name))?.name.as_ref()
}
