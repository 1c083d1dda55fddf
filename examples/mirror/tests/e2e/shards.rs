//! Several replicas with `--shards`, while they are killed, frozen and scaled, and their objects keep changing.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use kubeloop::{
    client::ListOptions,
    k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap},
    prelude::*,
    testing::ControlPlane,
};
use serde_json::json;

use crate::{
    audit::{Audit, POLICY},
    harness::{PATIENCE, Replica, apply, kubectl, mirror},
};

const SHARDS: u32 = 8;
const MIRRORS: usize = 16;

struct Fleet {
    plane: ControlPlane,
    client: Client,
    timings: &'static [&'static str],
    names: Vec<String>,
}

async fn eventually(what: &str, mut look: impl AsyncFnMut() -> Result<(), String>) {
    let started = Instant::now();
    while let Err(found) = look().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}: {found}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Fleet {
    /// Each replica has an account of its own, by which the audit log knows it.
    fn start_as(&self, name: &str, more: &[&str]) -> Replica {
        kubectl(&self.plane, &format!("create serviceaccount {name}"));
        let kubeconfig = self.plane.kubeconfig_for_service_account("default", name).unwrap();
        let flags = [&["--shards=8", "--kube-api-qps=-1"], self.timings, more].concat();
        Replica::start(self.plane.dir().join(name), &kubeconfig, &flags)
    }

    fn start(&mut self) -> Replica {
        let name = format!("replica-{}", self.names.len());
        let binding = format!("{name} --clusterrole=cluster-admin --serviceaccount=default:{name}");
        kubectl(&self.plane, &format!("create clusterrolebinding {binding}"));
        let replica = self.start_as(&name, &["--record", &self.recording(&name)]);
        self.names.push(name);
        replica
    }

    fn recording(&self, name: &str) -> String {
        format!("{}/{name}.jsonl", self.plane.dir().display())
    }

    /// Waits until the replicas hold this many shards each, and every copy has caught up with its source since.
    async fn settles_at(&self, expected: &[usize]) {
        let leases = self.client.api::<Lease>().namespace("default");
        eventually("even shares", async || {
            let mut shares = BTreeMap::<_, usize>::new();
            for lease in leases.list(&ListOptions::default()).await.unwrap().items {
                let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.clone());
                if lease.name().contains("-shard-") && holder.as_ref().is_some_and(|holder| !holder.is_empty()) {
                    *shares.entry(holder).or_default() += 1;
                }
            }
            let mut counts = Vec::from_iter(shares.values().copied());
            counts.sort_unstable();
            if counts == expected { Ok(()) } else { Err(format!("{shares:?}")) }
        })
        .await;
        let sources = self.values("source").await;
        eventually("the copies", async || {
            let copies = self.values("a").await;
            let have_caught_up = copies.len() == MIRRORS && copies.iter().zip(&sources).all(|(copy, it)| copy >= it);
            if have_caught_up { Ok(()) } else { Err(format!("{copies:?} for {sources:?}")) }
        })
        .await;
    }

    async fn values(&self, namespace: &str) -> Vec<u64> {
        let maps = self.client.api::<ConfigMap>().namespace(namespace).list(&ListOptions::default()).await.unwrap();
        maps.items.iter().map(|map| map.data.as_ref().unwrap()["v"].parse().unwrap()).collect()
    }
}

/// Changes each source in turn, 50 a second in all.
async fn churn(client: Client, is_over: Arc<AtomicBool>) {
    let sources = client.with_qps(50.0, 1).api::<ConfigMap>().namespace("source");
    for value in (1..).take_while(|_| !is_over.load(Relaxed)) {
        let patch = Patch::merge(json!({"data": {"v": value.to_string()}}));
        sources.patch(&*format!("m{}", value % MIRRORS), &patch).await.unwrap();
    }
}

