//! What a controller adds to the manager's HTTP server.

use crate::telemetry::probe::{Check, Probe};

pub(super) struct OwnCheck<F>(pub String, pub F);

impl<F: Fn() -> Result<(), String> + Send + Sync> Probe for OwnCheck<F> {
    fn readiness(&self) -> Option<Check> {
        Some(Check::new(&self.0, self.1()))
    }
}

pub(super) struct OwnRoute<F>(pub String, pub F);

impl<F: Fn(&http::Request<()>) -> http::Response<String> + Send + Sync> Probe for OwnRoute<F> {
    fn page(&self, request: &http::Request<()>) -> Option<http::Response<String>> {
        self.serves(request.uri().path()).then(|| self.1(request))
    }

    fn serves(&self, path: &str) -> bool {
        path == self.0
    }
}
