//! The custom resource. Its definition is made from these types and their comments.

use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kubeloop::{
    operator::{Crd, CustomObject},
    prelude::*,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// See [`Spec`].
pub type Mirror = CustomObject<Spec, Status>;

/// Keeps copies of a ConfigMap or a Secret.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Spec {
    /// What is copied.
    pub kind: Kind,
    /// The name of the source, and of each copy.
    pub name: String,
    /// The namespace of the source.
    pub from: String,
    /// The namespaces that get a copy.
    #[serde(default)]
    pub to: Vec<String>,
    /// The namespaces of the second cluster that get a copy. These go with the Mirror, even with `--cascade=orphan`.
    #[serde(default)]
    pub remote: Vec<String>,
}

/// A kind of object that can be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Kind {
    /// A ConfigMap.
    ConfigMap,
    /// A Secret.
    Secret,
}

/// What the operator has done.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Status {
    /// How many copies there are.
    #[serde(default)]
    pub copies: u32,
    /// `Ready` says whether all are in place.
    #[serde(default)]
    #[schemars(schema_with = "kubeloop::operator::conditions_schema")]
    pub conditions: Vec<Condition>,
}

/// Where Mirrors live. They belong to no namespace, so that they can own objects in any.
pub fn mirrors() -> Resource {
    Resource::cluster("example.com/v1", "Mirror", "mirrors")
}

/// What `mirror crds` prints.
pub fn definition() -> Crd {
    Crd::new::<Spec, Status>(&mirrors()).column("Kind", ".spec.kind").column("Copies", ".status.copies")
}

impl Kind {
    /// Where objects of this kind live.
    pub fn resource(self) -> Resource {
        match self {
            Self::ConfigMap => Resource::of::<ConfigMap>(),
            Self::Secret => Resource::of::<Secret>(),
        }
    }
}
