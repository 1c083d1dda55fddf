//! The simulation passes a sound controller, and each of its checks catches an unsound one.

use std::{panic::catch_unwind, time::Duration};

use kubeloop::{
    ObjectKey,
    client::{Api, Patch, Resource},
    controllers::{Context, Controller, SyncError},
    informer::Lister,
    k8s_openapi::api::core::v1::ConfigMap,
    manager::Manager,
    recording::Recording,
    testing::{Replay, Scenario, Simulation, World},
    workqueue::default_controller_rate_limiter,
};
use serde_json::json;

use crate::{ensure, name, simulate, text};

simulate!(Simulation::<Copies<SOUND>>::new());

const SOUND: u8 = 0;
const IGNORES_ERRORS: u8 = 1;
const ALWAYS_WRITES: u8 = 2;
const UNFENCED: u8 = 3;
const OVERWRITES: u8 = 4;
const GIVES_UP: u8 = 5;
const UNMODELLED: u8 = 6;
const NEVER_STARTS: u8 = 7;
const COUNTS: u8 = 8;
const FAILS_AT_EACH_START: u8 = 9;
const BREEDS: u8 = 10;

/// Copies `data.from` to `data.to` in each ConfigMap, with one flaw or none.
struct Copier {
    flaw: u8,
    api: Api<ConfigMap>,
    cache: Lister<ConfigMap>,
}

impl Controller for Copier {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(data) = self.cache.get(key).and_then(|map| map.data.clone()) else { return Ok(()) };
        if data.get("from") == data.get("to") && ![ALWAYS_WRITES, COUNTS].contains(&self.flaw) {
            return Ok(());
        }
        let mut change = json!({"data": {"to": data["from"]}});
        match self.flaw {
            OVERWRITES => change["data"]["from"] = json!(data["from"]),
            COUNTS => {
                change["data"]["seen"] =
                    json!(self.cache.get(key).and_then(|map| map.metadata.resource_version.clone()));
            }
            BREEDS => {
                let metadata = json!({"namespace": "default", "generateName": "child-"});
                self.api.create(&json!({"metadata": metadata, "data": {"from": "0"}})).await?;
            }
            GIVES_UP => return Err(SyncError::fatal("no more")),
            UNMODELLED => _ = self.api.patch(key, &Patch::strategic(json!({"$patch": "replace"}))).await?,
            _ => {}
        }
        match self.api.patch(key, &Patch::merge(change)).await {
            Err(error) if self.flaw != IGNORES_ERRORS => Err(error.into()),
            _ => Ok(()),
        }
    }
}

async fn copy(context: Context, flaw: u8) -> Result<(), SyncError> {
    let (api, queue) = (context.api(), context.queue("copier", default_controller_rate_limiter()));
    let informer = context.informer(&api);
    context.enqueue(&informer, &queue, |event| [event.key()])?;
    context.run(Copier { flaw, api, cache: informer.lister() }, queue, 2).await
}

struct Copies<const FLAW: u8> {
    /// The name and the value of the last change.
    last: (&'static str, usize),
}

fn maps() -> Resource {
    Resource::of::<ConfigMap>()
}

impl<const FLAW: u8> Scenario for Copies<FLAW> {
    fn new(world: &World) -> Self {
        world.create(&maps(), json!({"metadata": {"name": "a"}, "data": {"from": "0"}}));
        Self { last: ("a", 0) }
    }

    fn manager(&mut self, manager: Manager) -> Manager {
        match FLAW {
            UNFENCED => manager
                .controller("idle", |_| std::future::pending())
                .unelected_controller("copier", |context| copy(context, FLAW)),
            NEVER_STARTS => manager.controller("copier", |context| {
                let unserved = Resource::cluster("example.com/v1", "Widget", "widgets");
                context.informer(&context.client().api_at::<kubeloop::DynamicObject>(unserved));
                copy(context, SOUND)
            }),
            FAILS_AT_EACH_START => manager.controller("copier", |_| async { Err("no".into()) }),
            _ => manager.controller("copier", |context| copy(context, FLAW)),
        }
    }

    fn exited(&mut self, _: &World, failure: &kubeloop::TaskFailure) -> Result<(), String> {
        if FLAW == FAILS_AT_EACH_START { Ok(()) } else { Err(failure.to_string()) }
    }

    fn churn(&mut self, world: &World) {
        self.last = (world.pick(&["a", "b", "c"]), self.last.1 + 1);
        let (name, value) = self.last;
        let object = json!({"metadata": {"name": name}, "data": {"from": value.to_string()}});
        if world.get(&maps(), name).is_some() && world.chance(0.8) {
            world.patch(&maps(), name, object);
        } else {
            world.get(&maps(), name).inspect(|_| world.delete(&maps(), name));
            world.create(&maps(), object);
        }
    }

    fn invariant(&mut self, world: &World) -> Result<(), String> {
        let (name, value) = self.last;
        let map = world.get(&maps(), name).unwrap();
        ensure!(text(&map["data"]["from"]).parse() == Ok(value), "a change was undone");
        Ok(())
    }

