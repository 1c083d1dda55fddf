//! List, then watch, for ever. Mirrors `tools/cache/reflector.go`.
//!
//! A watch says what changed after a given resourceVersion, and the server remembers only a few minutes of that.
//! So `list_and_watch` takes a snapshot and then watches from the snapshot's version. It reopens the watch from the
//! last version seen for as long as the server allows. When the server does not, `run` calls it again.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    Delta, InformerObserver, ListWatch,
    fifo::{Fifo, Snapshot},
    list_watch::{OVERDUE, Watch},
};
use crate::{
    Object,
    client::{Error, Failure, WatchOptions, is_unset_or_zero, wire::EventType},
    runtime::{backoff::Backoff, clock::Clock, random::Random, signal::Signal},
};

pub(crate) const DEFAULT_PAGE_SIZE: u32 = 500;
/// A watch that ends sooner than this with no event was not really open. Reopening it at once would be a tight loop.
const VERY_SHORT: Duration = Duration::from_secs(1);
/// A server or a proxy that does not know streaming lists answers with an ordinary watch, whose initial events never
/// end. We tell the two apart by their pace: a list has this much time in hand, and never more.
const PATIENCE: Duration = Duration::from_secs(30);
/// Each new object gives it this much back, so a list is not taken for a watch while it brings 50 objects a second.
const PATIENCE_PER_OBJECT: Duration = Duration::from_millis(20);
/// A proxy that limits the length of a request would cut off every streaming list. Pages are shorter.
const MAX_INTERRUPTIONS: u32 = 5;

pub type WatchErrorHandler = Box<dyn Fn(&Error) + Send + Sync>;

/// client-go's `ReflectorOptions`.
pub struct ReflectorConfig {
    /// Whether to try a streaming list before a plain one.
    pub use_watch_list: bool,
    pub page_size: Option<u32>,
    pub min_watch_timeout: Duration,
    pub clock: Arc<dyn Clock>,
    pub random: Random,
}

pub struct Reflector<'a, K> {
    list_watch: &'a ListWatch<K>,
    fifo: &'a Fifo<K>,
    config: &'a ReflectorConfig,
    /// Zero means never. It can get shorter while the reflector runs.
    resync_period: &'a Signal<Duration>,
    watch_error_handler: Option<WatchErrorHandler>,
    observer: &'a dyn InformerObserver<K>,
    backoff: Backoff,
    /// The version of the last snapshot or event. It is opaque here: it is sent back, and never compared.
    last_sync_resource_version: String,
    /// Whether the next snapshot must be the server's latest, because that version was refused or is not enough.
    /// client-go's `isLastSyncResourceVersionUnavailable`.
    needs_latest: bool,
    /// Whether a list at version 0 came in pages. Then the server has no cache for this resource to answer from.
    paginated_result: bool,
    /// The latest moment that [`Self::require_current_at`] was given.
    current_at: Option<Instant>,
}

/// How one try at a streaming list ended, short of an error.
enum Streamed<'a, K> {
    Complete(Snapshot<K>, Box<Watch<'a, K>>),
    /// It worked for a while, so another try may succeed.
    Interrupted,
    /// The server hung up at once or ran out of time, as it would again.
    Unsupported,
}

/// How a watch ended, short of an error from the server.
enum Closed {
    Normally,
    /// client-go's `VeryShortWatchError`.
    AtOnce,
}

impl<'a, K: Object> Reflector<'a, K> {
    pub fn new(
        list_watch: &'a ListWatch<K>,
        fifo: &'a Fifo<K>,
        config: &'a ReflectorConfig,
        resync_period: &'a Signal<Duration>,
        watch_error_handler: Option<WatchErrorHandler>,
    ) -> Self {
        // Success does not reset it, or a server that fails every other request would be hammered.
        let backoff = Backoff::new(Duration::from_millis(800), 2, Duration::from_secs(30), 1.0)
            .reset_every(Duration::from_secs(120));
        Self {
            list_watch,
            fifo,
            config,
            resync_period,
            watch_error_handler,
            observer: &*list_watch.observer,
            backoff,
            last_sync_resource_version: String::new(),
            needs_latest: false,
            paginated_result: false,
            current_at: None,
        }
    }

    /// Keeps the FIFO filled until this future is dropped. It may then be called again, and goes on with a snapshot.
    pub async fn run(&mut self) -> Infallible {
        loop {
            if let Err(error) = self.list_and_watch().await {
                self.observer.failed(&error);
                if let Some(handler) = &self.watch_error_handler {
                    handler(&error);
                }
            }
            self.back_off().await;
        }
    }

    /// Takes a snapshot, then watches until a new snapshot is needed.
    async fn list_and_watch(&mut self) -> Result<(), Error> {
        let open_watch = if self.config.use_watch_list { self.watch_list().await } else { None };
        if open_watch.is_none() {
            self.list().await?;
        }
        tokio::select! {
            biased;
            never = start_resync(self.fifo, self.resync_period) => match never {},
            outcome = self.watch(open_watch) => outcome,
        }
    }

