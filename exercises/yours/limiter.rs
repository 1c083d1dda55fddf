//! The exponential rate limiter. Chapter 6 explains it. In client-go it is `ItemExponentialFailureRateLimiter`, in
//! `util/workqueue/default_rate_limiters.go`.
//!
//! It only works out how long a key that failed should wait. It never waits itself.

use std::{collections::HashMap, time::Duration};

pub struct Exponential {
    /// The delay after the first failure.
    base: Duration,
    /// The longest delay.
    max: Duration,
    /// How often each key has failed.
    failures: HashMap<String, u32>,
}

impl Exponential {
    pub fn new(base: Duration, max: Duration) -> Self {
        Self { base, max, failures: HashMap::new() }
    }

    /// Counts one more failure of `key`, and returns its delay: `base`, then twice that, and so on, up to `max`.
    ///
    /// A key may fail hundreds of times. `saturating_pow` and `saturating_mul` do not overflow.
    pub fn when(&mut self, key: &str) -> Duration {
        todo!("when")
    }

    /// How often `key` has failed since it was last forgotten.
    pub fn num_requeues(&self, key: &str) -> u32 {
        todo!("num_requeues")
    }

    /// Clears the failures of `key`.
    pub fn forget(&mut self, key: &str) {
        todo!("forget")
    }
}
