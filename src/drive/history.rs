//! The states in which objects were seen, and how to compare them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use crate::server::{is_deleting, items, meta};

/// What only the server writes, and so is no part of a change.
const SERVER_OWNED: [&str; 6] =
    ["resourceVersion", "generation", "managedFields", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"];

/// An object in one state.
pub(super) struct Sighting {
    pub object: Value,
    /// Puts it among the others. One cluster counts the versions of all its objects together.
    pub version: u64,
    pub how: Seen,
    /// Only the metadata was seen.
    pub is_partial: bool,
    pub at: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seen {
    /// In the reply to a write of the recorded process. It sorts before that write's echo.
    WrittenByUs,
    AtTheStart,
    Later,
    Deleted,
}

#[derive(Default)]
pub(super) struct Chronicle {
    pub sightings: Vec<Sighting>,
    /// The places of the deletions that may only mean that an object no longer matches a selector.
    pub left_a_selection: BTreeSet<usize>,
    /// The UIDs of the objects that the recorded process itself made.
    pub created_by_us: BTreeSet<String>,
    /// The UIDs of the objects that it brought to their end.
    pub ended_by_us: BTreeSet<String>,
    /// The UIDs of the Pods that it evicted.
    pub evicted_by_us: BTreeSet<String>,
    /// What its writes left behind.
    pub written_by_us: BTreeSet<VersionId>,
    /// The patches that were answered with those.
    pub patches: BTreeMap<VersionId, OwnPatch>,
}

pub(super) struct OwnPatch {
    pub body: Value,
    pub is_an_apply: bool,
}

/// The group, the kind, the namespace and the name.
pub(super) type ObjectName = [String; 4];

pub(super) fn name_of(object: &Value) -> ObjectName {
    let [api_version, kind] = type_of(object);
    let group = api_version.split_once('/').unwrap_or_default().0;
    [group, kind, meta(object, "namespace"), meta(object, "name")].map(String::from)
}

/// As [`name_of`], but the same whether or not it says that it is in `default`.
pub(super) fn usual_name_of(object: &Value) -> ObjectName {
    let [group, kind, namespace, name] = name_of(object);
    [group, kind, if namespace == "default" { String::new() } else { namespace }, name]
}

/// The namespace, the name and the version. No two objects share a version, so it needs no kind.
pub(super) type VersionId = [String; 3];

pub(super) fn version_id_of(object: &Value) -> VersionId {
    ["namespace", "name", "resourceVersion"].map(|field| meta(object, field).to_owned())
}

pub(super) fn version_of(object: &Value) -> Option<u64> {
    meta(object, "resourceVersion").parse().ok()
}

pub(super) fn generation_of(object: &Value) -> Option<u64> {
    object["metadata"]["generation"].as_u64()
}

pub(super) fn grace_of(object: &Value) -> u64 {
    object["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0)
}

/// Whether the two differ in anything that a client can write.
pub(super) fn differ(one: &Value, other: &Value) -> bool {
    writable(one) != writable(other)
}

/// Whether `whole` has all that `part` has. A `null` stands for a field that is absent.
pub(super) fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => {
            fields.iter().all(|(name, it)| holds(&whole[name], it))
        }
        (Value::Array(_) | Value::Null, Value::Array(parts)) => {
            items(whole).len() == parts.len() && items(whole).iter().zip(parts).all(|(whole, part)| holds(whole, part))
        }
        _ => whole == part,
    }
}

pub(super) fn writable(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !SERVER_OWNED.contains(&field.as_str()));
    }
    object
}

impl Chronicle {
    /// For when all recordings have been read, since a later one may show the object again.
    pub fn forget_deletions_of_the_living(&mut self) {
        let mut last_alive = BTreeMap::<String, u64>::new();
        for Sighting { object, version, .. } in self.sightings.iter().filter(|sighting| sighting.how != Seen::Deleted) {
            let last = last_alive.entry(meta(object, "uid").to_owned()).or_default();
            *last = (*last).max(*version);
        }
        last_alive.remove("");
        let doubtful = std::mem::take(&mut self.left_a_selection);
        let is_disproved = |(place, Sighting { object, version, .. }): &(usize, Sighting)| {
            doubtful.contains(place) && last_alive.get(meta(object, "uid")) >= Some(version)
        };
        let kept = std::mem::take(&mut self.sightings).into_iter().enumerate().filter(|it| !is_disproved(it));
        self.sightings = kept.map(|(_, sighting)| sighting).collect();
    }

