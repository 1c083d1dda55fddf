//! A controller on the real server, with something going wrong in between. Each must end converged, with no tight loop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use kubeloop::{
    client::{Config, HttpTransport, Request, Response, Transport, TransportError},
    k8s_openapi::api::core::v1::ConfigMap,
    prelude::*,
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::{harness::*, kubeconfig::proxy::BlackHole};

const STORM: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    WatchesClose,
    TooManyRequests,
    LateEchoes,
    PanicOnce,
}

/// Counts requests, and spoils them until `until`.
struct Link {
    http: HttpTransport,
    trouble: Trouble,
    until: Instant,
    reads: AtomicUsize,
    writes: AtomicUsize,
}

impl Transport for Link {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        (if request.is_write() { &self.writes } else { &self.reads }).fetch_add(1, Relaxed);
        let (is_watch, storming) = (request.is_watch(), Instant::now() < self.until);
        async move {
            if self.trouble == Trouble::TooManyRequests && storming {
                let mut refusal = Response::whole(http::StatusCode::TOO_MANY_REQUESTS, "slow down");
                refusal.headers.insert(http::header::RETRY_AFTER, 1.into());
                return Ok(refusal);
            }
            let mut response = self.http.send(request).await?;
            let late = |chunk| tokio::time::sleep(Duration::from_secs(2)).map(|()| chunk);
            match self.trouble {
                Trouble::WatchesClose if is_watch && storming => response.body = stream::empty().boxed(),
                Trouble::LateEchoes if is_watch => response.body = response.body.map(late).buffered(1000).boxed(),
                _ => {}
            }
            Ok(response)
        }
        .boxed()
    }
}

struct Marker {
    api: Api<ConfigMap>,
    cache: Lister<ConfigMap>,
    queue: RateLimitingQueue<ObjectKey>,
    must_panic: AtomicBool,
}

impl Controller for Marker {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        assert!(!self.must_panic.swap(false, Relaxed), "this panic is part of the test");
        if self.cache.get(key).is_some_and(|object| object.label("marked").is_none()) {
            self.api.patch(key, &Patch::merge(json!({"metadata": {"labels": {"marked": "yes"}}}))).await?;
            // Well before a late echo, so a stale cache would write again.
            self.queue.add(key.clone());
        }
        Ok(())
    }
}

/// One controller, in a namespace of its own.
struct Trial {
    namespace: &'static str,
    link: Arc<Link>,
    client: Client,
    _manager: AbortOnDropHandle<()>,
}

impl Trial {
    fn start(cluster: &Cluster, namespace: &'static str, config: &Config, trouble: Trouble) -> Self {
        cluster.kubectl(&["create", "namespace", namespace]);
        let (http, (reads, writes)) = (HttpTransport::new(config).unwrap(), Default::default());
        let link = Arc::new(Link { http, trouble, until: Instant::now() + STORM, reads, writes });
        let client = Client::from_transport(link.clone());
        let manager = Manager::new(client.clone()).controller("marker", move |context| async move {
            let api = context.api::<ConfigMap>().namespace(namespace);
            let (informer, queue) =
                (context.informer(&api), context.queue("marker", default_controller_rate_limiter()));
            context.enqueue(&informer, &queue, |event| [event.key()])?;
            let must_panic = (trouble == Trouble::PanicOnce).into();
            context.run(Marker { api, cache: informer.lister(), queue: queue.clone(), must_panic }, queue, 2).await
        });
        let manager = tokio::spawn(manager.run(std::future::pending()).map(Result::unwrap));
        Self { namespace, link, client, _manager: AbortOnDropHandle::new(manager) }
    }

    async fn converges_on(&self, cluster: &Cluster, name: &str) {
        let maps = Resource::of::<ConfigMap>();
        cluster.create(&maps, json!({"metadata": {"namespace": self.namespace, "name": name}})).await;
        cluster.wait_for(&maps, ObjectKey::new(self.namespace, name), "/metadata/labels/marked", json!("yes")).await;
    }

