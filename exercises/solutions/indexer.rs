//! The store, with one index. Chapter 3 explains it. In client-go it is `tools/cache/thread_safe_store.go`.
//!
//! An `Object` has a name and any number of colors. The index answers "which objects are red?" without a search.

use std::collections::{BTreeMap, BTreeSet};

use crate::given::object::Object;

#[derive(Default)]
pub struct Indexer {
    /// Each object, under its name.
    pub objects: BTreeMap<String, Object>,
    /// For each color that some object has, the names of the objects that have it.
    pub by_color: BTreeMap<String, BTreeSet<String>>,
}

impl Indexer {
    /// Stores `object`. Returns the copy that it takes the place of, if there was one.
    pub fn insert(&mut self, object: Object) -> Option<Object> {
        let old = self.delete(&object.name);
        for color in &object.colors {
            self.by_color.entry(color.clone()).or_default().insert(object.name.clone());
        }
        self.objects.insert(object.name.clone(), object);
        old
    }

    /// Removes the object of this name, and returns it.
    pub fn delete(&mut self, name: &str) -> Option<Object> {
        let old = self.objects.remove(name)?;
        for color in &old.colors {
            let Some(names) = self.by_color.get_mut(color) else { continue };
            names.remove(name);
            if names.is_empty() {
                self.by_color.remove(color);
            }
        }
        Some(old)
    }

    /// Makes `objects` the whole content.
    pub fn replace(&mut self, objects: Vec<Object>) {
        self.objects.clear();
        self.by_color.clear();
        for object in objects {
            self.insert(object);
        }
    }
}
