//! **node-manager** notes its own Node's IPs and pod CIDRs at the start, and ends the process when they stop being
//! true, so that a supervisor starts it again with the new ones. See `docs/controllers/node-manager.md`.
//!
//! After kube-proxy, `pkg/proxy/node.go`.

mod facts;

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use facts::{Facts, listed};
use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use kubeloop::{
    ObjectKey,
    controllers::{Context, Controller, SyncError},
    informer::{Lister, SharedInformer},
    selector::FieldSelector,
    workqueue::default_controller_rate_limiter,
};

/// The name of the controller and its queue.
pub const NAME: &str = "node-manager";
const WORKERS: usize = 1;

/// Which Node to watch, and what to insist on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The name of the Node.
    pub node_name: String,
    /// Whether pod CIDRs are needed to start, and a change to them ends the process. Off by default.
    pub watch_pod_cidrs: bool,
    /// Whether a change of IPs or the Node's deletion ends the process, as by default, or is only logged.
    pub exit_on_node_change: bool,
    /// How often to look while waiting to start. The default is a second.
    pub poll_interval: Duration,
    /// How long to wait for IPs before starting without. The default is 30 seconds.
    pub ip_timeout: Duration,
    /// How much longer to wait for watched pod CIDRs before failing. The default is 5 minutes.
    pub pod_cidr_timeout: Duration,
}

impl Config {
    /// The defaults for the Node of this name.
    pub fn new(node_name: &str) -> Self {
        Self {
            node_name: node_name.to_owned(),
            watch_pod_cidrs: false,
            exit_on_node_change: true,
            poll_interval: Duration::from_secs(1),
            ip_timeout: Duration::from_secs(30),
            pod_cidr_timeout: Duration::from_secs(300),
        }
    }
}

/// Watched pod CIDRs did not come in time. Each case holds the name of the Node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// There is no such Node.
    #[error("gave up waiting for Node {0} to exist")]
    NoNode(String),
    /// The Node has no pod CIDR.
    #[error("gave up waiting for Node {0} to be given a pod CIDR")]
    NoPodCidr(String),
    /// The Node exists, but does not decode.
    #[error("gave up waiting for Node {0} to be readable")]
    Undecodable(String),
}

/// What a process may assume about its Node. Cheap to clone; the watch ends when the last clone is dropped.
///
/// ```no_run
/// use kubeloop::controllers::{Context, SyncError, node_manager::{Config, NodeManager}};
///
/// async fn set_up(context: Context) -> Result<(), SyncError> {
///     let node = NodeManager::new(&context, Config::new("node-1")).await?;
///     println!("serving on {:?}", node.node_ips());
///     node.run().await
/// }
/// ```
#[derive(Clone)]
pub struct NodeManager {
    scope: Context,
    config: Arc<Config>,
    informer: SharedInformer<Node>,
    baseline: Arc<Facts>,
    /// Otherwise it is a part of somebody else's, who knows better whether that is idle.
    is_the_whole_controller: bool,
}

/// Notes the Node's addresses, then guards them until the manager stops.
pub async fn run(context: Context, config: Config) -> Result<(), SyncError> {
    let awaited = if config.watch_pod_cidrs { "IPs and pod CIDRs" } else { "IPs" };
    context.set_readiness(Err(format!("waiting for the {awaited} of Node {}", config.node_name)));
    let manager = NodeManager { is_the_whole_controller: true, ..NodeManager::new(&context, config).await? };
    context.set_readiness(Ok(()));
    manager.run().await
}

