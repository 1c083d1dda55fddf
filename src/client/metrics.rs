//! The `rest_client_*` series, named as Kubernetes' components name them.

use prometheus_client::{metrics::histogram::Histogram, registry::Registry};

use crate::support::metrics::{Counters, Histograms, MetricSet, register};

pub(super) struct RestMetrics {
    pub requests: Counters,
    pub retries: Counters,
    pub duration: Histograms,
    pub throttled: Histograms,
}

impl MetricSet for RestMetrics {
    fn register(to: &mut Registry) -> Self {
        let to = to.sub_registry_with_prefix("rest_client");
        let seconds = || {
            Histograms::new_with_constructor(|| {
                Histogram::new([0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0])
            })
        };
        Self {
            requests: register(to, "requests", "Attempts, by the status of the answer", Counters::default()),
            retries: register(to, "request_retries", "Attempts after the first", Counters::default()),
            duration: register(to, "request_duration_seconds", "Time until the answer began", seconds()),
            throttled: register(to, "rate_limiter_duration_seconds", "Time spent waiting for the QPS limit", seconds()),
        }
    }
}
