//! What a user brings to a simulation.

use std::{fmt, ops::Deref};

use parking_lot::Mutex;

use crate::{TaskFailure, manager::Manager, testing::MemoryServer};

/// The controllers under test, the life of the cluster around them, and what must hold. One is made for each seed.
///
/// A panic in any method fails the run, so `assert!` is as good as `Err` everywhere but in `converged`.
pub trait Scenario: Send + Sized + 'static {
    /// Fills the cluster before any controller starts.
    fn new(world: &World) -> Self;

    /// Adds the controllers. Called for each start of a process.
    fn manager(&mut self, manager: Manager) -> Manager;

    /// Makes one random change to the cluster. Called between requests, and in the middle of them.
    fn churn(&mut self, world: &World);

    /// What must hold at every moment. Checked after each change by `churn` and each write by a controller.
    fn invariant(&mut self, _world: &World) -> Result<(), String> {
        Ok(())
    }

    /// A last change, once the faults have stopped. For example, use up a pool to show that none of it has leaked.
    fn calm(&mut self, _world: &World) {}

    /// What must hold in the end. An error means "not yet" until the time to settle is over.
    fn converged(&mut self, world: &World) -> Result<(), String>;

    /// Judges a process that has stopped by itself, other than by losing its lease. By default that fails the run.
    fn exited(&mut self, _world: &World, failure: &TaskFailure) -> Result<(), String> {
        Err(failure.to_string())
    }
}

/// The cluster of one run, and its dice. It dereferences to the [`MemoryServer`].
///
/// Take every random choice from here, or the run will not repeat.
pub struct World {
    server: MemoryServer,
    random: Mutex<fastrand::Rng>,
}

impl World {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self { server: MemoryServer::new(), random: Mutex::new(random) }
    }

    /// A number from 0 up to, but short of, `bound`.
    ///
    /// # Panics
    /// If `bound` is 0.
    pub fn below(&self, bound: usize) -> usize {
        // By way of u64, so that a seed means the same on every platform.
        usize::try_from(self.random.lock().u64(..bound as u64)).unwrap_or_default()
    }

    /// True with this probability.
    pub fn chance(&self, probability: f64) -> bool {
        self.random.lock().f64() < probability
    }

    /// One of `choices`.
    ///
    /// # Panics
    /// If there are none.
    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

impl Deref for World {
    type Target = MemoryServer;

    fn deref(&self) -> &MemoryServer {
        &self.server
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").finish_non_exhaustive()
    }
}
