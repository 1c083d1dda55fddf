//! Reading your own writes. Does the job of `tools/cache/mutation_cache.go`.
//!
//! A write returns before the watch echoes it. A sync that ran in between would see the old object and write again.
//! So the reply to each write is laid over the store until the store catches up.
//!
//! One comparison decides everything. The watch delivers a resource's changes in version order, so if the store's
//! version has reached that of a write, the store holds that write *or something later*, perhaps a deletion. Such a
//! reply is ignored, which is why a late one can neither roll the cache back nor revive an object.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{indexer::Store, stored::Stored};
use crate::{Object, ObjectKey};

/// How many deletions of objects that the cache never held are remembered. It need only exceed the writes in flight.
const UNSEEN_KEPT: usize = 256;

pub(super) struct Overlay<K> {
    /// Objects that we wrote, at versions that the store has not reached. `None` if the write took the object
    /// out of the informer's selection.
    written: BTreeMap<ObjectKey, (u64, Option<Stored<K>>)>,
    /// The keys of `written`, in the order in which the store will catch up with them.
    by_version: BTreeSet<(u64, ObjectKey)>,
    /// The UIDs of objects that we deleted and that the store or `written` still holds.
    deleted: BTreeMap<ObjectKey, String>,
    /// The UIDs of objects that we deleted before we saw them. The reply that created one may still be on its way.
    deleted_unseen: VecDeque<String>,
}

impl<K> Overlay<K> {
    pub fn new() -> Self {
        let (written, by_version, deleted, deleted_unseen) = Default::default();
        Self { written, by_version, deleted, deleted_unseen }
    }

    pub fn objects(&self) -> impl Iterator<Item = (&ObjectKey, &Stored<K>)> {
        self.written.iter().filter_map(|(key, (_, object))| Some((key, object.as_ref()?)))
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
        let object = match self.overlay.written.get(key) {
            Some((_, written)) => written.as_ref()?,
            None => self.objects.get(key)?,
        };
        self.overlay.deleted.get(key).is_none_or(|uid| uid != object.identity().uid).then_some(object)
    }

    /// Whether a write at `version` is news.
    pub fn is_behind(&self, key: &ObjectKey, version: u64) -> bool {
        self.version().is_some_and(|reached| reached < version)
            && self.overlay.written.get(key).is_none_or(|&(written, _)| written < version)
    }

    pub fn note_write(&mut self, key: &ObjectKey, version: u64, object: Option<Stored<K>>) {
        if self.is_behind(key, version) {
            let is_deleted =
                |object: &Stored<K>| self.overlay.deleted_unseen.iter().any(|uid| uid == object.identity().uid);
            let object = object.filter(|object| !is_deleted(object));
            self.forget_write(key);
            self.indexes.iter_mut().for_each(|index| index.update_written(key, None, object.as_ref()));
            self.overlay.by_version.insert((version, key.clone()));
            self.overlay.written.insert(key.clone(), (version, object));
        }
    }

    pub fn note_deletion(&mut self, key: &ObjectKey, uid: &str) {
        if self.visible(key).is_some_and(|object| object.identity().uid == uid) {
            self.overlay.deleted.insert(key.clone(), uid.to_owned());
        } else if !uid.is_empty() {
            self.overlay.deleted_unseen.truncate(UNSEEN_KEPT - 1);
            self.overlay.deleted_unseen.push_front(uid.to_owned());
        }
    }

    /// Drops what the store has caught up with. `before` is the store's version before the latest changes.
    pub fn trim_overlay(&mut self, before: Option<u64>) {
        // A version that went backwards means a cluster restored from a backup, in which our writes never happened.
        let reached = self.version().filter(|&now| Some(now) >= before);
        let is_over = |&&(version, _): &&(u64, _)| reached.is_none_or(|reached| version <= reached);
        while let Some((_, key)) = self.overlay.by_version.first().filter(is_over).cloned() {
            self.forget_write(&key);
        }
        if reached.is_none() {
            self.overlay = Overlay::new();
        }
        let Overlay { written, deleted, .. } = &mut self.overlay;
        deleted.retain(|key, uid| {
            let mut copies =
                written.get(key).and_then(|(_, object)| object.as_ref()).into_iter().chain(self.objects.get(key));
            copies.any(|object| object.identity().uid == uid)
        });
    }

    fn forget_write(&mut self, key: &ObjectKey) {
        if let Some((version, object)) = self.overlay.written.remove(key) {
            self.overlay.by_version.remove(&(version, key.clone()));
            self.indexes.iter_mut().for_each(|index| index.update_written(key, object.as_ref(), None));
        }
    }

    pub fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }
}
