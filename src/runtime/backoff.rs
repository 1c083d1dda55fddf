//! Growing pauses between attempts. Mirrors apimachinery's `pkg/util/wait/backoff.go`.

use std::time::Duration;

use tokio::time::Instant;

use super::random::Random;

/// A sequence of pauses, each `factor` times the last, up to a cap.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    factor: u32,
    cap: Duration,
    jitter: f64,
    reset_every: Duration,
    next: Duration,
    last_reset: Instant,
}

impl Backoff {
    /// `jitter` lengthens each pause by up to that share of it, even past the cap.
    pub fn new(first: Duration, factor: u32, cap: Duration, jitter: f64) -> Self {
        Self { first, factor, cap, jitter, reset_every: Duration::MAX, next: first, last_reset: Instant::now() }
    }

    /// Starts over when a step is asked for more than `interval` after the sequence last started.
    pub fn reset_every(self, interval: Duration) -> Self {
        Self { reset_every: interval, ..self }
    }

    pub fn step(&mut self, random: &Random) -> Duration {
        if self.last_reset.elapsed() > self.reset_every {
            (self.next, self.last_reset) = (self.first, Instant::now());
        }
        let pause = self.next;
        self.next = pause.saturating_mul(self.factor).min(self.cap);
        random.jitter(pause, self.jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_to_the_cap_and_start_over_by_the_clock_alone() {
        let (random, mut backoff) =
            (Random::default(), Backoff::new(SECOND, 2, 5 * SECOND, 0.0).reset_every(60 * SECOND));
        assert_eq!([(); 5].map(|()| backoff.step(&random).as_secs()), [1, 2, 4, 5, 5]);
        tokio::time::advance(60 * SECOND).await;
        assert_eq!(backoff.step(&random), 5 * SECOND);
        tokio::time::advance(SECOND).await;
        assert_eq!([(); 2].map(|()| backoff.step(&random).as_secs()), [1, 2]);
    }

    #[tokio::test]
    async fn jitter_may_pass_the_cap_and_does_not_compound() {
        let (random, mut backoff) = (Random::default(), Backoff::new(SECOND, 2, SECOND, 1.0));
        let pauses: Vec<_> = (0..100).map(|_| backoff.step(&random)).collect();
        assert!(pauses.iter().all(|pause| (SECOND..=2 * SECOND).contains(pause)));
        assert!(pauses.iter().any(|&pause| pause > SECOND));
    }
}
