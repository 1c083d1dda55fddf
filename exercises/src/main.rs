//! `make learn`: says which exercise is next, and what is wrong with it. `make learn STEP=NAME` judges just that one.

#[path = "../yours/mod.rs"]
mod exercises;
#[allow(dead_code, reason = "an exercise that is not written yet uses little of it")]
mod given;
mod judge;

use std::{
    env, io,
    process::{Command, ExitCode, Output},
};

use judge::{EXERCISES, Exercise};

/// The last exercise. The simulation judges it, in `examples/hunt.rs`.
const HUNT: &str = "hunt";
const HUNT_LEGEND: &str = "`a1` is the controller's first process, and `a2` the one that is started after it.\n\
                           `others` are people and other programs. \"Not converged\" means that the job was never done.\n\
                           The seed is the run's number, and the journal is the whole run, with nothing left out.\n\
                           If your fix changes nothing, check that its keys have the form that `sync` expects.";
const COUNT: usize = EXERCISES.len() + 1;

fn main() -> ExitCode {
    let names = Vec::from_iter(EXERCISES.iter().map(|exercise| exercise.name).chain([HUNT]));
    match &Vec::from_iter(env::args().skip(1))[..] {
        [] => {
            if judge_in_order(&names) {
                println!("\nAll {COUNT} pass. docs/writing-a-controller.md shows how to write one for a real cluster.");
            }
        }
        [name] if names.contains(&name.as_str()) => {
            let chosen = EXERCISES.iter().find(|exercise| exercise.name == name);
            let builds_on = chosen.map_or(&[][..], |exercise| exercise.builds_on);
            if !builds_on.is_empty() {
                println!("`{name}` uses earlier exercises, so those are judged first: {}.\n", builds_on.join(", "));
            }
            judge_in_order(&[builds_on, &[name]].concat());
        }
        other => {
            eprintln!("There is no exercise `{}`. Choose one of: {}.", other.join(" "), names.join(", "));
            return ExitCode::from(2);
        }
    }
    // An exercise that is not solved yet is no error, and `make` should not call it one.
    ExitCode::SUCCESS
}

/// Stops at the first exercise that fails. Returns whether all pass.
fn judge_in_order(names: &[&str]) -> bool {
    names.iter().all(|name| match EXERCISES.iter().position(|exercise| exercise.name == *name) {
        Some(position) => compare_with_client_go(position + 1, &EXERCISES[position]),
        None => hunt(),
    })
}

fn compare_with_client_go(number: usize, exercise: &Exercise) -> bool {
    let Exercise { name, title, chapter, legend, .. } = exercise;
    match exercise.judge() {
        Ok(scripts) => {
            println!("ok    {number} {name}: the same answers as client-go in all {scripts} scripts");
            true
        }
        Err(difference) => {
            introduce(number, name, title, chapter);
            println!("The shortest script on which you and client-go differ:\n\n{difference}\n\n{legend}");
            false
        }
    }
}

fn hunt() -> bool {
    println!("      Building the last exercise and running the simulation. That can take a minute or more.");
    match run_hunt() {
        Ok(outcome) if outcome.status.success() => {
            println!("ok    {COUNT} {HUNT}: the controller does its job in every run");
            return true;
        }
        Ok(outcome) => {
            introduce(COUNT, HUNT, "find the bug with the simulation", "8-leadership.md");
            let story = [outcome.stdout, outcome.stderr].concat();
            println!("The simulation found a run that fails:\n\n{}\n{HUNT_LEGEND}", String::from_utf8_lossy(&story));
        }
        Err(error) => eprintln!("Cannot run the hunt: {error}"),
    }
    false
}

fn run_hunt() -> io::Result<Output> {
    // With `--workspace`, kubeloop gets the same features as in the chapters' scenes, and is not built again.
    let mut build = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    if !build.args(["build", "--locked", "--quiet", "--workspace", "--example", HUNT]).status()?.success() {
        return Err(io::Error::other("it does not compile"));
    }
    Command::new(env::current_exe()?.with_file_name("examples").join(HUNT)).output()
}

fn introduce(number: usize, name: &str, title: &str, chapter: &str) {
    println!("next  {number} {name}: {title} (exercise {number} of {COUNT})\n");
    println!("Edit  exercises/yours/{name}.rs");
    println!("Read  docs/guide/{chapter}\n");
}

/// This fails once you have solved an exercise, and that is as it should be.
#[test]
fn every_skeleton_fails_and_the_judge_says_why() {
    for exercise in &EXERCISES {
        let difference = exercise.judge().expect_err(exercise.name).to_string();
        assert!(difference.contains("is not written yet") && difference.contains("Why: "), "{difference}");
    }
}
