//! How something outside follows an informer.
//!
//! The informer tells its observer what happens and never asks it anything, so a reader can skip every call to one.

use super::{Delta, Event, StoredEvent};
use crate::client::{Error, Undecodable};

/// Is told of each step of each change. Some calls come under the store's lock, so it must not call the informer.
pub trait InformerObserver<K>: Send + Sync {
    /// A list is complete. `method` is `list` or `stream`.
    fn listed(&self, _method: &str, _objects: usize, _resource_version: &str) {}

    /// A watch is open.
    fn watching(&self) {}

    /// The watch brought this delta.
    fn received(&self, _delta: &Delta<K>) {}

    /// A list or a watch failed.
    fn failed(&self, _error: &Error) {}

    /// The server has forgotten the version of the watch, so a new list follows.
    fn fell_behind(&self, _error: &Error) {}

    /// No request has failed, but the reflector is not getting anywhere either.
    fn stalled(&self, _problem: &str) {}

    /// An object does not fit `K`.
    fn undecodable(&self, _error: &Undecodable) {}

    /// A watch sent something that does not belong to the collection.
    fn skipped(&self, _error: &Undecodable) {}

    /// A delta left the FIFO.
    fn popped(&self, _delta: &Delta<K>) {}

    /// The store has changed in this way.
    fn stored(&self, _event: &StoredEvent<K>) {}

    /// A listener is being reminded of every object.
    fn resyncing(&self) {}

    /// A handler is about to be called.
    fn handling(&self, _event: &Event<K>) {}
}

/// Nobody is watching.
impl<K> InformerObserver<K> for () {}
