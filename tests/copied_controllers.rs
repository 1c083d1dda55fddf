//! The five controllers' own sources, compiled as part of another crate, as they would be after a user copied them.
//! So they can use nothing that users cannot.
#![expect(dead_code, unused_imports, reason = "a test uses only part of what they offer")]

#[path = "../src/controllers/node_ipam/mod.rs"]
mod node_ipam;
#[path = "../src/controllers/node_manager/mod.rs"]
mod node_manager;
#[path = "../src/controllers/nodelink/mod.rs"]
mod nodelink;
#[path = "../src/controllers/pod_route/mod.rs"]
mod pod_route;
#[path = "../src/controllers/service_cidr/mod.rs"]
mod service_cidr;

use kubeloop::{manager::Manager, recording::Recording, replay::Replay};

#[test]
fn the_copies_write_what_the_originals_wrote() {
    let services = || "10.96.0.0/16,fd00:96::/112".parse().unwrap();
    let mut ipam = node_ipam::Config::new("10.244.0.0/16".parse().unwrap());
    ipam.services = Some(services());
    let report = Replay::new(Recording::open("testdata/format-1-five-controllers.jsonl").unwrap()).run(|client| {
        let ranges = service_cidr::Config::new(services());
        let mut node = node_manager::Config::new("node-1");
        node.watch_pod_cidrs = true;
        Manager::new(client)
            .controller(nodelink::NAME, |context| nodelink::run(context, nodelink::Config::default()))
            .controller(node_ipam::NAME, |context| node_ipam::run(context, ipam))
            .controller(service_cidr::NAME, |context| service_cidr::run(context, ranges))
            .unelected_controller(node_manager::NAME, |context| node_manager::run(context, node))
            .unelected_controller(pod_route::NAME, |context| pod_route::run(context, pod_route::Config::new("node-1")))
    });
    report.assert_same();
    assert!(report.same_writes() >= 5, "{report}");
}
