//! The observer of a named queue: its metrics, the causes of each key, its trace and its part of `/debug`.
//! The metrics mirror `util/workqueue/metrics.go`, under the same names.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use foldhash::HashMap;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cause::{Cause, Causes};
use crate::{
    telemetry::{
        metrics::{Counter, Histogram, Metrics, float},
        probe::Probe,
        trace::{Stage, Tracer},
    },
    workqueue::{DelayingQueue, Hint, Key, Memo, QueueObserver, QueueState, SharedQueue, Timer, WorkQueue},
};

/// `/debug` lists at most this many keys of each sort.
const KEYS_SHOWN: usize = 100;
const SECONDS: &[f64] = &[1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0];

/// It keeps no keys. What it knows of one is in that key's memo, and a scrape reads the queue's own sets.
pub struct QueueMonitor<K> {
    pub name: String,
    /// Weak, because the queue owns its monitor.
    queue: OnceLock<Weak<SharedQueue<K>>>,
    timer: OnceLock<Weak<Timer<K>>>,
    show: fn(&K, &mut fmt::Formatter<'_>) -> fmt::Result,
    tracer: Tracer,
    adds: Counter,
    retries: Counter,
    queue_duration: Histogram,
    work_duration: Histogram,
}

/// The memo of a key.
pub struct History {
    /// Since when it has been dirty, or processing.
    since: Instant,
    pub causes: Causes,
}

impl History {
    /// `None` in a queue that has no monitor.
    pub fn of(memo: &Memo) -> Option<&Self> {
        memo.as_ref()?.downcast_ref()
    }

    fn of_mut(memo: &mut Memo) -> Option<&mut Self> {
        memo.as_mut()?.downcast_mut()
    }
}

impl<K: Key> QueueMonitor<K> {
    pub fn new(name: &str, metrics: &Metrics, tracer: Tracer) -> Self
    where
        K: fmt::Display,
    {
        let by_name = &[("name", name)];
        let seconds = |series, help| metrics.histogram(series, help, by_name, SECONDS);
        Self {
            name: name.to_owned(),
            queue: OnceLock::new(),
            timer: OnceLock::new(),
            show: <K as fmt::Display>::fmt,
            tracer,
            adds: metrics.counter("workqueue_adds_total", "Times that a key became dirty", by_name),
            retries: metrics.counter("workqueue_retries_total", "Delayed and rate-limited adds", by_name),
            queue_duration: seconds("workqueue_queue_duration_seconds", "Time from dirty to handed out"),
            work_duration: seconds("workqueue_work_duration_seconds", "Time from handed out to done"),
        }
    }

    pub fn attach(&self, queue: &WorkQueue<K>) {
        _ = self.queue.set(Arc::downgrade(&queue.0));
    }

    pub fn attach_timer(&self, queue: &DelayingQueue<K>) {
        _ = self.timer.set(Arc::downgrade(&queue.timer));
    }

    fn became_dirty(&self, stage: Stage, key: &K, hint: Hint) -> History {
        let cause = Cause::of(hint);
        self.trace(stage, key, &cause);
        self.adds.inc();
        History { since: Instant::now(), causes: Causes::new(cause) }
    }

    fn look<R>(&self, at: impl FnOnce(&mut QueueState<K>) -> R) -> Option<R> {
        Some(self.queue.get()?.upgrade()?.with_state(at))
    }

    fn show(&self, key: &K) -> impl fmt::Display {
        fmt::from_fn(move |f| (self.show)(key, f))
    }

    fn trace(&self, stage: Stage, key: &K, detail: impl fmt::Display) {
        self.tracer.step(stage, &self.name, self.show(key), detail);
    }

    /// The keys with the earliest instants, each with how far that is from now, in seconds.
    fn earliest(&self, mut keys: Vec<(K, Instant)>) -> Value {
        let now = Instant::now();
        keys.sort_by_key(|&(_, at)| at);
        let shown = keys.iter().take(KEYS_SHOWN).map(|(key, at)| {
            let distance = now.max(*at) - now.min(*at);
            json!({"key": self.show(key).to_string(), "seconds": distance.as_secs_f64()})
        });
        json!({"count": keys.len(), "keys": shown.collect::<Vec<_>>()})
    }
}

impl<K: Key> QueueObserver<K> for QueueMonitor<K> {
    fn queued(&self, key: &K, hint: Hint) -> Memo {
        Some(Box::new(self.became_dirty(Stage::Queued, key, hint)))
    }

    fn held(&self, key: &K, hint: Hint) -> Memo {
        Some(Box::new(self.became_dirty(Stage::Held, key, hint)))
    }

    fn merged(&self, key: &K, hint: Hint, memo: &mut Memo) {
        let Some(history) = History::of_mut(memo) else { return };
        let cause = Cause::of(hint);
        self.trace(Stage::Merged, key, &cause);
        history.causes.merge(cause, Cause::is_wanted(&self.tracer));
    }

    fn started(&self, key: &K, memo: &mut Memo) {
        let Some(history) = History::of_mut(memo) else { return };
        let now = Instant::now();
        self.queue_duration.observe((now - history.since).as_secs_f64());
        history.since = now;
        self.trace(Stage::Sync, key, &history.causes);
        tracing::debug!(key = %self.show(key), because = %history.causes, "sync");
    }

    fn done(&self, key: &K, memo: Memo) {
        if let Some(history) = History::of(&memo) {
            self.work_duration.observe(history.since.elapsed().as_secs_f64());
        }
        self.trace(Stage::Done, key, "");
    }

    fn retried(&self) {
        self.retries.inc();
    }

    fn delayed(&self, key: &K, delay: Duration) {
        self.trace(Stage::Delayed, key, format_args!("{delay:?}"));
    }

    fn due(&self, key: &K) {
        self.trace(Stage::Due, key, "");
    }
}

impl<K: Key> Probe for QueueMonitor<K> {
    fn take_readings(&self, metrics: &Metrics) {
        let Some((depth, running)) = self.look(|state| (state.dirty.len(), since_when(&state.processing))) else {
            return;
        };
        let ages = || running.iter().map(|(_, since)| since.elapsed().as_secs_f64());
        let read = |series, help, value| metrics.add_reading(series, help, &[("name", &self.name)], value);
        read("workqueue_depth", "Dirty keys", float(depth));
        read("workqueue_unfinished_work_seconds", "Summed age of running syncs", ages().sum());
        read("workqueue_longest_running_processor_seconds", "Age of the oldest sync", ages().fold(0.0, f64::max));
    }

    fn debug(&self) -> Option<(&'static str, Value)> {
        let (dirty, processing) = self.look(|state| (since_when(&state.dirty), since_when(&state.processing)))?;
        let delayed = self.timer.get().and_then(Weak::upgrade).map(|timer| timer.deadlines());
        let queue = json!({
            "name": self.name,
            "dirty": self.earliest(dirty),
            "processing": self.earliest(processing),
            "delayed": self.earliest(delayed.unwrap_or_default()),
        });
        Some(("queues", queue))
    }

    fn is_busy(&self) -> bool {
        self.look(|state| !state.dirty.is_empty() || !state.processing.is_empty()).unwrap_or(false)
    }
}

fn since_when<K: Key>(set: &HashMap<K, Memo>) -> Vec<(K, Instant)> {
    set.iter().filter_map(|(key, memo)| Some((key.clone(), History::of(memo)?.since))).collect()
}
