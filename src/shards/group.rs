//! The election's own Lease, which all replicas with the same number of shards hold together.
//!
//! To a replica that is not sharded, of any release, they look like one leader. So it stands by, and they do the same
//! for it. Nobody releases this Lease, since no member can know that it is the last.

use std::num::NonZeroU8;

use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::health::ShardHealth;
use crate::{
    assembly::Candidate,
    client::{Error, Fence, Patch},
    election::{Holder, LeaseLock},
};

const PREFIX: &str = "kubeloop-shards/";

pub struct GroupLease<'a> {
    candidate: &'a Candidate,
    health: &'a ShardHealth,
    identity: String,
    lock: LeaseLock,
}

impl<'a> GroupLease<'a> {
    pub fn new(candidate: &'a Candidate, count: NonZeroU8, health: &'a ShardHealth) -> Self {
        // Rivals wait for the duration that the Lease states, so every member must count on the same.
        let identity = format!("{PREFIX}{count}/{}ms", candidate.config.lease_duration.as_millis());
        let lock = candidate.lock_as(&identity, candidate.config.lease.clone());
        Self { candidate, health, identity, lock }
    }

    /// Waits until the group has the Lease. Returns the time until which this member may count on that.
    pub async fn join(&mut self) -> Instant {
        loop {
            if let Some(Holder::Us { claimed_at }) = self.attempt().await
                && claimed_at.elapsed() < self.candidate.config.renew_deadline
            {
                return claimed_at + self.candidate.config.renew_deadline;
            }
            sleep(self.candidate.env().jitter(self.candidate.config.retry_period, 1.0)).await;
        }
    }

    /// Keeps `fence` open. Returns only when the Lease is lost, and says why.
    pub async fn stay(&mut self, fence: &Fence, mut deadline: Instant) -> String {
        let config = &self.candidate.config;
        let mut attempt_began = deadline - config.renew_deadline;
        loop {
            let next_attempt = async {
                sleep_until(attempt_began + config.renewal_period()).await;
                attempt_began = Instant::now();
                self.attempt().await
            };
            match timeout_at(deadline, next_attempt).await {
                Ok(Some(Holder::Other(other))) => return format!("lost the lease {} to {other}", config.lease),
                Ok(Some(Holder::Us { claimed_at })) if fence.is_open() => {
                    deadline = claimed_at + config.renew_deadline;
                    fence.open_until(deadline);
                }
                Ok(None) if fence.is_open() => {}
                _ => return format!("lost the lease {}: it was not renewed in time", config.lease),
            }
        }
    }

    async fn attempt(&mut self) -> Option<Holder> {
        let claimed_at = Instant::now();
        let outcome = match self.renew().await {
            Ok(()) => Ok(Holder::Us { claimed_at }),
            // It got no answer, so it may well work again. The longer way might not end before the deadline.
            Err(error) if error.status().is_none_or(|status| status.code == 504) => Err(error),
            // The longer way may only read, and so would not show that this member can never hold the Lease.
            Err(error) if error.is_forbidden() => Err(error),
            Err(_) => self.lock.try_acquire_or_renew().await,
        };
        self.health.note_outcome(self.lock.key.name(), outcome.as_ref().err());
        let holder = outcome.ok()?;
        self.health.set_waiting(match &holder {
            Holder::Us { .. } => None,
            Holder::Other(other) => Some(self.why_we_wait(other)),
        });
        Some(holder)
    }

    /// It asks only that the Lease is still the group's. With a version check, the members would trip each other up.
    async fn renew(&self) -> Result<(), Error> {
        let patch = Patch::json(json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "add", "path": "/spec/renewTime", "value": format!("{:.6}", self.candidate.env().now())},
        ]));
        self.lock.api.patch(&self.lock.key, &patch).await.map(drop)
    }

    fn why_we_wait(&self, holder: &str) -> String {
        let describe = |identity: &str| {
            let (count, duration) = identity.strip_prefix(PREFIX)?.split_once('/')?;
            Some(format!("{count} shards and a lease duration of {duration}"))
        };
        let lease = &self.lock.key;
        match describe(holder).zip(describe(&self.identity)) {
            Some((theirs, ours)) => format!("replicas with {theirs} hold the lease {lease}, and this one has {ours}"),
            None => format!("{holder} holds the lease {lease}, and is not sharded"),
        }
    }
}
