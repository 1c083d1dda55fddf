//! The one worker loop. Mirrors `processNextWorkItem` and `handleErr`, which every Go controller writes for itself.

use std::sync::Arc;

use tracing::Instrument;

use super::{Controller, SyncError, diagnosis::Diagnosis, error::Severity};
use crate::{
    support::{
        tasks::{Tasks, catch_panic, unless},
        trace::CURRENT_SYNC,
    },
    workqueue::{RateLimitingQueue, WorkItem},
};

/// What the workers of one queue share.
pub(super) struct Worker<C: Controller> {
    pub controller: C,
    pub queue: RateLimitingQueue<C::Key>,
    pub tasks: Tasks,
    pub diagnosis: Arc<Diagnosis<C::Key>>,
}

impl<C: Controller> Worker<C> {
    pub async fn run(&self) {
        while self.process_next_work_item().await {}
    }

    /// False when it is time to stop. Keys that still wait then are left: the next start lists everything anyway.
    async fn process_next_work_item(&self) -> bool {
        let Some(Some(item)) = unless(self.tasks.stopping(), self.queue.get()).await else { return false };
        self.process(item).await;
        true
    }

    pub async fn process(&self, item: WorkItem<C::Key>) {
        let (key, current) = (item.key(), self.diagnosis.begin(&item));
        let work = async {
            let sync = CURRENT_SYNC.scope(current.clone(), async { self.controller.sync(key).await });
            let result = catch_panic(sync).await.unwrap_or_else(|panic| Err(panic.into()));
            self.diagnosis.check_for_hot_loop(&item, &current);
            self.handle_err(key, result);
        };
        work.instrument(tracing::error_span!("sync", %key)).await;
        // Only now may another worker have the key.
        drop(item);
    }

    fn handle_err(&self, key: &C::Key, result: Result<(), SyncError>) {
        let Err(error) = result else {
            // Otherwise its next failure, perhaps days from now, would start from a long delay.
            self.queue.forget(key);
            return self.diagnosis.succeeded(key);
        };
        match error.severity {
            Severity::Transient if self.queue.num_requeues(key) < C::MAX_RETRIES => {
                let delay = self.queue.add_rate_limited(key.clone());
                self.diagnosis.retrying(key, &error, self.queue.num_requeues(key), delay);
            }
            Severity::Transient | Severity::Permanent => {
                self.queue.forget(key);
                self.diagnosis.dropped(key, &error);
            }
            Severity::Fatal => {
                self.diagnosis.fatal(key, &error);
                self.tasks.fail(self.queue.name().to_owned(), error.to_string());
            }
        }
    }
}
