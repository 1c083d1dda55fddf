//! The observer of a controller's workers: the log lines and metrics of each sync, and the keys that were dropped.

use std::{fmt, num::NonZeroUsize, time::Duration};

use foldhash::HashSet;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    client,
    control_loop::{SyncError, WorkerObserver},
    runtime::{
        lazy_lru,
        repeats::{Repeats, log_limited},
    },
    telemetry::{
        metrics::{Counter, Metrics},
        probe::{Check, Probe},
        trace::{SET_ASIDE, Stage, Tracer},
    },
    workqueue::Key,
};

const DROPPED_KEPT: NonZeroUsize = NonZeroUsize::new(100).unwrap();
/// Fewer failures in a row are routine.
const NOTABLE_STREAK: u64 = 10;

pub struct Diagnosis<K> {
    name: String,
    tracer: Tracer,
    successes: Counter,
    errors: Counter,
    drops: Counter,
    /// The latest dropped keys that have not succeeded since, each with its last error.
    dropped: Mutex<LruCache<K, String>>,
    /// The keys whose present sync will end without an error, though it has not done its work.
    passed_over: Mutex<HashSet<K>>,
    /// How many syncs in a row have failed, and why the last one did.
    streak: Mutex<(u64, String)>,
    warnings: Repeats,
    give_ups: Repeats,
}

impl<K: Key> Diagnosis<K> {
    pub fn new(name: &str, metrics: &Metrics, tracer: Tracer) -> Self {
        let syncs =
            |result| metrics.counter("kubeloop_syncs_total", "Syncs, by result", &[("name", name), ("result", result)]);
        let help = "Keys given up until their next event";
        Self {
            name: name.to_owned(),
            tracer,
            successes: syncs("success"),
            errors: syncs("error"),
            drops: metrics.counter("kubeloop_dropped_keys_total", help, &[("name", name)]),
            dropped: Mutex::new(lazy_lru(DROPPED_KEPT)),
            passed_over: Mutex::default(),
            streak: Mutex::default(),
            warnings: Repeats::per_minute(10),
            give_ups: Repeats::per_minute(10),
        }
    }

    /// Keeps the present sync of `key` from counting as a success.
    pub fn pass_over(&self, key: &K, why: &str)
    where
        K: fmt::Display,
    {
        self.tracer.step(Stage::Note, &self.name, key, format_args!("{SET_ASIDE}{why}"));
        self.passed_over.lock().insert(key.clone());
    }

    fn failed(&self, error: &SyncError) {
        self.errors.inc();
        let mut streak = self.streak.lock();
        *streak = (streak.0 + 1, error.to_string());
    }
}

impl<K: Key + fmt::Display> WorkerObserver<K> for Diagnosis<K> {
    fn succeeded(&self, key: &K) {
        self.dropped.lock().pop(key);
        if !self.passed_over.lock().remove(key) {
            self.successes.inc();
            self.streak.lock().0 = 0;
        }
    }

    fn retrying(&self, key: &K, error: &SyncError, retry: u32, delay: Duration) {
        self.failed(error);
        self.tracer.step(Stage::Backoff, &self.name, key, format_args!("retry {retry} in {delay:?}: {error}"));
        if error.cause().downcast_ref().is_some_and(client::Error::is_conflict) {
            tracing::debug!(%error, retry, ?delay, "the cache was behind; will retry");
        } else {
            log_limited!(self.warnings, warn, %error, retry, ?delay, "sync failed; will retry");
        }
    }

    fn dropped(&self, key: &K, error: &SyncError) {
        self.failed(error);
        self.drops.inc();
        self.dropped.lock().put(key.clone(), error.to_string());
        self.tracer.step(Stage::Drop, &self.name, key, error);
        log_limited!(self.give_ups, error, %error, "sync failed; giving up until the next event or resync");
    }

    fn fatal(&self, key: &K, error: &SyncError) {
        self.failed(error);
        self.tracer.step(Stage::Drop, &self.name, key, format_args!("fatal: {error}"));
    }
}

impl<K: Key + fmt::Display> Probe for Diagnosis<K> {
    /// Another replica would fail in the same way, so this is a remark and no reason to be unready.
    fn readiness(&self) -> Option<Check> {
        let (failures, last_error) = self.streak.lock().clone();
        let remark = if failures >= NOTABLE_STREAK {
            format!("its last {failures} syncs failed: {last_error}")
        } else {
            format!("it gave up on a key: {}", self.dropped.lock().peek_mru()?.1)
        };
        Some(Check { name: format!("queue {}", self.name), verdict: Ok(()), remark: Some(remark) })
    }

    fn debug(&self) -> Option<(&'static str, Value)> {
        let dropped = self.dropped.lock();
        let keys: Vec<_> = dropped.iter().map(|(key, error)| json!({"key": key.to_string(), "error": error})).collect();
        Some(("dropped", json!({"name": self.name, "keys": keys})))
    }
}
