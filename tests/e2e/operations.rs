//! What an operator sees: the manifests, readiness, logs, metrics and `/debug`.

use std::time::{Duration, Instant};

use kubeloop::{
    client::{Client, DeleteOptions, Patch, Resource},
    controllers::{Context, nodelink::MachineApi},
    k8s_openapi::api::{core::v1::Pod, networking::v1::ServiceCIDR},
    manager::Manager,
};
use serde_json::{Value, json};

use crate::{
    harness::*,
    nodelink::{machine, node},
};

async fn is_unready_because(process: &Process, cause: &str) {
    eventually(cause, async || {
        let (status, body) = process.get("/readyz").await;
        (status == 503 && body.contains(cause)).then_some(()).ok_or(body)
    })
    .await;
    assert_eq!(process.get("/healthz").await, (200, "ok\n".into()));
}

fn gateways() -> Resource {
    Resource::namespaced("multicluster.crd.antrea.io/v1alpha1", "Gateway", "gateways")
}

#[tokio::test]
async fn each_controller_works_with_only_its_own_role_and_readiness_names_what_is_missing() {
    let (cluster, machines) = (Cluster::start().await, MachineApi::OpenShift.resource());
    cluster.kubectl(&["apply", "--validate=strict", "-k", "deploy"]);
    let bindings =
        ["nodelink", "node-ipam", "service-cidr", "node-manager", "pod-route"].map(|name| format!("kubeloop:{name}"));
    let unbind_all = || {
        bindings
            .iter()
            .for_each(|name| _ = cluster.kubectl(&["delete", "clusterrolebinding", name, "--ignore-not-found"]));
    };
    let bind = |name: &str| cluster.kubectl(&["apply", "-f", &format!("deploy/rbac/{name}.yaml")]);
    // With the arguments that the manifest gives it, under the account that the manifest names.
    let start = |workload: &str, flags: &[&str]| {
        let pod = cluster.kubectl(&["get", "-n=kube-system", workload, "-o=jsonpath={.spec.template.spec}"]);
        let pod: Value = serde_json::from_str(&pod.replace("$(NODE_NAME)", "worker")).unwrap();
        let kubeconfig =
            cluster.plane.kubeconfig_for_service_account("kube-system", pod["serviceAccountName"].as_str().unwrap());
        let given = pod["containers"][0]["args"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap());
        let mut command = cluster.command(&Vec::from_iter(given.filter(|flag| !flag.starts_with("--controllers"))));
        command.arg("--kubeconfig").arg(kubeconfig.unwrap()).arg("--http-bind-address=127.0.0.1:0").args(flags);
        Process::spawn(command, cluster.plane.dir())
    };
    let finish = async |mut process: Process, was_forbidden: bool| {
        process.ready().await;
        let forbidden = process.metric(r#"rest_client_requests_total{code="403",method="P"#).await;
        assert!(process.terminate().await.success() && forbidden < 1.0, "{}", process.log());
        assert!(process.log().contains("forbidden") || !was_forbidden);
        assert!(process.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{}", process.log());
        unbind_all();
    };
    unbind_all();

    let process = start("deployment/kubeloop", &["--controllers=nodelink", "--enable-debug", "-v=4"]);
    is_unready_because(&process, "[-]controller nodelink failed: not served: machines in machine.openshift.io/v1beta1")
        .await;
    cluster.install("machines", std::slice::from_ref(&machines)).await;
    is_unready_because(&process, "[-]informer nodes failed: forbidden: GET /api/v1/nodes: nodes is forbidden").await;
    bind("nodelink");
    cluster.create(&nodes(), node("worker", "10.0.0.1")).await;
    cluster.create(&machines, machine("worker", "10.0.0.1")).await;
    cluster.wait_for(&nodes(), "worker", "/metadata/labels/role", json!("gpu")).await;
    process.ready().await;
    assert!(process.get("/readyz?verbose").await.1.contains("[+]informer nodes ok\n"));
    let debug: Value = serde_json::from_str(&process.get("/debug").await.1).unwrap();
    assert_eq!((&debug["queues"][0]["name"], &debug["informers"][0]["objects"]), (&json!("nodelink"), &json!(1)));
    process.wait_for_log(r#""because":"nodes worker resynced at version"#).await;
    finish(process, true).await;

    bind("node-ipam");
    let process = start(
        "deployment/kubeloop",
        &["--controllers=node-ipam", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"],
    );
    cluster.wait_for(&nodes(), "worker", "/spec/podCIDR", json!("10.244.0.0/24")).await;
    assert_eq!(process.get("/debug").await.0, 404);
    finish(process, false).await;

    bind("service-cidr");
    let process = start(
        "deployment/kubeloop",
        &["--controllers=service-cidr", "--service-cluster-ip-range=10.96.0.0/16,fd00::/112"],
    );
    if minor_version(&cluster.plane) >= 33 {
        cluster.wait_for(&Resource::of::<ServiceCIDR>(), "kubernetes", "/spec/cidrs/1", json!("fd00::/112")).await;
    } else {
        process.wait_for_log("this server has no ServiceCIDRs").await;
    }
    finish(process, false).await;

    bind("pod-route");
    cluster.install("gateways", &[gateways()]).await;
    cluster.create(&gateways(), json!({"metadata": {"namespace": "kube-system", "name": "worker"}})).await;
    let spec = json!({"nodeName": "other", "containers": [{"name": "c", "image": "i"}]});
    let status = json!({"podIP": "10.244.1.5", "hostIP": "10.0.0.2"});
    cluster.create(&Resource::of::<Pod>(), json!({"metadata": {"name": "p"}, "spec": spec, "status": status})).await;
    let process = start(
        "daemonset/kubeloop-node",
        &["--controllers=pod-route", "--route-backend=log", "--gateway-namespace=kube-system"],
    );
    process.wait_for_log("10.244.1.5").await;
    finish(process, false).await;

    bind("node-manager");
    let mut process = start("daemonset/kubeloop-node", &["--controllers=node-manager"]);
    process.wait_for_log("starting workers").await;
    cluster.api(&nodes()).delete("worker", &DeleteOptions::default()).await.unwrap();
    assert_eq!(process.exit().await.code(), Some(1));
}

#[tokio::test]
async fn debug_shows_each_troubled_key_and_healthz_fails_from_the_moment_that_a_task_dies() {
    use kubeloop::{
        client::{Config, Request},
        controllers::{Controller, SyncError},
        workqueue::Exponential,
    };
    /// Its last sync never ends, which keeps the manager in its shutdown.
    struct Stuck(Context);
    impl Controller for Stuck {
        type Key = u8;
        async fn sync(&self, key: &u8) -> Result<(), SyncError> {
            match key {
                0 => return Err(SyncError::permanent("hopeless")),
                1 => return Err("later".into()),
                _ => {}
            }
            self.0.spawn(async { panic!("this panic is part of the test") });
            std::future::pending().await
        }
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&Config::new(format!("http://{}", listener.local_addr().unwrap()))).unwrap();
    let manager = Manager::new(kubeloop::testing::MemoryServer::new().client()).serve(listener).debug(true).controller(
        "c",
        |context| async move {
            let queue = context.queue("c", Exponential::new(Duration::from_secs(3600), Duration::MAX));
            (0..3).for_each(|key| queue.add(key));
            context.run(Stuck(context.clone()), queue, 1).await
        },
    );
    let unhealthy = eventually("a failure", async || {
        client.send(Request::new(http::Method::GET, "/healthz")).await.err().ok_or(())
    });
    let look = async {
        let error = unhealthy.await;
        assert!(error.to_string().contains("[-]tasks failed: c: panicked: this panic"), "{error}");
        let readiness = client.send(Request::new(http::Method::GET, "/readyz?verbose")).await.unwrap_err();
        assert!(readiness.to_string().contains("[+]queue c ok, but it gave up on a key: hopeless"), "{readiness}");
        let debug = client.send(Request::new(http::Method::GET, "/debug")).await.unwrap().bytes(usize::MAX).await;
        serde_json::from_slice::<Value>(&debug.unwrap()).unwrap()
    };
    let debug = tokio::select! {
        outcome = manager.run(std::future::pending()) => panic!("{outcome:?}"),
        debug = look => debug,
    };
    assert_eq!(debug["dropped"][0]["keys"], json!([{"key": "0", "error": "hopeless"}]), "{debug:#}");
    assert_eq!(["delayed", "processing"].map(|set| &debug["queues"][0][set]["keys"][0]["key"]), ["1", "2"]);
}

/// A few seconds here; `make soak` gives it ten minutes.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn soak_memory_and_tasks_stay_flat_under_churn() {
    let seconds = std::env::var("KUBELOOP_SOAK_SECONDS").map_or(8, |seconds| seconds.parse().unwrap());
    let (cluster, machines, pods) = (Cluster::start().await, MachineApi::OpenShift.resource(), Resource::of::<Pod>());
    cluster.install("machines", std::slice::from_ref(&machines)).await;
    cluster.install("gateways", &[gateways()]).await;
    cluster.create(&nodes(), node("here", "10.1.0.1")).await;
    let gateway = json!({"metadata": {"name": "here"}});
    cluster.create(&gateways(), gateway.clone()).await;
    let process = cluster.spawn(&[
        "--controllers=*,node-manager,pod-route",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.128.0.0/16",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--node-name=here",
        "--route-backend=log",
        "--leader-elect-lease-duration=2m",
        "--leader-elect-renew-deadline=1m",
    ]);

    let (mut samples, mut round) = (Vec::new(), 0);
    for _ in 0..10 {
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(seconds) / 10 {
            // Every name is new, so anything that is kept for each key grows.
            round += 1;
            let (name, ip) = (format!("churn-{round}"), format!("10.0.{}.{}", round / 250, round % 250 + 1));
            let spec = json!({"nodeName": name, "containers": [{"name": "c", "image": "i"}]});
            cluster.create(&nodes(), node(&name, &ip)).await;
            cluster.create(&machines, machine(&name, &ip)).await;
            cluster
                .create(&pods, json!({"metadata": {"name": name}, "spec": spec, "status": {"podIP": ip, "hostIP": ip}}))
                .await;
            cluster.wait_for(&nodes(), &*name, "/metadata/labels/role", json!("gpu")).await;
            cluster.api(&pods).patch(&*name, &Patch::merge(json!({"metadata": {"labels": {"a": "b"}}}))).await.unwrap();
            for resource in [&pods, &nodes(), &machines] {
                cluster
                    .api(resource)
                    .delete(&*name, &DeleteOptions::default().grace_period(Duration::ZERO))
                    .await
                    .unwrap();
            }
        }
        let terms = process.metric(r#"kubeloop_informer_snapshots_total{informer="pods"#).await;
        cluster.api(&gateways()).delete("here", &DeleteOptions::default()).await.unwrap();
        let has_pod_informer = async || process.metric(r#"kubeloop_informer_synced{informer="pods"#).await > 0.0;
        eventually("demotion", async || (!has_pod_informer().await).then_some(()).ok_or(terms)).await;
        cluster.create(&gateways(), gateway.clone()).await;
        eventually("promotion", async || has_pod_informer().await.then_some(()).ok_or(terms)).await;
        process.at_rest().await;
        samples.push((process.heap_kilobytes(), process.metric("kubeloop_tasks").await));
        println!("after {round} rounds: {:?} (heap kB, tasks)", samples.last().unwrap());
    }
    let (early, last) = (samples[2], samples[9]);
    // A request that is under way has a task or two of its own. A leak would be five or more for each promotion.
    assert!(last.0 < early.0 + 2048 && last.1 <= early.1 + 10.0, "{samples:?}");
}

#[tokio::test]
async fn the_flow_schema_gives_renewals_the_priority_of_leader_election() {
    let cluster = Cluster::start().await;
    cluster.kubectl(&["apply", "-k", "deploy"]);
    let levels = Resource::cluster(
        "flowcontrol.apiserver.k8s.io/v1",
        "PriorityLevelConfiguration",
        "prioritylevelconfigurations",
    );
    let kubeconfig = cluster.plane.kubeconfig_for_service_account("kube-system", "kubeloop").unwrap();
    let transport =
        kubeloop::client::HttpTransport::new(&kubeloop::client::Config::from_kubeconfig(&kubeconfig).unwrap());
    let transport = transport.unwrap();
    let renews_in = async |level: &str| {
        eventually(level, async || {
            let path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kubeloop";
            let request = kubeloop::client::Request::new(http::Method::PATCH, path);
            let reply = kubeloop::client::Transport::send(&transport, request).await.unwrap();
            let uid = cluster.api(&levels).get(level).await.map_err(|error| error.to_string())?.metadata.uid.unwrap();
            (reply.headers["x-kubernetes-pf-prioritylevel-uid"] == uid)
                .then_some(())
                .ok_or(format!("{:?}", reply.headers))
        })
        .await;
    };
    renews_in("workload-high").await;
    cluster.kubectl(&["apply", "--validate=strict", "-f", "deploy/flow-schema.yaml"]);
    renews_in("leader-election").await;
}
