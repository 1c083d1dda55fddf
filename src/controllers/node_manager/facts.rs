//! What node-manager reads from a Node, and what counts as a change.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;

use kubeloop::{Object, controllers::addresses::parse_ip};

/// All empty if there is no Node.
#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub uid: Option<String>,
    pub ips: Vec<IpAddr>,
    pub pod_cidrs: Vec<String>,
}

impl Facts {
    pub fn of(node: Option<&Node>) -> Self {
        node.map_or_else(Self::default, |node| Self {
            uid: Some(node.identity().uid.to_owned()),
            ips: node_ips(node),
            pod_cidrs: node.spec.as_ref().and_then(|spec| spec.pod_cidrs.clone()).unwrap_or_default(),
        })
    }

    /// A Node that is gone has not changed its pod CIDRs. That is for [`node_change`](Self::node_change) to report.
    pub fn pod_cidr_change(&self, baseline: &Self) -> Option<String> {
        (self.uid.is_some() && self.pod_cidrs != baseline.pod_cidrs).then(|| {
            format!("changed its pod CIDRs from {} to {}", listed(&baseline.pod_cidrs), listed(&self.pod_cidrs))
        })
    }

    /// A deletion or a change of IPs that is new since `previous`.
    pub fn node_change(&self, previous: &Self, baseline: &Self) -> Option<String> {
        // By the UID, since a Node can be deleted and registered again between two syncs.
        if previous.uid.is_some() && self.uid != previous.uid {
            return Some("was deleted".into());
        }
        (self.ips != baseline.ips && self.ips != previous.ips)
            .then(|| format!("changed its IPs from {} to {}", listed(&baseline.ips), listed(&self.ips)))
    }
}

/// The first internal address, or else the first external one; then likewise the first of the other family.
fn node_ips(node: &Node) -> Vec<IpAddr> {
    let addresses = node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default();
    let of_type = |kind: &'static str| addresses.iter().filter(move |entry| entry.type_ == kind);
    let mut ips = of_type("InternalIP").chain(of_type("ExternalIP")).filter_map(|entry| parse_ip(&entry.address).ok());
    let Some(primary) = ips.next() else { return Vec::new() };
    [primary].into_iter().chain(ips.find(|ip| ip.is_ipv4() != primary.is_ipv4())).collect()
}

pub(super) fn listed(items: &[impl ToString]) -> String {
    format!("[{}]", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}
