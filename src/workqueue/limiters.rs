//! How long a failed key waits. Mirrors `util/workqueue/default_rate_limiters.go`.

use std::time::Duration;

use dashmap::DashMap;

use super::Key;
use crate::runtime::token_bucket::TokenBucket;

/// Decides the delay before a retry. It never sleeps itself.
pub trait RateLimiter<K>: Send + Sync + 'static {
    /// How long `key` should wait. Each call counts as one more failure.
    fn when(&self, key: &K) -> Duration;

    /// Clears `key`'s failures.
    fn forget(&self, key: &K);

    /// The failures of `key` since it was last forgotten.
    fn num_requeues(&self, key: &K) -> u32;
}

impl<K: 'static> RateLimiter<K> for Box<dyn RateLimiter<K>> {
    fn when(&self, key: &K) -> Duration {
        (**self).when(key)
    }

    fn forget(&self, key: &K) {
        (**self).forget(key);
    }

    fn num_requeues(&self, key: &K) -> u32 {
        (**self).num_requeues(key)
    }
}

/// What most controllers use: each key backs off from 5 ms to 1000 s, and all keys together get 10 retries a second
/// after a burst of 100.
pub fn default_controller_rate_limiter<K: Key>() -> impl RateLimiter<K> {
    MaxOf::new(Exponential::new(Duration::from_millis(5), Duration::from_secs(1000)), Bucket::new(10.0, 100))
}

/// Each key backs off from 1 ms to 1000 s, with no overall limit.
pub fn default_item_based_rate_limiter<K: Key>() -> impl RateLimiter<K> {
    Exponential::new(Duration::from_millis(1), Duration::from_secs(1000))
}

/// Failures per key. Keys are independent, so workers need not share one lock.
struct Failures<K>(DashMap<K, u32>);

impl<K: Key> Failures<K> {
    /// Counts one, and returns how many came before it.
    fn count(&self, key: &K) -> u32 {
        let mut failures = self.0.entry(key.clone()).or_default();
        let earlier = *failures;
        *failures = earlier.saturating_add(1);
        earlier
    }

    fn of(&self, key: &K) -> u32 {
        self.0.get(key).map_or(0, |failures| *failures)
    }
}

/// Doubles a key's delay with each failure, with no jitter.
pub struct Exponential<K> {
    base: Duration,
    max: Duration,
    failures: Failures<K>,
}

impl<K: Key> Exponential<K> {
    /// Delays of `base`, twice that, and so on, up to `max`.
    pub fn new(base: Duration, max: Duration) -> Self {
        Self { base, max, failures: Failures(DashMap::new()) }
    }
}

impl<K: Key> RateLimiter<K> for Exponential<K> {
    fn when(&self, key: &K) -> Duration {
        // After 128 doublings even a nanosecond has saturated.
        let doublings = self.failures.count(key).min(128);
        (0..doublings).fold(self.base, |delay, _| delay.saturating_mul(2)).min(self.max)
    }

    fn forget(&self, key: &K) {
        self.failures.0.remove(key);
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.failures.of(key)
    }
}

/// Retries a key quickly a few times, and slowly after that.
pub struct FastSlow<K> {
    fast: Duration,
    slow: Duration,
    fast_attempts: u32,
    failures: Failures<K>,
}

impl<K: Key> FastSlow<K> {
    /// A key's first `fast_attempts` delays are `fast`, and all later ones `slow`.
    pub fn new(fast: Duration, slow: Duration, fast_attempts: u32) -> Self {
        Self { fast, slow, fast_attempts, failures: Failures(DashMap::new()) }
    }
}

impl<K: Key> RateLimiter<K> for FastSlow<K> {
    fn when(&self, key: &K) -> Duration {
        if self.failures.count(key) < self.fast_attempts { self.fast } else { self.slow }
    }

    fn forget(&self, key: &K) {
        self.failures.0.remove(key);
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.failures.of(key)
    }
}

/// One token bucket for all keys, which protects the server when many keys fail at once.
///
/// Every call reserves a token, even one that does not exist yet, so callers line up behind each other.
/// It counts no failures, so on its own it never lets a controller reach its `MAX_RETRIES`.
pub struct Bucket(TokenBucket);

impl Bucket {
    /// A full bucket of `burst` tokens (at least one) that refills at `per_second` (at least one a day).
    pub fn new(per_second: f64, burst: u32) -> Self {
        Self(TokenBucket::new(per_second, burst))
    }
}

impl<K> RateLimiter<K> for Bucket {
    fn when(&self, _: &K) -> Duration {
        self.0.reserve()
    }

    fn forget(&self, _: &K) {}

    fn num_requeues(&self, _: &K) -> u32 {
        0
    }
}

/// The longer delay of two limiters. Both are charged every time. Nest it for more than two.
pub struct MaxOf<A, B>(A, B);

impl<A, B> MaxOf<A, B> {
    /// Combines two limiters.
    pub fn new(one: A, other: B) -> Self {
        Self(one, other)
    }
}

