//! The one worker loop. Mirrors `processNextWorkItem` and `handleErr`, which every Go controller writes for itself.

use std::sync::Arc;

use tracing::Instrument;

use super::{Controller, SyncError, WorkerObserver, error::Severity};
use crate::{
    runtime::tasks::{Tasks, catch_panic, unless_cancelled},
    workqueue::{RateLimitingQueue, WorkItem},
};

/// What the workers of one queue share.
pub struct Workers<C: Controller> {
    pub controller: C,
    pub queue: RateLimitingQueue<C::Key>,
    /// The group that the workers belong to. It tells them to stop, and they tell it of a fatal error.
    pub tasks: Tasks,
    pub observer: Arc<dyn WorkerObserver<C::Key>>,
}

impl<C: Controller> Workers<C> {
    /// One worker. client-go's `runWorker`.
    pub async fn run(&self) {
        while self.process_next_work_item().await {}
    }

    /// False when it is time to stop. Keys that still wait then are left: the next start lists everything anyway.
    async fn process_next_work_item(&self) -> bool {
        let next = unless_cancelled(self.tasks.stopping(), self.queue.get()).await;
        let Some(item) = next.flatten() else { return false };
        self.process(item).await;
        true
    }

    pub async fn process(&self, item: WorkItem<C::Key>) {
        let key = item.key();
        let work = async {
            let result = match catch_panic(async { self.controller.sync(key).await }).await {
                Ok(result) => result,
                Err(panic) => Err(SyncError::from(panic)),
            };
            self.handle_err(key, result);
        };
        // The span puts the key into every line that is logged meanwhile.
        work.instrument(tracing::error_span!("sync", %key)).await;
        // client-go's `Done`. Only now may another worker have the key.
        drop(item);
    }

    fn handle_err(&self, key: &C::Key, result: Result<(), SyncError>) {
        let Err(error) = result else {
            // Otherwise its next failure, perhaps days from now, would start from a long delay.
            self.queue.forget(key);
            self.observer.succeeded(key);
            return;
        };
        match error.severity {
            Severity::Transient if self.queue.num_requeues(key) < C::MAX_RETRIES => {
                let delay = self.queue.add_rate_limited(key.clone());
                self.observer.retrying(key, &error, self.queue.num_requeues(key), delay);
            }
            // Out of retries, or not worth any. The key's next event or resync brings it back.
            Severity::Transient | Severity::Permanent => {
                self.queue.forget(key);
                self.observer.dropped(key, &error);
            }
            Severity::Fatal => {
                self.observer.fatal(key, &error);
                self.tasks.fail(self.queue.name().to_owned(), error.into_cause());
                self.tasks.stopping().cancel();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use parking_lot::Mutex;
    use tokio::time::{Instant, timeout};

    use super::*;
    use crate::workqueue::Exponential;

    struct AlwaysFails(Mutex<Vec<Instant>>);

    impl Controller for AlwaysFails {
        type Key = &'static str;
        const MAX_RETRIES: u32 = 3;

        async fn sync(&self, _: &&'static str) -> Result<(), SyncError> {
            self.0.lock().push(Instant::now());
            Err("no".into())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_loop_needs_no_manager_and_no_observer_to_retry_and_give_up() {
        let queue = RateLimitingQueue::new(Exponential::new(Duration::from_secs(1), Duration::MAX));
        let worker =
            Workers { controller: AlwaysFails(Mutex::default()), queue, tasks: Tasks::new(), observer: Arc::new(()) };
        let start = Instant::now();
        worker.queue.add("a");
        assert!(timeout(Duration::from_secs(3600), worker.run()).await.is_err());
        assert_eq!(Vec::from_iter(worker.controller.0.lock().iter().map(|&at| (at - start).as_secs())), [0, 1, 3, 7]);
        assert_eq!(worker.queue.num_requeues(&"a"), 0);
    }
}
