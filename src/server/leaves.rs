//! The values in an object that can have an owner.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    fields::items,
    kinds::Traits,
    ownership::{Leaves, PathStep},
};

/// Calls `found` for each leaf, in the order in which they stand.
fn walk(value: &Value, path: &mut Vec<PathStep>, traits: &Traits, found: &mut dyn FnMut(&[PathStep], &Value)) {
    let children: Vec<_> = match (value, traits.keys_of_list_at(path)) {
        (Value::Object(fields), _) if !fields.is_empty() && !traits.is_an_atomic_map(path) => {
            fields.iter().map(|(name, field)| (PathStep::Field(name.clone()), field)).collect()
        }
        (Value::Array(list), Some(keys)) if !list.is_empty() && tells_items_apart(&keys, list) => {
            list.iter().map(|item| (PathStep::item(&keys, item), item)).collect()
        }
        (leaf, _) => return found(path, leaf),
    };
    for (step, child) in children {
        path.push(step);
        walk(child, path, traits, found);
        path.pop();
    }
}

pub fn leaves_of(object: &Value, traits: &Traits) -> Vec<(Vec<PathStep>, Value)> {
    leaves_and_nulls_of(object, traits).into_iter().filter(|(_, value)| !value.is_null()).collect()
}

pub fn leaves_and_nulls_of(object: &Value, traits: &Traits) -> Vec<(Vec<PathStep>, Value)> {
    let mut leaves = Vec::new();
    walk(object, &mut Vec::new(), traits, &mut |path, leaf| leaves.push((path.to_vec(), leaf.clone())));
    leaves
}

/// A list in which two items have one key is a single leaf. Its other items can still have owners, unless it `is_whole`.
pub fn leaves_of_stored(object: &Value, traits: &Traits, is_whole: impl Fn(&[PathStep]) -> bool) -> Leaves {
    let leaves = leaves_of(object, traits);
    let lists = leaves.iter().filter(|(path, leaf)| leaf.is_array() && !is_whole(path));
    let mut all = Leaves::from_iter(lists.flat_map(|(path, list)| leaves_of_unique_items(path, list, traits)));
    all.extend(leaves);
    all
}

fn leaves_of_unique_items(path: &[PathStep], list: &Value, traits: &Traits) -> Leaves {
    let mut leaves = Leaves::new();
    let Some(keys) = traits.keys_of_list_at(path) else { return leaves };
    let mut items_by_step = BTreeMap::<PathStep, Vec<&Value>>::new();
    for item in items(list) {
        items_by_step.entry(PathStep::item(&keys, item)).or_default().push(item);
    }
    for (step, items) in items_by_step {
        let [item] = items[..] else { continue };
        walk(item, &mut [path, &[step]].concat(), traits, &mut |path, leaf| {
            leaves.insert(path.to_vec(), leaf.clone());
        });
    }
    leaves
}

/// The keys may be a guess, which must not turn two items into one. And not every list of `conditions` has types.
fn tells_items_apart(keys: &[&str], list: &[Value]) -> bool {
    if keys == ["type"] && list.iter().all(|item| item.get("type").is_none()) {
        return false;
    }
    BTreeSet::from_iter(list.iter().map(|item| PathStep::item(keys, item))).len() == list.len()
}
