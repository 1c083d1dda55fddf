//! What the framework needs to know about a Rust type in order to list, watch and cache it.
//!
//! The type gives only the *shape*. Where such objects live is a value, a [`Resource`](crate::client::Resource).

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::ObjectKey;

/// A type that Kubernetes objects decode into.
///
/// Every k8s-openapi type is one, and so are [`DynamicObject`] and [`PartialObjectMetadata`]. A *projection* is a
/// struct of your own that has only the fields you read; the others cost neither memory nor much time:
///
/// ```
/// use kubeloop::{Identity, Meta, Object};
///
/// #[derive(serde::Deserialize)]
/// struct Pod {
///     metadata: Meta,
///     spec: PodSpec,
/// }
///
/// #[derive(serde::Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct PodSpec {
///     node_name: Option<String>,
/// }
///
/// impl Object for Pod {
///     fn identity(&self) -> Identity<'_> {
///         (&self.metadata).into()
///     }
/// }
/// ```
pub trait Object: DeserializeOwned + Send + Sync + 'static {
    /// Whether the server should send the metadata alone.
    const METADATA_ONLY: bool = false;

    /// Few types need this: built-in resources are read from protobuf through `Deserialize` anyway.
    ///
    /// A projection that also derives `prost::Message` with Kubernetes' field numbers may set it to
    /// [`Protobuf::prost`], and is then decoded by that. JSON is still used for custom resources, writes and
    /// recordings, so both forms must decode alike.
    const PROTOBUF: Option<Protobuf<Self>> = None;

    /// Which object this is, and which version of it.
    fn identity(&self) -> Identity<'_>;

    /// Its `metadata.name`.
    fn name(&self) -> &str {
        self.identity().name
    }

    /// The key under which it is cached.
    fn key(&self) -> ObjectKey {
        let identity = self.identity();
        ObjectKey::new(identity.namespace, identity.name)
    }

    /// Frees the spare capacity that decoding has left. An informer calls it once, before it caches the object.
    fn shrink_to_fit(&mut self) {}
}

/// The four fields of `metadata` that the framework reads. Absent ones are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity<'a> {
    /// Unique among the objects of one resource in one namespace, at one time.
    pub name: &'a str,
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// Tells an object from an earlier one of the same name.
    pub uid: &'a str,
    /// Changes with every write.
    pub resource_version: &'a str,
}

impl Identity<'_> {
    /// The resourceVersion as a number. Those of one resource rise with each write, on all but some extension servers.
    pub(crate) fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }
}

/// A decoder for the protobuf form of `K`. See [`Object::PROTOBUF`].
#[derive(Debug)]
pub struct Protobuf<K>(pub(crate) fn(&[u8]) -> Result<K, prost::DecodeError>);

impl<K> Protobuf<K> {
    /// Decodes with `decode`, which is given the object's message. Use it to decode one type and keep a smaller one.
    pub const fn new(decode: fn(&[u8]) -> Result<K, prost::DecodeError>) -> Self {
        Self(decode)
    }
}

impl<K: prost::Message + Default> Protobuf<K> {
    /// Decodes with `K`'s own `prost::Message`.
    pub const fn prost() -> Self {
        Self(|bytes| K::decode(bytes))
    }
}

/// An [`Object`] that keeps its labels, and so can be listed by a label selector.
pub trait Labeled: Object {
    /// All of its labels.
    fn labels(&self) -> Option<&BTreeMap<String, String>>;

    /// The value of one label.
    fn label(&self, key: &str) -> Option<&str> {
        self.labels()?.get(key).map(String::as_str)
    }
}

/// An [`Object`] that keeps all of its metadata. For a projection with an `ObjectMeta`, that is one method.
#[diagnostic::on_unimplemented(
    note = "give `{Self}` a field `metadata: ObjectMeta`, and implement `HasMetadata::object_meta` to return it"
)]
pub trait HasMetadata: Object {
    /// Its `metadata`.
    fn object_meta(&self) -> &ObjectMeta;

    /// Whether its deletion has been asked for, and only finalizers or a grace period keep it.
    fn is_deleting(&self) -> bool {
        self.object_meta().deletion_timestamp.is_some()
    }
}

