//! What every operator of a custom resource needs: a type and a definition for it, owners, finalizers and conditions.
//!
//! `examples/operator.rs` uses all of it.

#[cfg(feature = "crd")]
mod crd;

use std::{borrow::Cow, collections::BTreeMap};

#[cfg(feature = "crd")]
pub use crd::{Crd, conditions_schema};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, OwnerReference, Time};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use crate::{
    AsObject, Env, HasMetadata, Identity, Labeled, Object, ObjectKey, PartialObjectMetadata,
    client::{Api, Error, Patch, Resource},
    informer::Event,
    object::null_as_default,
};

/// A custom resource of the usual shape, with your own types for its spec and its status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "Spec: Deserialize<'de>, Status: Deserialize<'de> + Default"))]
pub struct CustomObject<Spec, Status> {
    /// Name, labels and the rest.
    pub metadata: ObjectMeta,
    /// What the user wants. A spec without fields is `struct Spec {}`; `()` and `struct Spec;` do not decode.
    /// If an object may lack it, use an `Option`.
    pub spec: Spec,
    /// What the controller has seen. The default until it has written one.
    #[serde(default, deserialize_with = "read_status", skip_serializing_if = "holds_nothing")]
    pub status: Status,
}

/// With `()` for the status, any that an object has is ignored.
fn read_status<'de, D: Deserializer<'de>, Status: Deserialize<'de> + Default>(from: D) -> Result<Status, D::Error> {
    if size_of::<Status>() == 0 {
        IgnoredAny::deserialize(from).map(|_| Status::default())
    } else {
        null_as_default(from)
    }
}

/// With `()` for the status, the definition has none, and an apply may not name it.
fn holds_nothing<Status: Serialize>(status: &Status) -> bool {
    size_of::<Status>() == 0 && serde_json::to_value(status).is_ok_and(|it| it.is_null())
}

impl<Spec, Status> Object for CustomObject<Spec, Status>
where
    Spec: DeserializeOwned + Send + Sync + 'static,
    Status: DeserializeOwned + Default + Send + Sync + 'static,
{
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

impl<Spec, Status> Labeled for CustomObject<Spec, Status>
where
    Self: Object,
{
    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        self.metadata.labels.as_ref()
    }
}

impl<Spec, Status> HasMetadata for CustomObject<Spec, Status>
where
    Self: Object,
{
    fn object_meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}

