//! The series that `/metrics` serves.
//!
//! Ask [`Metrics`] for a series by its name and labels, and keep the handle. Asking again gives the same series.
//!
//! ```
//! let env = kubeloop::Env::new();
//! env.metrics().counter("sites_deployed_total", "Sites that were deployed", &[("tier", "free")]).inc();
//! assert!(env.render_metrics().contains(r#"sites_deployed_total{tier="free"} 1"#));
//! ```

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter,
        family::{Family, MetricConstructor},
        gauge, histogram,
    },
    registry::Registry,
};

/// The metrics of one process. Clones are the same set. Get it from [`Env::metrics`](crate::Env::metrics).
///
/// Names, of series and of labels, have ASCII letters, digits and `_`. Label values may be any text. A series with
/// a bad name, or with the name of a series of another type, is not served, and the log says so.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Families>>);

/// A number that only rises.
#[derive(Clone, Debug)]
pub struct Counter(counter::Counter);

/// A number that is set.
#[derive(Clone, Debug)]
pub struct Gauge(FloatGauge);

/// Counts how many observed values fell into each of some ranges.
#[derive(Clone, Debug)]
pub struct Histogram(histogram::Histogram);

type FloatGauge = gauge::Gauge<f64, AtomicU64>;
type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Families {
    registry: Registry,
    /// Each with its labels in the order in which they were first given.
    by_name: HashMap<&'static str, (AnyFamily, Vec<&'static str>)>,
}

/// The series of one name, which differ in their labels.
#[derive(Clone)]
enum AnyFamily {
    Counters(Family<Labels, counter::Counter>),
    Gauges(Family<Labels, FloatGauge>),
    /// Gauges that are worked out anew for each scrape.
    Readings(Family<Labels, FloatGauge>),
    Histograms(Family<Labels, histogram::Histogram, Bounds>),
}

