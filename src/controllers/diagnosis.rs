//! What the worker loop reports about its syncs: logs, metrics, dropped keys and hot loops.

use std::{fmt, num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use super::SyncError;
use crate::{
    Env,
    support::{
        env::Probe,
        lazy_lru,
        metrics::{Counter, Counters, MetricSet, labels, register},
        repeats::{Repeats, log_limited},
        trace::{CurrentSync, Stage},
    },
    workqueue::{Key, WorkItem},
};

/// A key is in a hot loop when this many syncs in a row were each caused by the write of the one before.
const HOT_LOOP: u32 = 10;
const DROPPED_KEPT: NonZeroUsize = NonZeroUsize::new(100).unwrap();
/// Bounded, because the key of a deleted object is never synced again.
const ECHOES_KEPT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

struct SyncMetrics {
    syncs: Counters,
    dropped: Counters,
    hot_loops: Counters,
}

impl MetricSet for SyncMetrics {
    fn register(to: &mut Registry) -> Self {
        Self {
            syncs: register(to, "kubeloop_syncs", "Syncs, by result", Counters::default()),
            dropped: register(to, "kubeloop_dropped_keys", "Keys given up until their next event", Counters::default()),
            hot_loops: register(
                to,
                "kubeloop_hot_loops",
                "Keys that their own writes kept queueing",
                Counters::default(),
            ),
        }
    }
}

pub(super) struct Diagnosis<K> {
    name: String,
    env: Env,
    successes: Counter,
    errors: Counter,
    drops: Counter,
    hot_loops: Counter,
    /// The latest dropped keys that have not succeeded since, each with its last error.
    dropped: Mutex<LruCache<K, String>>,
    /// For each key whose last sync wrote: the versions that it made, and how many echoes in a row led to it.
    echoes: Mutex<LruCache<K, (Vec<u64>, u32)>>,
    warnings: Repeats,
    give_ups: Repeats,
}

impl<K: Key + fmt::Display> Diagnosis<K> {
    pub fn new(name: &str, env: &Env) -> Arc<Self> {
        let (metrics, by_name) = (env.metrics().get::<SyncMetrics>(), labels(&[("name", name)]));
        let syncs = |result| metrics.syncs.get_or_create_owned(&labels(&[("name", name), ("result", result)]));
        let diagnosis = Arc::new(Self {
            name: name.to_owned(),
            env: env.clone(),
            successes: syncs("success"),
            errors: syncs("error"),
            drops: metrics.dropped.get_or_create_owned(&by_name),
            hot_loops: metrics.hot_loops.get_or_create_owned(&by_name),
            dropped: Mutex::new(lazy_lru(DROPPED_KEPT)),
            echoes: Mutex::new(lazy_lru(ECHOES_KEPT)),
            warnings: Repeats::per_minute(10),
            give_ups: Repeats::per_minute(10),
        });
        env.add_probe(&diagnosis);
        diagnosis
    }

    pub fn begin(&self, item: &WorkItem<K>) -> Arc<CurrentSync> {
        if let Some(causes) = item.causes() {
            tracing::debug!(key = %item.key(), because = %causes, "sync");
        }
        let name = self.env.observer.as_ref().map(|_| (self.name.clone(), item.key().to_string()));
        Arc::new(CurrentSync { name: name.unwrap_or_default(), written: Mutex::default() })
    }

    pub fn check_for_hot_loop(&self, item: &WorkItem<K>, sync: &CurrentSync) {
        let (key, written) = (item.key(), std::mem::take(&mut *sync.written.lock()));
        let (previous, streak) = self.echoes.lock().pop(key).unwrap_or_default();
        if written.is_empty() {
            return;
        }
        let cause = item.causes().and_then(|causes| causes.latest.version);
        let streak =
            if cause.is_some_and(|version| previous.contains(&version)) { streak.saturating_add(1) } else { 0 };
        if streak == HOT_LOOP {
            self.hot_loops.inc();
            let warning = "hot loop: each sync writes, and that write causes the next sync; write only what differs";
            log_limited!(self.warnings, warn, syncs = streak, "{warning}");
            self.env.trace(Stage::Note, &self.name, key, format_args!("{}: {warning}", self.name));
        }
        self.echoes.lock().put(key.clone(), (written, streak));
    }

    pub fn succeeded(&self, key: &K) {
        self.successes.inc();
        self.dropped.lock().pop(key);
    }

    pub fn retrying(&self, key: &K, error: &SyncError, retry: u32, delay: Duration) {
        self.errors.inc();
        self.env.trace(Stage::Backoff, &self.name, key, format_args!("retry {retry} in {delay:?}: {error}"));
        if error.is_conflict() {
            tracing::debug!(%error, retry, ?delay, "the cache was behind; will retry");
        } else {
            log_limited!(self.warnings, warn, %error, retry, ?delay, "sync failed; will retry");
        }
    }

    pub fn dropped(&self, key: &K, error: &SyncError) {
        self.errors.inc();
        self.drops.inc();
        self.dropped.lock().put(key.clone(), error.to_string());
        self.env.trace(Stage::Drop, &self.name, key, error);
        log_limited!(self.give_ups, error, %error, "sync failed; giving up until the next event or resync");
    }

    pub fn fatal(&self, key: &K, error: &SyncError) {
        self.errors.inc();
        self.env.trace(Stage::Drop, &self.name, key, format_args!("fatal: {error}"));
    }
}

impl<K: Key + fmt::Display> Probe for Diagnosis<K> {
    fn debug(&self) -> Option<(&'static str, Value)> {
        let dropped = self.dropped.lock();
        let keys: Vec<_> = dropped.iter().map(|(key, error)| json!({"key": key.to_string(), "error": error})).collect();
        Some(("dropped", json!({"name": self.name, "keys": keys})))
    }
}
