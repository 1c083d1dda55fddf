//! **nodelink** ties each Node to the Machine that it runs on, and copies the Machine's labels, annotations and
//! taints onto it. See `docs/controllers/nodelink.md`.
//!
//! After OpenShift's machine-api-operator, `pkg/controller/nodelink`.

mod link;
mod machine_api;
mod objects;

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use k8s_openapi::api::core::v1 as core;
pub use machine_api::{MachineApi, UnknownMachineApi};
use objects::{Host, Machine, Node};
use serde_json::json;

use kubeloop::{
    Object, ObjectKey,
    client::{Api, Patch, Resource},
    controllers::{Context, Controller, SyncError},
    events::{EventRecorder, ObjectRef},
    informer::{Event, Index, InformerError, Lister, SharedInformer},
    workqueue::default_controller_rate_limiter,
};

/// The name of the controller, its queue and its events.
pub const NAME: &str = "nodelink";
const WORKERS: usize = 1;
const RESYNC: Duration = Duration::from_secs(5);

/// Which Machines to link. The default is those of whichever API is served, in all namespaces.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// Use this API only.
    pub api: Option<MachineApi>,
    /// Watch this namespace only.
    pub namespace: Option<String>,
    /// Whether the process is ready even while no Machine API is served.
    pub optional: bool,
}

struct NodeLink {
    context: Context,
    events: EventRecorder,
    machine_api: MachineApi,
    nodes: Cache,
    machines: Cache,
    /// The UID and readiness with which each Node was last reported to its Machine.
    reported: DashMap<ObjectKey, (String, bool)>,
    /// The ambiguity that each Node was last warned of.
    warned: DashMap<ObjectKey, String>,
}

/// Nodes or Machines, and the two things by which one finds the other.
#[derive(Clone)]
struct Cache {
    api: Api<Host>,
    all: Lister<Host>,
    by_provider_id: Index<Host>,
    by_internal_ip: Index<Host>,
}

/// Waits until a Machine API is served, then links Nodes until the manager stops.
pub async fn run(context: Context, config: Config) -> Result<(), SyncError> {
    let context = context.with_resync(RESYNC);
    let machine_api = machine_api::discover(&context, config.api, config.optional).await;
    let node_api = context.client().api_at(Resource::of::<core::Node>());
    let machines = context.client().api_at(machine_api.resource());
    let (nodes, node_informer) = Cache::new(&context, node_api)?;
    let (machines, machine_informer) = Cache::new(&context, machines.namespace(&config.namespace.unwrap_or_default()))?;
    let nodes_by_link = node_informer.add_index("link", move |node| Vec::from_iter(node.link(machine_api).cloned()))?;

    let queue = context.queue(NAME, default_controller_rate_limiter());
    context.enqueue(&node_informer, &queue, |event| [event.key()])?;
    let node_finder = NodeFinder { nodes: nodes.clone(), by_link: nodes_by_link };
    context.enqueue(&machine_informer, &queue, move |event| node_finder.node_of(event))?;

    let controller = NodeLink {
        context: context.clone(),
        events: context.events(NAME),
        machine_api,
        nodes,
        machines,
        reported: DashMap::new(),
        warned: DashMap::new(),
    };
    context.run(controller, queue, WORKERS).await
}

/// The queue holds Nodes, so the event of a Machine has to find its Node.
struct NodeFinder {
    nodes: Cache,
    by_link: Index<Node>,
}

impl NodeFinder {
    fn node_of(&self, event: &Event<Machine>) -> Option<ObjectKey> {
        let machine = event.object();
        if matches!(event, Event::Deleted(_)) || machine.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let found = link::first_match([
            self.nodes.by_provider_id.get_any(&machine.provider_ids()),
            self.by_link.get(&machine.key().to_string()),
            self.nodes.by_internal_ip.get_any(&machine.internal_ips()),
        ]);
        found.ok()?.map(|node| node.key())
    }
}

