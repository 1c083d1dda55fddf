//! Keeps a controller from taking an object that does not decode for one that is gone.
//!
//! A lister can only answer with decoded objects, and a sync that misses an owner will delete what that owner has. So
//! a read whose answer may lack such an object vetoes the writes of its task. If that task is a sync, it is also ended
//! at its next `.await`, and its key is queued again when the object changes.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use dashmap::DashMap;
use tokio_util::sync::CancellationToken;

use crate::{
    client::Veto,
    control_loop::{Controller, SyncError},
    informer::CacheRead,
    runtime::tasks::{Tasks, catch_panic},
    workqueue::RateLimitingQueue,
};

/// A sync that makes a cache of its own takes a whole list each time, and nothing tells it when the object changes.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// For [`Lister::after_read`](crate::informer::Lister::after_read).
pub fn veto_if_misled(read: &CacheRead) {
    Veto::lift(|Veto { cache, missed, .. }| {
        *cache == read.cache && missed.iter().all(|(key, metadata)| (read.covers)(key, metadata))
    });
    if let [Some((_, object)), _] = read.missed {
        Veto::raise(|| Veto {
            reason: format!("it read a cache that lacks an object: {}", object.error),
            cache: read.cache,
            missed: read
                .missed
                .into_iter()
                .flatten()
                .map(|(key, it)| (key.clone(), it.error.metadata.clone()))
                .collect(),
            outdated: object.changed.clone(),
            abandoned: object.abandoned.clone(),
        });
    }
}

/// Wraps a controller, and ends each of its syncs that is vetoed.
pub struct UndecodableGuard<C: Controller> {
    controller: C,
    queue: RateLimitingQueue<C::Key>,
    tasks: Tasks,
    /// The keys that will be queued again when an object that stopped them changes, each with those objects' tokens.
    waiting: Arc<DashMap<C::Key, Vec<CancellationToken>>>,
}

impl<C: Controller> UndecodableGuard<C> {
    pub fn around(controller: C, queue: RateLimitingQueue<C::Key>, tasks: Tasks) -> Self {
        Self { controller, queue, tasks, waiting: Arc::default() }
    }

    fn requeue_when_outdated(&self, key: C::Key, veto: Veto) {
        let mut tokens = self.waiting.entry(key.clone()).or_default();
        if tokens.contains(&veto.outdated) {
            return;
        }
        tokens.push(veto.outdated.clone());
        drop(tokens);
        let (queue, waiting) = (self.queue.clone(), self.waiting.clone());
        self.tasks.spawn(self.queue.name(), async move {
            veto.outdated.cancelled().await;
            waiting.remove_if_mut(&key, |_, tokens| {
                tokens.retain(|token| *token != veto.outdated);
                tokens.is_empty()
            });
            if veto.abandoned.is_cancelled() {
                queue.add_after(key, LOOK_AGAIN_AFTER);
            } else {
                queue.add(key);
            }
            Ok(())
        });
    }
}

impl<C: Controller> Controller for UndecodableGuard<C> {
    type Key = C::Key;
    const MAX_RETRIES: u32 = C::MAX_RETRIES;

    async fn sync(&self, key: &C::Key) -> Result<(), SyncError> {
        // On the heap, since each layer around a large future copies it on the stack.
        let sync = Box::pin(async { self.controller.sync(key).await });
        // A sync may panic because it did not find the object, and must then run again like any other.
        let mut sync = pin!(async { catch_panic(sync).await.unwrap_or_else(|panic| Err(SyncError::from(panic))) });
        let until_vetoed = poll_fn(|context| {
            let step = sync.as_mut().poll(context);
            Veto::current().map_or(step.map(Ok), |veto| Poll::Ready(Err(veto)))
        });
        Veto::final_scope(self.tasks.stopping(), until_vetoed).await.unwrap_or_else(|veto| {
            let error = SyncError::permanent(format!("stopped, because {}", veto.reason));
            self.requeue_when_outdated(key.clone(), veto);
            Err(error)
        })
    }
}
