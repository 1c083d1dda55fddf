//! The registry behind `/metrics`. Each layer declares its own series, as a [`MetricSet`].

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{counter, family::Family, gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use super::env::Probe;

pub type Labels = Vec<(&'static str, String)>;
pub type Counter = counter::Counter;
pub type Gauge = gauge::Gauge<f64, AtomicU64>;
pub type Counters = Family<Labels, Counter>;
pub type Gauges = Family<Labels, Gauge>;
pub type Histograms = Family<Labels, Histogram>;

/// A group of metric families that is registered when it is first used.
pub trait MetricSet: Send + Sync + 'static {
    fn register(registry: &mut Registry) -> Self;

    /// Forgets the gauges that probes set, so that one that is gone leaves no series behind.
    fn clear_gauges(&self) {}
}

#[derive(Default)]
pub struct Metrics(Mutex<Sets>);

#[derive(Default)]
struct Sets {
    registry: Registry,
    by_type: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    clearers: Vec<Box<dyn Fn() + Send>>,
}

impl Metrics {
    pub fn get<S: MetricSet>(&self) -> Arc<S> {
        let mut sets = self.0.lock();
        if let Some(set) = sets.by_type.get(&TypeId::of::<S>()).and_then(|set| Arc::clone(set).downcast().ok()) {
            return set;
        }
        let set = Arc::new(S::register(&mut sets.registry));
        sets.by_type.insert(TypeId::of::<S>(), set.clone());
        let cleared = set.clone();
        sets.clearers.push(Box::new(move || cleared.clear_gauges()));
        set
    }

    pub(super) fn render(&self, probes: &[Arc<dyn Probe>]) -> String {
        let sets = self.0.lock();
        sets.clearers.iter().for_each(|clear| clear());
        probes.iter().for_each(|probe| probe.refresh_metrics());
        let mut page = String::new();
        text::encode(&mut page, &sets.registry).expect("writing to a String cannot fail");
        page
    }
}

/// Registers `metric` and returns a handle to it. A counter's name gets `_total` appended.
pub fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// Builds a label set. prometheus-client writes values as they are, so they are escaped here.
pub fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    let escape = |value: &str| {
        let mut escaped = String::with_capacity(value.len());
        for character in value.chars() {
            match character {
                '\\' | '"' => escaped.extend(['\\', character]),
                '\n' => escaped.push_str(r"\n"),
                _ => escaped.push(character),
            }
        }
        escaped
    };
    pairs.iter().map(|&(name, value)| (name, escape(value))).collect()
}

/// A count as a gauge's value.
#[expect(clippy::cast_precision_loss, reason = "no count comes near 2^53")]
pub fn float(count: usize) -> f64 {
    count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_value_cannot_end_its_quotes_or_its_line() {
        assert_eq!(labels(&[("name", "é\\\"}\n")]), [("name", r#"é\\\"}\n"#.to_owned())]);
    }
}
