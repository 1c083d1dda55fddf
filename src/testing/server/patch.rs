//! The kinds of patch. Each turns the stored object into a new one, which then goes the way of any update.

use std::sync::Arc;

use http::{StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{
    Definition, Part, Refusal, Storage,
    fields::{body, header, items},
    rules::ATOMIC_LISTS,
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
        let (patch, content_type) = (body(request)?, header(request, CONTENT_TYPE));
        if content_type == "application/apply-patch+yaml" {
            return self.apply(resource, key, request, patch, part);
        }
        let mut object = self.get(resource, key)?.value.clone();
        match content_type {
            "application/json-patch+json" => {
                let operations: json_patch::Patch = serde_json::from_value(patch).map_err(Refusal::bad_request)?;
                json_patch::patch(&mut object, &operations).map_err(Refusal::invalid)?;
            }
            "application/merge-patch+json" => json_patch::merge(&mut object, &patch),
            "application/strategic-merge-patch+json" if self.table(resource)?.definition != Definition::Custom => {
                merge_strategically(&mut object, &patch, "")?;
            }
            other => {
                let message = format_args!("{resource} cannot be patched with {other:?}");
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message));
            }
        }
        Ok((StatusCode::OK, self.update(resource, key, object, part)?))
    }
}

/// The real server learns from Go struct tags how each list merges. This knows the lists that controllers patch.
fn merge_strategically(target: &mut Value, patch: &Value, name: &str) -> Result<(), Refusal> {
    match patch {
        Value::Object(fields) => {
            if !target.is_object() {
                *target = json!({});
            }
            for (name, value) in fields {
                if name.starts_with('$') {
                    return Err(Refusal::not_modelled(format_args!("the patch directive {name}")));
                }
                merge_strategically(&mut target[name], value, name)?;
            }
        }
        Value::Array(given) if !ATOMIC_LISTS.contains(&name) && (name == "conditions" || !target.is_null()) => {
            let is_same = |a: &Value, b: &Value| match name {
                "conditions" => Ok(a["type"] == b["type"]),
                "ownerReferences" => Ok(a["uid"] == b["uid"]),
                "finalizers" | "podCIDRs" => Ok(a == b),
                _ => Err(Refusal::not_modelled(format_args!("a strategic merge into the list `{name}`"))),
            };
            let (mut added, mut present) = (Vec::new(), items(target).to_vec());
            'given: for item in given {
                for old in &mut present {
                    if is_same(old, item)? {
                        merge_strategically(old, item, "")?;
                        continue 'given;
                    }
                }
                let mut new = Value::Null;
                merge_strategically(&mut new, item, "")?;
                added.push(new);
            }
            // The real server puts new items first.
            *target = [added, present].concat().into();
        }
        _ => target.clone_from(patch),
    }
    Ok(())
}
