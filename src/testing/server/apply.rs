//! Server-side apply, for maps and for `conditions` by their `type`.
//!
//! The real server tracks who owns each field in `managedFields`. Here a manager owns a field for as long as it has
//! the value that the manager last applied, and a field that no manager owns belongs to whoever wrote it otherwise.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    Definition, Part, Refusal, Storage,
    fields::{items, meta},
    ownership::{Leaves, PathStep},
    rules::ATOMIC_LISTS,
    store::Serialized,
};
use crate::{
    ObjectKey,
    client::{Request, Resource},
};

impl Storage {
    pub fn apply(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        request: &Request,
        wanted: Value,
        part: Part,
    ) -> Result<(StatusCode, Arc<Serialized>), Refusal> {
        let manager = request.query("fieldManager").ok_or_else(|| Refusal::invalid("fieldManager is required"))?;
        if wanted["apiVersion"] != resource.api_version() || wanted["kind"] != resource.kind() {
            return Err(Refusal::bad_request("an apply must name the resource's apiVersion and kind"));
        }
        let (manager, mut leaves) = ((manager, part), Leaves::new());
        collect(&wanted, &mut Vec::new(), &mut leaves);
        leaves.retain(|path, _| is_ownable(path, part));

        let outcome = match self.get(resource, key) {
            Err(_) if part == Part::Main && meta(&wanted, "name") != key.name() => {
                return Err(Refusal::bad_request("the name of the object does not match the name in the URL"));
            }
            Err(_) if part == Part::Main => {
                (StatusCode::CREATED, self.create(resource, key.namespace().unwrap_or_default(), wanted, Value::Null)?)
            }
            old => {
                let (table, mut object) = (self.table(resource)?, old?.value.clone());
                let mut others = table.owners.get(key).cloned().unwrap_or_default();
                let mine = others.remove(&manager).unwrap_or_default();
                let is_shared = |path, value: &Value| others.values().any(|other| other.get(path) == Some(value));
                let mut present = Leaves::new();
                collect(&object, &mut Vec::new(), &mut present);
                let is_mine = |path, value| mine.get(path) == Some(value) && !is_shared(path, value);

                for (path, old) in present.iter().filter(|(path, old)| leaves.get(*path) != Some(old)) {
                    if is_mine(path, old) {
                        remove(&mut object, path);
                    } else if leaves.contains_key(path) {
                        check_takeover(key, path, old, table.definition, request)?;
                    }
                }
                for (path, value) in &leaves {
                    set(&mut object, path, value);
                }
                for precondition in ["uid", "resourceVersion"] {
                    object["metadata"][precondition] = wanted["metadata"][precondition].clone();
                }
                (StatusCode::OK, self.update(resource, key, object, part)?)
            }
        };
        if let Some(table) = self.tables.get_mut(resource).filter(|table| table.objects.contains_key(key)) {
            table.owners.entry(key.clone()).or_default().insert(manager, leaves);
        }
        Ok(outcome)
    }
}

/// Whether an apply may change a field that somebody else set.
fn check_takeover(
    key: &ObjectKey,
    path: &[PathStep],
    old: &Value,
    definition: Definition,
    request: &Request,
) -> Result<(), Refusal> {
    let name = path.last().map_or("", PathStep::name);
    let is_atomic = ATOMIC_LISTS.contains(&name) || (definition == Definition::Custom && path[0].name() != "metadata");
    if old.is_array() && !is_atomic {
        Err(Refusal::not_modelled(format_args!("an apply to the list `{name}` that somebody else has written to")))
    } else if request.query("force").is_some_and(|force| force == "true") {
        Ok(())
    } else {
        Err(Refusal::conflict(key, format_args!("the field `{name}` belongs to another manager")))
    }
}

fn is_ownable(path: &[PathStep], part: Part) -> bool {
    match (path[0].name(), path.get(1).map(PathStep::name)) {
        ("apiVersion" | "kind", _) | ("metadata", Some("name" | "namespace" | "uid" | "resourceVersion")) => false,
        (top, _) => (top == "status") == (part == Part::Status),
    }
}

impl PathStep {
    fn name(&self) -> &str {
        let (Self::Field(name) | Self::Condition(name)) = self;
        name
    }
}

fn collect(value: &Value, path: &mut Vec<PathStep>, leaves: &mut Leaves) {
    let children: Vec<_> = match value {
        Value::Null => return,
        Value::Object(fields) => fields.iter().map(|(name, field)| (PathStep::Field(name.clone()), field)).collect(),
        Value::Array(list) if path.last().is_some_and(|step| step.name() == "conditions") => list
            .iter()
            .map(|item| (PathStep::Condition(item["type"].as_str().unwrap_or_default().into()), item))
            .collect(),
        leaf => return drop(leaves.insert(path.clone(), leaf.clone())),
    };
    for (step, child) in children {
        path.push(step);
        collect(child, path, leaves);
        path.pop();
    }
}

fn set(target: &mut Value, path: &[PathStep], value: &Value) {
    match path {
        [] => target.clone_from(value),
        [PathStep::Field(name), rest @ ..] => {
            if !target.is_object() {
                *target = json!({});
            }
            set(&mut target[name], rest, value);
        }
        [PathStep::Condition(kind), rest @ ..] => {
            let mut list = items(target).to_vec();
            let index = list.iter().position(|item| item["type"] == *kind).unwrap_or_else(|| {
                list.push(json!({"type": kind}));
                list.len() - 1
            });
            set(&mut list[index], rest, value);
            *target = list.into();
        }
    }
}

fn remove(target: &mut Value, path: &[PathStep]) {
    match (path, target) {
        ([PathStep::Field(name)], Value::Object(fields)) => _ = fields.remove(name),
        ([PathStep::Field(name), rest @ ..], Value::Object(fields)) => {
            fields.get_mut(name).into_iter().for_each(|field| remove(field, rest));
        }
        // A condition goes with its key.
        ([PathStep::Condition(kind), PathStep::Field(name)], Value::Array(list)) if name == "type" => {
            list.retain(|item| item["type"] != *kind);
        }
        ([PathStep::Condition(kind), rest @ ..], Value::Array(list)) => {
            list.iter_mut().filter(|item| item["type"] == *kind).for_each(|item| remove(item, rest));
        }
        _ => {}
    }
}
