//! Comparing the writes of a replay with the recorded ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use serde_json::{Value, json};

use super::player::Verdict;
use crate::{
    TaskFailure,
    recording::{Call, Entry, JsonText, Recording},
    telemetry::trace::{Ending, Step},
};

/// How long a deposed leader may take to notice.
const FENCED_TAIL: Duration = Duration::from_millis(100);
/// Query parameters that differ from run to run.
const VOLATILE: [&str; 2] = ["timeout", "requestId"];
/// A write this close to an abrupt end may still have been waiting for the QPS limit.
const THROTTLED_TAIL: Duration = Duration::from_secs(10);

/// A request of the replay, and the line that was being played then.
pub(super) struct Made {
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

/// How a replay went. Printing it gives the verdict, with a diff for each difference.
#[derive(Debug)]
#[must_use = "a replay proves nothing until its report is checked"]
pub struct Report {
    differences: Vec<Difference>,
    same: usize,
    unanswered: BTreeSet<String>,
    cut_short: bool,
    failure: Option<TaskFailure>,
    pub(super) moments: Vec<Moment>,
}

/// A write that is missing, extra or different, or a failure that only one of the two runs had.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The line of the recording at which it showed.
    pub line: usize,
    /// The method and the object.
    pub subject: String,
    /// What was written then, as indented JSON.
    pub recorded: Option<String>,
    /// What was written now.
    pub replayed: Option<String>,
}

impl Report {
    pub(super) fn new(
        recording: &Recording,
        made: &[Made],
        failure: Option<TaskFailure>,
        moments: Vec<Moment>,
    ) -> Self {
        let mut recorded = BTreeMap::new();
        // The syncs that the end of the recording interrupted, and the lines on which they began.
        let mut unfinished = BTreeMap::new();
        for line in &recording.lines {
            match &line.entry {
                Entry::Request(call) if call.is_write() => _ = recorded.insert(call.id, (line.number, call)),
                Entry::Sync { queue, key } => _ = unfinished.insert((queue.clone(), key.clone()), line.number),
                Entry::Done { queue, key } => _ = unfinished.remove(&(queue.clone(), key.clone())),
                _ => {}
            }
        }
        let ending = recording.ending();
        let last_line = recording.lines.last().map_or(1, |line| line.number);
        let end = recording.lines.last().map(|line| line.at).unwrap_or_default();
        let stop_line =
            recording.lines.iter().find(|line| matches!(line.entry, Entry::Stop { .. })).map(|line| line.number);
        // A leader that wakes up past its deadline runs on for a moment. Its fence refuses each write, off the record.
        let led = recording.lines.iter().any(|line| matches!(line.entry, Entry::Leading {}));
        let stop = recording.lines.iter().find(|line| Some(line.number) == stop_line);
        let fenced_from = stop.filter(|_| led && ending == Some(Ending::Deposed)).and_then(|stop| {
            recording.lines.iter().find(|line| line.at + FENCED_TAIL >= stop.at).map(|line| line.number)
        });
        let stop_line = fenced_from.or(stop_line);
        // The recorded run may have been about to make these. Events are sent from a queue, outside any sync.
        let was_cut_off = |Made { line, at, verdict }: &Made| match &verdict.sync {
            _ if ending == Some(Ending::AtRest) => false,
            Some(sync) => {
                unfinished.get(sync).is_some_and(|began| line >= began) || stop_line.is_some_and(|stop| *line >= stop)
            }
            None => end.saturating_sub(*at) < THROTTLED_TAIL,
        };

        let (mut differences, mut same, mut unanswered) = (Vec::<Difference>::new(), 0, BTreeSet::new());
        let mut extras = BTreeSet::new();
        for request @ Made { line, verdict: Verdict { made, recorded: id, .. }, .. } in made {
            let (subject, now) = (made.subject(), content(made));
            match id.and_then(|id| recorded.remove(&id)) {
                Some((_, then)) if content(then) == now => same += 1,
                Some((line, then)) => {
                    differences.push(Difference { line, subject, recorded: Some(content(then)), replayed: Some(now) });
                }
                None if !made.is_write() => unanswered.extend((id.is_none() && ending.is_some()).then_some(subject)),
                // It fails, and so it is tried again. Once is enough to tell.
                None if was_cut_off(request) || !extras.insert((subject.clone(), now.clone())) => {}
                None => differences.push(Difference { line: *line, subject, recorded: None, replayed: Some(now) }),
            }
        }
        for (line, then) in recorded.into_values() {
            differences.push(Difference {
                line,
                subject: then.subject(),
                recorded: Some(content(then)),
                replayed: None,
            });
        }
        let recorded = (ending == Some(Ending::Failed)).then(|| "it stopped by itself\n".to_owned());
        let replayed = failure.as_ref().map(|failure| format!("{failure}\n"));
        if ending.is_some() && recorded.is_some() != replayed.is_some() {
            differences.push(Difference {
                line: last_line,
                subject: "failure of the manager".into(),
                recorded,
                replayed,
            });
        }
        differences.sort_by_key(|difference| difference.line);
        Self { differences, same, unanswered, cut_short: ending.is_none(), failure, moments }
    }