    /// Takes a snapshot with a plain list.
    async fn list(&mut self) -> Result<(), Error> {
        let wants_pages = self.config.page_size.is_some_and(|size| size > 0);
        // In pages, a version means exactly that old state, and the watch from it would be refused all over again.
        if wants_pages && !self.last_sync_resource_version.is_empty() {
            self.needs_latest = true;
        }
        let version = self.relist_resource_version().to_owned();
        // Only etcd can page a given version, so asking for pages would take the list away from the server's cache.
        let is_from_cache = !is_unset_or_zero(&version) && !self.paginated_result;
        let limit = self.config.page_size.unwrap_or(if is_from_cache { 0 } else { DEFAULT_PAGE_SIZE });
        let listed = match self.list_watch.list(&version, limit).await {
            Err(error) if is_version_unavailable(&error) => {
                self.needs_latest = true;
                self.list_watch.list("", limit).await?
            }
            Err(error) => {
                // One that had to be current may never have listed at 0, and so cannot know that there is a cache.
                self.needs_latest |= is_from_cache && self.current_at.is_some();
                // The server's cache does not page, and the whole list may be what was too much.
                self.needs_latest |= wants_pages;
                return Err(error);
            }
            Ok(listed) => listed,
        };
        if listed.paginated && version == "0" {
            self.paginated_result = true;
        }
        self.sync_with(listed.snapshot, "list");
        Ok(())
    }

