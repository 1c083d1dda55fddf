//! What a handler is told. Mirrors `ResourceEventHandler` in `tools/cache/controller.go`.

use std::sync::Arc;

use crate::{Identity, Object, ObjectKey};

/// A change to the cache. When a handler sees it, the cache holds that change or a later one.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<K: ?Sized> {
    /// The cache had nothing under this key.
    Added {
        /// The object.
        object: Arc<K>,
        /// Whether it was there already when the handler started, rather than created just now.
        initial: bool,
    },
    /// The cache had something under this key.
    ///
    /// In a resync, both are the same version. If the object was deleted and created again while the watch was down,
    /// their UIDs differ, and there is no `Deleted` in between.
    Updated {
        /// What the cache held.
        old: Arc<K>,
        /// What it holds now.
        new: Arc<K>,
    },
    /// The object is gone.
    Deleted(Deleted<K>),
}

/// What is known about a deleted object.
#[derive(Debug)]
pub enum Deleted<K: ?Sized> {
    /// The watch reported the deletion, with the object's final state.
    Final(Arc<K>),
    /// The object was missing from a new snapshot. This is the last copy that was cached, which may be stale.
    /// client-go calls it `DeletedFinalStateUnknown`.
    Tombstone(Arc<K>),
}

impl<K: ?Sized> Deleted<K> {
    /// The last known state, whichever way it is known.
    pub fn object(&self) -> &Arc<K> {
        let (Self::Final(object) | Self::Tombstone(object)) = self;
        object
    }
}

impl<K: Object> Event<K> {
    /// The newest state in this event.
    pub fn object(&self) -> &Arc<K> {
        match self {
            Self::Added { object, .. } | Self::Updated { new: object, .. } => object,
            Self::Deleted(deleted) => deleted.object(),
        }
    }

    /// Every state in this event, the older first. Use it where a change may concern two keys, such as a new owner.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<K>> {
        let old = match self {
            Self::Updated { old, .. } => Some(old),
            _ => None,
        };
        old.into_iter().chain([self.object()])
    }

    /// The key of the object.
    pub fn key(&self) -> ObjectKey {
        self.object().key()
    }

    /// Whether nothing changed, and this is only a reminder to look again.
    pub fn is_resync(&self) -> bool {
        self.repeats_a_version(K::identity)
    }

    /// The event as it looks to someone who sees only the objects that `keep` accepts: one that begins to pass is
    /// added, and one that ceases to is deleted. client-go's `FilteringResourceEventHandler`.
    pub fn filter(self, keep: impl Fn(&K) -> bool) -> Option<Self> {
        match self {
            Self::Updated { old, new } => match (keep(&old), keep(&new)) {
                (true, true) => Some(Self::Updated { old, new }),
                (false, true) => Some(Self::Added { object: new, initial: false }),
                (true, false) => Some(Self::Deleted(Deleted::Final(old))),
                (false, false) => None,
            },
            other => keep(other.object()).then_some(other),
        }
    }
}

impl<K: ?Sized> Event<K> {
    /// Another event that points to the same objects.
    pub(crate) fn duplicate(&self) -> Self {
        self.map(|same_object| same_object)
    }

    /// The same event, with each of its objects converted.
    pub(crate) fn map<T: ?Sized>(&self, convert: impl Fn(Arc<K>) -> Arc<T>) -> Event<T> {
        let convert = |object: &Arc<K>| convert(object.clone());
        match self {
            Self::Added { object, initial } => Event::Added { object: convert(object), initial: *initial },
            Self::Updated { old, new } if Arc::ptr_eq(old, new) => {
                let unchanged = convert(new);
                Event::Updated { old: unchanged.clone(), new: unchanged }
            }
            Self::Updated { old, new } => Event::Updated { old: convert(old), new: convert(new) },
            Self::Deleted(Deleted::Final(object)) => Event::Deleted(Deleted::Final(convert(object))),
            Self::Deleted(Deleted::Tombstone(object)) => Event::Deleted(Deleted::Tombstone(convert(object))),
        }
    }

    /// Whether it is an update from one version to the same.
    pub(super) fn repeats_a_version(&self, identity: impl Fn(&K) -> Identity<'_>) -> bool {
        let Self::Updated { old, new } = self else { return false };
        // The objects of some extension APIs have no version, which proves nothing.
        let has_a_version = !identity(new).resource_version.is_empty();
        Arc::ptr_eq(old, new) || (has_a_version && identity(old) == identity(new))
    }
}
