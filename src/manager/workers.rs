//! How a controller's workers are run.
//!
//! A manager holds controllers of many key types, so it sees their workers through [`AnyWorker`], and their keys as
//! [`AnyKey`]s.

use std::{any::Any, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::Semaphore;

use crate::{
    assembly::InformerFactory,
    control_loop::{Controller, SyncError, Workers},
    runtime::{
        tasks::{Tasks, unless_cancelled},
        turns::own_turn,
    },
    workqueue::{Hint, Key, Memo, NO_HINT, Order},
};

/// Runs the workers of each of a manager's controllers.
pub trait RunWorkers: Send + Sync {
    /// Lets up to `count` syncs run at once, on `tasks`. Completes when the workers are to stop, or have stopped.
    fn run<'a>(
        &'a self,
        name: &'a str,
        worker: Arc<dyn AnyWorker>,
        count: usize,
        tasks: &'a Tasks,
    ) -> BoxFuture<'a, ()>;
}

/// The plain way: `count` tasks, each in the worker loop. client-go's `go wait.Until(c.runWorker, …)`.
pub struct TaskForEachWorker;

impl RunWorkers for TaskForEachWorker {
    fn run<'a>(
        &'a self,
        name: &'a str,
        worker: Arc<dyn AnyWorker>,
        count: usize,
        tasks: &'a Tasks,
    ) -> BoxFuture<'a, ()> {
        tracing::info!(queue = name, workers = count, "starting workers");
        for _ in 0..count {
            tasks.spawn_graceful(name, worker.clone().run().map(Ok));
        }
        tasks.join().boxed()
    }
}

/// For a process that runs in turns: the start of each sync has a turn of its own, and so its place in a recording.
pub struct TurnForEachSync;

impl RunWorkers for TurnForEachSync {
    fn run<'a>(
        &'a self,
        name: &'a str,
        worker: Arc<dyn AnyWorker>,
        count: usize,
        tasks: &'a Tasks,
    ) -> BoxFuture<'a, ()> {
        // The syncs of a queue without a name are not recorded.
        if worker.queue_name().is_empty() {
            return TaskForEachWorker.run(name, worker, count, tasks);
        }
        tracing::info!(queue = name, workers = count, "starting workers");
        let free_workers = Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        let hand_out_keys = async move {
            while let Ok(free_worker) = free_workers.clone().acquire_owned().await
                && let Some(sync) = own_turn(worker.clone().wait_for_item()).await
            {
                tasks.spawn_graceful(name, sync.map(|()| drop(free_worker)).map(Ok));
            }
        };
        unless_cancelled(tasks.stopping(), hand_out_keys).then(|_| tasks.join()).boxed()
    }
}

/// A controller whose informers live as long as it does. Those of a scope would otherwise end with its set-up.
pub struct KeepingInformers<C> {
    pub controller: C,
    pub _factory: Arc<InformerFactory>,
}

impl<C: Controller> Controller for KeepingInformers<C> {
    type Key = C::Key;
    const MAX_RETRIES: u32 = C::MAX_RETRIES;

    fn sync(&self, key: &C::Key) -> impl Future<Output = Result<(), SyncError>> + Send {
        self.controller.sync(key)
    }
}

/// [`Workers`] and their queue, whatever the controller's type.
pub trait AnyWorker: Send + Sync {
    /// The worker loop.
    fn run(self: Arc<Self>) -> BoxFuture<'static, ()>;

    /// Waits for a key, and gives the rest of one round of that loop. `None` once the queue is shut down.
    fn wait_for_item(self: Arc<Self>) -> BoxFuture<'static, Option<BoxFuture<'static, ()>>>;

    /// The same, if the queue hands out a key right now.
    fn process_ready_item(self: Arc<Self>) -> Option<BoxFuture<'static, ()>>;

    fn queue_name(&self) -> &str;

    /// Gives the queue another order, and moves the ready keys there.
    fn set_order(&self, order: Box<dyn Order<AnyKey>>);

    fn add(&self, key: &AnyKey, hint: Hint);

    /// Shows the memo of a dirty key.
    fn look_at_memo(&self, key: &AnyKey, look: &mut dyn FnMut(&Memo));

    /// How many keys workers have.
    fn processing(&self) -> usize;
}

/// A key of any type, with its name.
#[derive(Clone)]
pub struct AnyKey {
    pub name: String,
    key: Arc<dyn Any + Send + Sync>,
}

impl AnyKey {
    pub fn new<K: Key + ToString>(key: K) -> Self {
        Self { name: key.to_string(), key: Arc::new(key) }
    }

    fn typed<K: Key>(&self) -> &K {
        self.key.downcast_ref().expect("a key only goes back to the queue that it came from")
    }
}

impl<C: Controller> AnyWorker for Workers<C> {
    fn run(self: Arc<Self>) -> BoxFuture<'static, ()> {
        async move { Workers::run(&self).await }.boxed()
    }

    fn wait_for_item(self: Arc<Self>) -> BoxFuture<'static, Option<BoxFuture<'static, ()>>> {
        Box::pin(async move {
            let item = self.queue.get().await?;
            Some(async move { self.process(item).await }.boxed())
        })
    }

    fn process_ready_item(self: Arc<Self>) -> Option<BoxFuture<'static, ()>> {
        let item = self.queue.try_get()?;
        Some(async move { self.process(item).await }.boxed())
    }

    fn queue_name(&self) -> &str {
        self.queue.name()
    }

    fn set_order(&self, order: Box<dyn Order<AnyKey>>) {
        self.queue.0.with_state(|state| {
            let mut old = std::mem::replace(&mut state.order, Box::new(OfAnyKeys(order)));
            while let Some(key) = old.pop() {
                state.order.push(key, NO_HINT);
            }
        });
    }

    fn add(&self, key: &AnyKey, hint: Hint) {
        self.queue.add_with_hint(key.typed::<C::Key>().clone(), hint);
    }

    fn look_at_memo(&self, key: &AnyKey, look: &mut dyn FnMut(&Memo)) {
        self.queue.0.with_state(|state| state.dirty.get(key.typed::<C::Key>()).map(look));
    }

    fn processing(&self) -> usize {
        self.queue.0.with_state(|state| state.processing.len())
    }
}

/// Lets an order of [`AnyKey`]s serve a queue of any one type.
struct OfAnyKeys(Box<dyn Order<AnyKey>>);

impl<K: Key + ToString> Order<K> for OfAnyKeys {
    fn push(&mut self, key: K, hint: Hint) {
        self.0.push(AnyKey::new(key), hint);
    }

    fn pop(&mut self) -> Option<K> {
        self.0.pop().map(|key| key.typed::<K>().clone())
    }

    fn len(&self) -> usize {
        self.0.len()
    }
}
