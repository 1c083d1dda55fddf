//! The cloud modes, which keep a Node's range and its instance's *alias* equal. The cloud routes an alias to its
//! instance, so Pods need no overlay. Mirrors `ipam/controller_legacyprovider.go` and `ipam/sync/sync.go`.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use ipnet::IpNet;
use serde_json::json;

use super::{
    Allocator, Config,
    node::{NETWORK_UNAVAILABLE, Node},
    pool::{Pool, QUEUE, WORKERS, key_unless_heartbeat, list},
};
use kubeloop::{
    Object, ObjectKey,
    client::Patch,
    controllers::{Context, Controller, SyncError, addresses::parse_cidr},
    events::EventRecorder,
    workqueue::Exponential,
};

const COMPONENT: &str = "cloudCIDRAllocator";
const CLOUD_FAILED: &str = "CloudCIDRAllocatorFailed";
const OUTSIDE: &str = "CIDROutsideClusterRange";
const OVERLAP: &str = "CloudCIDRAllocatorOverlap";
/// A cloud has no watch, so this is how soon a change of an alias is noticed.
const RESYNC: Duration = Duration::from_secs(30);
const INITIAL_RETRY: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// What the cloud modes need of a cloud. An instance is named by its Node's provider id.
pub(super) trait Cloud: Send + Sync + 'static {
    /// The instance's ranges that are meant for Pods.
    fn aliases(&self, provider_id: &str) -> impl Future<Output = Result<Vec<IpNet>, SyncError>> + Send;

    /// Gives the instance its first, and waits until it has it. If it surely has not, the cause is an [`AliasRefused`].
    fn add_alias(&self, provider_id: &str, range: IpNet) -> impl Future<Output = Result<(), SyncError>> + Send;
}

/// The cloud will not give this range to this instance.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct AliasRefused(pub String);

struct CloudAllocator<C> {
    context: Context,
    events: EventRecorder,
    pool: Pool,
    cloud: C,
    mode: Allocator,
    /// The Nodes whose range cannot be read, and so cannot be taken back.
    unreadable: DashMap<ObjectKey, Arc<Node>>,
    /// For a Node without a range: the alias of its instance that we keep from others, though we will not copy it.
    in_the_way: DashMap<ObjectKey, IpNet>,
}

/// What a sync has to do.
#[derive(Debug, PartialEq)]
enum Action {
    Allocate,
    AddAlias(IpNet),
    CopyAlias(IpNet),
    Agree,
    Mismatch {
        range: IpNet,
        alias: IpNet,
    },
    /// Only the other mode could go on from here.
    InvalidMode,
}

pub(super) async fn run(context: Context, config: &Config, cloud: impl Cloud) -> Result<(), SyncError> {
    let context = context.with_resync(RESYNC);
    let queue = context.queue(QUEUE, Exponential::new(INITIAL_RETRY, MAX_BACKOFF));
    let pool = Pool::open(&context, config, &queue, key_unless_heartbeat).await?;

    let allocator = CloudAllocator {
        context: context.clone(),
        events: context.events(COMPONENT),
        pool,
        cloud,
        mode: config.allocator,
        unreadable: DashMap::new(),
        in_the_way: DashMap::new(),
    };
    context.run(allocator, queue, WORKERS).await
}

impl<C: Cloud> Controller for CloudAllocator<C> {
    type Key = ObjectKey;
    /// `handle_err` then drops the Node. A freed block or the next resync brings it back.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let node = self.pool.settle(key);
        self.warn_if_gone_with_unreadable_range(key);
        let Some(node) = node else {
            self.in_the_way.remove(key);
            return Ok(());
        };
        self.range_of(&node)?;
        let alias = self.alias_of(&node).await.inspect_err(|error| {
            // For a Node that has its range, this was only a routine check.
            if node.spec.pod_cidrs.is_empty() {
                self.warn(&node, CLOUD_FAILED, format!("cannot read the instance: {error}"));
            }
        })?;
        // The cloud may have taken long. If the Node is no longer the same, its event brings this key back.
        let Some(node) = self.latest(&node) else { return Ok(()) };

