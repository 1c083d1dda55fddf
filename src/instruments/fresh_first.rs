//! An order for the work queue in which a live change overtakes the work of a start-up or a resync.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::cause::{Cause, Trigger};
use crate::workqueue::{Hint, Key, Order, WorkQueue};

/// While fresh and background keys both wait, one in this many that are handed out is a background key.
const BACKGROUND_SHARE: u32 = 4;

/// Two lanes, each first in, first out. A key is in the background lane only if every add of it was background work.
pub struct FreshFirst<K> {
    fresh: VecDeque<K>,
    /// Each key with the number of its ticket. Taking a key out of the middle would cost a scan, so one that moves to
    /// the fresh lane leaves its place behind, and that place is skipped when it comes up.
    background: VecDeque<(K, u64)>,
    /// The ticket of each key that really waits in the background lane.
    tickets: HashMap<K, u64>,
    last_ticket: u64,
    /// The keys that a worker has, and that will go to the background lane when it is done.
    held_as_background: HashSet<K>,
    fresh_in_a_row: u32,
}

impl<K: Key> WorkQueue<K> {
    /// Like [`add`](Self::add), for work that is not urgent.
    /// See [`QueueBuilder::fresh_first`](crate::workqueue::QueueBuilder::fresh_first).
    pub fn add_background(&self, key: K) {
        self.add_with_hint(key, &Cause::from(Trigger::Resync));
    }
}

fn is_background(hint: Hint) -> bool {
    matches!(Trigger::of(hint), Trigger::Initial | Trigger::Resync)
}

impl<K: Key> FreshFirst<K> {
    pub fn new() -> Self {
        Self {
            fresh: VecDeque::new(),
            background: VecDeque::new(),
            tickets: HashMap::default(),
            last_ticket: 0,
            held_as_background: HashSet::default(),
            fresh_in_a_row: 0,
        }
    }

    fn pop_fresh(&mut self) -> Option<K> {
        let key = self.fresh.pop_front()?;
        self.fresh_in_a_row = BACKGROUND_SHARE.min(self.fresh_in_a_row + 1);
        Some(key)
    }

    fn pop_background(&mut self) -> Option<K> {
        while let Some((key, ticket)) = self.background.pop_front() {
            if self.tickets.get(&key) == Some(&ticket) {
                self.tickets.remove(&key);
                self.fresh_in_a_row = 0;
                return Some(key);
            }
        }
        None
    }
}

impl<K: Key> Order<K> for FreshFirst<K> {
    fn push(&mut self, key: K, hint: Hint) {
        let was_held_as_background = !self.held_as_background.is_empty() && self.held_as_background.remove(&key);
        if was_held_as_background || is_background(hint) {
            self.last_ticket += 1;
            self.tickets.insert(key.clone(), self.last_ticket);
            self.background.push_back((key, self.last_ticket));
        } else {
            self.fresh.push_back(key);
        }
    }

    fn pop(&mut self) -> Option<K> {
        if self.fresh_in_a_row + 1 < BACKGROUND_SHARE {
            self.pop_fresh().or_else(|| self.pop_background())
        } else {
            self.pop_background().or_else(|| self.pop_fresh())
        }
    }

    fn len(&self) -> usize {
        self.fresh.len() + self.tickets.len()
    }

    fn touch(&mut self, key: &K, hint: Hint) {
        if is_background(hint) {
            return;
        }
        self.held_as_background.remove(key);
        if self.tickets.remove(key).is_some() {
            self.fresh.push_back(key.clone());
        }
    }

    fn hold(&mut self, key: &K, hint: Hint) {
        if is_background(hint) {
            self.held_as_background.insert(key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_key_that_is_added_during_its_sync_is_fresh_if_any_of_those_adds_was() {
        for (adds_are_background, expected) in [([true, true], "b"), ([true, false], "a"), ([false, true], "a")] {
            let queue = WorkQueue::from_parts("", Box::new(FreshFirst::new()), Arc::new(()));
            queue.add("a");
            let item = queue.try_get();
            for is_background in adds_are_background {
                if is_background { queue.add_background("a") } else { queue.add("a") }
            }
            drop(item);
            queue.add("b");
            assert_eq!(*queue.try_get().unwrap().key(), expected);
        }
    }
}
