//! A cluster range as a row of equal blocks, each used or free. Mirrors `ipam/cidrset/cidr_set.go`.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::Range,
};

use ipnet::IpNet;

use super::ConfigError;

/// 16 million blocks take 2 MB. The largest supported cluster has 5,000 Nodes.
const MOST_IPV4_BITS: u8 = 24;
/// kube-controller-manager's limit.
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
    pub fn has_block(&self, range: IpNet) -> bool {
        self.cluster.contains(&range) && range.prefix_len() == self.node_prefix
    }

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
        if index_bits > if cluster.addr().is_ipv4() { MOST_IPV4_BITS } else { MOST_IPV6_BITS } {
            return Err(ConfigError::TooBig(cluster, node_prefix));
        }
        let size = 1_usize << index_bits;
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

#[cfg(test)]
mod tests {
    use super::*;
    use kubeloop::controllers::addresses::parse_cidr;

    fn cidr(text: &str) -> IpNet {
        parse_cidr(text).unwrap()
    }

    fn set(cluster: &str, node_prefix: u8) -> CidrSet {
        CidrSet::new(cidr(cluster), node_prefix).unwrap()
    }

    fn allocate(set: &mut CidrSet, most: usize) -> Vec<String> {
        let one = || set.next_free(|_| true).inspect(|&free| set.take(free)).map(|free| free.block.to_string());
        std::iter::from_fn(one).take(most).collect()
    }

    #[test]
    fn a_range_of_one_block_is_handed_out_once_until_it_is_released() {
        for range in ["127.123.234.0/30", "beef:1234::/30", "0.0.0.0/0", "::/0"] {
            let mut set = set(range, cidr(range).prefix_len());
            assert_eq!(allocate(&mut set, 2), [range]);
            set.release(cidr(range));
            assert_eq!(allocate(&mut set, 2), [range]);
        }
    }

    #[test]
    fn blocks_are_numbered_from_the_base() {
        for (cluster, prefix, index, block) in [
            ("127.123.0.0/16", 24, 15, "127.123.15.0/24"),
            ("192.168.5.219/28", 32, 5, "192.168.5.213/32"),
            ("2001:db8:1234::/48", 64, 15, "2001:db8:1234:f::/64"),
            ("2001:db8:85a3::/50", 63, 6425, "2001:db8:85a3:3232::/63"),
            ("2001:db8:1234:ff00::/56", 72, 6425, "2001:db8:1234:ff19:1900::/72"),
            ("2001:db8:1234:0:1234::/80", 96, 15, "2001:db8:1234:0:1234:f::/96"),
            ("::/120", 128, 1, "::1/128"),
        ] {
            let layout = set(cluster, prefix).layout();
            assert_eq!((layout.block(index), layout.touched(cidr(block))), (cidr(block), index..index + 1));
        }
    }

    #[test]
    fn a_prefix_must_fit_and_only_ipv6_limits_the_number_of_blocks() {
        let refusal = |cluster, prefix| CidrSet::new(cidr(cluster), prefix).err();
        assert_eq!(refusal("beef:1234::/32", 49), Some(ConfigError::TooBig(cidr("beef:1234::/32"), 49)));
        for (cluster, prefix) in [("10.0.0.0/16", 15), ("10.0.0.0/16", 33), ("fd00::/120", 129)] {
            assert_eq!(refusal(cluster, prefix), Some(ConfigError::DoesNotFit(cidr(cluster), prefix)));
        }
        assert_eq!(allocate(&mut set("127.0.0.0/8", 32), 2), ["127.0.0.0/32", "127.0.0.1/32"]);
    }

    #[test]
    fn occupying_marks_every_block_that_is_touched_and_no_other() {
        for (cluster, prefix, range, blocks) in [
            ("127.0.0.0/8", 16, "127.0.0.0/8", 0..256),
            ("127.0.0.0/8", 16, "127.0.0.0/2", 0..256),
            ("127.0.0.0/8", 16, "127.0.0.0/16", 0..1),
            ("127.0.0.0/7", 18, "127.0.0.0/15", 1024..1032),
            ("2001:beef:7f00::/39", 48, "2001:beef:7f00::/47", 256..258),
            ("10.0.0.0/22", 24, "10.0.1.128/25", 1..2),
            ("10.0.0.0/22", 24, "10.1.0.0/24", 0..0),
            ("10.0.0.0/22", 24, "fd00::/64", 0..0),
        ] {
            let mut set = set(cluster, prefix);
            set.occupy(cidr(range));
            assert!((0..set.size()).filter(|&index| set.is_used(index)).eq(blocks.clone()), "{range}");
            assert_eq!(set.layout().round_up(cidr(range)).is_none(), blocks.is_empty(), "{range}");
        }
    }

    #[test]
    fn the_count_follows_real_changes_only() {
        let mut set = set("10.42.0.0/16", 24);
        for (range, used) in [("5.0/24", 1), ("9.0/24", 2), ("8.0/22", 5), ("9.0/24", 5)] {
            set.occupy(cidr(&format!("10.42.{range}")));
            assert_eq!(set.used(), used);
        }
        for (range, used) in [("9.0/24", 4), ("9.0/24", 4), ("4.0/22", 3)] {
            set.release(cidr(&format!("10.42.{range}")));
            assert_eq!(set.used(), used);
        }
        assert_eq!(allocate(&mut set, 300).len(), 253);
        set.release(cidr("10.42.1.7/32"));
        assert_eq!(allocate(&mut set, 2), ["10.42.1.0/24"]);
    }

    #[test]
    fn a_second_round_has_the_order_of_the_first() {
        let mut set = set("10.0.0.0/16", 24);
        let first = allocate(&mut set, 300);
        for block in &first {
            set.release(cidr(block));
        }
        assert_eq!((first.len(), &allocate(&mut set, 300)), (256, &first));
        set.release(cidr("10.0.0.0/16"));
        set.occupy(cidr("10.0.128.0/17"));
        assert_eq!(allocate(&mut set, 300), first[..128]);
    }

    #[test]
    fn a_reservation_costs_only_the_blocks_inside() {
        for (range, free) in
            [("10.0.255.0/24", 256), ("10.2.0.0/24", 256), ("10.1.0.0/24", 255), ("10.1.255.0/24", 255)]
        {
            let mut set = set("10.1.0.0/16", 24);
            set.occupy(cidr(range));
            let blocks = allocate(&mut set, 300);
            assert!(blocks.len() == free && !blocks.contains(&range.to_owned()), "{range}");
        }
    }

    #[test]
    fn a_released_block_waits_until_the_cursor_comes_round() {
        let mut set = set("10.0.0.0/22", 24);
        allocate(&mut set, 2);
        set.release(cidr("10.0.0.0/24"));
        assert_eq!(allocate(&mut set, 4), ["10.0.2.0/24", "10.0.3.0/24", "10.0.0.0/24"]);
    }
}
