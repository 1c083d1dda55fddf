//! Evicts the Pods that read a copy only when they start, after that copy has changed.
//!
//! A disruption budget can refuse an eviction for a long time, and the operator can die meanwhile. So the same write
//! that changes the copy marks it, and the mark stays until the Pods are gone.
//!
//! A copy that is made may take the place of an earlier one, so that counts as a change too. Every older Pod with the
//! label is evicted, even one that was only waiting for the copy, or has finished. So label only Pods that something
//! makes again, such as those of a Deployment, and not those of a Job.
//!
//! The mark is worked out just before that write. A Pod that is created while the write is on its way may start with
//! the old content, and is spared all the same.

use k8s_openapi::api::core::v1::Pod;
use kubeloop::{
    DynamicObject, PartialObjectMetadata,
    client::{DeleteOptions, ListOptions},
    prelude::*,
    selector::LabelSelector,
};
use serde_json::json;

/// The most that a label's value may hold.
pub const LONGEST_LABEL: usize = 63;
/// On a Pod: the name of the copy that it reads.
const RESTART_FOR: &str = "example.com/restart-for";
/// On a copy: when the youngest Pod that has its old content was created, in Unix seconds. Later Pods are spared.
pub const RESTART_UP_TO: &str = "example.com/restart-up-to";

/// The value of [`RESTART_UP_TO`] for the write that makes or changes the copy at `key`. `None` if no Pod reads it.
pub async fn mark_for(api: &Api<DynamicObject>, key: &ObjectKey) -> Result<Option<String>, SyncError> {
    // No label can name it.
    if key.name().len() > LONGEST_LABEL {
        return Ok(None);
    }
    let youngest = readers(api, key)?.list(&ListOptions::default()).await?.items.iter().map(created).max();
    Ok(youngest.map(|seconds| seconds.to_string()))
}

/// Evicts the Pods that the mark on `copy` speaks of, and then takes the mark off.
pub async fn evict_if_marked(api: &Api<DynamicObject>, copy: &DynamicObject) -> Result<(), SyncError> {
    let Some(mark) = copy.label(RESTART_UP_TO) else { return Ok(()) };
    let (up_to, readers): (i64, _) = (mark.parse()?, readers(api, &copy.key())?);
    let mut outcome = Ok(());
    for pod in readers.list(&ListOptions::default()).await?.items.iter().filter(|pod| created(pod) <= up_to) {
        match readers.evict(pod.key(), &DeleteOptions::default().if_same(pod)).await {
            Err(error) if error.is_missing_object() => {}
            // There was no answer, and each further eviction would wait as long again.
            Err(error) if error.failure().is_some() => return Err(error.into()),
            evicted => outcome = outcome.and(evicted),
        }
    }
    outcome?;
    let unmark = Patch::merge(json!({"metadata": {"labels": {RESTART_UP_TO: null}}}));
    api.patch(copy.key(), &unmark.if_unchanged(copy)).await?;
    Ok(())
}

fn readers(api: &Api<DynamicObject>, copy: &ObjectKey) -> Result<Api<PartialObjectMetadata>, SyncError> {
    let pods = api.client().api_at(Resource::of::<Pod>()).namespace(copy.namespace().unwrap_or_default());
    Ok(pods.labels(LabelSelector::everything().and_equals(RESTART_FOR, copy.name())?))
}

fn created(pod: &PartialObjectMetadata) -> i64 {
    pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second())
}