        if let Some((_, removed)) = self.in_the_way.remove_if(key, |_, old| Some(*old) != alias)
            && node.spec.pod_cidrs.is_empty()
        {
            self.pool.disclaim(key, removed);
        }
        match decide(self.mode, self.range_of(&node)?, alias, |alias| self.pool.is_a_block(alias)) {
            Action::Allocate => self.allocate(&node).await?,
            Action::AddAlias(range) => self.add_alias(&node, range).await?,
            Action::CopyAlias(alias) => {
                let outside = |cause| self.warn(&node, OUTSIDE, format!("the instance's alias: {cause}"));
                self.pool.fitting(0, &alias.to_string()).map_err(outside)?;
                if self.pool.is_reserved(alias) {
                    let problem = format!("the instance's alias {alias} overlaps the service range");
                    return Err(self.warn(&node, OVERLAP, problem).into());
                }
                self.pool.claim(key, alias).map_err(|rival| {
                    let problem =
                        format!("the instance's alias {alias} overlaps a range that is held for Node {rival}");
                    self.warn(&node, OVERLAP, problem)
                })?;
                self.write_range(&node, alias).await?;
            }
            Action::Agree => {}
            Action::Mismatch { range, alias } => {
                // Pods may be using either, so a person must choose.
                let problem = format!("the Node has the range {range}, but its instance has the alias {alias}");
                self.warn(&node, "CloudCIDRAllocatorMismatch", problem);
                return Ok(());
            }
            Action::InvalidMode => return Err(self.invalid_mode(&node, alias).into()),
        }
        self.report_network(&node).await
    }
}

impl<C: Cloud> CloudAllocator<C> {
    /// A range cannot change, so a bad one is not worth a retry.
    fn range_of(&self, node: &Arc<Node>) -> Result<Option<IpNet>, SyncError> {
        let Some(text) = node.spec.pod_cidrs.first() else { return Ok(None) };
        if let Err(error) = parse_cidr(text) {
            self.unreadable.insert(node.key(), node.clone());
            return Err(SyncError::permanent(format!("podCIDR: {error}")));
        }
        self.pool
            .fitting(0, text)
            .map(Some)
            .map_err(|cause| SyncError::permanent(self.warn(node, OUTSIDE, format!("podCIDR: {cause}"))))
    }

    /// The cloud goes first, because a Node's range can never be changed. After a crash in between, the next process
    /// does not know that the block is taken. But the cloud does, and refuses it to any other instance.
    async fn allocate(&self, node: &Node) -> Result<(), SyncError> {
        let blocks = self.pool.allocate(&node.key()).inspect_err(|exhausted| {
            self.events.normal(&self.pool.reference(node), "CIDRNotAvailable", exhausted);
        })?;
        self.add_alias(node, blocks[0]).await.inspect_err(|error| {
            // The retry then tries the next block.
            if error.cause().is::<AliasRefused>() {
                self.pool.give_back(&node.key());
            }
        })?;
        match self.latest(node) {
            Some(node) if node.spec.pod_cidrs.is_empty() => self.write_range(&node, blocks[0]).await,
            // If someone else gave it a range meanwhile, the next sync reports the mismatch.
            _ => Err("the Node changed while its alias was being added".into()),
        }
    }

    async fn alias_of(&self, node: &Node) -> Result<Option<IpNet>, SyncError> {
        let aliases = self.cloud.aliases(&node.spec.provider_id).await?;
        if aliases.len() > 1 {
            tracing::warn!(aliases = list(&aliases), "the instance has more than one alias for Pods");
        }
        let its_own = aliases.iter().find(|&&alias| node.ranges().next() == Some(alias));
        let fitting = aliases.iter().find(|alias| self.pool.fitting(0, &alias.to_string()).is_ok());
        Ok(its_own.or(fitting).or(aliases.first()).copied())
    }

    /// This very Node as it is now, unless it has gone or is going.
    fn latest(&self, node: &Node) -> Option<Arc<Node>> {
        self.pool
            .nodes
            .get(&node.key())
            .filter(|now| now.identity().uid == node.identity().uid && !now.is_terminating())
    }

