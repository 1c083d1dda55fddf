//! Reading each kind of file.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use super::{
    documents::{VERBS, documents, is_a_recording},
    history::{Chronicle, Seen, Sighting, differ, grace_of, name_of, type_of, typed, usual_name_of, version_of},
    others::NOTHING_HOLDS_IT,
    plurals::{kinds_of, put_in_kinds},
    recorded,
    script::{Deed, NOTABLE_GAP, Script, USUAL_PAUSE},
    walk,
};
use crate::{
    recording::{FileText, Header, Recording, RecordingError},
    server::{built_in_spelling, finalizers, is_a_slip, is_deleting, items, meta},
};

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// A watch begins with all that exists, and does not say where that ends. Up to this many are told one by one.
const MOST_OPENING_STEPS: usize = 100;
const OWN_FIELD: &str = "if the object has such a field of its own, put it into a List";

/// The files that have been read so far.
#[derive(Default)]
pub(super) struct Reading {
    script: Script,
    /// By cluster.
    histories: BTreeMap<String, Chronicle>,
    /// By cluster too. What one recording showed and the next does not was deleted in between.
    collections: BTreeMap<String, recorded::Collections>,
    recordings: Vec<Recording>,
    /// How long those are together.
    recorded: Duration,
    watches: Vec<WatchFile>,
    /// The kinds of the lists that have no items. kubectl leaves the kind out, and it is then empty.
    empty_lists: BTreeSet<String>,
    by_hand: Vec<(String, Deed)>,
}

/// What one watch file shows.
#[derive(Default)]
struct WatchFile {
    sightings: Vec<Sighting>,
    has_event_types: bool,
    /// Those of a watch without the types of events are not among the sightings.
    has_a_definition: bool,
    /// The version of the next event, if that has none. `u64::MAX` gives way to the first real one.
    highest_version: Option<u64>,
    /// The place of the first event that is surely no part of what existed before.
    first_change: Option<usize>,
}

impl Reading {
    pub fn add(&mut self, name: &str, file: &FileText) -> Result<(), RecordingError> {
        let text = file.as_str();
        if is_a_recording(text) {
            let recording = Recording::from_text(name, file)?;
            if let Some(line) = recorded::line_nested_too_deeply(&recording) {
                return Err(RecordingError::new(name, Some(line), "an object in it is nested too deeply to be driven"));
            }
            self.recordings.push(recording);
            return Ok(());
        }
        let documents = documents(name, text)?;
        if documents.is_empty() {
            return Err(RecordingError::new(name, None, "it holds no object and no step"));
        }
        let mut watch = WatchFile::default();
        for (number, (line, document)) in (1..).zip(documents) {
            let place = if line.is_none() { format!("document {number}: ") } else { String::new() };
            self.add_document(document, &mut watch).map_err(|cause| RecordingError::new(name, line, place + &cause))?;
        }
        self.watches.push(watch);
        Ok(())
    }

