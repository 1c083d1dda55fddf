//! Server-side apply, for maps and for lists whose items have keys.
//!
//! The real server tracks who owns each field in `managedFields`. Here a manager owns a field for as long as it has
//! the value that the manager last applied, and a field that no manager owns belongs to whoever wrote it otherwise.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    Definition, Part, Refusal, Storage,
    fields::{items, meta},
    kinds::Traits,
    leaves::{leaves_and_nulls_of, leaves_of, leaves_of_stored},
    merging::{is_an_atomic_list, last_names, may_be_owned_whole},
    ownership::{Leaves, Owners, PathStep},
    rules::{drop_unset, first_status, may_be_of_kind, raw_field},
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
        if wanted["apiVersion"] != resource.api_version() || !may_be_of_kind(resource, &wanted["kind"]) {
            return Err(Refusal::bad_request("an apply must name the resource's apiVersion and kind"));
        }
        let (manager, traits) = ((manager, part), self.table(resource)?.traits.clone());
        let mut in_order = leaves_of(&wanted, &traits);
        in_order.retain(|(path, _)| is_ownable(path, part, traits.definition));
        // As they will be stored, or they would look like somebody else's next time.
        let cooked = in_order.iter_mut().filter(|(path, _)| Some(path[0].name()) != raw_field(resource));
        cooked.for_each(|(_, value)| drop_unset(value, traits.definition));
        let (leaves, mut adopted) = (Leaves::from_iter(in_order.clone()), Leaves::new());

        let outcome = match self.get(resource, key) {
            Err(_) if part == Part::Main && meta(&wanted, "name") != key.name() => {
                return Err(Refusal::bad_request("the name of the object does not match the name in the URL"));
            }
            Err(_) if part == Part::Main && !meta(&wanted, "uid").is_empty() => {
                return Err(Refusal::conflict(key, "uid mismatch: no existing object was found"));
            }
            Err(_) if part == Part::Main => {
                let mut wanted = wanted;
                wanted["metadata"]["resourceVersion"].take();
                (StatusCode::CREATED, self.create(resource, key.namespace().unwrap_or_default(), wanted, Value::Null)?)
            }
            Ok(_) if !is_for(key, &wanted) => {
                return Err(Refusal::bad_request("the name or the namespace of the object does not match the URL"));
            }
            old => {
                let mut object = old?.value.clone();
                let mut others = self.table(resource)?.owners.get(key).cloned().unwrap_or_default();
                let mine = others.remove(&manager).unwrap_or_default();
                let mut nulls = Leaves::from_iter(leaves_and_nulls_of(&wanted, &traits));
                nulls.retain(|path, value| {
                    value.is_null() && path[0].name() != "metadata" && is_ownable(path, part, traits.definition)
                });
                let is_applied_whole = |list: &[PathStep]| leaves.contains_key(list) || mine.contains_key(list);
                let present = leaves_of_stored(&object, &traits, is_applied_whole);
                let claims = Claims { present, mine, others, wanted: &leaves, nulls };

                let filled_in = json!({"status": first_status(resource, traits.definition, Value::Null)});
                let filled_in = Leaves::from_iter(leaves_of(&filled_in, &traits));
                let may_take = |path: &[PathStep], old: &Value| match filled_in.get(path) {
                    Some(first) if first == old && !claims.is_shared(path, old) => Ok(()),
                    _ => check_takeover(key, path, old, traits.definition, request),
                };
                for path in claims.to_remove(may_take)? {
                    remove(&mut object, path);
                }
                adopted = claims.adopted();
                adopted.retain(|path, value| filled_in.get(path) != Some(value));
                lay_over(&mut object, &in_order, &traits);
                for precondition in ["uid", "resourceVersion"] {
                    object["metadata"][precondition] = wanted["metadata"][precondition].clone();
                }
                // An apply needs no version, but an empty one erases the object's.
                if wanted["metadata"]["resourceVersion"] == "" {
                    self.check_for_a_version(resource, &object)?;
                }
                (StatusCode::OK, self.update(resource, key, object, part)?)
            }
        };
        if let Some(table) =
            self.tables.get_mut(resource).filter(|table| table.objects.contains_key(key) && !self.is_dry_run)
        {
            let owners = table.owners.entry(key.clone()).or_default();
            owners.insert(manager, leaves);
            // Whoever wrote these by other means owns them too, so they stay when this manager drops them.
            owners.entry((String::new(), part)).or_default().append(&mut adopted);
        }
        Ok(outcome)
    }

    /// A manager that lost a field does not get it back when the value returns.
    pub fn drop_lost_claims(&mut self, resource: &Resource, key: &ObjectKey, object: &Value) {
        let Some(table) = self.tables.get_mut(resource) else { return };
        let Some(owners) = table.owners.get_mut(key) else { return };
        let present = leaves_of_stored(object, &table.traits, |_| false);
        // An empty map or list is no leaf while others have something in it.
        for claims in owners.values_mut() {
            claims.retain(|path, value| present.get(path).map_or_else(|| is_empty(value), |now| now == value));
        }
    }

    pub fn take_owners_from(&mut self, resource: &Resource, key: &ObjectKey, managed_fields: &Value) {
        let Some(table) = self.tables.get_mut(resource) else { return };
        let Some(object) = table.objects.get(key).filter(|_| managed_fields.is_array()) else { return };
        let leaves = leaves_of_stored(&object.value, &table.traits, |_| false);
        for entry in items(managed_fields) {
            let manager = entry["manager"].as_str().filter(|_| entry["operation"] == "Apply").unwrap_or_default();
            let part = if entry["subresource"] == "status" { Part::Status } else { Part::Main };
            let owned = table.owners.entry(key.clone()).or_default().entry((manager.into(), part)).or_default();
            owned.extend(
                leaves
                    .iter()
                    .filter(|(path, _)| is_among(&entry["fieldsV1"], path))
                    .map(|(path, value)| (path.clone(), value.clone())),
            );
        }
    }
}