    async fn write_range(&self, node: &Node, range: IpNet) -> Result<(), SyncError> {
        let patch = Patch::strategic(json!({"spec": {"podCIDR": range.to_string()}})).if_unchanged(node);
        self.pool.api.patch(node.key(), &patch).await?;
        self.context.note(format_args!("gave {range} to Node {}", node.key()));
        Ok(())
    }

    async fn add_alias(&self, node: &Node, range: IpNet) -> Result<(), SyncError> {
        self.cloud.add_alias(&node.spec.provider_id, range).await.inspect_err(|error| {
            self.warn(node, CLOUD_FAILED, format!("cannot add the alias {range}: {error}"));
        })?;
        self.context.note(format_args!("added the alias {range} to the instance of Node {}", node.key()));
        Ok(())
    }

    async fn report_network(&self, node: &Node) -> Result<(), SyncError> {
        // Once a Node has its range, its network plugin has the say.
        let had_a_range = !node.spec.pod_cidrs.is_empty();
        let is_left_alone = |now: &Arc<Node>| now.has_network() || (had_a_range && now.has_another_network_problem());
        let Some(node) = self.latest(node).filter(|now| !is_left_alone(now)) else { return Ok(()) };
        let now = self.context.env().timestamp();
        let condition = json!({
            "type": NETWORK_UNAVAILABLE, "status": "False", "reason": "RouteCreated",
            "message": "The instance has the Node's range as an alias",
            "lastTransitionTime": now, "lastHeartbeatTime": now,
        });
        // Only a strategic patch leaves the other conditions in place.
        let patch = Patch::strategic(json!({"status": {"conditions": [condition]}})).if_unchanged(&*node);
        self.pool.api.patch_status(node.key(), &patch).await?;
        self.context.note(format_args!("marked the network of Node {} as available", node.key()));
        Ok(())
    }

    fn invalid_mode(&self, node: &Node, alias: Option<IpNet>) -> String {
        let problem = alias.map_or_else(
            || {
                "the instance has no alias in the subnet's configured range, and IPAMFromCloud does not add one"
                    .to_owned()
            },
            |alias| {
                // The cloud would refuse it to any other instance. If another Node has it, it is kept anyway.
                _ = self.pool.claim(&node.key(), alias);
                self.in_the_way.insert(node.key(), alias);
                format!("the instance has the alias {alias}, which is no block of the cluster range")
            },
        );
        self.warn(node, "CloudCIDRAllocatorInvalidMode", problem)
    }

    fn warn_if_gone_with_unreadable_range(&self, key: &ObjectKey) {
        let is_gone = |old: &Node| self.pool.nodes.get(key).is_none_or(|now| now.identity().uid != old.identity().uid);
        if let Some((_, node)) = self.unreadable.remove_if(key, |_, old| is_gone(old)) {
            let problem = format!("the Node is gone, and its podCIDRs {:?} cannot be read", node.spec.pod_cidrs);
            self.warn(&node, "CloudCIDRAllocatorInvalidPodCIDR", problem);
        }
    }

    fn warn(&self, node: &Node, reason: &str, problem: String) -> String {
        self.events.warning(&self.pool.reference(node), reason, &problem);
        problem
    }
}

fn decide(mode: Allocator, range: Option<IpNet>, alias: Option<IpNet>, is_a_block: impl Fn(IpNet) -> bool) -> Action {
    match (mode, range, alias) {
        (_, Some(range), Some(alias)) if range == alias => Action::Agree,
        (_, Some(range), Some(alias)) => Action::Mismatch { range, alias },
        (Allocator::FromCluster, None, None) => Action::Allocate,
        (Allocator::FromCluster, Some(range), None) => Action::AddAlias(range),
        // We added this alias, and did not get as far as writing the Node.
        (Allocator::FromCluster, None, Some(alias)) if is_a_block(alias) => Action::CopyAlias(alias),
        (Allocator::FromCloud, None, Some(alias)) => Action::CopyAlias(alias),
        _ => Action::InvalidMode,
    }
}
