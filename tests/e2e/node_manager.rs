use kubeloop::client::{DeleteOptions, Patch};
use serde_json::{Value, json};

use crate::harness::*;

const FLAGS: [&str; 2] = ["--controllers=node-manager", "--node-name=n"];

pub fn with_ip(ip: &str) -> Value {
    json!({"status": {"addresses": [{"type": "InternalIP", "address": ip}]}})
}

#[tokio::test]
async fn fixture_of_an_exit_on_a_new_ip_and_then_the_other_exits() {
    let cluster = Cluster::start().await;
    let api = cluster.api(&nodes());
    let set_ip = async |ip| _ = api.patch_status("n", &Patch::merge(with_ip(ip))).await.unwrap();
    let spawn = async |flags: &[&str]| {
        let process = cluster.spawn(&[&FLAGS, flags].concat());
        process.ready().await;
        process
    };
    cluster.create(&nodes(), json!({"metadata": {"name": "n"}})).await;
    set_ip("192.168.1.10").await;

    let note = "The Node is given its pod CIDR, and later another IP, which ends the process.";
    let command = cluster.command(&[FLAGS[0], FLAGS[1], "--watch-pod-cidrs"]);
    let story = async |process: &mut Process| {
        assert_eq!(process.get("/readyz").await.0 / 100, 5);
        api.patch("n", &Patch::merge(json!({"spec": {"podCIDRs": ["10.0.0.0/24"]}}))).await.unwrap();
        process.ready().await;
        set_ip("192.168.1.11").await;
        assert_eq!(process.exit().await.code(), Some(1));
        assert!(process.log().contains("changed its IPs from [192.168.1.10] to [192.168.1.11]"), "{}", process.log());
    };
    cluster.record("node-manager", note, command, story).await;

    let mut lenient = spawn(&["--watch-pod-cidrs", "--exit-on-node-change=false"]).await;
    set_ip("192.168.1.12").await;
    lenient.wait_for_log("changed its IPs").await;
    api.patch("n", &Patch::merge(json!({"metadata": {"labels": {"a": "b"}}}))).await.unwrap();
    let mut strict = spawn(&[]).await;
    api.delete("n", &DeleteOptions::default()).await.unwrap();
    assert_eq!(strict.exit().await.code(), Some(1));
    assert!(strict.log().contains("Node n was deleted"), "{}", strict.log());

    lenient.wait_for_log("was deleted").await;
    assert!(lenient.is_running());
    cluster.create(&nodes(), json!({"metadata": {"name": "n"}, "spec": {"podCIDRs": ["10.0.1.0/24"]}})).await;
    assert_eq!(lenient.exit().await.code(), Some(1));
    let log = lenient.log();
    assert!(
        log.contains("from [10.0.0.0/24] to [10.0.1.0/24]") && log.matches("changed its IPs").count() == 1,
        "{log}"
    );
}
