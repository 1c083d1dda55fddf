//! List, then watch, for ever. Mirrors `tools/cache/reflector.go` and `tools/pager/pager.go`.
//!
//! A watch says what changed after a given resourceVersion, and the server remembers only a few minutes of that.
//! So each *cycle* takes a snapshot and then watches from the snapshot's version, reopening the watch from the last
//! version seen for as long as the server allows. When it does not, the next cycle takes a new snapshot.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{
    InformerOptions,
    fifo::{Delta, Fifo},
    intake::Intake,
    snapshot::Snapshot,
};
use crate::{
    Env, Object,
    client::{
        Error, Failure, ListOptions, RawWatch, Undecodable, WatchOptions,
        wire::{EventType, Raw},
    },
    support::{backoff::Backoff, signal::Signal, trace::Stage},
};

const PAGE_SIZE: u32 = 500;
/// A watch that ends sooner than this with no event was not really open. Reopening it at once would be a tight loop.
const VERY_SHORT: Duration = Duration::from_secs(1);
/// A streaming list that is silent this long before its end comes from a server that ignored the request for one.
const STREAM_SILENCE: Duration = Duration::from_secs(30);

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

/// A watch, and when it was asked for.
struct Watch {
    frames: RawWatch,
    opened: Instant,
    has_events: bool,
}

