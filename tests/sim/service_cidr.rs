//! service-cidr: the default ServiceCIDR always comes back, and what others have said of it is never overwritten.

use std::time::Duration;

use kubeloop::{
    controllers::service_cidr::{self, Config, service_cidrs},
    manager::Manager,
    testing::{Scenario, Simulation, World},
};
use serde_json::{Value, json};

use crate::{ensure, items, simulate, text};

fn simulation() -> Simulation<Ranges> {
    Simulation::new().quiet(Duration::from_secs(30)).restart_at_rest()
}

simulate!(simulation());

#[test]
fn a_restart_does_not_begin_while_a_request_still_hangs() {
    simulation().run([414]);
}

#[test]
fn a_request_that_a_freeze_held_up_meets_no_fault_once_the_faults_have_stopped() {
    simulation().run([1483]);
}

const NAME: &str = "kubernetes";
const A: &str = "10.16.0.0/16";
const B: &str = "2001:db8::/64";

struct Ranges {
    wanted: &'static [&'static str],
    /// The object as others last left it, if the controller may not touch it.
    untouchable: Option<Value>,
}

fn ready(object: &Value) -> &str {
    let ready = items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready");
    ready.map_or("Unknown", |condition| text(&condition["status"]))
}

impl Ranges {
    /// Whether there is anything for the controller to do about it.
    fn is_unfinished(&self, object: &Value) -> bool {
        let cidrs = items(&object["spec"]["cidrs"]);
        let unfinished = if cidrs == self.wanted { ready(object) == "Unknown" } else { cidrs == &self.wanted[..1] };
        unfinished && object["metadata"]["deletionTimestamp"].is_null()
    }
}

impl Scenario for Ranges {
    fn new(world: &World) -> Self {
        let mut ranges = Self { wanted: world.pick(&[&[A][..], &[A, B], &[B, A]]), untouchable: None };
        (0..world.below(3)).for_each(|_| ranges.churn(world));
        ranges
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        let config = Config::new(self.wanted.join(",").parse().unwrap());
        manager.controller(service_cidr::NAME, |context| service_cidr::run(context, config))
    }

    fn churn(&mut self, world: &World) {
        let resource = service_cidrs();
        if world.get(&resource, NAME).is_some() {
            let condition = json!({"type": "Ready", "status": world.pick(&["False", "Unknown"]), "reason": "Other"});
            match world.below(8) {
                0..=3 => world.delete(&resource, NAME),
                4 | 5 => _ = world.patch(&resource, NAME, json!({"status": {"conditions": [condition]}})),
                _ => _ = world.patch(&resource, NAME, json!({"metadata": {"finalizers": null}})),
            }
        }
        if world.get(&resource, NAME).is_none() && world.chance(0.5) {
            let cidrs = world.pick(&[self.wanted, &[A], &[B], &[A, B], &["10.99.0.0/16"]]);
            let finalizers = if world.chance(0.3) { &["example.com/in-use"][..] } else { &[] };
            let metadata = json!({"name": NAME, "finalizers": finalizers});
            world.create(&resource, json!({"metadata": metadata, "spec": {"cidrs": cidrs}}));
        }
        self.untouchable = world.get(&resource, NAME).filter(|object| !self.is_unfinished(object));
    }

    fn invariant(&mut self, world: &World) -> Result<(), String> {
        let Some(before) = &self.untouchable else { return Ok(()) };
        let now = world.get(&service_cidrs(), NAME).unwrap_or_default();
        ensure!(now == *before, "{before} was changed to {now}");
        Ok(())
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        let object = world.get(&service_cidrs(), NAME).ok_or("there is no default ServiceCIDR")?;
        let is_right = items(&object["spec"]["cidrs"]) == self.wanted && ready(&object) != "Unknown";
        ensure!(is_right || self.untouchable.is_some(), "it is left as {object}");
        Ok(())
    }
}
