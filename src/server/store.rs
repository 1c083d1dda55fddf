//! What etcd is to the real server: the objects, one counter of versions, and the history of changes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::{
    Refusal,
    fields::{meta, owner_uids},
    kinds::{BUILT_IN, Traits, is_served_by_default},
    ownership::Owners,
};
use crate::{ObjectKey, client::Resource};

/// 2026-01-01T00:00:00Z.
const EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// Where an object is.
pub type Place = (Resource, ObjectKey);

pub struct Storage {
    /// Of this cluster among its siblings. It keeps their UIDs apart.
    pub number: usize,
    pub tables: BTreeMap<Resource, ResourceTable>,
    /// Those that were taken away on purpose, or were never served and are not to be.
    pub unserved: BTreeSet<Resource>,
    /// The version of the latest change to any object.
    pub version: u64,
    /// The oldest version that a watch or a page can start from.
    pub compacted: u64,
    /// The path of each open watch, by its number.
    pub watches: BTreeMap<u64, String>,
    pub watches_opened: u64,
    pub watch_delay: Duration,
    pub started: Instant,
    /// The wall time at that moment.
    pub epoch: Timestamp,
    /// Its wall clock never shows less.
    pub least_time: Timestamp,
    /// Counts the changes to this cluster and its siblings together.
    pub serial: Arc<AtomicU64>,
    /// While this is set, writes are checked and answered, and not stored.
    pub is_dry_run: bool,
    /// By UID: where each object is, which objects name it as an owner, and which have been deleted.
    pub places: BTreeMap<String, Place>,
    pub dependents: BTreeMap<String, BTreeSet<Place>>,
    pub gone: BTreeSet<String>,
    /// The objects that have changed since the collector last ran, each in a state that it had.
    pub to_follow_up: VecDeque<(Place, Arc<Serialized>)>,
}

/// The objects of one resource.
pub struct ResourceTable {
    pub traits: Traits,
    /// A table outlives its resource, so that watches can still report the last deletions.
    pub served: bool,
    pub objects: BTreeMap<ObjectKey, Arc<Serialized>>,
    pub owners: BTreeMap<ObjectKey, Owners>,
    history: Vec<Revision>,
    /// The version of the last change that was dropped from `history`.
    pub forgotten: u64,
    pub changed: Arc<Notify>,
}

/// One state of an object, serialized once for all who read it.
pub struct Serialized {
    pub value: Value,
    pub json: String,
}

pub struct Revision {
    pub serial: u64,
    pub version: u64,
    pub at: Instant,
    pub key: ObjectKey,
    pub old: Option<Arc<Serialized>>,
    pub new: Option<Arc<Serialized>>,
}

impl Serialized {
    pub fn new(value: Value) -> Arc<Self> {
        Arc::new(Self { json: serde_json::to_string(&value).unwrap_or_default(), value })
    }

    pub fn at_version(mut value: Value, version: u64) -> Arc<Self> {
        value["metadata"]["resourceVersion"] = version.to_string().into();
        Self::new(value)
    }
}

impl Storage {
    pub fn new() -> Self {
        Self::starting(0, Instant::now(), Arc::default())
    }

    /// The store of another cluster, with the same clock.
    pub fn sibling(&self, number: usize) -> Self {
        Self {
            epoch: self.epoch,
            watch_delay: self.watch_delay,
            ..Self::starting(number, self.started, self.serial.clone())
        }
    }

    fn starting(number: usize, started: Instant, serial: Arc<AtomicU64>) -> Self {
        let mut store = Self {
            number,
            tables: BTreeMap::new(),
            unserved: BTreeSet::new(),
            version: 0,
            compacted: 0,
            watches: BTreeMap::new(),
            watches_opened: 0,
            watch_delay: Duration::ZERO,
            started,
            least_time: Timestamp::MIN,
            epoch: EPOCH,
            serial: Arc::default(),
            is_dry_run: false,
            places: BTreeMap::new(),
            dependents: BTreeMap::new(),
            gone: BTreeSet::new(),
            to_follow_up: VecDeque::new(),
        };
        for (resource, traits) in BUILT_IN.iter().filter(|(resource, _)| is_served_by_default(resource)) {
            store.serve(resource.clone(), traits.clone());
        }
        for name in ["default", "kube-system"] {
            store.ensure_namespace(name);
        }
        // Those were there from the beginning.
        store.tables.values_mut().flat_map(|table| &mut table.history).for_each(|change| change.serial = 0);
        store.serial = serial;
        store
    }

    pub fn has_had(&self, resource: &Resource, key: &ObjectKey, serial: u64) -> bool {
        let mut history = self.tables.get(resource).into_iter().flat_map(|table| &table.history);
        history.any(|change| change.serial > serial && change.key == *key)
    }

    pub fn now(&self) -> Timestamp {
        self.epoch.checked_add(self.started.elapsed()).unwrap_or(Timestamp::MAX).max(self.least_time)
    }

    pub fn serve(&mut self, resource: Resource, traits: Traits) {
        let (objects, owners, history, changed) = Default::default();
        let empty =
            ResourceTable { traits: traits.clone(), served: true, objects, owners, history, forgotten: 0, changed };
        let table = self.tables.entry(resource).or_insert(empty);
        (table.served, table.traits) = (true, traits);
    }

