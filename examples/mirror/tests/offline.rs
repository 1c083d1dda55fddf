//! Tests that need no cluster. After a change to what the operator writes: `INSTA_UPDATE=always cargo test`.

mod scenario;

use kubeloop::{
    prelude::*,
    recording::Recording,
    testing::{Drive, Replay, Simulation},
};
use mirror::{Flags, controller, resource::mirrors};
use scenario::{Copies, Operator, every_copy_is_right, flags};

struct Mirror;

impl Operator for Mirror {
    fn install(flags: &Flags, manager: Manager) -> Manager {
        controller::install(flags, manager)
    }
}

fn operator(client: Client) -> Manager {
    controller::install(&flags(), Manager::new(client))
}

#[test]
fn it_answers_what_others_did_in_a_recording() {
    let outcome = Drive::open(["testdata/recording.jsonl"]).unwrap().run(operator);
    outcome.assert_ok();
    insta::assert_snapshot!(outcome);
}

#[test]
fn it_answers_steps_written_by_hand() {
    let drive = Drive::open(["testdata/by-hand.yaml"]).unwrap();
    let outcome = drive.prepare(|server| server.serve(mirrors())).invariant(every_copy_is_right).run(operator);
    outcome.assert_ok();
    insta::assert_snapshot!(outcome);
}

#[test]
fn a_dry_run_stores_no_copy() {
    let flags = Flags { dry_run: true, ..flags() };
    let outcome =
        Drive::open(["testdata/by-hand.yaml"]).unwrap().run(|client| controller::install(&flags, Manager::new(client)));
    assert!(outcome.writes().iter().any(|write| write.path == "/api/v1/namespaces/a/configmaps?dryRun=All"));
    assert!(!outcome.to_string().contains("+ ConfigMap"), "{outcome}");
}

#[test]
fn it_repeats_a_recording_in_which_a_secret_is_rotated_and_annotated() {
    Replay::new(Recording::open("testdata/recording.jsonl").unwrap()).run(operator).assert_same();
}

#[test]
fn it_survives_a_hunt() {
    Simulation::<Copies<Mirror>>::new().hunt();
}

#[test]
fn three_replicas_with_shards_survive_storms() {
    let shards = std::num::NonZeroU8::new(4).unwrap();
    Simulation::<Copies<Mirror>>::new().quiet(std::time::Duration::from_secs(10)).shards(shards).run(0..4);
}
