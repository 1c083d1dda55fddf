//! **nodelink** ties each Node to the Machine that it runs on, and copies the Machine's labels, annotations and
//! taints onto it. See `docs/controllers/nodelink.md`.
//!
//! After OpenShift's machine-api-operator, `pkg/controller/nodelink`.

mod link;
mod machine_api;
mod matching;
mod objects;

use std::{future::pending, sync::Arc, time::Duration};

use dashmap::DashMap;
use futures_util::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
pub use machine_api::{MachineApi, UnknownMachineApi};
use matching::Matcher;
use objects::{Host, Machine, Node};
use serde_json::json;
use tokio::sync::Notify;

use kubeloop::{
    Object, ObjectKey,
    client::{Api, Patch, Resource},
    controllers::{Context, Controller, SyncError},
    events::{EventRecorder, ObjectRef},
    informer::{Event, SharedInformer},
    workqueue::default_controller_rate_limiter,
};

/// The name of the controller, its queue and its events.
pub const NAME: &str = "nodelink";
const WORKERS: usize = 1;
const RESYNC: Duration = Duration::from_secs(5);
const IDLENESS_PERIOD: Duration = Duration::from_secs(10);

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
    api_of_nodes: Api<Node>,
    api_of_machines: Api<Machine>,
    matcher: Matcher,
    /// The UID and readiness with which each Node was last reported to its Machine, and since when it had that.
    reported: DashMap<ObjectKey, (String, bool, Option<Timestamp>)>,
    /// The ambiguity that each Node was last warned of.
    warned: DashMap<ObjectKey, String>,
}

/// Waits until a Machine API is served, then links Nodes until the manager stops.
pub async fn run(context: Context, config: Config) -> Result<(), SyncError> {
    let context = context.with_resync(RESYNC);
    let mut just_refused = None;
    loop {
        let machine_api = machine_api::discover(&context, config.api, config.optional, just_refused).await;
        let (scope, not_served) = (context.scope(), Arc::new(Notify::new()));
        tokio::select! {
            biased;
            () = not_served.notified() => scope.stop().await,
            outcome = link_nodes(&scope, &config, machine_api, not_served.clone()) => return outcome,
            // A scope does not start the informers that our caller may have asked for.
            never = context.ready().then(|()| pending()) => return never,
        }
        just_refused = Some(machine_api);
    }
}

/// Works through one Machine API. Notifies `not_served` if the server drops that, as it may in an upgrade.
async fn link_nodes(
    context: &Context,
    config: &Config,
    machine_api: MachineApi,
    not_served: Arc<Notify>,
) -> Result<(), SyncError> {
    let api_of_nodes = context.client().api_at(Resource::of::<core::Node>());
    let api_of_machines =
        context.client().api_at(machine_api.resource()).namespace(config.namespace.as_deref().unwrap_or_default());
    let (nodes, machines) = (context.informer(&api_of_nodes), context.informer(&api_of_machines));
    machines.set_watch_error_handler(move |error| {
        if error.is_not_found() {
            not_served.notify_one();
        }
    })?;
    let matcher =
        Matcher::new(machine_api, config.namespace.clone().filter(|name| !name.is_empty()), &nodes, &machines)?;

    let queue = context.queue(NAME, default_controller_rate_limiter());
    context.enqueue(&nodes, &queue, |event| [event.key()])?;
    let finder = matcher.clone();
    context.enqueue(&machines, &queue, move |event| {
        let machine = event.object();
        let is_going = matches!(event, Event::Deleted(_)) || machine.metadata.deletion_timestamp.is_some();
        if is_going { Vec::new() } else { finder.nodes_near(machine) }
    })?;
    context.spawn(report_idleness(context.clone(), matcher.clone(), [nodes, machines]));

    let controller = NodeLink {
        context: context.clone(),
        events: context.events(NAME),
        machine_api,
        api_of_nodes,
        api_of_machines,
        matcher,
        reported: DashMap::new(),
        warned: DashMap::new(),
    };
    context.run(controller, queue, WORKERS).await
}

