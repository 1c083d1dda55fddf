//! Whether an informer is keeping up, for `/readyz`, `/metrics` and the log.
//!
//! A reflector never gives up, so one that is forbidden to list looks, from outside, just like a quiet cluster.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::{
    Env,
    client::{Error, Undecodable},
    support::{
        env::Probe,
        metrics::{Counters, Gauges, Labels, MetricSet, float, labels, register},
        repeats::{Repeats, log_limited},
        signal::Signal,
    },
};

struct InformerMetrics {
    synced: Gauges,
    failing: Gauges,
    objects: Gauges,
    backlog: Gauges,
    snapshots: Counters,
    errors: Counters,
    undecodable: Counters,
}

impl MetricSet for InformerMetrics {
    fn register(to: &mut Registry) -> Self {
        let to = to.sub_registry_with_prefix("kubeloop_informer");
        Self {
            synced: register(to, "synced", "Informers whose first snapshot is in the cache", Gauges::default()),
            failing: register(to, "failing", "Informers that cannot list or watch", Gauges::default()),
            objects: register(to, "objects", "Cached objects", Gauges::default()),
            backlog: register(to, "handler_backlog", "Events that wait for a handler", Gauges::default()),
            snapshots: register(to, "snapshots", "Complete lists, plain or streamed", Counters::default()),
            errors: register(to, "errors", "Failed lists and watches", Counters::default()),
            undecodable: register(to, "undecodable_objects", "Objects skipped as undecodable", Counters::default()),
        }
    }

    fn clear_gauges(&self) {
        [&self.synced, &self.failing, &self.objects, &self.backlog].into_iter().for_each(Gauges::clear);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Idle,
    Running,
    Stopped,
}

#[derive(Default)]
pub(super) struct Condition {
    pub phase: Phase,
    pub synced: bool,
    /// Why the last list or watch failed, until a watch is open again.
    pub problem: Option<String>,
}

pub(super) struct Health {
    pub name: String,
    pub condition: Signal<Condition>,
    pub objects: AtomicUsize,
    pub backlog: AtomicUsize,
    labels: Labels,
    metrics: Arc<InformerMetrics>,
    problems: Repeats,
    bad_objects: Repeats,
}

impl Health {
    pub fn new(name: String, env: &Env) -> Arc<Self> {
        let health = Arc::new(Self {
            labels: labels(&[("informer", &name)]),
            name,
            condition: Signal::default(),
            objects: AtomicUsize::new(0),
            backlog: AtomicUsize::new(0),
            metrics: env.metrics().get(),
            problems: Repeats::per_minute(2),
            bad_objects: Repeats::per_minute(20),
        });
        env.add_probe(&health);
        health
    }

    pub fn is_running(&self) -> bool {
        self.condition.read(|condition| condition.phase == Phase::Running)
    }

    pub fn snapshot_taken(&self, method: &str) {
        let labels = [self.labels.clone(), labels(&[("method", method)])].concat();
        self.metrics.snapshots.get_or_create(&labels).inc();
    }

    pub fn watching(&self) {
        if self.condition.update(|condition| condition.problem.take()).is_some() {
            tracing::debug!(informer = self.name, "watching again");
        }
    }

    pub fn failed(&self, error: &Error) {
        let cause = match error {
            _ if error.is_forbidden() => "forbidden",
            _ if error.is_unauthorized() => "unauthorized",
            _ if error.is_not_found() => "not served",
            _ if error.is_too_many_requests() => "throttled",
            Error::Transport { .. } => "unreachable",
            Error::Decode { .. } => "bad reply",
            _ => "server error",
        };
        let hint = if error.is_not_found() { "; is its CustomResourceDefinition installed?" } else { "" };
        self.problem(format!("{cause}: {error}{hint}"));
    }

    pub fn problem(&self, problem: String) {
        self.metrics.errors.get_or_create(&self.labels).inc();
        log_limited!(self.problems, warn, informer = self.name, problem, "cannot list or watch; will keep trying");
        self.condition.update(|condition| condition.problem = Some(problem));
    }

    pub fn undecodable(&self, error: &Undecodable) {
        self.metrics.undecodable.get_or_create(&self.labels).inc();
        log_limited!(self.bad_objects, warn, informer = self.name, %error, "skipped an object");
    }
}

impl Probe for Health {
    fn readiness(&self) -> Option<(String, Result<(), String>)> {
        let verdict = self.condition.read(|condition| match &condition.problem {
            Some(problem) => Err(problem.clone()),
            None if condition.synced => Ok(()),
            None => Err("not synced yet".into()),
        });
        self.is_running().then(|| (format!("informer {}", self.name), verdict))
    }

    fn refresh_metrics(&self) {
        if self.is_running() {
            let (synced, failing) = self.condition.read(|condition| (condition.synced, condition.problem.is_some()));
            // Added rather than set, since two informers of different Rust types can cover one collection.
            let add = |gauges: &Gauges, count| gauges.get_or_create(&self.labels).inc_by(float(count));
            add(&self.metrics.synced, synced.into());
            add(&self.metrics.failing, failing.into());
            add(&self.metrics.objects, self.objects.load(Relaxed));
            add(&self.metrics.backlog, self.backlog.load(Relaxed));
        }
    }

    fn is_busy(&self) -> bool {
        self.backlog.load(Relaxed) > 0
    }

    fn debug(&self) -> Option<(&'static str, Value)> {
        let (objects, backlog) = (self.objects.load(Relaxed), self.backlog.load(Relaxed));
        let state = self.condition.read(|Condition { synced, problem, .. }| {
            json!({"name": self.name, "synced": synced, "problem": problem, "objects": objects, "handlerBacklog": backlog})
        });
        self.is_running().then_some(("informers", state))
    }
}
