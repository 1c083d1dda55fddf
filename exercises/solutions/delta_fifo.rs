//! DeltaFIFO. Chapter 4 explains it. In client-go it is `tools/cache/delta_fifo.go`.
//!
//! It stands between the reflector and the store. The reflector calls `add`, `update`, `delete` and `replace`, which
//! queue *deltas*. Someone else calls `pop`, and applies those deltas to the store. So the FIFO only reads the store,
//! and the store lags behind: an object may be in the FIFO, in the store, or in both.

use std::collections::{BTreeMap, VecDeque};

use crate::given::object::Object;

/// One piece of news about an object.
#[derive(Clone)]
pub struct Delta {
    pub kind: Kind,
    pub object: Object,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Added,
    Updated,
    /// A watch reported the deletion, with the object's final state.
    Deleted,
    /// The object was in a list.
    Replaced,
    /// The object was missing from a list. This is the newest copy that we had.
    Tombstone,
    /// A resync: nothing has changed.
    Sync,
}

impl Kind {
    pub fn is_deletion(self) -> bool {
        matches!(self, Self::Deleted | Self::Tombstone)
    }
}

#[derive(Default)]
pub struct DeltaFifo {
    /// The names that have deltas waiting, each once, in the order of their first deltas.
    pub order: VecDeque<String>,
    /// The waiting deltas of each name, oldest first.
    pub deltas: BTreeMap<String, Vec<Delta>>,
    /// How many more pops it takes until all of the first list has left. `None` until that list has come.
    initial_pops: Option<usize>,
}

impl DeltaFifo {
    pub fn add(&mut self, object: Object) {
        self.push(Kind::Added, object);
    }

    pub fn update(&mut self, object: Object) {
        self.push(Kind::Updated, object);
    }

    /// Queues one delta. Of two deletions in a row only one stays: the first, unless that is a tombstone.
    fn push(&mut self, kind: Kind, object: Object) {
        if !self.deltas.contains_key(&object.name) {
            self.order.push_back(object.name.clone());
        }
        let deltas = self.deltas.entry(object.name.clone()).or_default();
        if kind.is_deletion() {
            match deltas.last().map(|last| last.kind) {
                Some(Kind::Deleted) => return,
                Some(Kind::Tombstone) => _ = deltas.pop(),
                _ => {}
            }
        }
        deltas.push(Delta { kind, object });
    }

    /// Takes out all the deltas of the name that has waited longest, and counts `initial_pops` down.
    pub fn pop(&mut self) -> Option<Vec<Delta>> {
        let name = self.order.pop_front()?;
        if let Some(pops) = &mut self.initial_pops {
            *pops = pops.saturating_sub(1);
        }
        self.deltas.remove(&name)
    }

    /// Queues a deletion, unless the object is neither in the FIFO nor in the store.
    pub fn delete(&mut self, object: Object, store: &BTreeMap<String, Object>) {
        if self.deltas.contains_key(&object.name) || store.contains_key(&object.name) {
            self.push(Kind::Deleted, object);
        }
    }

    /// Queues each object of a list. Then, in the order of their names, it queues a tombstone for each object that is
    /// in the FIFO or in the store, but not in the list. The first call also sets `initial_pops`.
    pub fn replace(&mut self, list: Vec<Object>, store: &BTreeMap<String, Object>) {
        // The newest copy of everything that we know of. What the list has too is taken out below.
        let mut missing = store.clone();
        for (name, deltas) in &self.deltas {
            if let Some(newest) = deltas.last() {
                missing.insert(name.clone(), newest.object.clone());
            }
        }
        for object in list {
            missing.remove(&object.name);
            self.push(Kind::Replaced, object);
        }
        for object in missing.into_values() {
            self.push(Kind::Tombstone, object);
        }
        if self.initial_pops.is_none() {
            self.initial_pops = Some(self.order.len());
        }
    }

    /// Queues each object of the store again, unless it has deltas waiting.
    pub fn resync(&mut self, store: &BTreeMap<String, Object>) {
        for (name, object) in store {
            if !self.deltas.contains_key(name) {
                self.push(Kind::Sync, object.clone());
            }
        }
    }

    /// Whether the first list has come, and all of it has been popped.
    pub fn has_synced(&self) -> bool {
        self.initial_pops == Some(0)
    }
}
