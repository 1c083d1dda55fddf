//! What others do around the operator, and what must come of it.

use std::marker::PhantomData;

use kubeloop::{
    prelude::*,
    testing::{MemoryServer, Scenario, World},
};
use mirror::{
    Flags, REMOTE,
    resource::{Kind, mirrors},
};
use serde_json::{Value, json};

const NAMES: [&str; 2] = ["db", "web"];
const NAMESPACES: [&str; 3] = ["source", "a", "b"];

/// The code under test.
pub trait Operator: Send + 'static {
    fn install(flags: &Flags, manager: Manager) -> Manager;
}

pub fn flags() -> Flags {
    Flags { namespaces: NAMESPACES.map(String::from).into(), remote_kubeconfig: Some("unused".into()), dry_run: false }
}

pub struct Copies<O> {
    serial: u32,
    operator: PhantomData<O>,
}

fn kind_of(name: &str) -> Kind {
    if name == "db" { Kind::Secret } else { Kind::ConfigMap }
}

impl<O> Copies<O> {
    fn new_data(&mut self) -> Value {
        self.serial += 1;
        // Four digits are base64 too.
        json!({"data": {"value": format!("{:04}", self.serial)}})
    }

    fn create_source(&mut self, world: &World, name: &str) {
        let mut source = self.new_data();
        source["metadata"] = json!({"namespace": "source", "name": name});
        world.create(&kind_of(name).resource(), source);
    }
}

impl<O: Operator> Scenario for Copies<O> {
    fn new(world: &World) -> Self {
        world.serve(mirrors());
        for (cluster, name) in
            [&**world, &world.cluster(REMOTE)].into_iter().flat_map(|it| NAMESPACES.map(|name| (it, name)))
        {
            cluster.create(&Resource::cluster("v1", "Namespace", "namespaces"), json!({"metadata": {"name": name}}));
        }
        let mut scenario = Self { serial: 0, operator: PhantomData };
        NAMES.iter().for_each(|name| scenario.create_source(world, name));
        scenario
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        O::install(&flags(), manager)
    }

    fn churn(&mut self, world: &World) {
        let name = world.pick(&NAMES);
        let (resource, source) = (kind_of(name).resource(), ObjectKey::new("source", name));
        let some_namespaces = || world.pick(&[&["a"][..], &["b"], &["a", "b"]]);
        let targets = json!({"to": some_namespaces(), "remote": some_namespaces()});
        if world.get(&mirrors(), name).is_none() {
            let mut mirror = json!({"metadata": {"name": name}, "spec": targets});
            (mirror["spec"]["kind"], mirror["spec"]["name"], mirror["spec"]["from"]) =
                (resource.kind().into(), name.into(), "source".into());
            world.create(&mirrors(), mirror);
            return;
        }
        let cluster = if world.chance(0.5) { world.cluster(REMOTE) } else { (**world).clone() };
        let copy = ObjectKey::new(world.pick(&["a", "b"]), name);
        match (world.below(6), world.get(&resource, &source), cluster.get(&resource, &copy)) {
            (0, ..) => world.delete(&mirrors(), name),
            (1, ..) => _ = world.patch(&mirrors(), name, json!({"spec": targets})),
            (2, _, Some(_)) => _ = cluster.patch(&resource, copy, self.new_data()),
            (3, _, Some(_)) => cluster.delete(&resource, copy),
            (_, None, _) => self.create_source(world, name),
            (4, ..) => world.delete(&resource, source),
            _ => _ = world.patch(&resource, source, self.new_data()),
        }
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        every_copy_is_right(world)
    }
}

/// Each Mirror has its copies, with the data of its source, and there are no others.
pub fn every_copy_is_right(server: &MemoryServer) -> Result<(), String> {
    let all_mirrors = server.list(&mirrors());
    if let Some(stuck) = all_mirrors.iter().find(|mirror| !mirror["metadata"]["deletionTimestamp"].is_null()) {
        return Err(format!("Mirror {} is still being deleted", stuck["metadata"]["name"]));
    }
    for (cluster, field) in [(server.clone(), "to"), (server.cluster(REMOTE), "remote")] {
        for resource in [Kind::ConfigMap, Kind::Secret].map(Kind::resource) {
            let describe = |namespace: &Value, object: &Value| {
                format!("{namespace}/{} {}", object["metadata"]["name"], object["data"]).replace('"', "")
            };
            let mut wanted = Vec::new();
            for spec in all_mirrors.iter().map(|mirror| &mirror["spec"]).filter(|spec| spec["kind"] == resource.kind())
            {
                let key = ObjectKey::new(spec["from"].as_str().unwrap(), spec["name"].as_str().unwrap());
                let Some(source) = server.get(&resource, key) else { continue };
                wanted
                    .extend(spec[field].as_array().into_iter().flatten().map(|namespace| describe(namespace, &source)));
            }
            wanted.sort();
            let copies = cluster
                .list(&resource)
                .into_iter()
                .filter(|it| it["metadata"]["labels"]["example.com/mirror"].is_string());
            let found = Vec::from_iter(copies.map(|copy| describe(&copy["metadata"]["namespace"], &copy)));
            if found != wanted {
                return Err(format!("for `{field}`, the {resource} are {found:?}, and should be {wanted:?}"));
            }
        }
    }
    Ok(())
}
