//! The little of a Pod that pod-route keeps. The gateway caches every Pod of the cluster, so each byte counts.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use kubeloop::{Identity, Object, controllers::addresses::parse_ip};

#[derive(Debug, Deserialize)]
#[serde(from = "WirePod")]
pub(super) struct Pod {
    /// Name, namespace, UID and resourceVersion, in one allocation rather than four. None of them can hold a slash.
    identity: Box<str>,
    /// In seconds since 1970.
    pub created: i64,
    /// `None` if the Pod should have no flow.
    pub route: Option<Route>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub ip: IpAddr,
    pub host: IpAddr,
}

impl Object for Pod {
    fn identity(&self) -> Identity<'_> {
        let mut parts = self.identity.splitn(4, '/');
        let [name, namespace, uid, resource_version] = [(); 4].map(|()| parts.next().unwrap_or_default());
        Identity { name, namespace, uid, resource_version }
    }
}

impl From<WirePod> for Pod {
    fn from(pod: WirePod) -> Self {
        let (metadata, status) = (pod.metadata.unwrap_or_default(), pod.status.unwrap_or_default());
        // A finished Pod goes on showing an IP that may be another's by now.
        let has_own_ip =
            !pod.spec.unwrap_or_default().host_network && !matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let route = || Some(Route { ip: parse_ip(&status.pod_ip).ok()?, host: parse_ip(&status.host_ip).ok()? });
        Self {
            identity: [metadata.name, metadata.namespace, metadata.uid, metadata.resource_version].join("/").into(),
            created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            route: has_own_ip.then(route).flatten(),
        }
    }
}

/// What is decoded on the way.
#[derive(Deserialize)]
struct WirePod {
    metadata: Option<Metadata>,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
}