#[derive(Clone)]
struct Bounds(&'static [f64]);

impl MetricConstructor<histogram::Histogram> for Bounds {
    fn new_metric(&self) -> histogram::Histogram {
        histogram::Histogram::new(self.0.iter().copied())
    }
}

impl Metrics {
    /// A counter. Its name is served with `_total` at the end, whether or not `name` has that.
    pub fn counter(&self, name: &'static str, help: &str, labels: &[(&'static str, &str)]) -> Counter {
        let name = name.strip_suffix("_total").unwrap_or(name);
        Counter(match self.family(name, help, labels, || AnyFamily::Counters(Family::default())) {
            Some((AnyFamily::Counters(family), labels)) => family.get_or_create_owned(&labels),
            _ => not_served(name, counter::Counter::default()),
        })
    }

    /// A gauge.
    pub fn gauge(&self, name: &'static str, help: &str, labels: &[(&'static str, &str)]) -> Gauge {
        Gauge(match self.family(name, help, labels, || AnyFamily::Gauges(Family::default())) {
            Some((AnyFamily::Gauges(family), labels)) => family.get_or_create_owned(&labels),
            _ => not_served(name, FloatGauge::default()),
        })
    }

    /// A histogram whose buckets end at `bounds`, which must rise. The first call for a name fixes them.
    pub fn histogram(
        &self,
        name: &'static str,
        help: &str,
        labels: &[(&'static str, &str)],
        bounds: &'static [f64],
    ) -> Histogram {
        let new = || AnyFamily::Histograms(Family::new_with_constructor(Bounds(bounds)));
        let has_a_bucket_label = labels.iter().any(|(label, _)| *label == "le");
        Histogram(match (!has_a_bucket_label).then(|| self.family(name, help, labels, new)).flatten() {
            Some((AnyFamily::Histograms(family), labels)) => family.get_or_create_owned(&labels),
            _ => not_served(name, Bounds(bounds).new_metric()),
        })
    }

    /// Adds to a gauge that starts from nothing at each scrape, so that a part that is gone leaves no series behind.
    pub(crate) fn add_reading(&self, name: &'static str, help: &str, labels: &[(&'static str, &str)], value: f64) {
        match self.family(name, help, labels, || AnyFamily::Readings(Family::default())) {
            Some((AnyFamily::Readings(family), labels)) => _ = family.get_or_create(&labels).inc_by(value),
            _ => not_served(name, ()),
        }
    }

    /// Everything in the OpenMetrics text format, with the readings that `take_readings` adds.
    pub(crate) fn render(&self, take_readings: impl FnOnce()) -> String {
        // Two scrapes at once would each add their readings to the other's.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        for (family, _) in self.0.lock().by_name.values() {
            if let AnyFamily::Readings(readings) = family {
                readings.clear();
            }
        }
        take_readings();
        let mut page = String::new();
        text::encode(&mut page, &self.0.lock().registry).expect("writing to a String cannot fail");
        page
    }

    /// The family of this name, which is registered if it is new, and `labels` in its order.
    /// `None` if a name would break the page.
    fn family(
        &self,
        name: &'static str,
        help: &str,
        labels: &[(&'static str, &str)],
        new: impl Fn() -> AnyFamily,
    ) -> Option<(AnyFamily, Labels)> {
        let is_fit = |(place, (label, _)): (usize, &(&str, &str))| {
            is_name(label) && labels[..place].iter().all(|(earlier, _)| earlier != label)
        };
        if !is_name(name) || !labels.iter().enumerate().all(is_fit) {
            return None;
        }
        let Families { registry, by_name } = &mut *self.0.lock();
        if !by_name.contains_key(name) {
            let samples = new().sample_names(name);
            if by_name
                .iter()
                .any(|(other, (family, _))| family.sample_names(other).iter().any(|it| samples.contains(it)))
            {
                return None;
            }
        }
        let (family, order) = by_name.entry(name).or_insert_with(|| {
            let family = new();
            // prometheus-client escapes label values, but not this.
            let help = help.replace('\\', r"\\").replace('\n', " ");
            match family.clone() {
                AnyFamily::Counters(counters) => registry.register(name, help, counters),
                AnyFamily::Gauges(gauges) | AnyFamily::Readings(gauges) => registry.register(name, help, gauges),
                AnyFamily::Histograms(histograms) => registry.register(name, help, histograms),
            }
            (family, labels.iter().map(|(label, _)| *label).collect())
        });
        let mut labels = Labels::from_iter(labels.iter().map(|&(label, value)| (label, value.to_owned())));
        labels.sort_by_key(|(label, _)| (order.iter().position(|known| known == label), *label));
        Some((family.clone(), labels))
    }
}

impl AnyFamily {
    fn sample_names(&self, name: &str) -> Vec<String> {
        let endings: &[&str] = match self {
            Self::Counters(_) => &["_total"],
            Self::Gauges(_) | Self::Readings(_) => &[""],
            Self::Histograms(_) => &["_sum", "_count", "_bucket"],
        };
        endings.iter().map(|ending| format!("{name}{ending}")).collect()
    }
}

impl Counter {
    /// Adds one.
    pub fn inc(&self) {
        self.0.inc();
    }

    /// Adds `count`.
    pub fn inc_by(&self, count: u64) {
        self.0.inc_by(count);
    }
}

impl Gauge {
    /// Sets the value.
    pub fn set(&self, value: f64) {
        self.0.set(value);
    }
}

impl Histogram {
    /// Counts one value.
    pub fn observe(&self, value: f64) {
        self.0.observe(value);
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn not_served<T>(name: &str, stand_in: T) -> T {
    tracing::error!(name, "a metric is not served: its name or a label's is not valid, or is taken by another type");
    stand_in
}

/// A count as a gauge's value.
#[expect(clippy::cast_precision_loss, reason = "no count comes near 2^53")]
pub(crate) fn float(count: usize) -> f64 {
    count as f64
}

crate::runtime::opaque_debug!(Metrics);

#[cfg(test)]
mod tests {
    use super::*;

    fn series(metrics: &Metrics) -> Vec<String> {
        metrics.render(|| ()).lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn a_series_that_would_repeat_a_label_or_a_name_is_not_served() {
        let metrics = Metrics::default();
        metrics.counter("x_total", "", &[]).inc();
        metrics.gauge("x_total", "", &[]).set(2.0);
        metrics.gauge("y", "", &[("a", "1"), ("a", "2")]).set(2.0);
        metrics.histogram("z", "", &[("le", "1")], &[1.0]).observe(1.0);
        assert_eq!(series(&metrics), ["x_total 1"]);
    }

    #[test]
    fn a_label_value_is_escaped_once_and_a_help_text_stays_on_its_line() {
        let metrics = Metrics::default();
        metrics.gauge("size", "one\ntwo", &[("name", "é\\\"}\n")]).set(1.0);
        assert_eq!(series(&metrics), [r#"size{name="é\\\"}\n"} 1.0"#]);
    }

    #[test]
    fn a_series_with_a_bad_or_taken_name_is_left_out_and_harms_no_other() {
        let metrics = Metrics::default();
        metrics.counter("calls_total", "", &[]).inc();
        metrics.counter("calls", "", &[]).inc_by(2);
        metrics.gauge("calls", "", &[]).set(7.0);
        metrics.gauge("two words", "", &[]).set(7.0);
        metrics.gauge("size", "", &[("1st", "")]).set(7.0);
        assert_eq!(series(&metrics), ["calls_total 3"]);
    }

    #[test]
    fn the_order_of_labels_makes_no_second_series() {
        let metrics = Metrics::default();
        metrics.counter("calls", "", &[("b", "2"), ("a", "1")]).inc();
        metrics.counter("calls", "", &[("a", "1"), ("b", "2")]).inc();
        assert_eq!(series(&metrics), [r#"calls_total{b="2",a="1"} 2"#]);
    }

    #[test]
    fn readings_add_up_within_a_scrape_and_are_gone_by_the_next() {
        let metrics = Metrics::default();
        let twice = || (0..2).for_each(|_| metrics.add_reading("depth", "", &[], 2.0));
        assert!(metrics.render(twice).contains("depth 4.0\n"));
        assert_eq!(series(&metrics), [""; 0]);
    }
}
