//! The fields of a ServiceCIDR that service-cidr reads. k8s-openapi has the type only for recent Kubernetes versions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use kubeloop::{Identity, Object, null_as_default};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ServiceCidr {
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "null_as_default")]
    spec: Spec,
    #[serde(deserialize_with = "null_as_default")]
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
struct Spec {
    cidrs: Option<Vec<String>>,
}

#[derive(Debug, Default, Deserialize)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Object for ServiceCidr {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

impl ServiceCidr {
    pub fn cidrs(&self) -> &[String] {
        self.spec.cidrs.as_deref().unwrap_or_default()
    }

    /// Its `Ready` condition. By Kubernetes' convention, one that is absent is `Unknown`.
    pub fn ready(&self) -> Condition {
        let found = self.status.conditions.iter().flatten().find(|condition| condition.r#type == "Ready");
        found.cloned().unwrap_or_else(|| Condition { status: "Unknown".into(), ..Condition::default() })
    }
}
