//! The changes that the reflector has read and the store has not yet seen. Mirrors `tools/cache/the_real_fifo.go`.
//!
//! Nothing is merged and nothing is reordered, across keys too, so the store passes only through states that the
//! server was really in.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{snapshot::Snapshot, stored::Stored};
use crate::{ObjectKey, support::signal::Signal};

/// At most this many deltas are applied under one lock of the store.
const BATCH: usize = 1000;
/// The reflector stops reading while this many wait, and the backlog stays on the server's side of the connection.
const BACKLOG: usize = 2000;

pub(super) enum Delta<K> {
    /// `ADDED` or `MODIFIED`. The store's content decides which of the two the handlers hear.
    Upsert(ObjectKey, Stored<K>),
    /// `DELETED`, with the final state if that could be decoded, and the version.
    Delete(ObjectKey, Option<Stored<K>>, String),
    /// A whole new content.
    Replace(Snapshot<K>),
    /// Time to remind handlers of everything in the store, and when that time came.
    Resync(Instant),
    /// Only the version has moved.
    Bookmark(String),
}

impl<K> Delta<K> {
    fn key(&self) -> Option<&ObjectKey> {
        if let Self::Upsert(key, _) | Self::Delete(key, ..) = self { Some(key) } else { None }
    }
}

pub(super) struct Fifo<K>(Signal<VecDeque<Delta<K>>>);

impl<K> Fifo<K> {
    pub fn new() -> Self {
        Self(Signal::default())
    }

    pub fn push(&self, delta: Delta<K>) {
        self.0.update(|deltas| deltas.push_back(delta));
    }

    pub async fn wait_for_room(&self) {
        self.0.wait_until(|deltas| deltas.len() < BACKLOG).await;
    }

    /// Waits for the next deltas: either one that concerns the whole store, or a run that concerns different keys.
    pub async fn pop_batch(&self) -> Vec<Delta<K>> {
        self.0.wait_until(|deltas| !deltas.is_empty()).await;
        self.0.update(|deltas| {
            let mut seen = foldhash::HashSet::default();
            let run = deltas.iter().take(BATCH).map_while(Delta::key).take_while(|&key| seen.insert(key)).count();
            deltas.drain(..run.max(1)).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn delete(name: &str) -> Delta<()> {
        Delta::Delete(name.into(), None, String::new())
    }

    fn batches(fifo: &Fifo<()>) -> Vec<Vec<String>> {
        let names = |batch: Vec<Delta<()>>| {
            batch.iter().map(|delta| delta.key().map_or("*".into(), ToString::to_string)).collect()
        };
        std::iter::from_fn(|| fifo.pop_batch().now_or_never()).map(names).collect()
    }

    #[test]
    fn a_batch_keeps_arrival_order_and_ends_before_a_repeated_key_or_a_marker() {
        let fifo = Fifo::new();
        for delta in [
            delete("a"),
            delete("b"),
            delete("a"),
            Delta::Resync(Instant::now()),
            Delta::Bookmark("1".into()),
            delete("c"),
        ] {
            fifo.push(delta);
        }
        assert_eq!(batches(&fifo), [&["a", "b"][..], &["a"], &["*"], &["*"], &["c"]]);
    }

    #[test]
    fn batches_and_the_backlog_are_bounded() {
        let fifo = Fifo::new();
        (0..1999).for_each(|n| fifo.push(delete(&n.to_string())));
        assert!(fifo.wait_for_room().now_or_never().is_some());
        fifo.push(delete("last"));
        assert!(fifo.wait_for_room().now_or_never().is_none());
        assert_eq!(batches(&fifo).iter().map(Vec::len).collect::<Vec<_>>(), [1000, 1000]);
    }
}
