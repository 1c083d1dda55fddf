//! List, then watch, for ever. Mirrors `tools/cache/reflector.go`.
//!
//! A watch says what changed after a given resourceVersion, and the server remembers only a few minutes of that.
//! So each *cycle* takes a snapshot and then watches from the snapshot's version, reopening the watch from the last
//! version seen for as long as the server allows. When it does not, the next cycle takes a new snapshot.
//!
//! This file is the cycle. `stream.rs` and `list.rs` are the two ways to take a snapshot; `watch.rs` is the rest.

mod list;
mod stream;
mod watch;

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use self::watch::Watch;
use super::{
    InformerOptions,
    fifo::{Delta, Fifo},
    intake::Intake,
    snapshot::Snapshot,
};
use crate::{
    Env, Object,
    client::{Error, Failure},
    support::{backoff::Backoff, signal::Signal, trace::Stage},
};

pub(super) type ErrorHandler = Box<dyn Fn(&Error) + Send + Sync>;

pub(super) struct Reflector<'a, K> {
    intake: &'a Intake<K>,
    fifo: &'a Fifo<K>,
    options: &'a InformerOptions,
    on_error: Option<ErrorHandler>,
    env: Env,
    backoff: Backoff,
    /// The version of the last snapshot or event. Opaque here: it is sent back, never compared.
    last_seen: String,
    /// Whether the next snapshot must be the server's latest, because `last_seen` was refused or is not enough.
    needs_latest: bool,
    /// Whether a list at version 0 came in pages. Then the server has no cache for this resource to answer from.
    server_pages: bool,
}

impl<'a, K: Object> Reflector<'a, K> {
    pub fn new(
        intake: &'a Intake<K>,
        fifo: &'a Fifo<K>,
        options: &'a InformerOptions,
        on_error: Option<ErrorHandler>,
    ) -> Self {
        // Success does not reset it, or a server that fails every other request would be hammered.
        let backoff = Backoff::new(Duration::from_millis(800), 2, Duration::from_secs(30), 1.0)
            .reset_every(Duration::from_secs(120));
        let env = intake.api.client().env().clone();
        Self {
            intake,
            fifo,
            options,
            on_error,
            env,
            backoff,
            last_seen: String::new(),
            needs_latest: false,
            server_pages: false,
        }
    }

    /// `resync_period` is read at each tick. Whenever `wanted` rises, the cycle starts over with the latest snapshot.
    pub async fn run(mut self, resync_period: &Signal<Duration>, wanted: &Signal<Option<Instant>>) -> Infallible {
        let mut current_at = None;
        loop {
            let asked = wanted.get();
            self.needs_latest |= asked > current_at;
            let cycle = async {
                match self.take_snapshot(asked).await {
                    Ok(watch) => {
                        current_at = asked;
                        tokio::select! {
                            biased;
                            never = resync(self.fifo, resync_period) => match never {},
                            () = self.follow(watch) => {}
                        }
                    }
                    Err(error) => self.report(&error),
                }
                self.back_off().await;
            };
            tokio::select! {
                biased;
                () = wanted.wait_until(|now| *now != asked) => {}
                () = cycle => {}
            }
        }
    }

    /// Queues a snapshot. A streaming list also leaves a watch open that goes on from there.
    async fn take_snapshot(&mut self, current_at: Option<Instant>) -> Result<Option<Watch>, Error> {
        let streamed = if self.options.streaming { self.stream().await } else { None };
        let (snapshot, watch) = match streamed {
            Some((snapshot, watch)) => (snapshot, Some(watch)),
            None => (self.list().await?, None),
        };
        let method = if watch.is_some() { "stream" } else { "list" };
        self.intake.health.snapshot_taken(method);
        let (count, version) = (snapshot.objects.len(), &snapshot.resource_version);
        self.trace("", format_args!("{method} of {count} at version {version}"));
        self.needs_latest = false;
        self.last_seen.clone_from(version);
        self.fifo.push(Delta::Replace(Snapshot { current_at, ..snapshot }));
        Ok(watch)
    }

    /// Asking for nothing older than what we have seen keeps a lagging server from taking the cache back in time.
    fn snapshot_version(&self) -> &str {
        if self.needs_latest { "" } else { &self.last_seen }
    }

    async fn back_off(&mut self) {
        sleep(self.backoff.step(&self.env)).await;
    }

    fn report(&self, error: &Error) {
        self.intake.health.failed(error);
        if let Some(on_error) = &self.on_error {
            on_error(error);
        }
    }

    fn trace(&self, key: impl std::fmt::Display, detail: impl std::fmt::Display) {
        self.env.trace(Stage::Frame, &self.intake.health.name, key, detail);
    }
}

async fn resync<K>(fifo: &Fifo<K>, period: &Signal<Duration>) -> Infallible {
    loop {
        sleep(period.wait_for(|period| (!period.is_zero()).then_some(*period)).await).await;
        fifo.push(Delta::Resync(Instant::now()));
    }
}

fn is_overloaded(error: &Error) -> bool {
    error.failure() == Some(Failure::Refused) || error.is_too_many_requests()
}

/// Whether the server cannot serve the version that was asked for: it is too old, or from the server's future.
fn is_unavailable(error: &Error) -> bool {
    error.is_resource_expired() || error.is_gone() || error.is_too_large_resource_version()
}
