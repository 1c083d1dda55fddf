//! Reading your own writes. Does the job of `tools/cache/mutation_cache.go`.
//!
//! A write returns before the watch echoes it. A sync that ran in between would see the old object and write again.
//! So the reply to each write is laid over the store until the store catches up.
//!
//! One comparison decides everything. The watch delivers a resource's changes in version order, so if the store's
//! version has reached that of a write, the store holds that write *or something later*, perhaps a deletion. Such a
//! reply is ignored, which is why a late one can neither roll the cache back nor revive an object.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Weak,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Object, ObjectKey,
    client::{Undecodable, is_unset_or_zero},
    informer::{IndexFn, IndexedMap, InformerError, InformerState, Objects, Store, Stored},
};

/// How many deletions of objects that the cache never held are remembered. It need only exceed the writes in flight.
const UNSEEN_KEPT: usize = 256;
/// This long after we deleted an object, a snapshot that still had it is believed: a restore from a backup
/// may have brought the object back. A list seldom takes that long: it is how often etcd forgets old states.
const DELETION_TRUSTED_FOR: Duration = Duration::from_secs(300);

/// A store that shows readers this process's own writes, laid over what the watch has delivered.
pub struct OwnWrites<K> {
    /// The informer whose store this is. It decides which writes belong here, and decodes them.
    pub informer: Weak<InformerState<K>>,
    watched: IndexedMap<K>,
    /// The versions of our writes that `watched` has not reached.
    versions: BTreeMap<ObjectKey, u64>,
    /// The same, in the order in which `watched` will catch up with them.
    by_version: BTreeSet<(u64, ObjectKey)>,
    /// The objects of those writes. One is missing if the write took it out of the informer's selection.
    written: IndexedMap<K>,
    /// Those in `written` of which only the server knows whether the informer's selection still has them.
    guessed: BTreeSet<ObjectKey>,
    /// Those of our writes whose reply does not decode, with their versions. A snapshot may be older than they are.
    undecodable: BTreeMap<ObjectKey, (u64, Undecodable)>,
    /// The objects that we deleted and that `watched` or `written` still holds.
    deleted: BTreeMap<ObjectKey, OwnDeletion>,
    /// The UIDs of objects that we deleted before we saw them. The reply that created one may still be on its way.
    deleted_unseen: VecDeque<String>,
    /// For an informer with a watch for each of several namespaces: the version that each has reached.
    reached_in: BTreeMap<String, u64>,
    /// Then, the namespace of the latest change. The version that is set next is that change's.
    latest_namespace: String,
}

struct OwnDeletion {
    uid: String,
    at: Instant,
    /// Whether a snapshot has had the object since.
    is_in_doubt: bool,
}

impl<K: Object> OwnWrites<K> {
    pub fn over(watched: IndexedMap<K>) -> Self {
        Self {
            informer: Weak::new(),
            watched,
            versions: BTreeMap::new(),
            by_version: BTreeSet::new(),
            written: IndexedMap::new(),
            guessed: BTreeSet::new(),
            undecodable: BTreeMap::new(),
            deleted: BTreeMap::new(),
            deleted_unseen: VecDeque::new(),
            reached_in: BTreeMap::new(),
            latest_namespace: String::new(),
        }
    }

    /// For an informer that watches each of these on its own. Versions rise only within each.
    pub fn for_namespaces(self, namespaces: &BTreeSet<String>) -> Self {
        Self { reached_in: namespaces.iter().map(|namespace| (namespace.clone(), 0)).collect(), ..self }
    }

    /// Whether a write at `version` is news.
    pub fn is_behind(&self, key: &ObjectKey, version: u64) -> bool {
        // After a list without a version, only the object itself can tell.
        let seen = if is_unset_or_zero(&self.watched.resource_version) { self.watched.get(key) } else { None };
        self.reached_for(key).is_some_and(|reached| reached < version)
            && seen.and_then(|seen| seen.identity().resource_version.parse().ok()) < Some(version)
            && self.versions.get(key).is_none_or(|&written| written < version)
    }

