//! Hooks through which a recording watches the machinery, and a replay drives it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::signal::Signal;

/// The stations that a change passes on its way from the wire to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The reflector read a watch event or finished a list.
    Frame,
    /// A delta left the FIFO.
    Fifo,
    /// An object was put into the store.
    Stored,
    /// An object was taken out of the store.
    Removed,
    /// A handler was called.
    Handler,
    /// A key joined the ready list.
    Queued,
    /// A key was added while it was dirty already.
    Merged,
    /// A key was added while a worker had it.
    Held,
    /// A key was set to be added later.
    Delayed,
    /// A delayed key's time came.
    Due,
    /// A worker took a key.
    Sync,
    /// A request that changes something was made.
    Write,
    /// A sync failed, and its key will be retried.
    Backoff,
    /// A sync failed, and its key was given up.
    Drop,
    /// A worker let go of a key.
    Done,
    /// A controller said something about what it did.
    Note,
    /// The manager is not the leader.
    Standby,
    /// The manager became the leader.
    Leading,
    /// The manager began to stop.
    Stopped(Ending),
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// It was asked to stop, and had no work left.
    AtRest,
    /// It was asked to stop in the middle of its work.
    Busy,
    /// It lost the lease.
    Deposed,
    /// A controller or an informer stopped it.
    Failed,
}

/// One thing that happened.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Step {
    pub stage: Stage,
    /// The informer or queue.
    pub source: String,
    pub key: String,
    pub detail: String,
}

/// Is told of each step as it happens, sometimes under a lock: it must not call back.
pub trait Observer: Send + Sync {
    fn wants(&self, stage: Stage) -> bool;
    fn observe(&self, step: Step);
}

/// Stands in for the workers and the election during a replay, so that things happen in the recorded order.
pub trait Schedule: Send + Sync {
    /// Takes over from the workers of `queue`. False if the recording has no order of syncs to keep.
    fn drive(&self, queue: &str, workers: Weak<dyn Workers>) -> bool;

    /// Whether the recorded process led; `None` until that was known.
    fn leading(&self) -> &Signal<Option<bool>>;
}

/// A controller's workers, as a [`Schedule`] drives them.
pub trait Workers: Send + Sync {
    /// Starts a sync of `key`. False if it is not waiting for one.
    fn start(&self, key: &str) -> bool;

    /// The keys that wait because of an event rather than a timer, if a worker is free to take them.
    fn neglected(&self) -> Vec<String>;
}

tokio::task_local! {
    /// Set while a worker is inside `sync`.
    pub static CURRENT_SYNC: Arc<CurrentSync>;
}

/// Ties the requests that a task makes to the sync that it is running.
#[derive(Debug, Default)]
pub struct CurrentSync {
    /// The queue and the key. Left empty unless there is an [`Observer`].
    pub name: (String, String),
    /// The resourceVersions that its writes produced.
    pub written: Mutex<Vec<u64>>,
}

/// The queue and key of the sync that this task is running, if any.
pub fn current_sync() -> Option<(String, String)> {
    CURRENT_SYNC.try_with(|sync| sync.name.clone()).ok()
}
