//! Writes a recording.
//!
//! A recorded manager runs in turns (`runtime/turns.rs`). Each input gets its line at the start of its turn, and has had
//! its whole effect before the next input gets one. So the file's order is the true order.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    Header,
    format::{Entry, MAX_BYTES, MAX_SECONDS},
    redact::Masks,
    tap::{Notebook, Tap},
};
use crate::{
    client::Client,
    runtime::{clock::Clock, random::Random},
    telemetry::trace::{Hold, Stage, Step, TraceSink, Tracer},
};

/// If the time of day strays this far from the time that has passed, it has been set, and that gets a line.
const CLOCK_STEP: SignedDuration = SignedDuration::from_millis(100);

/// Writes down what a client and the controllers on it do. Each line is written at once, so a crash loses at most one.
///
/// No credential is written, and the values in Secrets are masked. Other objects are written whole.
/// A [`Manager`](crate::manager::Manager) on a recorded client runs its tasks one at a time, on any runtime.
#[derive(Clone)]
pub struct Recorder(Arc<Tape>);

struct Tape {
    /// `None` if nothing is kept.
    log: Option<Mutex<Log>>,
    masks: Masks,
}

struct Log {
    to: Box<dyn Write + Send>,
    header: Option<Header>,
    started: Instant,
    /// The process's clock, and what it read at the start if it has not been set since.
    wall: Option<(Arc<dyn Clock>, Timestamp)>,
    last_id: u64,
    /// How many more bytes a recording may have and still be opened.
    room: usize,
    stopping: bool,
    failure: Option<io::Error>,
}

impl Recorder {
    /// Records to a new file that only its owner can read. It refuses to replace one.
    pub fn create(path: impl AsRef<Path>, header: Header) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Self::new(options.write(true).create_new(true).open(path)?, header))
    }

    /// Records to any writer.
    pub fn new(to: impl Write + Send + 'static, header: Header) -> Self {
        Self(Arc::new(Tape { log: Some(Log::new(Box::new(to), header)), masks: Masks::with_random_key() }))
    }

    /// One whose file is the same in each run. With no file, a process still runs exactly as if it were recorded.
    #[cfg(feature = "testing")]
    pub(crate) fn repeatable(file: Option<(Box<dyn Write + Send>, Header)>) -> Self {
        Self(Arc::new(Tape { log: file.map(|(to, header)| Log::new(to, header)), masks: Masks::repeatable() }))
    }

    /// `client`, recorded. Give it its back ends and its [`Env`](crate::Env) first.
    pub fn record(&self, client: Client) -> Client {
        let (mut env, seed) = (client.env().clone(), client.env().random.new_seed());
        if let Some(mut log) = self.0.log.as_ref().map(Mutex::lock)
            && let Some(header) = log.header.take()
        {
            let now = env.now();
            (log.started, log.wall) = (Instant::now(), Some((env.clock.clone(), now)));
            log.write(&header.start(now, client.default_namespace(), seed));
        }
        (env.random, env.tracer) = (Random::with_seed(seed), Tracer::to(self.0.clone()));
        client.with_env(env).map_transport(|inner| Tap { inner, notebook: self.0.clone() })
    }

    /// The error that ended the recording early, if one did. The controllers are never stopped for it.
    pub fn finish(self) -> io::Result<()> {
        let Some(mut log) = self.0.log.as_ref().map(Mutex::lock) else { return Ok(()) };
        log.failure.take().map_or_else(|| log.to.flush(), Err)
    }
}

impl Notebook for Tape {
    fn next_id(&self) -> u64 {
        let Some(mut log) = self.log.as_ref().map(Mutex::lock) else { return 0 };
        log.last_id += 1;
        log.last_id
    }

    fn note(&self, entry: &mut dyn FnMut(&Masks) -> Entry) {
        let Some(log) = &self.log else { return };
        let (entry, mut log) = (entry(&self.masks), log.lock());
        log.stopping |= matches!(entry, Entry::Stop { .. });
        // At the end every open watch is abandoned, which says nothing.
        if !(log.stopping && matches!(entry, Entry::Abandon { .. })) {
            log.note_if_the_clock_was_set();
            log.write_entry(&entry);
        }
    }
}

