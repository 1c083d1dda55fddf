//! The syncs since the controllers were last at rest. One that does not write would otherwise leave no trace.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::telemetry::trace::{Hold, Stage, Step, TraceSink};

type QueueAndKey = (String, String);

#[derive(Default)]
pub(super) struct Syncs(Mutex<SyncsSeen>);

#[derive(Default)]
struct SyncsSeen {
    begun: BTreeSet<QueueAndKey>,
    /// Those whose present try has not failed.
    hopeful: BTreeSet<QueueAndKey>,
    /// Those whose latest finished try failed, with the error.
    failing: BTreeMap<QueueAndKey, String>,
    waits_to_lead: bool,
    shard_count: usize,
    held_shards: BTreeSet<String>,
}

impl Syncs {
    pub fn count_keys(&self) -> u64 {
        self.0.lock().begun.len() as u64
    }

    /// Whether syncs are held back until the manager has a Lease.
    pub fn is_standby(&self) -> bool {
        let seen = self.0.lock();
        seen.waits_to_lead || seen.held_shards.len() < seen.shard_count
    }

    /// Also begins the count again.
    pub fn take_failing(&self) -> BTreeMap<QueueAndKey, String> {
        let mut seen = self.0.lock();
        seen.begun.clear();
        std::mem::take(&mut seen.failing)
    }
}

impl TraceSink for Syncs {
    fn wants(&self, stage: Stage) -> bool {
        use Stage::{Backoff, Done, Drop, Leading, Shard, Sharded, Standby, Sync};
        matches!(stage, Sync | Backoff | Drop | Done | Standby | Leading | Sharded | Shard)
    }

    fn record(&self, Step { stage, source, key, detail, .. }: Step) {
        let (seen, sync) = (&mut *self.0.lock(), (source, key));
        match stage {
            Stage::Sync => {
                seen.begun.insert(sync.clone());
                seen.hopeful.insert(sync);
            }
            Stage::Backoff | Stage::Drop => {
                // That of a backoff begins with the number of the retry and its delay.
                let error = if stage == Stage::Drop { &detail } else { detail.split_once(": ").unwrap_or_default().1 };
                // A queue without a name tells neither of a sync's start nor of its success.
                if seen.hopeful.remove(&sync) {
                    seen.failing.insert(sync, error.to_owned());
                }
            }
            Stage::Done if seen.hopeful.remove(&sync) => _ = seen.failing.remove(&sync),
            Stage::Standby | Stage::Leading => seen.waits_to_lead = stage == Stage::Standby,
            Stage::Sharded => seen.shard_count = detail.parse().unwrap_or_default(),
            Stage::Shard if detail == Hold::Held.word() => _ = seen.held_shards.insert(sync.1),
            Stage::Shard => _ = seen.held_shards.remove(&sync.1),
            _ => {}
        }
    }
}