async fn story(timings: &'static [&'static str]) {
    let folder = tempfile::tempdir().unwrap();
    let (policy, log) = (folder.path().join("policy.yaml"), folder.path().join("audit.log"));
    std::fs::write(&policy, POLICY).unwrap();
    let plane = ControlPlane::builder()
        .api_server_flag(format!("--audit-policy-file={}", policy.display()))
        .api_server_flag(format!("--audit-log-path={}", log.display()));
    let plane = plane.start().await.unwrap();
    apply(&plane, &mirror(&["crds"]));
    plane.wait_for_definitions().unwrap();
    let mut objects = Vec::from(
        ["source", "a"].map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})),
    );
    for name in (0..MIRRORS).map(|number| format!("m{number}")) {
        let spec = json!({"kind": "ConfigMap", "name": name, "from": "source", "to": ["a"]});
        let metadata = json!({"namespace": "source", "name": name});
        objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": "0"}}));
        objects
            .push(json!({"apiVersion": "example.com/v1", "kind": "Mirror", "metadata": {"name": name}, "spec": spec}));
    }
    apply(&plane, &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    let client = Client::new(&plane.config()).unwrap().with_qps(0.0, 0);
    let is_over = Arc::new(AtomicBool::new(false));
    let churning = tokio::spawn(churn(client.clone(), is_over.clone()));
    let mut fleet = Fleet { plane, client, timings, names: Vec::new() };

    let first = fleet.start();
    fleet.settles_at(&[8]).await;
    let (killed, frozen) = (fleet.start(), fleet.start());
    fleet.settles_at(&[2, 3, 3]).await;
    let who_holds_what = first.get("/readyz?verbose");
    assert!(who_holds_what.contains("this replica holds ") && first.get("/metrics").contains("kubeloop_shard_held{"));

    drop(killed);
    fleet.settles_at(&[4, 4]).await;
    frozen.signal("STOP");
    fleet.settles_at(&[8]).await;
    frozen.signal("CONT");
    fleet.settles_at(&[4, 4]).await;

    let more = [fleet.start(), fleet.start(), fleet.start()];
    fleet.settles_at(&[1, 1, 2, 2, 2]).await;
    let flags = [timings, &["--shards=4"]].concat();
    let other = Replica::start(fleet.plane.dir().join("other"), &fleet.plane.kubeconfig(), &flags);
    eventually("its reason", async || other.log().contains("replicas with 8 shards").then_some(()).ok_or(other.log()))
        .await;
    assert!(other.get("/readyz?verbose").contains("waiting: replicas with 8 shards"));
    other.stop();
    more.into_iter().for_each(Replica::stop);
    fleet.settles_at(&[4, 4]).await;

    // The last one has nothing but the roles that come of the first one's recording.
    first.stop();
    apply(&fleet.plane, &mirror(&["rbac", &fleet.recording("replica-0"), "--service-account=default/last"]));
    let last = fleet.start_as("last", &[]);
    eventually("its turn", async || last.log().contains("mirror-shard-").then_some(()).ok_or(last.log())).await;
    frozen.stop();
    fleet.settles_at(&[8]).await;
    is_over.store(true, Relaxed);
    churning.await.unwrap();
    fleet.settles_at(&[8]).await;
    assert_eq!(fleet.values("a").await, fleet.values("source").await);
    assert!(!last.log().contains("is forbidden"), "{}", last.log());

    let audit = Audit::read(&log, SHARDS);
    let (writes, idle) = (audit.assert_all_in_turn(), audit.idle_times());
    assert!(writes > 10 * MIRRORS && !idle.is_empty());
    println!("{writes} writes, all in turn. {} hand-overs left a shard idle for {idle:#.1?}", idle.len());
    for name in &fleet.names {
        assert!(mirror(&["replay", &fleet.recording(name)]).contains("as recorded"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn replicas_never_write_out_of_turn() {
    story(&["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=1s"])
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "takes more than a minute: make e2e-long"]
async fn replicas_never_write_out_of_turn_with_the_usual_timings() {
    story(&[]).await;
}
