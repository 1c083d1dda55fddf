//! The rest of the cluster: it does to a server what a script says.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::{
    combine::combine,
    history::{ObjectName, generation_of, grace_of, name_of, type_of, writable},
    plurals::plural_of,
    script::{Deed, Opening, Prepare, Script},
};
use crate::{
    ObjectKey,
    client::Resource,
    server::{
        MemoryServer, built_in_resource, finalizers, is_deleting, is_served_by_default, meta, owner_uids, resource,
        resources_defined_by,
    },
};

pub(super) const NOTHING_HOLDS_IT: &str =
    "an object that is being deleted needs a finalizer or deletionGracePeriodSeconds, or it is gone";

pub(crate) struct Others {
    script: Arc<Script>,
    clusters: BTreeMap<String, OthersInCluster>,
}

/// What the server refused at the start.
#[derive(Default)]
pub(crate) struct Refusals {
    pub reasons: Vec<String>,
    pub has_one_written_by_hand: bool,
}

impl Refusals {
    fn note(&mut self, object: &Value, reason: Option<String>) {
        self.has_one_written_by_hand |= reason.is_some() && is_written_by_hand(object);
        self.reasons.extend(reason);
    }
}

struct OthersInCluster {
    server: MemoryServer,
    /// By apiVersion and kind.
    resources: BTreeMap<[String; 2], Resource>,
    /// By their captured UIDs, the objects that today's controllers may make, with other UIDs.
    made_anew: BTreeMap<String, Value>,
    guessed: Vec<Resource>,
    /// By apiVersion and kind, whether a captured object names a namespace. A manifest may be wrong about that.
    has_namespaces: BTreeMap<[String; 2], bool>,
    captured_uids: BTreeSet<String>,
    /// Those among them that a step did not find.
    missing_uids: BTreeSet<String>,
    /// For each name, the captured UID in its latest step, and the server's serial after that.
    latest_steps: BTreeMap<ObjectName, (String, u64)>,
}

impl Others {
    /// Serves every resource of the script, and creates what exists at the start. Also gives what the server refused.
    pub fn set_up(script: &Arc<Script>, prepare: &[Prepare], server: &MemoryServer) -> (Self, Refusals) {
        let server_of = |name: &str| if name.is_empty() { server.clone() } else { server.cluster(name) };
        // This comes first, so that `prepare` or a file can bring one back.
        for (name, opening) in &script.clusters {
            let lacking =
                opening.lacking.iter().filter_map(|[api_version, plural]| built_in_resource(api_version, plural));
            lacking
                .filter(|resource| is_served_by_default(resource))
                .for_each(|resource| server_of(name).unserve(resource));
        }
        script.captured_at().into_iter().for_each(|time| server.set_epoch(time));
        prepare.iter().for_each(|prepare| prepare(server));
        let (mut clusters, mut refusals, nothing) = (BTreeMap::new(), Refusals::default(), Opening::default());
        for name in BTreeSet::from_iter(script.clusters.keys().chain(script.steps.iter().map(|(cluster, _)| cluster))) {
            let opening = script.clusters.get(name).unwrap_or(&nothing);
            let server = server_of(name);
            // The controllers look for their resources now, not when the first object comes.
            let steps = script.steps.iter().filter(|(cluster, _)| cluster == name);
            let objects = steps.clone().filter_map(|(_, step)| step.object());
            let uid = |object| meta(object, "uid").to_owned();
            let captured_uids = objects.clone().chain(&opening.start).map(uid).collect();
            let mut has_namespaces = BTreeMap::new();
            for object in objects.clone().chain(&opening.start).filter(|object| !is_written_by_hand(object)) {
                *has_namespaces.entry(type_of(object).map(String::from)).or_default() |=
                    !meta(object, "namespace").is_empty();
            }
            let created =
                steps.filter_map(|(_, step)| if let Deed::Create(object) = step { Some(object) } else { None });
            let mut made_anew = opening.made_by_us.clone();
            let captured = created.chain(&opening.start).filter(|object| !is_written_by_hand(object));
            made_anew.extend(captured.map(|object| (uid(object), just_the_name(object))));
            let mut cluster = OthersInCluster {
                server,
                resources: BTreeMap::new(),
                made_anew,
                captured_uids,
                guessed: Vec::new(),
                has_namespaces,
                missing_uids: BTreeSet::new(),
                latest_steps: BTreeMap::new(),
            };
            let definitions = objects.clone().filter(|object| object["kind"] == "CustomResourceDefinition");
            definitions.flat_map(resources_defined_by).for_each(|it| cluster.server.serve(it));
            cluster.open(opening, &mut refusals);
            objects.for_each(|object| _ = cluster.place_of(object));
            clusters.insert(name.clone(), cluster);
        }
        (Self { script: script.clone(), clusters }, refusals)
    }

