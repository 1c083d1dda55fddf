//! Leader election that stops writes. Mirrors `tools/leaderelection/leaderelection.go`.
//!
//! Others wait a whole lease duration after they last saw a renewal. We may write only until one renew deadline after
//! we *began* our last successful renewal, which is earlier by any clock. The gap between the two is the time that a
//! request which is already on the wire has to land. No client can do anything about one that takes longer.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::lease::{Holder, Lock};
use crate::{
    Env, ObjectKey,
    client::{Client, Fence},
    events::{EventRecorder, EventSink},
    support::{
        env::Probe,
        metrics::{Gauge, Gauges, MetricSet, labels, register},
        repeats::{Repeats, log_limited},
        signal::Signal,
        tasks::unless,
        trace::Stage,
    },
};

pub(crate) const TASK: &str = "leader election";
/// A candidate pauses between one retry period and this many more.
const JITTER: f64 = 1.2;
/// How long a release waits at most for a write that got no answer.
const LONGEST_DOUBT: Duration = Duration::from_secs(5);
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

/// Which Lease to contend for. Processes that use client-go can contend for the same one.
#[derive(Clone, Debug)]
pub struct LeaderElection {
    lease: ObjectKey,
    identity: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
}

/// Timings that could let two processes lead at once, or none.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidElection(&'static str);

/// Where the election tells the rest of the process how it stands.
pub(super) struct Outcome {
    pub fence: Fence,
    pub since: Arc<Signal<Option<Instant>>>,
    /// Whether the first attempt is over.
    pub tried: Arc<Signal<bool>>,
}

impl LeaderElection {
    /// The Lease `namespace/name`, with Kubernetes' usual timings of 15 s, 10 s and 2 s.
    pub fn new(namespace: &str, name: &str) -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        Self {
            lease: ObjectKey::new(namespace, name),
            identity: String::new(),
            lease_duration,
            renew_deadline,
            retry_period,
        }
    }

    /// The name to hold the lease under. Two processes with the same one would both lead.
    /// The default is `$HOSTNAME`, which in a Pod is its name, and a random suffix.
    pub fn identity(self, identity: &str) -> Self {
        Self { identity: identity.to_owned(), ..self }
    }

    /// How long others wait for a silent leader, how long a leader goes on without renewing, and how often each tries.
    pub fn timing(
        self,
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, InvalidElection> {
        Err(InvalidElection(if retry_period.is_zero() {
            "the retry period must be above zero"
        } else if lease_duration > LONGEST_LEASE {
            "the lease duration must be at most 24 hours"
        } else if renew_deadline.as_secs_f64() <= JITTER * retry_period.as_secs_f64() {
            "the renew deadline must be more than 1.2 times the retry period"
        } else if lease_duration <= renew_deadline {
            "the lease duration must be longer than the renew deadline"
        } else {
            return Ok(Self { lease_duration, renew_deadline, retry_period, ..self });
        }))
    }

    /// Campaigns and leads until `stop`, then releases the lease. Fails if it is lost.
    pub(super) fn run(
        mut self,
        client: &Client,
        events: &EventSink,
        outcome: Outcome,
        stop: CancellationToken,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let env = client.env().clone();
        if self.identity.is_empty() {
            self.identity =
                format!("{}_{}", std::env::var("HOSTNAME").unwrap_or_else(|_| "kubeloop".into()), env.uuid());
        }
        // Renewals must not queue behind the controllers' requests, and one that hangs must leave time for another.
        let patience = (self.renew_deadline / 2).max(Duration::from_secs(1));
        let client = client.clone().with_qps(0.0, 0).with_timeout(patience).unrecorded();
        let standing = Arc::new(Standing(Mutex::new(Err("has not tried for the lease yet".into()))));
        env.add_probe(&standing);
        let mut elector = Elector {
            lock: Lock::new(&client, self.lease.clone(), self.identity.clone(), self.lease_duration),
            events: events.recorder(&client, "kubeloop"),
            leading: env
                .metrics()
                .get::<ElectionMetrics>()
                .0
                .get_or_create_owned(&labels(&[("name", self.lease.name())])),
            errors: Repeats::per_minute(2),
            config: self,
            env,
            outcome,
            standing,
        };
        async move {
            let lost = unless(&stop, elector.campaign()).await;
            elector.step_down();
            if let Some(lost) = lost {
                return Err(lost);
            }
            // A write that got no answer needs the same time to land as it would have if the lease ran out.
            if let Some(doubt) = elector.outcome.fence.last_doubt() {
                sleep_until(
                    doubt
                        + elector
                            .config
                            .lease_duration
                            .saturating_sub(elector.config.renew_deadline)
                            .min(LONGEST_DOUBT),
                )
                .await;
            }
            match timeout(elector.config.renew_deadline, elector.lock.release()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) if error.is_not_found() => {}
                Ok(Err(error)) => tracing::warn!(%error, "could not release the lease; it will run out"),
                Err(_) => tracing::warn!("could not release the lease in time; it will run out"),
            }
            Ok(())
        }
    }
}

