//! What a controller tells those who run it: its health, its own routes, and its notes.

use std::{fmt, sync::Arc};

use super::Context;
use crate::{
    instruments::current_sync,
    manager::additions::{OwnCheck, OwnRoute},
    telemetry::{probe::Probe, trace::Stage},
};

impl Context {
    /// Sets what `/readyz` says of this controller, apart from its informers. It says `starting` until this is
    /// called or the informers have synced.
    pub fn set_readiness(&self, verdict: Result<(), String>) {
        *self.health.verdict.lock() = Some(verdict);
    }

    /// Adds a line to `/readyz`, until this context is stopped. `check` is called for each request, and must be quick.
    pub fn add_check(&self, name: &str, check: impl Fn() -> Result<(), String> + Send + Sync + 'static) {
        self.keep_probe(OwnCheck(name.to_owned(), check));
    }

    /// Answers `GET` for `path` on the manager's HTTP server, until this context is stopped. A standby answers too, and
    /// anyone who can connect may ask. The answer is plain text unless it says otherwise.
    ///
    /// `/healthz`, `/readyz`, `/metrics` and `/debug` are the manager's own. Asking for one of those logs an error, as does
    /// a path that does not start with `/`.
    /// Of two routes with one path, the earlier answers, and a warning says so.
    pub fn add_route(
        &self,
        path: &str,
        answer: impl Fn(&http::Request<()>) -> http::Response<String> + Send + Sync + 'static,
    ) {
        if ["/healthz", "/readyz", "/metrics", "/debug"].contains(&path) {
            return tracing::error!(path, "this route is the manager's own, so the one that was added is not served");
        }
        if !path.starts_with('/') || path.contains(['?', '#']) {
            return tracing::error!(path, "this route is not served: a path starts with `/`, and has no `?` or `#`");
        }
        if self.env().probes.all().iter().any(|probe| probe.serves(path)) {
            tracing::warn!(path, "this route was added before, and the earlier one answers for as long as it lives");
        }
        self.keep_probe(OwnRoute(path.to_owned(), answer));
    }

    fn keep_probe(&self, probe: impl Probe + 'static) {
        let probe = Arc::new(probe);
        self.env().probes.add(&probe);
        self.spawn(async move {
            let _kept = probe;
            std::future::pending().await
        });
    }

    /// Says why this controller has nothing to do, or with `None` that it has. Being idle is no failure, but an operator
    /// should not have to guess: the reason goes to the log, to `/readyz?verbose` and to `kubeloop_controller_idle`.
    pub fn set_idle(&self, reason: Option<&str>) {
        let mut idle = self.health.idle.lock();
        if idle.as_deref() == reason {
            return;
        }
        *idle = reason.map(str::to_owned);
        if let Some(reason) = reason {
            tracing::info!(reason, "idle");
        } else {
            tracing::info!("no longer idle");
        }
    }

    pub(in crate::manager) fn is_starting(&self) -> bool {
        self.health.verdict.lock().is_none()
    }

    /// Logs what a sync has done, in words that a replay can also use for its narration.
    pub fn note(&self, what: impl fmt::Display) {
        tracing::info!("{what}");
        let (queue, key) = current_sync().unwrap_or_default();
        self.env().tracer.step(Stage::Note, &queue, key, format_args!("{}: {what}", self.health.name));
    }
}
