//! What a user brings to a simulation.

use std::{
    fmt,
    ops::Deref,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::{TaskFailure, manager::Manager, server::MemoryServer};

/// The controllers under test, the life of the cluster around them, and what must hold. One is made for each seed.
///
/// A panic in any method fails the run, so `assert!` is as good as `Err` everywhere but in `converged`.
pub trait Scenario: Send + Sized + 'static {
    /// Fills the cluster before any controller starts.
    fn new(world: &World) -> Self;

    /// Adds the controllers. Called for each start of a process.
    fn manager(&mut self, manager: Manager) -> Manager;

    /// Makes one random change to the cluster. Called between requests, and in the middle of them.
    ///
    /// Let its first random choice be that of the object. The simulation often repeats that one choice, since most
    /// bugs need two changes to the same object.
    fn churn(&mut self, world: &World);

    /// What must hold at every moment. Checked after each change by `churn` and each write by a controller.
    fn invariant(&mut self, _world: &World) -> Result<(), String> {
        Ok(())
    }

    /// A last change, once the faults have stopped. For example, use up a pool to show that none of it has leaked.
    fn calm(&mut self, world: &World) {
        world.needs_no_last_change.store(true, Relaxed);
    }

    /// What must hold whenever things have been calm for a while. If you have a [`calm`](Self::calm), that is only
    /// after it. An error means "not yet" until the time to settle is over.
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
    /// The source of the next choice, and that of all after it.
    random: Mutex<(Option<Rng>, Rng)>,
    pub(super) needs_no_last_change: AtomicBool,
}

/// The chance for one change: for its first choice, and for the others.
#[derive(Clone, Copy, Debug)]
pub struct Dice(u64, u64);

impl Dice {
    pub fn roll(random: &mut Rng) -> Self {
        Self(random.u64(..), random.u64(..))
    }

    /// Another change, with the same first choice.
    pub fn again(self, random: &mut Rng) -> Self {
        Self(self.0, random.u64(..))
    }

    pub fn next(self, random: &mut Rng) -> Self {
        if random.u8(..3) == 0 { self.again(random) } else { Self::roll(random) }
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let random = Mutex::new((None, Rng::with_seed(seed).fork()));
        Self { server: MemoryServer::new(), random, needs_no_last_change: AtomicBool::new(false) }
    }

    pub(super) fn load(&self, Dice(first, others): Dice) {
        *self.random.lock() = (Some(Rng::with_seed(first)), Rng::with_seed(others));
    }

    fn draw<T>(&self, choose: impl FnOnce(&mut Rng) -> T) -> T {
        let (first, others) = &mut *self.random.lock();
        choose(first.take().as_mut().unwrap_or(others))
    }

    /// A number from 0 up to, but short of, `bound`.
    ///
    /// # Panics
    /// If `bound` is 0.
    pub fn below(&self, bound: usize) -> usize {
        // By way of u64, so that a seed means the same on every platform.
        usize::try_from(self.draw(|random| random.u64(..bound as u64))).unwrap_or_default()
    }

    /// True with this probability.
    pub fn chance(&self, probability: f64) -> bool {
        self.draw(Rng::f64) < probability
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