struct Elector {
    config: LeaderElection,
    lock: Lock,
    env: Env,
    outcome: Outcome,
    events: EventRecorder,
    leading: Gauge,
    standing: Arc<Standing>,
    errors: Repeats,
}

impl Elector {
    /// Returns why the lease was lost. A deposed leader does not campaign again, because its state may be stale.
    async fn campaign(&mut self) -> String {
        let mut deadline = self.acquire().await;
        tracing::info!(lease = %self.config.lease, identity = self.config.identity, "became the leader");
        self.leading.set(1.0);
        self.announce("became leader");
        self.outcome.fence.open_until(deadline);
        self.outcome.since.set(Some(Instant::now()));
        self.outcome.tried.set(true);
        self.env.trace(Stage::Leading, "", "", "");
        loop {
            let renewed = tokio::select! {
                biased;
                () = sleep_until(deadline) => None,
                renewed = self.renew() => Some(renewed),
            };
            match renewed {
                // Asked again, because a process that was frozen wakes with the timer not yet fired.
                Some(Ok(next)) if self.outcome.fence.is_open() => deadline = next,
                Some(Err(other)) => return format!("lost the lease {} to {other}", self.config.lease),
                _ => return format!("lost the lease {}: it was not renewed in time", self.config.lease),
            }
            self.outcome.fence.open_until(deadline);
        }
    }

    async fn acquire(&mut self) -> Instant {
        let mut leader = String::new();
        loop {
            match self.attempt().await {
                Some(Ok(deadline)) if Instant::now() < deadline => return deadline,
                Some(Err(other)) if other != leader => {
                    tracing::info!(lease = %self.config.lease, leader = other, "standing by");
                    leader = other;
                }
                _ => {}
            }
            if !self.outcome.tried.update(|tried| std::mem::replace(tried, true)) {
                self.env.trace(Stage::Standby, "", "", "");
            }
            sleep(self.env.jitter(self.config.retry_period, JITTER)).await;
        }
    }

    async fn renew(&mut self) -> Result<Instant, String> {
        loop {
            sleep(self.config.retry_period).await;
            if let Some(answer) = self.attempt().await {
                return answer;
            }
        }
    }

    /// The time until which we may write, or else who leads. `None` if the attempt failed.
    async fn attempt(&mut self) -> Option<Result<Instant, String>> {
        let deadline = Instant::now() + self.config.renew_deadline;
        let (verdict, answer) = match self.lock.try_acquire_or_renew().await {
            Ok(Holder::Us) => (Ok(()), Some(Ok(deadline))),
            Ok(Holder::Other(other)) => (Ok(()), Some(Err(other))),
            // Another candidate was quicker.
            Err(error) if error.is_conflict() || error.is_already_exists() => (Ok(()), None),
            Err(error) => {
                log_limited!(self.errors, warn, %error, "cannot read or write the lease");
                (Err(error.to_string()), None)
            }
        };
        *self.standing.0.lock() = verdict;
        answer
    }

    fn step_down(&self) {
        self.outcome.fence.close();
        if self.leading.set(0.0) > 0.0 {
            self.announce("stopped leading");
        }
    }

    fn announce(&self, what: &str) {
        if let Some(lease) = self.lock.reference() {
            self.events.normal(&lease, "LeaderElection", format_args!("{} {what}", self.config.identity));
        }
    }
}

impl Drop for Elector {
    fn drop(&mut self) {
        self.outcome.fence.close();
    }
}

/// In a replay, this process leads from the point at which the recorded one did.
pub(super) async fn replay(
    env: Env,
    since: Arc<Signal<Option<Instant>>>,
    tried: Arc<Signal<bool>>,
) -> Result<(), String> {
    if let Some(schedule) = &env.schedule {
        if !schedule.leading().wait_for(|leading| *leading).await {
            tried.set(true);
            schedule.leading().wait_until(|leading| *leading == Some(true)).await;
        }
        since.set(Some(Instant::now()));
        tried.set(true);
    }
    Ok(())
}

/// A standby is ready. One that cannot even read the Lease could never take over, and is not.
struct Standing(Mutex<Result<(), String>>);

impl Probe for Standing {
    fn readiness(&self) -> Option<(String, Result<(), String>)> {
        Some((TASK.into(), self.0.lock().clone()))
    }
}

struct ElectionMetrics(Gauges);

impl MetricSet for ElectionMetrics {
    fn register(to: &mut Registry) -> Self {
        Self(register(to, "leader_election_master_status", "1 while this process leads", Gauges::default()))
    }
}