    /// Whether the controllers wrote exactly what was recorded.
    pub fn is_same(&self) -> bool {
        self.differences.is_empty()
    }

    /// # Panics
    ///
    /// With the diffs, unless [`is_same`](Self::is_same).
    #[track_caller]
    pub fn assert_same(&self) {
        assert!(self.is_same(), "{self}");
    }

    /// In the order of the recording.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    /// How many writes were the same.
    pub fn same_writes(&self) -> usize {
        self.same
    }

    /// Why the manager stopped by itself, if it did.
    pub fn failure(&self) -> Option<&TaskFailure> {
        self.failure.as_ref()
    }
}

/// Everything about a write that must be the same in each run.
fn content(call: &Call) -> String {
    let mut body = call
        .body
        .as_ref()
        .map(JsonText::parse)
        .or_else(|| call.text.as_ref().map(|text| text.lines().collect()))
        .unwrap_or_default();
    mask_times(&mut body);
    if let Some(name) = body.pointer_mut("/metadata/name").filter(|_| call.is_about_an_event()) {
        *name = "(generated)".into();
    }
    let mut content = json!({"body": body, "contentType": call.content_type});
    for (name, value) in call.parameters().filter(|(name, _)| !VOLATILE.contains(&&**name)) {
        content["query"][&*name] = value.into();
    }
    format!("{content:#}\n")
}

fn mask_times(value: &mut Value) {
    match value {
        Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => *text = "(time)".into(),
        Value::Array(items) => items.iter_mut().for_each(mask_times),
        Value::Object(fields) => fields.values_mut().for_each(mask_times),
        _ => {}
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match (&self.recorded, &self.replayed) {
            (Some(_), Some(_)) => "different",
            (Some(_), None) => "missing",
            (None, _) => "extra",
        };
        let [then, now] = [&self.recorded, &self.replayed].map(|side| side.as_deref().unwrap_or_default());
        let diff = similar::TextDiff::from_lines(then, now);
        write!(f, "line {}: {kind} {}\n{}", self.line, self.subject, diff.unified_diff().header("recorded", "replayed"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.differences.iter().try_for_each(|difference| writeln!(f, "{difference}"))?;
        if !self.is_same() {
            self.unanswered.iter().try_for_each(|read| writeln!(f, "The recording has no answer to {read}."))?;
        }
        if let Some(failure) = &self.failure {
            writeln!(f, "The manager stopped: {failure}")?;
        }
        if self.cut_short {
            writeln!(f, "The recording was cut short, and was replayed up to the cut.")?;
        }
        match (self.same, self.differences.len()) {
            (1, 0) => write!(f, "1 write, as recorded."),
            (same, 0) => write!(f, "{same} writes, all as recorded."),
            (same, differing) => write!(f, "Differences: {differing}. Writes as recorded: {same}."),
        }
    }
}
