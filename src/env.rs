//! What a process takes from its surroundings, and where it reports to.
//!
//! client-go reaches for globals here. A [`Client`](crate::client::Client) carries an [`Env`] instead, which lets a test
//! run hours in milliseconds, repeatably, beside other tests in the same process.
//!
//! Only the code that puts parts together opens an `Env`. The parts themselves are handed the piece that they use.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::timeout_at;

use crate::{
    runtime::{
        clock::{Clock, SimulatedClock, SystemClock},
        random::Random,
    },
    telemetry::{metrics::Metrics, probe::Probes, trace::Tracer},
};

/// The wall clock, the source of jitter and the metrics of one process. Cheap to clone.
///
/// Durations are always tokio's. Wall time is only for timestamps that are written into objects.
#[derive(Clone)]
pub struct Env {
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) random: Random,
    pub(crate) probes: Probes,
    pub(crate) tracer: Tracer,
    metrics: Metrics,
}

impl Env {
    /// The system's clock and unpredictable jitter.
    pub fn new() -> Self {
        Self {
            clock: Arc::new(SystemClock),
            random: Random::default(),
            probes: Probes::default(),
            tracer: Tracer::default(),
            metrics: Metrics::default(),
        }
    }

    /// A wall clock that reads `start` now and then follows tokio's clock, and jitter drawn from `seed`.
    pub fn simulated(start: Timestamp, seed: u64) -> Self {
        Self { clock: Arc::new(SimulatedClock::starting_at(start)), random: Random::with_seed(seed), ..Self::new() }
    }

    /// The wall time.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// The wall time in the form that `lastTransitionTime` and its like take.
    pub fn timestamp(&self) -> String {
        format!("{:.0}", self.now())
    }

    /// A random duration from `base` up to, but short of, `base + factor × base`. Jitter only ever lengthens.
    pub fn jitter(&self, base: Duration, factor: f64) -> Duration {
        self.random.jitter(base, factor)
    }

    /// A random version 4 UUID. It is unique, but not secret.
    pub fn uuid(&self) -> String {
        self.random.uuid()
    }

    /// Waits for `call`, but gives up and returns `None` after `patience`.
    ///
    /// Use it in place of tokio's `timeout` around a call that goes through the client. A replay then gives up on that
    /// call exactly where the recorded run did.
    pub async fn timeout<T>(&self, patience: Duration, call: impl Future<Output = T>) -> Option<T> {
        timeout_at(self.clock.deadline(patience), call).await.ok()
    }

    /// Where to add metrics of your own.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn render_metrics(&self) -> String {
        self.metrics.render(|| {
            for probe in self.probes.all() {
                probe.take_readings(&self.metrics);
            }
        })
    }
}

impl Default for Env {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").field("now", &self.now()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_simulated_wall_clock_follows_tokios() {
        let env = Env::simulated(Timestamp::UNIX_EPOCH, 1);
        tokio::time::advance(Duration::from_millis(90_500)).await;
        assert_eq!(env.timestamp(), "1970-01-01T00:01:30Z");
    }

    #[tokio::test]
    async fn jitter_only_lengthens_and_repeats_with_the_seed() {
        let draw = |seed| {
            let env = Env::simulated(Timestamp::UNIX_EPOCH, seed);
            (0..1000).map(|_| env.jitter(Duration::from_secs(1), 0.5).as_millis()).collect::<Vec<_>>()
        };
        let (least, most) = (*draw(1).iter().min().unwrap(), *draw(1).iter().max().unwrap());
        assert!((1000..1010).contains(&least) && (1490..1500).contains(&most), "{least} to {most}");
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
        assert_eq!(Env::new().jitter(Duration::from_secs(1), 0.0), Duration::from_secs(1));
    }
}
