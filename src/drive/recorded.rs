//! What a recording shows of the cluster, and which changes in it were the recorded process's own.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, from_str};

use super::{
    doubts::Doubts,
    history::{
        self, Chronicle, ObjectName, OwnPatch, Seen, Sighting, VersionId, grace_of, typed, version_id_of, version_of,
        writable,
    },
    script::Opening,
};
use crate::{
    client::{ApiPath, is_a_watch},
    recording::{Call, Entry, JsonText, Line, Recording, split_body},
    selector::LabelSelector,
    server::{built_in_kind, finalizers, is_deleting, items, meta, resource},
};

const PARTIAL: &str = "PartialObjectMetadata";
const SELECTORS: [&str; 2] = ["labelSelector", "fieldSelector"];
/// Of one collection. Nothing marks a snapshot that was given up, so the oldest are forgotten.
const MOST_OPEN_SNAPSHOTS: usize = 16;

struct RecordingReader<'a> {
    history: &'a mut Chronicle,
    line: usize,
    at: Duration,
    /// By apiVersion and plural: the kind, and whether it is namespaced, as far as that has been seen.
    kinds: BTreeMap<(String, String), (Option<String>, bool)>,
    collections: &'a mut Collections,
    /// The line on which each version of each object was first seen.
    seen: BTreeMap<VersionId, usize>,
    /// Those of all objects that have been seen.
    uids: BTreeSet<String>,
    /// By namespace and name, the UID of each Pod that nobody has deleted yet.
    live_pods: BTreeMap<MemberName, String>,
    /// For each request to evict or delete one of those, its UID.
    evictions: BTreeMap<u64, String>,
    /// The line of each request.
    sent: BTreeMap<u64, usize>,
    /// The place of each sighting that does not say its kind, and its resource.
    untyped: Vec<(usize, (String, String))>,
    /// By UID, the latest version that a list or watch without a selector has shown.
    shown_unselected: BTreeMap<String, u64>,
    /// By UID, the latest version that anything has shown, and its labels.
    labels: BTreeMap<String, (u64, BTreeMap<String, String>)>,
    doubts: Doubts,
    /// What was read and has no version, such as metrics, as it was first seen.
    unversioned: BTreeMap<ObjectName, Value>,
}

/// The namespace and the name. Not the kind, which differs when only the metadata is asked for.
type MemberName = [String; 2];

fn name_of(object: &Value) -> MemberName {
    ["namespace", "name"].map(|field| meta(object, field).to_owned())
}

fn is_a_held_namespace(object: &Value) -> bool {
    object["kind"] == "Namespace" && !items(&object["spec"]["finalizers"]).is_empty()
}

fn has_a_selector(call: &Call) -> bool {
    SELECTORS.iter().any(|name| call.parameter(name).is_some())
}

/// For each list or watch, whatever its version or page.
pub(super) type Collections = BTreeMap<String, Watched>;

#[derive(Default)]
pub(super) struct Watched {
    has_had_a_snapshot: bool,
    members: BTreeMap<MemberName, Value>,
    /// The snapshots that are coming in, each with the members that have not been shown since it began.
    snapshots: Vec<(Sequel, BTreeSet<MemberName>)>,
}

/// Where a snapshot goes on.
#[derive(Clone, PartialEq)]
enum Sequel {
    Call(u64),
    /// In the page with this continue token.
    Page(String),
}

impl Watched {
    fn snapshot(&self, sequel: &Sequel) -> Option<usize> {
        self.snapshots.iter().position(|(other, _)| other == sequel)
    }

    fn redirect(&mut self, from: &Sequel, to: &Sequel) {
        self.snapshot(from).into_iter().for_each(|place| self.snapshots[place].0 = to.clone());
    }
}

/// The client's own has no name.
pub(super) fn clusters_in(recording: &Recording) -> BTreeSet<String> {
    let cluster = |line: &Line| match &line.entry {
        Entry::Request(call) if ApiPath::parse(&call.path).is_some() => Some(call.to.clone().unwrap_or_default()),
        _ => None,
    };
    recording.lines.iter().filter_map(cluster).collect()
}

pub(super) fn namespace_of_the_election(recording: &Recording) -> Option<String> {
    let lease = recording.lines.iter().find_map(|line| match &line.entry {
        Entry::Standby { lease } | Entry::Leading { lease } => lease.as_ref(),
        Entry::Sharded { lease, .. } => Some(lease),
        _ => None,
    });
    Some(lease?.split_once('/')?.0.to_owned())
}

