//! Acquire the lease, renew it, release it. Mirrors `LeaderElector` in `tools/leaderelection/leaderelection.go`.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{ElectionObserver, LeaderElection, LeaseLock, config::JITTER, lease::Holder};
use crate::{
    client::Fence,
    runtime::{random::Random, signal::Signal, tasks::unless_cancelled},
};

/// The name of the task that runs the elector.
pub const ELECTION_TASK: &str = "leader election";
/// How long a release waits at most for a write that got no answer.
const LONGEST_RELEASE_DELAY: Duration = Duration::from_secs(5);

/// How this process stands. Waiting for it to change does the job of client-go's `OnStartedLeading`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The first attempt is not over yet.
    #[default]
    Undecided,
    Standby,
    Leader {
        since: Instant,
    },
}

pub struct Elector {
    pub config: LeaderElection,
    pub lock: LeaseLock,
    pub role: Arc<Signal<Role>>,
    /// Every write of the leader's controllers asks this whether the lease is still good.
    pub fence: Fence,
    pub random: Random,
    pub observer: Arc<dyn ElectionObserver>,
}

/// How one attempt to take or renew the lease ended.
enum Attempt {
    /// The lease is ours, and we may write until then.
    Won {
        deadline: Instant,
    },
    HeldBy(String),
    Failed,
}

impl Elector {
    /// Campaigns and leads until `stop`, then releases the lease. Fails if the lease is lost.
    ///
    /// A deposed leader does not campaign again, because its state may be stale. The process should end.
    pub async fn run(mut self, stop: CancellationToken) -> Result<(), String> {
        let lead = async {
            let deadline = self.acquire().await;
            self.start_leading(deadline);
            self.renew(deadline).await
        };
        let why_lost = unless_cancelled(&stop, lead).await;
        self.stop_leading();
        if let Some(why) = why_lost {
            return Err(why);
        }
        // The lease was not lost: we were asked to stop.
        self.release().await;
        Ok(())
    }

    /// Tries until the lease is ours. Returns the time until which we may write.
    async fn acquire(&mut self) -> Instant {
        let mut known_leader = String::new();
        loop {
            match self.try_acquire_or_renew().await {
                // An answer that took longer than the renew deadline is worth nothing.
                Attempt::Won { deadline } if Instant::now() < deadline => return deadline,
                Attempt::HeldBy(leader) if leader != known_leader => {
                    tracing::info!(lease = %self.config.lease, leader, "standing by");
                    known_leader = leader;
                }
                _ => {}
            }
            if self.role.get() == Role::Undecided {
                self.role.set(Role::Standby);
                self.observer.standing_by();
            }
            sleep(self.random.jitter(self.config.retry_period, JITTER)).await;
        }
    }

    fn start_leading(&self, deadline: Instant) {
        tracing::info!(lease = %self.config.lease, identity = self.config.identity, "became the leader");
        self.lock.record_event("became leader");
        self.fence.open_until(deadline);
        self.role.set(Role::Leader { since: Instant::now() });
        self.observer.started_leading();
    }

    /// Renews the lease once in each retry period. Returns only when it is lost, and says why.
    async fn renew(&mut self, mut deadline: Instant) -> String {
        let lease = self.config.lease.clone();
        let too_late = || format!("lost the lease {lease}: it was not renewed in time");
        // Each period counts from the start of an attempt. After a slow one, there is no time to rest.
        let mut attempt_began = deadline - self.config.renew_deadline;
        loop {
            let next_attempt = async {
                sleep_until(attempt_began + self.config.renewal_period()).await;
                attempt_began = Instant::now();
                self.try_acquire_or_renew().await
            };
            let attempt = tokio::select! {
                biased;
                () = sleep_until(deadline) => return too_late(),
                attempt = next_attempt => attempt,
            };
            match attempt {
                // A process that was frozen wakes up before its timer fires. The fence looks at the clock itself.
                Attempt::Won { .. } if !self.fence.is_open() => return too_late(),
                Attempt::Won { deadline: later } => {
                    deadline = later;
                    self.fence.open_until(deadline);
                }
                Attempt::HeldBy(leader) => return format!("lost the lease {lease} to {leader}"),
                Attempt::Failed => {}
            }
        }
    }

    async fn try_acquire_or_renew(&mut self) -> Attempt {
        let attempt = match self.lock.try_acquire_or_renew().await {
            Ok(Holder::Us { claimed_at }) => Attempt::Won { deadline: claimed_at + self.config.renew_deadline },
            Ok(Holder::Other(leader)) => Attempt::HeldBy(leader),
            // Another candidate was quicker.
            Err(error) if error.is_conflict() || error.is_already_exists() => Attempt::Failed,
            Err(error) => {
                self.observer.attempt_failed(&error);
                return Attempt::Failed;
            }
        };
        self.observer.attempt_answered();
        attempt
    }

    fn stop_leading(&self) {
        self.fence.close();
        if let Role::Leader { .. } = self.role.get() {
            self.lock.record_event("stopped leading");
            self.observer.stopped_leading();
        }
    }

    /// Frees the lease, so that a standby need not wait for it to run out.
    async fn release(&self) {
        // A write that got no answer may still land. Give it some time, so that it lands before the next leader acts.
        if let Some(unanswered) = self.fence.last_unanswered_write() {
            let gap = self.config.lease_duration.saturating_sub(self.config.renew_deadline);
            sleep_until(unanswered + gap.min(LONGEST_RELEASE_DELAY)).await;
        }
        match timeout(self.config.renew_deadline, self.lock.release()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.is_not_found() => {}
            Ok(Err(error)) => tracing::warn!(%error, "could not release the lease; it will run out"),
            Err(_) => tracing::warn!("could not release the lease in time; it will run out"),
        }
    }
}

/// However the elector ends, no write gets out afterwards.
impl Drop for Elector {
    fn drop(&mut self) {
        self.fence.close();
    }
}