/// The leaves of one object, and who asks for which.
struct Claims<'a> {
    present: Leaves,
    /// What the applying manager applied last time.
    mine: Leaves,
    others: Owners,
    wanted: &'a Leaves,
    /// Those that the apply sets to `null`.
    nulls: Leaves,
}

impl Claims<'_> {
    /// A leaf that the apply does not repeat goes if it is this manager's alone. Anybody else's stays, unless the apply
    /// names it, which `may_take` must then allow.
    fn to_remove(
        &self,
        may_take: impl Fn(&[PathStep], &Value) -> Result<(), Refusal>,
    ) -> Result<Vec<&[PathStep]>, Refusal> {
        let mut outdated =
            Vec::from_iter(self.present.iter().filter(|(path, old)| self.wanted.get(*path) != Some(old)));
        // An item that had lost another key would no longer be found.
        outdated.sort_by_key(|(path, _)| !is_a_first_key(path));
        let mut removed = Vec::new();
        for (path, old) in outdated {
            if self.mine.get(path) == Some(old) && !self.is_shared(path, old) {
                removed.push(&path[..]);
            } else if self.wanted.contains_key(path) {
                may_take(path, old)?;
            } else if self.nulls.contains_key(path) {
                may_take(path, old)?;
                removed.push(path);
            } else if self.is_in_a_list_that_is_applied_whole(path) {
                return Err(Refusal::not_modelled("an apply whose list has two items with one key"));
            }
        }
        Ok(removed)
    }

    /// The wanted leaves that were there already, and that no apply had written.
    fn adopted(&self) -> Leaves {
        let mut adopted = self.wanted.clone();
        adopted.retain(|path, value| {
            self.present.get(path) == Some(value) && self.mine.get(path) != Some(value) && !self.is_shared(path, value)
        });
        adopted
    }

    fn is_shared(&self, path: &[PathStep], value: &Value) -> bool {
        self.others.values().any(|other| other.get(path) == Some(value))
    }

    /// That happens where the keys of a list do not tell the applied items apart.
    fn is_in_a_list_that_is_applied_whole(&self, path: &[PathStep]) -> bool {
        let has_a_key = |step: &PathStep| {
            step.first_key().is_some() || matches!(step, PathStep::Item { keys, .. } if keys.is_empty())
        };
        let is_one_leaf = |list: &[PathStep]| self.wanted.get(list).is_some_and(|list| items(list).len() > 1);
        (1..path.len()).any(|end| has_a_key(&path[end]) && is_one_leaf(&path[..end]))
    }
}

/// Whether a set of fields from `managedFields` has this leaf. It shows nothing below what is owned as a whole.
fn is_among(set: &Value, path: &[PathStep]) -> bool {
    let [step, rest @ ..] = path else { return true };
    step.within(set).is_some_and(|inner| (may_be_owned_whole(path) && *inner == json!({})) || is_among(inner, rest))
}

fn is_for(key: &ObjectKey, wanted: &Value) -> bool {
    let fits = |field, expected| ["", expected].contains(&meta(wanted, field));
    fits("name", key.name()) && key.namespace().is_none_or(|namespace| fits("namespace", namespace))
}

