//! Asking the server what it serves. Mirrors `discovery/discovery_client.go`.

use http::Method;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    Client, Error, Request, Resource,
    api::JSON,
    resource::group_path,
    wire::{MAX_OBJECT_BYTES, Raw},
};
use crate::object::null_as_default;

#[derive(Deserialize)]
struct Groups {
    #[serde(default, deserialize_with = "null_as_default")]
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default, deserialize_with = "null_as_default")]
    versions: Vec<GroupVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupVersion {
    group_version: String,
}

#[derive(Deserialize)]
struct Resources {
    #[serde(default, deserialize_with = "null_as_default")]
    resources: Vec<Served>,
}

#[derive(Deserialize)]
struct Served {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Client {
    /// Every `apiVersion` that the server offers, the preferred one of each group first.
    pub async fn api_versions(&self) -> Result<Vec<String>, Error> {
        let Groups { groups } = self.get_json("/apis".into()).await?;
        let versions = groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
        Ok(std::iter::once("v1".to_owned()).chain(versions).collect())
    }

    /// The resources of one `apiVersion`, without subresources. Empty if it is not served.
    pub async fn resources(&self, api_version: &str) -> Result<Vec<Resource>, Error> {
        let Resources { resources } = match self.get_json(group_path(api_version)?).await {
            Err(error) if error.is_not_found() => {
                // Every API server has this path. A gateway that has lost its route answers 404 here too.
                self.get_json::<IgnoredAny>("/api".into()).await?;
                return Ok(Vec::new());
            }
            other => other?,
        };
        let resource = |Served { name, kind, namespaced }| {
            (if namespaced { Resource::namespaced } else { Resource::cluster })(api_version, &kind, &name)
        };
        Ok(resources.into_iter().filter(|served| !served.name.contains('/')).map(resource).collect())
    }

    async fn get_json<T: DeserializeOwned>(&self, path: String) -> Result<T, Error> {
        let request = Request::new(Method::GET, path).accepting(JSON);
        let response = self.send(request.clone()).await?;
        let body = response.bytes(MAX_OBJECT_BYTES).await.map_err(|cause| request.broke(cause))?;
        if let Some(status) = Raw::json(body.clone()).status() {
            return Err(request.refused(status));
        }
        serde_json::from_slice(&body).map_err(|cause| request.undecodable(cause))
    }
}