    fn add_document(&mut self, mut document: Value, watch: &mut WatchFile) -> Result<(), String> {
        let mut fields = document.as_object().map(|fields| Vec::from_iter(fields.keys().cloned())).unwrap_or_default();
        // Any other crate in the build can make serde_json keep the order of the file.
        fields.sort();
        match &Vec::from_iter(fields.iter().map(String::as_str))[..] {
            ["object", "type"] => watch.add_event(&mut document)?,
            [verb @ ("create" | "patch" | "delete" | "wait")] | ["cluster", verb @ ("create" | "patch" | "delete")] => {
                let cluster =
                    document.get("cluster").map_or(Some(""), Value::as_str).ok_or("`cluster` must be text")?.to_owned();
                self.by_hand.push((cluster, step(verb, document[verb].take())?));
            }
            fields if !fields.contains(&"kind") && fields.iter().any(|field| VERBS.contains(field)) => {
                let fields = fields.join(", ");
                return Err(format!(
                    "a step needs a line `---` before it, and has no other field but `cluster`, \
                    which `wait` does not take; this has {fields}"
                ));
            }
            _ if VERBS.iter().any(|verb| holds_a_step(&document, verb)) => {
                return Err(format!("a step needs a line `---` before it; {OWN_FIELD}"));
            }
            _ if holds_an_event(&document) && document.get("kind").is_some() => {
                return Err(format!("an event needs a line `---` before and after it; {OWN_FIELD}"));
            }
            fields if holds_an_event(&document) => {
                return Err(format!(
                    "an event has only the fields `type` and `object`; this has {}",
                    fields.join(", ")
                ));
            }
            fields if fields.contains(&"cluster") && !is_a_captured_custom_object(&document) => {
                return Err(format!("`cluster` goes beside a step, such as `create`; {OWN_FIELD}"));
            }
            // kubectl prints the error that ends a watch like any object.
            _ if document["kind"] == "Status"
                && document["apiVersion"] == "v1"
                && (watch.has_a_definition || !watch.sightings.is_empty()) => {}
            _ if is_a_list(&document) => self.add_list(&document)?,
            _ if document["kind"] == "CustomResourceDefinition" => {
                watch.has_a_definition = true;
                self.add_to_the_start(named(document)?);
            }
            // What kubectl prints of a live object has a version, and a manifest has none.
            _ if version_of(&document).is_some() => watch.add(named(document)?, Seen::Later),
            _ => self.start().push(fit_to_create(document)?),
        }
        Ok(())
    }

