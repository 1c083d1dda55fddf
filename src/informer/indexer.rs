//! The store on its own, without an informer. Mirrors `NewIndexer` in `tools/cache/store.go`.

use std::{ops::Deref, sync::Arc};

use parking_lot::RwLock;

use super::{Index, IndexedMap, InformerError, Lister, Objects, Stored};
use crate::{Object, ObjectKey};

/// A store that you fill yourself. An informer has its own, which it shows only as a [`Lister`].
///
/// One lock covers the objects and all indexes, so no reader sees one without the other.
pub struct Indexer<K>(Lister<K>);

impl<K: Object> Indexer<K> {
    /// An empty store with no indexes.
    pub fn new() -> Self {
        Self(Lister::new(Arc::new(RwLock::new(IndexedMap::new()))))
    }

    /// Files every object, present and future, under the values that `function` gives for it.
    /// `function` must give the same values for the same object every time.
    pub fn add_index(
        &self,
        name: &str,
        function: impl Fn(&K) -> Vec<String> + Send + Sync + 'static,
    ) -> Result<Index<K>, InformerError> {
        self.0.add_index(name, Arc::new(function))
    }

    /// Stores `object`, in place of whatever had its key. Versions are not compared.
    pub fn insert(&self, object: K) {
        let key = object.key();
        let object: Stored<K> = Arc::new(object);
        self.0.store.write().insert(&key, &object);
    }

    /// Removes an object, if it is there.
    pub fn remove(&self, key: &ObjectKey) {
        self.0.store.write().remove(key);
    }

    /// Swaps the whole content in one step. Of objects with the same key, the last one stays.
    pub fn replace(&self, objects: impl IntoIterator<Item = K>, resource_version: &str) {
        let mut content = Objects::new();
        for object in objects {
            content.insert(object.key(), Arc::new(object));
        }
        self.0.store.write().replace(content, resource_version);
    }

    /// A handle that can only read.
    pub fn lister(&self) -> Lister<K> {
        self.0.clone()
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

crate::runtime::opaque_debug!(Indexer<K>);
