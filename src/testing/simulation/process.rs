//! One simulated process.

use std::{collections::BTreeMap, fmt, sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::freeze::Freezer;
use crate::{
    runtime::{signal::Signal, turns::Turns},
    telemetry::probe::Probes,
};

pub const LEASE: (&str, &str) = ("kube-system", "simulation");

/// One start of a manager. It is named after its replica and the count of starts: `a1`, `b1`, `a2`.
pub struct Process {
    pub name: String,
    pub freezer: Freezer,
    pub turns: OnceLock<Option<Turns>>,
    pub probes: Probes,
    pub cut_off_until: Mutex<Instant>,
    /// Is added to the pause between its end and its replica's next start.
    pub extra_downtime: Mutex<Duration>,
    /// The path of each collection that it has watched, and until when its events are held back.
    watches: Mutex<BTreeMap<String, Instant>>,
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
            probes: Probes::default(),
            cut_off_until: Mutex::new(Instant::now()),
            extra_downtime: Mutex::default(),
            watches: Mutex::default(),
            state: Signal::default(),
        }
    }

    pub fn task_count(&self) -> usize {
        self.turns.get().into_iter().flatten().map(Turns::task_count).sum()
    }

    pub fn watch_count(&self) -> usize {
        self.watches.lock().len()
    }

    pub fn note_watch(&self, path: &str) {
        self.watches.lock().entry(path.to_owned()).or_insert_with(Instant::now);
    }

    /// Holds back the events of the watch that `number` picks, or of all. Gives their paths.
    pub fn hold(&self, number: Option<usize>, until: Instant) -> Vec<String> {
        let mut watches = self.watches.lock();
        let picked = number.map(|number| number % watches.len().max(1));
        let held = watches.iter_mut().enumerate().filter(|(place, _)| picked.is_none_or(|picked| picked == *place));
        let mut paths = Vec::new();
        for (_, (path, held_until)) in held {
            *held_until = until;
            paths.push(path.clone());
        }
        paths
    }

    /// How much longer the events of this watch are held back.
    pub fn hold_on(&self, path: &str) -> Duration {
        self.watches.lock().get(path).map(|until| until.saturating_duration_since(Instant::now())).unwrap_or_default()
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