    fn add_list(&mut self, list: &Value) -> Result<(), String> {
        let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).unwrap_or_default();
        if !list["items"].is_array() && !list["items"].is_null() {
            return Err("`items` must be a list; in YAML, each item begins with `-`".into());
        }
        self.empty_lists.extend(items(&list["items"]).is_empty().then(|| kind.to_owned()));
        for item in items(&list["items"]) {
            if kind.is_empty() && is_a_list(item) && meta(item, "name").is_empty() {
                self.add_list(item)?;
            } else {
                let mut item = fit_to_create(typed(item.clone(), &list["apiVersion"], kind))?;
                // Some extension APIs give no versions. Without one, it would pass for an object written by hand.
                let has = |field| !meta(&item, field).is_empty();
                if !has("resourceVersion") && has("creationTimestamp") && !is_built_in(&item) {
                    item["metadata"]["resourceVersion"] = "0".into();
                }
                self.add_to_the_start(item);
            }
        }
        Ok(())
    }

    fn add_to_the_start(&mut self, object: Value) {
        match version_of(&object) {
            Some(version) => {
                self.history().sightings.push(Sighting {
                    object,
                    version,
                    how: Seen::AtTheStart,
                    is_partial: false,
                    at: None,
                });
            }
            None => self.start().push(object),
        }
    }

    fn history(&mut self) -> &mut Chronicle {
        self.histories.entry(String::new()).or_default()
    }

    fn start(&mut self) -> &mut Vec<Value> {
        &mut self.script.clusters.entry(String::new()).or_default().start
    }

    fn add_recording(&mut self, recording: &Recording) {
        let first = self.script.header.get_or_insert_with(|| recording.header().clone());
        self.script.has_mixed_flags |= first.flags != recording.header().flags;
        for cluster in recorded::clusters_in(recording) {
            let opening = self.script.clusters.entry(cluster.clone()).or_default();
            let collections = self.collections.entry(cluster.clone()).or_default();
            let history = self.histories.entry(cluster.clone()).or_default();
            recorded::read(recording, self.recorded, &cluster, opening, collections, history);
        }
        let home = self.script.clusters.entry(String::new()).or_default();
        home.namespaces.extend(recorded::namespace_of_the_election(recording));
        self.recorded = self.recorded.saturating_add(recording.lines.last().map_or(Duration::ZERO, |line| line.at));
    }

    /// `kubectl get KIND NAME` prints what a watch with one change does. It was there at the start, unless it is newer than
    /// a list of its kind and namespace.
    fn find_objects_printed_alone(&mut self) {
        let collection_of = |sighting: &Sighting| name_of(&sighting.object)[..3].to_vec();
        let mut newest_listed = BTreeMap::<_, u64>::new();
        for listed in self.history().sightings.iter().filter(|it| it.how == Seen::AtTheStart && it.at.is_none()) {
            let newest = newest_listed.entry(collection_of(listed)).or_default();
            *newest = listed.version.max(*newest);
        }
        for watch in self.watches.iter_mut().filter(|watch| !watch.has_event_types) {
            if let [only] = &mut watch.sightings[..]
                && newest_listed.get(&collection_of(only)).is_none_or(|newest| only.version <= *newest)
            {
                only.how = Seen::AtTheStart;
            }
        }
    }

    fn share_kinds(&mut self) {
        let seen = self.histories.values().flat_map(|history| &history.sightings).map(|sighting| &sighting.object);
        let at_the_start = self.script.clusters.values().flat_map(|opening| &opening.start);
        let kinds = kinds_of(seen.chain(at_the_start).chain(self.by_hand.iter().filter_map(|(_, step)| step.object())));
        for (cluster, history) in &mut self.histories {
            put_in_kinds(&kinds, self.script.clusters.entry(cluster.clone()).or_default(), history);
        }
    }

    pub fn finish(mut self) -> Script {
        self.recordings.sort_by_key(|recording| recording.header().started());
        std::mem::take(&mut self.recordings).iter().for_each(|recording| self.add_recording(recording));
        self.histories.values_mut().for_each(Chronicle::forget_deletions_of_the_living);
        let at_the_start = self.history().sightings.iter().filter(|sighting| sighting.how == Seen::AtTheStart);
        let kind_of = |sighting: &Sighting| sighting.object["kind"].as_str().unwrap_or_default().to_owned();
        let mut listed_kinds = BTreeSet::from_iter(at_the_start.map(kind_of));
        listed_kinds.append(&mut self.empty_lists);
        self.find_objects_printed_alone();
        let listed = self.histories.get("").into_iter().flat_map(|history| &history.sightings);
        let listed = listed.filter(|sighting| sighting.how == Seen::AtTheStart);
        let openings = self.watches.iter().flat_map(|watch| &watch.sightings[..watch.opening()]);
        let is_inseparable = listed.chain(openings).any(|sighting| waits_for_others(&sighting.object));
        for watch in std::mem::take(&mut self.watches) {
            let has_a_list =
                listed_kinds.contains("") || watch.sightings.iter().all(|it| listed_kinds.contains(&kind_of(it)));
            self.history().sightings.extend(watch.finish(has_a_list, is_inseparable));
        }
        self.history().put_namespaces_before_their_content();
        self.share_kinds();
        // What a manifest is laid over must be there at the start.
        let mut manifests = BTreeSet::from_iter(self.start().iter().map(usual_name_of));
        for sighting in self.history().sightings.iter_mut().filter(|sighting| sighting.at.is_none()) {
            if manifests.remove(&usual_name_of(&sighting.object))
                && sighting.how == Seen::Later
                && version_of(&sighting.object).is_some()
            {
                sighting.how = Seen::AtTheStart;
            }
        }
        let (began, mut timed) = (self.script.header.as_ref().map(Header::started).unwrap_or_default(), Vec::new());
        for (cluster, history) in self.histories {
            let steps = walk::steps_of(history, self.script.clusters.entry(cluster.clone()).or_default(), began);
            timed.extend(steps.into_iter().map(|(time, step)| (time, cluster.clone(), step)));
        }
        timed.sort_by_key(|(time, ..)| *time);
        // The recorded time that has been played.
        let mut played = Duration::ZERO;
        let mut wait_until = |time: Duration| {
            let gap = Duration::from_secs((time.saturating_sub(played) + Duration::from_millis(500)).as_secs());
            played = if gap >= NOTABLE_GAP { time } else { time.min(played + USUAL_PAUSE) };
            (gap >= NOTABLE_GAP).then(|| (String::new(), Deed::Wait(gap)))
        };
        for (time, cluster, step) in timed {
            self.script.steps.extend(wait_until(time));
            self.script.steps.push((cluster, step));
        }
        self.script.steps.extend(wait_until(self.recorded));
        self.script.captured_steps = self.script.steps.len();
        self.script.steps.append(&mut self.by_hand);
        self.script
    }
}

