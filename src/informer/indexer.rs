//! The store and its indexes. Mirrors `tools/cache/thread_safe_store.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use parking_lot::RwLock;

use super::{Index, InformerError, Lister, overlay::Overlay, stored::Stored};
use crate::{Object, ObjectKey};

pub(super) type Objects<K> = BTreeMap<ObjectKey, Stored<K>>;
pub(super) type IndexFn<K> = Arc<dyn Fn(&K) -> Vec<String> + Send + Sync>;

/// A store that you fill yourself. An informer has its own, which it shows only as a [`Lister`].
///
/// One lock covers the objects and all indexes, so no reader sees one without the other.
pub struct Indexer<K>(Lister<K>);

/// What is under the lock.
pub(super) struct Store<K> {
    pub objects: Objects<K>,
    pub indexes: Vec<IndexTable<K>>,
    /// The version of the last change, snapshot or bookmark that was applied.
    pub resource_version: String,
    pub overlay: Overlay<K>,
}

pub(super) struct IndexTable<K> {
    pub name: String,
    /// Its place in `Store::indexes`.
    position: usize,
    pub function: IndexFn<K>,
    /// Where `Store::objects` are filed.
    pub stored: Entries,
    /// Where the overlay's objects are filed.
    pub written: Entries,
}

/// Sorted pairs rather than a set per value: a value's keys are a range, and a value without keys cannot linger.
#[derive(Default)]
pub(super) struct Entries(BTreeSet<(Box<str>, ObjectKey)>);

impl<K: Object> Indexer<K> {
    /// An empty store with no indexes.
    pub fn new() -> Self {
        let (objects, indexes, resource_version) = Default::default();
        Self(Lister(Arc::new(RwLock::new(Store { objects, indexes, resource_version, overlay: Overlay::new() }))))
    }

    /// Files every object, present and future, under the values that `function` gives for it.
    /// `function` must give the same values for the same object every time.
    pub fn add_index(
        &self,
        name: &str,
        function: impl Fn(&K) -> Vec<String> + Send + Sync + 'static,
    ) -> Result<Index<K>, InformerError> {
        let mut store = self.0.0.write();
        if store.indexes.iter().any(|index| index.name == name) {
            return Err(InformerError::IndexExists(name.to_owned()));
        }
        let (position, (stored, written)) = (store.indexes.len(), Default::default());
        let mut index = IndexTable { name: name.to_owned(), position, function: Arc::new(function), stored, written };
        store.objects.iter().for_each(|(key, object)| index.update(key, None, Some(object)));
        store.overlay.objects().for_each(|(key, object)| index.update_written(key, None, Some(object)));
        store.indexes.push(index);
        Ok(Index { lister: self.0.clone(), position })
    }

    /// Stores `object`, in place of whatever had its key. Versions are not compared.
    pub fn insert(&self, object: K) {
        self.0.0.write().insert(&object.key(), &object.into());
    }

    /// Removes an object, if it is there.
    pub fn remove(&self, key: &ObjectKey) {
        self.0.0.write().remove(key);
    }

    /// Swaps the whole content in one step. Of objects with the same key, the last one stays.
    pub fn replace(&self, objects: impl IntoIterator<Item = K>, resource_version: &str) {
        let objects = objects.into_iter().map(|object| (object.key(), object.into())).collect();
        self.0.0.write().replace(objects, resource_version);
    }

    /// A handle that can only read.
    pub fn lister(&self) -> Lister<K> {
        self.0.clone()
    }
}

impl<K: Object> Store<K> {
    /// Returns what was there.
    pub fn insert(&mut self, key: &ObjectKey, object: &Stored<K>) -> Option<Stored<K>> {
        object.identity().resource_version.clone_into(&mut self.resource_version);
        let old = self.objects.insert(key.clone(), object.clone());
        self.indexes.iter_mut().for_each(|index| index.update(key, old.as_ref(), Some(object)));
        old
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Stored<K>> {
        // It is filed under the values of the stored copy, which need not be those of its final state.
        let old = self.objects.remove(key)?;
        self.indexes.iter_mut().for_each(|index| index.update(key, Some(&old), None));
        Some(old)
    }

    /// Returns the old content.
    pub fn replace(&mut self, objects: Objects<K>, resource_version: &str) -> Objects<K> {
        let old = std::mem::replace(&mut self.objects, objects);
        resource_version.clone_into(&mut self.resource_version);
        for index in &mut self.indexes {
            let vanished = old.iter().filter(|(key, _)| !self.objects.contains_key(key));
            vanished.for_each(|(key, object)| index.update(key, Some(object), None));
            self.objects.iter().for_each(|(key, object)| index.update(key, old.get(key), Some(object)));
        }
        old
    }
}

impl<K: Object> IndexTable<K> {
    fn update(&mut self, key: &ObjectKey, old: Option<&Stored<K>>, new: Option<&Stored<K>>) {
        self.stored.refile(key, self.values_of(old), self.values_of(new));
    }

    pub fn update_written(&mut self, key: &ObjectKey, old: Option<&Stored<K>>, new: Option<&Stored<K>>) {
        self.written.refile(key, self.values_of(old), self.values_of(new));
    }

    fn values_of(&self, object: Option<&Stored<K>>) -> Vec<String> {
        match object {
            Some(Stored::Packed(packed)) if self.position < packed.index_values.len() => {
                packed.index_values[self.position].to_vec()
            }
            Some(object) => (self.function)(&object.get()),
            None => Vec::new(),
        }
    }
}

impl Entries {
    pub fn all(&self) -> impl Iterator<Item = (&str, &ObjectKey)> {
        self.0.iter().map(|(value, key)| (&**value, key))
    }

    pub fn keys<'a>(&'a self, value: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        let from_there = self.0.range((Box::from(value), ObjectKey::first())..);
        from_there.take_while(move |(filed, _)| **filed == *value).map(|(_, key)| key)
    }

    fn refile(&mut self, key: &ObjectKey, old: Vec<String>, new: Vec<String>) {
        if old != new {
            for value in old {
                self.0.remove(&(value.into(), key.clone()));
            }
            self.0.extend(new.into_iter().map(|value| (value.into(), key.clone())));
        }
    }
}

impl<K> Deref for Indexer<K> {
    type Target = Lister<K>;

    fn deref(&self) -> &Lister<K> {
        &self.0
    }
}

impl<K: Object> Default for Indexer<K> {
    fn default() -> Self {
        Self::new()
    }
}

crate::support::opaque_debug!(Indexer<K>);
