//! The keys whose latest sync failed. A sync that fails before it writes would otherwise leave no trace in a story.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::telemetry::trace::{Stage, Step, TraceSink};

/// For each queue and key, the error.
#[derive(Default)]
pub(super) struct FailingKeys(Mutex<BTreeMap<(String, String), String>>);

impl FailingKeys {
    pub fn take(&self) -> BTreeMap<(String, String), String> {
        std::mem::take(&mut self.0.lock())
    }
}

impl TraceSink for FailingKeys {
    fn wants(&self, stage: Stage) -> bool {
        matches!(stage, Stage::Sync | Stage::Backoff | Stage::Drop)
    }

    fn record(&self, Step { stage, source, key, detail, .. }: Step) {
        let mut failing = self.0.lock();
        match stage {
            // It begins with the number of the retry and its delay.
            Stage::Backoff => failing.insert((source, key), detail.split_once(": ").unwrap_or_default().1.to_owned()),
            Stage::Drop => failing.insert((source, key), detail),
            _ => failing.remove(&(source, key)),
        };
    }
}
