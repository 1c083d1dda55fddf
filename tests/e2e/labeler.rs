//! The test on a real server that `docs/testing.md` shows, and the recording that it replays.

#[path = "../../examples/labeler.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

use std::{error::Error, time::Duration};

use example::labeler;
use kubeloop::{
    k8s_openapi::api::core::v1::Node,
    prelude::*,
    recording::{Header, Origin, Recorder, Recording},
    testing::{ControlPlane, Replay},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::harness::{Cluster, keep_as_fixture, nodes};

#[tokio::test]
async fn it_labels_a_real_node() -> Result<(), Box<dyn Error>> {
    let plane = ControlPlane::start().await?;
    let client = Client::new(&plane.config())?;
    let nodes = client.api::<Node>();
    nodes.create(&json!({"metadata": {"name": "a"}})).await?;

    let labelled = async {
        while nodes.get("a").await.unwrap().label("example.com/seen").is_none() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    // The manager runs until the label is there.
    let manager = Manager::new(client).controller("labeler", labeler);
    Ok(timeout(Duration::from_secs(60), manager.run(labelled)).await??)
}

#[tokio::test]
async fn fixture() {
    let (cluster, nodes) = (Cluster::start().await, nodes());
    let path = cluster.plane.dir().join("labeler.jsonl");
    let recorder = Recorder::create(&path, Header::new(Origin::Recorded)).unwrap();
    let manager = |client| Manager::new(client).controller("labeler", labeler);
    let labelled = |name| cluster.wait_for(&nodes, name, "/metadata/labels/example.com~1seen", json!("true"));

    cluster.create(&nodes, json!({"metadata": {"name": "a"}})).await;
    let story = async {
        labelled("a").await;
        cluster.create(&nodes, json!({"metadata": {"name": "b"}})).await;
        labelled("b").await;
    };
    Box::pin(manager(recorder.record(Client::new(&cluster.plane.config()).unwrap())).run(story)).await.unwrap();
    recorder.finish().unwrap();

    Replay::new(Recording::open(&path).unwrap()).run(manager).assert_same();
    keep_as_fixture(&path, "labeler", "examples/labeler.rs labels a Node that was there, and one that joins");
}
