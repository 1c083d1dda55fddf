//! Which changes were the recorded process's own, where the answers to its writes do not settle that.

use std::collections::BTreeMap;

use serde_json::Value;

use super::history::{Chronicle, Seen, holds, version_id_of, writable};
use crate::{
    client::ApiPath,
    recording::{Call, JsonText},
    server::{is_deleting, items, meta},
};

/// The plural, the namespace and the name.
type Target = [String; 3];

/// The writes that have had no answer, or a 5xx. They may have landed.
#[derive(Default)]
pub(super) struct Doubts {
    /// Those for each object, oldest first, until a change fits one.
    waiting: BTreeMap<Target, Vec<DoubtedWrite>>,
    /// By the number of the request: the place of the sighting that fits, and whether the write was a creation.
    echoes: BTreeMap<u64, (usize, bool)>,
}

struct DoubtedWrite {
    id: u64,
    method: String,
    body: Value,
    is_an_apply: bool,
}

impl Doubts {
    pub fn sent(&mut self, call: &Call, route: &ApiPath) {
        let body = call.body.as_ref().map(JsonText::parse).unwrap_or_default();
        let name = route.name.clone().unwrap_or_else(|| meta(&body, "name").to_owned());
        let target = [route.plural.clone(), route.namespace.clone().unwrap_or_default(), name];
        let is_an_apply = call.is_an_apply();
        let write = DoubtedWrite { id: call.id, method: call.method.clone(), body: writable(&body), is_an_apply };
        self.waiting.entry(target).or_default().push(write);
    }

    /// A write that succeeded also settles the earlier tries. One that was refused does not.
    pub fn answered(&mut self, id: u64, is_a_success: bool) {
        self.waiting.retain(|_, writes| {
            let settles_earlier_ones = is_a_success && writes.iter().any(|write| write.id == id);
            writes.retain(|write| write.id > id || (write.id < id && !settles_earlier_ones));
            !writes.is_empty()
        });
        self.echoes.remove(&id);
    }

    /// `object` is in a version that is new, and is the sighting at `place`. It `is_unknown` if a watch brings it first.
    pub fn saw(&mut self, route: &ApiPath, object: &Value, how: Seen, place: usize, is_unknown: bool) {
        let target = [route.plural.as_str(), meta(object, "namespace"), meta(object, "name")].map(String::from);
        let fits = |write: &&DoubtedWrite| match &*write.method {
            "DELETE" => how == Seen::Deleted || is_deleting(object),
            // Taking the last finalizer off ends the object, which is then shown as it was before.
            _ if how == Seen::Deleted => {
                is_deleting(object)
                    && write.body["metadata"].get("finalizers").is_some_and(|left| items(left).is_empty())
            }
            _ => holds(object, &write.body),
        };
        if let Some(write) = self.waiting.get(&target).and_then(|writes| writes.iter().find(fits)) {
            self.echoes.insert(write.id, (place, write.method == "POST" || (write.is_an_apply && is_unknown)));
            self.waiting.remove(&target);
        }
    }

    /// Takes each change that fits such a write for its echo.
    pub fn settle(&self, history: &mut Chronicle) {
        for &(place, is_a_creation) in self.echoes.values() {
            let sighting = &mut history.sightings[place];
            let uid = meta(&sighting.object, "uid").to_owned();
            if sighting.how == Seen::Deleted {
                history.ended_by_us.insert(uid);
            } else {
                sighting.how = Seen::WrittenByUs;
                history.written_by_us.insert(version_id_of(&sighting.object));
                history.created_by_us.extend(is_a_creation.then_some(uid));
            }
        }
    }
}
