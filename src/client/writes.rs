//! Tells caches about this process's own writes, so that they need not wait for the watch to echo them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Resource, wire::Raw};
use crate::ObjectKey;

/// What a successful write left behind.
pub(crate) enum Written {
    /// The object now looks like this.
    Object { key: ObjectKey, version: u64, raw: Raw },
    /// The object with this UID is gone.
    Gone { key: ObjectKey, uid: String },
}

pub(crate) trait WriteListener: Send + Sync {
    fn written(&self, resource: &Resource, write: &Written);
}

#[derive(Default)]
pub(super) struct WriteListeners(Mutex<Vec<Weak<dyn WriteListener>>>);

impl WriteListeners {
    pub fn add(&self, listener: Weak<dyn WriteListener>) {
        let mut listeners = self.0.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    pub fn notify(&self, resource: &Resource, write: &Written) {
        let listeners: Vec<Arc<_>> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        for listener in listeners {
            listener.written(resource, write);
        }
    }
}
