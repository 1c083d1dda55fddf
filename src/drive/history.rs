//! From the states in which objects were seen to the steps that led from one to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::script::{Deed, Opening};
use crate::server::{finalizers, is_deleting, items, meta};

/// What only the server writes, and so is no part of a change.
const SERVER_OWNED: [&str; 6] =
    ["resourceVersion", "generation", "managedFields", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"];

const CLOCK_SKEW_SECONDS: i64 = 5;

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
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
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
    /// Each step, and its time if that is known. The first recording `began` at that time.
    pub fn into_steps(mut self, opening: &mut Opening, began: Timestamp) -> Vec<(Duration, Deed)> {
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
        opening.namespaces.append(&mut self.unseen_namespaces());
        let (mut latest, mut time, mut all_steps) = (BTreeMap::<ObjectName, Value>::new(), Duration::ZERO, Vec::new());
        let mut latest_uids = BTreeMap::new();
        // Those of which there has been no sighting yet.
        let mut manifests = BTreeSet::from_iter(opening.start.iter().map(usual_name_of));
        for Sighting { mut object, how, is_partial, at, .. } in self.sightings {
            let mut name = name_of(&object);
            // One that was written by hand need not say that it is in `default`.
            if how == Seen::Deleted && name[2].is_empty() && !latest.contains_key(&name) {
                name[2] = "default".into();
            }
            let is_another = |known: &Value| !meta(&object, "uid").is_empty() && !is_the_same_one(known, &object);
            // A list may show the end of an object only after its successor has been seen.
            if how == Seen::Deleted && at.is_some() && latest.get(&name).is_some_and(is_another) {
                continue;
            }
            let before = latest.remove(&name);
            if let Some(before) = before.as_ref().filter(|before| is_partial && is_the_same_one(before, &object)) {
                let metadata = object["metadata"].take();
                object.clone_from(before);
                object["metadata"] = metadata;
            }
            let what_others_did_to_end = |object: &Value| match meta(object, "uid") {
                uid if self.ended_by_us.contains(uid) => Vec::new(),
                uid if self.evicted_by_us.contains(uid) => vec![Deed::Finish(object.clone())],
                _ => end_of(object),
            };
            let mut steps = match (how, &before) {
                // It was never read, so this is the nearest thing to its first state that we have.
                (Seen::WrittenByUs, None) if !self.created_by_us.contains(meta(&object, "uid")) => {
                    opening.start.push(object.clone());
                    Vec::new()
                }
                (Seen::WrittenByUs, None) => {
                    opening.made_by_us.insert(meta(&object, "uid").to_owned(), object.clone());
                    Vec::new()
                }
                (Seen::WrittenByUs, Some(before))
                    if !is_the_same_one(before, &object) && self.created_by_us.contains(meta(&object, "uid")) =>
                {
                    opening.made_by_us.insert(meta(&object, "uid").to_owned(), object.clone());
                    // Nothing says when it was deleted, and by now that could hit the successor.
                    if is_deleting(before) { what_others_did_to_end(before) } else { Vec::new() }
                }
                (Seen::WrittenByUs, Some(before)) if is_news_from_others(before, &object, &self.patches) => {
                    steps_between(before, &object)
                }
                (Seen::Deleted, None) if at.is_none() && manifests.contains(&usual_name_of(&object)) => end_of(&object),
                (Seen::WrittenByUs, _) | (Seen::Deleted, None) => Vec::new(),
                (Seen::Deleted, _) if self.ended_by_us.contains(meta(&object, "uid")) => Vec::new(),
                (Seen::Deleted, Some(before)) => what_others_did_to_end(before),
                // In a recording, an informer that starts late or a read in a sync also shows what was made since the start.
                (Seen::AtTheStart, None)
                    if !latest_uids.contains_key(&name)
                        && (at.is_none() || was_there(&object, began).unwrap_or(all_steps.is_empty())) =>
                {
                    opening.start.push(object.clone());
                    Vec::new()
                }
                (_, None) => vec![Deed::Create(object.clone())],
                (_, Some(_)) if self.written_by_us.contains(&version_id_of(&object)) => Vec::new(),
                // Each recording masks a Secret in its own way.
                (_, Some(before)) if at.is_some() && version_of(before) == version_of(&object) => Vec::new(),
                (_, Some(before)) if !is_the_same_one(before, &object) => {
                    what_others_did_to_end(before).into_iter().chain([Deed::Create(object.clone())]).collect()
                }
                (_, Some(before)) => steps_between(before, &object),
            };
            let uid = meta(&object, "uid").to_owned();
            if latest_uids
                .insert(name.clone(), uid.clone())
                .is_some_and(|old| old != uid && self.ended_by_us.contains(&old))
            {
                opening.successors.insert(uid);
            }
            manifests.remove(&usual_name_of(&object));
            steps.retain(|step| !is_part_of_an_eviction(step, &self.evicted_by_us));
            // The rest is the kubelet's doing.
            if grace_of(&object) > 0 {
                self.evicted_by_us.remove(meta(&object, "uid"));
            }
            if !steps.is_empty() {
                time = time.max(at.unwrap_or_default());
            }
            all_steps.extend(steps.into_iter().map(|step| (time, step)));
            if how != Seen::Deleted {
                latest.insert(name, object);
            }
        }
        all_steps
    }

    /// An object of which we saw the metadata may have been seen whole too, in the same version.
    fn complete_partial_sightings(&mut self) {
        let (partial, whole): (Vec<_>, Vec<_>) = self.sightings.iter_mut().partition(|sighting| sighting.is_partial);
        let whole = BTreeMap::from_iter(whole.into_iter().map(|it| ((name_of(&it.object), it.version), &it.object)));
        for sighting in partial {
            let name = name_of(&sighting.object);
            if let Some(object) = whole.get(&(name.clone(), sighting.version)) {
                (sighting.object, sighting.is_partial) = ((*object).clone(), false);
            } else if let Some(((_, version), first)) = whole.range((name.clone(), 0)..=(name, u64::MAX)).next()
                && *version > sighting.version
                && is_the_same_one(first, &sighting.object)
                && let Some(OwnPatch { body: patch @ Value::Object(_), .. }) = self.patches.get(&version_id_of(first))
            {
                // That version is no step, so nothing else would ever bring its content.
                let metadata = sighting.object["metadata"].take();
                sighting.object.clone_from(first);
                json_patch::merge(&mut sighting.object, &undoing(patch));
                for field in ["apiVersion", "kind"] {
                    sighting.object[field] = first[field].clone();
                }
                sighting.object["metadata"] = metadata;
            }
        }
    }

    fn unseen_namespaces(&self) -> BTreeSet<String> {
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

fn is_the_same_one(before: &Value, after: &Value) -> bool {
    meta(before, "uid") == meta(after, "uid")
}

/// A patch that changes nothing is answered with the latest version, which the watch may not have brought yet.
fn is_news_from_others(before: &Value, reply: &Value, patches: &BTreeMap<VersionId, OwnPatch>) -> bool {
    let Some(patch) = patches.get(&version_id_of(reply)).filter(|patch| holds(before, &patch.body)) else {
        return false;
    };
    let mut merged = writable(before);
    json_patch::merge(&mut merged, &patch.body);
    let differs = if patch.is_an_apply {
        // An apply also removes what it leaves out, so the reply must have something that is new.
        adds_to(before, &writable(reply))
    } else if !holds(&merged, &writable(before)) {
        // And so may a patch, from the items of a list.
        !holds(before, &writable(reply))
    } else {
        differ(before, reply) && differ(&merged, reply)
    };
    differs || is_deleting(reply) != is_deleting(before)
}

/// Whether `after` has a value, or an item of a list, that `before` lacks.
fn adds_to(before: &Value, after: &Value) -> bool {
    match after {
        Value::Object(fields) => fields.iter().any(|(name, field)| adds_to(&before[name], field)),
        Value::Array(list) => list.iter().any(|item| items(before).iter().all(|old| adds_to(old, item))),
        _ => before != after,
    }
}

/// An eviction gives its Pod a condition, and deletes it. If that leaves something to wait for, others finish it.
fn is_part_of_an_eviction(step: &Deed, evicted: &BTreeSet<String>) -> bool {
    let is_marked =
        |pod: &Value| items(&pod["status"]["conditions"]).iter().any(|it| it["reason"] == "EvictionByEvictionAPI");
    step.object().is_some_and(|pod| evicted.contains(meta(pod, "uid")))
        && match step {
            Deed::Change { before, after, .. } => is_marked(after) && !is_marked(before),
            Deed::Delete { .. } => true,
            Deed::Finish(pod) => pod["metadata"]["deletionGracePeriodSeconds"] == 0 && finalizers(pod).is_empty(),
            Deed::Create(_) | Deed::Patch(_) | Deed::Wait(_) => false,
        }
}

/// The files may have missed the time in which it waited for its finalizers.
fn end_of(object: &Value) -> Vec<Deed> {
    let deletion = (!is_deleting(object)).then(|| Deed::Delete { object: object.clone(), grace: 0 });
    let finish = (is_deleting(object) || !finalizers(object).is_empty()).then(|| Deed::Finish(object.clone()));
    deletion.into_iter().chain(finish).collect()
}

/// Whether it existed when the recording `began`. `None` if the two clocks cannot tell.
fn was_there(object: &Value, began: Timestamp) -> Option<bool> {
    let made: Timestamp = meta(object, "creationTimestamp").parse().ok().filter(|_| began != Timestamp::UNIX_EPOCH)?;
    let later_by = made.as_second() - began.as_second();
    (!(0..=CLOCK_SKEW_SECONDS).contains(&later_by)).then_some(later_by < 0)
}

fn steps_between(before: &Value, after: &Value) -> Vec<Deed> {
    if !is_the_same_one(before, after) {
        return end_of(before).into_iter().chain([Deed::Create(after.clone())]).collect();
    }
    let mut steps = Vec::new();
    if differ(before, after) {
        // A deletion counts as one, and is a step of its own.
        let deletions = u64::from(is_deleting(after) && !is_deleting(before));
        let generations = [generation_of(before), generation_of(after).map(|later| later.saturating_sub(deletions))];
        steps.push(Deed::Change { before: writable(before), after: writable(after), generations });
    }
    if is_deleting(after) && !is_deleting(before) {
        steps.push(Deed::Delete { object: after.clone(), grace: grace_of(after) });
    }
    // The kubelet is done with a Pod, which now waits only for its finalizers. Those are not the kubelet's to take off.
    let grace = |object: &Value| object["metadata"]["deletionGracePeriodSeconds"].as_u64();
    if grace(before) > Some(0) && grace(after) == Some(0) && !finalizers(after).is_empty() {
        let mut stopped = before.clone();
        stopped["metadata"]["finalizers"] = Value::Null;
        steps.push(Deed::Finish(stopped));
    }
    steps
}

/// The items of a list from the server do not say what they are.
pub(super) fn typed(mut item: Value, api_version: &Value, kind: &str) -> Value {
    if let Some(fields) = item.as_object_mut().filter(|_| !kind.is_empty()) {
        fields.entry("apiVersion").or_insert_with(|| api_version.clone());
        fields.entry("kind").or_insert_with(|| kind.into());
    }
    item
}
