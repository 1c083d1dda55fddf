//! A [`Drive`] as a scenario: its steps are the churn, and its invariants are what the cluster must converge to.

use std::sync::Arc;

use super::{Scenario, Simulation, World};
use crate::{
    drive::{Drive, Others},
    manager::Manager,
};

struct Driven {
    drive: Drive,
    others: Others,
    next_step: usize,
    add_controllers: Arc<dyn Fn(Manager) -> Manager + Send + Sync>,
}

impl Scenario for Driven {
    fn new(_: &World) -> Self {
        unreachable!("it is made from its drive")
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        (self.add_controllers)(manager)
    }

    fn churn(&mut self, _: &World) {
        // With things out of step, one may not be possible any more. That is no fault of the controllers.
        _ = self.others.take_step(self.next_step, false);
        self.next_step += 1;
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        self.drive.invariants.iter().try_for_each(|holds| holds(world))
    }
}

impl Drive {
    /// Plays the steps again and again, with one thing going wrong each time, as [`Simulation::hunt`] does.
    /// After each such run the [invariants](Self::invariant) must come to hold, and the controllers to rest.
    ///
    /// # Panics
    ///
    /// If a run fails, with the shortest story that does.
    #[track_caller]
    pub fn hunt(&self, add_controllers: impl Fn(Manager) -> Manager + Send + Sync + 'static) {
        let (drive, add_controllers) = (self.clone(), Arc::new(add_controllers));
        let make = move |world: &World| {
            drive.prepare.iter().for_each(|prepare| prepare(world));
            let (others, _) = Others::set_up(&drive.script, world);
            Driven { drive: drive.clone(), others, next_step: 0, add_controllers: add_controllers.clone() }
        };
        Simulation::making(Arc::new(make)).hunt_in(1, self.script.steps.len(), usize::MAX);
    }
}
