//! Who holds what, for `/readyz` and the metrics.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{holdings::Holdings, survey::Survey};
use crate::{
    client::Error,
    runtime::{
        repeats::{Repeats, log_limited},
        signal::Signal,
    },
    telemetry::{
        metrics::{Metrics, float},
        probe::{Check, Probe},
        trace::Hold,
    },
};

/// The name of its line in `/readyz`. While all is well, the holders follow it.
pub const SHARDS_CHECK: &str = "shards";

/// A replica that waits for others to go is ready, or a rolling update would never end them. One that cannot use the
/// Leases is not.
pub struct ShardHealth {
    holdings: Arc<Holdings>,
    survey: Arc<Signal<Survey>>,
    /// Why this replica may not work at all.
    waiting: Mutex<Option<String>>,
    /// By the name of the Lease.
    problems: Mutex<BTreeMap<String, String>>,
    logged: Repeats,
}

impl ShardHealth {
    pub fn new(lease: &str, holdings: Arc<Holdings>, survey: Arc<Signal<Survey>>) -> Self {
        let problems = Mutex::new([(lease.to_owned(), "has not tried for the lease yet".to_owned())].into());
        Self { holdings, survey, waiting: Mutex::default(), problems, logged: Repeats::per_minute(2) }
    }

    pub fn note_outcome(&self, lease: &str, error: Option<&Error>) {
        // Losing a race is no problem.
        match error.filter(|error| !error.is_conflict() && !error.is_already_exists()) {
            Some(error) => {
                log_limited!(self.logged, warn, %error, "cannot read or write the leases");
                self.problems.lock().insert(lease.to_owned(), error.to_string());
            }
            None => _ = self.problems.lock().remove(lease),
        }
    }

    pub fn set_waiting(&self, reason: Option<String>) {
        let mut waiting = self.waiting.lock();
        if let Some(reason) = reason.as_ref().filter(|_| *waiting != reason) {
            tracing::warn!(reason, "waiting");
        }
        *waiting = reason;
    }

    fn held(&self) -> impl Iterator<Item = u8> {
        (0..self.holdings.count.get()).filter(|&shard| self.holdings.hold_on(shard) != Hold::Gone)
    }

    /// `this replica holds 0, 1; b holds 2; nobody holds 3`.
    fn who_holds_what(&self) -> String {
        let mut shards = BTreeMap::<String, Vec<String>>::new();
        let own = Vec::from_iter(self.held());
        self.survey.read(|survey| {
            for (holder, shard) in survey.holders().into_iter().zip(0..=u8::MAX).filter(|(_, it)| !own.contains(it)) {
                shards.entry(holder.unwrap_or("nobody").to_owned()).or_default().push(shard.to_string());
            }
        });
        let own = Vec::from_iter(own.iter().map(u8::to_string)).join(", ");
        let own = format!("this replica holds {}", if own.is_empty() { "none" } else { &own });
        let others = shards.iter().map(|(holder, shards)| format!("{holder} holds {}", shards.join(", ")));
        Vec::from_iter([own].into_iter().chain(others)).join("; ")
    }
}

impl Probe for ShardHealth {
    fn readiness(&self) -> Option<Check> {
        let verdict = self.problems.lock().values().next().cloned().map_or(Ok(()), Err);
        let waiting = self.waiting.lock().as_ref().map(|reason| format!("waiting: {reason}"));
        let is_at_work = verdict.is_ok() && waiting.is_none();
        let name = if is_at_work { format!("{SHARDS_CHECK} ({})", self.who_holds_what()) } else { SHARDS_CHECK.into() };
        Some(Check { name, verdict, remark: waiting })
    }

    fn take_readings(&self, metrics: &Metrics) {
        let (is_waiting, members) = (self.waiting.lock().is_some(), self.survey.read(|survey| survey.members().len()));
        let read = |series, help, value| metrics.add_reading(series, help, &[], value);
        read("kubeloop_shards", "Shards that the keys are split into", self.holdings.count.get().into());
        read("kubeloop_shard_replicas", "Replicas that share the shards", float(members));
        read("kubeloop_shards_waiting", "1 while replicas with other settings are at work", is_waiting.into());
        for shard in self.held() {
            let labels = [("shard", &*shard.to_string())];
            metrics.add_reading("kubeloop_shard_held", "1 for each shard that this replica holds", &labels, 1.0);
        }
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use std::{future::pending, num::NonZeroU8, time::Duration};

    use serde_json::json;
    use tokio::time::{Instant, sleep};

    use crate::{
        prelude::*,
        testing::{Fault, Faulty, MemoryServer},
    };

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_lost_the_group_in_an_outage_is_ready_once_it_can_read_the_lease() {
        let (server, leases) = (MemoryServer::new(), Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"));
        let held_by_another = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
        server.create(&leases, json!({"metadata": {"name": "lock-leader"}, "spec": held_by_another}));
        let wire = Faulty::new(server.clone());
        let client = Client::from_transport(wire.clone());
        let problems =
            || Vec::from_iter(client.env().probes.all().iter().filter_map(|it| it.readiness()?.verdict.err()));
        let idle = |context: Context| async move {
            context.ready().await;
            pending().await
        };
        let manager = Manager::new(client.clone())
            .sharded_election(LeaderElection::new("default", "lock"), NonZeroU8::MIN)
            .sharded_controller("sharded", idle)
            .controller("elected", idle);
        let story = async {
            sleep(Duration::from_secs(10)).await;
            let outage_ends = Instant::now() + Duration::from_secs(31);
            wire.inject(move |_| (Instant::now() < outage_ends).then_some(Fault::Status(500)));
            sleep(Duration::from_secs(30)).await;
            assert_ne!(problems(), [""; 0]);
            server.patch(&leases, "lock", json!({"spec": held_by_another}));
            sleep(Duration::from_secs(10)).await;
            assert_eq!(problems(), [""; 0]);
        };
        manager.run(story).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_waits_is_not_ready_while_it_may_not_read_a_lease_that_it_will_need() {
        for forbidden in ["/leases?", "/lock-seat-1", "/lock-shard-1", "/lock-leader"] {
            let (server, until) = (MemoryServer::new(), Instant::now() + Duration::from_secs(10));
            let lock =
                json!({"metadata": {"name": "lock"}, "spec": {"holderIdentity": "b", "leaseDurationSeconds": 99}});
            server.create(&Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"), lock);
            server.inject(move |it| {
                (it.path.contains(forbidden) && Instant::now() < until).then_some(Fault::Status(403))
            });
            let client = server.client();
            let is_ready =
                || client.env().probes.all().iter().filter_map(|it| it.readiness()).all(|it| it.verdict.is_ok());
            let idle = |context: Context| async move {
                context.ready().await;
                pending().await
            };
            let manager = Manager::new(client.clone())
                .sharded_election(LeaderElection::new("default", "lock"), NonZeroU8::new(2).unwrap())
                .sharded_controller("sharded", idle)
                .controller("elected", idle);
            let story = async {
                sleep(Duration::from_secs(9)).await;
                assert!(!is_ready(), "{forbidden}");
                sleep(Duration::from_secs(9)).await;
                assert!(is_ready(), "{forbidden}");
            };
            manager.run(story).await.unwrap();
        }
    }
}
