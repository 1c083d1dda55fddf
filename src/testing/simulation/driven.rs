//! A [`Drive`] as a scenario: its steps are the churn, and its invariants are what the cluster must converge to.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::{Scenario, Simulation, World, hunt::Tale, on_threads};
use crate::{
    drive::{Drive, Others},
    manager::{Duty, Manager},
    runtime::tasks::panic_message,
};

/// A hunt plays each wait hundreds of times.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// Each step has a dozen runs or more, and each of those plays all the steps before it.
const MOST_STEPS: usize = 1000;

struct Driven {
    drive: Drive,
    others: Others,
    next_step: usize,
    /// Is set in the run in which nothing goes wrong, to collect the steps that could not be done all the same.
    undone: Option<Arc<Mutex<Vec<String>>>>,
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
        let undone = self.undone.as_ref().filter(|_| self.drive.script.must_be_done_in_a_hunt(self.next_step));
        if let (Err(why), Some(undone)) = (self.others.take_step(self.next_step, undone.is_some()), undone) {
            let number = self.next_step + 1 - self.drive.script.captured_steps;
            undone.lock().push(format!("step {number}: {why}"));
        }
        self.next_step += 1;
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        // It is asked before the controllers are at rest, when one that unwraps or asserts may not hold yet.
        let all_hold = AssertUnwindSafe(|| self.drive.invariants.iter().try_for_each(|holds| holds(world)));
        catch_unwind(all_hold).unwrap_or_else(|panic| Err(panic_message(&*panic).to_owned()))
    }
}

impl Drive {
    /// Plays the steps again and again, with one thing going wrong each time, as [`Simulation::hunt`] does.
    /// After each such run the [invariants](Self::invariant) must come to hold, and the controllers to rest.
    ///
    /// # Panics
    ///
    /// If a run fails, with the shortest story that does. Or if a plain [run](Self::run) fails, invariants apart.
    /// Or if there are more than 1,000 steps: the time of a hunt grows with the square of their number.
    #[track_caller]
    pub fn hunt(&self, add_controllers: impl Fn(Manager) -> Manager + Send + Sync + 'static) {
        let steps = self.script.steps.len();
        assert!(steps <= MOST_STEPS, "a hunt takes {MOST_STEPS} steps at most, and these files have {steps}");
        // On a cluster that the files did not fill, or that the controllers cannot see, nearly any invariant would hold.
        let (mut plain, mut is_all_elected) = (self.clone(), true);
        plain.invariants.clear();
        let outcome = plain.run(|client| {
            let manager = add_controllers(Manager::new(client));
            is_all_elected = manager.controllers().iter().all(|(_, duty)| *duty != Duty::Everywhere);
            manager
        });
        outcome.assert_ok();

        let (add_controllers, undone) = (Arc::new(add_controllers), Arc::<Mutex<Vec<String>>>::default());
        let simulation_noting = |undone: Option<Arc<Mutex<Vec<String>>>>| {
            let (drive, add_controllers) = (self.clone(), add_controllers.clone());
            Simulation::making(Arc::new(move |world: &World| {
                let (others, _) = Others::set_up(&drive.script, &drive.prepare, world);
                Driven {
                    drive: drive.clone(),
                    others,
                    next_step: 0,
                    undone: undone.clone(),
                    add_controllers: add_controllers.clone(),
                }
            }))
        };
        let mut simulation = simulation_noting(None);
        simulation.name = super::name_of_the_test().unwrap_or_else(|| "drive".into());
        let settings = &mut simulation.settings;
        // What the drive's pause has beyond the usual one is time that the controllers need.
        settings.settle += self.pause.saturating_sub(settings.pause);
        (settings.elected, settings.pause) = (is_all_elected, self.pause);
        // A storm makes about one change a second.
        settings.trouble = settings.trouble.max(Duration::from_secs(2 * steps as u64));
        self.script.namespace().clone_into(&mut settings.namespace);
        settings.waits = self.script.steps.iter().map(|(_, step)| step.time().min(LONGEST_WAIT)).collect();
        // A step that had to wait for the controllers in the plain run would otherwise be lost in every other.
        settings.first_wait = outcome.waited.first().copied().unwrap_or_default();
        for (after_the_step_before, waited) in settings.waits.iter_mut().zip(outcome.waited.iter().skip(1)) {
            *after_the_step_before += *waited;
        }

        let trial = Simulation { settings: settings.clone(), ..simulation_noting(Some(undone.clone())) };
        on_threads(1, || trial.run_one(&Tale::new(0, steps, &trial.settings).peaceful(steps), None));
        if let Some(first) = undone.lock().first() {
            let limits = "a `wait` is an hour at most, and a step waits for 60 times `Drive::pause`";
            panic!("a step that was written by hand cannot be done in a hunt, where {limits}; {first}");
        }
        simulation.hunt_in(1, steps, 1000 + 50 * steps);
    }
}
