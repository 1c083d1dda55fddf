//! Keeps all calls to the cloud, of all workers together, within the project's quota.

use std::time::Duration;

use kubeloop::workqueue::{Bucket, RateLimiter};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

const CALLS_PER_SECOND: f64 = 20.0;
const BURST: u32 = 100;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Compute Engine counts its rate quotas by the minute.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Throttle {
    calls: Bucket,
    pause: Mutex<Pause>,
}

/// A time in which nobody calls, because the cloud has said that we call too often.
struct Pause {
    until: Instant,
    next_length: Duration,
}

impl Throttle {
    pub fn new() -> Self {
        let pause = Pause { until: Instant::now(), next_length: FIRST_PAUSE };
        Self { calls: Bucket::new(CALLS_PER_SECOND, BURST), pause: Mutex::new(pause) }
    }

    pub async fn wait_for_turn(&self) {
        let wait = self.calls.when(&());
        if !wait.is_zero() {
            sleep(wait).await;
        }
        loop {
            let until = self.pause.lock().until;
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    /// Notes whether the cloud refused a call for its rate.
    pub fn note_answer(&self, is_rate_limited: bool) {
        let (mut pause, now) = (self.pause.lock(), Instant::now());
        // The calls that were under way when the pause began say nothing new.
        if now < pause.until {
            return;
        }
        if is_rate_limited {
            pause.until = now + pause.next_length;
            pause.next_length = LONGEST_PAUSE.min(pause.next_length * 2);
        } else {
            pause.next_length = FIRST_PAUSE;
        }
    }
}
