//! node-manager: no process lives on with stale addresses, none exits without cause, and none writes.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use kubeloop::{
    TaskFailure,
    client::Resource,
    controllers::node_manager::{self, Config, NodeManager},
    k8s_openapi::api::core::v1::Node,
    manager::Manager,
    testing::{Scenario, Simulation, World},
};
use serde_json::{Value, json};

use crate::{ensure, simulate};

simulate!(Simulation::<Addresses>::new().unelected().settle(Duration::from_secs(120)).restart_at_rest());

const HERE: &str = "node-1";

/// What a process must not outlive. What it is not configured to guard is left empty.
#[derive(Clone, Debug, Default, PartialEq)]
struct Facts {
    uid: Option<String>,
    ips: Vec<IpAddr>,
    pod_cidrs: Vec<String>,
}

struct Addresses {
    config: Config,
    truth: Facts,
    /// What the newest process noted at its start.
    noted: Arc<OnceLock<Facts>>,
    changed_since_start: bool,
}

fn nodes() -> Resource {
    Resource::of::<Node>()
}

impl Facts {
    fn guarded(self, config: &Config) -> Self {
        let (uid, ips) = if config.exit_on_node_change { (self.uid, self.ips) } else { (None, Vec::new()) };
        Self { uid, ips, pod_cidrs: if config.watch_pod_cidrs { self.pod_cidrs } else { Vec::new() } }
    }
}

impl Addresses {
    fn register(&mut self, world: &World) {
        let node = world.create(&nodes(), json!({"metadata": {"name": HERE}}));
        self.set_truth(Facts { uid: node["metadata"]["uid"].as_str().map(str::to_owned), ..Facts::default() });
    }

    /// The external address comes first and keeps changing, yet counts for nothing beside an internal one.
    fn set_ips(&mut self, world: &World, ips: &[&str]) {
        let entry = |kind, address: &str| json!({"type": kind, "address": address});
        let external = ips.first().map(|_| entry("ExternalIP", &format!("192.0.2.{}", world.below(200))));
        let addresses: Vec<Value> = external.into_iter().chain(ips.iter().map(|ip| entry("InternalIP", ip))).collect();
        world.patch(&nodes(), HERE, json!({"status": {"addresses": addresses}}));
        self.set_truth(Facts { ips: ips.iter().map(|ip| ip.parse().unwrap()).collect(), ..self.truth.clone() });
    }

    fn ensure_pod_cidrs(&mut self, world: &World) {
        if self.truth.pod_cidrs.is_empty() {
            self.set_truth(Facts { pod_cidrs: vec![format!("10.1.{}.0/24", world.below(2))], ..self.truth.clone() });
            world.patch(&nodes(), HERE, json!({"spec": {"podCIDRs": self.truth.pod_cidrs}}));
        }
    }

    /// Called after each single write, since a process may see any of them.
    fn set_truth(&mut self, truth: Facts) {
        let before = std::mem::replace(&mut self.truth, truth).guarded(&self.config);
        self.changed_since_start |= self.truth.clone().guarded(&self.config) != before;
    }

    fn complete(&mut self, world: &World) {
        if self.truth.uid.is_none() {
            self.register(world);
        }
        if self.truth.ips.is_empty() {
            self.set_ips(world, &["10.0.0.1"]);
        }
        self.ensure_pod_cidrs(world);
    }
}

impl Scenario for Addresses {
    fn new(world: &World) -> Self {
        let mut config = Config::new(HERE);
        (config.watch_pod_cidrs, config.exit_on_node_change) = (world.chance(0.5), world.chance(0.8));
        world.create(&nodes(), json!({"metadata": {"name": "other"}}));
        let mut addresses = Self { config, truth: Facts::default(), noted: Arc::default(), changed_since_start: false };
        if world.chance(0.7) {
            addresses.complete(world);
        }
        addresses
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        (self.noted, self.changed_since_start) = (Arc::default(), false);
        let (noted, config) = (self.noted.clone(), self.config.clone());
        manager.unelected_controller(node_manager::NAME, |context| async move {
            let node = NodeManager::new(&context, config.clone()).await?;
            let uid = node.node().and_then(|node| node.metadata.uid.clone());
            let facts = Facts { uid, ips: node.node_ips().to_vec(), pod_cidrs: node.pod_cidrs().to_vec() };
            noted.get_or_init(|| facts.guarded(&config));
            node.run().await
        })
    }

    fn churn(&mut self, world: &World) {
        match world.below(24) {
            0..=11 if self.truth.uid.is_none() => self.register(world),
            0 | 1 => {
                world.delete(&nodes(), HERE);
                self.set_truth(Facts::default());
                if world.chance(0.5) {
                    self.complete(world);
                }
            }
            2 | 3 => {
                self.set_ips(world, world.pick(&[&[][..], &["10.0.0.1"], &["10.0.0.2"], &["fd00::1", "10.0.0.1"]]));
            }
            4..=7 => self.ensure_pod_cidrs(world),
            8..=11 => {
                let ips: Vec<_> = self.truth.ips.iter().map(IpAddr::to_string).collect();
                self.set_ips(world, &ips.iter().map(String::as_str).collect::<Vec<_>>());
            }
            _ => {
                let address = json!({"type": "InternalIP", "address": format!("10.0.1.{}", world.below(200))});
                world.patch(&nodes(), "other", json!({"status": {"addresses": [address]}}));
            }
        }
    }

    fn invariant(&mut self, world: &World) -> Result<(), String> {
        world.take_writes().first().map_or(Ok(()), |write| Err(format!("it has sent {write}")))
    }

    fn exited(&mut self, _: &World, failure: &TaskFailure) -> Result<(), String> {
        ensure!(self.changed_since_start && failure.task() == node_manager::NAME, "without cause: {failure}");
        Ok(())
    }

    fn calm(&mut self, world: &World) {
        self.complete(world);
    }

    fn converged(&mut self, _: &World) -> Result<(), String> {
        let (noted, truth) = (self.noted.get(), self.truth.clone().guarded(&self.config));
        ensure!(noted == Some(&truth), "the process has noted {noted:?}, and the Node has {truth:?}");
        Ok(())
    }
}
