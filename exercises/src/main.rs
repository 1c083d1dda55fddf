//! `make learn`: says which exercise is next, and what is wrong with it. `make learn STEP=NAME` judges just that one.

#[path = "../yours/mod.rs"]
mod exercises;
#[allow(dead_code, reason = "an exercise that is not written yet uses little of it")]
mod given;
mod judge;

use std::{
    env, io,
    process::{Command, ExitCode},
};

use judge::{EXERCISES, Exercise};

/// The last exercise. The simulation judges it, in `examples/hunt.rs`.
const HUNT: &str = "hunt";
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
    introduce(COUNT, HUNT, "find the bug with the simulation", "8-leadership.md");
    println!("This one runs on kubeloop itself. If that has not been built yet, it takes a few minutes.\n");
    run_hunt().unwrap_or_else(|error| {
        eprintln!("Cannot run the hunt: {error}");
        false
    })
}

fn run_hunt() -> io::Result<bool> {
    // With `--workspace`, kubeloop gets the same features as in the chapters' examples, and is not built again.
    let mut build = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    build.args(["build", "--locked", "--quiet", "--workspace", "--example", HUNT]);
    let program = env::current_exe()?.with_file_name("examples").join(HUNT);
    Ok(build.status()?.success() && Command::new(program).status()?.success())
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
