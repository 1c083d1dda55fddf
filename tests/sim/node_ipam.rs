//! node-ipam: no two Nodes ever overlap, no block leaks, and in the cloud modes each range is its instance's alias.

use std::{collections::BTreeMap, time::Duration};

use ipnet::IpNet;
use kubeloop::{
    client::Resource,
    controllers::node_ipam::{self, Allocator, Config},
    k8s_openapi::api::core::v1::Node,
    manager::Manager,
    testing::{Fault, Scenario, Simulation, World},
};
use serde_json::{Value, json};

use crate::{compute::Compute, ensure, items, name, simulate, text};

mod range {
    super::simulate!(super::Simulation::<super::Blocks<false>>::new().restart_at_rest());

    #[test]
    fn a_watch_that_only_the_replay_has_time_to_open_takes_no_later_ones_frames() {
        crate::assert_repeats_and_replays(&super::Simulation::<super::Blocks<false>>::new(), [22]);
    }
}

mod cloud {
    use super::{Blocks, Duration, Simulation, simulate};

    simulate!(Simulation::<Blocks<true>>::new().quiet(Duration::from_secs(60)).restart_at_rest());

    #[test]
    fn a_leader_that_thaws_behind_its_closed_fence_replays() {
        crate::assert_repeats_and_replays(&Simulation::<Blocks<true>>::new().quiet(Duration::ZERO), [11]);
    }
}

/// Eight blocks of each family, of which the service range takes one IPv4 block.
const CLUSTER: [&str; 2] = ["10.0.0.0/21", "fd00::/61"];
const SERVICES: &str = "10.0.7.0/25";
const BLOCKS: usize = 7;
/// A Node that someone else gave the block of the service range. Its deletion must not free that block.
const SQUATTER: &str = "squatter";

struct Blocks<const CLOUD: bool> {
    config: Config,
    cloud: Compute,
    /// How many names Nodes come and go under. With more names than blocks, the pool runs dry at times.
    names: usize,
    instances: usize,
}

fn nodes() -> Resource {
    Resource::of::<Node>()
}

fn ranges(node: &Value) -> Vec<&str> {
    items(&node["spec"]["podCIDRs"]).iter().map(text).collect()
}

fn instance(node: &Value) -> &str {
    text(&node["spec"]["providerID"])
}

fn is_terminating(node: &Value) -> bool {
    !node["metadata"]["deletionTimestamp"].is_null()
}

impl<const CLOUD: bool> Blocks<CLOUD> {
    /// Each Node has an instance of its own, which goes when the Node goes.
    fn create(&mut self, world: &World, name: &str, ranges: &[&str]) {
        self.instances += 1;
        let id = format!("gce://project/zone/{name}-{}", self.instances);
        if self.config.allocator == Allocator::FromCloud && ranges.is_empty() {
            let taken: Vec<_> =
                world.list(&nodes()).iter().flat_map(|node| self.cloud.aliases(instance(node))).collect();
            let free = (0..BLOCKS).map(|n| format!("10.0.{n}.0/24")).find(|alias| !taken.contains(alias));
            let Some(alias) = free else { return };
            self.cloud.add_instance(&id, &[&alias]);
        } else if CLOUD {
            self.cloud.add_instance(&id, ranges);
        }
        let finalizers = if world.chance(0.2) { &["example.com/drain"][..] } else { &[] };
        let spec = json!({"podCIDRs": ranges, "providerID": id});
        world.create(&nodes(), json!({"metadata": {"name": name, "finalizers": finalizers}, "spec": spec}));
    }

    /// Takes a Node one step towards its end.
    fn delete(&self, world: &World, node: &Value) {
        if is_terminating(node) {
            world.patch(&nodes(), name(node), json!({"metadata": {"finalizers": null}}));
        } else {
            world.delete(&nodes(), name(node));
        }
        if world.get(&nodes(), name(node)).is_none() {
            self.cloud.remove_instance(instance(node));
        }
    }
}

