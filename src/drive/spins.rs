//! Notices a key that is synced again and again without a pause. That fills the memory, or stops a paused clock for good.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::telemetry::trace::{Stage, Step, TraceSink, Tracer};

const MOST_SYNCS: u32 = 10_000;

struct Spins<F> {
    inner: Tracer,
    period: Duration,
    /// When the present period began, and how often each key of each queue was synced in it.
    counts: Mutex<(Instant, BTreeMap<[String; 2], u32>)>,
    fail: F,
}

/// `inner`, which also calls `fail` with the cause when a key is synced too often within `period`.
pub(crate) fn minding_spins(inner: Tracer, period: Duration, fail: impl Fn(String) + Send + Sync + 'static) -> Tracer {
    Tracer::to(Arc::new(Spins { inner, period, counts: Mutex::new((Instant::now(), BTreeMap::new())), fail }))
}

impl<F> Spins<F> {
    fn count(&self, step: &Step) -> u32 {
        let (began, counts) = &mut *self.counts.lock();
        if began.elapsed() > self.period {
            *began = Instant::now();
            counts.clear();
        }
        let count = counts.entry([step.source.clone(), step.key.clone()]).or_default();
        *count += 1;
        *count
    }
}

impl<F: Fn(String) + Send + Sync> TraceSink for Spins<F> {
    fn wants(&self, stage: Stage) -> bool {
        stage == Stage::Sync || self.inner.wants(stage)
    }

    fn record(&self, step: Step) {
        if step.stage == Stage::Sync && self.count(&step) == MOST_SYNCS {
            let Step { source, key, .. } = &step;
            (self.fail)(format!("a hot loop: {key} is synced in {source} without a pause; queue it with `add_after`"));
        }
        self.inner.step(step.stage, &step.source, step.key, step.detail);
    }
}
