//! Who holds which range. Upstream has only the bitmap, and so cannot tell whose block it is freeing.
//!
//! A block is used exactly if a reservation or some Node's *claim* touches it. A Node claims the ranges that it
//! shows; while it shows none, it claims every range that we may have written to it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::{
    cidr_set::{CidrSet, overlap},
    metrics::SetMetrics,
};
use kubeloop::{ObjectKey, metrics::Metrics};

pub(super) struct Ledger {
    sets: Vec<(CidrSet, SetMetrics)>,
    reserved: Vec<IpNet>,
    accounts: BTreeMap<ObjectKey, Account>,
    /// Every claim in `accounts` again, by address. Ranges that others wrote may overlap, so one can be here twice.
    by_address: BTreeSet<(IpNet, ObjectKey)>,
}

/// What one Node claims.
#[derive(Default)]
struct Account {
    /// A new Node of the same name inherits nothing.
    uid: String,
    claims: Vec<IpNet>,
    /// Those of `claims` that the next attempt will write.
    pending: Vec<IpNet>,
    /// Whether the Node showed its claims when it was last seen.
    is_shown: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("no free block is left in {0}")]
pub(super) struct Exhausted(IpNet);

impl Ledger {
    pub fn new(metrics: &Metrics, sets: Vec<CidrSet>, reserved: &[IpNet]) -> Self {
        let with_metrics = |set| {
            let its_metrics = SetMetrics::new(metrics, &set);
            (set, its_metrics)
        };
        let mut ledger = Self {
            sets: sets.into_iter().map(with_metrics).collect(),
            reserved: reserved.to_vec(),
            accounts: BTreeMap::new(),
            by_address: BTreeSet::new(),
        };
        for &range in reserved {
            ledger.occupy(range);
        }
        ledger
    }

    /// Takes note of the Node that now has this name, and the ranges that it shows. Returns the claims that ended.
    pub fn settle(&mut self, key: &ObjectKey, uid: &str, shown: &[IpNet]) -> Vec<IpNet> {
        let account = self.accounts.entry(key.clone()).or_default();
        if account.uid == uid && (shown.is_empty() || account.claims == shown) {
            let was_shown = std::mem::replace(&mut account.is_shown, !shown.is_empty());
            if account.is_shown {
                account.pending.clear();
            } else if was_shown {
                self.plan_to_write_again(key);
            }
            return Vec::new();
        }
        let mut ended = std::mem::replace(
            account,
            Account { uid: uid.to_owned(), is_shown: !shown.is_empty(), ..Account::default() },
        )
        .claims;
        for &range in shown {
            self.claim(key, range);
        }
        ended.retain(|range| !shown.contains(range));
        for &range in &ended {
            self.release(key, range);
        }
        ended
    }

    /// A restore from a backup has taken a Node's ranges off again. If they are blocks that we may give, it gets those.
    fn plan_to_write_again(&mut self, key: &ObjectKey) {
        let claims = self.accounts[key].claims.clone();
        let is_a_block =
            |(&claim, (set, _)): (&IpNet, &(CidrSet, _))| set.layout().has_block(claim) && !self.is_reserved(claim);
        if claims.len() == self.sets.len() && claims.iter().zip(&self.sets).all(is_a_block) {
            self.accounts.entry(key.clone()).or_default().pending = claims;
        }
    }

    /// Takes note that no Node has this name. Returns the claims that ended.
    pub fn close(&mut self, key: &ObjectKey) -> Vec<IpNet> {
        let ended = self.accounts.remove(key).unwrap_or_default().claims;
        for &range in &ended {
            self.release(key, range);
        }
        ended
    }

    /// The blocks to write to a Node that shows none, one of each set. They are the same at every attempt, unless
    /// another Node has turned up with one of them. `usable` can rule out blocks that the ledger thinks free.
    pub fn allocate(&mut self, key: &ObjectKey, usable: impl Fn(IpNet) -> bool) -> Result<Vec<IpNet>, Exhausted> {
        let pending = self.accounts.get(key).map(|account| &account.pending[..]).unwrap_or_default();
        if !pending.is_empty() && pending.iter().all(|&block| usable(block) && self.rival(key, block).is_none()) {
            return Ok(pending.to_vec());
        }
        let found = self.sets.iter().map(|(set, _)| set.next_free(&usable).ok_or(Exhausted(set.layout().cluster)));
        let found: Vec<_> = found.collect::<Result<_, _>>()?;
        for ((set, metrics), &free) in self.sets.iter_mut().zip(&found) {
            set.take(free);
            metrics.searched(free.skipped);
        }
        let blocks: Vec<_> = found.iter().map(|free| free.block).collect();
        for &block in &blocks {
            self.claim(key, block);
        }
        self.accounts.entry(key.clone()).or_default().pending.clone_from(&blocks);
        Ok(blocks)
    }

    /// Ends the claim to the blocks that [`allocate`](Self::allocate) gave, because they can never be written.
    pub fn give_back(&mut self, key: &ObjectKey) {
        let Some(account) = self.accounts.get_mut(key) else { return };
        for block in std::mem::take(&mut account.pending) {
            self.disclaim(key, block);
        }
    }

