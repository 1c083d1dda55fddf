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
    /// This IPv6 cluster range has more than 2^16 blocks of this prefix length.
    #[error("{0} is too big for /{1} blocks; with IPv6 the two sizes may differ by 16 at most")]
    TooBig(IpNet, u8),
    /// In a cloud mode, the service range touches every block of this cluster range.
    #[error("the service range leaves no free block in {0}")]
    NothingLeft(IpNet),
}