impl<const CLOUD: bool> Scenario for Blocks<CLOUD> {
    fn new(world: &World) -> Self {
        let families = if CLOUD { 1 } else { 1 + world.below(2) };
        let mut config = Config::new(CLUSTER[..families].join(",").parse().unwrap());
        config.services = Some(SERVICES.parse().unwrap());
        let cloud = Compute::new(CLUSTER[0]);
        if CLOUD {
            config.allocator = world.pick(&[Allocator::FromCluster, Allocator::FromCluster, Allocator::FromCloud]);
            cloud.set_operation_time(Duration::from_secs(world.pick(&[0, 1, 5])));
            world.serve_backend(node_ipam::CLOUD, cloud.clone());
        }
        let mut blocks = Self { config, cloud, names: world.pick(&[3, 6, 6, 12]), instances: 0 };
        // Its name sorts last, so a controller that starts allocating before it has seen every Node gives this away.
        blocks.create(world, "n2", &["10.0.0.0/24", "fd00::/64"][..families]);
        // With only two blocks in play, one that is freed too early goes to another Node at once.
        if !CLOUD && world.chance(0.5) {
            for n in 2..BLOCKS {
                let ranges = [&*format!("10.0.{n}.0/24"), &*format!("fd00:0:0:{n}::/64")];
                blocks.create(world, &format!("resident-{n}"), &ranges[..families]);
            }
            blocks.names = 4;
            // It takes a write that seems to have failed and a cache that is slow to show it. Left to chance, the
            // two rarely meet.
            world.delay_watches(Duration::from_secs(world.pick(&[0, 2, 6])));
            let mut loses = [true, false, false].into_iter().cycle();
            world.inject(move |request| {
                let is_assignment = request.is_write() && request.path.starts_with("/api/v1/nodes/");
                (is_assignment && loses.next()?).then_some(Fault::LoseReply)
            });
        }
        for name in ["n0", "n1"].into_iter().take(world.below(3)) {
            blocks.create(world, name, &[]);
        }
        if !CLOUD && world.chance(0.3) {
            let ranges = &["10.0.7.0/24", "fd00:0:0:7::/64"][..families];
            world.create(&nodes(), json!({"metadata": {"name": SQUATTER}, "spec": {"podCIDRs": ranges}}));
        }
        blocks
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        let config = self.config.clone();
        manager.controller(node_ipam::NAME, |context| node_ipam::run(context, config))
    }

    fn churn(&mut self, world: &World) {
        let name = &*format!("n{}", world.below(self.names));
        match world.get(&nodes(), name) {
            None => self.create(world, name, &[]),
            Some(node) if world.chance(0.7) => {
                self.delete(world, &node);
                // A watch that is down for a moment sees this as one update.
                if world.chance(0.4) && world.get(&nodes(), name).is_none() {
                    self.create(world, name, &[]);
                }
            }
            Some(_) if CLOUD && world.chance(0.3) => self.cloud.race_next_update(),
            Some(_) => {
                let ready = json!({"type": "Ready", "status": "True", "message": world.now().to_string()});
                world.patch(&nodes(), name, json!({"status": {"conditions": [ready]}}));
            }
        }
    }

    fn invariant(&mut self, world: &World) -> Result<(), String> {
        let (nodes, mut holders) = (world.list(&nodes()), BTreeMap::from([("10.0.7.0/24", "the service range")]));
        for node in nodes.iter().filter(|node| name(node) != SQUATTER) {
            for (text, cluster) in ranges(node).into_iter().zip(&*self.config.cluster) {
                let range: IpNet = text.parse().unwrap();
                let is_block = cluster.contains(&range) && range.prefix_len() == cluster.prefix_len() + 3;
                ensure!(is_block && range == range.trunc(), "Node {} has {range}, which is no block", name(node));
                let other = holders.insert(text, name(node));
                ensure!(other.is_none(), "Node {} shares {range} with {}", name(node), other.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// With a Node for every block, one that has leaked leaves a Node without.
    fn calm(&mut self, world: &World) {
        world.delay_watches(Duration::ZERO);
        world.inject(|_| None);
        for node in world.list(&nodes()).iter().filter(|node| is_terminating(node) && ranges(node).is_empty()) {
            self.delete(world, node);
        }
        if let Some(squatter) = world.get(&nodes(), SQUATTER) {
            self.delete(world, &squatter);
        }
        for n in world.list(&nodes()).len()..BLOCKS {
            self.create(world, &format!("filler-{n}"), &[]);
        }
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        let mut served = world.list(&nodes());
        served.retain(|node| ranges(node).len() == self.config.cluster.len());
        ensure!(served.len() == BLOCKS, "only {} of {BLOCKS} blocks have been given out", served.len());
        for node in served.iter().filter(|node| CLOUD && !is_terminating(node)) {
            let (aliases, conditions) = (self.cloud.aliases(instance(node)), items(&node["status"]["conditions"]));
            ensure!(aliases == ranges(node), "Node {} has {:?}, its instance {aliases:?}", name(node), ranges(node));
            let has_network = conditions.iter().any(|it| it["type"] == "NetworkUnavailable" && it["status"] == "False");
            ensure!(has_network, "the network of Node {} is not marked as available", name(node));
        }
        Ok(())
    }
}
