//! Simulated processes, and the supervisor that starts each one again, as a kubelet would.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Scenario, link::Link, run::Run};
use crate::{
    Env,
    client::Client,
    manager::{LeaderElection, Manager},
    support::{freeze::Freezer, signal::Signal},
};

pub const LEASE: (&str, &str) = ("kube-system", "simulation");

/// One start of a manager. It is named after its replica and the count of starts: `a1`, `b1`, `a2`.
pub struct Process {
    pub name: String,
    pub freezer: Freezer,
    pub cut_off_until: Mutex<Instant>,
    state: Signal<State>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    #[default]
    Running,
    Ending,
    Crashed,
}

impl Process {
    pub fn terminate(&self) {
        self.state.update(|state| *state = State::Ending.max(*state));
    }

    pub fn crash(&self) {
        self.state.set(State::Crashed);
    }

    pub fn has_crashed(&self) -> bool {
        self.state.get() == State::Crashed
    }

    pub async fn ending(&self) {
        self.state.wait_until(|&state| state != State::Running).await;
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Keeps one replica running until the run is over.
pub async fn supervise<S: Scenario>(run: Arc<Run<S>>, replica: char) {
    for start in 1.. {
        let process = Arc::new(Process {
            name: format!("{replica}{start}"),
            freezer: Freezer::default(),
            cut_off_until: Mutex::new(Instant::now()),
            state: Signal::default(),
        });
        let Some(seed) = run.started(replica, &process) else { return };
        let link = Link { run: run.clone(), process: process.clone() };
        let client = Client::from_transport(link).with_env(Env::simulated(run.world.now(), seed));
        let mut manager = Manager::new(run.record(&process, client));
        if run.elected {
            manager = manager.leader_election(LeaderElection::new(LEASE.0, LEASE.1).identity(&process.name));
        }
        let Some(manager) = run.ask("starting", |scenario| Ok(scenario.manager(manager))) else { return };
        let outcome = tokio::select! {
            biased;
            () = process.state.wait_until(|&state| state == State::Crashed) => None,
            outcome = process.freezer.clone().govern(manager.run(process.ending())) => Some(outcome),
        };
        process.terminate();
        let Some(pause) = run.ended(&process, outcome) else { return };
        sleep(pause).await;
    }
}
