//! Small parts that every layer uses. None of them knows anything of Kubernetes.

pub mod backoff;
pub mod env;
#[cfg(feature = "testing")]
pub mod freeze;
pub mod metrics;
pub mod repeats;
pub mod signal;
pub mod tasks;
pub mod token_bucket;
pub mod trace;

use std::{hash::Hash, num::NonZeroUsize, time::Duration};

use lru::LruCache;
use tokio::time::Instant;

/// The moment `delay` from now. A delay too long for the clock becomes a century.
pub fn deadline_after(delay: Duration) -> Instant {
    Instant::now() + delay.min(Duration::from_secs(100 * 365 * 24 * 3600))
}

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
