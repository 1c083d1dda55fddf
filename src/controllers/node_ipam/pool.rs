//! What both allocators stand on: the cached Nodes, and the ledger that is kept in step with them.
//!
//! Only a Node's own sync changes its account, and always from the cache's current state. So events may come late,
//! merged or twice, and the ledger still ends up right.

use std::{collections::BTreeSet, sync::Arc};

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use parking_lot::Mutex;

use super::{
    Config,
    cidr_set::{CidrSet, Layout, overlap},
    ledger::{Exhausted, Ledger},
    node::Node,
};
use kubeloop::{
    Object, ObjectKey,
    client::{Api, Resource},
    controllers::{Context, SyncError, addresses::parse_cidr},
    events::ObjectRef,
    informer::{Event, Index, Lister},
    workqueue::WorkQueue,
};

/// The queue has the name that kube-controller-manager gives it.
pub(super) const QUEUE: &str = "cidrallocator_node";
pub(super) const WORKERS: usize = 30;
/// The index value of a range that is larger than a block. Such ranges are rare, so they are not told apart.
const WIDE: &str = "wide";

pub(super) struct Pool {
    pub api: Api<Node>,
    pub nodes: Lister<Node>,
    by_block: Index<Node>,
    layouts: Vec<Layout>,
    ledger: Mutex<Ledger>,
    /// The Nodes that found no free block.
    waiting: Mutex<BTreeSet<ObjectKey>>,
    queue: WorkQueue<ObjectKey>,
    context: Context,
}

impl Pool {
    /// Starts to watch Nodes, waits until this process may act, and then accounts for every Node that there is.
    pub async fn open(
        context: &Context,
        config: &Config,
        queue: &WorkQueue<ObjectKey>,
        key_for: impl FnMut(&Event<Node>) -> Option<ObjectKey> + Send + 'static,
    ) -> Result<Self, SyncError> {
        let sets = config.sets()?;
        let layouts: Vec<_> = sets.iter().map(CidrSet::layout).collect();
        let api = context.client().api_at(Resource::of::<core::Node>());
        let informer = context.informer(&api);
        informer.set_transform(Node::trim)?;
        let filing = layouts.clone();
        let by_block = informer
            .add_index("block", move |node| node.ranges().filter_map(|range| filed_under(&filing, range)).collect())?;
        context.enqueue(&informer, queue, key_for)?;

        context.ready().await;
        let nodes = informer.lister();
        let mut ledger = Ledger::new(context.env().metrics(), sets, config.reserved());
        for node in nodes.list() {
            ledger.settle(&node.key(), node.identity().uid, &node.ranges().collect::<Vec<_>>());
        }
        Ok(Self {
            api,
            nodes,
            by_block,
            layouts,
            ledger: Mutex::new(ledger),
            waiting: Mutex::default(),
            queue: queue.clone(),
            context: context.clone(),
        })
    }

    /// Brings the account of `key` up to date, and returns the Node if there is anything more to do for it.
    pub fn settle(&self, key: &ObjectKey) -> Option<Arc<Node>> {
        let node = self.nodes.get(key);
        let ended = match &node {
            // A terminating Node keeps its ranges: its Pods still run.
            Some(node) => self.ledger.lock().settle(key, node.identity().uid, &node.ranges().collect::<Vec<_>>()),
            None => self.ledger.lock().close(key),
        };
        self.waiting.lock().remove(key);
        if !ended.is_empty() {
            self.context.note(format_args!("took back {} from Node {key}", list(&ended)));
        }
        let node = node.filter(|node| !node.is_terminating());
        // A Node that was woken for a free block and does not take it passes its turn on.
        let takes_no_block = node.as_ref().is_none_or(|node| !node.spec.pod_cidrs.is_empty());
        if !ended.is_empty() || takes_no_block {
            self.wake_waiting_nodes();
        }
        node
    }

