//! Plays a change that others made onto an object that today's controllers have changed too.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::history::holds;
use crate::server::items;

/// The fields by which the items of a list are told apart, the most telling first.
const ITEM_KEYS: [&str; 5] = ["uid", "name", "type", "key", "ip"];

/// `present`, changed in the way in which `before` changed to `after`.
pub(super) fn combine(present: Value, before: &Value, after: &Value) -> Value {
    match (present, before, after) {
        (present, ..) if before == after => present,
        (Value::Object(mut fields), Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let names = [before, after].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
            for name in BTreeSet::from_iter(names) {
                let combined = combine(fields.remove(name).unwrap_or_default(), &before[name], &after[name]);
                fields.extend((!combined.is_null()).then(|| (name.clone(), combined)));
            }
            if fields.is_empty() && after.is_null() { Value::Null } else { fields.into() }
        }
        (Value::Array(present), Value::Array(_) | Value::Null, Value::Array(_) | Value::Null)
            if present != items(before) =>
        {
            combine_lists(present, items(before), items(after))
        }
        // The server leaves out a list or a map that the controllers have emptied.
        (Value::Null, Value::Object(_) | Value::Array(_), _) => {
            let empty = if before.is_object() { json!({}) } else { json!([]) };
            Some(combine(empty.clone(), before, after)).filter(|combined| *combined != empty).unwrap_or_default()
        }
        _ => after.clone(),
    }
}

/// The controllers have changed this list too, so items are added, removed and changed one by one.
fn combine_lists(mut present: Vec<Value>, before: &[Value], after: &[Value]) -> Value {
    fill_in_defaults(&mut present, if before.is_empty() { after } else { before });
    let is_unique_in = |list: &[Value], key: &str| {
        let mut seen = BTreeSet::new();
        list.iter().map(|item| &item[key]).filter(|value| !value.is_null()).all(|value| seen.insert(value.to_string()))
    };
    let is_unique = |key: &&str| [&present[..], before, after].into_iter().all(|list| is_unique_in(list, key));
    let keys = Vec::from_iter(ITEM_KEYS.into_iter().filter(is_unique));
    let is_same = |one: &Value, other: &Value| match keys.iter().find(|key| !one[key].is_null()) {
        Some(key) => one[key] == other[key],
        None => one == other,
    };
    let find = |list: &[Value], item: &Value| list.iter().position(|other| is_same(item, other));
    present.retain(|item| find(before, item).is_none() || find(after, item).is_some());
    for item in after {
        match (find(&present, item), find(before, item)) {
            (Some(place), old) => {
                present[place] = combine(present[place].take(), old.map_or(&Value::Null, |old| &before[old]), item);
            }
            (None, None) => present.push(item.clone()),
            (None, Some(_)) => {}
        }
    }
    present.into()
}

/// A real server filled in the captured items. One of today's that has no key would not be recognised without that.
fn fill_in_defaults(present: &mut [Value], captured: &[Value]) {
    for whole in captured {
        let is_it = |item: &&mut Value| {
            ITEM_KEYS.iter().all(|key| item[key].is_null()) && !captured.contains(item) && holds(whole, item)
        };
        if !present.contains(whole)
            && let Some(item) = present.iter_mut().find(is_it)
        {
            item.clone_from(whole);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_others_keeps_what_the_controllers_added_and_removed() {
        let before =
            json!({"labels": {"a": "1", "b": "1"}, "finalizers": ["x", "y"], "conditions": [{"type": "A", "s": 1}]});
        let after = json!({"finalizers": ["y", "z"], "conditions": [{"type": "A", "s": 2}]});
        let present = json!({
            "labels": {"a": "1", "ours": "1"}, "finalizers": ["x", "ours"], "conditions": [{"type": "B"}, {"type": "A", "s": 1}],
        });
        let expected = json!({
            "labels": {"ours": "1"}, "finalizers": ["ours", "z"], "conditions": [{"type": "B"}, {"type": "A", "s": 2}],
        });
        assert_eq!(combine(present, &before, &after), expected);
    }

    #[test]
    fn a_list_or_map_that_the_controllers_emptied_gets_only_what_is_new() {
        let before = json!({"labels": {"a": "1"}, "finalizers": ["a"], "taints": [{"key": "a"}, {"key": "b"}]});
        let after = json!({"labels": {"a": "1", "b": "1"}, "finalizers": ["a", "b"], "taints": [{"key": "a"}]});
        assert_eq!(combine(json!({}), &before, &after), json!({"labels": {"b": "1"}, "finalizers": ["b"]}));
    }

    #[test]
    fn an_item_that_lacks_only_the_real_servers_defaults_is_the_captured_one() {
        let [bare, full, edited] =
            [json!({"port": 80}), json!({"port": 80, "protocol": "TCP"}), json!({"port": 81, "protocol": "TCP"})];
        assert_eq!(combine(json!([bare]), &json!([full]), &json!([edited])), json!([edited]));
        assert_eq!(combine(json!([bare]), &json!([full]), &json!([])), json!([]));
        assert_eq!(combine(json!([bare]), &Value::Null, &json!([full])), json!([full]));
    }

    #[test]
    fn two_taints_with_one_key_are_two_items() {
        let [a, b, ours] =
            [("k", "A"), ("k", "B"), ("ours", "A")].map(|(key, effect)| json!({"key": key, "effect": effect}));
        assert_eq!(combine(json!([a, ours]), &json!([a]), &json!([a, b])), json!([a, ours, b]));
        assert_eq!(combine(json!([a, ours, b]), &json!([a, b]), &json!([b])), json!([ours, b]));
    }
}
