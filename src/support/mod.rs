//! Small parts that every layer uses. None of them knows anything of Kubernetes.

pub mod backoff;
pub mod env;
#[cfg(feature = "testing")]
pub mod freeze;
pub mod metrics;
pub mod repeats;
pub mod signal;
pub mod tasks;
pub mod token_bucket;
pub mod trace;

use std::time::Duration;

use tokio::time::Instant;

/// The moment `delay` from now. A delay too long for the clock becomes a century.
pub fn deadline_after(delay: Duration) -> Instant {
    Instant::now() + delay.min(Duration::from_secs(100 * 365 * 24 * 3600))
}
