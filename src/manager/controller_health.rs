//! What `/readyz` and the metrics say of one controller.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::{
    assembly::AnyInformer,
    telemetry::{
        metrics::Metrics,
        probe::{Check, Probe},
    },
};

pub struct ControllerHealth {
    pub name: String,
    /// `None` while it starts.
    pub verdict: Mutex<Option<Result<(), String>>>,
    /// Why it has nothing to do.
    pub idle: Mutex<Option<String>>,
    obstacles: Mutex<Vec<Weak<str>>>,
}

impl ControllerHealth {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), verdict: Mutex::default(), idle: Mutex::default(), obstacles: Mutex::default() }
    }

    /// The controller is not ready for as long as `why` lives, whatever its verdict.
    pub fn note_obstacle(&self, why: &Arc<str>) {
        let mut obstacles = self.obstacles.lock();
        obstacles.retain(|other| other.strong_count() > 0);
        obstacles.push(Arc::downgrade(why));
    }
}

impl Probe for ControllerHealth {
    fn readiness(&self) -> Option<Check> {
        let remark = self.idle.lock().as_ref().map(|reason| format!("idle: {reason}"));
        let obstacle = self.obstacles.lock().iter().find_map(Weak::upgrade).map(|why| Err(why.to_string()));
        let verdict = obstacle.or_else(|| self.verdict.lock().clone()).unwrap_or_else(|| Err("starting".into()));
        Some(Check { name: format!("controller {}", self.name), verdict, remark })
    }

    fn take_readings(&self, metrics: &Metrics) {
        if let Some(reason) = &*self.idle.lock() {
            let labels = [("controller", &*self.name), ("reason", reason)];
            metrics.add_reading("kubeloop_controller_idle", "1 while a controller has nothing to do", &labels, 1.0);
        }
    }
}

/// An informer that a controller waits for and does not start. Once it runs, it speaks for itself.
pub struct Awaited(pub Arc<dyn AnyInformer>);

impl Probe for Awaited {
    fn readiness(&self) -> Option<Check> {
        let verdict = Err("a controller waits for it, and nobody has started it".into());
        (!self.0.has_started()).then(|| Check::new(format!("informer {}", self.0.name()), verdict))
    }
}
