//! The fields of Nodes and Machines that nodelink reads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{NodeAddress, NodeCondition, ObjectReference},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::MachineApi;
use kubeloop::{Identity, Object, null_as_default};

/// A Node or a Machine: the two have these fields in the same places.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Host {
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "null_as_default")]
    pub spec: Spec,
    #[serde(deserialize_with = "null_as_default")]
    status: Status,
}

pub(super) type Node = Host;
pub(super) type Machine = Host;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub taints: Vec<Taint>,
    /// What a Machine wants on its Node.
    #[serde(deserialize_with = "null_as_default")]
    pub metadata: Wanted,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Wanted {
    #[serde(deserialize_with = "null_as_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Taint {
    pub key: String,
    pub effect: String,
    /// The list of taints is written back whole, so each must keep the fields that we do not know.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Option<Vec<NodeAddress>>,
    conditions: Option<Vec<NodeCondition>>,
    node_ref: Option<ObjectReference>,
    last_updated: Option<String>,
}

impl Object for Host {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

impl Host {
    /// Its provider id, if it has one.
    pub fn provider_ids(&self) -> Vec<String> {
        self.spec.provider_id.iter().filter(|id| !id.is_empty()).cloned().collect()
    }

    pub fn internal_ips(&self) -> Vec<String> {
        let internal = self.status.addresses.iter().flatten().filter(|entry| entry.type_ == "InternalIP");
        internal.map(|entry| entry.address.clone()).filter(|address| !address.is_empty()).collect()
    }
}

impl Node {
    /// The Machine that it says it is linked to, as `namespace/name`.
    pub fn link(&self, api: MachineApi) -> Option<&String> {
        self.metadata.annotations.as_ref()?.get(api.link_annotation())
    }

    pub fn is_ready(&self) -> bool {
        self.readiness().is_some_and(|condition| condition.status == "True")
    }

    /// Whether its readiness has changed since `machine` was last touched.
    pub fn has_news_for(&self, machine: &Machine) -> bool {
        let touched = machine.status.last_updated.as_ref().and_then(|time| time.parse().ok());
        self.readiness_changed_at().zip(touched).is_some_and(|(changed, touched)| changed > touched)
    }

    pub fn readiness_changed_at(&self) -> Option<Timestamp> {
        Some(self.readiness()?.last_transition_time.as_ref()?.0)
    }

    fn readiness(&self) -> Option<&NodeCondition> {
        self.status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")
    }
}

impl Machine {
    pub fn node_name(&self) -> Option<&str> {
        self.status.node_ref.as_ref()?.name.as_deref()
    }

    /// Whether its `nodeRef` is this very Node, not an earlier one of that name.
    pub fn refers_to(&self, node: &Node) -> bool {
        let ObjectMeta { name, uid, .. } = &node.metadata;
        self.status.node_ref.as_ref().is_some_and(|node_ref| (&node_ref.name, &node_ref.uid) == (name, uid))
    }
}