impl WatchFile {
    fn add_event(&mut self, event: &mut Value) -> Result<(), String> {
        self.has_event_types = true;
        let object = event["object"].take();
        if event["type"] == "MODIFIED" || event["type"] == "DELETED" {
            self.first_change.get_or_insert(self.sightings.len());
        }
        match event["type"].as_str().unwrap_or_default() {
            "MODIFIED" if version_of(&object).is_none() && !self.has_one_without_a_version(&object) => {
                return Err(
                    "a MODIFIED event needs a resourceVersion; to change an object by hand, use the step `patch`"
                        .into(),
                );
            }
            "ADDED" | "MODIFIED" => self.add(named(object)?, Seen::Later),
            "DELETED" => self.add(named(object)?, Seen::Deleted),
            "BOOKMARK" | "ERROR" => {}
            other => return Err(format!("the type of an event is ADDED, MODIFIED or DELETED, not {other:?}")),
        }
        Ok(())
    }

    fn has_one_without_a_version(&self, object: &Value) -> bool {
        let name = name_of(object);
        self.sightings.iter().rev().any(|above| version_of(&above.object).is_none() && name_of(&above.object) == name)
    }

    fn add(&mut self, object: Value, how: Seen) {
        // One that was written by hand comes after all above it. A deletion that has none above it comes last.
        let version =
            version_of(&object).or(self.highest_version).unwrap_or(if how == Seen::Deleted { u64::MAX } else { 0 });
        self.highest_version = self.highest_version.filter(|&highest| highest != u64::MAX).max(Some(version));
        self.sightings.push(Sighting { object, version, how, is_partial: false, at: None });
    }

    /// Where each object stands in the file.
    fn places(&self) -> Vec<Vec<usize>> {
        let mut places = BTreeMap::<_, Vec<usize>>::new();
        for (place, sighting) in self.sightings.iter().enumerate() {
            places
                .entry((name_of(&sighting.object), meta(&sighting.object, "uid").to_owned()))
                .or_default()
                .push(place);
        }
        places.into_values().collect()
    }

    /// How many of the first sightings may be of what existed before.
    fn opening(&self) -> usize {
        let repeats = self.places().into_iter().filter_map(|places| places.get(1).copied());
        repeats.chain(self.first_change).min().unwrap_or(self.sightings.len())
    }

    fn finish(mut self, has_a_list: bool, is_inseparable: bool) -> Vec<Sighting> {
        let opening = self.opening();
        if (opening > MOST_OPENING_STEPS || is_inseparable) && !has_a_list {
            self.sightings[..opening].iter_mut().for_each(|sighting| sighting.how = Seen::AtTheStart);
        }
        // Without the types of events, a deletion shows as an object that is printed one last time, unchanged.
        for places in self.places().into_iter().filter(|_| !self.has_event_types) {
            if let [.., before, last] = places[..] {
                let [before, after] = [before, last].map(|place| &self.sightings[place].object);
                let is_unchanged = |field: &&str| before["metadata"][field] == after["metadata"][field];
                if !differ(before, after)
                    && ["deletionGracePeriodSeconds", "managedFields"].iter().all(is_unchanged)
                    && version_of(before) != version_of(after)
                {
                    self.sightings[last].how = Seen::Deleted;
                }
            }
        }
        self.sightings
    }
}

/// Created on its own, it would be gone at once.
fn waits_for_others(object: &Value) -> bool {
    let has_content = object["kind"] == "Namespace" || object["kind"] == "CustomResourceDefinition";
    is_deleting(object) && (has_content || finalizers(object).iter().any(|it| it == "foregroundDeletion"))
}