    /// `object` is `None` if the write took it out of the informer's selection.
    pub fn note_write(&mut self, key: &ObjectKey, version: u64, object: Option<Stored<K>>) {
        if !self.is_behind(key, version) {
            return;
        }
        self.forget_write(key);
        self.versions.insert(key.clone(), version);
        self.by_version.insert((version, key.clone()));
        let is_seen = |uid: &str| self.watched.get(key).is_some_and(|seen| seen.identity().uid == uid);
        if let Some(object) = object
            && !self.deleted_unseen.iter().any(|uid| uid == object.identity().uid && !is_seen(uid))
        {
            self.written.insert(key, &object);
        }
    }

    /// For an object that may have left the selection. The watch would then never bring this write, and says so first.
    pub fn note_guessed_write(&mut self, key: &ObjectKey, version: u64, object: Stored<K>) {
        let is_the_one_shown = self.get(key).is_some_and(|shown| shown.identity().uid == object.identity().uid);
        if self.is_behind(key, version) && is_the_one_shown {
            self.note_write(key, version, Some(object));
            self.guessed.insert(key.clone());
        }
    }

    /// The object exists, and must not look absent until the watch brings it.
    pub fn note_undecodable_write(&mut self, key: &ObjectKey, version: u64, error: Undecodable) {
        self.undecodable.insert(key.clone(), (version, error));
        self.mark_undecodable_writes();
    }

    fn mark_undecodable_writes(&mut self) {
        for (key, (version, error)) in std::mem::take(&mut self.undecodable) {
            if self.is_behind(&key, version) {
                // An older mark has the labels from before this write.
                if self.watched.undecodable.get(&key).is_none_or(|mark| version_of(&mark.error) < version_of(&error)) {
                    self.watched.mark_undecodable(key.clone(), error.clone());
                }
                self.undecodable.insert(key, (version, error));
            }
        }
    }

    pub fn note_deletion(&mut self, key: &ObjectKey, uid: &str) {
        // Without one, it could not be told from its successor.
        if uid.is_empty() {
            return;
        }
        let is_shown = self.get(key).is_some_and(|object| object.identity().uid == uid);
        // The first snapshot may have been taken before this deletion.
        if is_shown || self.awaits_first_snapshot() {
            self.deleted
                .insert(key.clone(), OwnDeletion { uid: uid.to_owned(), at: Instant::now(), is_in_doubt: false });
        }
        if !is_shown {
            self.deleted_unseen.truncate(UNSEEN_KEPT - 1);
            self.deleted_unseen.push_front(uid.to_owned());
        }
    }

    fn awaits_first_snapshot(&self) -> bool {
        self.watched.resource_version.is_empty()
    }

    /// The version that the watch has reached, if it is a number.
    fn reached(&self) -> Option<u64> {
        if self.awaits_first_snapshot() { Some(0) } else { self.watched.resource_version.parse().ok() }
    }

    /// `None` also if no watch covers this key.
    fn reached_for(&self, key: &ObjectKey) -> Option<u64> {
        let overall = self.reached()?;
        if self.reached_in.is_empty() { Some(overall) } else { self.reached_in.get(key.namespace()?).copied() }
    }

    fn note_namespace_of(&mut self, key: &ObjectKey) {
        if !self.reached_in.is_empty() {
            key.namespace().unwrap_or_default().clone_into(&mut self.latest_namespace);
        }
    }

    /// Like the rest of [`advance`](Self::advance), for several watches. With no namespace, it was a snapshot of all.
    fn advance_namespace(&mut self, version: u64) {
        let is_concerned = |namespace: &String| self.latest_namespace.is_empty() || *namespace == self.latest_namespace;
        let mut went_back = false;
        for (_, reached) in self.reached_in.iter_mut().filter(|(namespace, _)| is_concerned(namespace)) {
            went_back |= std::mem::replace(reached, version) > version;
        }
        if went_back {
            self.forget_everything();
        }
        for (written, key) in self.by_version.clone() {
            if self.reached_for(&key) >= Some(written) {
                self.forget_write(&key);
                self.forget_deletion_if_seen(&key);
            }
        }
    }

