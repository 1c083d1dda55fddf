//! The time of day, and time limits. Does the job of `clock.Clock` in `k8s.io/utils`.
//!
//! Pauses and durations need no clock of ours: they are tokio's, which a test can pause and advance.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// The two things that tokio's time does not cover.
pub trait Clock: Send + Sync {
    /// The time of day, for timestamps that are written into objects.
    fn now(&self) -> Timestamp;

    /// The moment at which to give up on a server that has `patience` to answer.
    fn deadline(&self, patience: Duration) -> Instant {
        instant_after(patience)
    }
}

/// The operating system's time of day.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// A time of day that moves with tokio's time, and so stands still while that is paused.
pub struct SimulatedClock {
    start: Timestamp,
    started: Instant,
}

impl SimulatedClock {
    pub fn starting_at(start: Timestamp) -> Self {
        Self { start, started: Instant::now() }
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> Timestamp {
        self.start.checked_add(self.started.elapsed()).unwrap_or(Timestamp::MAX)
    }
}

/// As good as no limit, and short enough for an `Instant` and for Go.
pub const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The moment `delay` from now. A delay that is too long for an `Instant` becomes a century.
pub fn instant_after(delay: Duration) -> Instant {
    Instant::now() + delay.min(CENTURY)
}