    /// Takes a snapshot with a *streaming list*: a watch that begins with every present object, marks the end of those
    /// with a bookmark, and then goes on as an ordinary watch. The server never has to hold a whole list in memory.
    ///
    /// Returns that watch, or `None` if a plain list should be tried this time.
    async fn watch_list(&mut self) -> Option<Watch<'a, K>> {
        let mut interruptions = 0;
        while interruptions < MAX_INTERRUPTIONS {
            match self.handle_list_watch().await {
                Ok(Streamed::Complete(snapshot, watch)) => {
                    self.sync_with(snapshot, "stream");
                    return Some(*watch);
                }
                Ok(Streamed::Interrupted) => {
                    self.observer.stalled("watch closed: the streaming list ends before it is complete");
                    interruptions += 1;
                }
                Ok(Streamed::Unsupported) => return None,
                Err(error) if is_watch_error_retriable(&error) => {
                    self.observer.failed(&error);
                    self.back_off().await;
                }
                // Only once: a server that refuses even its latest version would otherwise be asked in a tight loop.
                Err(error) if is_version_unavailable(&error) && !self.rewatch_resource_version().is_empty() => {
                    self.needs_latest = true;
                }
                Err(error) => {
                    let informer = self.list_watch.api.collection();
                    tracing::debug!(%informer, %error, "no streaming list; trying a plain one");
                    return None;
                }
            }
        }
        None
    }

    /// One try at a streaming list, up to the bookmark that ends its initial events.
    async fn handle_list_watch(&self) -> Result<Streamed<'a, K>, Error> {
        let mut watch = self.open(self.watch_options(self.rewatch_resource_version()).initial_events()).await?;
        let mut snapshot = Snapshot::new();
        let mut deadline = self.config.clock.deadline(PATIENCE);
        loop {
            let Ok(next) = timeout_at(deadline, watch.next()).await else {
                return Ok(Streamed::Unsupported);
            };
            let delta = match next {
                Ok(Some(delta)) => delta,
                Err(error) if error.failure() != Some(Failure::Lost) => return Err(error),
                // What is left is a stream that was closed, or whose connection was lost.
                _ if watch.started.elapsed() < VERY_SHORT => return Ok(Streamed::Unsupported),
                _ => return Ok(Streamed::Interrupted),
            };
            match delta {
                Delta::Changed(change) if change.kind == EventType::Deleted => snapshot.remove(&change.key),
                Delta::Changed(change) => {
                    if change.kind == EventType::Added {
                        deadline = self.config.clock.deadline(PATIENCE).min(deadline + PATIENCE_PER_OBJECT);
                    }
                    snapshot.insert(change.key, change.object);
                }
                Delta::Bookmark { resource_version, ends_initial_events: true } => {
                    snapshot.resource_version = resource_version;
                    return Ok(Streamed::Complete(snapshot, Box::new(watch)));
                }
                _ => {}
            }
        }
    }

    /// Queues a snapshot, to replace everything that the store holds.
    fn sync_with(&mut self, mut snapshot: Snapshot<K>, method: &str) {
        self.observer.listed(method, snapshot.objects.len(), &snapshot.resource_version);
        self.last_sync_resource_version.clone_from(&snapshot.resource_version);
        self.needs_latest = false;
        snapshot.current_at = self.current_at;
        self.fifo.push(Delta::Replace(snapshot));
    }

    /// Opens one watch after another, each from where the last one ended. Returns when a new snapshot is needed.
    async fn watch(&mut self, mut open_watch: Option<Watch<'a, K>>) -> Result<(), Error> {
        loop {
            let watch = match open_watch.take() {
                Some(watch) => watch,
                None => match self.open(self.watch_options(&self.last_sync_resource_version)).await {
                    Ok(watch) => watch,
                    // The server is down or busy, and nothing is wrong with our version. A list would only add load.
                    Err(error) if is_watch_error_retriable(&error) => {
                        self.observer.failed(&error);
                        self.back_off().await;
                        continue;
                    }
                    Err(error) => return Err(error),
                },
            };
            match self.handle_watch(watch).await {
                Ok(Closed::Normally) => {}
                Ok(Closed::AtOnce) => {
                    self.observer.stalled("watch closed: the server ends each watch at once");
                    return Ok(());
                }
                Err(error) if is_watch_error_retriable(&error) => {
                    self.observer.failed(&error);
                    self.back_off().await;
                }
                // "410 Gone": the server has forgotten our version. That is routine, and a new list mends it.
                Err(error) if is_version_unavailable(&error) => {
                    self.observer.fell_behind(&error);
                    return Ok(());
                }
                Err(error) => {
                    self.observer.failed(&error);
                    return Ok(());
                }
            }
        }
    }

    /// Moves the deltas of one watch to the FIFO, and remembers how far it got.
    async fn handle_watch(&mut self, mut watch: Watch<'a, K>) -> Result<Closed, Error> {
        self.observer.watching();
        // A watch from no version begins with the present objects in no order, so their versions are no place to resume.
        let mut is_in_order = !is_unset_or_zero(&self.last_sync_resource_version);
        let mut had_events = false;
        loop {
            self.fifo.wait_for_room().await;
            let delta = match watch.next().await {
                Ok(Some(delta)) => delta,
                Ok(None) => break,
                // A broken connection loses nothing: the next watch starts after the last delta that we have.
                Err(error) if matches!(error.failure(), Some(Failure::Lost | Failure::Timeout)) => {
                    self.observer.failed(&error);
                    break;
                }
                Err(error) => return Err(error),
            };
            self.observer.received(&delta);
            had_events = true;
            let (kind, resource_version) = match &delta {
                Delta::Changed(change) => (change.kind, &change.resource_version),
                Delta::Bookmark { resource_version, .. } => (EventType::Bookmark, resource_version),
                Delta::Replace(_) | Delta::Resync(_) => unreachable!("only the reflector makes these"),
            };
            if kind != EventType::Added {
                is_in_order = true;
            }
            if is_in_order {
                self.last_sync_resource_version.clone_from(resource_version);
            }
            self.fifo.push(delta);
        }
        if had_events || watch.started.elapsed() >= VERY_SHORT { Ok(Closed::Normally) } else { Ok(Closed::AtOnce) }
    }

    async fn open(&self, options: WatchOptions) -> Result<Watch<'a, K>, Error> {
        let mut opening = pin!(self.list_watch.watch(&options));
        if let Ok(outcome) = timeout(OVERDUE, &mut opening).await {
            return outcome;
        }
        // The client may spend many minutes on its retries, and the cache stands still all that time.
        self.observer.stalled(&format!("unreachable: the server has not opened the watch within {OVERDUE:?}"));
        opening.await
    }

    fn watch_options(&self, resource_version: &str) -> WatchOptions {
        // A random length keeps clients that started together from reconnecting together.
        let length = self.config.random.jitter(self.config.min_watch_timeout, 1.0);
        WatchOptions::default().resource_version(resource_version).timeout(length)
    }

    /// The version for a plain list. The first accepts whatever the server has cached, which spares etcd when a
    /// thousand clients start at once.
    fn relist_resource_version(&self) -> &str {
        if self.last_sync_resource_version.is_empty() && !self.needs_latest {
            return "0";
        }
        self.rewatch_resource_version()
    }

    /// The version for a streaming list; empty means the latest. Asking for nothing older than what we have seen keeps
    /// a lagging server from taking the cache back in time.
    fn rewatch_resource_version(&self) -> &str {
        if self.needs_latest { "" } else { &self.last_sync_resource_version }
    }

    /// Makes the next snapshot one that holds every write which the server had accepted by `moment`.
    pub fn require_current_at(&mut self, moment: Option<Instant>) {
        if moment > self.current_at {
            self.current_at = moment;
            self.needs_latest = true;
        }
    }

    async fn back_off(&mut self) {
        sleep(self.backoff.step(&self.config.random)).await;
    }
}

async fn start_resync<K>(fifo: &Fifo<K>, period: &Signal<Duration>) -> Infallible {
    loop {
        period.wait_until(|period| !period.is_zero()).await;
        let current = period.get();
        if timeout(current, period.wait_until(|period| *period != current)).await.is_err() {
            fifo.push(Delta::Resync(Instant::now()));
        }
    }
}

/// Whether the server is down or busy.
fn is_watch_error_retriable(error: &Error) -> bool {
    error.failure() == Some(Failure::Refused) || error.is_too_many_requests()
}

/// Whether the server cannot serve the version that was asked for: it is too old, or from the server's future.
fn is_version_unavailable(error: &Error) -> bool {
    error.is_resource_expired() || error.is_gone() || error.is_too_large_resource_version()
}
