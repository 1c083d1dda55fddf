//! Taking a snapshot with a *streaming list*: a watch that begins with every present object, marks the end of those
//! with a bookmark, and then goes on as an ordinary watch. The server never has to hold a whole list in memory.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{
    Reflector, is_overloaded, is_unavailable,
    watch::{VERY_SHORT, Watch},
};
use crate::{
    Object,
    client::{Error, Failure, RawWatch, wire::EventType},
    informer::snapshot::Snapshot,
};

/// A streaming list that is silent this long before its end comes from a server that ignored the request for one.
const SILENCE: Duration = Duration::from_secs(30);
/// A proxy that limits the length of a request would cut off every try. Pages are shorter.
const MAX_INTERRUPTIONS: u32 = 5;

/// How one try ended, short of an error.
enum Streamed<K> {
    Whole(Snapshot<K>, Box<RawWatch>),
    /// It worked for a while, so another try may succeed.
    Interrupted,
    /// The server hung up at once or fell silent, as it would again.
    Unsupported,
}

impl<K: Object> Reflector<'_, K> {
    /// `None` means that a plain list should be tried, in this cycle only.
    pub(super) async fn stream(&mut self) -> Option<(Snapshot<K>, Watch)> {
        let mut interruptions = 0;
        loop {
            match self.stream_once().await {
                Ok(Streamed::Whole(snapshot, frames)) => {
                    return Some((snapshot, Watch { frames: *frames, opened: Instant::now() }));
                }
                Ok(Streamed::Interrupted) => {
                    self.intake.health.problem("watch closed: the streaming list ends before it is complete".into());
                    interruptions += 1;
                    if interruptions == MAX_INTERRUPTIONS {
                        return None;
                    }
                }
                Ok(Streamed::Unsupported) => return None,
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

    async fn stream_once(&self) -> Result<Streamed<K>, Error> {
        let mut watch = self.open(self.watch_options(self.snapshot_version()).initial_events()).await?;
        let mut snapshot = Snapshot::new();
        let patience = if self.env.is_replay() { Duration::MAX } else { SILENCE };
        loop {
            let (kind, raw) = match timeout(patience, watch.frames.next()).await {
                Ok(Ok(Some(frame))) => frame,
                Ok(Err(error)) if error.failure() != Some(Failure::Lost) => return Err(error),
                Ok(_) if watch.opened.elapsed() >= VERY_SHORT => return Ok(Streamed::Interrupted),
                Ok(_) | Err(_) => return Ok(Streamed::Unsupported),
            };
            match kind {
                _ if self.skip_foreign(&raw) => {}
                EventType::Added | EventType::Modified => snapshot.insert(self.intake, &raw),
                EventType::Deleted => snapshot.remove(&raw),
                EventType::Bookmark if raw.ends_initial_events() => {
                    snapshot.resource_version = raw.header().unwrap_or_default().resource_version;
                    return Ok(Streamed::Whole(snapshot, Box::new(watch.frames)));
                }
                EventType::Bookmark => {}
            }
        }
    }
}
