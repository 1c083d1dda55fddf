//! The running parts that `/readyz`, `/metrics` and `/debug` ask about themselves.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;

use super::metrics::Metrics;

/// One line of `/readyz`.
pub struct Check {
    pub name: String,
    /// The error says why the part cannot do its job.
    pub verdict: Result<(), String>,
    /// What an operator should know even though the check passes.
    pub remark: Option<String>,
}

impl Check {
    pub fn new(name: impl Into<String>, verdict: Result<(), String>) -> Self {
        Self { name: name.into(), verdict, remark: None }
    }
}

/// A running part that can be asked how it is doing.
pub trait Probe: Send + Sync {
    /// Its line of `/readyz`, if it has a bearing on readiness.
    fn readiness(&self) -> Option<Check> {
        None
    }

    /// Reports its present state, through [`Metrics::add_reading`].
    fn take_readings(&self, _metrics: &Metrics) {}

    /// The section of `/debug` that it belongs in, and its state.
    fn debug(&self) -> Option<(&'static str, Value)> {
        None
    }

    /// The answer to a request that is none of the manager's own, if it is this part's.
    fn page(&self, _request: &http::Request<()>) -> Option<http::Response<String>> {
        None
    }

    /// Whether it has a [`page`](Self::page) at this path.
    fn serves(&self, _path: &str) -> bool {
        false
    }

    /// Whether it has work that is not done yet.
    fn is_busy(&self) -> bool {
        false
    }
}

/// The probes of one process. Clones are the same list.
#[derive(Clone, Default)]
pub struct Probes(Arc<Mutex<Vec<Weak<dyn Probe>>>>);

impl Probes {
    /// Lists `probe` for as long as it lives.
    pub fn add(&self, probe: &Arc<impl Probe + 'static>) {
        let mut probes = self.0.lock();
        probes.retain(|probe| probe.strong_count() > 0);
        probes.push(Arc::downgrade(probe) as _);
    }

    pub fn is_any_busy(&self) -> bool {
        self.all().iter().any(|probe| probe.is_busy())
    }

    pub fn all(&self) -> Vec<Arc<dyn Probe>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
