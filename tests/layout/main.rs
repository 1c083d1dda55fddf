//! Holds the source to the layout that `docs/architecture.md` describes.

mod source;

use std::collections::BTreeSet;

use source::Source;

/// From the bottom up. A module may use only those that stand before it.
const MODULES: [&str; 26] = [
    "runtime",
    "telemetry",
    "env",
    "key",
    "object",
    "selector",
    "client",
    "recording",
    "events",
    "workqueue",
    "informer",
    "control_loop",
    "election",
    "instruments",
    "assembly",
    "shards",
    "manager",
    "operator",
    "controllers",
    "replay",
    "server",
    "drive",
    "testing",
    "app",
    "lib",
    "kube_type",
];
/// What client-go also has.
const LESSON: [&str; 4] = ["workqueue", "informer", "control_loop", "election"];
/// What stands below the lesson, and still is none of its business.
const NOT_FOR_THE_LESSON: [&str; 3] = ["telemetry", "env", "recording"];

fn module_of(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

fn height(file: &str) -> usize {
    MODULES.iter().position(|module| *module == module_of(file)).unwrap_or_else(|| panic!("{file} has no place"))
}

#[test]
fn the_graph_follows_re_exports_and_sees_into_macros() {
    let source = Source::read();
    let uses = source.uses();
    assert!(uses.contains(&("controllers/nodelink/mod.rs", "control_loop/controller.rs")));
    assert!(uses.contains(&("workqueue/rate_limiting.rs", "runtime/mod.rs")));
    assert!(!uses.contains(&("workqueue/mod.rs", "assembly/queue_builder.rs")));
}

#[test]
fn no_module_uses_one_above_it() {
    let source = Source::read();
    let upwards = Vec::from_iter(source.uses().into_iter().filter(|(user, used)| height(used) > height(user)));
    assert_eq!(upwards, []);
}

#[test]
fn the_lesson_uses_no_instrument() {
    let source = Source::read();
    let is_instrument = |file| NOT_FOR_THE_LESSON.contains(&module_of(file)) || height(file) >= height("instruments");
    let mut uses = source.uses();
    uses.retain(|(user, used)| LESSON.contains(&module_of(user)) && is_instrument(used));
    assert_eq!(uses, BTreeSet::new());

    // A method needs no import, so these are the ways around the rule above.
    for folder in LESSON {
        for file in std::fs::read_dir(format!("src/{folder}")).unwrap().map(|entry| entry.unwrap().path()) {
            if file.is_file() && !file.ends_with("tests.rs") {
                let text = std::fs::read_to_string(&file).unwrap();
                for call in [".env()", ".add_background("] {
                    assert!(!text.contains(call), "{} calls {call}", file.display());
                }
            }
        }
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let source = Source::read();
    let uses = source.uses();
    let leads_to = |start, goal| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(file) = next.pop() {
            let onwards = uses.range((file, "")..).take_while(|(user, _)| *user == file).map(|&(_, used)| used);
            next.extend(onwards.filter(|&used| seen.insert(used)));
        }
        seen.contains(goal)
    };
    let circular = uses.iter().filter(|&&(user, used)| leads_to(used, user));
    let circular: Vec<_> = circular.map(|(user, used)| format!("{user} uses {used}")).collect();
    assert!(circular.is_empty(), "{circular:#?}");
}

#[test]
fn no_two_types_share_a_name() {
    // These mirror the fields of Kubernetes' objects, or are the settings of their own module.
    const OF_EACH_CONTROLLER: [&str; 7] = ["Config", "ConfigError", "Node", "Metadata", "Spec", "Status", "Condition"];
    let source = Source::read();
    let mut types = source.types();
    for name in OF_EACH_CONTROLLER {
        types.get_mut(name).unwrap().retain(|file| module_of(file) != "controllers");
    }
    types.retain(|_, files| files.len() > 1);
    assert!(types.is_empty(), "{types:?}");
}
