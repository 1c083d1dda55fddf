//! The range allocator. Mirrors `ipam/range_allocator.go`.

use ipnet::IpNet;
use serde_json::json;

use super::{
    Config,
    node::Node,
    pool::{Pool, QUEUE, WORKERS, key_unless_heartbeat, list},
};
use kubeloop::{
    Object, ObjectKey,
    client::{Error, Patch},
    controllers::{Context, Controller, SyncError},
    events::EventRecorder,
    workqueue::default_controller_rate_limiter,
};

const COMPONENT: &str = "cidrAllocator";
/// How often one sync tries its write before it tells the user.
const ATTEMPTS: u32 = 3;

struct RangeAllocator {
    context: Context,
    events: EventRecorder,
    pool: Pool,
}

pub(super) async fn run(context: Context, config: &Config) -> Result<(), SyncError> {
    let queue = context.queue(QUEUE, default_controller_rate_limiter());
    let pool = Pool::open(&context, config, &queue, key_unless_heartbeat).await?;
    let allocator = RangeAllocator { context: context.clone(), events: context.events(COMPONENT), pool };
    allocator.check_that_this_is_the_right_cluster(config)?;
    context.run(allocator, queue, WORKERS).await
}

impl Controller for RangeAllocator {
    type Key = ObjectKey;
    /// `handle_err` then drops the Node. A freed block or the next resync brings it back.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.pool.settle(key) else { return Ok(()) };
        if !node.spec.pod_cidrs.is_empty() {
            // They cannot change, so no retry would help.
            return self.check(&node).map_err(|problem| {
                self.events.warning(&self.pool.reference(&node), "CIDROutsideClusterRange", &problem);
                SyncError::permanent(problem)
            });
        }
        let blocks = self.pool.allocate(key).inspect_err(|exhausted| {
            self.events.normal(&self.pool.reference(&node), "CIDRNotAvailable", exhausted);
        })?;
        self.assign(&node, &blocks).await
    }
}

impl RangeAllocator {
    /// One Node with a foreign range is that Node's problem. If all have one, the cluster range is wrong, and every
    /// block that we gave out would be too.
    fn check_that_this_is_the_right_cluster(&self, config: &Config) -> Result<(), SyncError> {
        let nodes = self.pool.nodes.list();
        for (position, _) in config.cluster.iter().enumerate() {
            let holders = Vec::from_iter(nodes.iter().filter(|node| node.spec.pod_cidrs.len() > position));
            let one_fits =
                holders.iter().any(|node| self.pool.fitting(position, &node.spec.pod_cidrs[position]).is_ok());
            if let (Some(first), false) = (holders.first(), one_fits) {
                let wrong_flag = |problem| SyncError::fatal(format!("no Node's range fits the cluster's: {problem}"));
                self.check(first).map_err(wrong_flag)?;
            }
        }
        Ok(())
    }

    fn check(&self, node: &Node) -> Result<(), String> {
        for (position, text) in node.spec.pod_cidrs.iter().enumerate() {
            self.pool.fitting(position, text).map_err(|cause| format!("podCIDRs of Node {}: {cause}", node.key()))?;
        }
        Ok(())
    }

    async fn assign(&self, node: &Node, blocks: &[IpNet]) -> Result<(), SyncError> {
        let (key, patch, mut attempts) = (node.key(), assignment(node, blocks), 1);
        loop {
            match self.pool.api.patch(&key, &patch).await {
                Ok(_) => {
                    self.context.note(format_args!("gave {} to Node {key}", list(blocks)));
                    return Ok(());
                }
                // Its deletion is on the way to the cache, and will free the blocks.
                Err(error) if error.is_missing_object() => return Ok(()),
                // The same patch would fail again. After a conflict, the change may even be our own earlier attempt.
                Err(error) if error.is_conflict() || matches!(error, Error::NotLeader { .. }) => {
                    return Err(error.into());
                }
                Err(_) if attempts < ATTEMPTS => attempts += 1,
                Err(error) => {
                    let message = format_args!("cannot assign {}: {error}", list(blocks));
                    self.events.normal(&self.pool.reference(node), "CIDRAssignmentFailed", message);
                    return Err(error.into());
                }
            }
        }
    }
}

/// The version keeps the patch off a later Node of the same name, for which these blocks are not held.
fn assignment(node: &Node, blocks: &[IpNet]) -> Patch {
    let blocks: Vec<_> = blocks.iter().map(IpNet::to_string).collect();
    Patch::strategic(json!({"spec": {"podCIDR": blocks.first(), "podCIDRs": blocks}})).if_unchanged(node)
}
