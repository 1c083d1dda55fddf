//! Which part of an object a write is for, and which manager owns which field.

use std::collections::BTreeMap;

use serde_json::Value;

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
    Condition(String),
}
