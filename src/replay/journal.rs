//! What happens in a replay, as it happens.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;

use crate::{
    recording::Call,
    telemetry::trace::{Stage, Step, TraceSink},
};

pub(super) struct Journal(Mutex<Pages>);

#[derive(Default)]
pub(super) struct Pages {
    /// The number and time of the line that is being played.
    now: (usize, Duration),
    /// The recorded writes that were made again, just the same.
    pub same: BTreeSet<u64>,
    /// All other writes, and the reads that the recording lacks.
    pub surprises: Vec<Surprise>,
    /// The first line that could not be played, and why.
    pub unplayable: Option<(usize, String)>,
    /// The line on which the manager began to stop.
    pub stopped_on: usize,
    /// The queues that have handed out a key.
    busy_queues: BTreeSet<String>,
    pub moments: Option<Vec<Moment>>,
    /// Every write of the replay. Only the web page needs them.
    pub writes: Option<Vec<MadeWrite>>,
}

/// A write of the replay, and how it compares with the recording.
#[derive(Debug)]
pub(super) struct MadeWrite {
    /// Its place among the moments.
    pub step: usize,
    pub subject: String,
    /// The recorded request that it stands for.
    pub recorded: Option<u64>,
    /// What it holds, unless it is the same as the recorded one.
    pub unexpected: Option<String>,
}

/// A request of the replay.
pub(super) struct Verdict {
    pub subject: String,
    /// The recorded request that it stands for.
    pub recorded: Option<u64>,
    /// For a write: what must be the same in each run, with its secrets masked.
    pub content: Option<String>,
    pub is_same: bool,
    /// The queue and key of the sync that made it.
    pub sync: Option<(String, String)>,
}

/// A request that is not as recorded, and the line that was being played then.
pub(super) struct Surprise {
    pub line: usize,
    pub at: Duration,
    pub verdict: Verdict,
}

/// A step of the replay, and the line that was being played then.
#[derive(Debug)]
pub(super) struct Moment {
    pub line: usize,
    pub at: Duration,
    pub step: Step,
}

impl Journal {
    pub fn new(trace: bool) -> Self {
        Self(Mutex::new(Pages { moments: trace.then(Vec::new), ..Pages::default() }))
    }

    pub fn keep_writes(&self) {
        self.0.lock().writes = Some(Vec::new());
    }

    pub fn turn_to(&self, line: usize, at: Duration) {
        self.0.lock().now = (line, at);
    }

    /// The number of the line that is being played.
    pub fn line(&self) -> usize {
        self.0.lock().now.0
    }

    pub fn has_handed_out_a_key(&self, queue: &str) -> bool {
        self.0.lock().busy_queues.contains(queue)
    }

    /// `body` is a write's, fit to be shown.
    pub fn requested(&self, verdict: Verdict, body: &str) {
        if verdict.content.is_some() && self.wants(Stage::Write) {
            let (source, key) = verdict.sync.clone().unwrap_or_default();
            let detail = format!("{}\n{body}", verdict.subject);
            self.record(Step { stage: Stage::Write, source, instance: 0, key, detail });
            self.keep_write(&verdict);
        }
        let mut pages = self.0.lock();
        let (line, at) = pages.now;
        match (&verdict.content, verdict.recorded) {
            (None, Some(_)) => {}
            (Some(_), Some(id)) if verdict.is_same => _ = pages.same.insert(id),
            _ => pages.surprises.push(Surprise { line, at, verdict }),
        }
    }

    /// The write must be the latest step.
    fn keep_write(&self, verdict: &Verdict) {
        if let Pages { moments: Some(moments), writes: Some(writes), .. } = &mut *self.0.lock() {
            writes.push(MadeWrite {
                step: moments.len() - 1,
                subject: verdict.subject.clone(),
                recorded: verdict.recorded,
                unexpected: if verdict.is_same { None } else { verdict.content.clone() },
            });
        }
    }

    pub fn not_requested(&self, call: &Call) {
        // A write that is missing is a difference in its own right.
        if !call.is_write() {
            self.left_the_path(format!("the controllers did not ask for {}, as they did then", call.subject()));
        }
    }

    pub fn left_the_path(&self, why: String) {
        let mut pages = self.0.lock();
        let line = pages.now.0;
        pages.unplayable.get_or_insert((line, why));
    }

    pub fn take(&self) -> Pages {
        std::mem::take(&mut *self.0.lock())
    }
}

impl TraceSink for Journal {
    fn wants(&self, stage: Stage) -> bool {
        matches!(stage, Stage::Sync | Stage::Stopped(_)) || (stage != Stage::Alarm && self.0.lock().moments.is_some())
    }

    fn record(&self, step: Step) {
        let Pages { now: (line, at), moments, stopped_on, busy_queues, .. } = &mut *self.0.lock();
        match step.stage {
            Stage::Stopped(_) => *stopped_on = *line,
            Stage::Sync => _ = busy_queues.insert(step.source.clone()),
            _ => {}
        }
        moments.iter_mut().for_each(|moments| moments.push(Moment { line: *line, at: *at, step: step.clone() }));
    }
}
