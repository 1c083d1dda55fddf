//! The scripts by which `make learn` judges the exercises. Only client-go answers them here; the course's own tests
//! run them on its solutions.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;

use crate::{
    queue::Queue,
    script::{GENERATED, Run, on_paused_time, pick},
};

const KEYS: [&str; 3] = ["a", "b", "c"];
const STEPS: usize = 30;

type Generator = fn(&mut Rng) -> Vec<String>;

/// Each file, the kind of its scripts, and what makes up more of them.
const FILES: [(&str, &str, Option<Generator>); 8] = [
    ("queue", "queue", Some(queue)),
    ("limiter", "limiter", Some(limiter)),
    ("delaying", "queue", Some(delaying)),
    ("indexer", "indexer", Some(indexer)),
    ("delta_fifo", "delta_fifo", Some(delta_fifo)),
    ("reflector", "reflector", None),
    ("worker", "worker", None),
    ("controller", "controller", None),
];

#[test]
#[ignore = "needs Go: make conformance"]
fn client_go_gives_the_stored_answers_byte_for_byte() {
    for (file, kind, generator) in FILES {
        let mut generated = String::new();
        for seed in crate::STORED {
            let Some(generate) = generator else { break };
            writeln!(generated, "\n{GENERATED} {seed}.\n{}", generate(&mut Rng::with_seed(seed)).join("\n")).unwrap();
        }
        crate::client_go_gives(&format!("course/{file}"), kind, &generated);
    }
}

#[test]
fn kubeloops_queue_gives_the_stored_answers() {
    for file in ["course/queue", "course/delaying"] {
        crate::compare::<Queue>(&crate::stored(file));
    }
}

#[test]
fn the_controllers_recorded_script_is_that_watch() {
    let mut steps = Vec::new();
    for line in include_str!("../../testdata/format-1-five-controllers.jsonl").lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        if entry["is"] != "frame" || entry["id"] != 2 {
            continue;
        }
        let verb = entry["event"]["type"].as_str().unwrap().to_lowercase();
        let metadata = &entry["event"]["object"]["metadata"];
        let version = metadata["resourceVersion"].as_str().unwrap();
        let color = metadata["labels"]["zone"].as_str().map(|zone| format!("zone-{zone}")).unwrap_or_default();
        match metadata["name"].as_str() {
            Some(name) => steps.push(format!("{verb} {name}@{version}={color}")),
            // The first bookmark ends a streaming list, which was empty.
            None if steps.is_empty() => steps.extend(["start".into(), format!("listed {version}"), "opened".into()]),
            None => steps.push(format!("{verb} {version}")),
        }
    }
    let stored = crate::stored("course/controller");
    let (_, script) = stored.split_once("# Recorded from").unwrap();
    assert_eq!(Vec::from_iter(script.lines().skip(1).filter(|line| !line.starts_with(['#', ' ']))), steps);
}

fn queue(rng: &mut Rng) -> Vec<String> {
    with_workers(rng, |rng| format!("add {}", pick(rng, &KEYS)))
}

fn delaying(rng: &mut Rng) -> Vec<String> {
    with_workers(rng, |rng| {
        if rng.bool() {
            return format!("sleep {}", 10 * rng.usize(1..4));
        }
        // Each key has a last digit of its own, so no two are ever due at the same moment.
        let key = rng.usize(..KEYS.len());
        format!("after {} {}", KEYS[key], 10 * rng.usize(..6) + key)
    })
}

/// Mixes `get` and `done` into other steps. It runs them on a queue, to know which keys the workers have.
fn with_workers(rng: &mut Rng, other_step: fn(&mut Rng) -> String) -> Vec<String> {
    on_paused_time(async |run: &mut Run<Queue>| {
        for _ in 0..STEPS {
            let line = match (rng.u8(..4), rng.choice(run.subject.held_keys())) {
                (0, _) => "get".into(),
                (1, Some(key)) => format!("done {key}"),
                _ => other_step(rng),
            };
            run.step(line).await;
        }
        run.steps.clone()
    })
}

fn limiter(rng: &mut Rng) -> Vec<String> {
    let mut steps = vec![format!("exponential {} {}", rng.u64(1..20), rng.u64(20..300))];
    for _ in 0..STEPS {
        let verb = pick(rng, &["when", "when", "when", "when", "num_requeues", "forget"]);
        steps.push(format!("{verb} {}", pick(rng, &KEYS)));
    }
    steps
}

fn indexer(rng: &mut Rng) -> Vec<String> {
    let object = |rng: &mut Rng, key| format!("{key}={}", pick(rng, &["", "red", "blue", "blue,red", "green,red"]));
    let mut steps = Vec::new();
    for _ in 0..STEPS / 2 {
        let key = pick(rng, &KEYS);
        steps.push(match rng.u8(..8) {
            0 => replace(rng, object),
            1 | 2 => format!("delete {key}"),
            _ => format!("insert {}", object(rng, key)),
        });
    }
    steps
}

fn delta_fifo(rng: &mut Rng) -> Vec<String> {
    // A reflector always begins with a list.
    let mut steps = vec![replace(rng, |_, key| format!("{key}@1"))];
    for version in 2..STEPS {
        let key = pick(rng, &KEYS);
        steps.push(match rng.u8(..12) {
            0 | 1 => replace(rng, |_, key| format!("{key}@{version}")),
            2 => "resync".into(),
            3 => "has_synced".into(),
            4..8 => "pop".into(),
            _ => format!("{} {key}@{version}", pick(rng, &["add", "update", "delete"])),
        });
    }
    steps
}

/// A `replace` with some of the keys.
fn replace(rng: &mut Rng, object: impl Fn(&mut Rng, &'static str) -> String) -> String {
    let mut words = vec!["replace".to_owned()];
    for key in KEYS {
        if rng.bool() {
            words.push(object(rng, key));
        }
    }
    words.join(" ")
}
