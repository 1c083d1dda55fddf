//! Records the binary while it is busy, ends it in one way or another, and replays that.

use std::sync::atomic::{AtomicUsize, Ordering};

use kubeloop::{
    DynamicObject,
    client::{Client, DeleteOptions, Patch},
    controllers::nodelink::MachineApi,
};
use serde_json::json;

use crate::{
    harness::*,
    nodelink::{machine, node},
};

/// Creates, changes and deletes a dozen Nodes and Machines without end. What the server refuses is of no concern.
async fn churn(client: &Client, seed: u64, changes: &AtomicUsize) {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let number = random.u8(..12);
        let (name, ip) = (format!("n{number}"), format!("10.0.0.{number}"));
        let (resource, object) = if random.bool() {
            (nodes(), node(&name, &ip))
        } else {
            (MachineApi::OpenShift.resource(), machine(&name, &ip))
        };
        let api = client.api_at::<DynamicObject>(resource).namespace("default");
        let was_made = match random.u8(..6) {
            0 => api.delete(&*name, &DeleteOptions::default()).await.is_ok(),
            1 => api.patch(&*name, &Patch::merge(json!({"metadata": {"labels": {"role": null}}}))).await.is_ok(),
            2 | 3 => api.patch_status(&*name, &Patch::merge(json!({"status": object["status"]}))).await.is_ok(),
            _ => api.create(&object).await.is_ok(),
        };
        changes.fetch_add(was_made.into(), Ordering::Relaxed);
    }
}

/// `KUBELOOP_BUSY_RECORDINGS` says how many.
#[tokio::test]
async fn busy_recordings_replay_however_they_end() {
    let count: u64 = std::env::var("KUBELOOP_BUSY_RECORDINGS").map_or(4, |count| count.parse().unwrap());
    let mut cluster = Cluster::start().await;
    cluster.install("machines", &[MachineApi::OpenShift.resource()]).await;
    let client = cluster.client.clone();
    for run in 0..count {
        let (is_killed, is_elected, has_an_outage) = (run % 2 == 1, run / 2 % 2 == 1, run % 5 == 3);
        let recording = cluster.plane.dir().join(format!("busy-{run}.jsonl"));
        let mut command = cluster.command(&["--cluster-cidr=10.8.0.0/16", "--machine-namespace=default"]);
        command.args([format!("--leader-elect={is_elected}"), format!("--leader-elect-resource-name=run-{run}")]);
        command.arg("--record").arg(&recording);
        let mut process = Process::spawn(command, cluster.plane.dir());

        let changes = AtomicUsize::new(0);
        let writes = || std::fs::read_to_string(&recording).unwrap_or_default().matches(r#""method":"PATCH""#).count();
        let story = async {
            for is_the_last_part in [!has_an_outage, true] {
                let enough = writes() + 20 + usize::try_from(run % 7).unwrap();
                let is_done = async |process: &mut Process| writes() >= enough || !process.is_running();
                eventually("writes", async || is_done(&mut process).await.then_some(()).ok_or(writes())).await;
                if is_the_last_part {
                    break;
                }
                cluster.plane.stop_api_server();
                cluster.plane.start_api_server(&[]).await.unwrap();
            }
            // An outage may have cost it its lease.
            if process.is_running() {
                process.signal(if is_killed { "KILL" } else { "TERM" });
            }
            process.exit().await;
        };
        tokio::select! {
            () = story => {}
            () = churn(&client, run, &changes) => {}
        }
        assert!(writes() >= 20 && changes.into_inner() > 0, "{}", process.log());
        assert_replays(&recording);
    }
}