    /// A Node that waits for a block may be deep in its backoff, or dropped. Queues as many as there is room for.
    fn wake_waiting_nodes(&self) {
        let room = self.ledger.lock().room();
        let mut waiting = self.waiting.lock();
        for _ in 0..room {
            let Some(next) = waiting.pop_first() else { break };
            self.queue.add(next);
        }
    }

    /// Frees the blocks from [`allocate`](Self::allocate). Only for blocks that surely were not written anywhere.
    pub fn give_back(&self, key: &ObjectKey) {
        self.ledger.lock().give_back(key);
    }

    /// Whether [`allocate`](Self::allocate) could have given `range`.
    pub fn is_a_block(&self, range: IpNet) -> bool {
        self.layouts.iter().any(|layout| layout.has_block(range)) && !self.is_reserved(range)
    }

    /// Whether some of `range` is for Services.
    pub fn is_reserved(&self, range: IpNet) -> bool {
        self.ledger.lock().is_reserved(range)
    }

    /// The blocks for a Node that shows none. They stay its own, whatever becomes of the write.
    pub fn allocate(&self, key: &ObjectKey) -> Result<Vec<IpNet>, Exhausted> {
        let mut ledger = self.ledger.lock();
        let blocks = ledger.allocate(key, |block| self.cached_rival(key, block).is_none());
        blocks.inspect_err(|_| _ = self.waiting.lock().insert(key.clone()))
    }

    /// Claims a range that was chosen elsewhere for a Node that shows none, or names the Node that has some of it.
    pub fn claim(&self, key: &ObjectKey, range: IpNet) -> Result<(), ObjectKey> {
        let mut ledger = self.ledger.lock();
        if let Some(rival) = ledger.rival(key, range).or_else(|| self.cached_rival(key, range)) {
            return Err(rival);
        }
        ledger.claim(key, range);
        Ok(())
    }

    /// Ends a [`claim`](Self::claim). Only for a range that surely was not written anywhere.
    pub fn disclaim(&self, key: &ObjectKey, range: IpNet) {
        self.ledger.lock().disclaim(key, range);
        self.wake_waiting_nodes();
    }

    /// Reads the entry at `position` of a Node's `podCIDRs`. It must touch the cluster range at the same position.
    pub fn fitting(&self, position: usize, text: &str) -> Result<IpNet, String> {
        let range = parse_cidr(text).map_err(|error| error.to_string())?;
        match self.layouts.get(position) {
            Some(layout) if overlap(layout.cluster, range) => Ok(range),
            Some(layout) => Err(format!("{range} is outside the cluster range {}", layout.cluster)),
            None => Err(format!("{range} is a second range, and the cluster has only one")),
        }
    }

    pub fn reference(&self, node: &Node) -> ObjectRef {
        ObjectRef::of(self.api.resource(), node)
    }

    /// Another Node that shows some of `range`, even if it has not been synced yet.
    fn cached_rival(&self, key: &ObjectKey, range: IpNet) -> Option<ObjectKey> {
        let suspects = match filed_under(&self.layouts, range)?.as_str() {
            WIDE => self.nodes.list(),
            block => self.by_block.get_any(&[block, WIDE]),
        };
        let holders = suspects.iter().filter(|node| node.ranges().any(|its| overlap(its, range)));
        holders.map(|node| node.key()).find(|holder| holder != key)
    }
}

/// The key of an event, unless the event changes nothing that a sync would read.
pub(super) fn key_unless_heartbeat(event: &Event<Node>) -> Option<ObjectKey> {
    match event {
        Event::Updated { old, new } if !event.is_resync() && new.is_as_settled_as(old) => None,
        _ => Some(event.key()),
    }
}

pub(super) fn list(ranges: &[IpNet]) -> String {
    ranges.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" and ")
}

fn filed_under(layouts: &[Layout], range: IpNet) -> Option<String> {
    layouts.iter().find_map(|layout| {
        let blocks = layout.round_up(range)?;
        Some(if blocks.prefix_len() == layout.node_prefix { blocks.to_string() } else { WIDE.to_owned() })
    })
}
