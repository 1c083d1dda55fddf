//! Scale, eviction and logs.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::autoscaling::v1::Scale;
use serde_json::json;

use super::{
    Api, DeleteOptions, Error, Patch, Request,
    api::{JSON, with_query},
};
use crate::{DynamicObject, Object, ObjectKey};

/// The server is asked to cut a log short here.
const MAX_LOG_BYTES: usize = 16 << 20;

/// Which part of a Pod's log to read. The default is the first 16 MiB of the log of its only container.
#[derive(Clone, Debug, Default)]
pub struct LogOptions {
    container: String,
    tail_lines: Option<u32>,
    since: Option<Duration>,
    previous: bool,
}

impl LogOptions {
    /// Of this container.
    pub fn container(self, name: &str) -> Self {
        Self { container: name.to_owned(), ..self }
    }

    /// Only this many lines from its end.
    pub fn tail_lines(self, count: u32) -> Self {
        Self { tail_lines: Some(count), ..self }
    }

    /// Only the lines that are at most this old, in whole seconds.
    pub fn since(self, age: Duration) -> Self {
        Self { since: Some(age), ..self }
    }

    /// Of the container's last run, rather than its present one.
    pub fn previous(self) -> Self {
        Self { previous: true, ..self }
    }
}

impl<K: Object> Api<K> {
    /// Reads how many replicas are wanted and present, of any resource that can be scaled.
    pub async fn scale(&self, key: impl Into<ObjectKey>) -> Result<Scale, Error> {
        self.fetch_scale(Request::new(Method::GET, self.object_path(&key.into())? + "/scale")).await
    }

    /// Sets how many replicas are wanted. The reply is not the object, so listers show this write only once their
    /// watch has reported it. [`scale`](Self::scale) is never behind.
    pub async fn set_scale(&self, key: impl Into<ObjectKey>, replicas: i32) -> Result<Scale, Error> {
        let Patch { content_type, body, .. } = Patch::merge(json!({"spec": {"replicas": replicas}}));
        let request = Request::new(Method::PATCH, self.object_path(&key.into())? + "/scale");
        self.fetch_scale(request.with_json(content_type, &body)).await
    }

    /// Deletes a Pod, unless its PodDisruptionBudget forbids that. The server then answers 429. Listers show
    /// the deletion only once their watch has reported it.
    pub async fn evict(&self, key: impl Into<ObjectKey>, options: &DeleteOptions) -> Result<(), Error> {
        let key = key.into();
        let metadata = json!({"name": key.name()});
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options.0});
        let request = Request::new(Method::POST, self.object_path(&key)? + "/eviction");
        self.fetch(&request.with_json(JSON, &eviction)).await.map(drop)
    }

    /// Reads a Pod's log, as far as it goes now. Bytes that are not UTF-8 are replaced.
    pub async fn logs(&self, key: impl Into<ObjectKey>, options: &LogOptions) -> Result<String, Error> {
        let number = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
        let query = [
            ("container", options.container.as_str()),
            ("tailLines", &number(options.tail_lines.map(u64::from))),
            ("sinceSeconds", &number(options.since.map(|age| age.as_secs().max(1)))),
            ("previous", if options.previous { "true" } else { "" }),
            ("limitBytes", &MAX_LOG_BYTES.to_string()),
        ];
        let request = Request::new(Method::GET, with_query(self.object_path(&key.into())? + "/log", &query));
        // The server may go a little past its limit.
        let bytes = self.client().send(request.clone()).await?.bytes(2 * MAX_LOG_BYTES).await;
        Ok(String::from_utf8_lossy(&bytes.map_err(|cause| request.broke(cause))?).into_owned())
    }

    async fn fetch_scale(&self, request: Request) -> Result<Scale, Error> {
        let reply = self.fetch(&request).await?.decode::<DynamicObject>(false);
        let mut scale = json!(reply.map_err(|cause| request.undecodable(cause))?);
        // OpenShift's DeploymentConfigs answer in an older form.
        if scale["apiVersion"] == "extensions/v1beta1" {
            let status =
                json!({"replicas": scale["status"]["replicas"], "selector": scale["status"]["targetSelector"]});
            scale = json!({"metadata": scale["metadata"], "spec": scale["spec"], "status": status});
        }
        let mut scale: Scale = serde_json::from_value(scale).map_err(|cause| request.undecodable(cause))?;
        // The server leaves a zero out.
        scale.spec.get_or_insert_default().replicas.get_or_insert(0);
        Ok(scale)
    }
}
