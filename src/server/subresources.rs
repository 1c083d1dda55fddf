//! `scale` and `eviction`.

use std::sync::Arc;

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Part, Refusal, Storage,
    fields::{body, is_deleting, items, meta},
    kinds::built_in_spelling,
    patch::patched,
    store::Serialized,
};
use crate::{
    ObjectKey,
    client::{Request, Resource},
    selector::LabelSelector,
};

impl Storage {
    pub fn scale(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        request: &Request,
    ) -> Result<Arc<Serialized>, Refusal> {
        let traits = self.table(resource)?.traits.clone();
        if traits.definition.is_custom() && traits.schema.is_none() && traits.scale.is_none() {
            return Err(Refusal::not_modelled(format_args!("the scale of {resource} without their definition")));
        }
        let pointers = traits.scale.as_ref().ok_or_else(|| Refusal::not_served(format_args!("{resource}/scale")))?;
        let mut object = self.get(resource, key)?.value.clone();
        let scale = match request.method {
            Method::GET => return Ok(scale_of(&object, pointers)),
            Method::PUT => body(request)?,
            Method::PATCH => patched(scale_of(&object, pointers).value.clone(), request, &traits)?,
            _ => return Err(Refusal::not_modelled(format_args!("{request:?}"))),
        };
        let replicas = match &scale["spec"]["replicas"] {
            Value::Null => 0,
            other if !other.is_i64() && request.method == Method::PATCH => {
                return Err(Refusal::invalid("spec.replicas is no integer"));
            }
            other => other.as_i64().ok_or_else(|| Refusal::bad_request("spec.replicas is no integer"))?,
        };
        if replicas < 0 {
            return Err(Refusal::invalid("spec.replicas: must be greater than or equal to 0"));
        }
        let change = pointers[0]
            .rsplit('/')
            .filter(|step| !step.is_empty())
            .fold(json!(replicas), |inner, step| json!({step: inner}));
        json_patch::merge(&mut object, &change);
        object["metadata"]["resourceVersion"] = scale["metadata"]["resourceVersion"].clone();
        Ok(scale_of(&self.update(resource, key, object, Part::Main)?.value, pointers))
    }

    /// Deletes a Pod, if its PodDisruptionBudget allows that.
    pub fn evict(&mut self, pods: &Resource, key: &ObjectKey, eviction: &Value) -> Result<Arc<Serialized>, Refusal> {
        let pod = self.get(pods, key)?;
        let budgets = Resource::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
        let labels = Deserialize::deserialize(&pod.value["metadata"]["labels"]).ok();
        let covers = |budget: &Value| {
            let selector = selector_from(&budget["spec"]["selector"]);
            meta(budget, "namespace") == meta(&pod.value, "namespace")
                && selector.is_some_and(|it| it.matches(labels.as_ref()))
        };
        let is_at_work = !is_deleting(&pod.value) && pod.value["status"]["phase"] == "Running";
        let mut covering = self.table(&budgets)?.objects.iter().filter(|(_, it)| is_at_work && covers(&it.value));
        let budget = covering.next().map(|(key, budget)| (key.clone(), budget.value.clone()));
        if covering.next().is_some() {
            let message = "This pod has more than one PodDisruptionBudget";
            return Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "", message));
        }
        if let Some((budget_key, mut budget)) = budget.filter(|(_, budget)| counts_against(&pod.value, budget)) {
            let Some(left) = budget["status"]["disruptionsAllowed"].as_u64().unwrap_or(0).checked_sub(1) else {
                let message = "Cannot evict pod as it would violate the pod's disruption budget.";
                return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
                    .with_cause("DisruptionBudget"));
            };
            budget["status"]["disruptionsAllowed"] = left.into();
            self.update(&budgets, &budget_key, budget, Part::Status)?;
        }
        self.delete(pods, key, &eviction["deleteOptions"])?;
        Ok(Serialized::new(
            json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201}),
        ))
    }
}

/// A Pod that is not ready may go while the others are enough, or if the budget always lets such Pods go.
fn counts_against(pod: &Value, budget: &Value) -> bool {
    let is_ready = items(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
    let [healthy, wanted] = ["currentHealthy", "desiredHealthy"].map(|it| budget["status"][it].as_u64().unwrap_or(0));
    is_ready || !((1..=healthy).contains(&wanted) || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow")
}

fn scale_of(object: &Value, [wanted, present, selector]: &[String; 3]) -> Arc<Serialized> {
    let kept = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];
    let metadata = Value::from_iter(kept.map(|field| (field, object["metadata"][field].clone())));
    let count = |pointer: &str| object.pointer(pointer).cloned().unwrap_or(0.into());
    let mut status = json!({"replicas": count(present)});
    let selector = match object.pointer(selector).filter(|_| !selector.is_empty()) {
        Some(Value::String(text)) => Some(text.clone()),
        Some(labels) if object["kind"] == "ReplicationController" => {
            selector_from(&json!({"matchLabels": labels})).map(|it| it.to_string())
        }
        other => other.and_then(selector_from).map(|it| it.to_string()),
    };
    if let Some(selector) = selector {
        status["selector"] = selector.into();
    }
    // The real server gives a built-in workload one replica by default, and leaves a zero out.
    let is_built_in = built_in_spelling(
        object["apiVersion"].as_str().unwrap_or_default(),
        object["kind"].as_str().unwrap_or_default(),
    )
    .is_some();
    let replicas = object.pointer(wanted).cloned().unwrap_or(u8::from(is_built_in).into());
    let spec = if replicas == 0 { json!({}) } else { json!({"replicas": replicas}) };
    Serialized::new(
        json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": spec, "status": status}),
    )
}

fn selector_from(spec: &Value) -> Option<LabelSelector> {
    let selector = k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector::deserialize(spec);
    LabelSelector::from_spec(Some(&selector.ok()?)).ok()
}
