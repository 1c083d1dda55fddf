//! What the server knows about each resource: the built-in ones from a table, and custom ones from their definitions.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use serde_json::Value;

use super::fields::items;
use crate::client::Resource;

/// How a resource behaves.
#[derive(Clone, Default)]
pub struct Traits {
    pub definition: Definition,
    /// If it can be scaled: where the wanted and the present number of replicas and the selector are, as JSON pointers.
    pub scale: Option<[String; 3]>,
    /// That of a custom resource, if its definition is known.
    pub schema: Option<Arc<Value>>,
    /// The fields that such a definition lets a selector use, such as `spec.size`.
    pub selectable: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Definition {
    BuiltIn,
    BuiltInWithStatus,
    #[default]
    Custom,
    CustomWithoutStatus,
}

impl Definition {
    pub fn is_custom(self) -> bool {
        matches!(self, Self::Custom | Self::CustomWithoutStatus)
    }

    /// Whether its status is written apart from the rest.
    pub fn has_status(self) -> bool {
        matches!(self, Self::BuiltInWithStatus | Self::Custom)
    }
}

pub static BUILT_IN: LazyLock<BTreeMap<Resource, Traits>> = LazyLock::new(|| {
    let describe = |line: &str| {
        let [api_version, kind, plural, scope, status] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let definition = if status == "status" { Definition::BuiltInWithStatus } else { Definition::BuiltIn };
        let scales = ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"].contains(&kind);
        let scale = scales.then(|| ["/spec/replicas", "/status/replicas", "/spec/selector"].map(String::from));
        Some((
            resource(api_version, kind, plural, scope == "namespaced"),
            Traits { definition, scale, ..Traits::default() },
        ))
    };
    include_str!("kinds.txt").lines().filter_map(describe).collect()
});

pub fn resource(api_version: &str, kind: &str, plural: &str, is_namespaced: bool) -> Resource {
    if is_namespaced {
        Resource::namespaced(api_version, kind, plural)
    } else {
        Resource::cluster(api_version, kind, plural)
    }
}

pub fn built_in_resource(api_version: &str, plural: &str) -> Option<&'static Resource> {
    BUILT_IN.keys().find(|it| it.api_version() == api_version && it.plural() == plural)
}

pub fn built_in_kind(api_version: &str, plural: &str) -> Option<String> {
    Some(built_in_resource(api_version, plural)?.kind().to_owned())
}

/// The built-in kind that is `kind`, if capitals do not count.
pub fn built_in_spelling(api_version: &str, kind: &str) -> Option<&'static str> {
    let is_it = |it: &&Resource| it.api_version() == api_version && it.kind().eq_ignore_ascii_case(kind);
    BUILT_IN.keys().find(is_it).map(Resource::kind)
}

/// Whether a built-in kind or `apiVersion` is paired with the wrong other.
pub fn is_a_slip(api_version: &str, kind: &str) -> bool {
    let group = api_version.rsplit_once('/').unwrap_or_default().0;
    let (has_the_api, has_the_kind) = (
        BUILT_IN.keys().any(|it| it.api_version() == api_version),
        BUILT_IN.keys().any(|it| it.kind() == kind || it.plural().eq_ignore_ascii_case(kind)),
    );
    // A group with a dot may be a custom one, or a built-in one with a kind that is newer than this list.
    (if group.contains('.') { has_the_api && has_the_kind } else { has_the_api || has_the_kind })
        && !BUILT_IN.keys().any(|it| it.group() == group && it.kind() == kind)
}

/// A real server has its alpha and beta APIs turned off.
pub fn is_served_by_default(resource: &Resource) -> bool {
    !["alpha", "beta"].iter().any(|stage| resource.api_version().contains(stage))
}

/// The resources that a CustomResourceDefinition defines: one for each version that it serves.
pub fn resources_defined_by(definition: &Value) -> Vec<Resource> {
    defined_by(definition).into_iter().map(|(resource, _)| resource).collect()
}

/// The same, with their traits.
pub fn defined_by(definition: &Value) -> Vec<(Resource, Traits)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (spec, names) = (&definition["spec"], &definition["spec"]["names"]);
    let describe = |version: &Value| {
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        let resource =
            resource(&api_version, &text(&names["kind"]), &text(&names["plural"]), spec["scope"] != "Cluster");
        let (status, scale) = (&version["subresources"]["status"], &version["subresources"]["scale"]);
        let definition = if status.is_null() { Definition::CustomWithoutStatus } else { Definition::Custom };
        let pointers = ["specReplicasPath", "statusReplicasPath", "labelSelectorPath"]
            .map(|path| text(&scale[path]).replace('.', "/"));
        let schema = version["schema"].get("openAPIV3Schema").cloned().map(Arc::new);
        let path_of = |field: &Value| text(&field["jsonPath"]).trim_start_matches('.').to_owned();
        let selectable = items(&version["selectableFields"]).iter().map(path_of).collect();
        (resource, Traits { definition, scale: scale.is_object().then_some(pointers), schema, selectable })
    };
    items(&spec["versions"]).iter().filter(|version| version["served"] == true).map(describe).collect()
}
