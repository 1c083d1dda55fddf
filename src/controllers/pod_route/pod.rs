//! The little of a Pod that pod-route keeps. The gateway caches every Pod of the cluster, so each byte counts.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use prost::Message;
use serde::Deserialize;

use kubeloop::{Identity, Object, Protobuf, controllers::addresses::parse_ip};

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
    const PROTOBUF: Option<Protobuf<Self>> = Some(Protobuf::new(|bytes| WirePod::decode(bytes).map(Self::from)));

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
            created: metadata.creation_timestamp.unwrap_or_default().seconds,
            route: has_own_ip.then(route).flatten(),
        }
    }
}

// What is decoded on the way, from JSON or from protobuf. The tags are those of Kubernetes' `generated.proto`.

#[derive(Deserialize, Message)]
struct WirePod {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = "2")]
    spec: Option<Spec>,
    #[prost(message, optional, tag = "3")]
    status: Option<Status>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(message, optional, tag = "8")]
    creation_timestamp: Option<Time>,
}

#[derive(Deserialize, Message)]
#[serde(from = "meta::Time")]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

impl From<meta::Time> for Time {
    fn from(time: meta::Time) -> Self {
        Self { seconds: time.0.as_second() }
    }
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(bool, tag = "11")]
    host_network: bool,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "1")]
    phase: String,
    #[prost(string, tag = "5")]
    #[serde(rename = "hostIP")]
    host_ip: String,
    #[prost(string, tag = "6")]
    #[serde(rename = "podIP")]
    pod_ip: String,
}
