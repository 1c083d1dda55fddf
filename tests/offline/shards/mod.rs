//! Several replicas that share the keys of one controller.

mod caches;
mod dealing;
mod leases;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU8,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kubeloop::{
    client::Request,
    k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap},
    prelude::*,
    testing::{Fault, Faulty, MemoryServer},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::harness::*;

const KEYS: usize = 40;

/// Signs each ConfigMap whose `data.job` is not yet done. `data.seconds` says how long that takes.
struct Signer {
    replica: &'static str,
    api: Api<ConfigMap>,
    cache: Lister<ConfigMap>,
    syncs: Syncs,
}

/// Who began a sync of which key.
type Syncs = Arc<Mutex<Vec<(&'static str, ObjectKey)>>>;

impl Controller for Signer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        self.syncs.lock().push((self.replica, key.clone()));
        let Some(data) = self.cache.get(key).and_then(|map| map.data.clone()) else { return Ok(()) };
        if data.get("job") != data.get("done") {
            sleep(Duration::from_secs(data.get("seconds").map_or(Ok(0), |text| text.parse())?)).await;
            self.api.patch(key, &Patch::merge(json!({"data": {"done": data["job"], "by": self.replica}}))).await?;
        }
        Ok(())
    }
}

struct Fleet {
    server: MemoryServer,
    syncs: Syncs,
    hashed_part: fn(&ObjectKey) -> String,
    /// Whether the workers run in a scope, on an informer of the context around it.
    in_a_scope: bool,
    jobs: u32,
}

fn maps() -> Resource {
    Resource::of::<ConfigMap>()
}

fn key(number: usize) -> ObjectKey {
    ObjectKey::new(&format!("ns-{}", number % 5), &format!("map-{number}"))
}

impl Fleet {
    fn new() -> Self {
        let server = MemoryServer::new();
        for number in 0..5 {
            let namespace = json!({"metadata": {"name": format!("ns-{number}")}});
            server.create(&Resource::cluster("v1", "Namespace", "namespaces"), namespace);
        }
        for key in (0..KEYS).map(key) {
            server.create(&maps(), json!({"metadata": {"namespace": key.namespace(), "name": key.name()}}));
        }
        Self { server, syncs: Syncs::default(), hashed_part: ToString::to_string, in_a_scope: false, jobs: 0 }
    }

    /// With 0 shards, it is an ordinary candidate for leader.
    fn manager(&self, client: Client, replica: &'static str, shards: u8) -> Manager {
        let (syncs, hashed_part, in_a_scope) = (self.syncs.clone(), self.hashed_part, self.in_a_scope);
        let election = LeaderElection::new("default", "lock").identity(replica);
        let manager = match NonZeroU8::new(shards) {
            Some(shards) => Manager::new(client).sharded_election(election, shards),
            None => Manager::new(client).leader_election(election),
        };
        manager.sharded_controller("signer", move |context| async move {
            let (api, queue) = (context.api(), context.queue("signer", default_controller_rate_limiter()));
            let informer = context.informer(&api);
            context.enqueue(&informer, &queue, |event| [event.key()])?;
            let signer = Signer { replica, api, cache: informer.lister(), syncs };
            let context = if in_a_scope {
                context.ready().await;
                context.scope()
            } else {
                context
            };
            context.run_sharded_by(hashed_part, signer, queue, KEYS).await
        })
    }

    async fn start(&self, replica: &'static str, shards: u8) -> Running {
        Running::start(self.manager(self.server.client(), replica, shards)).await
    }

    /// Gives every key a new job.
    fn hand_out_jobs(&mut self, seconds: u64) {
        self.jobs += 1;
        let job = json!({"data": {"job": self.jobs.to_string(), "seconds": seconds.to_string()}});
        (0..KEYS).for_each(|number| _ = self.server.patch(&maps(), key(number), job.clone()));
    }

    /// Who has done the latest job of each key. `-` if nobody has.
    fn signatures(&self) -> Vec<String> {
        let data = (0..KEYS).map(|number| self.server.get(&maps(), key(number)).unwrap()["data"].clone());
        data.map(|data| if data["job"] == data["done"] { data["by"].as_str().unwrap() } else { "-" }.into()).collect()
    }

    fn signers(&self) -> String {
        BTreeSet::from_iter(self.signatures()).into_iter().collect()
    }

    fn holder(&self, lease: &str) -> String {
        let lease = self.server.get(&Resource::of::<Lease>(), ObjectKey::new("default", lease)).unwrap_or_default();
        lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).unwrap_or("-").into()
    }

    /// A letter for each of 8 shards.
    fn holders(&self) -> String {
        (0..8).map(|shard| self.holder(&format!("lock-shard-{shard}"))).collect()
    }

    fn shares(&self) -> Vec<usize> {
        let holders = self.holders();
        let mut shares =
            Vec::from_iter(BTreeSet::from_iter(holders.chars()).iter().map(|it| holders.matches(*it).count()));
        shares.sort_unstable();
        shares
    }

    /// The keys that more than one replica has synced since the last look.
    fn contested_keys(&self) -> usize {
        let mut replicas = BTreeMap::<_, BTreeSet<_>>::new();
        for (replica, key) in std::mem::take(&mut *self.syncs.lock()) {
            replicas.entry(key).or_default().insert(replica);
        }
        replicas.values().filter(|replicas| replicas.len() > 1).count()
    }
}

/// Asks for an informer of Nodes only in its syncs, and tells of a failed read with an Event.
struct Latecomer(Context);

impl Controller for Latecomer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        self.0.informer(&self.0.client().api_at::<kubeloop::DynamicObject>(nodes()));
        self.0.ready().await;
        if let Err(error) = self.0.api::<ConfigMap>().get(key).await {
            self.0.events("late").warning(&ObjectRef::named(&maps(), key), "Failed", error);
        }
        Ok(())
    }
}

fn latecomer(client: Client, replica: &str) -> Manager {
    latecomer_with_a_scope(client, replica, false)
}

fn latecomer_with_a_scope(client: Client, replica: &str, enqueues_from_it: bool) -> Manager {
    let election = LeaderElection::new("default", "lock").identity(replica);
    let manager = Manager::new(client).sharded_election(election, NonZeroU8::new(8).unwrap());
    manager.sharded_controller("late", move |context| async move {
        let queue = context.queue("late", default_controller_rate_limiter());
        context.enqueue(&context.informer(&context.api::<ConfigMap>()), &queue, |event| [event.key()])?;
        let scope = context.scope();
        let namespaces = Resource::cluster("v1", "Namespace", "namespaces");
        let namespaces = scope.informer(&scope.client().api_at::<kubeloop::DynamicObject>(namespaces));
        if enqueues_from_it {
            context.enqueue(&namespaces, &queue, |_| None)?;
        }
        scope.ready().await;
        context.run(Latecomer(context.clone()), queue, 1).await
    })
}
