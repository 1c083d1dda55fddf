//! Every solution passes. This is the judge of `make learn`, with the solutions in place of the skeletons.

#[path = "../solutions/hunt.rs"]
mod controller;
#[path = "../solutions/mod.rs"]
mod exercises;
#[path = "../src/given/mod.rs"]
mod given;
#[path = "../src/hunt.rs"]
mod hunt;
#[path = "../src/judge/mod.rs"]
mod judge;

use judge::{EXERCISES, Exercise};

#[test]
fn every_solution_answers_as_client_go_does() {
    for exercise @ Exercise { name, title, legend, .. } in &EXERCISES {
        match exercise.judge() {
            Ok(scripts) => assert!(scripts >= 5, "{name} has only {scripts} scripts"),
            Err(difference) => panic!("{name}, {title}:\n{difference}\n{legend}"),
        }
    }
}

#[test]
fn the_fixed_controller_survives_the_hunt() {
    assert_eq!(hunt::judge(), Ok(()));
}

#[test]
fn each_exercise_builds_only_on_earlier_ones_and_its_chapter_leads_to_it() {
    for (position, Exercise { name, chapter, builds_on, .. }) in EXERCISES.iter().enumerate() {
        let earlier = Vec::from_iter(EXERCISES[..position].iter().map(|exercise| exercise.name));
        assert!(builds_on.iter().all(|base| earlier.contains(base)), "{name}");
        let chapter = std::fs::read_to_string(format!("../docs/guide/{chapter}")).unwrap();
        assert!(chapter.contains(&format!("make learn STEP={name}")), "{name}");
    }
}

/// So a skeleton can be finished by filling in its `todo!`s, and the two never explain a function differently.
#[test]
fn a_skeleton_is_its_solution_with_some_bodies_left_out() {
    for Exercise { name, .. } in &EXERCISES {
        let skeleton = std::fs::read_to_string(format!("yours/{name}.rs")).unwrap();
        let solution = std::fs::read_to_string(format!("solutions/{name}.rs")).unwrap();
        assert!(skeleton.contains("todo!("), "{name} has nothing left to do");
        let mut solution = solution.lines();
        for line in skeleton.lines().filter(|line| !line.contains("todo!(")) {
            assert!(solution.any(|solved| solved == line), "the solution of {name} lacks: {line}");
        }
    }
}