    /// Takes `range` out of what a Node claims.
    pub fn disclaim(&mut self, key: &ObjectKey, range: IpNet) {
        if let Some(account) = self.accounts.get_mut(key).filter(|account| account.claims.contains(&range)) {
            account.claims.retain(|claim| *claim != range);
            self.release(key, range);
        }
    }

    /// How many more Nodes could be given blocks.
    pub fn room(&self) -> usize {
        self.sets.iter().map(|(set, _)| set.size() - set.used()).min().unwrap_or_default()
    }

    pub fn is_reserved(&self, range: IpNet) -> bool {
        self.reserved.iter().any(|&reserved| overlap(reserved, range))
    }

    /// Adds to what a Node claims.
    pub fn claim(&mut self, key: &ObjectKey, range: IpNet) {
        let claims = &mut self.accounts.entry(key.clone()).or_default().claims;
        if !claims.contains(&range) {
            claims.push(range);
            self.by_address.insert((range, key.clone()));
            self.occupy(range);
        }
    }

    /// Another Node that claims some of `range`.
    pub fn rival(&self, key: &ObjectKey, range: IpNet) -> Option<ObjectKey> {
        self.overlapping(range).map(|(_, holder)| holder).find(|&holder| holder != key).cloned()
    }

    fn occupy(&mut self, range: IpNet) {
        for (set, metrics) in &mut self.sets {
            set.occupy(range);
            metrics.report(set);
        }
    }

    /// Frees the blocks of `range`, except those that something else touches too.
    fn release(&mut self, key: &ObjectKey, range: IpNet) {
        self.by_address.remove(&(range, key.clone()));
        for position in 0..self.sets.len() {
            let Some(blocks) = self.sets[position].0.layout().round_up(range) else { continue };
            let reserved = self.reserved.iter().filter(|&&reserved| overlap(reserved, blocks));
            let others: Vec<_> = self.overlapping(blocks).map(|(other, _)| other).chain(reserved).copied().collect();
            let (set, metrics) = &mut self.sets[position];
            set.release(blocks);
            for other in others {
                set.occupy(other);
            }
            metrics.report(set);
        }
    }

    /// The claims that lie inside `range`, which sort right after it, and those around it, which are its supernets.
    fn overlapping(&self, range: IpNet) -> impl Iterator<Item = &(IpNet, ObjectKey)> {
        let from = |start| self.by_address.range((start, ObjectKey::named(""))..);
        let inside = from(range).take_while(move |(claim, _)| range.contains(claim));
        let supernets = std::iter::successors(range.supernet(), IpNet::supernet);
        inside.chain(supernets.flat_map(move |around| from(around).take_while(move |(claim, _)| *claim == around)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Of any size from twice the cluster range to a quarter of a block.
    fn any_range() -> impl Strategy<Value = IpNet> {
        (0..16_u8, any::<u8>(), 20..=26_u8)
            .prop_map(|(c, d, bits)| IpNet::new_assert([10, 0, c, d].into(), bits).trunc())
    }

    #[test]
    fn a_node_whose_block_a_restore_has_taken_off_gets_it_again_once_it_is_free() {
        let block: IpNet = "10.0.0.0/24".parse().unwrap();
        let mut ledger = Ledger::new(&Metrics::default(), vec![CidrSet::new(block, 24).unwrap()], &[]);
        let [old, new] = ["old", "new"].map(ObjectKey::from);
        ledger.settle(&new, "n", &[block]);
        ledger.settle(&old, "o", &[block]);
        ledger.settle(&new, "n", &[]);
        assert!(ledger.allocate(&new, |_| true).is_err());
        ledger.close(&old);
        assert_eq!(ledger.allocate(&new, |_| true).unwrap(), [block]);
    }

    proptest! {
        #[test]
        fn a_block_is_used_exactly_if_a_claim_or_a_reservation_touches_it(
            reserved in prop::collection::vec(any_range(), 0..2),
            steps in prop::collection::vec((0..4, "[a-d]", "[12]", any_range()), 0..40),
        ) {
            let empty = || CidrSet::new("10.0.0.0/21".parse().unwrap(), 24).unwrap();
            let mut ledger = Ledger::new(&Metrics::default(), vec![empty()], &reserved);
            for (step, name, uid, range) in steps {
                let key = ObjectKey::from(&*name);
                match step {
                    0 => drop(ledger.close(&key)),
                    1 => drop(ledger.settle(&key, &uid, &[range])),
                    _ => {
                        ledger.settle(&key, &uid, &[]);
                        for block in ledger.allocate(&key, |_| true).unwrap_or_default() {
                            let others = ledger.accounts.iter().filter(|(other, _)| **other != key);
                            let mut taken = others.flat_map(|(_, account)| &account.claims).chain(&reserved);
                            prop_assert!(!taken.any(|&taken| overlap(taken, block)));
                        }
                    }
                }
                let mut expected = empty();
                ledger.accounts.values().flat_map(|it| &it.claims).chain(&reserved).for_each(|&it| expected.occupy(it));
                let is_free = |set: &CidrSet, c| set.next_free(|it| it.addr() == std::net::IpAddr::from([10, 0, c, 0])).is_some();
                prop_assert!((0..8).all(|c| is_free(&expected, c) == is_free(&ledger.sets[0].0, c)));
            }
        }
    }
}