    pub fn take_sightings_in_order(&mut self) -> Vec<Sighting> {
        self.complete_partial_sightings();
        self.sightings.sort_by_key(|sighting| {
            // Other files keep their own order.
            let is_a_recorded_deletion = sighting.how == Seen::Deleted && sighting.at.is_some();
            (sighting.version, is_a_recorded_deletion, sighting.how != Seen::WrittenByUs)
        });
        // A read may show a version long after it was made. It was made no later than any that follows it.
        let mut earliest = Duration::MAX;
        for at in self.sightings.iter_mut().rev().filter_map(|sighting| sighting.at.as_mut()) {
            earliest = earliest.min(*at);
            *at = earliest;
        }
        std::mem::take(&mut self.sightings)
    }

    /// An object of which we saw the metadata may have been seen whole too, in the same version.
    fn complete_partial_sightings(&mut self) {
        let (partial, whole): (Vec<_>, Vec<_>) = self.sightings.iter_mut().partition(|sighting| sighting.is_partial);
        let whole = BTreeMap::from_iter(whole.into_iter().map(|it| ((name_of(&it.object), it.version), &it.object)));
        for sighting in partial {
            let name = name_of(&sighting.object);
            if let Some(object) = whole.get(&(name.clone(), sighting.version)) {
                (sighting.object, sighting.is_partial) = ((*object).clone(), false);
            } else if let Some(((_, version), first)) =
                whole.range((name.clone(), 0)..=(name, u64::MAX)).find(|(_, it)| is_the_same_one(it, &sighting.object))
                && *version > sighting.version
                && let Some(OwnPatch { body: patch, .. }) = self.patches.get(&version_id_of(first))
            {
                // That version is no step, so nothing else would ever bring its content.
                let metadata = sighting.object["metadata"].take();
                sighting.object.clone_from(first);
                // A JSON patch cannot be undone.
                if patch.is_object() {
                    json_patch::merge(&mut sighting.object, &undoing(patch));
                }
                for field in ["apiVersion", "kind"] {
                    sighting.object[field] = first[field].clone();
                }
                sighting.object["metadata"] = metadata;
            }
        }
    }

    /// A Namespace that kubectl's watch shows after something in it was there at the start. Its content would otherwise
    /// be put into a stand-in, which lacks its labels. One that is terminating would not wait for that content.
    pub fn put_namespaces_before_their_content(&mut self) {
        let (mut used, mut shown) = (BTreeSet::new(), BTreeSet::new());
        let mut sightings = Vec::from_iter(self.sightings.iter_mut().filter(|it| it.at.is_none() && it.version > 0));
        sightings.sort_by_key(|it| (it.how != Seen::AtTheStart, it.version));
        for sighting in sightings {
            let name = meta(&sighting.object, "name").to_owned();
            if sighting.object["apiVersion"] != "v1" || sighting.object["kind"] != "Namespace" {
                used.insert(meta(&sighting.object, "namespace").to_owned());
            } else if shown.insert(name.clone())
                && used.contains(&name)
                && sighting.how == Seen::Later
                && !is_deleting(&sighting.object)
            {
                sighting.how = Seen::AtTheStart;
            }
        }
    }

    pub fn unseen_namespaces(&self) -> BTreeSet<String> {
        let objects = || self.sightings.iter().map(|sighting| &sighting.object);
        let seen = BTreeSet::from_iter(objects().filter(|it| it["kind"] == "Namespace").map(|it| meta(it, "name")));
        let used = objects().map(|object| meta(object, "namespace"));
        used.filter(|name| !name.is_empty() && !seen.contains(name)).map(String::from).collect()
    }
}

/// A merge patch that removes what `patch` sets.
fn undoing(patch: &Value) -> Value {
    patch.as_object().map(|fields| fields.iter().map(|(name, it)| (name, undoing(it))).collect()).unwrap_or_default()
}

pub(super) fn is_the_same_one(before: &Value, after: &Value) -> bool {
    meta(before, "uid") == meta(after, "uid")
}

/// The items of a list from the server do not say what they are.
pub(super) fn typed(mut item: Value, api_version: &Value, kind: &str) -> Value {
    if let Some(fields) = item.as_object_mut().filter(|_| !kind.is_empty()) {
        fields.entry("apiVersion").or_insert_with(|| api_version.clone());
        fields.entry("kind").or_insert_with(|| kind.into());
    }
    item
}

/// Its apiVersion and kind.
pub(super) fn type_of(object: &Value) -> [&str; 2] {
    ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default())
}
