//! The keys that one controller may not work on now, and when it may.
//!
//! Every replica hears of every change. It sets the keys of other replicas' shards aside, so that it knows what to do
//! if one of those shards becomes its own.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::holdings::{Admission, Holdings};
use crate::{
    runtime::tasks::Tasks,
    telemetry::trace::Hold,
    workqueue::{Key, WorkQueue},
};

/// Shards often come several at a time. After this pause, one snapshot serves them all.
const GATHERING: Duration = Duration::from_millis(100);

pub struct WaitingRoom<K> {
    pub(super) holdings: Arc<Holdings>,
    pub(super) queue: WorkQueue<K>,
    state: Mutex<Parked<K>>,
}

struct Parked<K> {
    /// The controller's caches have had a snapshot since each tenure up to this one began.
    fresh_up_to: u64,
    /// For each shard, its keys and the ticket with which each last came.
    keys: Vec<HashMap<K, u64>>,
    last_ticket: u64,
}

impl<K: Key> WaitingRoom<K> {
    /// Opens one for a controller whose caches `refresh` brings up to date for a tenure,
    /// and that queues each object once in every `resync`.
    pub fn open(
        holdings: Arc<Holdings>,
        queue: WorkQueue<K>,
        refresh: impl Fn(u64) -> BoxFuture<'static, ()> + Send + Sync + 'static,
        resync: Duration,
        tasks: &Tasks,
    ) -> Arc<Self> {
        holdings.is_warm.set(true);
        let keys = (0..holdings.count.get()).map(|_| HashMap::default()).collect();
        let room =
            Arc::new(Self { holdings, queue, state: Mutex::new(Parked { fresh_up_to: 0, keys, last_ticket: 0 }) });
        let (refreshing, reopening, sweeping) = (room.clone(), room.clone(), room.clone());
        tasks.spawn("shard snapshots", async move { refreshing.refresh_for_new_shards(refresh).await });
        tasks.spawn("shard keys", async move { reopening.follow_the_holdings().await });
        if !resync.is_zero() {
            tasks.spawn("shard sweeper", async move { sweeping.forget_keys_that_are_gone(resync).await });
        }
        room
    }

    /// Lets the sync of `key` start, or sets the key aside.
    pub(super) fn admit(&self, shard: u8, key: &K) -> Option<Admission> {
        let state = &mut *self.state.lock();
        let admission = self.holdings.admit(shard, state.fresh_up_to);
        if admission.is_none() {
            state.last_ticket += 1;
            state.keys[usize::from(shard)].insert(key.clone(), state.last_ticket);
        }
        admission
    }

    /// The watches may lag behind the last writes of a shard's previous holder.
    async fn refresh_for_new_shards<Never>(&self, refresh: impl Fn(u64) -> BoxFuture<'static, ()>) -> Never {
        loop {
            let fresh_up_to = self.state.lock().fresh_up_to;
            self.holdings.tenures.wait_until(|tenures| tenures.latest > fresh_up_to).await;
            sleep(GATHERING).await;
            let latest = self.holdings.tenures.read(|tenures| tenures.latest);
            refresh(latest).await;
            self.state.lock().fresh_up_to = latest;
            self.queue_the_keys_of_open_shards();
        }
    }

    /// A shard opens again when a hand-over is called off.
    async fn follow_the_holdings<Never>(&self) -> Never {
        let mut seen = 0;
        loop {
            seen = self.holdings.tenures.wait_for(|tenures| Some(tenures.changes).filter(|&now| now > seen)).await;
            self.queue_the_keys_of_open_shards();
        }
    }

    fn queue_the_keys_of_open_shards(&self) {
        let mut due = Vec::new();
        let mut state = self.state.lock();
        let fresh_up_to = state.fresh_up_to;
        for (keys, shard) in state.keys.iter_mut().zip(0..=u8::MAX) {
            if self.holdings.is_open(shard, fresh_up_to) {
                due.extend(std::mem::take(keys));
            }
        }
        drop(state);
        // The latest first: that is where the previous holder is most likely to have left work.
        due.sort_by_key(|&(_, ticket)| std::cmp::Reverse(ticket));
        due.into_iter().for_each(|(key, _)| self.queue.add_background(key));
    }

    /// The key of a deleted object would otherwise stay for good. That of any other comes again with each resync.
    async fn forget_keys_that_are_gone<Never>(&self, resync: Duration) -> Never {
        loop {
            let last_ticket = self.state.lock().last_ticket;
            sleep(resync.saturating_mul(3).max(Duration::from_secs(600))).await;
            for (keys, shard) in self.state.lock().keys.iter_mut().zip(0..=u8::MAX) {
                // Nobody else will sync those of a shard that is ours.
                if self.holdings.hold_on(shard) == Hold::Gone {
                    keys.retain(|_, ticket| *ticket > last_ticket);
                }
            }
        }
    }
}
