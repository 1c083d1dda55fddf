//! Create, update and delete: what they do for every kind. Mirrors the real server's `registry/generic/registry`.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::{
    Definition, Part, Refusal, Storage,
    collector::{CLEAN_UP, FOREGROUND, ORPHAN, definition_of},
    fields::{finalizers, is_deleting, meta},
    rules,
    store::Serialized,
};
use crate::{ObjectKey, client::Resource};

/// Between the number of the cluster and that of the change.
const UID_MIDDLE: &str = "-0000-4000-8000-";
/// The metadata that only the server writes.
const SERVER_OWNED: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"];

impl Storage {
    /// Creates an object for a test, with the status and the age that the test gave it. An empty `uid` is filled in.
    pub fn seed(
        &mut self,
        resource: &Resource,
        object: Value,
        uid: &str,
        generation: Option<i64>,
    ) -> Result<Arc<Serialized>, Refusal> {
        let namespace = match meta(&object, "namespace") {
            _ if !resource.is_namespaced() => String::new(),
            "" => "default".to_owned(),
            namespace => namespace.to_owned(),
        };
        if !namespace.is_empty() {
            self.ensure_namespace(&namespace);
        }
        let created = &object["metadata"]["creationTimestamp"];
        let uid = Some(uid).filter(|uid| !uid.is_empty() && !self.places.contains_key(*uid));
        let metadata = json!({"creationTimestamp": created, "uid": uid, "generation": generation});
        let kept = json!({"metadata": metadata, "status": object["status"]});
        let mut object = object;
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("resourceVersion");
        }
        self.create(resource, &namespace, object, kept)
    }

    /// `kept` is laid over what the server fills in.
    pub fn create(
        &mut self,
        resource: &Resource,
        namespace: &str,
        mut object: Value,
        mut kept: Value,
    ) -> Result<Arc<Serialized>, Refusal> {
        let definition = self.table(resource)?.traits.definition;
        identify(resource, namespace, &mut object)?;
        if resource.is_namespaced()
            && is_deleting(&self.get(&Resource::of::<Namespace>(), &ObjectKey::named(namespace))?.value)
        {
            return Err(Refusal::terminating(namespace));
        }
        if definition.is_custom() && self.ending_definition(&definition_of(resource)).is_some() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "Forbidden", "its definition is being deleted"));
        }
        if !meta(&object, "resourceVersion").is_empty() {
            let message = "resourceVersion should not be set on objects to be created";
            return Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "", message));
        }
        let uid = |serial: u64| format!("{:08x}{UID_MIDDLE}{serial:012x}", self.number);
        // A drive may have brought in objects that another server of this kind had made.
        let mut serial = self.version + 1;
        while self.places.contains_key(&uid(serial)) || self.gone.contains(&uid(serial)) {
            serial += 1;
        }
        if meta(&object, "name").is_empty() && !meta(&object, "generateName").is_empty() {
            object["metadata"]["name"] = generated_name(&object, serial).into();
        }
        for field in SERVER_OWNED {
            object["metadata"][field] = Value::Null;
        }
        object["metadata"]["uid"] = uid(serial).into();
        object["metadata"]["creationTimestamp"] = format!("{:.0}", self.now()).into();
        if rules::counts_generations(resource, definition) {
            object["metadata"]["generation"] = 1.into();
        }
        if definition.has_status() {
            object["status"] = rules::first_status(resource, definition, object["status"].take());
        }
        if !kept.is_null() {
            rules::drop_unset(&mut kept, definition);
            json_patch::merge(&mut object, &kept);
        }
        rules::admit(resource, definition, None, &mut object)?;
        let key = ObjectKey::new(namespace, meta(&object, "name"));
        if self.table(resource)?.objects.contains_key(&key) {
            let message = format_args!("{resource} {:?} already exists", key.name());
            return Err(Refusal::new(StatusCode::CONFLICT, "AlreadyExists", message));
        }
        Ok(self.put(resource, &key, object))
    }

    /// A `PUT`.
    pub fn replace(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        mut object: Value,
        part: Part,
    ) -> Result<(StatusCode, Arc<Serialized>), Refusal> {
        let (definition, namespace) = (self.table(resource)?.traits.definition, key.namespace().unwrap_or_default());
        identify(resource, namespace, &mut object)?;
        let (old, uid) = (self.get(resource, key), meta(&object, "uid"));
        if old.is_err() && rules::is_created_by_update(resource, definition) {
            if !uid.is_empty() {
                return Err(Refusal::conflict(key, "the object with this UID is gone"));
            }
            object["metadata"]["resourceVersion"] = Value::Null;
            return Ok((StatusCode::CREATED, self.create(resource, namespace, object, Value::Null)?));
        }
        check_precondition(key, &old?.value, "uid", uid)?;
        self.check_for_a_version(resource, &object)?;
        Ok((StatusCode::OK, self.update(resource, key, object, part)?))
    }

    /// Some kinds take no update without one, nor a patch that erases it.
    pub fn check_for_a_version(&self, resource: &Resource, new: &Value) -> Result<(), Refusal> {
        if meta(new, "resourceVersion").is_empty()
            && rules::needs_version(resource, self.table(resource)?.traits.definition)
        {
            return Err(Refusal::invalid("metadata.resourceVersion: must be specified for an update"));
        }
        Ok(())
    }

    /// Makes `new` the object's state, as far as `part` allows.
    pub fn update(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        new: Value,
        part: Part,
    ) -> Result<Arc<Serialized>, Refusal> {
        self.update_to_generation(resource, key, new, part, None)
    }

    /// The generation that a real server gave this state, if that is known, takes the place of our own count.
    /// It never goes down.
    pub fn update_to_generation(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        mut new: Value,
        part: Part,
        known: Option<u64>,
    ) -> Result<Arc<Serialized>, Refusal> {
        let (definition, stored) = (self.table(resource)?.traits.definition, self.get(resource, key)?);
        let old = &stored.value;
        identify(resource, key.namespace().unwrap_or_default(), &mut new)?;
        if meta(&new, "name") != key.name() {
            return Err(Refusal::bad_request("the name of the object does not match the name in the URL"));
        }
        check_precondition(key, old, "resourceVersion", meta(&new, "resourceVersion"))?;
        match (part, definition) {
            (Part::Whole, _) | (_, Definition::BuiltIn | Definition::CustomWithoutStatus) => {}
            (Part::Main, _) => new["status"] = old["status"].clone(),
            // The status of a built-in kind can be written together with most of its metadata.
            (Part::Status, Definition::BuiltInWithStatus) => {
                new["spec"] = old["spec"].clone();
                for &field in rules::metadata_kept_by_status(resource) {
                    new["metadata"][field] = old["metadata"][field].clone();
                }
            }
            (Part::Status, Definition::Custom) => {
                let status = new["status"].take();
                new.clone_from(old);
                new["status"] = status;
            }
        }
        if ![meta(old, "uid"), ""].contains(&meta(&new, "uid")) {
            return Err(Refusal::invalid("metadata.uid: field is immutable"));
        }
        if is_deleting(&new) && !is_deleting(old) {
            return Err(Refusal::invalid("metadata.deletionTimestamp: field is immutable; only a deletion sets it"));
        }
        for field in SERVER_OWNED {
            new["metadata"][field] = old["metadata"][field].clone();
        }
        rules::admit(resource, definition, Some(old), &mut new)?;
        if new == *old {
            return Ok(stored);
        }
        if let Some(generation) = old["metadata"]["generation"].as_u64() {
            let is_of_the_status = part == Part::Status && definition.has_status();
            let has_new_intent = !is_of_the_status && rules::changes_intent(resource, definition, old, &new);
            let counted = generation.saturating_add(has_new_intent.into());
            new["metadata"]["generation"] = known.map_or(counted, |known| known.max(generation)).into();
        }
        if is_deleting(old) {
            if finalizers(&new).iter().any(|finalizer| !finalizers(old).contains(finalizer)) {
                return Err(Refusal::invalid(
                    "metadata.finalizers: none can be added while the object is being deleted",
                ));
            }
            if finalizers(&new).is_empty() && old["metadata"]["deletionGracePeriodSeconds"] == 0 {
                self.remove(resource, key);
                return Ok(Serialized::new(new));
            }
        }
        Ok(self.put(resource, key, new))
    }

    /// Answers with the object if it is only marked, and otherwise with a Status.
    pub fn delete(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        options: &Value,
    ) -> Result<Arc<Serialized>, Refusal> {
        let (old, asked) = (&self.get(resource, key)?.value, options["gracePeriodSeconds"].as_u64());
        // A deletion that has begun can only be made shorter, and only by asking for that.
        let grace = match old["metadata"]["deletionGracePeriodSeconds"].as_u64() {
            Some(earlier) => asked.unwrap_or(earlier).min(earlier),
            None => rules::grace_period(resource, old, asked),
        };
        self.delete_within(grace, resource, key, options)
    }

    /// The same, with exactly this grace period.
    pub fn delete_within(
        &mut self,
        grace: u64,
        resource: &Resource,
        key: &ObjectKey,
        options: &Value,
    ) -> Result<Arc<Serialized>, Refusal> {
        let stored = self.get(resource, key)?;
        let old = &stored.value;
        for field in ["uid", "resourceVersion"] {
            match options["preconditions"][field].as_str() {
                // Unlike in an update, that is a value like any other.
                Some("") => return Err(Refusal::conflict(key, format_args!("its {field} is not empty"))),
                wanted => check_precondition(key, old, field, wanted.unwrap_or_default())?,
            }
        }
        if *resource == Resource::of::<Namespace>() {
            return self.begin_to_delete_namespace(
                resource,
                key,
                stored.clone(),
                options["propagationPolicy"].as_str(),
            );
        }
        let mut new = old.clone();
        let has_a_policy = finalizers(old).iter().any(|name| name == ORPHAN || name == FOREGROUND);
        let default = rules::default_propagation(resource).filter(|_| !has_a_policy);
        set_propagation(&mut new, options["propagationPolicy"].as_str().or(default));
        if resource.group() == "apiextensions.k8s.io"
            && !is_deleting(old)
            && !finalizers(old).contains(&CLEAN_UP.into())
        {
            new["metadata"]["finalizers"] = finalizers(&new).iter().cloned().chain([CLEAN_UP.into()]).collect();
        }
        let earlier = old["metadata"]["deletionGracePeriodSeconds"].as_u64();
        if grace == 0 && finalizers(&new).is_empty() {
            self.remove(resource, key);
            let details = json!({"name": key.name(), "kind": resource.plural(), "uid": meta(old, "uid")});
            return Ok(Serialized::new(
                json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "details": details}),
            ));
        }
        if earlier.is_some_and(|earlier| earlier <= grace) {
            let has_a_new_policy = earlier == Some(0) && finalizers(&new) != finalizers(old);
            return Ok(if has_a_new_policy { self.put(resource, key, new) } else { stored });
        }
        let due = self.now().checked_add(Duration::from_secs(grace)).map_err(Refusal::bad_request)?;
        new["metadata"]["deletionTimestamp"] = format!("{due:.0}").into();
        new["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        if let Some(generation) = old["metadata"]["generation"].as_u64().filter(|_| earlier.is_none()) {
            new["metadata"]["generation"] = (generation + 1).into();
        }
        Ok(self.put(resource, key, new))
    }

    /// The collector ends it, once it is empty.
    fn begin_to_delete_namespace(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        stored: Arc<Serialized>,
        policy: Option<&str>,
    ) -> Result<Arc<Serialized>, Refusal> {
        if ["default", "kube-system", "kube-public"].contains(&key.name()) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "Forbidden", "this namespace may not be deleted"));
        } else if is_deleting(&stored.value) {
            return Ok(stored);
        }
        let mut new = stored.value.clone();
        set_propagation(&mut new, policy);
        let now = format!("{:.0}", self.now());
        json_patch::merge(
            &mut new,
            &json!({"metadata": {"deletionTimestamp": now}, "status": {"phase": "Terminating"}}),
        );
        Ok(self.put(resource, key, new))
    }
}

