//! Evicts the Pods that read a copy only when they start, after that copy has changed.
//!
//! A disruption budget can refuse an eviction for a long time, and the operator can die meanwhile. So the same write
//! that changes the copy marks it, and the mark stays until the Pods are gone.

use k8s_openapi::api::core::v1::Pod;
use kubeloop::{
    DynamicObject, PartialObjectMetadata,
    client::{DeleteOptions, ListOptions},
    prelude::*,
    selector::LabelSelector,
};
use serde_json::{Value, json};

/// The most that a label's value may hold.
pub const LONGEST_LABEL: usize = 63;
/// On a Pod: the name of the copy that it reads.
const RESTART_FOR: &str = "example.com/restart-for";
/// On a copy: when the youngest Pod that has its old content was created, in Unix seconds. Later Pods are spared.
const RESTART_UP_TO: &str = "example.com/restart-up-to";

/// One step for the JSON patch that changes `copy`. `None` if no Pod reads it.
pub async fn step_that_marks(api: &Api<DynamicObject>, copy: &DynamicObject) -> Result<Option<Value>, SyncError> {
    // No label can name it.
    if copy.name().len() > LONGEST_LABEL {
        return Ok(None);
    }
    let youngest = readers(api, copy)?.list(&ListOptions::default()).await?.items.iter().map(created).max();
    let path = format!("/metadata/labels/{}", RESTART_UP_TO.replace('/', "~1"));
    Ok(youngest.map(|seconds| json!({"op": "add", "path": path, "value": seconds.to_string()})))
}

/// Evicts the Pods that the mark on `copy` speaks of, and then takes the mark off.
pub async fn evict_if_marked(api: &Api<DynamicObject>, copy: &DynamicObject) -> Result<(), SyncError> {
    let Some(mark) = copy.label(RESTART_UP_TO) else { return Ok(()) };
    let (up_to, readers): (i64, _) = (mark.parse()?, readers(api, copy)?);
    for pod in readers.list(&ListOptions::default()).await?.items.iter().filter(|pod| created(pod) <= up_to) {
        readers.evict(pod.key(), &DeleteOptions::default().if_same(pod)).await?;
    }
    let unmark = Patch::merge(json!({"metadata": {"labels": {RESTART_UP_TO: null}}}));
    api.patch(copy.key(), &unmark.if_unchanged(copy)).await?;
    Ok(())
}

fn readers(api: &Api<DynamicObject>, copy: &DynamicObject) -> Result<Api<PartialObjectMetadata>, SyncError> {
    let pods = api.client().api_at(Resource::of::<Pod>()).namespace(copy.identity().namespace);
    Ok(pods.labels(LabelSelector::everything().and_equals(RESTART_FOR, copy.name())?))
}

fn created(pod: &PartialObjectMetadata) -> i64 {
    pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second())
}
