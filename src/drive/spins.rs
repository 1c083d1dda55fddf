//! Notices a key that is synced again and again without a pause. That fills the memory, or stops a paused clock for good.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::telemetry::trace::{Stage, Step, TraceSink, Tracer};

/// How often one key may be synced in how much time.
#[derive(Clone, Copy)]
pub(crate) struct SpinLimit {
    pub syncs: u64,
    pub period: Duration,
}

impl SpinLimit {
    pub const AT_ONE_INSTANT: Self = Self { syncs: 10_000, period: Duration::ZERO };
}

struct Spins<F> {
    inner: Tracer,
    limit: SpinLimit,
    /// When the present period began, and how often each key of each queue was synced in it.
    counts: Mutex<(Instant, BTreeMap<[String; 2], u64>)>,
    fail: F,
}

/// `inner`, which also calls `fail` with the cause when a key spins.
pub(crate) fn minding_spins(inner: Tracer, limit: SpinLimit, fail: impl Fn(String) + Send + Sync + 'static) -> Tracer {
    Tracer::to(Arc::new(Spins { inner, limit, counts: Mutex::new((Instant::now(), BTreeMap::new())), fail }))
}

impl<F> Spins<F> {
    fn count(&self, step: &Step) -> u64 {
        let (began, counts) = &mut *self.counts.lock();
        if began.elapsed() > self.limit.period {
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
        if step.stage == Stage::Sync && self.count(&step) == self.limit.syncs {
            let Step { source, key, .. } = &step;
            (self.fail)(format!("a hot loop: {key} is synced in {source} without a pause; queue it with `add_after`"));
        }
        self.inner.step(step.stage, &step.source, step.key, step.detail);
    }
}
