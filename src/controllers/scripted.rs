//! Workers that a replay tells which key to take next. Each sync still goes through [`Worker::process`].

use std::{collections::BTreeMap, sync::Arc};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Controller, worker::Worker};
use crate::{support::trace::Workers, workqueue::Trigger};

pub(super) struct Scripted<C: Controller> {
    worker: Arc<Worker<C>>,
    count: usize,
    /// How many adds of each key were merged away. In the recorded run, a worker may have taken the key between any
    /// two of them, and so have synced it that much more often.
    merged: Mutex<BTreeMap<String, (C::Key, usize)>>,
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
        let again = || {
            let (key, left) = merged.get_mut(name).filter(|(_, left)| *left > 0)?;
            *left -= 1;
            queue.add_because(key.clone(), Trigger::Resync.into());
            take()
        };
        let Some(item) = take().or_else(again) else { return false };
        if let Some(causes) = item.causes().filter(|causes| causes.count > 1) {
            merged.entry(name.to_owned()).or_insert((item.key().clone(), 0)).1 += causes.count - 1;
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