/// Writes the leaves of an apply into `object`.
fn lay_over(object: &mut Value, leaves: &[(Vec<PathStep>, Value)], traits: &Traits) {
    let mut lists = BTreeMap::<&[PathStep], Vec<&PathStep>>::new();
    for (path, value) in leaves {
        let slot = slot_at(object, path);
        // An empty map or list that is merged only asks that there be one.
        let is_there = match (&*slot, value) {
            (Value::Object(_), Value::Object(_)) => !traits.is_an_atomic_map(path),
            (Value::Array(_), Value::Array(list)) => list.is_empty() && traits.keys_of_list_at(path).is_some(),
            _ => false,
        };
        if !is_there {
            slot.clone_from(value);
        }
        for (depth, item) in path.iter().enumerate().filter(|(_, step)| matches!(step, PathStep::Item { .. })) {
            lists.entry(&path[..depth]).or_default().push(item);
        }
    }
    for (path, mut applied) in lists {
        applied.dedup();
        put_in_order(slot_at(object, path), &applied);
    }
}

/// The applied items change places among themselves, and the others stay where they are.
fn put_in_order(list: &mut Value, applied: &[&PathStep]) {
    let before = items(list).to_vec();
    let wanted = Vec::from_iter(applied.iter().filter_map(|step| before.iter().position(|item| step.leads_to(item))));
    for (place, from) in BTreeSet::from_iter(&wanted).into_iter().zip(&wanted) {
        list[*place] = before[*from].clone();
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
    let [parent, name] = last_names(path);
    let is_atomic = is_an_atomic_list(parent, name) || (definition.is_custom() && path[0].name() != "metadata");
    if old.is_array() && !is_atomic {
        Err(Refusal::not_modelled(format_args!("an apply to the list `{name}` that somebody else has written to")))
    } else if request.query("force").is_some_and(|force| force == "true") {
        Ok(())
    } else {
        Err(Refusal::conflict(key, format_args!("the field `{name}` belongs to another manager")))
    }
}

const OWNED_BY_NOBODY: [&str; 7] =
    ["name", "namespace", "uid", "resourceVersion", "creationTimestamp", "generation", "selfLink"];

fn is_ownable(path: &[PathStep], part: Part, definition: Definition) -> bool {
    match (path[0].name(), path.get(1).map(PathStep::name)) {
        ("apiVersion" | "kind", _) | ("metadata", None) => false,
        ("metadata", Some(field)) if OWNED_BY_NOBODY.contains(&field) => false,
        ("metadata", _) if definition == Definition::BuiltInWithStatus => true,
        (top, _) => (top == "status" && definition.has_status()) == (part == Part::Status),
    }
}

/// Makes the maps and the items on the way, where they are missing.
fn slot_at<'a>(object: &'a mut Value, path: &[PathStep]) -> &'a mut Value {
    path.iter().fold(object, |target, step| match step {
        PathStep::Field(name) => {
            if !target.is_object() {
                *target = json!({});
            }
            &mut target[name]
        }
        PathStep::Item { identity, .. } => {
            let mut list = items(target).to_vec();
            let index = list.iter().position(|item| step.leads_to(item)).unwrap_or_else(|| {
                list.push(identity.parse().unwrap_or_default());
                list.len() - 1
            });
            *target = list.into();
            &mut target[index]
        }
    })
}

fn is_empty(value: &Value) -> bool {
    *value == json!({}) || *value == json!([])
}

fn is_a_first_key(path: &[PathStep]) -> bool {
    matches!(path, [.., item, PathStep::Field(name)] if item.first_key() == Some(name))
}

/// A map goes with its last field, and a list with its last item.
fn remove(target: &mut Value, path: &[PathStep]) {
    match (path, target) {
        ([PathStep::Field(name)], Value::Object(fields)) => _ = fields.remove(name),
        ([PathStep::Field(name), rest @ ..], Value::Object(fields)) => {
            fields.get_mut(name).into_iter().for_each(|field| remove(field, rest));
            if fields.get(name).is_some_and(is_empty) {
                fields.remove(name);
            }
        }
        // An item goes with its key.
        ([step], Value::Array(list)) => list.retain(|item| !step.leads_to(item)),
        ([step, _], Value::Array(list)) if is_a_first_key(path) => list.retain(|item| !step.leads_to(item)),
        ([step, rest @ ..], Value::Array(list)) => {
            list.iter_mut().filter(|item| step.leads_to(item)).for_each(|item| remove(item, rest));
        }
        _ => {}
    }
}
