//! What kube-controller-manager does after a write: it collects garbage, and empties namespaces that are being deleted.
//! Here that happens at once. The server also begins or ceases to serve what a CustomResourceDefinition defines, and
//! first deletes its objects.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{
    Part, Storage,
    fields::{finalizers, is_deleting, items, meta},
    kinds,
    store::{Place, Serialized},
};
use crate::{ObjectKey, client::Resource};

pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";
/// Holds a CustomResourceDefinition until its objects are gone.
pub const CLEAN_UP: &str = "customresourcecleanup.apiextensions.k8s.io";

/// How an object stands with one of its owners.
#[derive(PartialEq)]
enum Owner {
    /// It exists, or it never did here: a test need not create the owners of everything.
    Alive,
    WaitsForDependents,
    Gone,
}

impl Storage {
    /// Follows up on the changes since the last call, and on those that this makes.
    pub fn follow_up(&mut self) {
        while let Some((place, last_seen)) = self.to_follow_up.pop_front() {
            let (resource, key) = &place;
            let now = self.get(resource, key).ok();
            match (resource.group(), resource.kind()) {
                ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                    self.define(&last_seen.value, now.as_ref().map(|now| &now.value));
                    self.empty_definition(key);
                }
                ("", "Namespace") => self.empty_namespace(key.name()),
                _ => key.namespace().into_iter().for_each(|namespace| self.empty_namespace(namespace)),
            }
            if now.is_none() {
                self.empty_definition(&definition_of(resource));
            }
            self.deal_with_dependents(meta(&last_seen.value, "uid"));
            self.collect_if_ownerless(&place);
            for owner in items(&last_seen.value["metadata"]["ownerReferences"]) {
                self.release_if_done(owner["uid"].as_str().unwrap_or_default());
            }
        }
    }

    fn define(&mut self, earlier: &Value, now: Option<&Value>) {
        for resource in kinds::resources_defined_by(earlier) {
            match now {
                // The real server would still have the objects, in the other versions.
                Some(_) => self.tables.get_mut(&resource).into_iter().for_each(|table| table.served = false),
                None => self.unserve(&resource),
            }
        }
        now.into_iter().flat_map(kinds::defined_by).for_each(|(resource, traits)| self.serve(resource, traits));
        self.wake_watches();
    }

    /// The definition with this key, if it is being deleted.
    pub fn ending_definition(&self, key: &ObjectKey) -> Option<Arc<Serialized>> {
        self.get(&Resource::of::<CustomResourceDefinition>(), key).ok().filter(|it| is_deleting(&it.value))
    }

    fn empty_definition(&mut self, key: &ObjectKey) {
        let Some(definition) = self.ending_definition(key) else { return };
        let resources = kinds::resources_defined_by(&definition.value);
        if self.delete_all(|resource, _| resources.contains(resource)) == 0 {
            let place = (Resource::of::<CustomResourceDefinition>(), key.clone());
            self.retain_in_metadata(&place, "finalizers", |name| name != CLEAN_UP);
        }
    }

    fn empty_namespace(&mut self, name: &str) {
        let (namespaces, key) = (Resource::cluster("v1", "Namespace", "namespaces"), ObjectKey::named(name));
        let Some(namespace) = self.get(&namespaces, &key).ok().filter(|it| is_deleting(&it.value)) else { return };
        if self.delete_all(|_, key| key.namespace() == Some(name)) == 0 && finalizers(&namespace.value).is_empty() {
            self.remove(&namespaces, &key);
        }
    }

    /// Gives how many there were.
    fn delete_all(&mut self, is_wanted: impl Fn(&Resource, &ObjectKey) -> bool) -> usize {
        let (mut count, mut to_delete) = (0, Vec::new());
        for (resource, table) in self.served() {
            for (key, object) in table.objects.iter().filter(|(key, _)| is_wanted(resource, key)) {
                count += 1;
                // This runs after each change among them, and deleting one again only takes off those finalizers.
                let has_a_policy = || finalizers(&object.value).iter().any(|name| name == ORPHAN || name == FOREGROUND);
                if !is_deleting(&object.value) || has_a_policy() {
                    to_delete.push((resource.clone(), key.clone()));
                }
            }
        }
        for (resource, key) in &to_delete {
            _ = self.delete(resource, key, &json!({"propagationPolicy": "Background"}));
        }
        count
    }

    fn deal_with_dependents(&mut self, uid: &str) {
        let dependents = self.dependents_of(uid);
        if self.is_held_by(uid, ORPHAN) {
            dependents.iter().for_each(|place| self.drop_owners(place, &[uid.into()]));
        } else if self.owner(uid) != Owner::Alive {
            dependents.iter().for_each(|place| self.collect_if_ownerless(place));
        }
        self.release_if_done(uid);
    }

    fn collect_if_ownerless(&mut self, place @ (resource, key): &Place) {
        let Some(object) = self.get(resource, key).ok().filter(|it| !is_deleting(&it.value)) else { return };
        let owners = items(&object.value["metadata"]["ownerReferences"]);
        let standing = |uid: &Value| self.owner_as_seen_from(key, uid.as_str().unwrap_or_default());
        let leaving =
            Vec::from_iter(owners.iter().map(|it| it["uid"].clone()).filter(|uid| standing(uid) != Owner::Alive));
        // A reference names no namespace, so from outside of any the real collector cannot look such an owner up.
        let is_stuck = key.namespace().is_none() && owners.iter().any(|owner| self.is_of_a_namespaced_kind(owner));
        if leaving.is_empty() || is_stuck {
            return;
        } else if leaving.len() < owners.len() {
            return self.drop_owners(place, &leaving);
        }
        let is_waited_for = leaving.iter().any(|uid| standing(uid) == Owner::WaitsForDependents);
        let has_dependents = !self.dependents_of(meta(&object.value, "uid")).is_empty();
        let policy = if is_waited_for && has_dependents { "Foreground" } else { policy_shown_by(&object.value) };
        _ = self.delete(resource, key, &json!({"propagationPolicy": policy}));
    }

    /// Takes the collector's finalizer off an owner that has no dependents left to wait for.
    fn release_if_done(&mut self, uid: &str) {
        let Some(finalizer) = [ORPHAN, FOREGROUND].into_iter().find(|name| self.is_held_by(uid, name)) else { return };
        let blocks = |(resource, key): &Place| {
            let Ok(dependent) = self.get(resource, key) else { return false };
            let mut owners = items(&dependent.value["metadata"]["ownerReferences"]).iter();
            finalizer == ORPHAN || owners.any(|owner| owner["uid"] == uid && owner["blockOwnerDeletion"] == true)
        };
        if !self.dependents_of(uid).iter().any(blocks) {
            self.retain_in_metadata(&self.places[uid].clone(), "finalizers", |name| name != finalizer);
        }
    }

    fn drop_owners(&mut self, place: &Place, uids: &[Value]) {
        self.retain_in_metadata(place, "ownerReferences", |owner| !uids.contains(&owner["uid"]));
    }

    fn retain_in_metadata(&mut self, (resource, key): &Place, list: &str, keep: impl Fn(&Value) -> bool) {
        let Ok(stored) = self.get(resource, key) else { return };
        let mut object = stored.value.clone();
        object["metadata"][list] = items(&object["metadata"][list]).iter().filter(|item| keep(item)).cloned().collect();
        _ = self.update(resource, key, object, Part::Main);
    }

    fn dependents_of(&self, uid: &str) -> Vec<Place> {
        self.dependents.get(uid).into_iter().flatten().cloned().collect()
    }

    /// The reference may name another version than the one that is served.
    fn is_of_a_namespaced_kind(&self, owner: &Value) -> bool {
        let group = owner["apiVersion"].as_str().and_then(|text| text.split_once('/')).unwrap_or_default().0;
        let place = owner["uid"].as_str().and_then(|uid| self.places.get(uid));
        place.is_some_and(|(resource, _)| resource.is_namespaced())
            || self.tables.keys().any(|it| it.is_namespaced() && it.group() == group && owner["kind"] == it.kind())
    }

    /// An owner is looked for in the namespace of its dependent.
    fn owner_as_seen_from(&self, dependent: &ObjectKey, uid: &str) -> Owner {
        match self.places.get(uid).and_then(|(_, owner)| owner.namespace()) {
            Some(namespace) if dependent.namespace() != Some(namespace) => Owner::Gone,
            _ => self.owner(uid),
        }
    }

    fn owner(&self, uid: &str) -> Owner {
        if self.gone.contains(uid) {
            Owner::Gone
        } else if self.is_held_by(uid, FOREGROUND) {
            Owner::WaitsForDependents
        } else {
            Owner::Alive
        }
    }

    /// Whether the object with this UID is being deleted, and has this finalizer.
    fn is_held_by(&self, uid: &str, finalizer: &str) -> bool {
        let object = self.places.get(uid).and_then(|(resource, key)| self.get(resource, key).ok());
        object.is_some_and(|it| is_deleting(&it.value) && finalizers(&it.value).iter().any(|name| name == finalizer))
    }
}

/// The key that the CustomResourceDefinition of `resource` has, if there is one.
pub fn definition_of(resource: &Resource) -> ObjectKey {
    ObjectKey::named(&resource.to_string())
}

/// The propagation policy that an object's finalizers ask for. Without one it is the background, even for a Job.
pub fn policy_shown_by(object: &Value) -> &'static str {
    let has = |finalizer: &str| finalizers(object).iter().any(|name| name == finalizer);
    match () {
        () if has(ORPHAN) => "Orphan",
        () if has(FOREGROUND) => "Foreground",
        () => "Background",
    }
}
