//! Read, change, write, and start over if someone else was quicker. Mirrors `util/retry/util.go`.

use std::time::Duration;

use super::{Client, Error};
use crate::runtime::backoff::Backoff;

/// How patient [`retry_on_conflict`] is. Each pause is up to a tenth longer than stated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConflictRetry {
    /// Five attempts, 10 ms apart. client-go's `DefaultRetry`.
    #[default]
    Quick,
    /// Four attempts, after pauses of 10, 50 and 250 ms. client-go's `DefaultBackoff`.
    Backoff,
}

/// Runs `attempt` until it ends in anything but a conflict, or the attempts run out.
///
/// `attempt` must read the object anew each time. A controller does not need this: it returns the conflict, and
/// its queue retries.
pub async fn retry_on_conflict<T, F: Future<Output = Result<T, Error>>>(
    client: &Client,
    patience: ConflictRetry,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error> {
    let (attempts, factor) = match patience {
        ConflictRetry::Quick => (5, 1),
        ConflictRetry::Backoff => (4, 5),
    };
    let mut backoff = Backoff::new(Duration::from_millis(10), factor, Duration::MAX, 0.1);
    for _ in 1..attempts {
        match attempt().await {
            Err(error) if error.is_conflict() => tokio::time::sleep(backoff.step(&client.env().random)).await,
            outcome => return outcome,
        }
    }
    attempt().await
}
