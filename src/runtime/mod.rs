//! Time, chance and tasks: the small parts that every layer uses. They know nothing of Kubernetes, or of any other
//! module of this crate.

pub mod backoff;
pub mod clock;
pub mod printable;
pub mod random;
pub mod repeats;
pub mod signal;
pub mod tasks;
pub mod time_slice;
pub mod token_bucket;
pub mod turns;

use std::{hash::Hash, num::NonZeroUsize};

use lru::LruCache;

/// A bounded cache that takes no memory until it is used.
pub fn lazy_lru<K: Hash + Eq, V>(capacity: NonZeroUsize) -> LruCache<K, V> {
    let mut cache = LruCache::unbounded();
    cache.resize(capacity);
    cache
}

/// Implements `Debug` as the type's name alone, for handles whose content is shared, generic or not for logs.
macro_rules! opaque_debug {
    ($($name:ident $(<$($parameter:tt),+>)?),+) => {$(
        impl $(<$($parameter),+>)? std::fmt::Debug for $name $(<$($parameter),+>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}
pub(crate) use opaque_debug;
