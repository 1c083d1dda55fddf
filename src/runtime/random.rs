//! Chance, from one source that can be seeded, so that a test can repeat a run exactly.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;

/// A source of random numbers. Clones draw from the same one. The default is unpredictable.
#[derive(Clone, Debug, Default)]
pub struct Random {
    generator: Arc<Mutex<fastrand::Rng>>,
    forks: Arc<AtomicU64>,
}

impl Random {
    pub fn with_seed(seed: u64) -> Self {
        Self { generator: Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))), forks: Arc::default() }
    }

    /// A seed for another source. It is small enough for any reader of JSON.
    pub fn new_seed(&self) -> u64 {
        self.generator.lock().u64(..1 << 53)
    }

    /// Another source, whose draws leave this one as it is. No two forks are alike.
    pub fn fork(&self) -> Self {
        Self::with_seed(!self.generator.lock().get_seed() ^ self.forks.fetch_add(1, Ordering::Relaxed))
    }

    /// A number from 0 up to, but short of, `bound`. 0 if that is 0.
    pub fn below(&self, bound: usize) -> usize {
        self.generator.lock().usize(..bound.max(1))
    }

    /// A duration from `base` up to, but short of, `base + factor × base`. Mirrors `wait.Jitter`.
    pub fn jitter(&self, base: Duration, factor: f64) -> Duration {
        let extra = base.as_secs_f64() * factor * self.generator.lock().f64();
        base.saturating_add(Duration::try_from_secs_f64(extra).unwrap_or_default())
    }

    /// A version 4 UUID. It is unique, but not secret.
    pub fn uuid(&self) -> String {
        let hex = format!("{:032x}", self.generator.lock().u128(..));
        format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }
}