/// A cluster can serve Machines and still have none of its own: Cluster API keeps them in a management cluster.
async fn report_idleness(
    context: Context,
    matcher: Matcher,
    informers: [SharedInformer<Host>; 2],
) -> Result<(), SyncError> {
    for informer in &informers {
        informer.wait_for_sync().await;
    }
    loop {
        let is_linking = matcher.nodes.all.list().iter().any(|node| matches!(matcher.machine_of(node), Ok(Some(_))));
        context.set_idle(if is_linking { None } else { Some("no Machine in this cluster matches any of its Nodes") });
        tokio::time::sleep(IDLENESS_PERIOD).await;
    }
}

impl Controller for NodeLink {
    type Key = ObjectKey;
    /// `handle_err` then drops the Node, and the next resync brings it back.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(node) = self.matcher.nodes.all.get(key).filter(|node| node.metadata.deletion_timestamp.is_none())
        else {
            self.reported.remove(key);
            self.warned.remove(key);
            return Ok(());
        };
        let found = self.matcher.machine_of(&node).map_err(|rivals| self.ambiguous(&node, &rivals))?;
        self.warned.remove(key);
        // Not every Node has a Machine. If one appears, its event brings this key back.
        let Some(machine) = found else { return Ok(()) };

        if self.machine_api.has_node_ref() {
            self.report_to_machine(&node, &machine).await?;
        }
        if let Some(change) = link::node_patch(&node, &machine, self.machine_api) {
            // A merge patch replaces the whole list of taints, so it must not land on a list that we have not seen.
            self.api_of_nodes.patch(key, &Patch::merge(change).if_unchanged(&*node)).await?;
            self.context.note(format_args!("linked Node {key} to Machine {}", machine.key()));
        }
        Ok(())
    }
}

impl NodeLink {
    fn ambiguous(&self, node: &Node, rivals: &[ObjectKey]) -> String {
        let rivals = Vec::from_iter(rivals.iter().map(ToString::to_string)).join(", ");
        let problem = format!("more than one Machine matches this Node: {rivals}");
        if self.warned.insert(node.key(), problem.clone()).as_ref() != Some(&problem) {
            self.events.warning(&ObjectRef::of(self.api_of_nodes.resource(), node), "AmbiguousMachine", &problem);
        }
        problem
    }

    /// Points the Machine at its Node, and touches it when the Node's readiness flips, for those who watch Machines.
    async fn report_to_machine(&self, node: &Node, machine: &Machine) -> Result<(), SyncError> {
        let (key, identity) = (node.key(), node.identity());
        // With shards, it may have flipped and come back while another replica had the Node. Only the time shows that.
        let since = node.readiness_changed_at().filter(|_| self.context.is_sharded());
        let now = (identity.uid.to_owned(), node.is_ready(), since);
        let flipped = self.reported.get(&key).map_or_else(|| node.has_news_for(machine), |before| *before != now);
        let due = if machine.refers_to(node) { flipped } else { !self.is_taken(machine).await? };
        if due {
            let node_ref = json!({"kind": "Node", "name": identity.name, "uid": identity.uid});
            let status = json!({"status": {"nodeRef": node_ref, "lastUpdated": self.context.env().timestamp()}});
            self.api_of_machines.patch_status(machine.key(), &Patch::merge(status).if_unchanged(machine)).await?;
        }
        self.reported.insert(key, now);
        Ok(())
    }

    /// Whether the Machine refers to a live Node that matches it too. Two such Nodes would otherwise take turns for ever.
    async fn is_taken(&self, machine: &Machine) -> Result<bool, SyncError> {
        let Some(name) = machine.node_name() else { return Ok(false) };
        let holder = if self.context.is_sharded() {
            // Another replica may have linked that Node, and our cache may not have caught up with it.
            match self.api_of_nodes.get(name).await {
                Err(error) if error.is_missing_object() => None,
                found => Some(Arc::new(found?)),
            }
        } else {
            self.matcher.nodes.all.get(&name.into())
        };
        Ok(holder.is_some_and(|holder| {
            let its_machine = self.matcher.machine_of(&holder).ok().flatten();
            machine.refers_to(&holder)
                && holder.metadata.deletion_timestamp.is_none()
                && its_machine.is_some_and(|its| its.key() == machine.key())
        }))
    }
}
