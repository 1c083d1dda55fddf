//! Reading your own writes. Does the job of `tools/cache/mutation_cache.go`.
//!
//! A write returns before the watch echoes it. A sync that ran in between would see the old object and write again.
//! So the reply to each write is laid over the store until the store catches up.
//!
//! One comparison decides everything. The watch delivers a resource's changes in version order, so if the store's
//! version has reached that of a write, the store holds that write *or something later*, perhaps a deletion. Such a
//! reply is ignored, which is why a late one can neither roll the cache back nor revive an object.

use std::collections::BTreeMap;

use super::{indexer::Store, stored::Stored};
use crate::{Object, ObjectKey};

pub(super) struct Overlay<K> {
    /// Objects that we wrote, at versions that the store has not reached.
    written: BTreeMap<ObjectKey, (u64, Stored<K>)>,
    /// The UIDs of objects that we deleted and that the store or `written` still holds.
    deleted: BTreeMap<ObjectKey, String>,
}

impl<K> Overlay<K> {
    pub fn new() -> Self {
        Self { written: BTreeMap::new(), deleted: BTreeMap::new() }
    }

    /// The keys under which readers may see something other than what the store holds.
    pub fn written_keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.written.keys()
    }

    pub fn has_written(&self, key: &ObjectKey) -> bool {
        self.written.contains_key(key)
    }
}

impl<K: Object> Store<K> {
    /// What a reader sees under `key`.
    pub fn visible(&self, key: &ObjectKey) -> Option<&Stored<K>> {
        let object = self.overlay.written.get(key).map(|(_, object)| object).or_else(|| self.objects.get(key))?;
        self.overlay.deleted.get(key).is_none_or(|uid| uid != object.identity().uid).then_some(object)
    }

    /// Whether a write at `version` is news.
    pub fn is_behind(&self, key: &ObjectKey, version: u64) -> bool {
        self.version().is_some_and(|reached| reached < version)
            && self.overlay.written.get(key).is_none_or(|&(written, _)| written < version)
    }

    pub fn note_write(&mut self, key: &ObjectKey, version: u64, object: Stored<K>) {
        if self.is_behind(key, version) {
            self.overlay.written.insert(key.clone(), (version, object));
        }
    }

    pub fn note_deletion(&mut self, key: &ObjectKey, uid: &str) {
        if self.visible(key).is_some_and(|object| object.identity().uid == uid) {
            self.overlay.deleted.insert(key.clone(), uid.to_owned());
        }
    }

    /// Drops what the store has caught up with. `before` is the store's version before the latest changes.
    pub fn trim_overlay(&mut self, before: Option<u64>) {
        // A version that went backwards means a cluster restored from a backup, in which our writes never happened.
        let Some(reached) = self.version().filter(|&now| Some(now) >= before) else {
            self.overlay = Overlay::new();
            return;
        };
        let Overlay { written, deleted } = &mut self.overlay;
        written.retain(|_, &mut (version, _)| version > reached);
        deleted.retain(|key, uid| {
            let mut copies = written.get(key).map(|(_, object)| object).into_iter().chain(self.objects.get(key));
            copies.any(|object| object.identity().uid == uid)
        });
    }

    pub fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }
}