    fn converged(&mut self, world: &World) -> Result<(), String> {
        for map in world.list(&maps()) {
            ensure!(map["data"]["from"] == map["data"]["to"], "{} is not copied", name(&map));
        }
        Ok(())
    }
}

/// Checks what the failure says, that its seed fails alone, and that its files replay.
fn assert_caught<const FLAW: u8>(expected: &str) {
    let dir = tempfile::tempdir().unwrap();
    let simulation = || Simulation::<Copies<FLAW>>::new().trouble(Duration::from_secs(20)).evidence_dir(&dir);
    let message: Box<String> = catch_unwind(|| simulation().run(0..500)).unwrap_err().downcast().unwrap();
    assert!(message.contains(expected) && !message.contains("did not repeat"), "{message}");

    assert!(message.lines().count() <= 25, "{message}");
    println!("{message}");

    let seed = message.split(' ').nth(1).unwrap().parse().unwrap();
    let saved = std::path::Path::new(message.split_once("are in ").unwrap().1);
    assert!(std::fs::read_to_string(saved.join("journal.txt")).unwrap().contains(expected));
    simulation().replay(seed, Replay::new(Recording::open(saved.join("a1.jsonl")).unwrap())).assert_same();
}

#[test]
fn a_controller_that_does_not_retry_fails_to_converge() {
    assert_caught::<IGNORES_ERRORS>("not converged 240s after the faults stopped");
}

#[test]
fn a_controller_that_writes_on_every_resync_is_never_quiet() {
    assert_caught::<ALWAYS_WRITES>("still writing 240s after the faults stopped: PATCH");
}

fn failure_of<const FLAW: u8>(simulation: Simulation<Copies<FLAW>>) -> String {
    let dir = tempfile::tempdir().unwrap();
    let simulation = simulation.trouble(Duration::from_secs(1)).evidence_dir(&dir);
    *catch_unwind(|| simulation.run([0])).unwrap_err().downcast().unwrap()
}

#[test]
fn a_loop_of_writes_is_ended_before_it_fills_the_memory() {
    let message = failure_of_one_run::<COUNTS>();
    assert!(message.contains("a hot loop: 10000 writes to one object"), "{message}");
}

#[test]
fn so_is_a_loop_of_creates() {
    let message = failure_of_one_run::<BREEDS>();
    assert!(message.contains("a hot loop: 10000 creates in one collection"), "{message}");
}

/// Shrinking would repeat a loop many times.
fn failure_of_one_run<const FLAW: u8>() -> String {
    Simulation::<Copies<FLAW>>::new().trouble(Duration::from_secs(3)).trace(0).failure.unwrap()
}

#[test]
fn replicas_that_fail_at_each_start_do_not_put_the_calm_off() {
    let message = failure_of::<FAILS_AT_EACH_START>(Simulation::new().shards(3.try_into().unwrap()));
    assert!(message.contains("/sim-kit-replicas-that-fail-at-each"), "the folder is named after the test: {message}");
    assert!(message.contains("not converged"), "{message}");
}

#[test]
fn a_write_without_the_lease_is_caught() {
    assert_caught::<UNFENCED>("an unfenced write");
}

#[test]
fn a_write_from_a_stale_cache_breaks_the_invariant() {
    assert_caught::<OVERWRITES>("an invariant is broken: a change was undone");
}

#[test]
fn a_process_that_stops_by_itself_fails_the_run() {
    assert_caught::<GIVES_UP>("a process exited: copier: no more");
}

#[test]
fn a_request_that_the_server_does_not_model_fails_the_run() {
    assert_caught::<UNMODELLED>("MemoryServer does not model PATCH");
}

#[test]
fn a_run_that_does_not_converge_names_an_informer_that_is_refused() {
    assert_caught::<NEVER_STARTS>("the informer widgets.example.com says: not served");
}

#[test]
fn a_process_that_crashes_in_the_middle_of_a_sync_replays() {
    crate::assert_repeats_and_replays(&Simulation::<Copies<SOUND>>::new().quiet(Duration::ZERO), [15]);
}

#[test]
fn every_kind_of_trouble_occurs() {
    let simulation = Simulation::<Copies<SOUND>>::new().quiet(Duration::ZERO);
    let mut unseen = vec![
        "Status(409)",
        "Status(410)",
        "Status(429)",
        "Status(500)",
        "RetryAfter",
        "RefuseConnection",
        "LoseRequest",
        "LoseReply",
        "Delay(",
        "DelayReply",
        "Hang",
        "LandsLate",
        "Crash { lands: true",
        "Crash { lands: false",
        "Freeze {",
        "Race",
        "Lag",
        "Closed",
        "Reset",
        "MidFrame",
        "Stalled",
        "Compact",
        "Gap",
        "Partition",
        "Terminate",
        "Hold",
        "BlindStandby",
        "StaleLists",
        "lost the lease",
        "continue=",
        "b1 PATCH /api/v1/namespaces/default/configmaps",
    ];
    for seed in 0..200 {
        let journal = simulation.trace(seed).journal;
        unseen.retain(|trouble| !journal.contains(trouble));
        if unseen.is_empty() {
            return;
        }
    }
    panic!("never seen: {unseen:?}");
}
