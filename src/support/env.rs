//! What the framework takes from its surroundings, and what it reports to them.
//!
//! client-go reaches for globals here. Passing one [`Env`] around instead lets a test run hours in milliseconds,
//! repeatably, beside other tests in the same process.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    metrics::Metrics,
    trace::{Observer, Schedule, Stage, Step},
};

/// The wall clock, the source of jitter and the metrics of one process. Cheap to clone.
///
/// Durations are always tokio's. Wall time is only for timestamps that are written into objects.
#[derive(Clone, Default)]
pub struct Env {
    /// The wall time at a given instant, if the wall clock follows tokio's.
    epoch: Option<(Timestamp, Instant)>,
    shared: Arc<Shared>,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) schedule: Option<Arc<dyn Schedule>>,
}

#[derive(Default)]
struct Shared {
    random: Mutex<fastrand::Rng>,
    metrics: Metrics,
    probes: Mutex<Vec<Weak<dyn Probe>>>,
}

/// A running part that `/readyz`, `/metrics` and `/debug` can ask about itself.
pub(crate) trait Probe: Send + Sync {
    /// Its name, and why it cannot do its job, if it has a bearing on readiness.
    fn readiness(&self) -> Option<(String, Result<(), String>)> {
        None
    }

    /// Brings its gauges up to date.
    fn refresh_metrics(&self) {}

    /// The section of `/debug` that it belongs in, and its state.
    fn debug(&self) -> Option<(&'static str, Value)> {
        None
    }

    /// Whether it has work that is not done yet.
    fn is_busy(&self) -> bool {
        false
    }
}

impl Env {
    /// The system's clock and unpredictable jitter.
    pub fn new() -> Self {
        Self::default()
    }

    /// A wall clock that reads `start` now and then follows tokio's clock, and jitter drawn from `seed`.
    pub fn simulated(start: Timestamp, seed: u64) -> Self {
        let shared = Shared { random: Mutex::new(fastrand::Rng::with_seed(seed)), ..Shared::default() };
        Self { epoch: Some((start, Instant::now())), shared: Arc::new(shared), ..Self::default() }
    }

    /// The wall time.
    pub fn now(&self) -> Timestamp {
        match self.epoch {
            Some((start, at)) => start.checked_add(at.elapsed()).unwrap_or(Timestamp::MAX),
            None => Timestamp::now(),
        }
    }

    /// The wall time in the form that `lastTransitionTime` and its like take.
    pub fn timestamp(&self) -> String {
        format!("{:.0}", self.now())
    }

    /// A random duration from `base` up to, but short of, `base + factor × base`. Jitter only ever lengthens.
    pub fn jitter(&self, base: Duration, factor: f64) -> Duration {
        let extra = base.as_secs_f64() * factor * self.shared.random.lock().f64();
        base.saturating_add(Duration::try_from_secs_f64(extra).unwrap_or_default())
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn render_metrics(&self) -> String {
        self.metrics().render(&self.probes())
    }

    /// A random version 4 UUID. It is unique, but not secret.
    pub fn uuid(&self) -> String {
        let hex = format!("{:032x}", self.shared.random.lock().u128(..));
        format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.shared.metrics
    }

    /// Lists `probe` for as long as it lives.
    pub(crate) fn add_probe(&self, probe: &Arc<impl Probe + 'static>) {
        let mut probes = self.shared.probes.lock();
        probes.retain(|probe| probe.strong_count() > 0);
        probes.push(Arc::downgrade(probe) as _);
    }

    pub(crate) fn probes(&self) -> Vec<Arc<dyn Probe>> {
        self.shared.probes.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Reports a step of the machinery. Costs one branch if nobody listens.
    pub(crate) fn trace(&self, stage: Stage, source: &str, key: impl fmt::Display, detail: impl fmt::Display) {
        if let Some(observer) = self.observer.as_ref().filter(|observer| observer.wants(stage)) {
            observer.observe(Step {
                stage,
                source: source.to_owned(),
                key: key.to_string(),
                detail: detail.to_string(),
            });
        }
    }

    /// Whether it is worth building the text that says why a key was queued.
    pub(crate) fn explains(&self) -> bool {
        self.observer.as_ref().is_some_and(|observer| observer.wants(Stage::Queued))
            || tracing::enabled!(tracing::Level::DEBUG)
    }

    /// In a replay the recording says when a request timed out, so local deadlines must not.
    pub(crate) fn is_replay(&self) -> bool {
        self.schedule.is_some()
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
