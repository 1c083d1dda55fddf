//! etcd is put back to an earlier state while a controller runs.

use std::process::Command;

use kubeloop::client::Patch;
use serde_json::json;

use crate::{harness::*, node_ipam::ALONE};

#[tokio::test]
async fn after_a_restore_everything_is_listed_again() {
    let mut cluster = Cluster::start().await;
    let process = cluster.spawn(&[&ALONE[..], &["--cluster-cidr=10.1.0.0/16"]].concat());
    cluster.create(&nodes(), json!({"metadata": {"name": "before"}})).await;
    cluster.wait_for(&nodes(), "before", "/spec/podCIDR", json!("10.1.0.0/24")).await;

    cluster.plane.stop_api_server();
    let copy = Command::new("cp").args(["-r", "etcd", "backup"]).current_dir(cluster.plane.dir()).status();
    assert!(copy.unwrap().success());
    cluster.plane.start_api_server(&[]).await.unwrap();
    for write in 0..150 {
        let label = Patch::merge(json!({"metadata": {"labels": {"write": write.to_string()}}}));
        cluster.api(&nodes()).patch("before", &label).await.unwrap();
    }
    cluster.create(&nodes(), json!({"metadata": {"name": "lost"}})).await;
    cluster.wait_for(&nodes(), "lost", "/spec/podCIDR", json!("10.1.1.0/24")).await;

    // Other loopback addresses, on which the server's port is free.
    let [clients, peers] = [2, 3].map(|host| format!("http://127.0.0.{host}:{}", cluster.plane.port()));
    let mut etcd = Command::new(cluster.plane.binary("etcd"));
    etcd.current_dir(cluster.plane.dir()).args(["--data-dir=backup", "--force-new-cluster", "--unsafe-no-fsync"]);
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients, "--listen-peer-urls", &peers]);
    let _etcd = Process::spawn(etcd, cluster.plane.dir());
    cluster.plane.start_api_server(&[&format!("--etcd-servers-overrides=/nodes#{clients}")]).await.unwrap();

    cluster.create(&nodes(), json!({"metadata": {"name": "after"}})).await;
    process.wait_for_log("to Node after").await;
    process.wait_for_log("took back 10.1.1.0/24 from Node lost").await;
}