impl Controller for NodeLink {
    type Key = ObjectKey;
    /// `handle_err` then drops the Node, and the next resync brings it back.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.nodes.all.get(key).filter(|node| node.metadata.deletion_timestamp.is_none()) else {
            self.reported.remove(key);
            self.warned.remove(key);
            return Ok(());
        };
        let found = self.machine_of(&node).map_err(|rivals| self.ambiguous(&node, &rivals))?;
        self.warned.remove(key);
        // Not every Node has a Machine. If one appears, its event brings this key back.
        let Some(machine) = found else { return Ok(()) };

        if self.machine_api.has_node_ref() {
            self.report_to_machine(&node, &machine).await?;
        }
        if let Some(change) = link::node_patch(&node, &machine, self.machine_api) {
            // A merge patch replaces the whole list of taints, so it must not land on a list that we have not seen.
            self.nodes.api.patch(key, &Patch::merge(change).if_unchanged(&*node)).await?;
            self.context.note(format_args!("linked Node {key} to Machine {}", machine.key()));
        }
        Ok(())
    }
}

impl NodeLink {
    fn machine_of(&self, node: &Node) -> Result<Option<Arc<Machine>>, Vec<ObjectKey>> {
        let linked = node.link(self.machine_api).and_then(|link| self.machines.all.get(&link.parse().ok()?));
        link::first_match([
            self.machines.by_provider_id.get_any(&node.provider_ids()),
            Vec::from_iter(linked),
            node.internal_ips().first().map(|ip| self.machines.by_internal_ip.get(ip)).unwrap_or_default(),
        ])
    }

    fn ambiguous(&self, node: &Node, rivals: &[ObjectKey]) -> String {
        let rivals = Vec::from_iter(rivals.iter().map(ToString::to_string)).join(", ");
        let problem = format!("more than one Machine matches this Node: {rivals}");
        if self.warned.insert(node.key(), problem.clone()).as_ref() != Some(&problem) {
            self.events.warning(&ObjectRef::of(self.nodes.api.resource(), node), "AmbiguousMachine", &problem);
        }
        problem
    }

    /// Points the Machine at its Node, and touches it when the Node's readiness flips, for those who watch Machines.
    async fn report_to_machine(&self, node: &Node, machine: &Machine) -> Result<(), SyncError> {
        let (key, identity) = (node.key(), node.identity());
        let now = (identity.uid.to_owned(), node.is_ready());
        let flipped = self.reported.get(&key).is_some_and(|before| *before != now);
        let due = if machine.refers_to(node) { flipped } else { !self.is_taken(machine) };
        if due {
            let node_ref = json!({"kind": "Node", "name": identity.name, "uid": identity.uid});
            let status = json!({"status": {"nodeRef": node_ref, "lastUpdated": self.context.env().timestamp()}});
            self.machines.api.patch_status(machine.key(), &Patch::merge(status).if_unchanged(machine)).await?;
        }
        self.reported.insert(key, now);
        Ok(())
    }

    /// Whether the Machine refers to a live Node that matches it too. Two such Nodes would otherwise take turns for ever.
    fn is_taken(&self, machine: &Machine) -> bool {
        let holder = machine.node_name().and_then(|name| self.nodes.all.get(&name.into()));
        holder.is_some_and(|holder| {
            let its_machine = self.machine_of(&holder).ok().flatten();
            machine.refers_to(&holder)
                && holder.metadata.deletion_timestamp.is_none()
                && its_machine.is_some_and(|its| its.key() == machine.key())
        })
    }
}

impl Cache {
    fn new(context: &Context, api: Api<Host>) -> Result<(Self, SharedInformer<Host>), InformerError> {
        let informer = context.informer(&api);
        let by_provider_id = informer.add_index("providerID", Host::provider_ids)?;
        let by_internal_ip = informer.add_index("internalIP", Host::internal_ips)?;
        Ok((Self { api, all: informer.lister(), by_provider_id, by_internal_ip }, informer))
    }
}
