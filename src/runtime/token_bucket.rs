//! A token bucket that *reserves*, as `golang.org/x/time/rate` does, built on governor.
//!
//! governor only answers "now or not now", and a refusal changes nothing, so all refused callers would get the same
//! wait and then race. To reserve, we show governor the future: set its clock to the moment of the next free token,
//! and take that token.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A clock that shows whatever it was set to.
#[derive(Clone, Debug, Default)]
struct Dial(Arc<Mutex<Duration>>);

impl Clock for Dial {
    type Instant = Duration;

    fn now(&self) -> Duration {
        *self.0.lock()
    }
}

/// Starts full, and refills continuously up to its burst.
#[derive(Debug)]
pub struct TokenBucket {
    created: Instant,
    /// Locked so that nobody else turns the dial between setting it and asking.
    limiter: Mutex<RateLimiter<NotKeyed, InMemoryState, Dial, NoOpMiddleware<Duration>>>,
}

impl TokenBucket {
    /// The rate is held between one token a day and one a nanosecond, and the burst between 1 and what refills in a
    /// decade, which keeps governor's arithmetic in range.
    pub fn new(per_second: f64, burst: u32) -> Self {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        let period = Duration::try_from_secs_f64(per_second.recip()).unwrap_or(DAY).clamp(Duration::from_nanos(1), DAY);
        let most = u32::try_from((DAY * 3650).as_nanos() / period.as_nanos()).unwrap_or(u32::MAX);
        let burst = NonZeroU32::new(burst.min(most)).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(period).expect("the period is not zero").allow_burst(burst);
        Self { created: Instant::now(), limiter: Mutex::new(RateLimiter::direct_with_clock(quota, Dial::default())) }
    }

    /// Takes the next free token, and says how long it is until that token exists.
    pub fn reserve(&self) -> Duration {
        let limiter = self.limiter.lock();
        let now = self.created.elapsed();
        let mut at = now;
        loop {
            *limiter.clock().0.lock() = at;
            match limiter.check() {
                Ok(()) => return at.saturating_sub(now),
                Err(refusal) => at = refusal.earliest_possible(),
            }
        }
    }

    /// Takes a token only if there is one now.
    pub fn try_take(&self) -> bool {
        let limiter = self.limiter.lock();
        *limiter.clock().0.lock() = self.created.elapsed();
        limiter.check().is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_idle_bucket_refills_to_its_burst_and_no_further() {
        let bucket = TokenBucket::new(10.0, 3);
        let drain = || (0..10).take_while(|_| bucket.try_take()).count();
        assert_eq!(drain(), 3);
        tokio::time::advance(Duration::from_millis(250)).await;
        assert_eq!(drain(), 2);
        tokio::time::advance(Duration::from_secs(3600)).await;
        assert_eq!(drain(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn absurd_settings_still_give_a_bucket() {
        for (rate, burst) in [(0.0, 0), (f64::NAN, 1), (-1.0, u32::MAX), (f64::INFINITY, u32::MAX)] {
            assert_eq!(TokenBucket::new(rate, burst).reserve(), Duration::ZERO);
        }
    }
}