/// JSON that is nested too deeply is recorded as text. The objects in it would look absent.
pub(super) fn line_nested_too_deeply(recording: &Recording) -> Option<usize> {
    let is_too_deep = |text: &str| split_body(text.as_bytes()).0.is_none() && from_str::<IgnoredAny>(text).is_ok();
    let mut about_objects = BTreeSet::new();
    for Line { number, entry, .. } in &recording.lines {
        match entry {
            Entry::Request(call) if ApiPath::parse(&call.path).is_some() => _ = about_objects.insert(call.id),
            Entry::Reply { id, text: Some(text), .. } | Entry::Frame { id, text: Some(text), .. }
                if about_objects.contains(id) && is_too_deep(text) =>
            {
                return Some(*number);
            }
            _ => {}
        }
    }
    None
}

/// `earlier` is how long the recordings before this one are.
pub(super) fn read(
    recording: &Recording,
    earlier: Duration,
    cluster: &str,
    opening: &mut Opening,
    collections: &mut Collections,
    history: &mut Chronicle,
) {
    let (line, at, kinds, seen, live_pods, evictions, sent, untyped, doubts) = Default::default();
    let mut reader = RecordingReader {
        history,
        line,
        at,
        kinds,
        collections,
        seen,
        live_pods,
        evictions,
        sent,
        untyped,
        shown_unselected: BTreeMap::new(),
        labels: BTreeMap::new(),
        doubts,
        unversioned: BTreeMap::new(),
        uids: BTreeSet::new(),
    };
    // The numbers of requests start again in each recording.
    reader.collections.values_mut().for_each(|watched| watched.snapshots.clear());
    let mut calls = BTreeMap::new();
    for Line { at, entry, .. } in &recording.lines {
        reader.line += 1;
        reader.at = earlier.saturating_add(*at);
        if let Entry::Reply { id, status: status @ ..500, .. } = entry {
            reader.doubts.answered(*id, *status < 300);
        }
        match (entry, entry.answers().and_then(|id| calls.get(&id))) {
            (Entry::Request(call), _) if call.to.as_deref().unwrap_or_default() == cluster => {
                calls.insert(call.id, call.clone());
                reader.request(call);
            }
            (Entry::Reply { status: status @ 200..300, body, .. }, Some(call)) => {
                let body: Value = body.as_ref().map(JsonText::parse).unwrap_or_default();
                if *status == 201 || call.method == "POST" {
                    reader.history.created_by_us.insert(meta(&body, "uid").to_owned());
                }
                reader.reply(call, body);
            }
            (Entry::Reply { status: 404, .. }, Some(call)) if !call.is_write() => {
                let collection = ApiPath::parse(&call.path).filter(|route| route.name.is_none());
                opening.lacking.extend(collection.map(|route| [route.api_version, route.plural]));
            }
            (Entry::Frame { event: Some(event), .. }, Some(call)) => reader.frame(call, event.parse()),
            _ => {}
        }
    }
    reader.finish(opening);
}

