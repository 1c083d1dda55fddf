//! What a run leaves behind: a short story, a journal of the whole cluster, and a recording of each process.

use std::{
    fmt::{self, Write as _},
    fs, io,
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;

use super::process::Process;
use crate::{
    client::Client,
    drive::{Teller, in_cluster},
    recording::{Header, Origin, Recorder},
    runtime::printable::shortened,
    server::{Alteration, MemoryServer},
};

/// Everything that happened in one run. The same seed gives the same trace, byte for byte.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// The first check that failed, and when.
    pub failure: Option<String>,
    /// A line for each request, fault, change to an object, and start or end of a process.
    pub journal: String,
    /// The name of each process in the order of their starts, and its [recording](crate::recording::Recording).
    pub recordings: Vec<(String, String)>,
}

impl Trace {
    /// Writes `journal.txt`, and `NAME.jsonl` for each process, into `dir`.
    pub fn save(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        let dir = dir.as_ref();
        fs::create_dir_all(dir)?;
        fs::write(dir.join("journal.txt"), &self.journal)?;
        self.recordings.iter().try_for_each(|(name, text)| fs::write(dir.join(format!("{name}.jsonl")), text))
    }
}

/// With the verdict above it and the place of the files below, a story has 25 lines.
const STORY_LINES: usize = 23;
const STORY_COLUMNS: usize = 150;

/// Who has changed the cluster.
#[derive(Clone, Copy)]
pub enum Actor<'a> {
    SetUp,
    Others,
    Process(&'a Process),
}

#[derive(Clone, Copy, PartialEq)]
enum Weight {
    Cause,
    Effect,
}

pub struct Evidence {
    seed: u64,
    story: Vec<(Duration, Weight, String)>,
    teller: Teller,
    journal: String,
    /// The journal has the changes up to this one.
    serial: u64,
    recordings: Vec<RecordingFile>,
}

/// The file of one process's recording.
#[derive(Clone)]
struct RecordingFile {
    process: Arc<Process>,
    bytes: Arc<Mutex<Vec<u8>>>,
}

impl Evidence {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            story: Vec::new(),
            teller: Teller::default(),
            journal: String::new(),
            serial: 0,
            recordings: Vec::new(),
        }
    }

    pub fn note(&mut self, at: Duration, what: impl fmt::Display) {
        _ = writeln!(self.journal, "{:8.3} {what}", at.as_secs_f64());
    }

    /// A line for the story.
    pub fn tell(&mut self, at: Duration, what: impl fmt::Display) {
        self.story.push((at, Weight::Cause, what.to_string()));
    }

    /// A line about a controller's write, which a long story can do without.
    pub fn tell_of_write(&mut self, at: Duration, what: impl fmt::Display) {
        self.story.push((at, Weight::Effect, what.to_string()));
    }

    /// Notes the changes to the cluster since the last call, and tells them as those of `actor`.
    pub fn note_changes(&mut self, at: Duration, server: &MemoryServer, actor: Actor) {
        let mut there_at_first = Vec::new();
        for change in server.alterations_after(std::mem::replace(&mut self.serial, server.serial())) {
            let (states, Alteration { version, resource, key, .. }) = (change.states(), &change);
            if change.is_of_an_event_or_lease() {
                continue;
            }
            let state = states[1].map_or("is gone".to_owned(), Value::to_string);
            self.note(at, format_args!("  version {version}: {}{resource} {key} {state}", in_cluster(&change.cluster)));
            let name = self.teller.name(&change.cluster, states[1].or(states[0]).unwrap_or(&Value::Null));
            let (verb, details) = match states {
                [before, Some(after)] => {
                    let details = self.teller.differences(before, after).join(", ");
                    (if before.is_some() { "change" } else { "create" }, details)
                }
                _ => ("delete", String::new()),
            };
            let (weight, who) = match actor {
                Actor::SetUp => {
                    there_at_first.extend((resource.kind() != "Namespace" && verb == "create").then_some(name));
                    continue;
                }
                Actor::Others => (Weight::Cause, format!("others {verb}")),
                Actor::Process(process) => (Weight::Effect, format!("{process} {verb}s")),
            };
            self.story.push((at, weight, format!("{who} {name}: {details}").trim_end_matches([':', ' ']).to_owned()));
        }
        if !there_at_first.is_empty() {
            self.tell(at, format_args!("there are {}", there_at_first.join(", ")));
        }
    }

    /// At most [`STORY_LINES`] lines. If there are more, the controllers' earliest writes go first.
    pub fn story(&self) -> String {
        let mut lines = self.story.clone();
        lines.dedup_by(|later, earlier| later.2 == earlier.2);
        let too_many = if lines.len() > STORY_LINES { lines.len() + 1 - STORY_LINES } else { 0 };
        for _ in 0..too_many {
            lines.remove(lines.iter().position(|(_, weight, _)| *weight == Weight::Effect).unwrap_or(0));
        }
        let mut text = if too_many > 0 {
            format!("          ({too_many} earlier lines are only in the journal)\n")
        } else {
            String::new()
        };
        for (at, _, line) in lines {
            _ = writeln!(text, "{:8.3}s {}", at.as_secs_f64(), shortened(&line, STORY_COLUMNS));
        }
        text
    }

    pub fn record(&mut self, process: &Arc<Process>, client: Client) -> Client {
        let (buffer, mut header) =
            (RecordingFile { process: process.clone(), bytes: Arc::default() }, Header::new(Origin::Generated));
        header.note = format!("process {process} of the simulation with seed {}", self.seed);
        self.recordings.push(buffer.clone());
        Recorder::repeatable(Some((Box::new(buffer), header))).record(client)
    }

    pub fn trace(&self, failure: Option<String>) -> Trace {
        let text = |it: &RecordingFile| (it.process.name.clone(), String::from_utf8_lossy(&it.bytes.lock()).into());
        Trace { failure, journal: self.journal.clone(), recordings: self.recordings.iter().map(text).collect() }
    }
}

impl io::Write for RecordingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Dropping its tasks would record their syncs as done. A process that is killed writes nothing more.
        if self.process.has_crashed() { Ok(bytes.len()) } else { self.bytes.lock().write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