    /// The kinds that are known only from objects written by hand, each with its cluster. One may be a slip of the pen.
    pub fn guessed(&self) -> impl Iterator<Item = (&str, &Resource)> {
        self.clusters
            .iter()
            .flat_map(|(name, cluster)| cluster.guessed.iter().map(move |resource| (name.as_str(), resource)))
    }

    /// Whether the step with this number creates an object whose predecessor has not gone yet.
    pub fn must_wait(&mut self, number: usize) -> bool {
        let Some((cluster, Deed::Create(object))) = self.script.steps.get(number) else { return false };
        self.clusters.get_mut(cluster).is_some_and(|cluster| {
            let (resource, key) = cluster.place_of(object);
            cluster.server.get(&resource, key).is_some_and(|present| is_in_the_way(&present, object))
        })
    }

    /// Whether the step with this number answers what the recorded process did, and today's controllers have not done yet.
    /// If they were waited for in vain, it is not so again for that object.
    pub fn comes_too_soon(&mut self, number: usize) -> bool {
        let Some((name, step)) = self.script.steps.get(number) else { return false };
        let (Some(object), Some(cluster)) = (step.object(), self.clusters.get_mut(name)) else { return false };
        let (uid, (resource, key)) = (meta(object, "uid"), cluster.place_of(object));
        let opening = self.script.clusters.get(name);
        if !cluster.owners_to_come(opening, step).is_empty() {
            return true;
        }
        match (step, cluster.server.get(&resource, &key)) {
            (Deed::Change { .. } | Deed::Delete { .. }, None) => {
                opening.is_some_and(|opening| opening.made_by_us.contains_key(uid)) && cluster.may_yet_be_made(object)
            }
            (Deed::Create(_), Some(present)) if opening.is_some_and(|it| it.successors.contains(uid)) => {
                !is_deleting(&present)
            }
            (Deed::Finish(_), Some(present)) => !is_deleting(&present),
            _ => false,
        }
    }

    /// Takes the step with this number, but does not wait. An error says why that could not be done.
    /// Unless it `is_strict`, it may create what exists and delete what does not.
    pub fn take_step(&mut self, number: usize, is_strict: bool) -> Result<(), String> {
        let Some((name, step)) = self.script.steps.get(number) else { return Ok(()) };
        let (Some(cluster), Some(object)) = (self.clusters.get_mut(name), step.object()) else { return Ok(()) };
        let awaited_in_vain = cluster.owners_to_come(self.script.clusters.get(name), step);
        cluster.missing_uids.extend(awaited_in_vain);
        let outcome = cluster.take(step, is_strict);
        cluster.latest_steps.insert(name_of(object), (meta(object, "uid").to_owned(), cluster.server.serial()));
        outcome
    }
}

impl OthersInCluster {
    fn open(&mut self, opening: &Opening, refusals: &mut Refusals) {
        let is_needed_first =
            |object: &&Value| matches!(object["kind"].as_str(), Some("CustomResourceDefinition" | "Namespace"));
        // A manifest is laid over the captured object of its name.
        let mut start = Vec::from_iter(&opening.start);
        start.sort_by_key(|object| is_written_by_hand(object));
        let (first, rest): (Vec<_>, Vec<_>) = start.into_iter().partition(is_needed_first);
        for object in first {
            // That of `kube-system` often stands for the cluster.
            if object["kind"] == "Namespace" && !is_written_by_hand(object) && !meta(object, "uid").is_empty() {
                let (resource, key) = self.place_of(object);
                self.server.change_uid(&resource, &key, meta(object, "uid"));
            }
            refusals.note(object, self.create_at_the_start(object));
        }
        for name in &opening.namespaces {
            // It is refused if it exists already.
            _ = self.server.try_create(&Resource::of::<Namespace>(), json!({"metadata": {"name": name}}));
        }
        for seen in &opening.resources {
            self.serve(seen.api_version(), seen.kind(), || seen.clone());
        }
        for object in rest {
            refusals.note(object, self.create_at_the_start(object));
        }
        // A namespace or an owner that is being deleted would be gone at once if what it waits for were not there yet.
        let mut ending = Vec::from_iter(opening.start.iter().filter(|object| is_deleting(object)));
        ending
            .sort_by_key(|object| (is_needed_first(object), finalizers(object).contains(&json!("foregroundDeletion"))));
        for object in ending {
            let (resource, key) = self.place_of(object);
            if self.server.get(&resource, &key).is_some() {
                refusals.note(object, self.server.try_delete(&resource, &key, grace_of(object)).err());
                let is_lost = is_written_by_hand(object) && self.server.get(&resource, &key).is_none();
                refusals.note(object, is_lost.then(|| format!("{} {key}: {NOTHING_HOLDS_IT}", resource.kind())));
            }
        }
    }