fn holds_an_event(document: &Value) -> bool {
    document["object"].is_object() && matches!(document["type"].as_str(), Some("ADDED" | "MODIFIED" | "DELETED"))
}

fn is_a_list(document: &Value) -> bool {
    // Go writes an empty one with `items: null`.
    let is_named_so = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    document["items"].is_array()
        || (is_named_so
            && meta(document, "name").is_empty()
            && meta(document, "generateName").is_empty()
            && document.get("items").is_some())
        || document["kind"] == "List"
}

fn step(verb: &str, value: Value) -> Result<Deed, String> {
    Ok(match verb {
        "create" if is_deleting(&value) && finalizers(&value).is_empty() && grace_of(&value) == 0 => {
            return Err(NOTHING_HOLDS_IT.into());
        }
        "create" => Deed::Create(fit_to_create(value)?),
        "patch" if is_deleting(&value) => return Err("only the server sets a deletionTimestamp; use `delete`".into()),
        "patch" => Deed::Patch(named(value)?),
        "delete" => Deed::Delete { grace: grace_of(&value), object: named(value)? },
        _ => {
            let time = value.as_str().and_then(|text| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
            Deed::Wait(
                time.filter(|time| *time <= LONGEST_WAIT).ok_or("`wait` takes a time such as 30s or 10m, up to 24h")?,
            )
        }
    })
}

fn fit_to_create(object: Value) -> Result<Value, String> {
    if meta(&object, "generateName").is_empty() { named(object) } else { identified(object, "/metadata/generateName") }
}

fn named(object: Value) -> Result<Value, String> {
    identified(object, "/metadata/name")
}

fn identified(object: Value, name: &str) -> Result<Value, String> {
    let is_no_text = |field: &&str| !matches!(object["metadata"][field], Value::Null | Value::String(_));
    if let Some(field) = ["name", "generateName", "namespace"].into_iter().find(is_no_text) {
        return Err(format!("metadata.{field} must be text; put it in quotes"));
    }
    let has = |pointer: &&str| object.pointer(pointer).and_then(Value::as_str).is_some_and(|text| !text.is_empty());
    match ["/apiVersion", "/kind", name].into_iter().find(|pointer| !has(pointer)) {
        None if meta(&object, "name").contains('/') => {
            Err("a name holds no slash; the namespace has a field of its own".into())
        }
        None if meta(&object, "namespace").contains('/') => Err("a namespace holds no slash".into()),
        None => check_spelling(&object).map(|()| object),
        Some(missing) => Err(format!(
            "it has no {}; a file holds objects, lists, watch events, or the steps create, patch, delete and wait",
            missing[1..].replace('/', ".")
        )),
    }
}

/// A custom object may have a field of that name.
fn holds_a_step(document: &Value, verb: &str) -> bool {
    document.get(verb).is_some_and(|value| !is_a_captured_custom_object(document) || step(verb, value.clone()).is_ok())
}

fn is_a_captured_custom_object(document: &Value) -> bool {
    version_of(document).is_some() && !is_built_in(document) && !is_a_list(document)
}

fn is_built_in(object: &Value) -> bool {
    let [api_version, kind] = type_of(object);
    built_in_spelling(api_version, kind).is_some()
}

/// Any kind that is not built in is taken for a custom one, so a slip would leave the controllers with nothing to do.
fn check_spelling(object: &Value) -> Result<(), String> {
    let [api_version, kind] = type_of(object);
    if !kind.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-') {
        return Err(format!("{kind:?} is no kind: a kind has only ASCII letters, digits and `-`"));
    }
    match built_in_spelling(api_version, kind) {
        Some(right) if right != kind => Err(format!("the kind {kind:?} is written {right:?}")),
        None if is_a_slip(api_version, kind) => Err(format!("the apiVersion {api_version:?} has no kind {kind:?}")),
        _ => Ok(()),
    }
}
