//! One simulated process.

use std::{fmt, sync::OnceLock};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::freeze::Freezer;
use crate::runtime::{signal::Signal, turns::Turns};

pub const LEASE: (&str, &str) = ("kube-system", "simulation");

/// One start of a manager. It is named after its replica and the count of starts: `a1`, `b1`, `a2`.
pub struct Process {
    pub name: String,
    pub freezer: Freezer,
    pub turns: OnceLock<Option<Turns>>,
    pub cut_off_until: Mutex<Instant>,
    state: Signal<Vitality>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Vitality {
    #[default]
    Running,
    Ending,
    Crashed,
}

impl Process {
    pub fn new(name: String) -> Self {
        Self {
            name,
            freezer: Freezer::default(),
            turns: OnceLock::new(),
            cut_off_until: Mutex::new(Instant::now()),
            state: Signal::default(),
        }
    }

    pub fn task_count(&self) -> usize {
        self.turns.get().into_iter().flatten().map(Turns::task_count).sum()
    }

    pub async fn crashed(&self) {
        self.state.wait_until(|&state| state == Vitality::Crashed).await;
    }

    pub fn terminate(&self) {
        self.state.update(|state| *state = Vitality::Ending.max(*state));
    }

    pub fn crash(&self) {
        self.state.set(Vitality::Crashed);
    }

    pub fn has_crashed(&self) -> bool {
        self.state.get() == Vitality::Crashed
    }

    pub async fn ending(&self) {
        self.state.wait_until(|&state| state != Vitality::Running).await;
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
