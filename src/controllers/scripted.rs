//! Workers that a replay tells which key to take next. Each sync still goes through [`Worker::process`].

use std::{collections::BTreeMap, sync::Arc};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Controller, worker::Worker};
use crate::{support::trace::Workers, workqueue::Trigger};

pub(super) struct Scripted<C: Controller> {
    worker: Arc<Worker<C>>,
    count: usize,
    /// Keys whose last sync stood for several adds. In the recorded run, a worker may have taken the key between two
    /// of them, and so have synced it once more.
    merged: Mutex<BTreeMap<String, C::Key>>,
}

impl<C: Controller> Scripted<C> {
    pub fn new(worker: Arc<Worker<C>>, count: usize) -> Arc<Self> {
        Arc::new(Self { worker, count, merged: Mutex::default() })
    }
}

impl<C: Controller> Workers for Scripted<C> {
    fn start(&self, name: &str) -> bool {
        let (queue, mut merged) = (&self.worker.queue, self.merged.lock());
        let take = || queue.take(|key| key.to_string() == name);
        let spare = merged.remove(name);
        let again = || {
            queue.add_because(spare?, Trigger::Resync.into());
            take()
        };
        let Some(item) = take().or_else(again) else { return false };
        if item.causes().is_some_and(|causes| causes.count > 1) {
            merged.insert(name.to_owned(), item.key().clone());
        }
        let worker = self.worker.clone();
        self.worker.tasks.spawn_graceful(queue.name(), async move { worker.process(item).await }.map(Ok));
        true
    }

    fn neglected(&self) -> Vec<String> {
        let queue = &self.worker.queue;
        let keys = if queue.processing() < self.count { queue.ready_by_event() } else { Vec::new() };
        keys.iter().map(ToString::to_string).collect()
    }
}