/// An [`Object`], or the `Arc` of one that a lister gives. `Via` only tells the two apart, and is always inferred.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither an `Object` nor an `Arc` of one")]
pub trait AsObject<Via> {
    /// See [`Object::identity`].
    fn object_identity(&self) -> Identity<'_>;
}

impl<K: Object> AsObject<()> for K {
    fn object_identity(&self) -> Identity<'_> {
        self.identity()
    }
}

impl<K: Object> AsObject<Arc<()>> for Arc<K> {
    fn object_identity(&self) -> Identity<'_> {
        K::identity(self)
    }
}

#[diagnostic::do_not_recommend]
impl<K: k8s_openapi::Metadata<Ty = ObjectMeta> + Object> HasMetadata for K {
    fn object_meta(&self) -> &ObjectMeta {
        self.metadata()
    }
}

impl HasMetadata for DynamicObject {
    fn object_meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}

impl HasMetadata for PartialObjectMetadata {
    fn object_meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}

#[diagnostic::do_not_recommend]
impl<K> Object for K
where
    K: k8s_openapi::Metadata<Ty = ObjectMeta> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    fn identity(&self) -> Identity<'_> {
        self.metadata().into()
    }

    fn shrink_to_fit(&mut self) {
        // JSON does not say how long a list is, so each `Vec` has grown by doubling. A clone has no room to spare.
        *self = self.clone();
    }
}

impl<K: k8s_openapi::Metadata<Ty = ObjectMeta> + Object> Labeled for K {
    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        self.metadata().labels.as_ref()
    }
}

impl<'a> From<&'a ObjectMeta> for Identity<'a> {
    fn from(meta: &'a ObjectMeta) -> Self {
        let text = |field: &'a Option<String>| field.as_deref().unwrap_or_default();
        Self {
            name: text(&meta.name),
            namespace: text(&meta.namespace),
            uid: text(&meta.uid),
            resource_version: text(&meta.resource_version),
        }
    }
}

/// The least `metadata` that a projection can have. For labels and the rest, use k8s-openapi's `ObjectMeta`.
#[derive(Clone, PartialEq, Eq, Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    /// See [`Identity::name`].
    #[prost(string, tag = "1")]
    #[serde(deserialize_with = "null_as_default")]
    pub name: String,
    /// See [`Identity::namespace`].
    #[prost(string, tag = "3")]
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,
    /// See [`Identity::uid`].
    #[prost(string, tag = "5")]
    #[serde(deserialize_with = "null_as_default")]
    pub uid: String,
    /// See [`Identity::resource_version`].
    #[prost(string, tag = "6")]
    #[serde(deserialize_with = "null_as_default")]
    pub resource_version: String,
}

impl Meta {
    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }
}

impl<'a> From<&'a Meta> for Identity<'a> {
    fn from(meta: &'a Meta) -> Self {
        Self { name: &meta.name, namespace: &meta.namespace, uid: &meta.uid, resource_version: &meta.resource_version }
    }
}

/// An object of any kind, with everything but its metadata left as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DynamicObject {
    /// Name, labels and the rest.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// The other top-level fields, such as `spec`. Items of a built-in list come without `kind` and `apiVersion`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// The metadata of an object of any kind. The server leaves the rest out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartialObjectMetadata {
    /// Name, labels and the rest.
    #[serde(default)]
    pub metadata: ObjectMeta,
}

impl Object for DynamicObject {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

impl Object for PartialObjectMetadata {
    const METADATA_ONLY: bool = true;

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

impl Labeled for DynamicObject {
    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        self.metadata.labels.as_ref()
    }
}

impl Labeled for PartialObjectMetadata {
    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        self.metadata.labels.as_ref()
    }
}

/// For `#[serde(default, deserialize_with = "kubeloop::null_as_default")]` on a field of a projection. Go writes an
/// empty list or map as `null`, which serde would otherwise refuse.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_null_in_metadata_is_an_empty_field_as_in_go() {
        let meta: super::Meta = serde_json::from_str(r#"{"name": "a", "namespace": null, "uid": null}"#).unwrap();
        assert_eq!(meta.key().to_string(), "a");
    }
}
