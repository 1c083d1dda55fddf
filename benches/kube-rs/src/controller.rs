//! A whole controller.

use std::{sync::Arc, time::Duration};

use contender::WORKERS;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::{Action, Config},
        watcher,
    },
};
use serde_json::json;

pub async fn run() {
    let api = Api::<ConfigMap>::namespaced(Client::try_default().await.unwrap(), "default");
    Controller::new(api.clone(), watcher::Config::default())
        .with_config(Config::default().concurrency(WORKERS))
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_millis(5)), Arc::new(api))
        .for_each(|_| async {})
        .await;
}

async fn reconcile(map: Arc<ConfigMap>, api: Arc<Api<ConfigMap>>) -> Result<Action, kube::Error> {
    if let Some(data) = map.data.as_ref().filter(|data| data.get("done") != data.get("job")) {
        let patch = Patch::Merge(json!({"data": {"done": data["job"]}}));
        api.patch(&map.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(Action::await_change())
}
