//! Every skeleton fails. If you have solved an exercise, these tests fail instead, and that is as it should be.

use std::{path::Path, process::Command};

const LEARN: &str = env!("CARGO_BIN_EXE_learn");

#[test]
fn the_first_exercise_is_next() {
    let output = Command::new(LEARN).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && said.starts_with("next  1 queue"), "{said}");
    assert!(said.contains("`add` is not written yet (exercises/yours/queue.rs:"), "{said}");
}

#[test]
fn an_exercise_can_be_chosen_but_those_that_it_builds_on_come_first() {
    for (chosen, next) in [("indexer", "next  4 indexer"), ("worker", "next  1 queue")] {
        let said = String::from_utf8(Command::new(LEARN).arg(chosen).output().unwrap().stdout).unwrap();
        assert!(said.lines().any(|line| line.starts_with(next)), "{said}");
    }
}

#[test]
fn an_unknown_exercise_is_refused_with_the_names_of_the_real_ones() {
    let output = Command::new(LEARN).arg("quue").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && said.contains("`quue`") && said.contains("queue, limiter"), "{said}");
}

#[test]
fn the_hunt_finds_the_bug() {
    let mut hunt = Command::new(Path::new(LEARN).with_file_name("examples").join("hunt"));
    let output = hunt.current_dir("..").output().expect("`cargo test --workspace` builds the examples");
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success() && said.contains("has no Node"), "{said}");
}
