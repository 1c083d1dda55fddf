//! The judge of the last exercise: a simulated cluster in which Nodes come and go while things go wrong.
//!
//! It needs kubeloop, so it is not a module of `learn`. `examples/hunt.rs` and `tests/solutions.rs` include it.

use std::{collections::BTreeSet, panic};

use kubeloop::{
    k8s_openapi::api::core::v1::{ConfigMap, Node},
    prelude::*,
    serde_json::json,
    testing::{Scenario, Simulation, World},
};

use crate::controller;

/// Returns the story of a run that fails, if the simulation finds one.
pub fn judge() -> Result<(), String> {
    let simulation = || Simulation::<NodesComeAndGo>::new().hunt();
    panic::catch_unwind(simulation).map_err(|panic| panic.downcast_ref::<String>().cloned().unwrap_or_default())
}

struct NodesComeAndGo;

impl Scenario for NodesComeAndGo {
    fn new(_: &World) -> Self {
        Self
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        manager.controller("node-configs", controller::run)
    }

    fn churn(&mut self, world: &World) {
        let nodes = Resource::of::<Node>();
        let name = world.pick(&["a", "b", "c"]);
        if world.get(&nodes, name).is_some() {
            world.delete(&nodes, name);
        } else {
            world.create(&nodes, json!({"metadata": {"name": name}}));
        }
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        let nodes = names(world, &Resource::of::<Node>());
        let config_maps = names(world, &Resource::of::<ConfigMap>());
        if let Some(name) = nodes.difference(&config_maps).next() {
            return Err(format!("Node {name} has no ConfigMap"));
        }
        if let Some(name) = config_maps.difference(&nodes).next() {
            return Err(format!("ConfigMap {name} has no Node"));
        }
        Ok(())
    }
}

fn names(world: &World, resource: &Resource) -> BTreeSet<String> {
    let objects = world.list(resource);
    objects.iter().filter_map(|object| object["metadata"]["name"].as_str()).map(String::from).collect()
}
