//! What to allocate from, and whether that can work.

use std::str::FromStr;

use ipnet::IpNet;

use super::{ConfigError, cidr_set::CidrSet};
use kubeloop::controllers::addresses::DualStack;

/// Who decides which range a Node gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocator {
    /// `RangeAllocator`: this controller, with no cloud.
    #[default]
    Range,
    /// `IPAMFromCluster`: this controller, which also gives the range to the Node's instance as an alias.
    FromCluster,
    /// `IPAMFromCloud`: the cloud. The instance's alias is copied to the Node.
    FromCloud,
}

/// How to allocate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Each Node gets one block of each of these ranges. The cloud modes use only the first.
    pub cluster: DualStack,
    /// No block that touches one of these is handed out.
    pub services: Option<DualStack>,
    /// The prefix length of an IPv4 block. The default is 24.
    pub node_prefix_ipv4: u8,
    /// The prefix length of an IPv6 block. The default is 64.
    pub node_prefix_ipv6: u8,
    /// Who decides.
    pub allocator: Allocator,
    /// The cloud project to call, in place of the one in each Node's provider id.
    pub project: Option<String>,
    /// The subnet's secondary range that Pods' aliases belong to. The default is its primary range.
    pub secondary_range_name: Option<String>,
}

impl Config {
    /// The range allocator on `cluster`, with blocks of the default sizes.
    pub fn new(cluster: DualStack) -> Self {
        Self {
            cluster,
            services: None,
            node_prefix_ipv4: 24,
            node_prefix_ipv6: 64,
            allocator: Allocator::Range,
            project: None,
            secondary_range_name: None,
        }
    }

    /// Whether it can work, as far as that can be told without a cluster.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.allocator == Allocator::FromCluster && self.cluster.primary().addr().is_ipv6() {
            return Err(ConfigError::NoIpv6Aliases(self.cluster.primary()));
        }
        for mut set in self.sets()? {
            for &range in self.reserved() {
                set.occupy(range);
            }
            if self.allocator != Allocator::Range && set.used() == set.size() {
                return Err(ConfigError::NothingLeft(set.layout().cluster));
            }
        }
        Ok(())
    }

    /// An empty set for each cluster range in use.
    pub(super) fn sets(&self) -> Result<Vec<CidrSet>, ConfigError> {
        let in_use = if self.allocator == Allocator::Range { &self.cluster[..] } else { &self.cluster[..1] };
        let set = |&cluster| match cluster {
            IpNet::V4(_) => CidrSet::new(cluster, self.node_prefix_ipv4),
            IpNet::V6(_) => CidrSet::new(cluster, self.node_prefix_ipv6),
        };
        in_use.iter().map(set).collect()
    }

    pub(super) fn reserved(&self) -> &[IpNet] {
        self.services.as_deref().unwrap_or_default()
    }
}

/// Takes the values of kube-controller-manager's `--cidr-allocator-type`.
impl FromStr for Allocator {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        match name {
            "RangeAllocator" => Ok(Self::Range),
            "IPAMFromCluster" => Ok(Self::FromCluster),
            "IPAMFromCloud" => Ok(Self::FromCloud),
            _ => Err(ConfigError::UnknownAllocator(name.to_owned())),
        }
    }
}
