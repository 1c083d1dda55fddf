//! Hears the replies to this process's writes, and lays those that concern an informer over that informer's store.

use parking_lot::RwLock;

use super::own_writes::OwnWrites;
use crate::{
    Object, ObjectKey,
    client::{Collection, Resource, WriteListener, Written, wire::Raw},
    informer::{Phase, Store},
};

impl<K: Object> WriteListener for RwLock<OwnWrites<K>> {
    fn written(&self, resource: &Resource, write: &Written) {
        let Some(informer) = self.read().informer.upgrade() else { return };
        let source = &informer.list_watch;
        if resource != source.api.resource() || informer.phase() != Phase::Running {
            return;
        }
        let (key, version, raw) = match write {
            Written::Gone { key, uid } => return self.write().note_deletion(key, uid),
            Written::Object { key, version, raw } => (key, *version, raw),
        };
        let store = self.read();
        if !store.is_behind(key, version) {
            return;
        }
        let is_cached = store.get(key).is_some();
        // Decoding needs no lock.
        drop(store);
        // An object that the watch may never deliver must not appear: nothing would take it away again.
        let is_selected = selects(source.api.collection(), key, raw);
        if is_selected.unwrap_or(is_cached) {
            match source.take_in(raw) {
                Ok((_, object)) if is_selected.is_none() => self.write().note_guessed_write(key, version, object),
                Ok((_, object)) => self.write().note_write(key, version, Some(object)),
                // No event might ever take the mark away. The cached copy keeps the object from looking absent.
                Err(_) if is_selected.is_none() => {}
                Err(error) => self.write().note_undecodable_write(key, version, error),
            }
        } else if is_cached {
            self.write().note_write(key, version, None);
        }
    }
}

/// Whether this object is in the collection. `None` if only the server knows, as with most field selectors.
fn selects(collection: &Collection, key: &ObjectKey, raw: &Raw) -> Option<bool> {
    let is_in_namespace = collection.namespace.as_deref().is_none_or(|namespace| key.namespace() == Some(namespace));
    let has_labels = || collection.labels.is_everything() || collection.labels.matches(Some(&raw.labels()));
    if !is_in_namespace || !has_labels() {
        return Some(false);
    }
    let field = |name: &str| match name {
        "metadata.name" => Some(key.name()),
        "metadata.namespace" => Some(key.namespace().unwrap_or_default()),
        _ => None,
    };
    let can_tell = collection.fields.fields().all(|name| field(name).is_some());
    can_tell.then(|| collection.fields.matches(field))
}