impl RecordingReader<'_> {
    fn request(&mut self, call: &Call) {
        self.sent.insert(call.id, self.line);
        let is_stored = call.is_write() && !call.is_a_dry_run();
        let Some(route) = ApiPath::parse(&call.path).filter(|_| is_stored) else { return };
        let is_an_eviction = route.subresource.as_deref() == Some("eviction");
        if !is_an_eviction {
            self.doubts.sent(call, &route);
        }
        if (is_an_eviction || (call.method == "DELETE" && route.plural == "pods"))
            && let Some(uid) = self.live_pods.get(&[route.namespace, route.name].map(Option::unwrap_or_default))
        {
            self.evictions.insert(call.id, uid.clone());
        }
    }

    fn reply(&mut self, call: &Call, body: Value) {
        let Some(route) = ApiPath::parse(&call.path) else { return self.discovery(&body) };
        if call.is_write() {
            self.own_write(call, &route, body);
        } else if route.name.is_some() {
            self.sighting(&route, body, Seen::AtTheStart);
        } else if !is_a_watch(&call.path) {
            // Anything else, such as a proxy's page, was no list to the recorded process either.
            if body.get("items").is_some() || body["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) {
                self.page(call, &route, &body);
            }
        } else if call.parameter("sendInitialEvents").is_some() {
            self.begin_snapshot(call);
        }
    }

    fn discovery(&mut self, list: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for entry in items(&list["resources"]).iter().filter(|entry| !text(&entry["name"]).contains('/')) {
            let known = (Some(text(&entry["kind"])), entry["namespaced"] == true);
            self.kinds.insert((text(&list["groupVersion"]), text(&entry["name"])), known);
        }
    }

    fn own_write(&mut self, call: &Call, route: &ApiPath, reply: Value) {
        let has_ended = if is_deleting(&reply) {
            // A Namespace or a definition has no grace period at all, and a Namespace has more finalizers in its spec.
            finalizers(&reply).is_empty() && grace_of(&reply) == 0 && !is_a_held_namespace(&reply)
        } else {
            call.method == "DELETE"
        };
        // A Pod that ends at once is first shown as being deleted, as after an eviction.
        if let Some(uid) = self.evictions.remove(&call.id).filter(|_| has_ended || call.method != "DELETE") {
            self.history.ended_by_us.extend(has_ended.then(|| uid.clone()));
            self.history.evicted_by_us.insert(uid);
        } else if has_ended && !call.is_a_dry_run() {
            let uid = reply["details"]["uid"].as_str().unwrap_or(meta(&reply, "uid"));
            self.history.ended_by_us.insert(uid.to_owned());
        } else if !self.changed_nothing(call, &reply) {
            // The reply to a write of `scale` is not the object, but it has the object's new version.
            self.history.written_by_us.insert(version_id_of(&reply));
            if let Some(patch) = call.body.as_ref().filter(|_| call.method == "PATCH") {
                let patch = OwnPatch { body: writable(&patch.parse()), is_an_apply: call.is_an_apply() };
                self.history.patches.insert(version_id_of(&reply), patch);
            }
            self.sighting(route, reply, Seen::WrittenByUs);
        }
    }

    /// Such a write is answered with a version that was there before. Its echo, though, often comes before its reply.
    fn changed_nothing(&self, call: &Call, reply: &Value) -> bool {
        let first_seen = self.seen.get(&version_id_of(reply));
        call.is_a_dry_run() || first_seen.is_some_and(|line| *line < self.sent[&call.id])
    }

    fn page(&mut self, call: &Call, route: &ApiPath, list: &Value) {
        let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).unwrap_or_default();
        self.learn(route, kind, None);
        let objects = items(&list["items"]).iter().map(|item| typed(item.clone(), &list["apiVersion"], kind));
        // That one is no snapshot. It asks whether there is any object, or, for an informer, for the server's version.
        if call.parameter("limit").is_some_and(|limit| limit == "1") {
            let is_listed = self.collections.keys().any(|listed| listed.contains(&format!("/{} ", route.plural)));
            if !(kind == PARTIAL && is_listed && call.parameter("labelSelector").is_none()) {
                objects.for_each(|object| self.sighting(route, object, Seen::AtTheStart));
            }
            return;
        }
        match call.parameter("continue") {
            Some(token) => self.watched(call).redirect(&Sequel::Page(token), &Sequel::Call(call.id)),
            None => self.begin_snapshot(call),
        }
        objects.for_each(|object| self.member(call, route, object));
        match meta(list, "continue") {
            "" => self.end_snapshot(call, route, list),
            token => self.watched(call).redirect(&Sequel::Call(call.id), &Sequel::Page(token.to_owned())),
        }
    }

    fn frame(&mut self, call: &Call, mut event: Value) {
        let (Some(route), object) =
            (ApiPath::parse(&call.path), event.get_mut("object").map(Value::take).unwrap_or_default())
        else {
            return;
        };
        match event["type"].as_str().unwrap_or_default() {
            "ADDED" | "MODIFIED" => self.member(call, &route, object),
            "DELETED" => {
                self.watched(call).members.remove(&name_of(&object));
                self.departure(call, &route, object);
            }
            "BOOKMARK" => {
                self.learn(&route, object["kind"].as_str().unwrap_or_default(), None);
                if object["metadata"]["annotations"]["k8s.io/initial-events-end"] == "true" {
                    self.end_snapshot(call, &route, &object);
                }
            }
            _ => {}
        }
    }

    fn watched(&mut self, call: &Call) -> &mut Watched {
        let selectors = SELECTORS.map(|name| call.parameter(name).unwrap_or_default());
        let path = call.path.split('?').next().unwrap_or_default();
        self.collections.entry(format!("{path} {selectors:?}")).or_default()
    }

    fn begin_snapshot(&mut self, call: &Call) {
        let watched = self.watched(call);
        watched.snapshots.push((Sequel::Call(call.id), watched.members.keys().cloned().collect()));
        watched.snapshots.drain(..watched.snapshots.len().saturating_sub(MOST_OPEN_SNAPSHOTS));
    }

    fn member(&mut self, call: &Call, route: &ApiPath, object: Value) {
        let (watched, name) = (self.watched(call), name_of(&object));
        watched.snapshots.iter_mut().for_each(|(_, missing)| _ = missing.remove(&name));
        let is_first = !watched.snapshots.is_empty() && !watched.has_had_a_snapshot;
        watched.members.insert(name, object.clone());
        if let Some(version) = version_of(&object).filter(|_| !has_a_selector(call)) {
            self.shown_unselected.insert(meta(&object, "uid").to_owned(), version);
        }
        self.sighting(route, object, if is_first { Seen::AtTheStart } else { Seen::Later });
    }

    /// What the snapshot lacks was deleted while no watch was open.
    fn end_snapshot(&mut self, call: &Call, route: &ApiPath, last: &Value) {
        let watched = self.watched(call);
        let Some(place) = watched.snapshot(&Sequel::Call(call.id)) else { return };
        watched.has_had_a_snapshot = true;
        let missing = watched.snapshots.remove(place).1.into_iter();
        let selector = call.parameter("labelSelector").and_then(|text| text.parse::<LabelSelector>().ok());
        for mut object in Vec::from_iter(missing.filter_map(|name| watched.members.remove(&name))) {
            // It has changed so that it is no longer selected. That wider view will tell of its end.
            if has_a_selector(call) && self.shown_unselected.get(meta(&object, "uid")).copied() > version_of(&object) {
                continue;
            }
            if let (Some(selector), Some((_, labels))) = (&selector, self.labels.get(meta(&object, "uid")))
                && !selector.matches(Some(labels))
            {
                continue;
            }
            if let Some(version) = object.pointer_mut("/metadata/resourceVersion") {
                *version = meta(last, "resourceVersion").into();
            }
            self.departure(call, route, object);
        }
    }

    fn departure(&mut self, call: &Call, route: &ApiPath, object: Value) {
        let place = self.history.sightings.len();
        self.sighting(route, object, Seen::Deleted);
        if has_a_selector(call) {
            self.history.left_a_selection.extend(place..self.history.sightings.len());
        }
    }

    fn sighting(&mut self, route: &ApiPath, object: Value, how: Seen) {
        let is_the_object = matches!(route.subresource.as_deref(), None | Some("status"));
        if !is_the_object || meta(&object, "name").is_empty() {
            return;
        }
        let kind = object["kind"].as_str().unwrap_or(PARTIAL);
        let (is_partial, version) = (kind == PARTIAL, version_of(&object));
        if version.is_none() && (is_partial || !matches!(how, Seen::AtTheStart | Seen::Later)) {
            return;
        }
        self.learn(route, kind, Some(!meta(&object, "namespace").is_empty()));
        let Some(version) = version else {
            let first = self.unversioned.entry(history::name_of(&object)).or_insert(object);
            // Without any, it would pass for one that was written by hand.
            first["metadata"]["resourceVersion"] = "0".into();
            return;
        };
        if is_partial {
            self.untyped.push((self.history.sightings.len(), (route.api_version.clone(), route.plural.clone())));
        }
        if route.plural == "pods" {
            let name = name_of(&object);
            if how == Seen::Deleted || is_deleting(&object) {
                self.live_pods.remove(&name);
            } else {
                self.live_pods.insert(name, meta(&object, "uid").to_owned());
            }
        }
        let latest = self.labels.entry(meta(&object, "uid").to_owned()).or_default();
        if version > latest.0 {
            *latest = (version, Deserialize::deserialize(&object["metadata"]["labels"]).unwrap_or_default());
        }
        let is_unknown = self.uids.insert(meta(&object, "uid").to_owned()) && how == Seen::Later;
        let is_new = *self.seen.entry(version_id_of(&object)).or_insert(self.line) == self.line;
        if is_new && how != Seen::WrittenByUs {
            self.doubts.saw(route, &object, how, self.history.sightings.len(), is_unknown);
        }
        self.history.sightings.push(Sighting { object, version, how, is_partial, at: Some(self.at) });
    }

    fn learn(&mut self, route: &ApiPath, kind: &str, is_namespaced: Option<bool>) {
        // A namespaced resource also answers across all namespaces, so that is the safe guess.
        let known = self.kinds.entry((route.api_version.clone(), route.plural.clone())).or_insert((None, true));
        known.1 = is_namespaced.unwrap_or(known.1);
        if !matches!(kind, "" | PARTIAL) {
            known.0 = Some(kind.to_owned());
        }
    }

    fn finish(self, opening: &mut Opening) {
        let kind_of = |key @ (api_version, plural): &(String, String)| {
            let built_in = || built_in_kind(api_version, plural);
            self.kinds[key].0.clone().or_else(built_in).unwrap_or_else(|| plural.clone())
        };
        for (place, key) in &self.untyped {
            let object = &mut self.history.sightings[*place].object;
            (object["apiVersion"], object["kind"]) = (key.0.as_str().into(), kind_of(key).into());
        }
        for (key @ (api_version, plural), (_, is_namespaced)) in &self.kinds {
            opening.resources.push(resource(api_version, &kind_of(key), plural, *is_namespaced));
        }
        opening.start.extend(self.unversioned.values().cloned());
        self.doubts.settle(self.history);
    }
}
