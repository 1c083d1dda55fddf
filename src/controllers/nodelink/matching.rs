//! Which Machine a Node runs on, and the other way round.

use std::sync::Arc;

use kubeloop::{
    Object, ObjectKey,
    informer::{Index, InformerError, Lister, SharedInformer},
};

use super::{
    MachineApi,
    objects::{Host, Machine, Node},
};

/// The taint of a Node whose cloud provider has not filled it in yet.
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// The keys of the objects that one rule finds, if it finds more than one.
pub(super) type Rivals = Vec<ObjectKey>;

#[derive(Clone)]
pub(super) struct Matcher {
    api: MachineApi,
    /// Set if only the Machines of this namespace are cached.
    namespace: Option<String>,
    pub nodes: Cache,
    pub machines: Cache,
    nodes_by_link: Index<Node>,
}

/// Nodes or Machines, and the two things by which one finds the other.
#[derive(Clone)]
pub(super) struct Cache {
    pub all: Lister<Host>,
    /// Provider ids are unique, so an object that does not decode does not hold up a match by one.
    by_provider_id: Index<Host>,
    by_internal_ip: Index<Host>,
    /// Any of the indexes, but one that does not skip what it cannot decode.
    guarded: Index<Host>,
}

impl Cache {
    fn new(informer: &SharedInformer<Host>) -> Result<Self, InformerError> {
        let guarded = informer.add_index("providerID", Host::provider_ids)?;
        informer.add_index("internalIP", Host::internal_ips)?;
        let decodable = informer.lister().skipping_undecodable();
        Ok(Self {
            all: informer.lister(),
            by_provider_id: decodable.index("providerID")?,
            by_internal_ip: decodable.index("internalIP")?,
            guarded,
        })
    }

    /// An object that does not decode may be the better match. If there is one, this read stops the sync.
    fn stop_if_one_is_unreadable(&self) {
        self.guarded.keys("");
    }
}

impl Matcher {
    pub fn new(
        api: MachineApi,
        namespace: Option<String>,
        nodes: &SharedInformer<Node>,
        machines: &SharedInformer<Machine>,
    ) -> Result<Self, InformerError> {
        let nodes_by_link = nodes.add_index("link", move |node| node.link(api).into_iter().cloned().collect())?;
        Ok(Self { api, namespace, nodes: Cache::new(nodes)?, machines: Cache::new(machines)?, nodes_by_link })
    }

    /// Tries three rules, the strongest first. A weaker one must not settle what a stronger one left open.
    pub fn machine_of(&self, node: &Node) -> Result<Option<Arc<Machine>>, Rivals> {
        let by_provider_id = only_one(self.machines.by_provider_id.get_any(&node.provider_ids()))?;
        if self.api.is_cluster_api() {
            // Its Machines belong to many clusters, whose names and addresses repeat. And its own word is final.
            return Ok(by_provider_id.filter(|machine| machine.node_name().is_none_or(|name| name == node.name())));
        }
        if by_provider_id.is_some() {
            return Ok(by_provider_id);
        }

        let link = node.link(self.api).and_then(|link| link.parse::<ObjectKey>().ok());
        let link = link.filter(|key| key.namespace().is_some());
        // We cannot see that Machine, which does not mean that it is gone.
        if link.as_ref().zip(self.namespace.as_deref()).is_some_and(|(link, ours)| link.namespace() != Some(ours)) {
            return Ok(None);
        }
        let linked = link.as_ref().and_then(|link| self.machines.all.get(link));
        if let Some(machine) = linked.filter(|machine| self.could_be_the_same_host(node, machine))
            && !is_namesake(&machine, node)
        {
            if !node.provider_ids().is_empty() {
                self.machines.stop_if_one_is_unreadable();
            }
            return Ok(Some(machine));
        }

        // A Node with a provider id that was linked before has outlived its Machine, and its address may be reused.
        if link.is_some() && !node.provider_ids().is_empty() {
            return Ok(None);
        }
        // Its provider id is about to come. Until then, the address may lead to a dead Machine that had it before.
        if node.provider_ids().is_empty() && node.spec.taints.iter().any(|taint| taint.key == UNINITIALIZED) {
            return Ok(None);
        }
        let Some(address) = node.internal_ips().into_iter().next() else { return Ok(None) };
        let mut by_address = self.machines.by_internal_ip.get(&address);
        by_address.retain(|machine| {
            machine.metadata.deletion_timestamp.is_none() && self.could_be_the_same_host(node, machine)
        });
        if !by_address.is_empty() {
            self.machines.stop_if_one_is_unreadable();
        }
        only_one(by_address)
    }

    /// The Nodes for which a change to `machine` may matter.
    pub fn nodes_near(&self, machine: &Machine) -> Vec<ObjectKey> {
        let mut nodes = self.nodes.by_provider_id.get_any(&machine.provider_ids());
        nodes.extend(self.nodes_by_link.get(&machine.key().to_string()));
        nodes.extend(self.nodes.by_internal_ip.get_any(&machine.internal_ips()));
        nodes.iter().map(|node| node.key()).collect()
    }

    /// For a pair that does not share a provider id: false if the ids say that they are two hosts.
    fn could_be_the_same_host(&self, node: &Node, machine: &Machine) -> bool {
        let machine_ids = machine.provider_ids();
        if machine_ids.is_empty() {
            return true;
        }
        if !node.provider_ids().is_empty() || !self.nodes.by_provider_id.get_any(&machine_ids).is_empty() {
            return false;
        }
        self.nodes.stop_if_one_is_unreadable();
        true
    }
}

/// Whether `machine` only has the name of the one that `node` ran on: it was made later, and has no host yet.
fn is_namesake(machine: &Machine, node: &Node) -> bool {
    !node.provider_ids().is_empty()
        && machine.internal_ips().is_empty()
        && machine.metadata.creation_timestamp > node.metadata.creation_timestamp
        && !machine.refers_to(node)
}

fn only_one(mut matches: Vec<Arc<Machine>>) -> Result<Option<Arc<Machine>>, Rivals> {
    if matches.len() > 1 {
        return Err(matches.iter().map(|rival| rival.key()).collect());
    }
    Ok(matches.pop())
}
