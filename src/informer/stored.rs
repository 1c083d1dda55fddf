//! One object, as the store holds it. Read `Stored<K>` as `Arc<K>`: in the plain case it is exactly that.

use std::{any::Any, sync::Arc};

use super::Event;
use crate::{Identity, Object};

/// A shared pointer to an object. The indirection lets something else stand in for it, such as a compressed copy.
pub type Stored<K> = Arc<dyn StoredObject<K>>;

/// An event whose objects are still as the store holds them.
pub type StoredEvent<K> = Event<dyn StoredObject<K>>;

/// Gives the values under which an index files an object. client-go's `IndexFunc`.
pub type IndexFn<K> = Arc<dyn Fn(&K) -> Vec<String> + Send + Sync>;

pub trait StoredObject<K>: Any + Send + Sync {
    fn identity(&self) -> Identity<'_>;

    /// The object itself, for a reader or a handler.
    fn object(self: Arc<Self>) -> Arc<K>;

    /// What `function`, that of the index at `position`, gives for the object.
    fn index_values(&self, position: usize, function: &IndexFn<K>) -> Vec<String>;
}

/// The plain case: an object stands for itself.
impl<K: Object> StoredObject<K> for K {
    fn identity(&self) -> Identity<'_> {
        Object::identity(self)
    }

    fn object(self: Arc<Self>) -> Arc<K> {
        self
    }

    fn index_values(&self, _: usize, function: &IndexFn<K>) -> Vec<String> {
        function(self)
    }
}
