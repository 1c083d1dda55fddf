//! Notices a controller whose every sync writes, and so causes its own next sync.

use std::{num::NonZeroUsize, sync::Arc};

use lru::LruCache;
use parking_lot::Mutex;

use super::{
    current_sync::{CURRENT_SYNC, CurrentSync, NoteIfCutOff},
    queue_monitor::History,
};
use crate::{
    control_loop::{Controller, SyncError},
    runtime::{
        lazy_lru,
        repeats::{Repeats, log_limited},
    },
    telemetry::{
        metrics::{Counter, Metrics},
        trace::{Stage, Tracer},
    },
    workqueue::WorkQueue,
};

/// A key is in a hot loop when this many syncs in a row were each caused by the write of the one before.
const HOT_LOOP: u32 = 10;
/// Bounded, because the key of a deleted object is never synced again.
const KEYS_KEPT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const WARNING: &str = "hot loop: each sync writes, and that write causes the next sync; write only what differs";

/// Wraps a controller, and runs each of its syncs as the [`CurrentSync`].
pub struct HotLoopCheck<C: Controller> {
    controller: C,
    name: String,
    queue: WorkQueue<C::Key>,
    /// The keys whose last sync wrote.
    last_writes: Mutex<LruCache<C::Key, LastWrites>>,
    hot_loops: Counter,
    tracer: Tracer,
    warnings: Repeats,
}

struct LastWrites {
    versions: Vec<u64>,
    /// How many syncs in a row were caused by the write of the one before.
    streak: u32,
}

impl<C: Controller> HotLoopCheck<C> {
    pub fn around(controller: C, name: &str, queue: WorkQueue<C::Key>, metrics: &Metrics, tracer: Tracer) -> Self {
        let help = "Keys that their own writes kept queueing";
        Self {
            controller,
            name: name.to_owned(),
            queue,
            last_writes: Mutex::new(lazy_lru(KEYS_KEPT)),
            hot_loops: metrics.counter("kubeloop_hot_loops_total", help, &[("name", name)]),
            tracer,
            warnings: Repeats::per_minute(10),
        }
    }

    fn check(&self, key: &C::Key, versions: Vec<u64>) {
        let before = self.last_writes.lock().pop(key);
        if versions.is_empty() {
            return;
        }
        let streak = match before {
            Some(before) if self.version_that_caused(key).is_some_and(|cause| before.versions.contains(&cause)) => {
                before.streak.saturating_add(1)
            }
            _ => 0,
        };
        if streak == HOT_LOOP {
            self.hot_loops.inc();
            log_limited!(self.warnings, warn, syncs = streak, "{WARNING}");
            self.tracer.step(Stage::Note, &self.name, key, format_args!("{}: {WARNING}", self.name));
        }
        self.last_writes.lock().put(key.clone(), LastWrites { versions, streak });
    }

    fn version_that_caused(&self, key: &C::Key) -> Option<u64> {
        self.queue.0.with_state(|state| History::of(state.processing.get(key)?)?.causes.latest.version)
    }
}

impl<C: Controller> Controller for HotLoopCheck<C> {
    type Key = C::Key;
    const MAX_RETRIES: u32 = C::MAX_RETRIES;

    async fn sync(&self, key: &C::Key) -> Result<(), SyncError> {
        let mut current = CurrentSync::default();
        if self.tracer.is_on() {
            current.name = (self.name.clone(), key.to_string());
        }
        let current = Arc::new(current);
        let unfinished = NoteIfCutOff(&current, &self.tracer);
        let result = CURRENT_SYNC.scope(current.clone(), async { self.controller.sync(key).await }).await;
        std::mem::forget(unfinished);
        let versions = std::mem::take(&mut *current.written.lock());
        self.check(key, versions);
        result
    }
}
