//! The rules of the queue, with no locks and no waiting. Mirrors the fields of `util/workqueue/queue.go`.
//!
//! A key is *dirty* if it needs a sync, and *processing* while a worker has it. It is *ready* exactly when it is
//! dirty and not processing. Everything that the queue promises follows from keeping that true.

use std::collections::{VecDeque, hash_map::Entry};

use foldhash::HashMap;

use super::Key;

/// While fresh and background keys both wait, one in this many that are handed out is a background key.
const BACKGROUND_SHARE: u32 = 4;

/// The two parts of the ready list. A queue that does not put fresh work first uses only `Fresh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Fresh,
    Background,
}

/// What became of an add.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    /// The key is ready.
    Queued,
    /// It was dirty already, and will still run only once.
    Merged,
    /// A worker has it. It will be ready when that worker is done.
    Held,
}

/// Which of the two sets a key is in.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Sets {
    dirty: Option<Lane>,
    processing: bool,
}

impl Sets {
    const fn ready(lane: Lane) -> Self {
        Self { dirty: Some(lane), processing: false }
    }
}

pub struct State<K> {
    /// Both sets in one table, so that each operation looks its key up once. A key that is in neither has no entry.
    keys: HashMap<K, Sets>,
    fresh: VecDeque<K>,
    background: VecDeque<K>,
    /// How many places in `background` each key has left for the fresh lane. Taking a key out of the middle would
    /// cost a scan, so its old place stays and is skipped when it comes up.
    vacated: HashMap<K, usize>,
    ready: usize,
    processing: usize,
    fresh_in_a_row: u32,
}

impl<K: Key> State<K> {
    pub fn new() -> Self {
        let (keys, fresh, background, vacated) = Default::default();
        Self { keys, fresh, background, vacated, ready: 0, processing: 0, fresh_in_a_row: 0 }
    }

    pub fn add(&mut self, key: K, lane: Lane) -> Added {
        let mut known = match self.keys.entry(key) {
            Entry::Occupied(known) => known,
            Entry::Vacant(new) => {
                let key = new.key().clone();
                new.insert(Sets::ready(lane));
                self.push(key, lane);
                return Added::Queued;
            }
        };
        let Sets { dirty, processing } = *known.get();
        match (dirty, lane) {
            // A worker has it. Queueing it now would let a second worker run it too; `done` queues it instead.
            (None, _) => {
                known.get_mut().dirty = Some(lane);
                Added::Held
            }
            (Some(Lane::Background), Lane::Fresh) => {
                known.get_mut().dirty = Some(Lane::Fresh);
                if !processing {
                    *self.vacated.entry(known.key().clone()).or_default() += 1;
                    self.fresh.push_back(known.key().clone());
                }
                Added::Merged
            }
            (Some(_), _) => Added::Merged,
        }
    }

    /// Hands out the next ready key.
    pub fn get(&mut self) -> Option<K> {
        let key = if self.fresh_in_a_row + 1 < BACKGROUND_SHARE {
            self.pop_fresh().or_else(|| self.pop_background())
        } else {
            self.pop_background().or_else(|| self.pop_fresh())
        }?;
        Some(self.start(key))
    }

    /// Hands out a particular ready key, out of turn.
    pub fn take(&mut self, wanted: impl Fn(&K) -> bool) -> Option<K> {
        let key = self.ready_keys().find(|&key| wanted(key))?.clone();
        if self.keys[&key] == Sets::ready(Lane::Fresh) {
            self.fresh.remove(self.fresh.iter().position(|waiting| *waiting == key)?);
        } else {
            *self.vacated.entry(key.clone()).or_default() += 1;
        }
        while self.background.front().cloned().is_some_and(|front| self.skip_vacated(&front)) {
            self.background.pop_front();
        }
        Some(self.start(key))
    }

    /// Ends the processing of `key`. True if that made it ready.
    pub fn done(&mut self, key: &K) -> bool {
        self.processing -= 1;
        let Some((key, Sets { dirty: Some(lane), .. })) = self.keys.remove_entry(key) else { return false };
        self.add(key, lane);
        true
    }

    pub fn ready(&self) -> usize {
        self.ready
    }

    pub fn processing(&self) -> usize {
        self.processing
    }

    /// The ready keys, fresh ones first. One that has left a place in the background lane may come twice.
    pub fn ready_keys(&self) -> impl Iterator<Item = &K> {
        let waits = |key: &&K| self.keys.get(*key) == Some(&Sets::ready(Lane::Background));
        self.fresh.iter().chain(self.background.iter().filter(waits))
    }

    fn push(&mut self, key: K, lane: Lane) {
        self.ready += 1;
        match lane {
            Lane::Fresh => self.fresh.push_back(key),
            Lane::Background => self.background.push_back(key),
        }
    }

    fn start(&mut self, key: K) -> K {
        (self.ready, self.processing) = (self.ready - 1, self.processing + 1);
        if let Some(sets) = self.keys.get_mut(&key) {
            *sets = Sets { dirty: None, processing: true };
        }
        key
    }

    fn pop_fresh(&mut self) -> Option<K> {
        let key = self.fresh.pop_front()?;
        self.fresh_in_a_row = self.fresh_in_a_row.saturating_add(1).min(BACKGROUND_SHARE);
        Some(key)
    }

    fn pop_background(&mut self) -> Option<K> {
        while let Some(key) = self.background.pop_front() {
            if !self.skip_vacated(&key) {
                self.fresh_in_a_row = 0;
                return Some(key);
            }
        }
        None
    }

    /// Whether `key`'s earliest place in the background lane is one that it has left. If so, forgets that place.
    fn skip_vacated(&mut self, key: &K) -> bool {
        let Some(places) = self.vacated.get_mut(key) else { return false };
        *places -= 1;
        if *places == 0 {
            self.vacated.remove(key);
        }
        true
    }
}
