//! The whole content of a collection at one version, gathered aside until it is complete.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{indexer::Objects, intake::Intake};
use crate::{
    Object, ObjectKey,
    client::{Undecodable, wire::Raw},
};

pub(super) struct Snapshot<K> {
    pub objects: Objects<K>,
    /// Objects that exist but do not decode. Whatever the cache holds of them stays.
    pub undecodable: BTreeSet<ObjectKey>,
    pub resource_version: String,
    /// If set, the snapshot holds every write that the server had accepted by then.
    pub current_at: Option<Instant>,
}

impl<K: Object> Snapshot<K> {
    pub fn new() -> Self {
        Self {
            objects: Objects::new(),
            undecodable: BTreeSet::new(),
            resource_version: String::new(),
            current_at: None,
        }
    }

    pub fn insert(&mut self, intake: &Intake<K>, raw: &Raw) {
        match intake.unchanged(raw).map_or_else(|| intake.admit(raw), Ok) {
            Ok((key, object)) => _ = self.objects.insert(key, object),
            Err(Undecodable { key, .. }) => self.undecodable.extend(key),
        }
    }

    pub fn remove(&mut self, raw: &Raw) {
        if let Some(key) = raw.header().map(|header| header.key()) {
            self.objects.remove(&key);
            self.undecodable.remove(&key);
        }
    }
}