    /// Makes a change to `watched`, and then drops the writes that it has caught up with.
    fn advance<R>(&mut self, change: impl FnOnce(&mut IndexedMap<K>) -> R) -> R {
        let before = self.reached();
        let result = change(&mut self.watched);
        if !self.reached_in.is_empty() {
            self.advance_namespace(self.reached().unwrap_or_default());
            return result;
        }
        let Some(reached) = self.reached().filter(|&now| Some(now) >= before) else {
            // A version that went backwards means a cluster restored from a backup, in which our writes never happened.
            self.forget_everything();
            return result;
        };
        while let Some((version, key)) = self.by_version.first().cloned()
            && version <= reached
        {
            self.forget_write(&key);
            self.forget_deletion_if_seen(&key);
        }
        result
    }

    fn forget_write(&mut self, key: &ObjectKey) {
        if let Some(version) = self.versions.remove(key) {
            self.by_version.remove(&(version, key.clone()));
            self.written.remove(key);
            self.guessed.remove(key);
        }
    }

    /// A deletion needs no more hiding once neither map holds the deleted object.
    fn forget_deletion_if_seen(&mut self, key: &ObjectKey) {
        let Some(OwnDeletion { uid, .. }) = self.deleted.get(key) else { return };
        let mut copies = [self.written.get(key), self.watched.get(key)].into_iter().flatten();
        if !copies.any(|object| object.identity().uid == uid) {
            self.deleted.remove(key);
        }
    }

    fn forget_everything(&mut self) {
        self.versions.clear();
        self.by_version.clear();
        self.guessed.clear();
        self.written.replace(Objects::new(), "");
        self.undecodable.clear();
        self.deleted.clear();
        self.deleted_unseen.clear();
    }

    /// Whether readers see what the watch delivered under `key`.
    fn shows_watched(&self, key: &ObjectKey) -> bool {
        !self.versions.contains_key(key) && !self.is_deleted(&self.watched, key)
    }

    fn is_deleted(&self, map: &IndexedMap<K>, key: &ObjectKey) -> bool {
        let Some(OwnDeletion { uid, at, is_in_doubt }) = self.deleted.get(key) else { return false };
        map.get(key).is_some_and(|object| object.identity().uid == uid)
            && !(*is_in_doubt && at.elapsed() >= DELETION_TRUSTED_FOR)
    }

    /// Asks both maps for keys, and keeps those whose objects readers see.
    fn visible_keys(&self, keys_in: impl Fn(&IndexedMap<K>) -> BTreeSet<ObjectKey>) -> BTreeSet<ObjectKey> {
        let mut keys = keys_in(&self.watched);
        keys.retain(|key| self.shows_watched(key));
        keys.extend(keys_in(&self.written).into_iter().filter(|key| !self.is_deleted(&self.written, key)));
        keys
    }
}

fn version_of(object: &Undecodable) -> Option<u64> {
    object.metadata.resource_version.as_ref()?.parse().ok()
}