    /// The UIDs of the owners that the step names, which the recorded process made and today's controllers may yet make.
    fn owners_to_come(&mut self, opening: Option<&Opening>, step: &Deed) -> Vec<String> {
        let (Some(opening), Deed::Create(object) | Deed::Change { after: object, .. }) = (opening, step) else {
            return Vec::new();
        };
        let is_to_come = |uid: &&str| opening.made_by_us.get(*uid).is_some_and(|owner| self.may_yet_be_made(owner));
        owner_uids(object).filter(is_to_come).map(String::from).collect()
    }

    /// Whether it is worth waiting for today's controllers to make an object that the recorded process made.
    fn may_yet_be_made(&mut self, object: &Value) -> bool {
        let (resource, key) = self.place_of(object);
        self.server.get(&resource, &key).is_none()
            && meta(object, "generateName").is_empty()
            && !self.missing_uids.contains(meta(object, "uid"))
            && !self.server.has_had(&resource, &key, self.predecessor_ended(object))
    }

    /// The serial at the latest step of its name, if that was for another object. Otherwise 0.
    fn predecessor_ended(&self, object: &Value) -> u64 {
        self.latest_steps
            .get(&name_of(object))
            .filter(|(uid, _)| uid != meta(object, "uid"))
            .map_or(0, |(_, serial)| *serial)
    }

    fn create_at_the_start(&mut self, object: &Value) -> Option<String> {
        let (resource, key) = self.place_of(object);
        let stored = match self.server.get(&resource, &key).filter(|_| is_written_by_hand(object)) {
            Some(mut present) => {
                json_patch::merge(&mut present, &writable(object));
                self.server.try_replace(&resource, &key, present, None)
            }
            None => self.store(object),
        };
        stored.err().map(|refusal| format!("{} {key}: {refusal}", resource.kind()))
    }

    fn take(&mut self, step: &Deed, is_strict: bool) -> Result<(), String> {
        let Some(object) = step.object() else { return Ok(()) };
        let (resource, key) = self.place_of(object);
        let present = self.server.get(&resource, &key);
        self.missing_uids.extend(present.is_none().then(|| meta(object, "uid").to_owned()));
        match (step, present) {
            (Deed::Create(_), Some(_)) if is_strict => Err("it exists already".into()),
            (Deed::Create(object), Some(present)) if is_in_the_way(&present, object) => {
                Err("its predecessor is still being deleted".into())
            }
            (Deed::Create(object), _) => self.create(object),
            // The garbage collector may have been first.
            (Deed::Delete { .. } | Deed::Finish(_), None) if !is_strict => Ok(()),
            // And today's controllers may have made the next of that name already.
            (Deed::Delete { .. }, Some(present))
                if !is_strict && !is_deleting(&present) && self.has_other_owners(&present, object) =>
            {
                Err("the one that is there has other owners".into())
            }
            (Deed::Wait(_), _) => Ok(()),
            (_, None) => Err("it does not exist".into()),
            (Deed::Change { before, after, generations }, Some(present)) => {
                let generation = match (*generations, generation_of(&present)) {
                    ([Some(then), Some(later)], today) if then == later && before["spec"] == after["spec"] => today,
                    // It rises by as much as it did then. A write of today's controllers may be still to come.
                    ([Some(then), Some(later)], Some(today)) if then < later && today < later => {
                        Some(later.min(today.saturating_add(later - then)))
                    }
                    _ => None,
                };
                let [before, after] = [before, after].map(|state| self.with_todays_owners(state));
                self.server.try_replace(&resource, &key, combine(present, &before, &after), generation)
            }
            (Deed::Patch(patch), Some(mut present)) => {
                json_patch::merge(&mut present, patch);
                self.server.try_replace(&resource, &key, present, None)
            }
            (Deed::Delete { grace, .. }, _) => self.server.try_delete(&resource, &key, *grace),
            // The recorded process began it, and today's controllers have not.
            (Deed::Finish(_), Some(present)) if !is_deleting(&present) => Err("it is not being deleted".into()),
            (Deed::Finish(last), Some(mut present)) => {
                let left =
                    finalizers(&present).iter().filter(|name| !finalizers(last).contains(name)).cloned().collect();
                present["metadata"]["finalizers"] = left;
                self.server.try_replace(&resource, &key, present, None)?;
                self.server.get(&resource, &key).map_or(Ok(()), |_| self.server.try_delete(&resource, &key, 0))
            }
        }
    }

