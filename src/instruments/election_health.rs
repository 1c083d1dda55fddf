//! The observer of an elector: its line in `/readyz`, its metric and its trace.

use parking_lot::Mutex;

use crate::{
    ObjectKey,
    client::Error,
    election::{ELECTION_TASK, ElectionObserver},
    runtime::repeats::{Repeats, log_limited},
    telemetry::{
        metrics::{Gauge, Metrics},
        probe::{Check, Probe},
        trace::{Stage, Tracer},
    },
};

/// A standby is ready. One that cannot even read the Lease could never take over, and is not.
pub struct ElectionHealth {
    lease: ObjectKey,
    verdict: Mutex<Result<(), String>>,
    leading: Gauge,
    tracer: Tracer,
    errors: Repeats,
}

impl ElectionHealth {
    pub fn new(lease: &ObjectKey, metrics: &Metrics, tracer: Tracer) -> Self {
        Self {
            lease: lease.clone(),
            verdict: Mutex::new(Err("has not tried for the lease yet".into())),
            leading: metrics.gauge(
                "leader_election_master_status",
                "1 while this process leads",
                &[("name", lease.name())],
            ),
            tracer,
            errors: Repeats::per_minute(2),
        }
    }
}

impl ElectionObserver for ElectionHealth {
    fn attempt_answered(&self) {
        *self.verdict.lock() = Ok(());
    }

    fn attempt_failed(&self, error: &Error) {
        log_limited!(self.errors, warn, %error, "cannot read or write the lease");
        *self.verdict.lock() = Err(error.to_string());
    }

    fn standing_by(&self) {
        self.tracer.step(Stage::Standby, "", &self.lease, "");
    }

    fn started_leading(&self) {
        self.leading.set(1.0);
        self.tracer.step(Stage::Leading, "", &self.lease, "");
    }

    fn stopped_leading(&self) {
        self.leading.set(0.0);
    }
}

impl Probe for ElectionHealth {
    fn readiness(&self) -> Option<Check> {
        Some(Check::new(ELECTION_TASK, self.verdict.lock().clone()))
    }
}
