//! Reading the cache. Mirrors `tools/cache/listers.go` and the reading half of `index.go`.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::{RwLock, RwLockReadGuard};

use super::{IndexFn, InformerError, Store, Stored, StoredObject, Unreadable};
use crate::{Labeled, Object, ObjectKey, client::Undecodable, selector::LabelSelector};

/// Reads a cache. Cheap to clone.
///
/// It never asks the server and never waits for the cache to be synced. Each call sees one moment of the cache, with
/// this process's own writes in it, and returns objects in the order of their keys.
///
/// It cannot return an object that does not decode as `K`. See [`undecodable`](Self::undecodable) for what keeps a
/// controller from taking such an object for deleted.
pub struct Lister<K> {
    pub(crate) store: Arc<RwLock<dyn Store<K>>>,
    /// Is told of each read. The plain one does nothing.
    pub(crate) after_read: fn(&CacheRead),
}

/// How one read of a cache stands to the objects that do not decode.
pub(crate) struct CacheRead<'a> {
    /// Tells this cache from others.
    pub cache: usize,
    /// Whether the answer would hold such an object, if it did decode.
    pub covers: &'a dyn Fn(&ObjectKey, &ObjectMeta) -> bool,
    /// The first and the last of those that it covers, and so lacks. A single one comes only once.
    pub missed: [Option<(&'a ObjectKey, &'a Unreadable)>; 2],
}

impl<K: Object> Lister<K> {
    pub(crate) fn new(store: Arc<RwLock<dyn Store<K>>>) -> Self {
        Self { store, after_read: |_| () }
    }

    /// The object under `key`. `None` usually means that it was deleted.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        self.get_stored(key).map(StoredObject::object)
    }

    pub(crate) fn get_stored(&self, key: &ObjectKey) -> Option<Stored<K>> {
        self.read(|missing, _| missing == key).get(key).cloned()
    }

    /// Every object.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.in_namespace("")
    }

    /// The objects in one namespace, or in all if it is empty. Keys sort by namespace, so this needs no index.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let store = self.read(|missing, _| is_in(namespace, missing));
        let keys = store.keys(namespace);
        get_all(store, &keys)
    }

    /// The objects in `namespace`, or in all if it is empty, that `selector` matches.
    pub fn select(&self, namespace: &str, selector: &LabelSelector) -> Vec<Arc<K>>
    where
        K: Labeled,
    {
        let store =
            self.read(|missing, metadata| is_in(namespace, missing) && selector.matches(metadata.labels.as_ref()));
        let mut keys = store.keys(namespace);
        // The last copy that did decode may have labels that the object has lost since.
        for (key, unreadable) in &store.contents().undecodable {
            if !store.shows_mended(key) && !selector.matches(unreadable.error.metadata.labels.as_ref()) {
                keys.remove(key);
            }
        }
        let mut objects = get_all(store, &keys);
        objects.retain(|object| selector.matches(object.labels()));
        objects
    }

    /// Every key.
    pub fn keys(&self) -> Vec<ObjectKey> {
        self.read_all().keys("").into_iter().collect()
    }

    /// The objects that exist but do not decode as `K`, each with its metadata and the cause.
    ///
    /// Under a [`Manager`](crate::manager::Manager), a sync is stopped when it reads something that such an object may
    /// belong to: its key, a list that covers it, or any index. The sync writes nothing from then on. It ends at its
    /// next request, or other `.await` that has to wait, and its key is queued again when the object changes.
    ///
    /// In a controller's set-up, and in tasks from [`Context::spawn`](crate::controllers::Context::spawn), writes fail
    /// until the object has changed and the task has read it again from the same informer. So a task that makes a new
    /// informer for each round must ask this first, or spawn a task for each. After a list that lacked several objects,
    /// it must list again.
    ///
    /// Only what goes through a [`Client`](crate::client::Client) is guarded, and only after a read in the same task:
    /// not in a handler, in `spawn_blocking` or in a task that you spawn yourself. A stopped task's Events are dropped.
    /// So before you remove a file or run a command for an object that seems gone, ask this method.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        self.store.read().contents().undecodable.values().map(|object| object.error.clone()).collect()
    }

    /// A lister whose reads stop no sync, and neither do those of its [indexes](Self::index). It gives the last copy
    /// that did decode, or else nothing. Use it where a missing object does no harm.
    pub fn skipping_undecodable(&self) -> Self {
        Self::new(self.store.clone())
    }

    /// The index of this name.
    pub fn index(&self, name: &str) -> Result<Index<K>, InformerError> {
        match self.store.read().contents().indexes.iter().position(|index| index.name == name) {
            Some(position) => Ok(Index { lister: self.clone(), position }),
            None => Err(InformerError::NoSuchIndex(name.to_owned())),
        }
    }

    /// The resourceVersion up to which the cache has applied the server's changes. With
    /// [several namespaces](super::InformerOptions::namespaces), it is that of the latest event in any one of them.
    pub fn resource_version(&self) -> String {
        self.store.read().contents().resource_version.clone()
    }

    pub(super) fn add_index(&self, name: &str, function: IndexFn<K>) -> Result<Index<K>, InformerError> {
        let position = self.store.write().add_index(name, function)?;
        Ok(Index { lister: self.clone(), position })
    }

    /// Locks the store for a read whose answer would have held the undecodable objects that `covers` accepts.
    fn read(&self, covers: impl Fn(&ObjectKey, &ObjectMeta) -> bool) -> RwLockReadGuard<'_, dyn Store<K>> {
        let store = self.store.read();
        let mut lacking =
            store.contents().undecodable.iter().filter(|(key, object)| covers(key, &object.error.metadata));
        let missed = [lacking.next(), lacking.next_back()];
        let cache = Arc::as_ptr(&self.store).addr();
        (self.after_read)(&CacheRead { cache, covers: &covers, missed });
        store
    }

    fn read_all(&self) -> RwLockReadGuard<'_, dyn Store<K>> {
        self.read(|_, _| true)
    }
}

