//! A cluster range as a row of equal blocks, each used or free. Mirrors `ipam/cidrset/cidr_set.go`.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::Range,
};

use ipnet::IpNet;

use super::ConfigError;

/// An IPv6 range could have more blocks than any bitmap has bits.
const MOST_IPV6_BITS: u8 = 16;

/// Two CIDRs never overlap in part: either one holds the other, or they are apart.
pub(super) fn overlap(one: IpNet, other: IpNet) -> bool {
    one.contains(&other) || other.contains(&one)
}

/// How a cluster range is divided.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub cluster: IpNet,
    pub node_prefix: u8,
}

impl Layout {
    /// `range`, grown to a whole block if it is less. `None` if it is outside the cluster range.
    pub fn round_up(self, range: IpNet) -> Option<IpNet> {
        let rounded = IpNet::new(range.addr(), range.prefix_len().min(self.node_prefix)).ok()?.trunc();
        overlap(self.cluster, range).then_some(rounded)
    }

    fn block(self, index: usize) -> IpNet {
        let first = number(self.cluster.addr()) + (index as u128).unbounded_shl(self.host_bits());
        let first = match u32::try_from(first) {
            Ok(first) if self.cluster.addr().is_ipv4() => Ipv4Addr::from_bits(first).into(),
            _ => Ipv6Addr::from_bits(first).into(),
        };
        IpNet::new_assert(first, self.node_prefix)
    }

    /// The blocks that `range` touches; none if it is outside.
    fn touched(self, range: IpNet) -> Range<usize> {
        let inside = match range {
            _ if range.contains(&self.cluster) => self.cluster,
            _ if self.cluster.contains(&range) => range,
            _ => return 0..0,
        };
        let index = |ip| (number(ip) - number(self.cluster.addr())).unbounded_shr(self.host_bits());
        let index = |ip| usize::try_from(index(ip)).expect("the number of blocks fits");
        index(inside.network())..index(inside.broadcast()) + 1
    }

    fn host_bits(self) -> u32 {
        (self.cluster.max_prefix_len() - self.node_prefix).into()
    }
}

fn number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// One bit a block. It knows no owners: those are the ledger's business.
pub(super) struct CidrSet {
    layout: Layout,
    bits: Vec<u64>,
    size: usize,
    used: usize,
    /// Where the next search begins. It only moves on, so a freed block rests while stale routes to it die out.
    cursor: usize,
}

/// The outcome of a search.
#[derive(Clone, Copy)]
pub(super) struct Free {
    pub block: IpNet,
    /// How many blocks were passed over on the way.
    pub skipped: usize,
}

impl CidrSet {
    pub fn new(cluster: IpNet, node_prefix: u8) -> Result<Self, ConfigError> {
        if !(cluster.prefix_len()..=cluster.max_prefix_len()).contains(&node_prefix) {
            return Err(ConfigError::DoesNotFit(cluster, node_prefix));
        }
        let index_bits = node_prefix - cluster.prefix_len();
        let size = 1_usize.checked_shl(index_bits.into());
        let size = size.filter(|_| cluster.addr().is_ipv4() || index_bits <= MOST_IPV6_BITS);
        let size = size.ok_or(ConfigError::TooBig(cluster, node_prefix))?;
        let layout = Layout { cluster: cluster.trunc(), node_prefix };
        Ok(Self { layout, bits: vec![0; size.div_ceil(64)], size, used: 0, cursor: 0 })
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// The first free block from the cursor on that `usable` accepts.
    ///
    /// Finding and [taking](Self::take) are two steps, so that a Node gets a block of each family or none at all.
    pub fn next_free(&self, usable: impl Fn(IpNet) -> bool) -> Option<Free> {
        if self.used == self.size {
            return None;
        }
        let round = (self.cursor..self.size).chain(0..self.cursor).enumerate();
        let free = round.filter(|&(_, index)| !self.is_used(index));
        free.map(|(skipped, index)| Free { block: self.layout.block(index), skipped }).find(|free| usable(free.block))
    }

    /// Marks a block, and moves the cursor past it.
    pub fn take(&mut self, free: Free) {
        self.occupy(free.block);
        self.cursor = self.layout.touched(free.block).end % self.size;
    }

    /// Marks every block that `range` touches.
    pub fn occupy(&mut self, range: IpNet) {
        self.mark(range, true);
    }

    /// Frees every block that `range` touches.
    pub fn release(&mut self, range: IpNet) {
        self.mark(range, false);
    }

    fn mark(&mut self, range: IpNet, used: bool) {
        for index in self.layout.touched(range) {
            if self.is_used(index) != used {
                self.bits[index / 64] ^= 1 << (index % 64);
                self.used = if used { self.used + 1 } else { self.used - 1 };
            }
        }
    }

    fn is_used(&self, index: usize) -> bool {
        self.bits[index / 64] & (1 << (index % 64)) != 0
    }
}
