//! pod-route: the switch ends up with exactly the right flows, and a flow that is right is never disturbed.

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

use kubeloop::{
    client::Resource,
    controllers::pod_route::{self, gateways},
    k8s_openapi::api::core::v1::Pod,
    manager::Manager,
    testing::{Scenario, Simulation, World},
};
use serde_json::{Value, json};

use crate::{ensure, name, simulate, switch::FakeSwitch, text};

simulate!(Simulation::<Flows>::new().unelected().restart_at_rest());

#[test]
fn a_sync_that_is_under_way_at_the_restart_is_no_leak() {
    Simulation::<Flows>::new().unelected().restart_at_rest().run([174]);
}

const HERE: &str = "node-1";
/// The IP of a Pod that never changes.
const STEADY: &str = "10.1.0.99";

struct Flows {
    switch: FakeSwitch,
    /// Whether Gateways come and go. If not, this node is the gateway throughout.
    contested: bool,
    /// Whether the steady Pod's flow has been in the switch since the switch last lost its flows.
    steady_routed: bool,
}

fn pods() -> Resource {
    Resource::of::<Pod>()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn status(world: &World) -> Value {
    json!({
        "phase": world.pick(&["Running", "Running", "Running", "Running", "Pending", "Succeeded", "Failed"]),
        "podIP": world.pick(&["10.1.0.1", "10.1.0.1", "10.1.0.2", "10.1.0.3", "fd00::1", "", "nonsense"]),
        "hostIP": world.pick(&["172.16.0.1", "172.16.0.2", "172.16.0.3", "172.16.0.4", ""]),
    })
}

fn churn_pod(world: &World) {
    let name = world.pick(&["a", "b", "c", "d", "e"]);
    if world.get(&pods(), name).is_some() {
        if world.chance(0.5) {
            world.patch(&pods(), name, json!({"status": status(world)}));
            return;
        }
        world.delete(&pods(), name);
        if world.chance(0.7) {
            return;
        }
    }
    let spec = json!({"nodeName": world.pick(&[HERE, "far", "far", "far", "far"]), "hostNetwork": world.chance(0.1)});
    world.create(&pods(), json!({"metadata": {"name": name}, "spec": spec, "status": status(world)}));
}

fn toggle_gateway(world: &World, node: &str) {
    match world.get(&gateways(), node) {
        Some(_) => world.delete(&gateways(), node),
        None => _ = world.create(&gateways(), json!({"metadata": {"name": node}})),
    }
}

fn created(object: &Value) -> &str {
    text(&object["metadata"]["creationTimestamp"])
}

fn is_gateway(world: &World) -> bool {
    let gateways = world.list(&gateways());
    gateways.iter().min_by_key(|gateway| (created(gateway), name(gateway))).is_some_and(|first| name(first) == HERE)
}

fn right_flows(world: &World) -> BTreeMap<IpAddr, IpAddr> {
    let mut pods = world.list(&pods());
    pods.retain(|pod| pod["spec"]["nodeName"] != HERE && pod["spec"]["hostNetwork"] != true);
    pods.retain(|pod| matches!(text(&pod["status"]["phase"]), "Running" | "Pending"));
    // The one that comes last has the IP: the newest, and of those the first by name.
    pods.sort_by_key(|pod| (created(pod).to_owned(), Reverse(name(pod).to_owned())));
    let address = |pod: &Value, field| text(&pod["status"][field]).parse().ok();
    pods.iter().filter_map(|pod| address(pod, "podIP").zip(address(pod, "hostIP"))).collect()
}

impl Scenario for Flows {
    fn new(world: &World) -> Self {
        let (switch, contested) = (FakeSwitch::default(), world.chance(0.6));
        world.serve(gateways());
        world.serve_backend(pod_route::BACKEND, switch.clone());
        if !contested || world.chance(0.5) {
            toggle_gateway(world, HERE);
        }
        let status = json!({"phase": "Running", "podIP": STEADY, "hostIP": "172.16.0.1"});
        world.create(&pods(), json!({"metadata": {"name": "steady"}, "spec": {"nodeName": "far"}, "status": status}));
        (0..world.below(6)).for_each(|_| churn_pod(world));
        // What an earlier process left behind.
        for left in ["10.1.0.1", "10.9.9.9"].into_iter().take(world.below(3)) {
            switch.insert(ip(left), ip("172.16.9.9"));
        }
        Self { switch, contested, steady_routed: false }
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        manager.unelected_controller(pod_route::NAME, |context| pod_route::run(context, pod_route::Config::new(HERE)))
    }

    fn churn(&mut self, world: &World) {
        match world.below(40) {
            0 => {
                self.switch.restart();
                self.steady_routed = false;
            }
            1..=8 if self.contested => toggle_gateway(world, world.pick(&[HERE, HERE, HERE, "node-0", "node-2"])),
            _ => churn_pod(world),
        }
    }

    fn invariant(&mut self, _: &World) -> Result<(), String> {
        let routed = self.switch.flows().contains_key(&ip(STEADY));
        ensure!(self.contested || routed || !self.steady_routed, "a flow that was right has been removed");
        self.steady_routed = routed;
        Ok(())
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        let (is_gateway, found) = (is_gateway(world), self.switch.flows());
        let right = if is_gateway { right_flows(world) } else { BTreeMap::new() };
        ensure!(found == right, "the switch has {found:?}, not {right:?}");
        let watches = world.open_watches().iter().filter(|path| path.starts_with("/api/v1/pods")).count();
        ensure!(watches == usize::from(is_gateway), "{watches} watches of Pods are open");
        Ok(())
    }
}