    pub fn unserve(&mut self, resource: &Resource) {
        let Some(table) = self.tables.get_mut(resource) else { return };
        table.served = false;
        for key in table.objects.keys().cloned().collect::<Vec<_>>() {
            self.remove(resource, &key);
        }
        self.wake_watches();
    }

    pub fn served(&self) -> impl Iterator<Item = (&Resource, &ResourceTable)> {
        self.tables.iter().filter(|(_, table)| table.served)
    }

    pub fn table(&self, resource: &Resource) -> Result<&ResourceTable, Refusal> {
        self.tables.get(resource).filter(|table| table.served).ok_or_else(|| Refusal::not_served(resource))
    }

    pub fn get(&self, resource: &Resource, key: &ObjectKey) -> Result<Arc<Serialized>, Refusal> {
        self.table(resource)?.objects.get(key).cloned().ok_or_else(|| Refusal::not_found(resource, key))
    }

    pub fn ensure_namespace(&mut self, name: &str) {
        // It fails if the namespace exists, or if the name is bad, and then so does what is created in it.
        _ = self.create(&Resource::of::<Namespace>(), "", json!({"metadata": {"name": name}}), Value::Null);
    }

    pub fn put(&mut self, resource: &Resource, key: &ObjectKey, object: Value) -> Arc<Serialized> {
        if self.is_dry_run {
            return Serialized::new(object);
        }
        let stored = Serialized::at_version(object, self.version + 1);
        self.commit(resource, key, Some(stored.clone()));
        self.drop_lost_claims(resource, key, &stored.value);
        stored
    }

    pub fn remove(&mut self, resource: &Resource, key: &ObjectKey) {
        self.commit(resource, key, None);
    }

    fn commit(&mut self, resource: &Resource, key: &ObjectKey, new: Option<Arc<Serialized>>) {
        let Some(table) = self.tables.get_mut(resource).filter(|_| !self.is_dry_run) else { return };
        self.version += 1;
        let old = if let Some(new) = &new {
            table.objects.insert(key.clone(), new.clone())
        } else {
            table.owners.remove(key);
            table.objects.remove(key)
        };
        table.history.push(Revision {
            serial: self.serial.fetch_add(1, Relaxed) + 1,
            version: self.version,
            at: Instant::now(),
            key: key.clone(),
            old: old.clone(),
            new: new.clone(),
        });
        table.changed.notify_waiters();
        self.index(&(resource.clone(), key.clone()), old, new);
    }

    fn index(&mut self, place: &Place, old: Option<Arc<Serialized>>, new: Option<Arc<Serialized>>) {
        let owners = |object: &Serialized| Vec::from_iter(owner_uids(&object.value).map(str::to_owned));
        if let Some(old) = old {
            for owner in owners(&old) {
                self.dependents.entry(owner).or_default().remove(place);
            }
            if new.is_none() {
                self.places.remove(meta(&old.value, "uid"));
                self.gone.insert(meta(&old.value, "uid").to_owned());
            }
            self.to_follow_up.push_back((place.clone(), old));
        }
        if let Some(new) = new {
            for owner in owners(&new) {
                self.dependents.entry(owner).or_default().insert(place.clone());
            }
            self.gone.remove(meta(&new.value, "uid"));
            self.places.insert(meta(&new.value, "uid").to_owned(), place.clone());
            self.to_follow_up.push_back((place.clone(), new));
        }
    }

    pub fn compact(&mut self) {
        self.compacted = self.version;
        for table in self.tables.values_mut() {
            table.forgotten = table.history.last().map_or(table.forgotten, |change| change.version);
            table.history.clear();
        }
        self.wake_watches();
    }

    pub fn wake_watches(&self) {
        for table in self.tables.values() {
            table.changed.notify_waiters();
        }
    }
}

impl ResourceTable {
    pub fn changes_after(&self, version: u64) -> &[Revision] {
        &self.history[self.history.partition_point(|change| change.version <= version)..]
    }

    pub fn changes_after_serial(&self, serial: u64) -> &[Revision] {
        &self.history[self.history.partition_point(|change| change.serial <= serial)..]
    }

    /// The first `count` objects that follow `after` and are `wanted`, as they were at `version`.
    pub fn snapshot(
        &self,
        version: u64,
        after: &ObjectKey,
        count: usize,
        wanted: impl Fn(&Serialized) -> bool,
    ) -> Vec<(&ObjectKey, &Serialized)> {
        // The earliest change since then knows what was there before.
        let mut undone = BTreeMap::new();
        for change in self.changes_after(version) {
            undone.entry(&change.key).or_insert(change.old.as_deref());
        }
        let unchanged = self.objects.range(after..).filter(|(key, _)| !undone.contains_key(key));
        let unchanged = unchanged.map(|(key, object)| (key, &**object));
        let changed = undone.iter().filter_map(|(&key, &old)| Some((key, old?)));

        let is_listed = |(key, object): &(&ObjectKey, &Serialized)| *key > after && wanted(object);
        let mut objects = Vec::from_iter(unchanged.filter(is_listed).take(count).chain(changed.filter(is_listed)));
        objects.sort_by_key(|(key, _)| *key);
        objects.truncate(count);
        objects
    }
}
