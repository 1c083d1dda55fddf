//! Each kind has its own few fields that can be selected by.

use serde_json::Value;

use super::{Refusal, kinds::Traits};
use crate::client::Resource;

/// What the field counts as in an object that lacks it. An error if it cannot be selected by.
pub fn unset_value(resource: &Resource, traits: &Traits, field: &str) -> Result<&'static str, Refusal> {
    let kind = if traits.definition.is_custom() { "" } else { resource.kind() };
    match (kind, field) {
        // The real server has these, and fills them in from defaults or from other fields.
        ("Pod", "spec.restartPolicy" | "spec.schedulerName" | "spec.serviceAccountName" | "status.podIPs")
        | ("Service", "spec.clusterIP")
        | ("Event", "source" | "reportingComponent") => {
            Err(Refusal::not_modelled(format_args!("selecting {resource} by {field}")))
        }
        ("Node", "spec.unschedulable") | ("Pod", "spec.hostNetwork") => Ok("false"),
        ("Service", "spec.type") => Ok("ClusterIP"),
        ("Secret", "type") => Ok("Opaque"),
        ("Job", "status.successful") | ("ReplicaSet" | "ReplicationController", "status.replicas") => Ok("0"),
        (_, "metadata.name" | "metadata.namespace")
        | ("Pod", "spec.nodeName" | "status.podIP" | "status.nominatedNodeName")
        | ("Pod" | "Namespace", "status.phase")
        | ("CertificateSigningRequest" | "ClusterTrustBundle" | "PodCertificateRequest", "spec.signerName")
        | ("PodCertificateRequest", "spec.podName" | "spec.nodeName")
        | ("ResourceSlice", "spec.nodeName" | "spec.driver" | "spec.pool.name")
        | ("Event", "reason" | "type" | "reportingController") => Ok(""),
        ("Event", _) if field.starts_with("involvedObject.") || field.starts_with("regarding.") => Ok(""),
        _ if traits.selectable.iter().any(|it| it == field) => Ok(""),
        _ => Err(Refusal::bad_request(format_args!("field label not supported: {field}"))),
    }
}

/// The field as a selector sees it, if `object` has it.
pub fn value_in(object: &Value, field: &str) -> Option<String> {
    let path = if field == "status.successful" && object["kind"] == "Job" { "status.succeeded" } else { field };
    match path.split('.').fold(object, |value, step| &value[step]) {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
