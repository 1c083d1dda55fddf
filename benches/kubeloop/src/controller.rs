//! A whole controller, under a manager with all its instruments.

use std::{future::pending, num::NonZeroU8, time::Duration};

use contender::{WORKERS, chosen};
use kubeloop::{k8s_openapi::api::core::v1::ConfigMap, prelude::*, serde_json::json};

const SHARDS: NonZeroU8 = NonZeroU8::new(16).unwrap();
/// What a slow service outside the cluster takes to answer.
const SLOW_CALL: Duration = Duration::from_millis(100);

struct Jobs {
    api: Api<ConfigMap>,
    cache: Lister<ConfigMap>,
    is_slow: bool,
}

impl Controller for Jobs {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(map) = self.cache.get(key) else { return Ok(()) };
        if let Some(data) = map.data.as_ref().filter(|data| data.get("done") != data.get("job")) {
            if self.is_slow {
                tokio::time::sleep(SLOW_CALL).await;
            }
            self.api.patch(key, &Patch::merge(json!({"data": {"done": data["job"]}}))).await?;
        }
        Ok(())
    }
}

pub async fn run() {
    let mut manager = Manager::new(Client::infer().unwrap().with_qps(0.0, 0));
    if chosen("sharded") {
        manager = manager.sharded_election(LeaderElection::new("default", "bench"), SHARDS);
    }
    let set_up = async |context: Context| {
        let (api, queue) =
            (context.api().namespace("default"), context.queue("bench", default_controller_rate_limiter()));
        let informer = context.informer(&api);
        context.enqueue(&informer, &queue, |event| [event.key()])?;
        context.run(Jobs { api, cache: informer.lister(), is_slow: chosen("slow") }, queue, WORKERS.into()).await
    };
    manager.sharded_controller("bench", set_up).run(pending()).await.unwrap();
}
