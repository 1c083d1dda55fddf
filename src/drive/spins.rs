//! Notices a key that is synced again and again while no time passes. A paused clock would never move again.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::telemetry::trace::{Stage, Step, TraceSink, Tracer};

const MOST_SYNCS_AT_ONCE: u32 = 10_000;

struct Spins<F> {
    inner: Tracer,
    /// How often each key of each queue was synced at that instant.
    counts: Mutex<(Instant, BTreeMap<[String; 2], u32>)>,
    fail: F,
}

/// `inner`, which also calls `fail` with the cause when a key spins.
pub(crate) fn minding_spins(inner: Tracer, fail: impl Fn(String) + Send + Sync + 'static) -> Tracer {
    Tracer::to(Arc::new(Spins { inner, counts: Mutex::new((Instant::now(), BTreeMap::new())), fail }))
}

impl<F> Spins<F> {
    fn count(&self, step: &Step) -> u32 {
        let (instant, counts) = &mut *self.counts.lock();
        if std::mem::replace(instant, Instant::now()) != *instant {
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
        if step.stage == Stage::Sync && self.count(&step) == MOST_SYNCS_AT_ONCE {
            let Step { source, key, .. } = &step;
            (self.fail)(format!("a hot loop: {key} is synced in {source} without a pause; queue it with `add_after`"));
        }
        self.inner.step(step.stage, &step.source, step.key, step.detail);
    }
}
