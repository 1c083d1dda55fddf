//! Between a kind and its plural, where the files give only one of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    history::{Chronicle, type_of},
    script::Opening,
};
use crate::server::resource;

/// By the rules of English, which nearly all definitions follow.
pub(super) fn plural_of(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|ending| kind.ends_with(ending)) => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}

/// By apiVersion and plural.
pub(super) type Kinds = BTreeMap<[String; 2], String>;

pub(super) fn kinds_of<'a>(objects: impl Iterator<Item = &'a Value>) -> Kinds {
    objects.map(type_of).map(|[api_version, kind]| ([api_version.into(), plural_of(kind)], kind.into())).collect()
}

/// A recording of metadata alone has a plural in the place of the kind. If another file knows the kind, the two would
/// be served as two resources, and requests would reach only one.
pub(super) fn put_in_kinds(kinds: &Kinds, opening: &mut Opening, history: &mut Chronicle) {
    for seen in &mut opening.resources {
        let Some(kind) = kinds.get(&[seen.api_version(), seen.kind()].map(String::from)) else { continue };
        for object in history.sightings.iter_mut().map(|sighting| &mut sighting.object) {
            if object["apiVersion"] == seen.api_version() && object["kind"] == seen.kind() {
                object["kind"] = kind.as_str().into();
            }
        }
        *seen = resource(seen.api_version(), kind, seen.plural(), seen.is_namespaced());
    }
}