fn is_in(namespace: &str, key: &ObjectKey) -> bool {
    namespace.is_empty() || key.namespace() == Some(namespace)
}

/// Fetches objects under the lock under which their keys were chosen, so that both are of the same moment.
fn get_all<K: Object>(store: RwLockReadGuard<'_, dyn Store<K>>, keys: &BTreeSet<ObjectKey>) -> Vec<Arc<K>> {
    let stored: Vec<Stored<K>> = keys.iter().filter_map(|key| store.get(key)).cloned().collect();
    drop(store);
    stored.into_iter().map(StoredObject::object).collect()
}

/// Finds cached objects by something other than their key. Cheap to clone.
pub struct Index<K> {
    lister: Lister<K>,
    position: usize,
}

impl<K: Object> Index<K> {
    /// The objects that are filed under `value`.
    pub fn get(&self, value: &str) -> Vec<Arc<K>> {
        let store = self.lister.read_all();
        let keys = store.index_keys(self.position, value);
        get_all(store, &keys)
    }

    /// The objects that are filed under any of `values`, each once.
    pub fn get_any(&self, values: &[impl AsRef<str>]) -> Vec<Arc<K>> {
        let store = self.lister.read_all();
        let keys = values.iter().flat_map(|value| store.index_keys(self.position, value.as_ref())).collect();
        get_all(store, &keys)
    }

    /// The objects that share a value with `object`, which need not be cached itself.
    pub fn related_to(&self, object: &K) -> Vec<Arc<K>> {
        let function = self.lister.store.read().contents().indexes[self.position].function.clone();
        self.get_any(&function(object))
    }

    /// The keys of the objects that are filed under `value`.
    pub fn keys(&self, value: &str) -> Vec<ObjectKey> {
        self.lister.read_all().index_keys(self.position, value).into_iter().collect()
    }

    /// Every value under which something is filed.
    pub fn values(&self) -> Vec<String> {
        let store = self.lister.read_all();
        let values: BTreeSet<&str> = store.index_entries(self.position).into_iter().map(|(value, _)| value).collect();
        values.into_iter().map(str::to_owned).collect()
    }
}

impl<K> Clone for Lister<K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), after_read: self.after_read }
    }
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { lister: self.lister.clone(), position: self.position }
    }
}

crate::runtime::opaque_debug!(Lister<K>, Index<K>);
