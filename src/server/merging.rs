//! Which lists and maps are merged with what is there, and which are replaced whole.

use serde_json::Value;

use super::{fields::items, kinds::Traits, ownership::PathStep};

/// Lists of built-in kinds that are known to be replaced whole.
const ATOMIC_LISTS: [&str; 11] = [
    "accessModes",
    "args",
    "cidrs",
    "command",
    "envFrom",
    "items",
    "matchExpressions",
    "rules",
    "subjects",
    "taints",
    "tolerations",
];

/// Whether the list `name` of a built-in kind is one of those. `parent` is the field or list that it is in.
pub fn is_an_atomic_list(parent: &str, name: &str) -> bool {
    // A ServiceAccount's, but not a Pod's.
    ATOMIC_LISTS.contains(&name) || (parent, name) == ("", "imagePullSecrets")
}

/// Whether the first step of `path` may lead to a map or an item that one manager owns with all that is in it.
/// In `managedFields`, any other map looks the same if it was written empty, and has been filled since.
pub fn may_be_owned_whole(path: &[PathStep]) -> bool {
    let endings = ["selector", "Selector", "Ref", "DuringExecution", "required", "dataSource"];
    path.first().is_some_and(|step| endings.iter().any(|ending| step.name().ends_with(ending)))
        || path.iter().take(2).any(|step| matches!(step, PathStep::Item { .. }))
}

/// The name of the last field on `path`, after that of the one before it.
pub fn last_names(path: &[PathStep]) -> [&str; 2] {
    let mut names = path.iter().rev().map(PathStep::name).filter(|name| !name.is_empty());
    let name = names.next().unwrap_or_default();
    [names.next().unwrap_or_default(), name]
}

impl Traits {
    /// The fields that identify the items of the list at `path`. Empty for a set of plain values, and `None` for a list
    /// that is not merged.
    pub fn keys_of_list_at(&self, path: &[PathStep]) -> Option<Vec<&str>> {
        let Some(schema) = self.schema_at(path) else {
            let [parent, name] = last_names(path);
            return self.keys_of_list(parent, name);
        };
        let keys = items(&schema["x-kubernetes-list-map-keys"]).iter().filter_map(Value::as_str);
        matches!(schema["x-kubernetes-list-type"].as_str(), Some("map" | "set")).then(|| keys.collect())
    }

    pub fn is_an_atomic_map(&self, path: &[PathStep]) -> bool {
        !path.is_empty() && self.schema_at(path).is_some_and(|schema| schema["x-kubernetes-map-type"] == "atomic")
    }

    /// `None` without a definition, and for the metadata, which is the same in every kind.
    fn schema_at(&self, path: &[PathStep]) -> Option<&Value> {
        let root = self.schema.as_deref().filter(|_| path.first().is_none_or(|step| step.name() != "metadata"))?;
        Some(path.iter().fold(root, |schema, step| match step {
            PathStep::Field(name) => schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]),
            PathStep::Item { .. } => &schema["items"],
        }))
    }

    /// Like [`keys_of_list_at`](Self::keys_of_list_at), by its `name` alone and that of the field or list that it is in.
    pub fn keys_of_list(&self, parent: &str, name: &str) -> Option<Vec<&str>> {
        let keys: &[&str] = match (parent, name) {
            ("metadata", "finalizers") => &[],
            ("metadata", "ownerReferences") => &["uid"],
            (_, "conditions") => &["type"],
            _ if self.definition.is_custom() => return None,
            ("spec", "podCIDRs") => &[],
            (
                "spec",
                "containers"
                | "initContainers"
                | "ephemeralContainers"
                | "volumes"
                | "schedulingGates"
                | "imagePullSecrets",
            )
            | ("", "secrets")
            | (_, "env" | "webhooks") => &["name"],
            ("spec", "hostAliases") => &["ip"],
            (_, "volumeMounts") => &["mountPath"],
            (_, "volumeDevices") => &["devicePath"],
            ("containers" | "initContainers", "ports") => &["containerPort", "protocol"],
            ("spec", "ports") => &["port", "protocol"],
            _ => return None,
        };
        Some(keys.to_vec())
    }
}
