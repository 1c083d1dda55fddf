//! Reading the cache. Mirrors `tools/cache/listers.go` and the reading half of `index.go`.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::RwLock;

use super::{InformerError, indexer::Store, stored::Stored};
use crate::{Labeled, Object, ObjectKey, selector::LabelSelector};

/// Reads a cache. Cheap to clone.
///
/// It never asks the server and never waits for the cache to be synced. Each call sees one moment of the cache, with
/// this process's own writes in it, and returns objects in the order of their keys.
pub struct Lister<K>(pub(super) Arc<RwLock<Store<K>>>);

impl<K: Object> Lister<K> {
    /// The object under `key`. `None` usually means that it was deleted.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        let stored = self.0.read().visible(key).cloned();
        stored.map(|stored| stored.get())
    }

    /// Every object.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.in_namespace("")
    }

    /// The objects in one namespace, or in all if it is empty. Keys sort by namespace, so this needs no index.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.read(|store| keys_in(store, namespace))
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
        let store = self.0.read();
        keys_in(&store, "").into_iter().filter(|key| store.visible(key).is_some()).collect()
    }

    /// The index of this name.
    pub fn index(&self, name: &str) -> Result<Index<K>, InformerError> {
        let position = self.0.read().indexes.iter().position(|index| index.name == name);
        Ok(Index { lister: self.clone(), position: position.ok_or_else(|| InformerError::NoSuchIndex(name.into()))? })
    }

    /// The resourceVersion up to which the cache has applied the server's changes.
    pub fn resource_version(&self) -> String {
        self.0.read().resource_version.clone()
    }

    fn read(&self, choose: impl FnOnce(&Store<K>) -> BTreeSet<ObjectKey>) -> Vec<Arc<K>> {
        let store = self.0.read();
        let stored: Vec<_> = choose(&store).iter().filter_map(|key| store.visible(key).cloned()).collect();
        // Packed objects are decoded without the lock.
        drop(store);
        stored.iter().map(Stored::get).collect()
    }
}

fn keys_in<K: Object>(store: &Store<K>, namespace: &str) -> BTreeSet<ObjectKey> {
    let inside = |key: &&ObjectKey| namespace.is_empty() || key.namespace() == Some(namespace);
    let first = if namespace.is_empty() { ObjectKey::first() } else { ObjectKey::new(namespace, "") };
    let stored = store.objects.range(first..).map(|(key, _)| key).take_while(inside);
    stored.chain(store.overlay.written_keys().filter(inside)).cloned().collect()
}

/// Finds cached objects by something other than their key. Cheap to clone.
pub struct Index<K> {
    pub(super) lister: Lister<K>,
    pub(super) position: usize,
}

impl<K: Object> Index<K> {
    /// The objects that are filed under `value`.
    pub fn get(&self, value: &str) -> Vec<Arc<K>> {
        self.lister.read(|store| self.filed_under(store, value).collect())
    }

    /// The objects that are filed under any of `values`, each once.
    pub fn get_any(&self, values: &[impl AsRef<str>]) -> Vec<Arc<K>> {
        self.lister.read(|store| values.iter().flat_map(|value| self.filed_under(store, value.as_ref())).collect())
    }

    /// The objects that share a value with `object`, which need not be cached itself.
    pub fn related_to(&self, object: &K) -> Vec<Arc<K>> {
        let function = self.lister.0.read().indexes[self.position].function.clone();
        self.get_any(&function(object))
    }

    /// The keys of the objects that are filed under `value`.
    pub fn keys(&self, value: &str) -> Vec<ObjectKey> {
        let keys: BTreeSet<_> = self.filed_under(&self.lister.0.read(), value).collect();
        keys.into_iter().collect()
    }

    /// Every value under which something is filed.
    pub fn values(&self) -> Vec<String> {
        let store = self.lister.0.read();
        let index = &store.indexes[self.position];
        let stored = index.stored.all().filter(|(_, key)| !store.overlay.has_written(key));
        let filed = stored.chain(index.written.all()).filter(|(_, key)| store.visible(key).is_some());
        let values: BTreeSet<_> = filed.map(|(value, _)| value).collect();
        values.into_iter().map(str::to_owned).collect()
    }

    fn filed_under<'a>(&self, store: &'a Store<K>, value: &'a str) -> impl Iterator<Item = ObjectKey> + use<'a, K> {
        let index = &store.indexes[self.position];
        let stored = index.stored.keys(value).filter(|key| !store.overlay.has_written(key));
        stored.chain(index.written.keys(value)).filter(|key| store.visible(key).is_some()).cloned()
    }
}

impl<K> Clone for Lister<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { lister: self.lister.clone(), position: self.position }
    }
}

crate::support::opaque_debug!(Lister<K>, Index<K>);