impl<K: Object> Store<K> for OwnWrites<K> {
    fn insert(&mut self, key: &ObjectKey, object: &Stored<K>) -> Option<Stored<K>> {
        self.note_namespace_of(key);
        let old = self.advance(|watched| watched.insert(key, object));
        self.forget_deletion_if_seen(key);
        old
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Stored<K>> {
        self.note_namespace_of(key);
        let old = self.watched.remove(key);
        // It may come back before the watch reaches our write, which must not hide it then.
        if self.guessed.contains(key) {
            self.forget_write(key);
        }
        self.forget_deletion_if_seen(key);
        old
    }

    fn replace(&mut self, objects: Objects<K>, resource_version: &str) -> Objects<K> {
        self.latest_namespace.clear();
        // The lists of some extension APIs have no version. Nothing else would ever catch up with our writes.
        if is_unset_or_zero(resource_version) {
            self.forget_everything();
        }
        let shown = self.written.objects.clone();
        let mut old = self.advance(|watched| watched.replace(objects, resource_version));
        // Readers have seen these, and the watch never did: we made them, and they were deleted while none was open.
        // Counting them into the old content makes the informer tell its handlers that they are gone.
        for (key, object) in shown {
            if !self.versions.contains_key(&key) && self.watched.get(&key).is_none() {
                old.entry(key).or_insert(object);
            }
        }
        let have_left = Vec::from_iter(self.guessed.iter().filter(|key| self.watched.get(key).is_none()).cloned());
        for key in &have_left {
            self.forget_write(key);
        }
        self.mark_undecodable_writes();
        self.deleted.values_mut().for_each(|deletion| deletion.is_in_doubt = true);
        let deleted: Vec<ObjectKey> = self.deleted.keys().cloned().collect();
        for key in &deleted {
            self.forget_deletion_if_seen(key);
        }
        old
    }

    fn mark_undecodable(&mut self, key: ObjectKey, error: Undecodable) {
        self.note_namespace_of(&key);
        self.watched.mark_undecodable(key, error);
    }

    fn set_resource_version(&mut self, resource_version: &str) {
        self.advance(|watched| watched.set_resource_version(resource_version));
        self.mark_undecodable_writes();
    }

    fn add_index(&mut self, name: &str, function: IndexFn<K>) -> Result<usize, InformerError> {
        self.watched.add_index(name, function.clone())?;
        self.written.add_index(name, function)
    }

    fn contents(&self) -> &IndexedMap<K> {
        &self.watched
    }

    fn get(&self, key: &ObjectKey) -> Option<&Stored<K>> {
        let map = if self.versions.contains_key(key) { &self.written } else { &self.watched };
        if self.is_deleted(map, key) { None } else { map.get(key) }
    }

    fn shows_mended(&self, key: &ObjectKey) -> bool {
        let broken = self.watched.undecodable.get(key).and_then(|it| it.error.metadata.resource_version.as_ref());
        self.versions.get(key).copied() > broken.and_then(|version| version.parse().ok())
    }

    fn keys(&self, namespace: &str) -> BTreeSet<ObjectKey> {
        self.visible_keys(|map| map.keys(namespace))
    }

    fn index_keys(&self, position: usize, value: &str) -> BTreeSet<ObjectKey> {
        self.visible_keys(|map| map.index_keys(position, value))
    }

    fn index_entries(&self, position: usize) -> Vec<(&str, &ObjectKey)> {
        let mut entries = self.watched.index_entries(position);
        entries.retain(|(_, key)| self.shows_watched(key));
        let written = self.written.index_entries(position).into_iter();
        entries.extend(written.filter(|(_, key)| !self.is_deleted(&self.written, key)));
        entries
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::client::tests::script::{Widget, widget};

    #[test]
    fn nothing_is_kept_of_writes_and_deletions_that_the_watch_has_passed() {
        let object = |name, version| -> Stored<Widget> {
            Arc::new(serde_json::from_value::<Widget>(widget(name, version)).unwrap())
        };
        let (mut store, [a, b]) = (OwnWrites::over(IndexedMap::new()), ["a", "b"].map(ObjectKey::named));
        store.insert(&a, &object("a", 1));
        store.note_write(&b, 2, Some(object("b", 2)));
        store.note_deletion(&a, "uid-a");
        let kept = |store: &OwnWrites<Widget>| {
            [store.versions.len(), store.by_version.len(), store.written.objects.len(), store.deleted.len()]
        };
        assert_eq!(kept(&store), [1; 4]);
        store.insert(&b, &object("b", 2));
        store.remove(&a);
        assert_eq!(kept(&store), [0; 4]);
    }
}
