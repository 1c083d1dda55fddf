//! The tests that `docs/testing.md` shows, on the smallest example. The one on a real server is in `tests/e2e`.

#[path = "../../examples/labeler.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

use std::time::Duration;

use example::labeler;
use kubeloop::{
    k8s_openapi::api::core::v1::Node,
    prelude::*,
    recording::Recording,
    testing::{Drive, Fault, MemoryServer, Replay, Scenario, Simulation, World},
};
use serde_json::json;

#[test]
fn it_labels_the_nodes_that_others_make() {
    let drive = Drive::open(["testdata/labeler.yaml"]).unwrap().invariant(every_node_has_a_label);
    let outcome = drive.run(|client| Manager::new(client).controller("labeler", labeler));
    outcome.assert_ok();
    insta::assert_snapshot!(outcome);
}

fn every_node_has_a_label(server: &MemoryServer) -> Result<(), String> {
    let nodes = server.list(&Resource::of::<Node>());
    let bare = nodes.iter().find(|node| node["metadata"]["labels"]["example.com/seen"].is_null());
    bare.map_or(Ok(()), |node| Err(format!("no label on {}", node["metadata"]["name"])))
}

#[test]
fn it_survives_faults_in_those_steps() {
    let drive = Drive::open(["testdata/labeler.yaml"]).unwrap().invariant(every_node_has_a_label);
    drive.hunt(|manager| manager.controller("labeler", labeler));
}

#[test]
fn it_writes_what_it_wrote_in_the_recording() {
    let recording = Recording::open("testdata/labeler.jsonl").unwrap();
    let report = Replay::new(recording).run(|client| Manager::new(client).controller("labeler", labeler));
    report.assert_same();
}

struct Labels(Resource);

impl Scenario for Labels {
    fn new(_: &World) -> Self {
        Self(Resource::of::<Node>())
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        manager.controller("labeler", labeler)
    }

    fn churn(&mut self, world: &World) {
        let name = world.pick(&["a", "b", "c"]);
        match world.get(&self.0, name) {
            Some(_) => world.delete(&self.0, name),
            None => _ = world.create(&self.0, json!({"metadata": {"name": name}})),
        }
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        every_node_has_a_label(world)
    }
}

#[test]
fn it_survives_faults() {
    Simulation::<Labels>::new().hunt();
}

#[tokio::test(start_paused = true)]
async fn it_backs_off() {
    let server = MemoryServer::new();
    server.create(&Resource::of::<Node>(), json!({"metadata": {"name": "a"}}));
    server.inject(|request| request.is_write().then_some(Fault::Status(500)));

    let stop = tokio::time::sleep(Duration::from_millis(20));
    Manager::new(server.client()).controller("labeler", labeler).run(stop).await.unwrap();
    let times: Vec<_> = server.take_writes().iter().map(|write| write.at.as_millis()).collect();
    assert_eq!(times, [0, 5, 15]);
}
