//! The changes that the reflector has read and the store has not yet seen. Mirrors `tools/cache/the_real_fifo.go`.
//!
//! Nothing is merged and nothing is reordered, across keys too, so the store passes only through states that the
//! server was really in.
//!
//! client-go's FIFO has a `Replace` method that turns a list into one delta for each object. Here a list stays one
//! delta, and `replace` in `shared_informer.rs` works out what it changes.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;

use super::{Objects, Stored};
use crate::{
    ObjectKey,
    client::{Undecodable, wire::EventType},
    runtime::signal::Signal,
};

/// At most this many deltas are applied under one lock of the store.
const BATCH: usize = 1000;
/// The reflector stops reading while this many wait, and the backlog stays on the server's side of the connection.
const BACKLOG: usize = 2000;

/// One piece of news for the store.
pub enum Delta<K> {
    /// A watch reported that an object was added, modified or deleted.
    Changed(Change<K>),
    /// A watch reported that nothing has changed up to this version.
    Bookmark { resource_version: String, ends_initial_events: bool },
    /// A list brought a whole new content.
    Replace(Snapshot<K>),
    /// It is time to remind handlers of everything in the store. Holds the moment at which that time came.
    Resync(Instant),
}

pub struct Change<K> {
    pub kind: EventType,
    pub key: ObjectKey,
    pub resource_version: String,
    pub object: Result<Stored<K>, Undecodable>,
}

/// The whole content of a collection at one version. It is gathered aside, and queued once it is complete.
pub struct Snapshot<K> {
    pub objects: Objects<K>,
    /// Objects that exist but do not decode.
    pub undecodable: BTreeMap<ObjectKey, Undecodable>,
    pub resource_version: String,
    /// If set, the snapshot holds every write that the server had accepted by then.
    pub current_at: Option<Instant>,
}

impl<K> Snapshot<K> {
    pub fn new() -> Self {
        Self {
            objects: Objects::new(),
            undecodable: BTreeMap::new(),
            resource_version: String::new(),
            current_at: None,
        }
    }

    pub fn insert(&mut self, key: ObjectKey, object: Result<Stored<K>, Undecodable>) {
        match object {
            Ok(object) => {
                self.undecodable.remove(&key);
                self.objects.insert(key, object);
            }
            Err(error) => _ = self.undecodable.insert(key, error),
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.objects.remove(key);
        self.undecodable.remove(key);
    }
}

pub struct Fifo<K>(Signal<VecDeque<Delta<K>>>);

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
            let length = batch_length(deltas);
            deltas.drain(..length).collect()
        })
    }
}

fn batch_length<K>(deltas: &VecDeque<Delta<K>>) -> usize {
    let mut keys = foldhash::HashSet::default();
    for delta in deltas.iter().take(BATCH) {
        let Delta::Changed(change) = delta else { break };
        if !keys.insert(&change.key) {
            break;
        }
    }
    keys.len().max(1)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn delete(name: &str) -> Delta<()> {
        Delta::Changed(Change {
            kind: EventType::Deleted,
            key: name.into(),
            resource_version: String::new(),
            object: Err(Undecodable { key: None, cause: String::new(), metadata: Box::default(), comes_again: false }),
        })
    }

    fn batches(fifo: &Fifo<()>) -> Vec<Vec<String>> {
        let name =
            |delta: &Delta<()>| if let Delta::Changed(change) = delta { change.key.to_string() } else { "*".into() };
        let names = |batch: Vec<Delta<()>>| batch.iter().map(name).collect();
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
            Delta::Bookmark { resource_version: "1".into(), ends_initial_events: false },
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
