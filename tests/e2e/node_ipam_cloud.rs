//! The cloud modes on the real server, with the fake Compute Engine behind HTTP.

use std::process::Command;

use kubeloop::client::Patch;
use serde_json::{Value, json};

use crate::{
    compute::{Compute, Front, SECRET},
    harness::*,
    node_ipam::{ALONE, delete, least_privilege},
};

const TOKEN: &str = "a-token-for-the-fake";

struct Cloud {
    cluster: Cluster,
    compute: Compute,
    front: Front,
    rights: String,
}

fn id(name: &str) -> String {
    format!("gce://project/zone/{name}")
}

fn node(name: &str) -> Value {
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": "True"}]);
    json!({"metadata": {"name": name}, "spec": {"providerID": id(name)}, "status": {"conditions": conditions}})
}

impl Cloud {
    fn command(&self, mode: &str, token_file: &str) -> Command {
        let mut command = self.cluster.command(&ALONE);
        command.current_dir(self.cluster.plane.dir()).args([&self.rights, "--cluster-cidr=10.1.0.0/16"]);
        command.args(["--cidr-allocator-type", mode, "--gce-token-file", token_file]);
        command.arg(format!("--gce-endpoint={}/compute/v1/", self.front.url));
        command
    }

    fn spawn(&self, token_file: &str) -> Process {
        Process::spawn(self.command("IPAMFromCluster", token_file), self.cluster.plane.dir())
    }

    async fn add(&self, name: &str, aliases: &[&str]) {
        self.compute.add_instance(&id(name), aliases);
        self.cluster.create(&nodes(), node(name)).await;
    }

    /// Waits until the Node's network is available. Then it and its instance must have `range`.
    async fn expect(&self, name: &str, range: &str) {
        let node = self.cluster.wait_for(&nodes(), name, "/status/conditions/1/status", json!("False")).await;
        assert_eq!([&node["spec"]["podCIDRs"], &json!(self.compute.aliases(&id(name)))], [&json!([range]); 2]);
        assert_eq!(node["status"]["conditions"][0]["type"], "Ready");
    }

    async fn record_from_cluster(&self) {
        let note = "A Node gets a block, and its instance gets it as an alias, in spite of a stale fingerprint.";
        let story = async |process: &mut Process| {
            process.ready().await;
            self.compute.race_next_update();
            self.add("a", &[]).await;
            self.expect("a", "10.1.0.0/24").await;
            process.wait_for_log("412 Precondition Failed (conditionNotMet): the fingerprint is stale").await;
        };
        self.cluster.record("node-ipam-from-cluster", note, self.command("IPAMFromCluster", "token"), story).await;
    }

    async fn record_from_cloud(&self) {
        let note = "A Node gets its instance's alias as its range. Another's instance has a different one.";
        let story = async |process: &mut Process| {
            process.ready().await;
            self.add("b", &["10.1.7.0/24"]).await;
            self.expect("b", "10.1.7.0/24").await;
            let mut mismatched = node("mismatched");
            mismatched["spec"]["podCIDR"] = "10.1.8.0/24".into();
            self.compute.add_instance(&id("mismatched"), &["10.1.9.0/24"]);
            self.cluster.create(&nodes(), mismatched).await;
            let described = async || Some(self.cluster.kubectl(&["describe", "node", "mismatched"]));
            let warned = async || described().await.filter(|it| it.contains("CloudCIDRAllocatorMismatch")).ok_or(());
            eventually("the event", warned).await;
        };
        self.cluster.record("node-ipam-from-cloud", note, self.command("IPAMFromCloud", "token"), story).await;
    }

    /// Unrecorded, Nodes come as protobuf. A field that was misread would show as a write too many or too few.
    async fn run_on_protobuf(&self) {
        let mut terminating = node("terminating");
        terminating["metadata"]["finalizers"] = json!(["example.com/hold"]);
        self.compute.add_instance(&id("terminating"), &[]);
        self.cluster.create(&nodes(), terminating).await;
        delete(&self.cluster, "terminating").await;
        self.compute.add_instance(&id("squatter"), &["10.1.1.0/24"]);
        self.cluster.create(&nodes(), node("c")).await;

        let process = self.spawn("token");
        process.wait_for_log("404 Not Found (notFound)").await;
        self.compute.add_instance(&id("c"), &[]);
        process.wait_for_log("failed with 400 IP_IN_USE_BY_ANOTHER_RESOURCE: 10.1.1.0/24 is in use").await;
        self.expect("c", "10.1.2.0/24").await;
        process.wait_for_log("marked the network of Node c").await;
        let log = process.log();
        assert_eq!([log.matches("gave ").count(), log.matches("marked the network").count()], [1, 1], "{log}");

        let unavailable = json!({"status": {"conditions": [{"type": "NetworkUnavailable", "status": "True"}]}});
        self.cluster.api(&nodes()).patch_status("a", &Patch::strategic(unavailable)).await.unwrap();
        self.expect("a", "10.1.0.0/24").await;
    }

    async fn run_with_bad_tokens(&self) {
        for (file, cause) in [("missing", "cannot read"), ("empty", "is empty")] {
            let mut process = self.spawn(file);
            assert_eq!(process.exit().await.code(), Some(2));
            assert!(process.log().contains("--gce-token-file: ") && process.log().contains(cause), "{}", process.log());
        }
        let process = self.spawn("wrong");
        process.wait_for_log("401 Unauthorized (authError)").await;
        assert!(!process.log().contains(TOKEN));
    }
}

#[tokio::test]
async fn fixture_of_each_cloud_mode_and_the_clients_errors() {
    let (cluster, compute) = (Cluster::start().await, Compute::new("10.0.0.0/8"));
    for (file, content) in [("token", format!("{TOKEN}\n")), ("wrong", format!("not-{TOKEN}")), ("empty", "\n".into())]
    {
        std::fs::write(cluster.plane.dir().join(file), content).unwrap();
    }
    let cloud = Cloud { rights: least_privilege(&cluster, true), front: compute.serve(TOKEN).await, cluster, compute };
    cloud.record_from_cluster().await;
    cloud.record_from_cloud().await;
    for mode in ["cluster", "cloud"] {
        let recording = std::fs::read_to_string(cloud.cluster.plane.dir().join(format!("node-ipam-from-{mode}.jsonl")));
        let recording = recording.unwrap();
        assert!(recording.contains("fingerprint") && !recording.contains(TOKEN) && !recording.contains(SECRET));
    }
    cloud.run_on_protobuf().await;
    cloud.run_with_bad_tokens().await;
}
