//! The shards that this process holds, and the syncs that run in each. In a replay, the recording fills this in.

use std::{collections::BTreeMap, num::NonZeroU8, sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    client::Fence,
    runtime::signal::Signal,
    telemetry::trace::{Hold, Stage, Tracer},
};

pub struct Holdings {
    pub count: NonZeroU8,
    pub tenures: Signal<Tenures>,
    /// Whether a sharded controller has filled its caches. Until then, a shard would only lie idle here.
    pub is_warm: Signal<bool>,
    tracer: Tracer,
}

#[derive(Default)]
pub struct Tenures {
    by_shard: BTreeMap<u8, (Hold, Arc<Tenure>)>,
    /// The number of the latest tenure.
    pub latest: u64,
    pub changes: u64,
}

/// One shard, from when this process takes it until it lets go.
pub struct Tenure {
    /// Counts up through all shards.
    number: u64,
    pub fence: Fence,
    pub ended: CancellationToken,
    /// When each running sync began.
    running: Signal<Vec<Instant>>,
}

/// A running sync. Its shard is not handed over until this is dropped.
pub struct Admission {
    pub tenure: Arc<Tenure>,
    began: Instant,
}

impl Holdings {
    pub fn new(count: NonZeroU8, tracer: Tracer) -> Arc<Self> {
        Arc::new(Self { count, tenures: Signal::default(), is_warm: Signal::default(), tracer })
    }

    /// Begins a tenure, whose writes will be behind `fence`.
    pub fn take(&self, shard: u8, fence: Fence) {
        self.change(shard, Hold::Held, |tenures| {
            tenures.latest += 1;
            let (number, ended, running) = (tenures.latest, CancellationToken::new(), Signal::default());
            tenures.by_shard.insert(shard, (Hold::Held, Arc::new(Tenure { number, fence, ended, running })));
        });
    }

    /// Changes the hold on a shard that has been taken.
    pub fn set(&self, shard: u8, hold: Hold) {
        if self.hold_on(shard) == hold || self.hold_on(shard) == Hold::Gone {
            return;
        }
        self.change(shard, hold, |tenures| match tenures.by_shard.remove(&shard) {
            Some((_, tenure)) if hold == Hold::Gone => tenure.ended.cancel(),
            Some((_, tenure)) => _ = tenures.by_shard.insert(shard, (hold, tenure)),
            None => {}
        });
    }

    fn change(&self, shard: u8, hold: Hold, apply: impl FnOnce(&mut Tenures)) {
        self.tracer.step(Stage::Shard, "", shard, hold.word());
        self.tenures.update(|tenures| {
            tenures.changes += 1;
            apply(tenures);
        });
    }

    pub fn hold_on(&self, shard: u8) -> Hold {
        self.tenures.read(|tenures| tenures.by_shard.get(&shard).map_or(Hold::Gone, |(hold, _)| *hold))
    }

    pub fn tenure(&self, shard: u8) -> Option<Arc<Tenure>> {
        self.tenures.read(|tenures| Some(tenures.by_shard.get(&shard)?.1.clone()))
    }

    /// Whether a sync may start in `shard`, on caches that are fresh for the tenures up to `fresh_up_to`.
    pub fn is_open(&self, shard: u8, fresh_up_to: u64) -> bool {
        self.tenures.read(|tenures| tenures.open(shard, fresh_up_to).is_some())
    }

    /// Lets a sync start, if its shard [is open](Self::is_open).
    pub fn admit(&self, shard: u8, fresh_up_to: u64) -> Option<Admission> {
        // Under the lock, so that a shard which is closing gets no more syncs.
        self.tenures.read(|tenures| {
            let (tenure, began) = (tenures.open(shard, fresh_up_to)?.clone(), Instant::now());
            tenure.running.update(|running| running.push(began));
            Some(Admission { tenure, began })
        })
    }
}

impl Tenures {
    fn open(&self, shard: u8, fresh_up_to: u64) -> Option<&Arc<Tenure>> {
        let (hold, tenure) = self.by_shard.get(&shard)?;
        (*hold == Hold::Held && tenure.number <= fresh_up_to).then_some(tenure)
    }
}

impl Tenure {
    pub fn age_of_oldest_sync(&self) -> Duration {
        self.running.read(|running| running.first().map(Instant::elapsed).unwrap_or_default())
    }

    pub async fn no_sync_runs(&self) {
        self.running.wait_until(Vec::is_empty).await;
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.tenure.running.update(|running| {
            if let Some(place) = running.iter().position(|began| *began == self.began) {
                running.remove(place);
            }
        });
    }
}