    fn create(&mut self, object: &Value) -> Result<(), String> {
        let (resource, key) = self.place_of(object);
        self.store(object)?;
        if is_deleting(object) && self.server.get(&resource, &key).is_some_and(|stored| !is_deleting(&stored)) {
            self.server.try_delete(&resource, &key, grace_of(object))
        } else {
            Ok(())
        }
    }

    /// If the controllers have made it already, this is laid over theirs.
    fn store(&mut self, object: &Value) -> Result<(), String> {
        let ((resource, key), mut wanted) = (self.place_of(object), self.with_todays_owners(&writable(object)));
        if is_written_by_hand(object) && object["kind"] != resource.kind() {
            return Err(format!("the kind {} is written {:?}", object["kind"], resource.kind()));
        }
        wanted["kind"] = resource.kind().into();
        // Its deletion is still to be played, and will count as one.
        let generation = generation_of(object).map(|generation| generation.saturating_sub(is_deleting(object).into()));
        let mut owners = object["metadata"]["managedFields"].clone();
        if let Some(present) = self.server.get(&resource, &key) {
            // An older release may have created what today's applies. Its claims would stand in the way.
            owners.as_array_mut().into_iter().for_each(|all| all.retain(|owner| owner["operation"] == "Apply"));
            let generation = generation.filter(|_| !is_written_by_hand(object));
            wanted["metadata"]["uid"] = present["metadata"]["uid"].clone();
            self.server.try_replace(&resource, &key, combine(present, &json!({}), &wanted), generation)?;
        } else {
            if let Some(generation) = generation {
                wanted["metadata"]["generation"] = generation.into();
            }
            self.server.try_create(&resource, wanted)?;
        }
        self.server.take_owners_from(&resource, &key, &owners);
        Ok(())
    }

    /// Whether both have owners that were captured, and none in common.
    fn has_other_owners(&self, present: &Value, captured: &Value) -> bool {
        let [now, then] = [present, captured].map(|object| BTreeSet::from_iter(owner_uids(object)));
        let was_captured = |uid: &&str| self.captured_uids.contains(*uid);
        [&now, &then].iter().all(|owners| !owners.is_empty() && owners.iter().all(was_captured))
            && now.is_disjoint(&then)
    }

    fn with_todays_owners(&mut self, object: &Value) -> Value {
        let mut object = object.clone();
        let owners = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
        for uid in owners.into_iter().flatten().filter_map(|owner| owner.get_mut("uid")) {
            let Some(made_then) =
                uid.as_str().filter(|uid| !uid.is_empty()).and_then(|uid| self.made_anew.get(uid)).cloned()
            else {
                continue;
            };
            let [api_version, kind] = type_of(&made_then);
            // Its definition may be still to come, and a guess would take its place.
            if self.server.resource_of(api_version, kind).is_none() {
                continue;
            }
            let (resource, key) = self.place_of(&made_then);
            if let Some(made_now) = self.server.get(&resource, key)
                && !self.captured_uids.contains(meta(&made_now, "uid"))
            {
                *uid = meta(&made_now, "uid").into();
            }
        }
        object
    }

    fn place_of(&mut self, object: &Value) -> (Resource, ObjectKey) {
        let ([api_version, kind], namespace) = (type_of(object), meta(object, "namespace"));
        let as_captured = self.has_namespaces.get(&[api_version, kind].map(String::from)).copied();
        let mut is_a_guess = false;
        let resource = self.serve(api_version, kind, || {
            is_a_guess = true;
            resource(api_version, kind, &plural_of(kind), as_captured.unwrap_or(!namespace.is_empty()))
        });
        self.guessed.extend((is_a_guess && is_written_by_hand(object)).then(|| resource.clone()));
        let namespace = match namespace {
            _ if !resource.is_namespaced() => "",
            "" => "default",
            given => given,
        };
        (resource, ObjectKey::new(namespace, meta(object, "name")))
    }

    /// The resource that the server has for this kind, or else `guess`. Either is served from now on.
    fn serve(&mut self, api_version: &str, kind: &str, guess: impl FnOnce() -> Resource) -> Resource {
        let find = || {
            let resource = self.server.resource_of(api_version, kind).unwrap_or_else(guess);
            self.server.serve(resource.clone());
            resource
        };
        self.resources.entry([api_version, kind].map(String::from)).or_insert_with(find).clone()
    }
}

fn is_in_the_way(present: &Value, new: &Value) -> bool {
    is_deleting(present) && !is_deleting(new)
}

fn just_the_name(object: &Value) -> Value {
    let metadata = json!({"namespace": meta(object, "namespace"), "name": meta(object, "name")});
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata})
}

fn is_written_by_hand(object: &Value) -> bool {
    meta(object, "resourceVersion").is_empty()
}
