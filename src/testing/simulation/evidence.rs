//! What a run leaves behind: a journal of the whole cluster, and a recording of each process.

use std::{
    fmt::{self, Write as _},
    fs, io,
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::process::Process;
use crate::{
    client::Client,
    recording::{Header, Origin, Recorder},
    testing::MemoryServer,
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

pub struct Evidence {
    seed: u64,
    journal: String,
    /// The journal has the changes up to this version.
    version: u64,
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
        Self { seed, journal: String::new(), version: 0, recordings: Vec::new() }
    }

    pub fn note(&mut self, at: Duration, what: impl fmt::Display) {
        _ = writeln!(self.journal, "{:8.3} {what}", at.as_secs_f64());
    }

    pub fn note_changes(&mut self, at: Duration, server: &MemoryServer) {
        for (version, change) in server.changes_after(self.version) {
            self.note(at, format_args!("  {change}"));
            self.version = version;
        }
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
