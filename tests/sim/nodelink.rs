//! nodelink: every Node ends up linked to the right Machine, and nothing that others put on a Node is lost.

use std::{collections::BTreeMap, time::Duration};

use kubeloop::{
    ObjectKey,
    client::Resource,
    controllers::nodelink::{self, MachineApi},
    k8s_openapi::api::core::v1::Node,
    manager::Manager,
    testing::{Scenario, Simulation, World},
};
use serde_json::{Value, json};

use crate::{ensure, items, name, simulate, text};

// A reflector pauses for up to a minute. A shorter quiet could end while a watch has yet to catch up.
simulate!(Simulation::<Links>::new().quiet(Duration::from_secs(65)).restart_at_rest());

const NODES: [&str; 3] = ["n0", "n1", "n2"];
const MACHINES: [&str; 3] = ["m0", "m1", "m2"];

struct Links {
    api: MachineApi,
    /// The taints that others have put on each Node.
    foreign_taints: BTreeMap<&'static str, Vec<Value>>,
    /// Makes each change unlike all before it.
    serial: usize,
}

fn nodes() -> Resource {
    Resource::of::<Node>()
}

/// Few addresses and ids, so that they get reused and clash.
fn addresses(world: &World) -> Value {
    (0..world.pick(&[0, 1, 1, 1, 2]))
        .map(|_| json!({"type": "InternalIP", "address": format!("10.0.0.{}", world.below(4))}))
        .collect()
}

fn provider_id(world: &World) -> Option<String> {
    world.chance(0.3).then(|| format!("cloud://{}", world.below(3)))
}

fn ips(object: &Value) -> Vec<&str> {
    items(&object["status"]["addresses"]).iter().map(|entry| text(&entry["address"])).collect()
}

impl Links {
    fn churn_node(&mut self, world: &World, name: &'static str) {
        let Some(node) = world.get(&nodes(), name) else {
            let (spec, status) = (json!({"providerID": provider_id(world)}), json!({"addresses": addresses(world)}));
            world.create(&nodes(), json!({"metadata": {"name": name}, "spec": spec, "status": status}));
            return;
        };
        let change = match world.below(5) {
            0 | 1 => {
                self.foreign_taints.remove(name);
                return world.delete(&nodes(), name);
            }
            2 => json!({"status": {"addresses": addresses(world)}}),
            3 => json!({"status": {"conditions": [{"type": "Ready", "status": world.pick(&["True", "False"])}]}}),
            _ => {
                let taint = json!({"key": format!("foreign-{}", self.serial), "effect": "NoSchedule"});
                self.foreign_taints.entry(name).or_default().push(taint.clone());
                let taints = [items(&node["spec"]["taints"]), &[taint]].concat();
                json!({"spec": {"taints": taints}})
            }
        };
        world.patch(&nodes(), name, change);
    }

    fn churn_machine(&self, world: &World, name: &str) {
        let machines = self.api.resource();
        let taints = json!([{"key": format!("machine-{}", world.below(3)), "effect": "NoSchedule"}]);
        let mut spec = json!({"metadata": {"labels": {"serial": self.serial.to_string()}}, "taints": taints});
        match (world.get(&machines, name), world.below(3)) {
            (None, _) => {
                spec["providerID"] = provider_id(world).into();
                let status = json!({"addresses": addresses(world)});
                world.create(&machines, json!({"metadata": {"name": name}, "spec": spec, "status": status}));
            }
            (_, 0) => world.delete(&machines, name),
            (_, 1) => _ = world.patch(&machines, name, json!({"status": {"addresses": addresses(world)}})),
            _ => _ = world.patch(&machines, name, json!({"spec": spec})),
        }
    }

