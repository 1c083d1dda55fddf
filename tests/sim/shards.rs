//! Three replicas with shards: none writes out of turn, or from a cache that is behind another's writes.

use std::{collections::BTreeMap, num::NonZeroU8, time::Duration};

use kubeloop::{
    controllers::nodelink::{self, MachineApi},
    k8s_openapi::api::core::v1::{ConfigMap, Node},
    prelude::*,
    testing::{Scenario, Simulation, World},
};
use serde_json::{Value, json};

use crate::{ensure, name, text};

fn sharded<S: Scenario>() -> Simulation<S> {
    Simulation::new().quiet(Duration::from_secs(5)).shards(NonZeroU8::new(4).unwrap())
}

mod copies {
    crate::simulate!(super::sharded::<super::Copies>());
}

mod twins {
    crate::simulate!(super::sharded::<super::Twins>());
}

/// Without shards, only a new leader's fresh snapshot keeps the same controller right.
mod one_leader {
    #[test]
    #[ignore = "takes ten seconds unless it is optimised: make sim"]
    fn survives_a_hunt() {
        super::Simulation::<super::Copies>::new().quiet(super::Duration::from_secs(5)).hunt();
    }
}

/// Copies `data.from` to `data.to`, and signs. It has no version check, so only the shards keep it right.
struct Copier {
    process: String,
    api: Api<ConfigMap>,
    cache: Lister<ConfigMap>,
}

impl Controller for Copier {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(data) = self.cache.get(key).and_then(|map| map.data.clone()) else { return Ok(()) };
        if data.get("from") != data.get("to") {
            // So that syncs are often under way when something happens.
            tokio::time::sleep(Duration::from_millis(300)).await;
            self.api.patch(key, &Patch::merge(json!({"data": {"to": data["from"], "by": self.process}}))).await?;
        }
        Ok(())
    }
}

struct Copies {
    changes: u32,
    /// The last copy in each ConfigMap, and who made it.
    copied: BTreeMap<String, (u32, String)>,
}

fn maps() -> Resource {
    Resource::of::<ConfigMap>()
}

const MAPS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

impl Scenario for Copies {
    fn new(world: &World) -> Self {
        for name in MAPS {
            world.create(&maps(), json!({"metadata": {"name": name}, "data": {"from": "0"}}));
        }
        Self { changes: 0, copied: BTreeMap::new() }
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        manager.sharded_controller("copier", |context| async move {
            let (api, queue) = (context.api(), context.queue("copier", default_controller_rate_limiter()));
            let informer = context.informer(&api);
            context.enqueue(&informer, &queue, |event| [event.key()])?;
            context.run(Copier { process: context.env().uuid(), api, cache: informer.lister() }, queue, 2).await
        })
    }

    fn churn(&mut self, world: &World) {
        self.changes += 1;
        world.patch(&maps(), world.pick(&MAPS), json!({"data": {"from": self.changes.to_string()}}));
    }

    /// Within one process, a write that lands late can undo a later one. Between two, nothing may.
    fn invariant(&mut self, world: &World) -> Result<(), String> {
        for map in world.list(&maps()) {
            let Ok(copy) = text(&map["data"]["to"]).parse() else { continue };
            let by = text(&map["data"]["by"]).to_owned();
            if let Some((before, other)) = self.copied.insert(name(&map).into(), (copy, by.clone())) {
                ensure!(other == by || copy > before, "in {}, {copy} was written over another's {before}", name(&map));
            }
        }
        Ok(())
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        for map in world.list(&maps()) {
            ensure!(map["data"]["from"] == map["data"]["to"], "{} is not copied", name(&map));
        }
        Ok(())
    }
}

/// nodelink, with several Nodes that match one Machine. The first to be linked keeps it, whichever shards they are in.
struct Twins {
    nodes: usize,
    linked: BTreeMap<String, Value>,
}

fn machines() -> Resource {
    MachineApi::OpenShift.resource()
}

impl Scenario for Twins {
    fn new(world: &World) -> Self {
        world.serve(machines());
        Self { nodes: 0, linked: BTreeMap::new() }
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        let nodelink = |context| nodelink::run(context, nodelink::Config::default());
        manager.resync(Duration::from_secs(60)).sharded_controller(nodelink::NAME, nodelink)
    }

    fn churn(&mut self, world: &World) {
        let host =
            |name: String, id| json!({"metadata": {"name": name}, "spec": {"providerID": format!("cloud://{id}")}});
        let id = self.nodes / 3;
        if self.nodes.is_multiple_of(3) {
            world.create(&machines(), host(format!("m{id}"), id));
        }
        world.create(&Resource::of::<Node>(), host(format!("n{}", self.nodes), id));
        self.nodes += 1;
    }

    fn invariant(&mut self, world: &World) -> Result<(), String> {
        for machine in world.list(&machines()).iter().filter(|machine| machine["status"]["nodeRef"].is_object()) {
            let node = &machine["status"]["nodeRef"]["name"];
            let first = self.linked.entry(name(machine).into()).or_insert_with(|| node.clone());
            ensure!(first == node, "Machine {} was taken from {first} for {node}", name(machine));
        }
        Ok(())
    }

    fn converged(&mut self, _: &World) -> Result<(), String> {
        ensure!(self.linked.len() == self.nodes.div_ceil(3), "a Machine has no Node");
        Ok(())
    }
}
