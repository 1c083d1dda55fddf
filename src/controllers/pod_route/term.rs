//! One term as the gateway: everything that exists only from a promotion to the next demotion.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1 as core;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::{
    pod::Pod,
    queues::{GATEWAY_KEY, NAME, limiter},
    switch::{Changes, Flows, Switch},
};
use kubeloop::{
    Object,
    client::Resource,
    controllers::{Context, Controller, SyncError},
    informer::{Event, Index, SharedInformer},
    selector::FieldSelector,
    workqueue::{RateLimitingQueue, WorkQueue},
};

const WORKERS: usize = 5;
/// How often the flows are counted. A switch that restarts loses them, and tells nobody.
const CHECK_PERIOD: Duration = Duration::from_secs(5);
/// A count misses a flow that was altered, so they are all read after this many checks.
const CHECKS_PER_READ: u32 = 60;

pub(super) struct Term {
    routes: Arc<Routes>,
    queue: RateLimitingQueue<IpAddr>,
    has_begun: bool,
    /// How many more checks may trust a count.
    checks_left: u32,
}

struct Routes {
    scope: Context,
    pods: SharedInformer<Pod>,
    by_ip: Index<Pod>,
    switch: Switch,
    /// What the switch holds, as far as we know.
    installed: Mutex<Flows>,
    /// The IPs whose last sync failed.
    failed: Mutex<BTreeSet<IpAddr>>,
    /// Shared by the syncs of single IPs. A check has it alone, since it compares the whole switch with `installed`.
    turn: RwLock<()>,
}

impl Term {
    /// Starts to watch Pods, without waiting for them: a demotion must get through even if they cannot be listed.
    pub fn new(context: &Context, node_name: &str, gateway_queue: &WorkQueue<&'static str>) -> Result<Self, SyncError> {
        let scope = context.scope();
        let elsewhere = FieldSelector::everything().and_not_equals("spec.nodeName", node_name);
        let pods = scope.informer(&scope.client().api_at(Resource::of::<core::Pod>()).fields(elsewhere));
        pods.add_index("podIP", |pod: &Pod| Vec::from_iter(pod.route.map(|route| route.ip.to_string())))?;
        // One Pod that does not decode must not keep the others from their flows. See `may_remove_flows`.
        let by_ip = pods.lister().skipping_undecodable().index("podIP")?;

        let queue = scope.queue(NAME, limiter());
        scope.enqueue(&pods, &queue, affected_ips)?;
        let (checks, gateway_queue) = (scope.clone().with_resync(CHECK_PERIOD), gateway_queue.clone());
        scope.spawn(async move {
            checks.ready().await;
            checks.enqueue_periodically(&gateway_queue, GATEWAY_KEY);
            Ok(())
        });

        let (switch, installed, turn) = (Switch::new(scope.client()), Mutex::default(), RwLock::default());
        let routes = Arc::new(Routes { scope, pods, by_ip, switch, installed, failed: Mutex::default(), turn });
        Ok(Self { routes, queue, has_begun: false, checks_left: 0 })
    }

    /// Whether the first flows are in, and the workers run.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Brings the whole switch in line with the Pods, if there is reason to think that it is not.
    pub async fn check(&mut self) -> Result<(), SyncError> {
        let routes = &self.routes;
        if !routes.pods.has_synced() {
            return Ok(());
        }
        let _alone = routes.turn.write().await;
        // A flow is unknown after a failed write. If its Pod is gone, no resync will bring that key back.
        let all_known = routes.installed.lock().values().all(Option::is_some);
        // `checks_left` stays at zero if anything below fails.
        if let Some(left) = std::mem::take(&mut self.checks_left).checked_sub(1).filter(|_| all_known) {
            let count = routes.switch.count().await?;
            if count == routes.installed.lock().len() {
                self.checks_left = left;
                return Ok(());
            }
        }
        routes.reconcile().await?;
        self.checks_left = CHECKS_PER_READ;

        // Their flows are right now. But until a sync succeeds, `/readyz` would go on telling of their failures.
        if routes.may_remove_flows() {
            for &ip in &*routes.failed.lock() {
                self.queue.add(ip);
            }
        }
        if !self.has_begun {
            // Any earlier, the workers would install the first flows one by one. Now they find them all in place.
            self.has_begun = true;
            let (scope, controller, queue) = (routes.scope.clone(), PodFlows(routes.clone()), self.queue.clone());
            routes.scope.spawn(async move { scope.run(controller, queue, WORKERS).await });
        }
        Ok(())
    }

