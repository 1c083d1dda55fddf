//! The cached objects and their indexes. Mirrors `tools/cache/store.go` and `thread_safe_store.go`.
//!
//! Nothing here locks. The store's users share it behind one lock, so no reader sees an object without its indexes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use super::{IndexFn, InformerError, Stored};
use crate::{Object, ObjectKey, client::Undecodable};

pub type Objects<K> = BTreeMap<ObjectKey, Stored<K>>;

/// What an informer writes to, and a lister reads from. [`IndexedMap`] is the plain one; others wrap it.
pub trait Store<K>: Send + Sync {
    /// client-go's `Add` and `Update`. Returns what was under `key`.
    fn insert(&mut self, key: &ObjectKey, object: &Stored<K>) -> Option<Stored<K>>;

    /// client-go's `Delete`. Returns what was under `key`.
    fn remove(&mut self, key: &ObjectKey) -> Option<Stored<K>>;

    /// client-go's `Replace`: swaps the whole content. Returns the old content.
    fn replace(&mut self, objects: Objects<K>, resource_version: &str) -> Objects<K>;

    /// Notes that there is an object under `key` which does not decode, until the next change to that key.
    fn mark_undecodable(&mut self, key: ObjectKey, error: Undecodable);

    /// Notes that the store has every change up to this version.
    fn set_resource_version(&mut self, resource_version: &str);

    /// Returns the position by which the index is known from now on.
    fn add_index(&mut self, name: &str, function: IndexFn<K>) -> Result<usize, InformerError>;

    /// Exactly what was written through the methods above, whatever a wrapper shows to readers.
    fn contents(&self) -> &IndexedMap<K>;

    fn get(&self, key: &ObjectKey) -> Option<&Stored<K>>;

    /// Whether readers see a copy that decodes, and is newer than the one under `key` that does not.
    fn shows_mended(&self, _key: &ObjectKey) -> bool {
        false
    }

    /// The keys in `namespace`, or in all if it is empty.
    fn keys(&self, namespace: &str) -> BTreeSet<ObjectKey>;

    /// client-go's `IndexKeys`: the keys that the index at `position` files under `value`.
    fn index_keys(&self, position: usize, value: &str) -> BTreeSet<ObjectKey>;

    /// Each value of the index at `position`, with each key that is filed under it.
    fn index_entries(&self, position: usize) -> Vec<(&str, &ObjectKey)>;
}

/// A map of objects that keeps its indexes in step. client-go's `threadSafeMap`.
pub struct IndexedMap<K> {
    pub objects: Objects<K>,
    pub indexes: Vec<IndexTable<K>>,
    /// The objects that exist but do not decode. `objects` may still hold an older copy of one.
    pub undecodable: BTreeMap<ObjectKey, Unreadable>,
    /// The version of the last change, snapshot or bookmark that was applied.
    pub resource_version: String,
}

pub struct IndexTable<K> {
    pub name: String,
    pub function: IndexFn<K>,
    position: usize,
    /// Sorted pairs of a value and a key, where client-go has a set of keys for each value. The keys of one value are
    /// then a range, and a value that has lost its last key cannot linger.
    entries: BTreeSet<(Box<str>, ObjectKey)>,
}

/// One state of an object that does not decode.
pub struct Unreadable {
    pub error: Undecodable,
    /// Is cancelled when the store drops this, because the object has changed or is gone.
    pub changed: CancellationToken,
    /// Is cancelled just before that, if it is the whole store that is dropped.
    pub abandoned: CancellationToken,
}

impl<K> Drop for IndexedMap<K> {
    fn drop(&mut self) {
        self.undecodable.values().for_each(|object| object.abandoned.cancel());
    }
}

impl Drop for Unreadable {
    fn drop(&mut self) {
        self.changed.cancel();
    }
}

impl<K> IndexedMap<K> {
    pub fn new() -> Self {
        Self {
            objects: Objects::new(),
            indexes: Vec::new(),
            undecodable: BTreeMap::new(),
            resource_version: String::new(),
        }
    }
}