/// For the `ownerReferences` of an object that `owner` controls. The garbage collector deletes it with its owner.
///
/// It does not set `block_owner_deletion`, which some clusters allow only with the right to update the owner's
/// `finalizers`. Set that if a foreground deletion of the owner should wait for the object.
pub fn owner_reference<Via>(resource: &Resource, owner: &impl AsObject<Via>) -> OwnerReference {
    let Identity { name, uid, .. } = owner.object_identity();
    let (api_version, kind) = (resource.api_version().into(), resource.kind().into());
    OwnerReference {
        api_version,
        kind,
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

/// Whether this very `owner` controls the object, rather than nobody, another, or an earlier one of its name.
pub fn is_controlled_by<Via>(metadata: &ObjectMeta, owner: &impl AsObject<Via>) -> bool {
    controller_of(metadata).is_some_and(|controller| controller.uid == owner.object_identity().uid)
}

/// For [`Context::enqueue`](crate::controllers::Context::enqueue): maps an event of an owned object to the key of its
/// controlling owner, if that is one of `resource`. When the owner changes, it gives both.
pub fn owners<K: HasMetadata>(resource: Resource) -> impl Fn(&Event<K>) -> Vec<ObjectKey> + Send + 'static {
    let owner_key = move |owned: &K| {
        let owner = controller_of(owned.object_meta())?;
        // A reference keeps the version that it was made with, so only the group counts.
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        let namespace = if resource.is_namespaced() { owned.identity().namespace } else { "" };
        ((group, &*owner.kind) == (resource.group(), resource.kind())).then(|| ObjectKey::new(namespace, &owner.name))
    };
    move |event| event.objects().filter_map(|owned| owner_key(owned)).collect()
}

fn controller_of(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// A mark on an object that holds up its deletion until the controller has cleaned up after it.
///
/// If you build the metadata yourself, leave its version out. `add` and `remove` then `get` the object first, and take
/// one with another UID for gone. With a version, it must hold all of the object's finalizers, or the others are lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finalizer(
    /// A name with your domain, such as `example.com/cleanup`.
    pub &'static str,
);

impl Finalizer {
    /// Whether the object has it.
    pub fn is_on(self, metadata: &ObjectMeta) -> bool {
        metadata.finalizers.iter().flatten().any(|name| name == self.0)
    }

    /// Adds it, unless it is there. Do this before making anything that will need cleaning up.
    pub async fn add<K: Object>(self, api: &Api<K>, metadata: &ObjectMeta) -> Result<(), Error> {
        self.set(api, metadata, true).await
    }

    /// Removes it, if it is there. An object that is being deleted ends with its last finalizer.
    pub async fn remove<K: Object>(self, api: &Api<K>, metadata: &ObjectMeta) -> Result<(), Error> {
        self.set(api, metadata, false).await
    }

    async fn set<K: Object>(self, api: &Api<K>, metadata: &ObjectMeta, wanted: bool) -> Result<(), Error> {
        let Identity { namespace, name, uid, resource_version } = metadata.into();
        let key = ObjectKey::new(namespace, name);
        let mut metadata = Cow::Borrowed(metadata);
        if resource_version.is_empty() {
            match api.decoding::<PartialObjectMetadata>().get(&key).await {
                Err(error) if !wanted && error.is_missing_object() => return Ok(()),
                Ok(other) if !uid.is_empty() && other.identity().uid != uid => {
                    return if wanted {
                        Err(Error::Invalid(format!("{key} is gone, and another has its name")))
                    } else {
                        Ok(())
                    };
                }
                object => metadata = Cow::Owned(object?.metadata),
            }
        }
        if self.is_on(&metadata) == wanted {
            return Ok(());
        }
        let others = metadata.finalizers.iter().flatten().map(String::as_str).filter(|&name| name != self.0);
        let all: Vec<_> = others.chain(wanted.then_some(self.0)).collect();
        // The list is replaced whole, so without the version this could undo another controller's change to it.
        let patch = json!({"metadata": {"finalizers": all, "resourceVersion": metadata.resource_version}});
        api.patch(key, &Patch::merge(patch)).await.map(drop)
    }
}

/// A condition that holds or does not, as seen now at the object's present generation.
pub fn condition(env: &Env, metadata: &ObjectMeta, kind: &str, holds: bool, reason: &str, message: &str) -> Condition {
    Condition {
        type_: kind.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: metadata.generation,
        last_transition_time: Time(env.now()),
    }
}

/// Puts `new` into the list, and says whether that changed anything, and so whether the status needs writing.
/// The time of the last transition stays unless the condition's status differs.
pub fn set_condition(conditions: &mut Vec<Condition>, mut new: Condition) -> bool {
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == new.type_) else {
        conditions.push(new);
        return true;
    };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    std::mem::replace(old, new) != *old
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_condition_keeps_its_time_until_its_status_flips() {
        let (env, mut conditions) = (Env::simulated(jiff::Timestamp::UNIX_EPOCH, 0), Vec::new());
        let mut seen = Vec::new();
        for (holds, reason) in [(false, "A"), (false, "A"), (false, "B"), (true, "B")] {
            let changed =
                set_condition(&mut conditions, condition(&env, &ObjectMeta::default(), "Ready", holds, reason, ""));
            seen.push((changed, conditions[0].last_transition_time.0.as_second()));
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!((seen, conditions.len()), (vec![(true, 0), (false, 0), (true, 0), (true, 3)], 1));
    }

    #[test]
    fn only_controlling_owners_of_the_right_kind_are_enqueued_and_a_change_gives_both() {
        let pod = |api_version: &str, name: &str, controller: bool| {
            let owner =
                json!({"apiVersion": api_version, "kind": "Site", "name": name, "uid": "", "controller": controller});
            Arc::new(
                serde_json::from_value::<Pod>(json!({"metadata": {"namespace": "ns", "ownerReferences": [owner]}}))
                    .unwrap(),
            )
        };
        let keys = |old, new| owners(Resource::namespaced("a.io/v1", "Site", "sites"))(&Event::Updated { old, new });
        assert_eq!(
            keys(pod("a.io/v1", "x", true), pod("a.io/v2", "y", true)),
            [ObjectKey::new("ns", "x"), ObjectKey::new("ns", "y")]
        );
        assert_eq!(keys(pod("b.io/v1", "x", true), pod("a.io/v1", "y", false)), []);
    }
}
