//! What etcd is to the real server: the objects, one counter of versions, and the history of changes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Event, Namespace, Node, Pod, Secret},
};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::{Refusal, ownership::Owners};
use crate::{ObjectKey, client::Resource};

/// 2026-01-01T00:00:00Z.
const EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);

pub struct Storage {
    pub tables: BTreeMap<Resource, ResourceTable>,
    /// The version of the latest change to any object.
    pub version: u64,
    /// The oldest version that a watch or a page can start from.
    pub compacted: u64,
    /// The path of each open watch, by its number.
    pub watches: BTreeMap<u64, String>,
    pub watches_opened: u64,
    pub watch_delay: Duration,
    pub started: Instant,
}

/// The objects of one resource.
pub struct ResourceTable {
    pub definition: Definition,
    /// A table outlives its resource, so that watches can still report the last deletions.
    pub served: bool,
    pub objects: BTreeMap<ObjectKey, Arc<Serialized>>,
    pub owners: BTreeMap<ObjectKey, Owners>,
    history: Vec<Revision>,
    /// The version of the last change that was dropped from `history`.
    pub forgotten: u64,
    pub changed: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Definition {
    BuiltIn,
    BuiltInWithStatus,
    Custom,
}

/// One state of an object, serialized once for all who read it.
pub struct Serialized {
    pub value: Value,
    pub json: String,
}

pub struct Revision {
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
        let mut store = Self {
            tables: BTreeMap::new(),
            version: 0,
            compacted: 0,
            watches: BTreeMap::new(),
            watches_opened: 0,
            watch_delay: Duration::ZERO,
            started: Instant::now(),
        };
        let plain =
            [Resource::of::<Event>(), Resource::of::<Lease>(), Resource::of::<ConfigMap>(), Resource::of::<Secret>()];
        for resource in plain {
            store.serve(resource, Definition::BuiltIn);
        }
        for resource in [
            Resource::of::<Node>(),
            Resource::of::<Pod>(),
            Resource::of::<Namespace>(),
            Resource::of::<Deployment>(),
            // By name: k8s-openapi has the type only for recent versions of Kubernetes.
            Resource::cluster("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs"),
        ] {
            store.serve(resource, Definition::BuiltInWithStatus);
        }
        for name in ["default", "kube-system"] {
            store.ensure_namespace(name);
        }
        store
    }

    pub fn now(&self) -> Timestamp {
        EPOCH.checked_add(self.started.elapsed()).unwrap_or(Timestamp::MAX)
    }

    pub fn serve(&mut self, resource: Resource, definition: Definition) {
        let (objects, owners, history, changed) = Default::default();
        let empty = ResourceTable { definition, served: true, objects, owners, history, forgotten: 0, changed };
        self.tables.entry(resource).or_insert(empty).served = true;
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
        let stored = Serialized::at_version(object, self.version + 1);
        self.commit(resource, key, Some(stored.clone()));
        stored
    }

    pub fn remove(&mut self, resource: &Resource, key: &ObjectKey) {
        self.commit(resource, key, None);
    }

    fn commit(&mut self, resource: &Resource, key: &ObjectKey, new: Option<Arc<Serialized>>) {
        let Some(table) = self.tables.get_mut(resource) else { return };
        self.version += 1;
        let old = if let Some(new) = &new {
            table.objects.insert(key.clone(), new.clone())
        } else {
            table.owners.remove(key);
            table.objects.remove(key)
        };
        table.history.push(Revision { version: self.version, at: Instant::now(), key: key.clone(), old, new });
        table.changed.notify_waiters();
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

    /// The objects as they were at `version`, found by undoing what came later.
    pub fn snapshot(&self, version: u64) -> BTreeMap<ObjectKey, Arc<Serialized>> {
        let mut objects = self.objects.clone();
        for change in self.changes_after(version).iter().rev() {
            match &change.old {
                Some(old) => objects.insert(change.key.clone(), old.clone()),
                None => objects.remove(&change.key),
            };
        }
        objects
    }
}
