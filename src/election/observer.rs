//! How something outside follows an election. Does the job of `leaderMetricsAdapter` and `HealthzAdaptor`.
//!
//! The elector tells its observer what happens and never asks it anything, so a reader can skip every call to one.

use crate::client::Error;

pub trait ElectionObserver: Send + Sync {
    /// An attempt to take or renew the lease got an answer, whoever won.
    fn attempt_answered(&self) {}

    /// An attempt could not read or write the Lease.
    fn attempt_failed(&self, _error: &Error) {}

    /// The first attempt did not win the lease.
    fn standing_by(&self) {}

    fn started_leading(&self) {}

    fn stopped_leading(&self) {}
}

/// Nobody is watching.
impl ElectionObserver for () {}
