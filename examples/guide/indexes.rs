//! Chapter 3: which Nodes are in each zone, by an index and by a map that a handler fills.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kubeloop::{informer::Event, k8s_openapi::api::core::v1::Node, prelude::*};
use parking_lot::Mutex;

use crate::stage::Stage;

pub async fn index(stage: &mut Stage) {
    stage.show(&["store", "sync"]);
    stage.start("zones", with_an_index);
    move_a_node(stage).await;
}

pub async fn own_map(stage: &mut Stage) {
    stage.start("zones", with_a_map);
    move_a_node(stage).await;
}

async fn move_a_node(stage: &mut Stage) {
    stage.until(1).await;
    stage.create_with_label("a", "zone", "east");
    stage.until(2).await;
    stage.create_with_label("b", "zone", "east");
    stage.until(3).await;
    stage.set_label("a", "zone", "west");
    stage.until(4).await;
}

/// The index function. A Node with no such label is in no zone.
fn zones_of(node: &Node) -> Vec<String> {
    match node.label("zone") {
        Some(zone) => vec![zone.to_owned()],
        None => Vec::new(),
    }
}

/// An update has an old and a new copy, and so it can concern two zones.
fn zones_in(event: &Event<Node>) -> Vec<String> {
    event.objects().flat_map(|node| zones_of(node)).collect()
}

/// Says which Nodes are in a zone. `members` is how it finds them.
struct Zones<F> {
    context: Context,
    members: F,
}

impl<F: Fn(&str) -> Vec<ObjectKey> + Send + Sync + 'static> Controller for Zones<F> {
    type Key = String;

    async fn sync(&self, zone: &String) -> Result<(), SyncError> {
        let names = Vec::from_iter((self.members)(zone).iter().map(ToString::to_string));
        self.context.note(format!("{zone} has [{}]", names.join(", ")));
        Ok(())
    }
}

async fn with_an_index(context: Context) -> Result<(), SyncError> {
    let nodes = context.informer(&context.api::<Node>());
    let queue = context.queue("zones", default_controller_rate_limiter());
    let by_zone = nodes.add_index("zone", zones_of)?;
    let members = move |zone: &str| by_zone.keys(zone);
    context.enqueue(&nodes, &queue, zones_in)?;
    context.run(Zones { context: context.clone(), members }, queue, 1).await
}

/// The mistake: the handler files each Node under its zone, and nothing takes it out from under the old one.
async fn with_a_map(context: Context) -> Result<(), SyncError> {
    let nodes = context.informer(&context.api::<Node>());
    let queue = context.queue("zones", default_controller_rate_limiter());
    let map = Arc::new(Mutex::new(BTreeMap::<String, BTreeSet<ObjectKey>>::new()));
    let filled = map.clone();
    context.enqueue(&nodes, &queue, move |event| {
        for zone in zones_of(event.object()) {
            filled.lock().entry(zone).or_default().insert(event.key());
        }
        zones_in(event)
    })?;
    let members = move |zone: &str| Vec::from_iter(map.lock().get(zone).cloned().unwrap_or_default());
    context.run(Zones { context: context.clone(), members }, queue, 1).await
}