    async fn shows(&self, series: &str, value: &str) {
        let line =
            format!("kubeloop_informer_{series}{{informer=\"configmaps[namespace {}]\"}} {value}", self.namespace);
        eventually(&line, async || {
            Some(self.client.env().render_metrics()).filter(|page| !page.contains(&line)).map_or(Ok(()), Err)
        })
        .await;
    }

    #[track_caller]
    fn made_at_most(&self, most_reads: usize, most_writes: usize) {
        let (reads, writes) = (self.link.reads.load(Relaxed), self.link.writes.load(Relaxed));
        println!("{}: {reads} reads, {writes} writes", self.namespace);
        assert!(reads <= most_reads && writes <= most_writes, "{}: {reads} reads, {writes} writes", self.namespace);
    }
}

async fn black_hole(cluster: &Cluster) {
    let hole = BlackHole::before(cluster.plane.port()).await;
    let config = Config::from_kubeconfig(cluster.plane.kubeconfig_for_port(hole.port).unwrap()).unwrap();
    let trial = Trial::start(cluster, "black-hole", &config, Trouble::None);
    trial.converges_on(cluster, "before").await;
    hole.swallow_open_connections();
    let swallowed = Instant::now();
    trial.converges_on(cluster, "after").await;
    println!("black hole: converged after {:?}", swallowed.elapsed());
    trial.made_at_most(5, 3);
}

async fn rotated_token(cluster: &Cluster) {
    let token_file = cluster.plane.dir().join("rotating-token");
    let issue = |account: &str| {
        cluster.kubectl(&["create", "serviceaccount", account]);
        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            account,
            "--clusterrole=cluster-admin",
            &format!("--serviceaccount=default:{account}"),
        ]);
        std::fs::write(&token_file, cluster.kubectl(&["create", "token", account])).unwrap();
    };
    issue("first");
    let kubeconfig = cluster.plane.dir().join("rotating-kubeconfig");
    let mut content: serde_json::Value =
        serde_json::from_str(&cluster.kubectl(&["config", "view", "--flatten", "-o=json"])).unwrap();
    content["users"][0]["user"] = json!({"tokenFile": token_file});
    std::fs::write(&kubeconfig, content.to_string()).unwrap();

    let trial = Trial::start(cluster, "rotated-token", &Config::from_kubeconfig(kubeconfig).unwrap(), Trouble::None);
    trial.converges_on(cluster, "before").await;
    issue("second");
    cluster.kubectl(&["delete", "clusterrolebinding", "first"]);
    let is_revoked = || {
        !cluster
            .plane
            .kubectl()
            .args(["auth", "can-i", "patch", "configmaps", "--as=system:serviceaccount:default:first"])
            .output()
            .unwrap()
            .status
            .success()
    };
    eventually("the first token to be useless", async || is_revoked().then_some(()).ok_or(())).await;
    trial.converges_on(cluster, "after").await;
    trial.made_at_most(5, 18);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_fault_ends_converged_without_a_tight_loop() {
    let mut cluster = Cluster::start().await;
    let config = cluster.plane.config();
    let spoiled = async |namespace, trouble, most_reads, most_writes| {
        let trial = Trial::start(&cluster, namespace, &config, trouble);
        trial.converges_on(&cluster, "during").await;
        tokio::time::sleep_until(trial.link.until.into()).await;
        trial.converges_on(&cluster, "after").await;
        trial.shows("failing", "0").await;
        trial.made_at_most(most_reads, most_writes);
    };
    tokio::join!(
        black_hole(&cluster),
        rotated_token(&cluster),
        spoiled("watches-close", Trouble::WatchesClose, 24, 2),
        spoiled("too-many-requests", Trouble::TooManyRequests, 14, 2),
        spoiled("late-echoes", Trouble::LateEchoes, 3, 2),
        spoiled("panic", Trouble::PanicOnce, 3, 2),
    );

    let trial = Trial::start(&cluster, "restart", &config, Trouble::None);
    trial.converges_on(&cluster, "before").await;
    cluster.plane.stop_api_server();
    trial.shows("failing", "1").await;
    cluster.plane.start_api_server(&[]).await.unwrap();
    trial.converges_on(&cluster, "after").await;
    trial.shows("failing", "0").await;
    trial.made_at_most(40, 3);
}
