//! Workers that take keys in the recorded order. Each sync still goes through the ordinary worker.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    instruments::{Cause, History, Trigger},
    manager::{AnyKey, AnyWorker},
    runtime::tasks::Tasks,
    workqueue::{Hint, Order},
};

/// The workers of one queue. They start a sync only when they are told which.
pub(super) struct RecordedWorkers {
    worker: Arc<dyn AnyWorker>,
    count: usize,
    tasks: Tasks,
    order: RecordedOrder,
    sync_ended: Arc<Notify>,
    /// How many adds of each key were merged away. In the recorded run, a worker may have taken the key between any
    /// two of them, and so have synced it that much more often.
    merged: Mutex<BTreeMap<String, (AnyKey, usize)>>,
}

/// An order that hands out a key only once it has been called by its name. Clones are the same order.
#[derive(Clone, Default)]
struct RecordedOrder(Arc<Mutex<ReadyKeys>>);

#[derive(Default)]
struct ReadyKeys {
    /// Two keys of a user's type may have the same name.
    by_name: BTreeMap<String, VecDeque<AnyKey>>,
    known: BTreeMap<String, AnyKey>,
    called: Option<String>,
}

impl RecordedWorkers {
    pub fn new(worker: Arc<dyn AnyWorker>, count: usize, tasks: Tasks) -> Self {
        let order = RecordedOrder::default();
        worker.set_order(Box::new(order.clone()));
        Self { worker, count, tasks, order, sync_ended: Arc::default(), merged: Mutex::default() }
    }

    /// Starts a sync of the key of this name. False if it is not waiting for one.
    pub fn start(&self, name: &str) -> bool {
        if self.order.find(name).is_none() {
            self.add_again_if_merged(name);
        }
        let Some(key) = self.order.find(name) else { return false };
        let (_, adds) = self.causes_of(&key);
        if adds > 1 {
            self.merged.lock().entry(name.to_owned()).or_insert((key, 0)).1 += adds - 1;
        }
        self.order.call(name);
        let Some(sync) = self.worker.clone().process_ready_item() else { return false };
        let sync_ended = self.sync_ended.clone();
        self.tasks.spawn_graceful(self.worker.queue_name(), sync.map(move |()| sync_ended.notify_one()).map(Ok));
        true
    }

    /// Completes once the queue is shut down, and has no key left.
    pub async fn worked_off(&self) {
        // No key is ever handed out unasked, so this waits for the shutdown alone.
        self.worker.clone().wait_for_item().await;
        while self.order.len() > 0 || self.worker.processing() > 0 {
            self.sync_ended.notified().await;
        }
    }

    /// The keys that wait because of an event rather than a timer, if a worker is free to take them.
    pub fn neglected(&self) -> Vec<String> {
        if self.worker.processing() >= self.count {
            return Vec::new();
        }
        let is_by_event = |key: &AnyKey| {
            let (are_all_timed, _) = self.causes_of(key);
            !are_all_timed
        };
        self.order.all().into_iter().filter(is_by_event).map(|key| key.name).collect()
    }

    /// Like [`start`](Self::start), but any key will do that has ever been ready.
    pub fn start_anyway(&self, name: &str) -> bool {
        let known = self.order.0.lock().known.get(name).cloned();
        if let Some(key) = known.filter(|_| self.order.find(name).is_none()) {
            self.worker.add(&key, &Cause::from(Trigger::Timer));
        }
        self.start(name)
    }

    fn add_again_if_merged(&self, name: &str) {
        if let Some((key, left)) = self.merged.lock().get_mut(name)
            && *left > 0
        {
            *left -= 1;
            self.worker.add(key, &Cause::from(Trigger::Resync));
        }
    }

    /// Whether only resyncs and timers made `key` dirty, and how many adds have merged into it.
    fn causes_of(&self, key: &AnyKey) -> (bool, usize) {
        let mut found = (false, 1);
        self.worker.look_at_memo(key, &mut |memo| {
            if let Some(History { causes, .. }) = History::of(memo) {
                found = (causes.are_all_timed, causes.count);
            }
        });
        found
    }
}

impl RecordedOrder {
    fn call(&self, name: &str) {
        self.0.lock().called = Some(name.to_owned());
    }

    fn find(&self, name: &str) -> Option<AnyKey> {
        self.0.lock().by_name.get(name)?.front().cloned()
    }

    fn all(&self) -> Vec<AnyKey> {
        self.0.lock().by_name.values().flatten().cloned().collect()
    }
}

impl Order<AnyKey> for RecordedOrder {
    fn push(&mut self, key: AnyKey, _: Hint) {
        let mut ready = self.0.lock();
        ready.known.insert(key.name.clone(), key.clone());
        ready.by_name.entry(key.name.clone()).or_default().push_back(key);
    }

    fn pop(&mut self) -> Option<AnyKey> {
        let mut ready = self.0.lock();
        let name = ready.called.take()?;
        let namesakes = ready.by_name.get_mut(&name)?;
        let key = namesakes.pop_front();
        if namesakes.is_empty() {
            ready.by_name.remove(&name);
        }
        key
    }

    fn len(&self) -> usize {
        self.0.lock().by_name.values().map(VecDeque::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_handed_out_only_when_it_is_called_and_only_once() {
        let mut order = RecordedOrder::default();
        ["a", "b"].into_iter().for_each(|key| order.push(AnyKey::new(key), &()));
        let mut popped = vec![order.pop()];
        for name in ["b", "b", "c", "a"] {
            order.call(name);
            popped.push(order.pop());
        }
        let names = Vec::from_iter(popped.into_iter().map(|key| key.map_or("-".into(), |key| key.name)));
        assert_eq!((names.concat(), order.len()), ("-b--a".into(), 0));
    }
}
