//! Every version of every object that the server sent.
//!
//! They are most of a large page, so they are packed in blocks, and the page unpacks only a block that someone looks at.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    address::{ObjectPath, store_key},
    masking::Masking,
    packing::pack,
};
use crate::recording::{Entry, Line, Secrecy};

/// A block ends with the object that takes its JSON past this size.
const BLOCK_BYTES: usize = 512 << 10;

/// The objects in the order of their names, such as `pods shop/web`. All versions of one are in the same block.
#[derive(Default)]
pub(super) struct ObjectBlocks {
    pub first_names: Vec<String>,
    pub packed: Vec<String>,
}

/// The JSON of each version of one object. It shares the memory of the recording.
struct ObjectVersions {
    secrecy: Secrecy,
    by_version: BTreeMap<String, Bytes>,
}

/// The parts of a body that can hold objects.
#[derive(Deserialize)]
struct BodyParts<'a> {
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct NamedObject {
    metadata: NameAndVersion,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NameAndVersion {
    namespace: Option<String>,
    name: String,
    #[serde(default)]
    resource_version: String,
}

impl ObjectBlocks {
    pub fn of(lines: &[Line], masking: &Masking) -> Self {
        let mut blocks = Self::default();
        let (mut block, mut bytes) = (Vec::new(), 0);
        for (name, ObjectVersions { secrecy, by_version }) in find_objects(lines) {
            if block.is_empty() {
                blocks.first_names.push(name.clone());
            }
            for (version, json) in by_version {
                bytes += json.len();
                block.push((name.clone(), version, fit_to_show(&json, secrecy, masking)));
            }
            if bytes > BLOCK_BYTES {
                blocks.packed.push(pack(&block));
                (block, bytes) = (Vec::new(), 0);
            }
        }
        if !block.is_empty() {
            blocks.packed.push(pack(&block));
        }
        blocks
    }
}

fn find_objects(lines: &[Line]) -> BTreeMap<String, ObjectVersions> {
    let mut requests = BTreeMap::new();
    let mut objects = BTreeMap::new();
    for line in lines {
        let (id, found) = match &line.entry {
            Entry::Request(call) => {
                if let Some(address) = ObjectPath::of_call(call).filter(ObjectPath::is_answered_with_objects)
                    && !call.is_a_dry_run()
                {
                    requests.insert(call.id, (address.resource, Secrecy::of(&call.path)));
                }
                continue;
            }
            Entry::Reply { id, body: Some(body), .. } => (id, objects_in_reply(body.bytes())),
            Entry::Frame { id, event: Some(event), .. } => (id, Vec::from_iter(object_in_event(&event.bytes()))),
            _ => continue,
        };
        let Some((resource, secrecy)) = requests.get(id) else { continue };
        for json in found {
            // A bookmark or an error has no name.
            let Ok(NamedObject { metadata }) = serde_json::from_slice(&json) else { continue };
            let name = format!("{resource} {}", store_key(metadata.namespace.as_deref(), &metadata.name));
            let versions =
                objects.entry(name).or_insert(ObjectVersions { secrecy: *secrecy, by_version: BTreeMap::new() });
            let kept = versions.by_version.entry(metadata.resource_version).or_default();
            // One informer may ask for the metadata alone, and another for the whole object.
            if json.len() > kept.len() {
                *kept = json;
            }
        }
    }
    objects
}

fn objects_in_reply(body: Bytes) -> Vec<Bytes> {
    match serde_json::from_slice(&body) {
        Ok(BodyParts { items: Some(items), .. }) => {
            items.iter().map(|item| body.slice_ref(item.get().as_bytes())).collect()
        }
        _ => vec![body],
    }
}

fn object_in_event(event: &Bytes) -> Option<Bytes> {
    let parts: BodyParts = serde_json::from_slice(event).ok()?;
    Some(event.slice_ref(parts.object?.get().as_bytes()))
}

/// Masks Secrets, and leaves out `managedFields`, as kubectl does.
fn fit_to_show(json: &[u8], secrecy: Secrecy, masking: &Masking) -> Value {
    let mut object: Value = serde_json::from_slice(json).unwrap_or_default();
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    masking.apply(secrecy, &mut object);
    object
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Recording;

    #[test]
    fn the_reply_to_a_dry_run_is_no_version_of_its_object() {
        let node = r#"{"metadata":{"name":"a","resourceVersion":"1"}}"#;
        let text = format!(
            r#"{{"kubeloopRecording":1,"origin":"edited"}}
            {{"is":"request","id":1,"method":"GET","path":"/api/v1/nodes/a"}}
            {{"is":"reply","id":1,"status":200,"body":{node}}}
            {{"is":"request","id":2,"method":"PATCH","path":"/api/v1/nodes/a?dryRun=All"}}
            {{"is":"reply","id":2,"status":200,"body":{{"metadata":{{"name":"a","resourceVersion":"1"}},"spec":{{}}}}}}
            "#
        );
        let objects = find_objects(&Recording::parse("f", text).unwrap().lines);
        assert_eq!(Vec::from_iter(objects.values().flat_map(|object| object.by_version.values())), [node]);
    }
}
