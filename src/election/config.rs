//! Which Lease to contend for, and how patiently. Mirrors `LeaderElectionConfig`.

use std::time::Duration;

use crate::ObjectKey;

/// A candidate pauses for one retry period, and up to this many more. client-go's `JitterFactor`.
pub(super) const JITTER: f64 = 1.2;
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

/// Which Lease to contend for. Processes that use client-go can contend for the same one.
///
/// It needs `get`, `create` and `patch` on the Lease. client-go needs `update` in place of `patch`.
#[derive(Clone, Debug)]
pub struct LeaderElection {
    pub(crate) lease: ObjectKey,
    pub(crate) identity: String,
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

/// Timings that could let two processes lead at once, or none.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidElection(&'static str);

impl LeaderElection {
    /// The Lease `namespace/name`, with Kubernetes' usual timings of 15 s, 10 s and 2 s.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            lease: ObjectKey::new(namespace, name),
            identity: String::new(),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }

    /// The name to hold the lease under. Two processes with the same one would both lead.
    /// The default is `$HOSTNAME`, which in a Pod is its name, and a random suffix.
    pub fn identity(self, identity: &str) -> Self {
        Self { identity: identity.to_owned(), ..self }
    }

    /// How long others wait for a silent leader, how long a leader goes on without renewing, and how often each tries.
    /// A leader tries at least three times in each `renew_deadline`.
    pub fn timing(
        self,
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, InvalidElection> {
        if retry_period.is_zero() {
            return Err(InvalidElection("the retry period must be above zero"));
        }
        if lease_duration > LONGEST_LEASE {
            return Err(InvalidElection("the lease duration must be at most 24 hours"));
        }
        if renew_deadline.as_secs_f64() <= JITTER * retry_period.as_secs_f64() {
            return Err(InvalidElection("the renew deadline must be more than 1.2 times the retry period"));
        }
        if lease_duration <= renew_deadline {
            return Err(InvalidElection("the lease duration must be longer than the renew deadline"));
        }
        Ok(Self { lease_duration, renew_deadline, retry_period, ..self })
    }

    /// A renewal that fails or hangs must leave time for another before the deadline.
    pub(crate) fn renewal_period(&self) -> Duration {
        self.retry_period.min(self.renew_deadline / 3)
    }
}
