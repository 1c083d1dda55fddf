//! Lets a sync run only while this process holds the shard of its key.

use std::{future::pending, sync::Arc};

use super::{names::shard_of, waiting::WaitingRoom};
use crate::{
    control_loop::{Controller, SyncError},
    instruments::Diagnosis,
    runtime::tasks::unless_cancelled,
};

tokio::task_local! {
    static CURRENT_SHARD: u8;
}

/// The shard of the sync that this task is running, if any.
#[cfg(feature = "testing")]
pub fn current_shard() -> Option<u8> {
    CURRENT_SHARD.try_get().ok()
}

/// Wraps a controller.
pub struct ShardGate<C: Controller> {
    pub controller: C,
    /// Gives the text that decides a key's shard.
    pub hashed_part: fn(&C::Key) -> String,
    /// `None` if there are no shards.
    pub room: Option<Arc<WaitingRoom<C::Key>>>,
    pub diagnosis: Arc<Diagnosis<C::Key>>,
}

impl<C: Controller> Controller for ShardGate<C> {
    type Key = C::Key;
    const MAX_RETRIES: u32 = C::MAX_RETRIES;

    async fn sync(&self, key: &C::Key) -> Result<(), SyncError> {
        let Some(room) = &self.room else { return self.controller.sync(key).await };
        let shard = shard_of(&(self.hashed_part)(key), room.holdings.count);
        let Some(admission) = room.admit(shard, key) else {
            tracing::debug!(shard, "set aside: this replica is not working on its shard");
            self.diagnosis.pass_over(key, "this replica is not working on its shard");
            return Ok(());
        };
        let (fence, ended) = (&admission.tenure.fence, &admission.tenure.ended);
        let sync = async {
            match fence.guard(fence.around_sync(self.controller.sync(key))).await {
                Some(outcome) if fence.is_open() => outcome,
                // The lease has run out, and its elector is about to notice.
                _ => pending().await,
            }
        };
        // Boxed, so that a process without shards does not carry room for it in every sync.
        unless_cancelled(ended, Box::pin(CURRENT_SHARD.scope(shard, sync))).await.unwrap_or_else(|| {
            tracing::info!(shard, "stopped a sync, because its shard is lost");
            self.diagnosis.pass_over(key, "its shard is lost");
            room.queue.add(key.clone());
            Ok(())
        })
    }
}