/// How a watch ended without an error from the server.
#[derive(PartialEq)]
enum Closed {
    Normally,
    AtOnce,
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
                if let Some(watch) = self.take_snapshot(asked).await {
                    current_at = asked;
                    tokio::select! {
                        biased;
                        never = resync(self.fifo, resync_period) => match never {},
                        () = self.follow(watch) => {}
                    }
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
    #[expect(clippy::option_option, reason = "no snapshot, a snapshot alone, or one with its watch")]
    async fn take_snapshot(&mut self, current_at: Option<Instant>) -> Option<Option<Watch>> {
        let streamed = if self.options.streaming { self.stream().await } else { None };
        let (snapshot, watch) = match streamed {
            Some((snapshot, watch)) => (snapshot, Some(watch)),
            None => (self.list().await.inspect_err(|error| self.report(error)).ok()?, None),
        };
        let method = if watch.is_some() { "stream" } else { "list" };
        self.intake.health.snapshot_taken(method);
        let (count, version) = (snapshot.objects.len(), &snapshot.resource_version);
        self.trace("", format_args!("{method} of {count} at version {version}"));
        self.needs_latest = false;
        self.last_seen.clone_from(version);
        self.fifo.push(Delta::Replace(Snapshot { current_at, ..snapshot }));
        Some(watch)
    }

    /// A streaming list. `None` means that a plain list should be tried, in this cycle only.
    async fn stream(&mut self) -> Option<(Snapshot<K>, Watch)> {
        loop {
            match self.stream_once().await {
                Ok(Ok(streamed)) => return Some(streamed),
                Ok(Err(Closed::Normally)) => {}
                Ok(Err(Closed::AtOnce)) => return None,
                Err(error) if is_overloaded(&error) => {
                    self.intake.health.failed(&error);
                    self.back_off().await;
                }
                // Only once: a server that refuses even its latest version would otherwise be asked in a tight loop.
                Err(error) if is_unavailable(&error) && !self.snapshot_version().is_empty() => self.needs_latest = true,
                Err(error) => {
                    tracing::debug!(informer = self.intake.health.name, %error, "no streaming list; trying a plain one");
                    return None;
                }
            }
        }
    }

    async fn stream_once(&self) -> Result<Result<(Snapshot<K>, Watch), Closed>, Error> {
        let mut watch = self.open(self.watch_options(self.snapshot_version()).initial_events()).await?;
        let mut snapshot = Snapshot::new();
        let patience = if self.env.is_replay() { Duration::MAX } else { STREAM_SILENCE };
        loop {
            let (kind, raw) = match timeout(patience, watch.frames.next()).await {
                Ok(Ok(Some(frame))) => frame,
                Ok(Err(error)) if error.failure() != Some(Failure::Lost) => return Err(error),
                // Starting over at once is for a stream that broke, not for a server that always hangs up early.
                Ok(_) if watch.opened.elapsed() >= VERY_SHORT => return Ok(Err(Closed::Normally)),
                Ok(_) | Err(_) => return Ok(Err(Closed::AtOnce)),
            };
            match kind {
                _ if self.skip_foreign(&raw) => {}
                EventType::Added | EventType::Modified => snapshot.insert(self.intake, &raw),
                EventType::Deleted => snapshot.remove(&raw),
                EventType::Bookmark if raw.ends_initial_events() => {
                    snapshot.resource_version = raw.header().unwrap_or_default().resource_version;
                    return Ok(Ok((snapshot, Watch { has_events: true, ..watch })));
                }
                EventType::Bookmark => {}
            }
        }
    }

    async fn list(&mut self) -> Result<Snapshot<K>, Error> {
        // Version 0 accepts whatever the server has cached, which spares etcd when a thousand clients start at once.
        let version =
            if self.last_seen.is_empty() && !self.needs_latest { "0" } else { self.snapshot_version() }.to_owned();
        // Only etcd can page a given version, so asking for pages would take the list away from the server's cache.
        let from_cache = !matches!(&*version, "" | "0") && !self.server_pages;
        let limit = self.options.page_size.unwrap_or(if from_cache { 0 } else { PAGE_SIZE });
        match self.list_pages(&version, limit).await {
            Err(error) if is_unavailable(&error) => {
                self.needs_latest = true;
                self.list_pages("", limit).await
            }
            outcome => outcome,
        }
    }

    async fn list_pages(&mut self, version: &str, limit: u32) -> Result<Snapshot<K>, Error> {
        let first = ListOptions::default().resource_version(version);
        let (mut snapshot, mut token) = (Snapshot::new(), String::new());
        let mut page = first.clone().limit(limit);
        loop {
            let meta = match self.intake.api.list_raw(&page, |raw| snapshot.insert(self.intake, &raw)).await {
                // The snapshot was compacted away while we paged through it. All at once cannot meet that fate.
                Err(error) if error.is_resource_expired() && !token.is_empty() => {
                    (snapshot, token, page) = (Snapshot::new(), String::new(), first.clone());
                    continue;
                }
                outcome => outcome?,
            };
            if token.is_empty() {
                snapshot.resource_version = meta.resource_version;
            }
            if meta.continue_token.is_empty() {
                return Ok(snapshot);
            }
            if meta.continue_token == token {
                let request = format!("list {}", self.intake.health.name);
                return Err(Error::Decode { request, cause: "a page leads to itself".into() });
            }
            self.server_pages |= version == "0";
            token = meta.continue_token;
            page = page.continue_from(&token);
        }
    }

    /// Watches until a new snapshot is needed.
    async fn follow(&mut self, mut open: Option<Watch>) {
        let health = Arc::clone(&self.intake.health);
        loop {
            let opened = match open.take() {
                Some(watch) => Ok(watch),
                None => self.open(self.watch_options(&self.last_seen)).await,
            };
            let was_open = opened.is_ok();
            let outcome = match opened {
                Ok(watch) => self.read(watch).await,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(Closed::Normally) => {}
                Ok(Closed::AtOnce) => return health.problem("watch closed: the server ends each watch at once".into()),
                // The server is down or busy, and nothing is wrong with our version. A list would only add load.
                Err(error) if is_overloaded(&error) => {
                    health.failed(&error);
                    self.back_off().await;
                }
                Err(error) if !was_open => return self.report(&error),
                Err(error) if is_unavailable(&error) => {
                    return tracing::debug!(informer = health.name, %error, "the watch fell behind; listing again");
                }
                Err(error) => return health.failed(&error),
            }
        }
    }

    async fn read(&mut self, mut watch: Watch) -> Result<Closed, Error> {
        self.intake.health.watching();
        // A watch from no version begins with the present objects in no order, so their versions are no place to resume.
        let mut in_order = !matches!(&*self.last_seen, "" | "0");
        loop {
            self.fifo.wait_for_room().await;
            let (kind, raw) = match watch.frames.next().await {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(error) if matches!(error.failure(), Some(Failure::Lost | Failure::Timeout)) => {
                    self.intake.health.failed(&error);
                    break;
                }
                Err(error) => return Err(error),
            };
            let Some((delta, version)) = self.delta(kind, &raw) else { continue };
            watch.has_events = true;
            in_order |= kind != EventType::Added;
            if in_order {
                self.last_seen = version;
            }
            self.fifo.push(delta);
        }
        Ok(if watch.has_events || watch.opened.elapsed() >= VERY_SHORT { Closed::Normally } else { Closed::AtOnce })
    }

    /// What a frame means for the store, and its version.
    fn delta(&self, kind: EventType, raw: &Raw) -> Option<(Delta<K>, String)> {
        if self.skip_foreign(raw) {
            return None;
        }
        let (key, object) = match (kind != EventType::Bookmark).then(|| self.intake.admit(raw)) {
            Some(Ok((key, object))) => (Some(key), Some(object)),
            Some(Err(Undecodable { key, .. })) => (Some(key?), None),
            None => (None, None),
        };
        let version = match &object {
            Some(object) => object.identity().resource_version.to_owned(),
            None => Some(raw.header()?.resource_version).filter(|version| !version.is_empty())?,
        };
        self.trace(
            std::fmt::from_fn(|f| key.iter().try_for_each(|key| write!(f, "{key}"))),
            format_args!("{kind} at version {version}"),
        );
        let delta = match (kind, key, object) {
            (EventType::Deleted, Some(key), object) => Delta::Delete(key, object, version.clone()),
            (_, Some(key), Some(object)) => Delta::Upsert(key, object),
            // An object that does not decode is not gone. Its cached copy stays, and only the version moves on.
            _ => Delta::Bookmark(version.clone()),
        };
        Some((delta, version))
    }

    fn skip_foreign(&self, raw: &Raw) -> bool {
        let foreign = self.intake.is_foreign(raw);
        if foreign {
            let cause = format!("it is not a {}", self.intake.api.resource().kind());
            self.intake.health.undecodable(&Undecodable { key: raw.header().map(|header| header.key()), cause });
        }
        foreign
    }

    async fn open(&self, options: WatchOptions) -> Result<Watch, Error> {
        let opened = Instant::now();
        Ok(Watch { frames: self.intake.api.watch_raw(&options).await?, opened, has_events: false })
    }

    fn watch_options(&self, version: &str) -> WatchOptions {
        // A random length keeps clients that started together from reconnecting together.
        WatchOptions::default().resource_version(version).timeout(self.env.jitter(self.options.min_watch_timeout, 1.0))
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
        fifo.push(Delta::Resync);
    }
}

fn is_overloaded(error: &Error) -> bool {
    error.failure() == Some(Failure::Refused) || error.is_too_many_requests()
}

/// Whether the server cannot serve the version that was asked for: it is too old, or from the server's future.
fn is_unavailable(error: &Error) -> bool {
    error.is_resource_expired() || error.is_gone() || error.is_too_large_resource_version()
}
