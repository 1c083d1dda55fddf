//! Where kinds differ, and the little validation that controllers run into.

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    Definition, Refusal,
    fields::{items, meta},
};
use crate::{
    client::{Resource, fits_into_a_path},
    selector::LabelSelector,
};

/// The built-in kinds that have a `generation`.
const COUNTED: [&str; 26] = [
    "CronJob",
    "CustomResourceDefinition",
    "DaemonSet",
    "Deployment",
    "DeviceClass",
    "EndpointSlice",
    "FlowSchema",
    "Ingress",
    "IngressClass",
    "Job",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "NetworkPolicy",
    "Pod",
    "PodDisruptionBudget",
    "PodTemplate",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "ReplicaSet",
    "ReplicationController",
    "ResourceSlice",
    "StatefulSet",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

pub fn counts_generations(resource: &Resource, definition: Definition) -> bool {
    definition.is_custom() || COUNTED.contains(&resource.kind())
}

/// Whether an update makes a new generation.
pub fn changes_intent(resource: &Resource, definition: Definition, old: &Value, new: &Value) -> bool {
    let metadata_differs = |field: &str| !definition.is_custom() && old["metadata"][field] != new["metadata"][field];
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let mut counted = names.filter(|name| *name != "metadata" && (*name != "status" || !definition.has_status()));
    counted.any(|name| old[name] != new[name])
        || (resource.kind() == "Deployment" && metadata_differs("annotations"))
        || (resource.kind() == "EndpointSlice" && metadata_differs("labels"))
}

pub fn needs_version(resource: &Resource, definition: Definition) -> bool {
    definition.is_custom()
        || matches!(
            resource.group(),
            "admissionregistration.k8s.io" | "apiextensions.k8s.io" | "apiregistration.k8s.io"
        )
        || matches!(resource.kind(), "Lease" | "PodDisruptionBudget" | "RuntimeClass")
        || (resource.group() == "storage.k8s.io" && !resource.kind().ends_with("Class"))
}

pub fn is_created_by_update(resource: &Resource, definition: Definition) -> bool {
    resource.group() == "rbac.authorization.k8s.io"
        || (!definition.is_custom()
            && matches!(resource.kind(), "Lease" | "Event" | "Endpoints" | "LimitRange" | "Service"))
}

/// The status of a new object that was sent with `given`.
pub fn first_status(resource: &Resource, definition: Definition, given: Value) -> Value {
    match resource.kind() {
        _ if definition.is_custom() => Value::Null,
        // A kubelet registers its Node whole.
        "Node" if !given.is_null() => given,
        "Pod" => json!({"phase": "Pending"}),
        "Namespace" => json!({"phase": "Active"}),
        "CustomResourceDefinition" => json!({"conditions": [{"type": "Established", "status": "True"}]}),
        _ => json!({}),
    }
}

/// What a write of a built-in kind's status cannot change.
pub fn metadata_kept_by_status(resource: &Resource) -> &'static [&'static str] {
    match resource.kind() {
        "Deployment" => &["labels"],
        "Pod" => &["ownerReferences"],
        "ResourceClaim" | "VolumeAttachment" => &["labels", "annotations", "finalizers", "ownerReferences"],
        _ => &[],
    }
}

