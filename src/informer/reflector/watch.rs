//! Following the changes after a snapshot, one watch after another.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{Reflector, is_overloaded, is_unavailable};
use crate::{
    Object,
    client::{
        Error, Failure, RawWatch, Undecodable, WatchOptions,
        wire::{EventType, Raw},
    },
    informer::fifo::Delta,
};

/// A watch that ends sooner than this with no event was not really open. Reopening it at once would be a tight loop.
pub(super) const VERY_SHORT: Duration = Duration::from_secs(1);
/// A watch that takes longer than this to open makes the informer unready.
const OVERDUE: Duration = Duration::from_secs(15);

/// A watch, and when it was asked for or, in a streaming list, when its snapshot ended.
pub(super) struct Watch {
    pub frames: RawWatch,
    pub opened: Instant,
}

/// How a watch ended without an error from the server.
enum Closed {
    Normally,
    AtOnce,
}

impl<K: Object> Reflector<'_, K> {
    /// Watches until a new snapshot is needed.
    pub(super) async fn follow(&mut self, mut open: Option<Watch>) {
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
        let mut has_events = false;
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
            has_events = true;
            in_order |= kind != EventType::Added;
            if in_order {
                self.last_seen = version;
            }
            self.fifo.push(delta);
        }
        Ok(if has_events || watch.opened.elapsed() >= VERY_SHORT { Closed::Normally } else { Closed::AtOnce })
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

    pub(super) fn skip_foreign(&self, raw: &Raw) -> bool {
        let foreign = self.intake.is_foreign(raw);
        if foreign {
            let cause = format!("it is not a {}", self.intake.api.resource().kind());
            self.intake.health.undecodable(&Undecodable { key: raw.header().map(|header| header.key()), cause });
        }
        foreign
    }

    pub(super) async fn open(&self, options: WatchOptions) -> Result<Watch, Error> {
        let (opened, mut opening) = (Instant::now(), pin!(self.intake.api.watch_raw(&options)));
        // The client may spend many minutes on its retries, and the cache stands still all that time.
        let frames = if let Ok(frames) = timeout(OVERDUE, &mut opening).await {
            frames
        } else {
            self.intake.health.problem(format!("unreachable: the server has not opened the watch within {OVERDUE:?}"));
            opening.await
        };
        Ok(Watch { frames: frames?, opened })
    }

    pub(super) fn watch_options(&self, version: &str) -> WatchOptions {
        // A random length keeps clients that started together from reconnecting together.
        WatchOptions::default().resource_version(version).timeout(self.env.jitter(self.options.min_watch_timeout, 1.0))
    }
}
