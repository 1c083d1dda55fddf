//! Where kinds differ, and the little validation that controllers run into.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    Definition, Refusal,
    fields::{items, meta},
};
use crate::{client::Resource, selector::LabelSelector};

/// Lists of built-in kinds that are known to be replaced whole.
pub const ATOMIC_LISTS: [&str; 5] = ["taints", "tolerations", "cidrs", "args", "command"];

pub fn counts_generations(resource: &Resource, definition: Definition) -> bool {
    definition == Definition::Custom || matches!(resource.kind(), "Deployment" | "Pod")
}

pub fn needs_version(resource: &Resource, definition: Definition) -> bool {
    definition == Definition::Custom || resource.kind() == "Lease"
}

pub fn is_created_by_update(resource: &Resource, definition: Definition) -> bool {
    definition != Definition::Custom && matches!(resource.kind(), "Lease" | "Event")
}

/// The status of a new object that was sent with `given`.
pub fn first_status(resource: &Resource, definition: Definition, given: Value) -> Value {
    match resource.kind() {
        _ if definition == Definition::Custom => Value::Null,
        // A kubelet registers its Node whole.
        "Node" if !given.is_null() => given,
        "Pod" => json!({"phase": "Pending"}),
        "Namespace" => json!({"phase": "Active"}),
        _ => json!({}),
    }
}

/// Only a Pod that a kubelet may be running gets time to stop.
pub fn grace_period(resource: &Resource, object: &Value, asked: Option<u64>) -> u64 {
    let is_running = (resource.group(), resource.kind()) == ("", "Pod")
        && object["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty())
        && !matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if is_running { asked.or(object["spec"]["terminationGracePeriodSeconds"].as_u64()).unwrap_or(30) } else { 0 }
}

/// Brings `new` into the form in which it is stored, or refuses it.
pub fn admit(resource: &Resource, definition: Definition, old: Option<&Value>, new: &mut Value) -> Result<(), Refusal> {
    drop_unset(new, definition);
    drop_unset(&mut new["metadata"], Definition::BuiltIn);
    let old = old.unwrap_or(&Value::Null);
    // Events are named after their objects, whatever those are called.
    if old.is_null() && (resource.kind() != "Event" || meta(new, "name").is_empty()) {
        check_name(meta(new, "name"))?;
    }
    if old["metadata"]["labels"] != new["metadata"]["labels"] {
        check_labels(&new["metadata"]["labels"])?;
    }
    match resource.kind() {
        _ if definition == Definition::Custom => Ok(()),
        "Node" => admit_node(&old["spec"], &mut new["spec"]),
        "ServiceCIDR" => admit_service_cidr(items(&old["spec"]["cidrs"]), items(&new["spec"]["cidrs"])),
        _ => Ok(()),
    }
}

/// Built-in kinds pass through Go structs, to which an empty list or map of strings is the same as none.
pub fn drop_unset(value: &mut Value, definition: Definition) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            drop_unset(field, definition);
            match field {
                Value::Null => false,
                _ if definition == Definition::Custom => true,
                Value::Array(list) => !list.is_empty(),
                Value::Object(map) => !(map.is_empty() && matches!(&**name, "labels" | "annotations" | "data")),
                _ => true,
            }
        }),
        Value::Array(list) => list.iter_mut().for_each(|item| drop_unset(item, definition)),
        _ => {}
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    let is_label = |label: &str| {
        label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !(label.is_empty() || label.starts_with('-') || label.ends_with('-'))
    };
    if name.len() <= 253 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(Refusal::invalid(format_args!("metadata.name: {name:?} is not a lowercase RFC 1123 subdomain")))
}

fn check_labels(labels: &Value) -> Result<(), Refusal> {
    for (key, value) in labels.as_object().into_iter().flatten() {
        let value = value.as_str().ok_or_else(|| Refusal::bad_request(format_args!("the label {key} is no string")))?;
        // Whatever can be a label can be selected by, and nothing else.
        LabelSelector::everything().and_equals(key, value).map_err(Refusal::invalid)?;
    }
    Ok(())
}

fn admit_node(old: &Value, new: &mut Value) -> Result<(), Refusal> {
    if new.is_null() {
        *new = json!({});
    }
    let spec = new.as_object_mut().ok_or_else(|| Refusal::bad_request("spec is not a JSON object"))?;
    spec.retain(|_, value| value != "");
    // `podCIDR` is the older field. A client that knows only that one must get its way.
    match (spec.get("podCIDR").cloned(), spec.get("podCIDRs").and_then(|list| list.get(0)).cloned()) {
        (Some(single), first) if first.as_ref() != Some(&single) => _ = spec.insert("podCIDRs".into(), json!([single])),
        (None, Some(first)) => _ = spec.insert("podCIDR".into(), first),
        _ => {}
    }
    check_cidrs("spec.podCIDRs", items(&new["podCIDRs"]))?;
    match ["podCIDRs", "providerID"].into_iter().find(|field| !old[field].is_null() && old[field] != new[field]) {
        Some(field) => Err(Refusal::invalid(format_args!("spec.{field}: Forbidden: it may not change once it is set"))),
        None => Ok(()),
    }
}

fn admit_service_cidr(old: &[Value], new: &[Value]) -> Result<(), Refusal> {
    if new.is_empty() {
        return Err(Refusal::invalid("spec.cidrs: at least one CIDR is required"));
    } else if !new.starts_with(old) {
        return Err(Refusal::invalid("spec.cidrs: field is immutable, except for adding a second family"));
    }
    check_cidrs("spec.cidrs", new)
}

fn check_cidrs(field: &str, cidrs: &[Value]) -> Result<(), Refusal> {
    let is_v4 = |cidr: &Value| match cidr.as_str().map(str::parse::<IpNet>) {
        Some(Ok(net)) => Ok(net.addr().is_ipv4()),
        _ => Err(Refusal::invalid(format_args!("{field}: {cidr} is not a valid CIDR"))),
    };
    match cidrs.iter().map(is_v4).collect::<Result<Vec<_>, _>>()?[..] {
        [] | [_] | [true, false] | [false, true] => Ok(()),
        _ => Err(Refusal::invalid(format_args!("{field}: may hold no more than one CIDR of each IP family"))),
    }
}
