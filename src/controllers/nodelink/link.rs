//! What a Node gets from its Machine.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    MachineApi,
    objects::{Machine, Node, Spec},
};
use kubeloop::Object;

/// The merge patch that gives `node` what `machine` wants on it, if anything is missing. It never removes anything.
pub(super) fn node_patch(node: &Node, machine: &Machine, api: MachineApi) -> Option<Value> {
    // Cluster API's own controller decides on a Node's labels and taints, and would undo ours.
    let nothing = Spec::default();
    let wanted = if api.is_cluster_api() { &nothing } else { &machine.spec };
    let mut annotations = wanted.metadata.annotations.clone();
    // Last, so that a Machine's own annotations cannot point the Node elsewhere.
    annotations.insert(api.link_annotation().to_owned(), machine.key().to_string());

    let mut patch = Value::Null;
    for (key, value) in missing(&wanted.metadata.labels, node.metadata.labels.as_ref()) {
        patch["metadata"]["labels"][key] = json!(value);
    }
    for (key, value) in missing(&annotations, node.metadata.annotations.as_ref()) {
        patch["metadata"]["annotations"][key] = json!(value);
    }
    let mut taints = Vec::from_iter(&node.spec.taints);
    for new in &wanted.taints {
        if !taints.iter().any(|taint| (&taint.key, &taint.effect) == (&new.key, &new.effect)) {
            taints.push(new);
        }
    }
    if taints.len() > node.spec.taints.len() {
        patch["spec"]["taints"] = json!(taints);
    }
    Some(patch).filter(|patch| !patch.is_null())
}

fn missing<'a>(
    wanted: &'a BTreeMap<String, String>,
    present: Option<&'a BTreeMap<String, String>>,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    wanted.iter().filter(move |&(key, value)| present.and_then(|present| present.get(key)) != Some(value))
}