    /// Stops the watch, waits for the workers, and drops the cache.
    pub async fn end(self) {
        self.routes.scope.stop().await;
    }
}

struct PodFlows(Arc<Routes>);

impl Controller for PodFlows {
    type Key = IpAddr;
    /// `handle_err` then drops the IP. The next check of the whole switch mends its flow.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, &ip: &IpAddr) -> Result<(), SyncError> {
        let routes = &self.0;
        let outcome = routes.set_flow(ip).await;
        if outcome.is_ok() {
            routes.failed.lock().remove(&ip);
        } else {
            routes.failed.lock().insert(ip);
        }
        outcome
    }
}

impl Routes {
    async fn set_flow(&self, ip: IpAddr) -> Result<(), SyncError> {
        let _shared = self.turn.read().await;
        let wanted = wanted_hosts(self.by_ip.get(&ip.to_string())).remove(&ip);
        if self.installed.lock().get(&ip).copied() == wanted.map(Some) {
            return Ok(());
        }
        if wanted.is_none() && !self.may_remove_flows() {
            return Err("the flow stays, because it may be that of a Pod which does not decode".into());
        }
        self.apply(&Changes::from([(ip, wanted)])).await?;
        match wanted {
            Some(host) => self.scope.note(format_args!("routed Pod IP {ip} to host {host}")),
            None => self.scope.note(format_args!("removed the flow for Pod IP {ip}")),
        }
        Ok(())
    }

    /// One bundle that leaves correct flows alone, so that a restart of this process drops no traffic.
    async fn reconcile(&self) -> Result<(), SyncError> {
        let found = self.switch.flows().await?;
        let mut changes = difference(&found, &wanted_hosts(self.pods.lister().skipping_undecodable().list()));
        if !self.may_remove_flows() {
            changes.retain(|_, host| host.is_some());
        }
        *self.installed.lock() = found;
        if !changes.is_empty() {
            self.apply(&changes).await?;
            let installs = changes.values().flatten().count();
            let removals = changes.len() - installs;
            self.scope.note(format_args!("set the Pod flows in one bundle: {installs} installed, {removals} removed"));
        }
        Ok(())
    }

    /// A Pod that does not decode may have any IP.
    fn may_remove_flows(&self) -> bool {
        self.pods.lister().undecodable().is_empty()
    }

    async fn apply(&self, changes: &Changes) -> Result<(), SyncError> {
        // A call that fails may still have taken effect, so these flows are unknown until one succeeds.
        self.installed.lock().extend(changes.keys().map(|&ip| (ip, None)));
        self.switch.change(changes).await?;
        let mut installed = self.installed.lock();
        for (&ip, &host) in changes {
            _ = if host.is_some() { installed.insert(ip, host) } else { installed.remove(&ip) };
        }
        Ok(())
    }
}

/// The IPs whose flow an event may change.
fn affected_ips(event: &Event<Pod>) -> Vec<IpAddr> {
    let same_claim =
        matches!(event, Event::Updated { old, new } if (old.route, old.created) == (new.route, new.created));
    if same_claim && !event.is_resync() {
        return Vec::new();
    }
    let mut ips: Vec<_> = event.objects().filter_map(|pod| Some(pod.route?.ip)).collect();
    ips.dedup();
    ips
}

/// The host for each Pod IP. An IP can be reused before its old Pod is gone, so the newest Pod wins, and among
/// those of one second the first by namespace and name.
fn wanted_hosts(mut pods: Vec<Arc<Pod>>) -> BTreeMap<IpAddr, IpAddr> {
    fn precedence(pod: &Pod) -> impl Ord {
        let identity = pod.identity();
        (std::cmp::Reverse(pod.created), identity.namespace, identity.name)
    }
    pods.sort_unstable_by(|one, other| precedence(one).cmp(&precedence(other)));
    let mut hosts = BTreeMap::new();
    for route in pods.iter().filter_map(|pod| pod.route) {
        hosts.entry(route.ip).or_insert(route.host);
    }
    hosts
}

fn difference(found: &Flows, wanted: &BTreeMap<IpAddr, IpAddr>) -> Changes {
    let stale = found.keys().filter(|ip| !wanted.contains_key(ip)).map(|&ip| (ip, None));
    let missing = wanted.iter().map(|(&ip, &host)| (ip, Some(host))).filter(|(ip, host)| found.get(ip) != Some(host));
    stale.chain(missing).collect()
}
