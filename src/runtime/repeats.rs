//! Keeps an error that repeats from flooding the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(60);

/// Lets a fixed number of log lines through per minute, and counts the rest.
#[derive(Debug)]
pub struct Repeats {
    per_minute: u64,
    /// When the current minute began, the lines let through in it, and those held back since the last one.
    state: Mutex<(Option<Instant>, u64, u64)>,
}

impl Repeats {
    pub fn per_minute(per_minute: u64) -> Self {
        Self { per_minute, state: Mutex::default() }
    }

    /// If this line may be logged, how many were held back before it.
    pub fn admit(&self) -> Option<u64> {
        let (began, logged, held_back) = &mut *self.state.lock();
        if began.is_none_or(|began| began.elapsed() >= WINDOW) {
            (*began, *logged) = (Some(Instant::now()), 0);
        }
        if *logged == self.per_minute {
            *held_back += 1;
            return None;
        }
        *logged += 1;
        Some(std::mem::take(held_back))
    }
}

/// Logs at `$level` while `$repeats` admits it, and at debug level after that.
macro_rules! log_limited {
    ($repeats:expr, $level:ident, $($line:tt)+) => {
        match $repeats.admit() {
            Some(0) => tracing::$level!($($line)+),
            Some(suppressed) => tracing::$level!(suppressed, $($line)+),
            None => tracing::debug!($($line)+),
        }
    };
}
pub(crate) use log_limited;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn lines_past_the_allowance_are_counted_into_the_next_one() {
        let repeats = Repeats::per_minute(2);
        assert_eq!([(); 5].map(|()| repeats.admit()), [Some(0), Some(0), None, None, None]);
        tokio::time::advance(WINDOW).await;
        assert_eq!([(); 2].map(|()| repeats.admit()), [Some(3), Some(0)]);
    }
}
