//! What a named queue reports: metrics, the causes of each key, and trace steps.
//! The metrics mirror `util/workqueue/metrics.go`, under the same names.

use std::{fmt, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::{metrics::histogram::Histogram, registry::Registry};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Cause, Key, Trigger, cause::Causes, state::Added};
use crate::support::{
    env::{Env, Probe},
    metrics::{Counter, Counters, Gauges, Histograms, Labels, MetricSet, float, labels, register},
    trace::Stage,
};

/// `/debug` lists at most this many keys of each sort.
const KEYS_SHOWN: usize = 100;

struct QueueMetrics {
    adds: Counters,
    retries: Counters,
    depth: Gauges,
    unfinished: Gauges,
    longest: Gauges,
    queue_duration: Histograms,
    work_duration: Histograms,
}

impl MetricSet for QueueMetrics {
    fn register(to: &mut Registry) -> Self {
        let to = to.sub_registry_with_prefix("workqueue");
        let seconds = || {
            Histograms::new_with_constructor(|| {
                Histogram::new([1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0])
            })
        };
        Self {
            adds: register(to, "adds", "Times that a key became dirty", Counters::default()),
            retries: register(to, "retries", "Delayed and rate-limited adds", Counters::default()),
            depth: register(to, "depth", "Dirty keys", Gauges::default()),
            unfinished: register(to, "unfinished_work_seconds", "Summed age of running syncs", Gauges::default()),
            longest: register(to, "longest_running_processor_seconds", "Age of the oldest sync", Gauges::default()),
            queue_duration: register(to, "queue_duration_seconds", "Time from dirty to handed out", seconds()),
            work_duration: register(to, "work_duration_seconds", "Time from handed out to done", seconds()),
        }
    }

    fn clear_gauges(&self) {
        [&self.depth, &self.unfinished, &self.longest].into_iter().for_each(Gauges::clear);
    }
}

pub struct Monitor<K> {
    pub name: String,
    env: Env,
    show: fn(&K, &mut fmt::Formatter<'_>) -> fmt::Result,
    keys: Mutex<Keys<K>>,
    metrics: Arc<QueueMetrics>,
    labels: Labels,
    adds: Counter,
    retries: Counter,
    queue_duration: Histogram,
    work_duration: Histogram,
}

struct Keys<K> {
    dirty: HashMap<K, (Instant, Box<Causes>)>,
    processing: HashMap<K, Instant>,
    delayed: HashMap<K, Instant>,
}

impl<K: Key> Monitor<K> {
    pub fn new(name: &str, env: &Env) -> Arc<Self>
    where
        K: fmt::Display,
    {
        let (metrics, labels) = (env.metrics().get::<QueueMetrics>(), labels(&[("name", name)]));
        let (dirty, processing, delayed) = Default::default();
        let monitor = Arc::new(Self {
            name: name.to_owned(),
            env: env.clone(),
            show: <K as fmt::Display>::fmt,
            keys: Mutex::new(Keys { dirty, processing, delayed }),
            adds: metrics.adds.get_or_create_owned(&labels),
            retries: metrics.retries.get_or_create_owned(&labels),
            queue_duration: metrics.queue_duration.get_or_create_owned(&labels),
            work_duration: metrics.work_duration.get_or_create_owned(&labels),
            metrics,
            labels,
        });
        env.add_probe(&monitor);
        monitor
    }

    pub fn added(&self, key: K, added: Added, cause: Cause) {
        let stage = match added {
            Added::Queued => Stage::Queued,
            Added::Merged => Stage::Merged,
            Added::Held => Stage::Held,
        };
        self.trace(stage, &key, &cause);
        let mut keys = self.keys.lock();
        if let Some((_, causes)) = keys.dirty.get_mut(&key) {
            causes.merge(cause, self.env.explains());
        } else {
            self.adds.inc();
            keys.dirty.insert(key, (Instant::now(), Box::new(Causes::new(cause))));
        }
    }

    pub fn started(&self, key: &K) -> Option<Box<Causes>> {
        let (mut keys, now) = (self.keys.lock(), Instant::now());
        let (key, (since, causes)) = keys.dirty.remove_entry(key)?;
        self.queue_duration.observe((now - since).as_secs_f64());
        self.trace(Stage::Sync, &key, &causes);
        keys.processing.insert(key, now);
        Some(causes)
    }

    pub fn done(&self, key: &K) {
        if let Some(since) = self.keys.lock().processing.remove(key) {
            self.work_duration.observe(since.elapsed().as_secs_f64());
        }
        self.trace(Stage::Done, key, "");
    }

    pub fn add_after_called(&self) {
        self.retries.inc();
    }

    pub fn delayed(&self, key: &K, until: Instant, delay: Duration) {
        self.keys.lock().delayed.insert(key.clone(), until);
        self.trace(Stage::Delayed, key, format_args!("{delay:?}"));
    }

    pub fn due(&self, key: &K) {
        self.keys.lock().delayed.remove(key);
        self.trace(Stage::Due, key, "");
    }

    /// What last made `key` dirty.
    pub fn trigger(&self, key: &K) -> Option<Trigger> {
        self.keys.lock().dirty.get(key).map(|(_, causes)| causes.latest.trigger)
    }

    fn show(&self, key: &K) -> impl fmt::Display {
        fmt::from_fn(move |f| (self.show)(key, f))
    }

    fn trace(&self, stage: Stage, key: &K, detail: impl fmt::Display) {
        self.env.trace(stage, &self.name, self.show(key), detail);
    }

    /// The keys with the earliest instants, each with how far that is from now, in seconds.
    fn earliest<'a>(&self, keys: impl Iterator<Item = (&'a K, Instant)>) -> Value {
        let (mut keys, now) = (keys.collect::<Vec<_>>(), Instant::now());
        keys.sort_by_key(|&(_, at)| at);
        let shown = keys.iter().take(KEYS_SHOWN).map(|&(key, at)| {
            json!({"key": self.show(key).to_string(), "seconds": (at.max(now) - at.min(now)).as_secs_f64()})
        });
        json!({"count": keys.len(), "keys": shown.collect::<Vec<_>>()})
    }
}

impl<K: Key> Probe for Monitor<K> {
    fn refresh_metrics(&self) {
        let keys = self.keys.lock();
        let ages = || keys.processing.values().map(|since| since.elapsed().as_secs_f64());
        self.metrics.depth.get_or_create(&self.labels).set(float(keys.dirty.len()));
        self.metrics.unfinished.get_or_create(&self.labels).set(ages().fold(0.0, |sum, age| sum + age));
        self.metrics.longest.get_or_create(&self.labels).set(ages().fold(0.0, f64::max));
    }

    fn debug(&self) -> Option<(&'static str, Value)> {
        let keys = self.keys.lock();
        let queue = json!({
            "name": self.name,
            "dirty": self.earliest(keys.dirty.iter().map(|(key, (since, _))| (key, *since))),
            "processing": self.earliest(keys.processing.iter().map(|(key, since)| (key, *since))),
            "delayed": self.earliest(keys.delayed.iter().map(|(key, until)| (key, *until))),
        });
        Some(("queues", queue))
    }

    fn is_busy(&self) -> bool {
        let keys = self.keys.lock();
        !keys.dirty.is_empty() || !keys.processing.is_empty()
    }
}
