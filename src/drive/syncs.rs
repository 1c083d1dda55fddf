//! The syncs since the controllers were last at rest. One that does not write would otherwise leave no trace.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::telemetry::trace::{Stage, Step, TraceSink};

type QueueAndKey = (String, String);

#[derive(Default)]
pub(super) struct Syncs {
    begun: Mutex<BTreeSet<QueueAndKey>>,
    /// Those whose latest try failed, with the error.
    failing: Mutex<BTreeMap<QueueAndKey, String>>,
    /// A standby runs none.
    is_standby: Mutex<bool>,
}

impl Syncs {
    pub fn count_keys(&self) -> u64 {
        self.begun.lock().len() as u64
    }

    pub fn is_standby(&self) -> bool {
        *self.is_standby.lock()
    }

    /// Also begins the count again.
    pub fn take_failing(&self) -> BTreeMap<QueueAndKey, String> {
        self.begun.lock().clear();
        std::mem::take(&mut self.failing.lock())
    }
}

impl TraceSink for Syncs {
    fn wants(&self, stage: Stage) -> bool {
        matches!(stage, Stage::Sync | Stage::Backoff | Stage::Drop | Stage::Standby | Stage::Leading)
    }

    fn record(&self, Step { stage, source, key, detail, .. }: Step) {
        if matches!(stage, Stage::Standby | Stage::Leading) {
            *self.is_standby.lock() = stage == Stage::Standby;
            return;
        }
        self.begun.lock().insert((source.clone(), key.clone()));
        let mut failing = self.failing.lock();
        match stage {
            // It begins with the number of the retry and its delay.
            Stage::Backoff => failing.insert((source, key), detail.split_once(": ").unwrap_or_default().1.to_owned()),
            Stage::Drop => failing.insert((source, key), detail),
            _ => failing.remove(&(source, key)),
        };
    }
}