impl<K, A: RateLimiter<K>, B: RateLimiter<K>> RateLimiter<K> for MaxOf<A, B> {
    fn when(&self, key: &K) -> Duration {
        self.0.when(key).max(self.1.when(key))
    }

    fn forget(&self, key: &K) {
        self.0.forget(key);
        self.1.forget(key);
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.0.num_requeues(key).max(self.1.num_requeues(key))
    }
}

/// Caps the delays of another limiter.
pub struct WithMaxWait<L>(L, Duration);

impl<L> WithMaxWait<L> {
    /// `limiter`, but never more than `max`.
    pub fn new(limiter: L, max: Duration) -> Self {
        Self(limiter, max)
    }
}

impl<K, L: RateLimiter<K>> RateLimiter<K> for WithMaxWait<L> {
    fn when(&self, key: &K) -> Duration {
        self.0.when(key).min(self.1)
    }

    fn forget(&self, key: &K) {
        self.0.forget(key);
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.0.num_requeues(key)
    }
}

crate::runtime::opaque_debug!(Exponential<K>, FastSlow<K>, Bucket, MaxOf<A, B>, WithMaxWait<L>);

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const SECOND: Duration = Duration::from_secs(1);

    fn delays(limiter: &impl RateLimiter<&'static str>, key: &'static str, calls: usize) -> Vec<u128> {
        (0..calls).map(|_| limiter.when(&key).as_millis()).collect()
    }

    #[test]
    fn exponential_doubles_for_each_key_until_it_is_forgotten() {
        let limiter = Exponential::new(MS, SECOND);
        assert_eq!((delays(&limiter, "a", 5), limiter.num_requeues(&"a")), (vec![1, 2, 4, 8, 16], 5));
        assert_eq!(delays(&limiter, "b", 2), [1, 2]);
        limiter.forget(&"a");
        assert_eq!((limiter.num_requeues(&"a"), delays(&limiter, "a", 1)), (0, vec![1]));
    }

    #[test]
    fn exponential_overflows_to_its_maximum_and_keeps_counting() {
        let limiter = Exponential::new(MS, 1000 * SECOND);
        let all = delays(&limiter, "a", 1001);
        assert_eq!((all[5], all[1000], limiter.num_requeues(&"a")), (32, 1_000_000, 1001));
        let all = delays(&Exponential::new(60 * SECOND, 3_600_000 * SECOND), "a", 1001);
        assert_eq!((all[2], all[1000]), (240_000, 3_600_000_000));
    }

    #[tokio::test(start_paused = true)]
    async fn the_bucket_reserves_so_callers_line_up() {
        let bucket = Bucket::new(10.0, 100);
        let all = delays(&bucket, "a", 1100);
        assert_eq!((&all[..100], all[100], all[101], all[1099]), (&[0; 100][..], 100, 200, 100_000));
        bucket.forget(&"a");
        assert_eq!((bucket.num_requeues(&"a"), delays(&bucket, "b", 1)), (0, vec![100_100]));
        tokio::time::advance(100 * SECOND).await;
        assert_eq!(delays(&bucket, "c", 1), [200]);
    }

    #[test]
    fn fast_slow_turns_slow_after_its_attempts() {
        let limiter = FastSlow::new(5 * MS, 10 * SECOND, 3);
        assert_eq!((delays(&limiter, "a", 5), limiter.num_requeues(&"a")), (vec![5, 5, 5, 10_000, 10_000], 5));
        limiter.forget(&"a");
        assert_eq!(delays(&limiter, "a", 1), [5]);
    }

    #[test]
    fn max_of_charges_and_forgets_both() {
        let limiter = MaxOf::new(FastSlow::new(5 * MS, 3 * SECOND, 3), Exponential::new(MS, SECOND));
        assert_eq!(delays(&limiter, "a", 5), [5, 5, 5, 3000, 3000]);
        assert_eq!((limiter.num_requeues(&"a"), limiter.1.num_requeues(&"a")), (5, 5));
        limiter.forget(&"a");
        assert_eq!(limiter.num_requeues(&"a"), 0);
    }

    #[test]
    fn max_wait_caps_the_delay_and_passes_the_rest_through() {
        let limiter = WithMaxWait::new(FastSlow::new(5 * MS, 1000 * SECOND, 1), 500 * SECOND);
        assert_eq!((delays(&limiter, "a", 2), limiter.num_requeues(&"a")), (vec![5, 500_000], 2));
        limiter.forget(&"a");
        assert_eq!(limiter.num_requeues(&"a"), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn the_defaults_are_client_gos() {
        let limiter = default_controller_rate_limiter();
        let all = delays(&limiter, "a", 100);
        assert_eq!((&all[..3], all[17], all[18]), (&[5, 10, 20][..], 655_360, 1_000_000));
        assert_eq!(delays(&limiter, "b", 2), [100, 200]);

        let limiter = default_item_based_rate_limiter();
        assert_eq!(delays(&limiter, "a", 200)[199], 1_000_000);
        assert_eq!(delays(&limiter, "b", 2), [1, 2]);
    }
}
