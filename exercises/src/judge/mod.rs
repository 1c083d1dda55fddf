//! Runs scripts on the exercises, and compares each answer with the one that real client-go gave.
//!
//! The scripts and those answers are in `testdata/conformance/course`. Each *subject* here carries out the steps of one
//! kind of script, as the file of the same name in `hack/conformance` does for client-go.

mod controller;
mod delta_fifo;
mod indexer;
mod limiter;
mod queue;
mod reflector;
mod run;
mod script;
mod task;
mod worker;

use std::time::Duration;

pub use run::Difference;

/// The part of the exercises that one script uses. Each script gets a new one.
trait Subject {
    /// Carries out one step, and returns what came of it.
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String>;
}

type NewSubject = fn() -> Box<dyn Subject>;

/// An exercise that client-go judges.
pub struct Exercise {
    /// Also the name of its file.
    pub name: &'static str,
    pub title: &'static str,
    pub chapter: &'static str,
    /// The exercises whose code it uses.
    pub builds_on: &'static [&'static str],
    /// How to read its scripts.
    pub legend: &'static str,
    scripts: &'static str,
    new_subject: NewSubject,
}

impl Exercise {
    /// Runs every script. Returns how many there are, or the difference that is easiest to understand.
    pub fn judge(&self) -> Result<usize, Difference> {
        let scripts = script::parse_all(self.scripts);
        match run::clearest_difference(&scripts, self.new_subject) {
            Some(difference) => Err(difference),
            None => Ok(scripts.len()),
        }
    }
}

pub const EXERCISES: [Exercise; 8] = [
    Exercise {
        name: "queue",
        title: "the work queue, with dirty and processing",
        chapter: "5-the-queue.md",
        builds_on: &[],
        legend: "`len` is the number of ready keys after the step. A `get` that finds no key waits for one.",
        scripts: include_str!("../../../testdata/conformance/course/queue.txt"),
        new_subject: queue::new,
    },
    Exercise {
        name: "limiter",
        title: "the exponential rate limiter",
        chapter: "6-backoff.md",
        builds_on: &[],
        legend: "`exponential 5 1000` makes a limiter with a base of 5 ms and a maximum of 1000 ms.",
        scripts: include_str!("../../../testdata/conformance/course/limiter.txt"),
        new_subject: limiter::new,
    },
    Exercise {
        name: "delaying",
        title: "the delaying queue",
        chapter: "6-backoff.md",
        builds_on: &["queue"],
        legend: "`after a 50` is `add_after` with 50 ms. `sleep` moves the clock on, and calls `add_due_keys`.\n\
                 `len` is the number of ready keys after the step.",
        scripts: include_str!("../../../testdata/conformance/course/delaying.txt"),
        new_subject: queue::new,
    },
    Exercise {
        name: "indexer",
        title: "the store and its index",
        chapter: "3-store-and-indexes.md",
        builds_on: &[],
        legend: "`a=red` is an object named a that is red. `red[a b]` says that the index has a and b under red.",
        scripts: include_str!("../../../testdata/conformance/course/indexer.txt"),
        new_subject: indexer::new,
    },
    Exercise {
        name: "delta_fifo",
        title: "DeltaFIFO, with replace and tombstones",
        chapter: "4-tombstones-and-resync.md",
        builds_on: &[],
        legend: "`a@1` is the object a at version 1. Each [...] holds the waiting deltas of one object.\n\
                 After a `pop`, the judge applies the popped deltas to the store.",
        scripts: include_str!("../../../testdata/conformance/course/delta_fifo.txt"),
        new_subject: delta_fifo::new,
    },
    Exercise {
        name: "reflector",
        title: "list and watch, with 410 Gone",
        chapter: "2-list-and-watch.md",
        builds_on: &[],
        legend: "Each step is what the server does, and under it is what the reflector does then.\n\
                 `listed 10 a@1` answers with a list of version 10, which holds the object a at version 1.\n\
                 `opened` accepts a watch, `refused` turns a request down, and `error` ends an open watch.",
        scripts: include_str!("../../../testdata/conformance/course/reflector.txt"),
        new_subject: reflector::new,
    },
    Exercise {
        name: "worker",
        title: "the worker, with handle_err",
        chapter: "6-backoff.md",
        builds_on: &["queue", "limiter", "delaying"],
        legend: "Two workers share the queue. A sync lasts until a step says `succeed` or `fail`. `sleep` is in ms.",
        scripts: include_str!("../../../testdata/conformance/course/worker.txt"),
        new_subject: worker::new,
    },
    Exercise {
        name: "controller",
        title: "a whole controller, driven by a recorded watch",
        chapter: "7-stale-caches.md",
        builds_on: &["queue", "limiter", "delaying", "indexer", "delta_fifo", "reflector", "worker"],
        legend: "The steps are what the server does, and under each are the controller's writes to the board.\n\
                 `a@1=red` is the object a at version 1, which is red. `down` and `up` break and mend the board.\n\
                 Chapter 3 says which keys a change needs, and chapter 6 what to do with an error.",
        scripts: include_str!("../../../testdata/conformance/course/controller.txt"),
        new_subject: controller::new,
    },
];

fn millis(word: &str) -> Duration {
    Duration::from_millis(word.parse().expect("a script gives times as whole numbers"))
}

fn join_or_empty(words: impl Iterator<Item = String>) -> String {
    let words = Vec::from_iter(words);
    if words.is_empty() { "empty".to_owned() } else { words.join(" ") }
}
