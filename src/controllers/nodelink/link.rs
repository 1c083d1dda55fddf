//! nodelink's decisions, as pure functions.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    MachineApi,
    objects::{Machine, Node},
};
use kubeloop::{Object, ObjectKey};

/// The match of the first rule that has any. If that rule has several, their keys are the error: a weaker rule must
/// not settle what a stronger one left open.
pub(super) fn first_match<K: Object>(by_rule: [Vec<Arc<K>>; 3]) -> Result<Option<Arc<K>>, Vec<ObjectKey>> {
    match by_rule.into_iter().find(|matches| !matches.is_empty()).as_deref() {
        None => Ok(None),
        Some([only]) => Ok(Some(only.clone())),
        Some(rivals) => Err(rivals.iter().map(|rival| rival.key()).collect()),
    }
}

/// The merge patch that gives `node` what `machine` wants on it, if anything is missing. It never removes anything.
pub(super) fn node_patch(node: &Node, machine: &Machine, api: MachineApi) -> Option<Value> {
    let mut annotations = machine.spec.metadata.annotations.clone();
    // Last, so that a Machine's own annotations cannot point the Node elsewhere.
    annotations.insert(api.link_annotation().to_owned(), machine.key().to_string());

    let mut patch = Value::Null;
    for (key, value) in missing(&machine.spec.metadata.labels, node.metadata.labels.as_ref()) {
        patch["metadata"]["labels"][key] = json!(value);
    }
    for (key, value) in missing(&annotations, node.metadata.annotations.as_ref()) {
        patch["metadata"]["annotations"][key] = json!(value);
    }
    let mut taints = Vec::from_iter(&node.spec.taints);
    for wanted in &machine.spec.taints {
        if !taints.iter().any(|taint| (&taint.key, &taint.effect) == (&wanted.key, &wanted.effect)) {
            taints.push(wanted);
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
