//! The kinds of patch. Each turns the stored object into a new one, which then goes the way of any update.

use std::sync::Arc;

use http::{StatusCode, header::CONTENT_TYPE};
use json_patch::{PatchError, PatchOperation};
use serde_json::{Value, json};

use super::{
    Part, Refusal, Storage,
    fields::{body, header, items},
    kinds::Traits,
    merging::is_an_atomic_list,
    ownership::identity_of,
    store::Serialized,
};
use crate::{
    ObjectKey,
    client::{Request, Resource},
};

impl Storage {
    pub fn patch(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        request: &Request,
        part: Part,
    ) -> Result<(StatusCode, Arc<Serialized>), Refusal> {
        if header(request, CONTENT_TYPE) == "application/apply-patch+yaml" {
            return self.apply(resource, key, request, body(request)?, part);
        }
        if request.query("force").is_some() {
            return Err(Refusal::invalid("force: may not be specified for non-apply patch"));
        }
        let object = patched(self.get(resource, key)?.value.clone(), request, &self.table(resource)?.traits)?;
        self.check_for_a_version(resource, &object)?;
        Ok((StatusCode::OK, self.update(resource, key, object, part)?))
    }
}

/// `object` after the patch in `request`.
pub fn patched(mut object: Value, request: &Request, traits: &Traits) -> Result<Value, Refusal> {
    let patch = body(request)?;
    match header(request, CONTENT_TYPE) {
        "application/json-patch+json" => {
            let operations: json_patch::Patch = serde_json::from_value(patch).map_err(Refusal::bad_request)?;
            for operation in operations.0 {
                carry_out(&mut object, &operation).map_err(Refusal::invalid)?;
            }
        }
        "application/merge-patch+json" | "application/apply-patch+yaml" => json_patch::merge(&mut object, &patch),
        "application/strategic-merge-patch+json" if !traits.definition.is_custom() => {
            merge_strategically(&mut object, &patch, ["", ""], traits)?;
        }
        other => {
            let message = format_args!("this resource cannot be patched with {other:?}");
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message));
        }
    }
    Ok(object)
}

/// Carries out one operation. Unlike RFC 6902, the real server lets a `test` or a `replace` name a key that a map lacks.
fn carry_out(object: &mut Value, operation: &PatchOperation) -> Result<(), PatchError> {
    if matches!(operation, PatchOperation::Test(_) | PatchOperation::Replace(_))
        && let Some((parent, key)) = operation.path().split_back()
        && let Some(Value::Object(fields)) = object.pointer_mut(parent.as_str())
    {
        fields.entry(key.decoded()).or_insert(Value::Null);
    }
    json_patch::patch(object, std::slice::from_ref(operation))
}

/// The real server learns from Go struct tags how each list merges. This knows the lists that controllers patch.
fn merge_strategically(
    target: &mut Value,
    patch: &Value,
    [parent, name]: [&str; 2],
    traits: &Traits,
) -> Result<(), Refusal> {
    match patch {
        Value::Object(fields) => {
            if !target.is_object() {
                *target = json!({});
            }
            for (inner, value) in fields {
                if inner.starts_with('$') {
                    return Err(Refusal::not_modelled(format_args!("the patch directive {inner}")));
                }
                merge_strategically(&mut target[inner], value, [name, inner], traits)?;
            }
        }
        Value::Array(given) if !is_an_atomic_list(parent, name) && (name == "conditions" || !target.is_null()) => {
            let unknown = || Refusal::not_modelled(format_args!("a strategic merge into the list `{name}`"));
            let keys = traits.keys_of_list(parent, name).ok_or_else(unknown)?;
            if let Some(key) = keys.first().filter(|key| {
                !target.is_null() && given.iter().any(|item| item.get(key).is_none() && item.get("$patch").is_none())
            }) {
                let message = format_args!("an item of `{name}` lacks its merge key `{key}`");
                return Err(Refusal::new(http::StatusCode::INTERNAL_SERVER_ERROR, "", message));
            }
            // Unlike an apply, it goes by one field alone.
            let identity = |item: &Value| identity_of(keys.get(..1).unwrap_or_default(), item);
            let (present, mut merged) = (items(target), Vec::new());
            // Of two with one key, such as a port for TCP and for UDP, a patch changes the first and moves both.
            let place_of = |item: &Value| present.iter().position(|old| identity(old) == identity(item));
            let is_named = |old: &Value| given.iter().any(|item| identity(old) == identity(item));
            let mut unnamed = present.iter().enumerate().filter(|(_, old)| !is_named(old)).peekable();
            // The patch keeps its order. An item that it does not name goes before the first that used to follow it.
            for (number, item) in given.iter().enumerate() {
                let is_the_same = |other: &Value| identity(other) == identity(item);
                if given[..number].iter().any(is_the_same) {
                    continue;
                }
                let place = place_of(item);
                while let Some((_, old)) = unnamed.next_if(|(earlier, _)| Some(*earlier) < place) {
                    merged.push(old.clone());
                }
                let slot = merged.push_mut(place.map(|place| present[place].clone()).unwrap_or_default());
                for change in given.iter().filter(|other| is_the_same(other)) {
                    merge_strategically(slot, change, [parent, name], traits)?;
                }
                merged.extend(present.iter().filter(|old| is_the_same(old)).skip(1).cloned());
            }
            merged.extend(unnamed.map(|(_, old)| old.clone()));
            *target = merged.into();
        }
        Value::Array(given) => {
            // Only to find a directive.
            given.iter().try_for_each(|item| merge_strategically(&mut Value::Null, item, [parent, name], traits))?;
            target.clone_from(patch);
        }
        _ => target.clone_from(patch),
    }
    Ok(())
}
