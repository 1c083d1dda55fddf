//! Reading the cache. Mirrors `tools/cache/listers.go` and the reading half of `index.go`.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::RwLock;

use super::{IndexFn, InformerError, Store, Stored, StoredObject};
use crate::{Labeled, Object, ObjectKey, selector::LabelSelector};

/// Reads a cache. Cheap to clone.
///
/// It never asks the server and never waits for the cache to be synced. Each call sees one moment of the cache, with
/// this process's own writes in it, and returns objects in the order of their keys.
pub struct Lister<K> {
    pub(crate) store: Arc<RwLock<dyn Store<K>>>,
}

impl<K: Object> Lister<K> {
    /// The object under `key`. `None` usually means that it was deleted.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        let stored = self.store.read().get(key)?.clone();
        Some(stored.object())
    }

    /// Every object.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.in_namespace("")
    }

    /// The objects in one namespace, or in all if it is empty. Keys sort by namespace, so this needs no index.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.get_all(|store| store.keys(namespace))
    }

    /// The objects in `namespace`, or in all if it is empty, that `selector` matches.
    pub fn select(&self, namespace: &str, selector: &LabelSelector) -> Vec<Arc<K>>
    where
        K: Labeled,
    {
        let mut objects = self.in_namespace(namespace);
        objects.retain(|object| selector.matches(object.labels()));
        objects
    }

    /// Every key.
    pub fn keys(&self) -> Vec<ObjectKey> {
        self.store.read().keys("").into_iter().collect()
    }

    /// The index of this name.
    pub fn index(&self, name: &str) -> Result<Index<K>, InformerError> {
        match self.store.read().contents().indexes.iter().position(|index| index.name == name) {
            Some(position) => Ok(Index { lister: self.clone(), position }),
            None => Err(InformerError::NoSuchIndex(name.to_owned())),
        }
    }

    /// The resourceVersion up to which the cache has applied the server's changes.
    pub fn resource_version(&self) -> String {
        self.store.read().contents().resource_version.clone()
    }

    pub(super) fn add_index(&self, name: &str, function: IndexFn<K>) -> Result<Index<K>, InformerError> {
        let position = self.store.write().add_index(name, function)?;
        Ok(Index { lister: self.clone(), position })
    }

    /// Chooses keys and fetches their objects under one lock, so that both are of the same moment.
    fn get_all(&self, choose_keys: impl FnOnce(&dyn Store<K>) -> BTreeSet<ObjectKey>) -> Vec<Arc<K>> {
        let store = self.store.read();
        let keys = choose_keys(&*store);
        let stored: Vec<Stored<K>> = keys.iter().filter_map(|key| store.get(key)).cloned().collect();
        drop(store);
        stored.into_iter().map(StoredObject::object).collect()
    }
}

/// Finds cached objects by something other than their key. Cheap to clone.
pub struct Index<K> {
    lister: Lister<K>,
    position: usize,
}

impl<K: Object> Index<K> {
    /// The objects that are filed under `value`.
    pub fn get(&self, value: &str) -> Vec<Arc<K>> {
        self.lister.get_all(|store| store.index_keys(self.position, value))
    }

    /// The objects that are filed under any of `values`, each once.
    pub fn get_any(&self, values: &[impl AsRef<str>]) -> Vec<Arc<K>> {
        self.lister
            .get_all(|store| values.iter().flat_map(|value| store.index_keys(self.position, value.as_ref())).collect())
    }

    /// The objects that share a value with `object`, which need not be cached itself.
    pub fn related_to(&self, object: &K) -> Vec<Arc<K>> {
        let function = self.lister.store.read().contents().indexes[self.position].function.clone();
        self.get_any(&function(object))
    }

    /// The keys of the objects that are filed under `value`.
    pub fn keys(&self, value: &str) -> Vec<ObjectKey> {
        self.lister.store.read().index_keys(self.position, value).into_iter().collect()
    }

    /// Every value under which something is filed.
    pub fn values(&self) -> Vec<String> {
        let store = self.lister.store.read();
        let values: BTreeSet<&str> = store.index_entries(self.position).into_iter().map(|(value, _)| value).collect();
        values.into_iter().map(str::to_owned).collect()
    }
}

impl<K> Clone for Lister<K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone() }
    }
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { lister: self.lister.clone(), position: self.position }
    }
}

crate::runtime::opaque_debug!(Lister<K>, Index<K>);
