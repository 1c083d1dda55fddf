//! The `rest_client_*` series, named as Kubernetes' components name them.

use std::time::Duration;

use crate::telemetry::metrics::Metrics;

const SECONDS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];

/// The series of requests with one method to one host.
pub(super) struct RestMetrics<'a> {
    pub metrics: &'a Metrics,
    pub method: &'a str,
    pub host: &'a str,
}

impl RestMetrics<'_> {
    pub fn attempted(&self, code: &str, is_retry: bool) {
        let labels = [("code", code), ("method", self.method), ("host", self.host)];
        self.metrics.counter("rest_client_requests_total", "Attempts, by the status of the answer", &labels).inc();
        if is_retry {
            let labels = [("code", code), ("verb", self.method), ("host", self.host)];
            self.metrics.counter("rest_client_request_retries_total", "Attempts after the first", &labels).inc();
        }
    }

    pub fn answered_after(&self, time: Duration) {
        self.observe("rest_client_request_duration_seconds", "Time until the answer began", time);
    }

    pub fn throttled_for(&self, time: Duration) {
        self.observe("rest_client_rate_limiter_duration_seconds", "Time spent waiting for the QPS limit", time);
    }

    fn observe(&self, series: &'static str, help: &str, time: Duration) {
        let labels = [("verb", self.method), ("host", self.host)];
        self.metrics.histogram(series, help, &labels, SECONDS).observe(time.as_secs_f64());
    }
}