/// Two old kinds leave their Pods behind, unless a deletion says otherwise.
pub fn default_propagation(resource: &Resource) -> Option<&'static str> {
    matches!((resource.group(), resource.kind()), ("batch", "Job") | ("", "ReplicationController")).then_some("Orphan")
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
    let raw = raw_field(resource).map(|name| (name, new[name].clone())).filter(|(_, value)| !value.is_null());
    drop_unset(new, definition);
    raw.into_iter().for_each(|(name, value)| new[name] = value);
    drop_unset(&mut new["metadata"], Definition::BuiltIn);
    let old = old.unwrap_or(&Value::Null);
    // Events are named after their objects, roles and trust bundles have colons, an IPAddress is named by its address,
    // and a kubelet names its request for a certificate in Base64. Nothing checks the name of a disruption budget.
    let takes_any_name = matches!(
        resource.kind(),
        "Event"
            | "IPAddress"
            | "APIService"
            | "CertificateSigningRequest"
            | "ClusterTrustBundle"
            | "PodDisruptionBudget"
    ) || resource.group().starts_with("rbac.");
    let name = meta(new, "name");
    if old.is_null() && !(takes_any_name && fits_into_a_path(name) && !definition.is_custom()) {
        check_name(name, resource.group().is_empty() && matches!(resource.kind(), "Service" | "Namespace"))?;
    }
    if old["metadata"]["labels"] != new["metadata"]["labels"] {
        check_labels(&new["metadata"]["labels"])?;
    }
    match resource.kind() {
        _ if definition.is_custom() => Ok(()),
        "Node" => admit_node(&old["spec"], &mut new["spec"]),
        "Secret" => fold_string_data(new),
        "ServiceCIDR" => admit_service_cidr(items(&old["spec"]["cidrs"]), items(&new["spec"]["cidrs"])),
        _ => Ok(()),
    }
}

/// A drive that has seen only metadata does not know the kind, and has taken the plural for it.
pub fn may_be_of_kind(resource: &Resource, kind: &Value) -> bool {
    *kind == resource.kind() || resource.kind() == resource.plural()
}

/// The field that is stored as it came.
pub fn raw_field(resource: &Resource) -> Option<&'static str> {
    (resource.kind() == "ControllerRevision").then_some("data")
}

/// Built-in kinds pass through Go structs, to which an empty list or map of strings is the same as none.
pub fn drop_unset(value: &mut Value, definition: Definition) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            // In a definition's schema, this is any JSON, which Go keeps as it is.
            if name == "default" && !field.is_null() && !definition.is_custom() {
                return true;
            }
            drop_unset(field, definition);
            match field {
                Value::Null => false,
                _ if definition.is_custom() => true,
                Value::Array(list) => !list.is_empty(),
                Value::Object(map) => !(map.is_empty() && matches!(&**name, "labels" | "annotations" | "data")),
                _ => true,
            }
        }),
        Value::Array(list) => list.iter_mut().for_each(|item| drop_unset(item, definition)),
        _ => {}
    }
}

fn check_name(name: &str, is_one_label: bool) -> Result<(), Refusal> {
    let is_label = |label: &str| {
        label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !(label.is_empty() || label.starts_with('-') || label.ends_with('-'))
    };
    let (form, is_valid) = if is_one_label {
        ("label", name.len() <= 63 && is_label(name))
    } else {
        ("subdomain", name.len() <= 253 && name.split('.').all(is_label))
    };
    if is_valid {
        return Ok(());
    }
    Err(Refusal::invalid(format_args!("metadata.name: {name:?} is not a lowercase RFC 1123 {form}")))
}

fn check_labels(labels: &Value) -> Result<(), Refusal> {
    for (key, value) in labels.as_object().into_iter().flatten() {
        let value = value.as_str().ok_or_else(|| Refusal::bad_request(format_args!("the label {key} is no string")))?;
        // Whatever can be a label can be selected by, and nothing else.
        LabelSelector::everything().and_equals(key, value).map_err(Refusal::invalid)?;
    }
    Ok(())
}

/// `stringData` is only a way to write `data`.
fn fold_string_data(secret: &mut Value) -> Result<(), Refusal> {
    let Some(Value::Object(plain)) = secret.as_object_mut().and_then(|fields| fields.remove("stringData")) else {
        return Ok(());
    };
    for (key, text) in plain {
        let text = text.as_str().ok_or_else(|| Refusal::bad_request(format_args!("stringData.{key} is no string")))?;
        json_patch::merge(secret, &json!({"data": {key: BASE64_STANDARD.encode(text)}}));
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
