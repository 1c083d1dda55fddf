//! Which part of an object a write is for, and which manager owns which field.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// What a write may change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Main,
    Status,
    Whole,
}

/// What each manager last applied to one object.
pub type Owners = BTreeMap<(String, Part), Leaves>;
pub type Leaves = BTreeMap<Vec<PathStep>, Value>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathStep {
    Field(String),
    /// An item of a list that is merged: the fields that identify it, and their values as JSON.
    Item {
        keys: Vec<String>,
        identity: String,
    },
}

impl PathStep {
    pub fn item(keys: &[&str], item: &Value) -> Self {
        Self::Item { keys: keys.iter().map(|&key| key.into()).collect(), identity: identity_of(keys, item).to_string() }
    }

    /// Empty for an item.
    pub fn name(&self) -> &str {
        if let Self::Field(name) = self { name } else { "" }
    }

    /// For an item, the first of its keys that it has. One with a default may have been left out.
    pub fn first_key(&self) -> Option<&String> {
        let Self::Item { keys, identity } = self else { return None };
        let identity: Value = identity.parse().ok()?;
        keys.iter().find(|key| !identity[key].is_null())
    }

    /// Takes this step in a set of fields as `managedFields` writes it: `f:name`, `k:{"port":80}` or `v:"text"`.
    pub fn within<'a>(&self, set: &'a Value) -> Option<&'a Value> {
        if let Self::Field(name) = self {
            return set.get(format!("f:{name}"));
        }
        let names_it = |name: &str| {
            let item = name.strip_prefix("k:").or(name.strip_prefix("v:")).and_then(|json| json.parse().ok());
            item.is_some_and(|item| self.leads_to(&item))
        };
        set.as_object()?.iter().find(|(name, _)| names_it(name)).map(|(_, inner)| inner)
    }

    pub fn leads_to(&self, item: &Value) -> bool {
        let Self::Item { keys, .. } = self else { return false };
        *self == Self::item(&Vec::from_iter(keys.iter().map(String::as_str)), item)
    }
}

/// With no keys, an item is its own identity.
pub fn identity_of(keys: &[&str], item: &Value) -> Value {
    let value_of = |key: &str| match &item[key] {
        Value::Null if key == "protocol" => "TCP".into(),
        value => value.clone(),
    };
    if keys.is_empty() {
        item.clone()
    } else {
        Map::from_iter(keys.iter().map(|&key| (key.into(), value_of(key)))).into()
    }
}