impl NodeManager {
    /// Waits for the Node's IPs, and then for its pod CIDRs if they are watched. Dropping the future ends the watch.
    pub async fn new(context: &Context, config: Config) -> Result<Self, StartError> {
        let (scope, name) = (context.scope(), config.node_name.clone());
        let informer = scope.informer(&scope.api::<Node>().fields(FieldSelector::name(&name)));
        scope.ready().await;

        let nodes = informer.lister().skipping_undecodable();
        let mut baseline = poll(&nodes, &config, config.ip_timeout, |facts| !facts.ips.is_empty()).await;
        if config.watch_pod_cidrs {
            baseline = poll(&nodes, &config, config.pod_cidr_timeout, |facts| !facts.pod_cidrs.is_empty()).await;
        }
        let is_undecodable = !nodes.undecodable().is_empty();
        match (&baseline.uid, config.watch_pod_cidrs && baseline.pod_cidrs.is_empty()) {
            (None, true) if is_undecodable => return Err(StartError::Undecodable(name)),
            (None, false) if is_undecodable => {
                tracing::error!(node = name, "the Node does not decode; going on without its IPs");
            }
            (None, true) => return Err(StartError::NoNode(name)),
            (Some(_), true) => return Err(StartError::NoPodCidr(name)),
            (None, false) => tracing::error!(node = name, "the Node does not exist; going on without its IPs"),
            (Some(_), false) if baseline.ips.is_empty() => {
                tracing::error!(node = name, "the Node has no IPs; going on");
            }
            (Some(_), false) => {}
        }
        let (ips, pod_cidrs) = (listed(&baseline.ips), listed(&baseline.pod_cidrs));
        scope.note(format_args!("Node {name} has IPs {ips} and pod CIDRs {pod_cidrs}"));
        Ok(Self {
            scope,
            config: Arc::new(config),
            informer,
            baseline: Arc::new(baseline),
            is_the_whole_controller: false,
        })
    }

    /// The Node's primary IP at the start, then its first of the other family. Empty if it had none.
    pub fn node_ips(&self) -> &[IpAddr] {
        &self.baseline.ips
    }

    /// Its `spec.podCIDRs` at the start, whether or not they are watched.
    pub fn pod_cidrs(&self) -> &[String] {
        &self.baseline.pod_cidrs
    }

    /// The Node as it is now, if it exists.
    pub fn node(&self) -> Option<Arc<Node>> {
        self.informer.lister().get(&ObjectKey::named(&self.config.node_name))
    }

    /// The informer for that one Node, for other handlers.
    pub fn informer(&self) -> &SharedInformer<Node> {
        &self.informer
    }

    /// Stops the [`Manager`](kubeloop::manager::Manager), in order and with an error, once the Node differs from what
    /// was noted. Call it once. If the future is dropped, nothing is guarded any more.
    pub async fn run(&self) -> Result<(), SyncError> {
        let queue = self.scope.queue(NAME, default_controller_rate_limiter());
        self.scope.enqueue(&self.informer, &queue, |event| [event.key()])?;
        // The Node may have been deleted before there was a handler to hear of it.
        queue.add(ObjectKey::named(&self.config.node_name));
        let guard = Guard { manager: self.clone(), previous: Mutex::new(Facts::clone(&self.baseline)) };
        self.scope.run(guard, queue, WORKERS).await
    }
}

struct Guard {
    manager: NodeManager,
    /// What the last sync saw, so that a change that does not end the process is logged once.
    previous: Mutex<Facts>,
}

impl Controller for Guard {
    type Key = ObjectKey;
    /// `handle_err` never has to count: a sync here succeeds, or is fatal.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let NodeManager { config, baseline, .. } = &self.manager;
        let now = Facts::of(self.manager.node().as_deref());
        let mut previous = self.previous.lock();

        if let Some(change) = now.pod_cidr_change(baseline).filter(|_| config.watch_pod_cidrs) {
            return Err(SyncError::fatal(format!("Node {key} {change}")));
        }
        match now.node_change(&previous, baseline) {
            Some(change) if config.exit_on_node_change => return Err(SyncError::fatal(format!("Node {key} {change}"))),
            Some(change) => tracing::error!(node = %key, "the Node {change}; going on regardless"),
            None => {}
        }
        if self.manager.is_the_whole_controller {
            let is_absent = now.uid.is_none() && self.manager.informer.lister().undecodable().is_empty();
            self.manager.scope.set_idle(is_absent.then_some("its Node does not exist"));
        }
        // Only now: a sync that is stopped, because the Node does not decode, must find the same change again.
        *previous = now;
        Ok(())
    }
}

/// The first facts that are `enough`, or else those at the end of `limit`.
async fn poll(nodes: &Lister<Node>, config: &Config, limit: Duration, enough: fn(&Facts) -> bool) -> Facts {
    let (key, started) = (ObjectKey::named(&config.node_name), Instant::now());
    loop {
        let facts = Facts::of(nodes.get(&key).as_deref());
        let left = limit.saturating_sub(started.elapsed());
        if enough(&facts) || left.is_zero() {
            return facts;
        }
        sleep(config.poll_interval.max(Duration::from_millis(1)).min(left)).await;
    }
}

impl fmt::Debug for NodeManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeManager").finish_non_exhaustive()
    }
}
