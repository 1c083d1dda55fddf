//! Drive passes harmless changes to the example operator and shows a regression, and a hunt finds typical bugs in it.
#![cfg(test)]

#[path = "../../../examples/mirror/tests/scenario/mod.rs"]
mod scenario;

use std::panic::{AssertUnwindSafe, catch_unwind};

use kubeloop::{
    manager::Manager,
    recording::Recording,
    testing::{Drive, Replay, Simulation},
};
use mirror::{Flags, REMOTE, resource, restart};
use scenario::{Copies, Operator, every_copy_is_right, flags};

include!(concat!(env!("OUT_DIR"), "/mutants.rs"));

const RECORDING: &str = "../../examples/mirror/testdata/recording.jsonl";

type Install = fn(&Flags, Manager) -> Manager;

/// The lines of the outcome that are not the same as with the unchanged operator.
fn changed_lines(install: Install) -> Vec<String> {
    let drive = Drive::open([RECORDING]).unwrap();
    let [before, after] =
        [unchanged::install, install].map(|it| drive.run(|client| it(&flags(), Manager::new(client))).to_string());
    let diff = similar::TextDiff::from_lines(&before, &after);
    let changes = diff.iter_all_changes().filter(|change| change.tag() != similar::ChangeTag::Equal);
    changes.map(|change| format!("{}{}", change.tag(), change.value().trim_end())).collect()
}

#[test]
fn one_more_label_is_a_diff_of_just_that_label() {
    let lines = changed_lines(one_more_label::install);
    let is_the_label = |line: &String| line.starts_with('+') && line.ends_with(r#": metadata.labels.team = "x""#);
    assert!(!lines.is_empty() && lines.iter().all(is_the_label), "{lines:#?}");
}

#[test]
fn another_order_one_more_get_and_an_unused_informer_are_no_diff() {
    for install in [other_order::install, one_more_get::install, unused_informer::install] {
        assert_eq!(changed_lines(install), [""; 0]);
    }
}

#[test]
fn a_regression_is_a_short_diff_that_names_the_object() {
    let lines = changed_lines(never_mends::install);
    assert!(lines.len() <= 10 && lines.iter().any(|line| line.starts_with("-  ~ Secret a/db: data.v")), "{lines:#?}");
}

#[test]
fn a_replay_that_differs_says_why_first_and_fits_a_screen() {
    for (install, cause) in [
        (one_more_get::install as Install, "asked for GET /apis/example.com/v1/mirrors/web, to which"),
        (unused_informer::install, "asked for GET /api/v1/namespaces/a/pods"),
    ] {
        let report =
            Replay::new(Recording::open(RECORDING).unwrap()).run(|client| install(&flags(), Manager::new(client)));
        let text = report.to_string();
        assert!(text.lines().next().unwrap().contains(cause) && text.lines().count() <= 32, "{text}");
    }
}

/// The hunt must fail with a short story that has these words, and leave a recording that replays.
fn assert_found<O: Operator>(words: &str) {
    let folder = tempfile::tempdir().unwrap();
    let simulation = Simulation::<Copies<O>>::new().evidence_dir(&folder);
    let message: Box<String> = catch_unwind(AssertUnwindSafe(|| simulation.hunt())).unwrap_err().downcast().unwrap();
    assert!(message.contains(words) && message.lines().count() <= 25, "{message}");

    let recording =
        Recording::open(std::path::Path::new(message.split_once("are in ").unwrap().1).join("a1.jsonl")).unwrap();
    let report = Replay::new(recording).traced().run(|client| O::install(&flags(), Manager::new(client)));
    assert!(report.is_same() && report.explain().contains("write"), "{report}");
}

macro_rules! found {
    ($($test:ident: $mutant:ident, $words:literal;)*) => {$(
        #[test]
        fn $test() {
            struct Mutant;
            impl Operator for Mutant {
                fn install(flags: &Flags, manager: Manager) -> Manager {
                    $mutant::install(flags, manager)
                }
            }
            assert_found::<Mutant>($words);
        }
    )*};
}

found! {
    a_hunt_finds_a_finalizer_that_is_added_after_the_first_copy: late_finalizer, "others delete Mirror";
    a_hunt_finds_a_finalizer_that_is_removed_before_the_clean_up: early_release, "a1 deletes Mirror";
    a_hunt_finds_that_changes_to_the_copies_are_not_watched: copies_unwatched, "others change";
}

#[test]
fn a_hunt_can_follow_a_recording() {
    let drive = Drive::open([RECORDING]).unwrap().invariant(every_copy_is_right);
    let hunt = || drive.hunt(|manager| early_release::install(&flags(), manager));
    let message: Box<String> = catch_unwind(AssertUnwindSafe(hunt)).unwrap_err().downcast().unwrap();
    assert!(message.contains("a1 deletes Mirror") && message.lines().count() <= 25, "{message}");
}
