//! What a queue can hold. In Go, any `comparable` type.

use std::hash::Hash;

/// What a queue can hold. Every type with these traits is one.
pub trait Key: Clone + Eq + Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Key for K {}
