//! Whatever the process waits for outside, a slow or stuck one must not stop it.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use kubeloop::{
    client::{Client, Config, Request, Resource},
    k8s_openapi::api::coordination::v1::Lease,
    testing::ControlPlane,
};
use serde_json::{Value, json};
use tokio::{io::copy_bidirectional, net::TcpStream};

use crate::{
    harness::*,
    kubeconfig::proxy::{BlackHole, listen},
    node_ipam::ALONE,
};

/// Longer than the renew deadline.
const A_TERM: Duration = Duration::from_secs(16);

async fn renewed_at(cluster: &Cluster, lease: &str) -> jiff::Timestamp {
    let key = kubeloop::ObjectKey::new("kube-system", lease);
    let lease = cluster.api(&Resource::of::<Lease>()).get(key).await.unwrap();
    lease.fields["spec"]["renewTime"].as_str().unwrap().parse().unwrap()
}

/// Starts a leader, lets `spoil` happen, and waits until it has renewed its lease a whole term later.
async fn keeps_its_lease(cluster: &Cluster, lease: &str, kubeconfig: &std::path::Path, spoil: impl FnOnce()) {
    let flags = [&format!("--kubeconfig={}", kubeconfig.display()), "--leader-elect-resource-name", lease];
    // It only watches, so no request but the election's can renew a credential.
    let quiet = ["--controllers=service-cidr", "--service-cluster-ip-range=10.96.0.0/16"];
    let mut process = cluster.spawn(&[&flags[..], &quiet].concat());
    eventually("it to lead", async || {
        (process.metric("leader_election_master_status").await > 0.0).then_some(()).ok_or_else(|| process.log())
    })
    .await;
    spoil();
    let until = jiff::Timestamp::now() + A_TERM;
    eventually("a late renewal", async || {
        assert!(process.is_running(), "{}", process.log());
        Some(renewed_at(cluster, lease).await).filter(|&at| at < until).map_or(Ok(()), Err)
    })
    .await;
}

async fn silent_connection(cluster: &Cluster) {
    let hole = BlackHole::before(cluster.plane.port()).await;
    let kubeconfig = cluster.plane.kubeconfig_for_port(hole.port).unwrap();
    keeps_its_lease(cluster, "silent", &kubeconfig, || hole.swallow_open_connections()).await;
}

/// As when the first name server is down: connecting takes longer than an attempt at the lease may.
async fn slow_connecting(cluster: &Cluster) {
    let (server_port, hang_up) = (cluster.plane.port(), tokio::sync::watch::Sender::new(()));
    let switch = hang_up.clone();
    let (_proxy, port) = listen(move |mut client| {
        let mut ended = switch.subscribe();
        async move {
            tokio::time::sleep(Duration::from_secs(6)).await;
            let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
            tokio::select! {
                copied = copy_bidirectional(&mut client, &mut server) => copied.map(drop),
                _ = ended.changed() => Ok(()),
            }
        }
    })
    .await;
    let kubeconfig = cluster.plane.kubeconfig_for_port(port).unwrap();
    let impatient =
        Client::new(&Config::from_kubeconfig(&kubeconfig).unwrap()).unwrap().with_timeout(Duration::from_millis(400));
    let gets_through =
        || eventually("a call that is given less time than connecting takes", || impatient.api_versions());
    gets_through().await;
    keeps_its_lease(cluster, "slow-connecting", &kubeconfig, || hang_up.send_replace(())).await;
    gets_through().await;
}

/// Each run takes longer than a renewal may, and its token lasts ten seconds.
async fn slow_plugin(cluster: &Cluster) {
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(cluster.plane.kubeconfig()).unwrap()).unwrap();
    let (user, version) = (&mut kubeconfig["users"][0]["user"], "client.authentication.k8s.io/v1");
    let status = json!({"token": user["token"], "expirationTimestamp": "%s"});
    let format = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
    let script = r#"sleep 6; printf "$0" "$(date -u -d '10 seconds' +%FT%TZ)""#;
    *user = json!({"exec": {"apiVersion": version, "interactiveMode": "Never", "command": "sh", "args": ["-c", script, format]}});
    let path = cluster.plane.dir().join("slow-plugin");
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    keeps_its_lease(cluster, "slow-plugin", &path, || ()).await;
}

async fn more_watches_than_a_connection_has_streams(cluster: &Cluster) {
    let client = Client::new(&Config::from_kubeconfig(cluster.plane.kubeconfig()).unwrap()).unwrap();
    let watch = || client.send(Request::new(http::Method::GET, "/api/v1/configmaps?watch=true"));
    let started = Instant::now();
    let watches = join_all((0..30).map(|_| watch())).await;
    assert!(watches.iter().all(Result::is_ok), "{watches:?}");
    println!("30 watches, at 8 for each connection, were open after {:?}", started.elapsed());
    let api = client.api_at::<kubeloop::DynamicObject>(nodes());
    api.create(&json!({"metadata": {"name": "behind-the-watches"}})).await.unwrap();
}

async fn unread_log(cluster: &Cluster) {
    let mut command =
        cluster.command(&[&ALONE[..], &["--cluster-cidr=10.0.0.0/8", "--kube-api-qps=-1", "-v=4"]].concat());
    let mut process = Process::adopt(command.stderr(Stdio::piped()).spawn().unwrap());
    // Their lines are several times what a pipe holds.
    let names = Vec::from_iter((0..150).map(|number| format!("{}-{number}", "n".repeat(240))));
    for name in &names {
        cluster.create(&nodes(), json!({"metadata": {"name": name}})).await;
    }
    for name in &names {
        let range = async || cluster.api(&nodes()).get(&**name).await.unwrap().fields["spec"].get("podCIDR").cloned();
        eventually("a range", async || range().await.ok_or(name)).await;
    }
    assert!(process.terminate().await.success());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_outside_holds_the_process_up() {
    let plane = ControlPlane::builder().api_server_flag("--http2-max-streams-per-connection=8").start().await;
    let cluster = Cluster::on(plane.unwrap());
    tokio::join!(
        silent_connection(&cluster),
        slow_connecting(&cluster),
        slow_plugin(&cluster),
        more_watches_than_a_connection_has_streams(&cluster),
        unread_log(&cluster),
    );
}
