//! The same scripts on kubeloop and on real client-go. `docs/conformance.md` describes them.
//!
//! `cargo test` compares with client-go's stored answers. `make conformance` also runs client-go itself.

mod client_go;
mod course;
mod events;
mod informer;
mod queue;
mod script;
mod selector;

use std::{fs, ops::Range};

use script::{Script, Subject};

/// The seeds of the generated scripts that are stored, and of those that are compared live.
const STORED: Range<u64> = 0..8;
const LIVE: Range<u64> = 1000..1500;

fn stored_path(file: &str) -> String {
    format!("{}/testdata/conformance/{file}.txt", env!("CARGO_MANIFEST_DIR"))
}

fn stored(file: &str) -> String {
    fs::read_to_string(stored_path(file)).unwrap()
}

/// Runs each script of `text` on kubeloop, and fails if any of them is answered otherwise.
fn compare<S: Subject>(text: &str) {
    let scripts = Script::parse_all(text);
    let differences: Vec<_> = scripts.iter().filter_map(|script| script.check::<S>().err()).collect();
    let first = differences[..differences.len().min(3)].join("\n\n");
    assert!(differences.is_empty(), "{} of {} scripts differ:\n\n{first}", differences.len(), scripts.len());
    let steps: usize = scripts.iter().map(Script::len).sum();
    assert!(steps > 0);
    println!("{}: {} scripts and {steps} steps, with no unexplained difference", S::KIND, scripts.len());
}

fn generate<S: Subject>(seeds: Range<u64>) -> String {
    seeds.map(script::generate::<S>).collect::<Vec<_>>().join("\n")
}

fn stored_answers_are_kubeloops<S: Subject>() {
    compare::<S>(&stored(S::KIND));
}

fn stored_answers_are_client_gos<S: Subject>() {
    client_go_gives(S::KIND, S::KIND, &format!("\n{}", generate::<S>(STORED)));
}

/// Fails unless client-go gives the answers in `file`. An update stores them anew, with `generated` at the end.
fn client_go_gives(file: &str, kind: &str, generated: &str) {
    let stored = stored(file);
    if std::env::var_os("UPDATE_CONFORMANCE").is_some() {
        let written = stored.split(script::GENERATED).next().unwrap().trim_end();
        return fs::write(stored_path(file), client_go::answer(kind, &format!("{written}\n{generated}"))).unwrap();
    }
    let answered = client_go::answer(kind, &stored);
    let first = answered.lines().zip(stored.lines()).enumerate().find(|(_, (new, old))| new != old);
    assert!(answered == stored, "client-go no longer gives {}: {first:?}", stored_path(file));
}

macro_rules! subjects {
    ($($module:ident: $subject:ty),*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn kubeloop_gives_the_stored_answers() {
                stored_answers_are_kubeloops::<$subject>();
            }

            #[test]
            #[ignore = "needs Go: make conformance"]
            fn client_go_gives_the_stored_answers_byte_for_byte() {
                stored_answers_are_client_gos::<$subject>();
            }

            #[test]
            #[ignore = "needs Go: make conformance"]
            fn both_answer_generated_scripts_alike() {
                compare::<$subject>(&client_go::answer(<$subject>::KIND, &generate::<$subject>(LIVE)));
            }
        }
    )*};
}

subjects!(correlators: events::Events, informers: informer::Informer, queues: queue::Queue, selectors: selector::Selector);
