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
        let name = if is_at_work { format!("shards ({})", self.who_holds_what()) } else { "shards".into() };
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
