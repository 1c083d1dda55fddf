//! The fields of a Node that node-ipam reads. The numbers are those of `k8s.io/api/core/v1/generated.proto`.

use ipnet::IpNet;
use prost::Message;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use kubeloop::{Identity, Object, Protobuf, controllers::addresses::parse_cidr, null_as_default};

pub(super) const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

#[derive(Deserialize, Message)]
#[serde(default)]
pub(super) struct Node {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    #[serde(deserialize_with = "null_as_default")]
    pub spec: Spec,
    #[prost(message, required, tag = "3")]
    #[serde(deserialize_with = "null_as_default")]
    status: Status,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(message, optional, tag = "9")]
    deletion_timestamp: Option<Unread>,
}

#[derive(PartialEq, Deserialize, Message)]
#[serde(default)]
pub(super) struct Spec {
    #[prost(string, tag = "3")]
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The server keeps the older `podCIDR` equal to the first of these. Once set, they cannot change.
    #[prost(string, repeated, tag = "7")]
    #[serde(rename = "podCIDRs", deserialize_with = "null_as_default")]
    pub pod_cidrs: Vec<String>,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct Status {
    #[prost(message, repeated, tag = "4")]
    #[serde(deserialize_with = "readable_conditions")]
    conditions: Vec<Condition>,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct Condition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    kind: String,
    #[prost(string, tag = "2")]
    status: String,
    #[prost(string, tag = "5")]
    #[serde(deserialize_with = "null_as_default")]
    reason: String,
}

/// While a Node does not decode, its ranges are unknown and no other Node can be given any. Conditions are not worth that.
fn readable_conditions<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Condition>, D::Error> {
    let conditions = serde_json::Value::deserialize(from)?;
    Ok(serde_json::from_value(conditions).unwrap_or_default())
}

/// A field of which only the presence matters.
#[derive(Message)]
struct Unread {}

impl<'de> Deserialize<'de> for Unread {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(from).map(|_| Self {})
    }
}

impl Object for Node {
    const PROTOBUF: Option<Protobuf<Self>> = Some(Protobuf::prost());

    fn identity(&self) -> Identity<'_> {
        let Metadata { name, uid, resource_version, .. } = &self.metadata;
        Identity { name, namespace: "", uid, resource_version }
    }
}

impl Node {
    /// Drops what could not be skipped in decoding.
    pub fn trim(&mut self) {
        self.status.conditions.retain(|condition| condition.kind == NETWORK_UNAVAILABLE);
        self.status.conditions.shrink_to_fit();
        self.spec.pod_cidrs.shrink_to_fit();
    }

    /// Those of its ranges that can be read.
    pub fn ranges(&self) -> impl Iterator<Item = IpNet> {
        self.spec.pod_cidrs.iter().filter_map(|text| parse_cidr(text).ok())
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_network(&self) -> bool {
        self.status.conditions.iter().any(|it| it.kind == NETWORK_UNAVAILABLE && it.status == "False")
    }

    /// Whether the condition gives a reason other than the missing route, as a network plugin does when it is down.
    pub fn has_another_network_problem(&self) -> bool {
        let mut conditions = self.status.conditions.iter().filter(|it| it.kind == NETWORK_UNAVAILABLE);
        conditions.any(|it| !matches!(&*it.reason, "" | "NoRouteCreated" | "RouteCreated"))
    }

    /// Whether it has its ranges, and differs from `old` in nothing that we read. Most updates are such heartbeats.
    pub fn is_as_settled_as(&self, old: &Self) -> bool {
        let network = |node: &Self| (node.has_network(), node.has_another_network_problem());
        !self.spec.pod_cidrs.is_empty()
            && (&self.metadata.uid, &self.spec, network(self)) == (&old.metadata.uid, &old.spec, network(old))
    }
}
