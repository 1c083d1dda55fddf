//! Settings that cannot work.

use ipnet::IpNet;

/// Why a [`Config`](super::Config) cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// There is no allocator of this name.
    #[error("there is no {0:?}; there are RangeAllocator, IPAMFromCluster and IPAMFromCloud")]
    UnknownAllocator(String),
    /// This cluster range cannot be divided into blocks of this prefix length.
    #[error("{0} cannot be divided into /{1} blocks; the size must be from {least} to {most}",
        least = .0.prefix_len(), most = .0.max_prefix_len())]
    DoesNotFit(IpNet, u8),
    /// This cluster range has too many blocks of this prefix length: more than 2^24, or with IPv6 more than 2^16.
    #[error("{0} is too big for /{1} blocks; the two sizes may differ by 24 at most, and with IPv6 by 16")]
    TooBig(IpNet, u8),
    /// In a cloud mode, the service range touches every block of this cluster range.
    #[error("the service range leaves no free block in {0}")]
    NothingLeft(IpNet),
    /// With `IPAMFromCluster`, the first cluster range is this IPv6 one.
    #[error("IPAMFromCluster cannot use {0}: Compute Engine takes only IPv4 ranges as aliases")]
    NoIpv6Aliases(IpNet),
}
