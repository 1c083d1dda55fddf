//! What a drive or a simulation may ask of the server, and a user's test may not.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Alteration, BUILT_IN, LoggedRequest, MemoryServer, Part, collector, meta, store};
use crate::{
    ObjectKey,
    client::{ApiPath, Resource},
};

impl MemoryServer {
    /// How many changes there have been, in all clusters.
    pub(crate) fn serial(&self) -> u64 {
        self.store().serial.load(std::sync::atomic::Ordering::Relaxed)
    }

    pub(crate) fn object_count(&self) -> u64 {
        self.routes.inner().all_stores().iter().map(|(_, store)| store.lock().places.len() as u64).sum()
    }

    /// The requests from the one with this number on.
    pub(crate) fn requests_from(&self, first: usize) -> Vec<LoggedRequest> {
        self.log.lock().requests[first..].to_vec()
    }

    pub(crate) fn was_asked_for(&self, cluster: &str) -> bool {
        self.log.lock().requests.iter().any(|request| request.backend == Some(cluster))
    }

    /// Each remembered change after the one with this [`serial`](Self::serial), oldest first.
    pub(crate) fn alterations_after(&self, serial: u64) -> Vec<Alteration> {
        let mut found = BTreeMap::new();
        for (cluster, store) in self.routes.inner().all_stores() {
            for (resource, table) in &store.lock().tables {
                for &store::Revision { serial, version, ref key, ref old, ref new, .. } in
                    table.changes_after_serial(serial)
                {
                    let (cluster, resource, key, old, new) =
                        (cluster.clone(), resource.clone(), key.clone(), old.clone(), new.clone());
                    found.insert(serial, Alteration { cluster, serial, version, resource, key, old, new });
                }
            }
        }
        found.into_values().collect()
    }

    /// The resource of this kind, if it is served or built in. Capitals do not count, and its plural will do: a
    /// recording of metadata alone has nothing else.
    pub(crate) fn resource_of(&self, api_version: &str, kind: &str) -> Option<Resource> {
        let store = self.store();
        store
            .tables
            .keys()
            .chain(BUILT_IN.keys())
            .find(|it| it.api_version() == api_version && (it.kind().eq_ignore_ascii_case(kind) || it.plural() == kind))
            .cloned()
    }

    /// Whether [`unserve`](Self::unserve) was called for the resource at `route`.
    pub(crate) fn was_told_to_unserve(&self, route: &ApiPath) -> bool {
        self.store().unserved.iter().any(|it| it.api_version() == route.api_version && it.plural() == route.plural)
    }

    /// The versions of the resource at `route` in which there are objects.
    pub(crate) fn versions_with_objects(&self, route: &ApiPath) -> Vec<String> {
        let (store, group) = (self.store(), route.api_version.rsplit_once('/').unwrap_or_default().0);
        let is_alike = |resource: &Resource| resource.group() == group && resource.plural() == route.plural;
        let filled = store.tables.iter().filter(|(resource, table)| is_alike(resource) && !table.objects.is_empty());
        filled.map(|(resource, _)| resource.api_version().to_owned()).collect()
    }

    /// Sets what the wall clock of each cluster showed when this server was made.
    pub(crate) fn set_epoch(&self, epoch: jiff::Timestamp) {
        self.routes.inner().all_stores().iter().for_each(|(_, store)| store.lock().epoch = epoch);
    }

    /// Like [`create`](Self::create), but the object keeps its UID and its generation if it has them.
    pub(crate) fn try_create(&self, resource: &Resource, object: Value) -> Result<(), String> {
        let (uid, generation) = (meta(&object, "uid").to_owned(), object["metadata"]["generation"].as_i64());
        self.change(|store| store.seed(resource, object, &uid, generation))
            .map(drop)
            .map_err(|refusal| refusal.to_string())
    }

    /// Gives the fields of a stored object the owners that the real server's `managedFields` name.
    pub(crate) fn take_owners_from(&self, resource: &Resource, key: &ObjectKey, managed_fields: &Value) {
        self.store().take_owners_from(resource, key, managed_fields);
    }

    /// Whether such an object was written after the change with this serial.
    pub(crate) fn has_had(&self, resource: &Resource, key: &ObjectKey, serial: u64) -> bool {
        self.store().has_had(resource, key, serial)
    }

    /// For when the paused clock that it ran on ends. [`now`](Self::now) would go back to the start otherwise.
    pub(crate) fn keep_the_time(&self) {
        for (_, store) in self.routes.inner().all_stores() {
            let mut store = store.lock();
            store.least_time = store.now();
        }
    }

    /// For an object that the server began with, and that was captured on another.
    pub(crate) fn change_uid(&self, resource: &Resource, key: &ObjectKey, uid: &str) {
        if let Some(mut object) = self.get(resource, key) {
            object["metadata"]["uid"] = uid.into();
            self.store().put(resource, key, object);
        }
    }

    pub(crate) fn try_replace(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        object: Value,
        generation: Option<u64>,
    ) -> Result<(), String> {
        self.change(|store| store.update_to_generation(resource, key, object, Part::Whole, generation))
            .map(drop)
            .map_err(|refusal| refusal.to_string())
    }

    pub(crate) fn try_delete(&self, resource: &Resource, key: &ObjectKey, grace: u64) -> Result<(), String> {
        // kubectl deletes in the background. Any other way shows as a finalizer, which is there by now.
        let options =
            json!({"propagationPolicy": collector::policy_shown_by(&self.get(resource, key).unwrap_or_default())});
        self.change(|store| store.delete_within(grace, resource, key, &options))
            .map(drop)
            .map_err(|refusal| refusal.to_string())
    }
}
