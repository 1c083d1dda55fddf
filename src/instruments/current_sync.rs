//! Ties the requests that a task makes to the sync that it is running.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    client::{Resource, WriteListener, Written},
    telemetry::trace::{Stage, Tracer},
};

tokio::task_local! {
    /// Set while a worker is inside `sync`.
    pub static CURRENT_SYNC: Arc<CurrentSync>;
}

#[derive(Debug, Default)]
pub struct CurrentSync {
    /// The queue and the key. Left empty unless the process is traced.
    pub name: (String, String),
    /// The resourceVersions that its writes produced, in whichever cluster. Only two servers in memory are likely to
    /// count in step, and so to give a false warning of a hot loop.
    pub written: Mutex<Vec<u64>>,
}

/// The queue and key of the sync that this task is running, if any.
pub fn current_sync() -> Option<(String, String)> {
    CURRENT_SYNC.try_with(|sync| sync.name.clone()).ok()
}

/// Says in the trace that a sync was dropped before its end. Forget it once the sync has ended.
pub struct NoteIfCutOff<'a>(pub &'a CurrentSync, pub &'a Tracer);

impl Drop for NoteIfCutOff<'_> {
    fn drop(&mut self) {
        let Self(CurrentSync { name: (queue, key), .. }, tracer) = *self;
        tracer.step(Stage::Note, queue, key, format_args!("cut off: the sync of {key} in {queue} did not finish"));
    }
}

/// Fills in [`CurrentSync::written`].
pub struct NoteWrites;

impl WriteListener for NoteWrites {
    fn written(&self, _: &Resource, write: &Written) {
        if let Written::Object { version, .. } = write {
            _ = CURRENT_SYNC.try_with(|sync| sync.written.lock().push(*version));
        }
    }
}
