//! From the states in which objects were seen to the steps that led from one to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    history::{
        Chronicle, ObjectName, OwnPatch, Seen, Sighting, VersionId, differ, generation_of, grace_of, holds,
        is_the_same_one, name_of, usual_name_of, version_id_of, version_of, writable,
    },
    script::{Deed, Opening},
};
use crate::server::{finalizers, is_deleting, items, meta};

const CLOCK_SKEW_SECONDS: i64 = 5;

/// Each step that others took, and its time if that is known. The first recording `began` at that time.
pub(super) fn steps_of(mut chronicle: Chronicle, opening: &mut Opening, began: Timestamp) -> Vec<(Duration, Deed)> {
    opening.namespaces.append(&mut chronicle.unseen_namespaces());
    let sightings = chronicle.take_sightings_in_order();
    let mut walk = Walk {
        unseen_manifests: opening.start.iter().map(usual_name_of).collect(),
        chronicle,
        opening,
        began,
        latest: BTreeMap::new(),
        latest_uids: BTreeMap::new(),
        time: Duration::ZERO,
        steps: Vec::new(),
    };
    for sighting in sightings {
        walk.visit(sighting);
    }
    walk.steps
}

/// What is known after some of the sightings.
struct Walk<'a> {
    chronicle: Chronicle,
    opening: &'a mut Opening,
    began: Timestamp,
    /// The objects that exist.
    latest: BTreeMap<ObjectName, Value>,
    /// The last object that had each name, even if it is gone.
    latest_uids: BTreeMap<ObjectName, String>,
    /// The manifests of which there has been no sighting yet.
    unseen_manifests: BTreeSet<ObjectName>,
    time: Duration,
    steps: Vec<(Duration, Deed)>,
}

impl Walk<'_> {
    fn visit(&mut self, mut sighting: Sighting) {
        let (mut name, uid) = (name_of(&sighting.object), meta(&sighting.object, "uid").to_owned());
        if sighting.how == Seen::Deleted {
            // One that was written by hand need not say that it is in `default`.
            if name[2].is_empty() && !self.latest.contains_key(&name) {
                name[2] = "default".into();
            }
            // A list may show the end of an object only after its successor has been seen.
            let is_another = |known: &Value| !uid.is_empty() && meta(known, "uid") != uid;
            if sighting.at.is_some() && self.latest.get(&name).is_some_and(is_another) {
                return;
            }
        }
        let before = self.latest.remove(&name);
        if let Some(before) = before.as_ref().filter(|it| sighting.is_partial && is_the_same_one(it, &sighting.object))
        {
            let metadata = sighting.object["metadata"].take();
            sighting.object.clone_from(before);
            sighting.object["metadata"] = metadata;
        }
        let mut steps = match sighting.how {
            Seen::WrittenByUs => self.steps_to_an_own_write(before.as_ref(), &sighting.object),
            Seen::Deleted => self.steps_to_a_deletion(before.as_ref(), &sighting),
            Seen::AtTheStart | Seen::Later => self.steps_to_a_state(before.as_ref(), &sighting, &name),
        };

        steps.retain(|step| !is_part_of_an_eviction(step, &self.chronicle.evicted_by_us));
        // The rest is the kubelet's doing.
        if grace_of(&sighting.object) > 0 {
            self.chronicle.evicted_by_us.remove(&uid);
        }
        if !steps.is_empty() {
            self.time = self.time.max(sighting.at.unwrap_or_default());
        }
        self.steps.extend(steps.into_iter().map(|step| (self.time, step)));

        let predecessor = self.latest_uids.insert(name.clone(), uid.clone());
        if predecessor.is_some_and(|old| old != uid && self.chronicle.ended_by_us.contains(&old)) {
            self.opening.successors.insert(uid);
        }
        self.unseen_manifests.remove(&usual_name_of(&sighting.object));
        if sighting.how != Seen::Deleted {
            self.latest.insert(name, sighting.object);
        }
    }

    fn steps_to_an_own_write(&mut self, before: Option<&Value>, reply: &Value) -> Vec<Deed> {
        let uid = meta(reply, "uid");
        if self.chronicle.created_by_us.contains(uid) && before.is_none_or(|before| !is_the_same_one(before, reply)) {
            self.opening.made_by_us.insert(uid.to_owned(), reply.clone());
            // Nothing says when its predecessor was deleted, and by now that could hit the new one.
            return before.filter(|it| is_deleting(it)).map(|it| self.what_others_did_to_end(it)).unwrap_or_default();
        }
        match before {
            // It was never read, so this is the nearest thing to its first state that we have.
            None => {
                self.opening.start.push(reply.clone());
                Vec::new()
            }
            Some(before) if is_news_from_others(before, reply, &self.chronicle.patches) => steps_between(before, reply),
            Some(_) => Vec::new(),
        }
    }

    fn steps_to_a_deletion(&self, before: Option<&Value>, Sighting { object, at, .. }: &Sighting) -> Vec<Deed> {
        match before {
            None if at.is_none() && self.unseen_manifests.contains(&usual_name_of(object)) => end_of(object),
            None => Vec::new(),
            Some(_) if self.chronicle.ended_by_us.contains(meta(object, "uid")) => Vec::new(),
            Some(before) => self.what_others_did_to_end(before),
        }
    }

    fn steps_to_a_state(&mut self, before: Option<&Value>, sighting: &Sighting, name: &ObjectName) -> Vec<Deed> {
        let Sighting { object, how, at, .. } = sighting;
        let Some(before) = before else {
            // In a recording, an informer that starts late or a read in a sync also shows what was made since the start.
            let is_old = || at.is_none() || was_there(object, self.began).unwrap_or(self.steps.is_empty());
            if *how == Seen::AtTheStart && !self.latest_uids.contains_key(name) && is_old() {
                self.opening.start.push(object.clone());
                return Vec::new();
            }
            return vec![Deed::Create(object.clone())];
        };
        let is_an_echo = self.chronicle.written_by_us.contains(&version_id_of(object));
        // Each recording masks a Secret in its own way.
        let is_a_repeat = at.is_some() && version_of(before) == version_of(object);
        if is_an_echo || is_a_repeat {
            Vec::new()
        } else if is_the_same_one(before, object) {
            steps_between(before, object)
        } else {
            replacement(self.what_others_did_to_end(before), object)
        }
    }

    fn what_others_did_to_end(&self, object: &Value) -> Vec<Deed> {
        match meta(object, "uid") {
            uid if self.chronicle.ended_by_us.contains(uid) => Vec::new(),
            uid if self.chronicle.evicted_by_us.contains(uid) => vec![Deed::Finish(object.clone())],
            _ => end_of(object),
        }
    }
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

fn replacement(mut end_of_the_old: Vec<Deed>, new: &Value) -> Vec<Deed> {
    end_of_the_old.push(Deed::Create(new.clone()));
    end_of_the_old
}

fn steps_between(before: &Value, after: &Value) -> Vec<Deed> {
    if !is_the_same_one(before, after) {
        return replacement(end_of(before), after);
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