    fn link<'a>(&self, node: &'a Value) -> &'a str {
        text(&node["metadata"]["annotations"][self.api.link_annotation()])
    }

    /// By provider id, else by the link that the Node has, else by its first address. Two Machines are as good as none.
    fn machine_of<'a>(&self, node: &Value, nodes: &[Value], machines: &'a [Value]) -> Option<&'a Value> {
        let id = |host: &Value| host["spec"]["providerID"].as_str().map(str::to_owned);
        // A Machine with an id is for the Node with that id, or else for one that has none yet.
        let is_open = |machine: &Value| {
            id(machine).is_none() || (id(node).is_none() && nodes.iter().all(|other| id(other) != id(machine)))
        };
        let has_outlived_its_machine = id(node).is_some() && !self.link(node).is_empty();
        let is_a_namesake = |machine: &Value| {
            let is_younger =
                text(&machine["metadata"]["creationTimestamp"]) > text(&node["metadata"]["creationTimestamp"]);
            let refers_to_it = machine["status"]["nodeRef"]["uid"] == node["metadata"]["uid"];
            id(node).is_some() && ips(machine).is_empty() && is_younger && !refers_to_it
        };
        let has_the_address = |machine: &Value| ips(node).first().is_some_and(|ip| ips(machine).contains(ip));
        let rules: [&dyn Fn(&Value) -> bool; 3] = [
            &|machine| id(node).is_some() && id(machine) == id(node),
            &|machine| is_open(machine) && self.link(node) == key(machine) && !is_a_namesake(machine),
            &|machine| is_open(machine) && has_the_address(machine) && !has_outlived_its_machine,
        ];
        let matches = rules.map(|rule| machines.iter().filter(|machine| rule(machine)).collect::<Vec<_>>());
        matches.into_iter().find(|found| !found.is_empty()).filter(|found| found.len() == 1).map(|found| found[0])
    }
}

fn key(machine: &Value) -> String {
    ObjectKey::new("default", name(machine)).to_string()
}

impl Scenario for Links {
    fn new(world: &World) -> Self {
        let api = world.pick(&[MachineApi::OpenShift, MachineApi::OpenShift, MachineApi::ClusterV1Alpha1]);
        world.serve(api.resource());
        let mut links = Self { api, foreign_taints: BTreeMap::new(), serial: 0 };
        (0..world.below(10)).for_each(|_| links.churn(world));
        links
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        manager.controller(nodelink::NAME, |context| nodelink::run(context, nodelink::Config::default()))
    }

    fn churn(&mut self, world: &World) {
        self.serial += 1;
        let name = world.pick(&[NODES, MACHINES].concat());
        if NODES.contains(&name) { self.churn_node(world, name) } else { self.churn_machine(world, name) }
    }

    fn invariant(&mut self, world: &World) -> Result<(), String> {
        for (&name, taints) in &self.foreign_taints {
            let node = world.get(&nodes(), name).unwrap();
            let lost = taints.iter().find(|taint| !items(&node["spec"]["taints"]).contains(taint));
            ensure!(lost.is_none(), "Node {name} has lost the taint {lost:?}");
        }
        Ok(())
    }

    /// A fresh Node at every address shows what the controller believes to be there.
    fn calm(&mut self, world: &World) {
        for n in 0..4 {
            let status = json!({"addresses": [{"type": "InternalIP", "address": format!("10.0.0.{n}")}]});
            world.create(&nodes(), json!({"metadata": {"name": format!("probe-{n}")}, "status": status}));
        }
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        let (nodes, machines) = (world.list(&nodes()), world.list(&self.api.resource()));
        for node in &nodes {
            let (name, link) = (name(node), self.link(node));
            let Some(machine) = self.machine_of(node, &nodes, &machines) else { continue };
            ensure!(link == key(machine), "Node {name} is linked to {link:?}, not to {}", key(machine));
            let label = &machine["spec"]["metadata"]["labels"]["serial"];
            ensure!(node["metadata"]["labels"]["serial"] == *label, "Node {name} lacks the label of {link}");
            let taint = &machine["spec"]["taints"][0];
            ensure!(items(&node["spec"]["taints"]).contains(taint), "Node {name} lacks the taint of {link}");

            let referred = nodes.iter().find(|it| it["metadata"]["uid"] == machine["status"]["nodeRef"]["uid"]);
            let is_right = match self.api {
                MachineApi::OpenShift => {
                    referred.is_some_and(|it| self.machine_of(it, &nodes, &machines) == Some(machine))
                }
                _ => machine["status"]["nodeRef"].is_null(),
            };
            ensure!(is_right, "{link} has the nodeRef {}", machine["status"]["nodeRef"]);
        }
        Ok(())
    }
}