impl Log {
    fn new(to: Box<dyn Write + Send>, header: Header) -> Mutex<Self> {
        let (header, started) = (Some(header), Instant::now());
        Mutex::new(Self {
            to,
            header,
            started,
            wall: None,
            last_id: 0,
            room: MAX_BYTES,
            stopping: false,
            failure: None,
        })
    }

    fn note_if_the_clock_was_set(&mut self) {
        let Some((clock, at_the_start)) = &mut self.wall else { return };
        let now = clock.now();
        let Ok(implied_start) = now.checked_sub(self.started.elapsed()) else { return };
        if implied_start.duration_since(*at_the_start).abs() >= CLOCK_STEP {
            *at_the_start = implied_start;
            self.write_entry(&Entry::Clock { now: format!("{now:.3}") });
        }
    }

    fn write_entry(&mut self, entry: &Entry) {
        #[derive(Serialize)]
        struct Timed<'a> {
            at: f64,
            #[serde(flatten)]
            entry: &'a Entry,
        }
        let at = (self.started.elapsed().as_secs_f64() * 1e6).round() / 1e6;
        self.write(&Timed { at, entry });
    }

    fn append(&mut self, line: &impl Serialize) -> io::Result<()> {
        if self.started.elapsed().as_secs_f64() > MAX_SECONDS {
            return Err(io::Error::other("it has lasted a year"));
        }
        let line = serde_json::to_string(line)? + "\n";
        self.room = self.room.checked_sub(line.len()).ok_or_else(|| io::Error::other("it has reached 1 GiB"))?;
        self.to.write_all(line.as_bytes())
    }

    fn write(&mut self, line: &impl Serialize) {
        // After a gap the rest would only mislead.
        if self.failure.is_none() {
            self.failure = self.append(line).err();
            if let Some(error) = &self.failure {
                tracing::error!(%error, "cannot write the recording; it ends here");
            }
        }
    }
}

impl TraceSink for Tape {
    fn wants(&self, stage: Stage) -> bool {
        use Stage::{Alarm, Done, Fenced, Leading, Shard, Sharded, Standby, Stopped, Sync, Unsent};
        let is_kept = matches!(stage, Sync | Done | Fenced | Unsent | Standby | Leading | Sharded | Shard | Stopped(_));
        stage == Alarm || (self.log.is_some() && is_kept)
    }

    fn record(&self, Step { stage, source, key, detail, .. }: Step) {
        let entry = match stage {
            Stage::Alarm => Entry::Wake { task: source },
            Stage::Sync => Entry::Sync { queue: source, key },
            Stage::Done => Entry::Done { queue: source, key },
            Stage::Fenced => Entry::Fenced {},
            Stage::Unsent => Entry::Unsent { to: Some(source).filter(|to| !to.is_empty()), method: key, path: detail },
            Stage::Standby => Entry::Standby { lease: Some(key) },
            Stage::Leading => Entry::Leading { lease: Some(key) },
            Stage::Sharded if let Ok(shards) = detail.parse() => Entry::Sharded { lease: key, shards },
            Stage::Shard
                if let (Ok(number), Some(hold)) =
                    (key.parse(), Hold::ALL.into_iter().find(|it| it.word() == detail)) =>
            {
                Entry::Shard { number, hold }
            }
            Stage::Stopped(ending) => Entry::Stop { ending },
            _ => return,
        };
        self.note(&mut |_| entry.clone());
    }
}

crate::runtime::opaque_debug!(Recorder);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Origin;

    #[tokio::test]
    async fn a_recording_ends_before_it_is_too_long_to_open() {
        let recorder = Recorder::new(io::sink(), Header::new(Origin::Generated));
        recorder.0.log.as_ref().unwrap().lock().room = 50;
        recorder.0.note(&mut |_| Entry::Fenced {});
        assert!(recorder.clone().finish().is_ok());
        recorder.0.note(&mut |_| Entry::Fenced {});
        assert_eq!(recorder.finish().unwrap_err().to_string(), "it has reached 1 GiB");
    }
}