/// Whether this server made the object's name up. It then ends as the UID does.
pub fn has_a_generated_name(object: &Value) -> bool {
    let serial =
        meta(object, "uid").split_once(UID_MIDDLE).and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok());
    serial.is_some_and(|serial| meta(object, "name") == generated_name(object, serial))
}

fn generated_name(object: &Value, serial: u64) -> String {
    format!("{:.58}{serial:05x}", meta(object, "generateName"))
}

/// The policy of a deletion is kept as a finalizer, for the collector.
fn set_propagation(object: &mut Value, policy: Option<&str>) {
    let wanted = match policy {
        None => return,
        Some("Orphan") => Some(ORPHAN),
        Some("Foreground") => Some(FOREGROUND),
        Some(_) => None,
    };
    let others = finalizers(object).iter().filter(|name| **name != ORPHAN && **name != FOREGROUND).cloned();
    object["metadata"]["finalizers"] = others.chain(wanted.map(Value::from)).collect();
    rules::drop_unset(&mut object["metadata"], Definition::BuiltIn);
}

/// Makes sure that `object` is one, and that it says what it is and where it lives.
fn identify(resource: &Resource, namespace: &str, object: &mut Value) -> Result<(), Refusal> {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if !object.is_object() || !is_map(&object["metadata"]) {
        return Err(Refusal::bad_request("the body and its metadata must be JSON objects"));
    }
    if resource.is_namespaced() && ![namespace, ""].contains(&meta(object, "namespace")) {
        return Err(Refusal::bad_request("the namespace of the object does not match the namespace in the URL"));
    }
    object["metadata"]["namespace"] = resource.is_namespaced().then_some(namespace).into();
    object["apiVersion"] = resource.api_version().into();
    object["kind"] = resource.kind().into();
    Ok(())
}

fn check_precondition(key: &ObjectKey, object: &Value, field: &str, wanted: &str) -> Result<(), Refusal> {
    match meta(object, field) {
        actual if wanted.is_empty() || wanted == actual => Ok(()),
        actual => Err(Refusal::conflict(key, format_args!("its {field} is {actual}, not {wanted}"))),
    }
}
