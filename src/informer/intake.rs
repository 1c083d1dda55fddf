//! From the server's bytes to what the store holds: decode, transform, and perhaps pack.

use std::sync::{Arc, OnceLock};

use super::{Lister, health::Health, packed::Packer, stored::Stored};
use crate::{
    Object, ObjectKey,
    client::{Api, Resource, Undecodable, WriteListener, Written, wire::Raw},
};

pub(super) type Transform<K> = Arc<dyn Fn(&mut K) + Send + Sync>;

pub(super) struct Intake<K> {
    pub api: Api<K>,
    pub cache: Lister<K>,
    pub health: Arc<Health>,
    /// Set when the informer starts, so that all objects pass through the same one.
    pub transform: OnceLock<Transform<K>>,
    pub packer: Option<Packer<K>>,
}

impl<K: Object> Intake<K> {
    /// An object that does not decode is logged and counted here.
    pub fn admit(&self, raw: &Raw) -> Result<(ObjectKey, Stored<K>), Undecodable> {
        self.prepare(raw).inspect_err(|error| self.health.undecodable(error))
    }

    /// The cached copy of `raw`, if that is the same version. Finding out costs far less than decoding.
    pub fn unchanged(&self, raw: &Raw) -> Option<(ObjectKey, Stored<K>)> {
        let store = self.cache.0.read();
        let header = (!store.objects.is_empty()).then(|| raw.header())??;
        let (key, cached) = store.objects.get_key_value(&header.key())?;
        let identity = cached.identity();
        let same = (identity.uid, identity.resource_version) == (&header.uid, &header.resource_version);
        (same && !header.resource_version.is_empty()).then(|| (key.clone(), cached.clone()))
    }

    /// Whether the server sent an object of some other kind.
    pub fn is_foreign(&self, raw: &Raw) -> bool {
        raw.kind().is_some_and(|kind| {
            kind != self.api.resource().kind().as_bytes() && !(K::METADATA_ONLY && kind == b"PartialObjectMetadata")
        })
    }

    fn prepare(&self, raw: &Raw) -> Result<(ObjectKey, Stored<K>), Undecodable> {
        let mut object = self.api.decode_raw(raw)?;
        if let Some(transform) = self.transform.get() {
            transform(&mut object);
        }
        let key = object.key();
        let Some(packer) = &self.packer else {
            object.shrink_to_fit();
            return Ok((key, object.into()));
        };
        let index_values = self.cache.0.read().indexes.iter().map(|index| (index.function)(&object).into()).collect();
        let json = raw.json_text(self.api.collection().managed_fields);
        match packer.pack(&json, &object, self.transform.get(), index_values) {
            Ok(small) => Ok((key, Stored::Packed(Arc::new(small)))),
            Err(error) => Err(Undecodable { key: Some(key), cause: format!("cannot pack it: {error}") }),
        }
    }

    /// Whether this object is in the collection. `None` if only the server knows, as with most field selectors.
    fn selects(&self, key: &ObjectKey, raw: &Raw) -> Option<bool> {
        let collection = self.api.collection();
        let field = |name: &str| match name {
            "metadata.name" => Some(key.name()),
            "metadata.namespace" => Some(key.namespace().unwrap_or_default()),
            _ => None,
        };
        let by_the_rest = collection.namespace.as_deref().is_none_or(|namespace| key.namespace() == Some(namespace))
            && (collection.labels.is_everything() || collection.labels.matches(Some(&raw.labels())));
        if !by_the_rest {
            return Some(false);
        }
        collection.fields.fields().all(|name| field(name).is_some()).then(|| collection.fields.matches(field))
    }
}

impl<K: Object> WriteListener for Intake<K> {
    fn written(&self, resource: &Resource, write: &Written) {
        if resource != self.api.resource() || !self.health.is_running() {
            return;
        }
        let (key, version, raw) = match write {
            Written::Gone { key, uid } => return self.cache.0.write().note_deletion(key, uid),
            Written::Object { key, version, raw } => (key, *version, raw),
        };
        let store = self.cache.0.read();
        let (is_news, is_cached) = (store.is_behind(key, version), store.visible(key).is_some());
        drop(store);
        if !is_news {
            return;
        }
        // An object that the watch may never deliver must not appear: nothing would take it away again.
        if self.selects(key, raw).unwrap_or(is_cached) {
            if let Ok((_, object)) = self.prepare(raw) {
                self.cache.0.write().note_write(key, version, Some(object));
            }
        } else if is_cached {
            self.cache.0.write().note_write(key, version, None);
        }
    }
}