impl<K: Object> Store<K> for IndexedMap<K> {
    fn insert(&mut self, key: &ObjectKey, object: &Stored<K>) -> Option<Stored<K>> {
        self.undecodable.remove(key);
        let old = self.objects.insert(key.clone(), object.clone());
        for index in &mut self.indexes {
            index.update(key, old.as_ref(), Some(object));
        }
        self.set_resource_version(object.identity().resource_version);
        old
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Stored<K>> {
        self.undecodable.remove(key);
        // It is filed under the values of the stored copy, which need not be those of its final state.
        let old = self.objects.remove(key)?;
        for index in &mut self.indexes {
            index.update(key, Some(&old), None);
        }
        Some(old)
    }

    fn replace(&mut self, objects: Objects<K>, resource_version: &str) -> Objects<K> {
        self.undecodable.clear();
        let old = std::mem::replace(&mut self.objects, objects);
        for index in &mut self.indexes {
            for (key, object) in &old {
                if !self.objects.contains_key(key) {
                    index.update(key, Some(object), None);
                }
            }
            for (key, object) in &self.objects {
                // A relist keeps the objects that have not changed.
                if !old.get(key).is_some_and(|before| Arc::ptr_eq(before, object)) {
                    index.update(key, old.get(key), Some(object));
                }
            }
        }
        self.set_resource_version(resource_version);
        old
    }

    fn mark_undecodable(&mut self, key: ObjectKey, error: Undecodable) {
        self.undecodable
            .insert(key, Unreadable { error, changed: CancellationToken::new(), abandoned: CancellationToken::new() });
    }

    fn set_resource_version(&mut self, resource_version: &str) {
        resource_version.clone_into(&mut self.resource_version);
    }

    fn add_index(&mut self, name: &str, function: IndexFn<K>) -> Result<usize, InformerError> {
        if self.indexes.iter().any(|index| index.name == name) {
            return Err(InformerError::IndexExists(name.to_owned()));
        }
        let position = self.indexes.len();
        let mut index = IndexTable { name: name.to_owned(), function, position, entries: BTreeSet::new() };
        for (key, object) in &self.objects {
            index.update(key, None, Some(object));
        }
        self.indexes.push(index);
        Ok(position)
    }

    fn contents(&self) -> &Self {
        self
    }

    fn get(&self, key: &ObjectKey) -> Option<&Stored<K>> {
        self.objects.get(key)
    }

    fn keys(&self, namespace: &str) -> BTreeSet<ObjectKey> {
        if namespace.is_empty() {
            return self.objects.keys().cloned().collect();
        }
        // Keys sort by namespace first, so those of one namespace are next to each other.
        let from_there = self.objects.range(ObjectKey::new(namespace, "")..).map(|(key, _)| key);
        from_there.take_while(|key| key.namespace() == Some(namespace)).cloned().collect()
    }

    fn index_keys(&self, position: usize, value: &str) -> BTreeSet<ObjectKey> {
        let from_there = self.indexes[position].entries.range((Box::from(value), ObjectKey::first())..);
        from_there.take_while(|(filed_under, _)| **filed_under == *value).map(|(_, key)| key.clone()).collect()
    }

    fn index_entries(&self, position: usize) -> Vec<(&str, &ObjectKey)> {
        self.indexes[position].entries.iter().map(|(value, key)| (&**value, key)).collect()
    }
}

impl<K: Object> IndexTable<K> {
    /// Files `key` under the values of `new`, in place of those of `old`. client-go's `updateSingleIndex`.
    fn update(&mut self, key: &ObjectKey, old: Option<&Stored<K>>, new: Option<&Stored<K>>) {
        let old_values = self.values_of(old);
        let new_values = self.values_of(new);
        if old_values == new_values {
            return;
        }
        for value in old_values {
            self.entries.remove(&(value.into(), key.clone()));
        }
        for value in new_values {
            self.entries.insert((value.into(), key.clone()));
        }
    }

    fn values_of(&self, object: Option<&Stored<K>>) -> Vec<String> {
        match object {
            Some(object) => object.index_values(self.position, &self.function),
            None => Vec::new(),
        }
    }
}
