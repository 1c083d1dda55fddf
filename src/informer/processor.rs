//! Applies deltas to the store, then tells the handlers.
//! Mirrors `processDeltas` in `tools/cache/controller.go` and `sharedProcessor` in `shared_informer.go`.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Lister,
    fifo::Delta,
    health::Health,
    indexer::Store,
    listener::{Listener, Notice},
    snapshot::Snapshot,
};
use crate::{
    Env, Object, ObjectKey,
    support::{signal::Signal, trace::Stage},
};

pub(super) struct Processor<K> {
    pub cache: Lister<K>,
    pub health: Arc<Health>,
    pub env: Env,
    /// Locked from before a delta is applied until every listener has it. A new listener takes the same lock while it
    /// reads the store, so it neither misses a change nor hears one twice.
    pub listeners: Mutex<Vec<Listener<K>>>,
    /// See [`Snapshot::current_at`].
    pub current_at: Signal<Option<Instant>>,
}

impl<K: Object> Processor<K> {
    pub fn process(&self, batch: Vec<Delta<K>>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.is_removed());
        let first = !self.health.condition.read(|condition| condition.synced);

        let mut store = self.cache.0.write();
        let (before, mut current_at) = (store.version(), None);
        let mut notices = Vec::new();
        let mut tell = |notice| notices.extend((!listeners.is_empty()).then_some(notice));
        let mut resync = None;
        for delta in batch {
            match delta {
                Delta::Upsert(key, new) => {
                    self.trace(Stage::Fifo, &key, "upsert");
                    self.trace(Stage::Stored, &key, new.identity().resource_version);
                    tell(match store.insert(&key, &new) {
                        Some(old) => Notice::Updated(old, new),
                        None => Notice::Added(new, false),
                    });
                }
                Delta::Delete(key, last, version) => {
                    self.trace(Stage::Fifo, &key, "delete");
                    self.trace(Stage::Removed, &key, &version);
                    let cached = store.remove(&key);
                    store.resource_version = version;
                    last.map(Notice::Deleted).or(cached.map(Notice::Vanished)).into_iter().for_each(&mut tell);
                }
                Delta::Replace(snapshot) => {
                    current_at = snapshot.current_at;
                    self.replace(&mut store, snapshot, first, &mut tell);
                }
                Delta::Bookmark(version) => store.resource_version = version,
                Delta::Resync(tick) => resync = Some(tick),
            }
        }
        store.trim_overlay(before);
        self.health.objects.store(store.objects.len(), Relaxed);
        // Handlers hear of a change only once it can be read.
        drop(store);

        if let Some(tick) = resync {
            self.resync(&mut listeners, tick);
        }
        for notice in notices {
            listeners.iter().for_each(|listener| listener.tell(&notice));
        }
        // The first delta is always a snapshot.
        if first {
            listeners.iter().for_each(|listener| listener.tell(&Notice::Synced));
            self.health.condition.update(|condition| condition.synced = true);
            tracing::info!(informer = self.health.name, objects = self.health.objects.load(Relaxed), "synced");
        }
        if current_at.is_some() {
            self.current_at.set(current_at);
        }
    }

    /// Tells a new listener of everything that is there already.
    pub fn add_listener(&self, listener: Listener<K>) {
        let mut listeners = self.listeners.lock();
        if self.health.condition.read(|condition| condition.synced) {
            self.cache.0.read().objects.values().for_each(|object| listener.tell(&Notice::Added(object.clone(), true)));
            listener.tell(&Notice::Synced);
        }
        listeners.push(listener);
    }

    fn replace(&self, store: &mut Store<K>, snapshot: Snapshot<K>, first: bool, tell: &mut impl FnMut(Notice<K>)) {
        let Snapshot { mut objects, undecodable, resource_version, .. } = snapshot;
        self.trace(Stage::Fifo, &ObjectKey::first(), "replace");
        for (key, cached) in undecodable.iter().filter_map(|key| store.objects.get_key_value(key)) {
            objects.entry(key.clone()).or_insert_with(|| cached.clone());
        }
        let old = store.replace(objects, &resource_version);
        // No watch will ever report these: they were deleted while none was open.
        for (key, object) in old.iter().filter(|(key, _)| !store.objects.contains_key(key)) {
            self.trace(Stage::Removed, key, &resource_version);
            tell(Notice::Vanished(object.clone()));
        }
        for (key, new) in &store.objects {
            self.trace(Stage::Stored, key, new.identity().resource_version);
            tell(match old.get(key) {
                Some(old) => Notice::Updated(old.clone(), new.clone()),
                None => Notice::Added(new.clone(), first),
            });
        }
    }

    fn resync(&self, listeners: &mut [Listener<K>], tick: Instant) {
        for listener in listeners {
            if listener.check_resync(tick) {
                self.trace(Stage::Fifo, &ObjectKey::first(), "resync");
                let store = self.cache.0.read();
                store
                    .objects
                    .values()
                    .for_each(|object| listener.tell(&Notice::Updated(object.clone(), object.clone())));
            }
        }
    }

    fn trace(&self, stage: Stage, key: &ObjectKey, detail: &str) {
        self.env.trace(stage, &self.health.name, key, detail);
    }
}
