//! Comparing the writes of a replay with the recorded ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use super::{
    comparison::shows_a_mask,
    journal::{MadeWrite, Moment, Pages, Surprise, Verdict},
    theatre::{SyncName, Theatre},
};
use crate::{
    TaskFailure,
    recording::{Entry, Line, Origin, Recording},
    runtime::printable::shortened,
    telemetry::trace::Ending,
};

/// How long a deposed leader may take to notice. Format 1 does not say when its fence closed.
const FENCED_TAIL: Duration = Duration::from_millis(100);
/// A write this close to an abrupt end may still have been waiting for the QPS limit.
const THROTTLED_TAIL: Duration = Duration::from_secs(10);
/// How much of the first diff is printed.
const DIFF_LINES: usize = 24;
const DIFF_COLUMNS: usize = 160;

/// How a replay went. Printing it gives the first difference and its cause, and counts the rest. `{:#}` prints all.
#[derive(Debug)]
#[must_use = "a replay proves nothing until its report is checked"]
pub struct Report {
    differences: Vec<Difference>,
    same: usize,
    /// How many values in Secrets the masks kept from being compared.
    unchecked_values: usize,
    /// The first line at which a read or a sync was not as recorded, and how.
    pub(super) detour: Option<(usize, String)>,
    pub(super) cut_short: bool,
    failure: Option<TaskFailure>,
    pub(super) moments: Vec<Moment>,
    /// The writes and the recording are kept only for the web page.
    pub(super) writes: Vec<MadeWrite>,
    pub(super) recording: Option<Recording>,
}

/// A write that is missing, extra or different, or a failure that only one of the two runs had, or the replay sooner.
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

/// Where the recorded run was interrupted: by its end, or by its fence. It may have been about to write then.
struct Cutoff {
    /// The time of the interruption. `None` if the run ended at rest.
    at: Option<Duration>,
    /// From this line on, the process was stopping or fenced.
    from_line: Option<usize>,
    /// The syncs that were under way, and the lines on which they began.
    unfinished: BTreeMap<SyncName, usize>,
    /// The queues whose syncs were recorded. `None` in an edited file, which need not list any.
    recorded_queues: Option<BTreeSet<String>>,
}

impl Cutoff {
    fn of(recording: &Recording) -> Self {
        let (lines, ending) = (&recording.lines, recording.ending());
        let stop = lines.iter().find(|line| matches!(line.entry, Entry::Stop { .. }));
        let mut term = lines.iter().skip_while(|line| !matches!(line.entry, Entry::Leading { .. }));
        let fenced = if recording.header().version() > 1 {
            term.find(|line| matches!(line.entry, Entry::Fenced {}))
        } else {
            let deposed = stop.filter(|_| ending == Some(Ending::Deposed));
            deposed.and_then(|stop| term.find(|line| line.at + FENCED_TAIL >= stop.at))
        };

        let (mut unfinished, mut queues) = (BTreeMap::new(), BTreeSet::new());
        for Line { number, entry, .. } in lines {
            if let Entry::Sync { queue, .. } = entry {
                queues.insert(queue.clone());
            }
            let is_past = fenced.is_some_and(|fenced| *number > fenced.number);
            match entry {
                Entry::Sync { queue, key } if !is_past => _ = unfinished.insert((queue.clone(), key.clone()), *number),
                Entry::Done { queue, key } if !is_past => _ = unfinished.remove(&(queue.clone(), key.clone())),
                _ => {}
            }
        }
        let end = lines.last().filter(|_| ending != Some(Ending::AtRest));
        let from_line = [fenced, stop].into_iter().flatten().map(|line| line.number).min();
        let recorded_queues = (recording.header().origin != Origin::Edited).then_some(queues);
        Self { at: fenced.or(end).map(|line| line.at), from_line, unfinished, recorded_queues }
    }

    fn explains(&self, Surprise { line, at, verdict }: &Surprise) -> bool {
        let Some(cut_at) = self.at else { return false };
        let is_in_the_tail = cut_at.saturating_sub(*at) < THROTTLED_TAIL;
        // Events are sent from a queue, outside any sync.
        let Some(sync @ (queue, _)) = &verdict.sync else { return is_in_the_tail };
        let has_no_name = self.recorded_queues.as_ref().is_some_and(|queues| !queues.contains(queue));
        (has_no_name && is_in_the_tail)
            || self.unfinished.get(sync).into_iter().chain(&self.from_line).any(|first| line >= first)
    }
}

impl Report {
    pub(super) fn new(theatre: &Theatre, failure: Option<TaskFailure>) -> Self {
        let Pages { same, surprises, unplayable, moments, writes, stopped_on, .. } = theatre.journal.take();
        let (recording, cutoff) = (&theatre.recording, Cutoff::of(&theatre.recording));
        let mut unmatched = BTreeMap::new();
        for line in &recording.lines {
            if let Entry::Request(call) = &line.entry
                && call.is_write()
                && !same.contains(&call.id)
            {
                unmatched.insert(call.id, (line.number, call));
            }
        }

        let (mut differences, mut extras, mut detours) = (Vec::new(), BTreeSet::new(), Vec::from_iter(unplayable));
        for surprise in surprises {
            let is_explained = cutoff.explains(&surprise);
            let Surprise { line, verdict: Verdict { subject, recorded, content, .. }, .. } = surprise;
            match recorded.and_then(|id| unmatched.remove(&id)) {
                Some((line, then)) => {
                    let recorded = Some(theatre.player.recorded_content(then));
                    differences.push(Difference { line, subject, recorded, replayed: content });
                }
                // An extra write fails, and so it is tried again. Once is enough to tell.
                None if is_explained || !extras.insert((subject.clone(), content.clone())) => {}
                None if content.is_none() => {
                    detours.push((
                        line,
                        format!("the controllers asked for {subject}, to which the recording has no answer"),
                    ));
                }
                None => differences.push(Difference { line, subject, recorded: None, replayed: content }),
            }
        }
        for (line, then) in unmatched.into_values() {
            let recorded = Some(theatre.player.recorded_content(then));
            differences.push(Difference { line, subject: then.subject(), recorded, replayed: None });
        }
        differences.extend(different_failure(recording, failure.as_ref(), stopped_on));
        differences.sort_by_key(|difference| difference.line);
        Self {
            differences,
            same: same.len(),
            unchecked_values: theatre.player.unchecked_values(),
            detour: detours.into_iter().min(),
            cut_short: recording.is_cut_short(),
            failure,
            moments: moments.unwrap_or_default(),
            recording: writes.is_some().then(|| recording.clone()),
            writes: writes.unwrap_or_default(),
        }
    }

    /// Whether the controllers wrote exactly what was recorded.
    pub fn is_same(&self) -> bool {
        self.differences.is_empty()
    }

    /// # Panics
    ///
    /// With the first difference, unless [`is_same`](Self::is_same).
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

/// One of the two runs failed and the other did not, or the replay failed sooner.
fn different_failure(recording: &Recording, failure: Option<&TaskFailure>, stopped_on: usize) -> Option<Difference> {
    let shows_work = |entry: &Entry| match entry {
        Entry::Request(call) => !call.is_write(),
        other => matches!(other, Entry::Sync { .. }),
    };
    // If the file has no end, the recorded process may have failed in the same way, unless it went on.
    if recording.ending().is_none()
        && !recording.lines.iter().any(|line| line.number > stopped_on && shows_work(&line.entry))
    {
        return None;
    }
    // Nor does a recording tell of a sync that failed while the process was stopping.
    let stop = recording.lines.iter().find(|line| matches!(line.entry, Entry::Stop { ending: Ending::Busy }));
    if stop.is_some_and(|stop| stop.number <= stopped_on) {
        return None;
    }
    let recorded =
        (recording.ending() == Some(Ending::Failed)).then(|| "it stopped by itself, at the end\n".to_owned());
    let replayed = failure.map(|failure| format!("{failure}\n"));
    let (line, subject) = (recording.lines.last()?.number, "failure of the manager".into());
    let is_too_early = replayed.is_some() && went_on_after(recording, stopped_on);
    (recorded.is_some() != replayed.is_some() || is_too_early).then_some(Difference {
        line,
        subject,
        recorded,
        replayed,
    })
}

/// Whether the recorded process heard more after this line, and began a sync after that.
fn went_on_after(recording: &Recording, line: usize) -> bool {
    let later = recording.lines.iter().filter(|it| it.number > line).map(|it| &it.entry);
    let mut until_the_stop = later.take_while(|entry| !matches!(entry, Entry::Stop { .. }));
    until_the_stop.any(|entry| entry.answers().is_some())
        && until_the_stop.any(|entry| matches!(entry, Entry::Sync { .. }))
}

impl Difference {
    pub(super) fn kind(&self) -> &'static str {
        match (&self.recorded, &self.replayed) {
            (Some(_), Some(_)) => "different",
            (Some(_), None) => "missing",
            (None, _) => "extra",
        }
    }

    pub(super) fn may_be_due_to_masks(&self) -> bool {
        self.subject.contains("/secrets")
            || [&self.recorded, &self.replayed].into_iter().flatten().any(|it| shows_a_mask(it))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [then, now] = [&self.recorded, &self.replayed].map(|side| side.as_deref().unwrap_or_default());
        let diff = similar::TextDiff::from_lines(then, now);
        writeln!(f, "line {}: {} {}", self.line, self.kind(), self.subject)?;
        write!(f, "{}", diff.unified_diff().header("recorded", "replayed"))
    }
}

impl Report {
    /// The first difference in a screenful, and a count of the others.
    fn summarize(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = &self.differences[..] else { return Ok(()) };
        let diff = first.to_string();
        diff.lines().take(DIFF_LINES).try_for_each(|line| writeln!(f, "{}", shortened(line, DIFF_COLUMNS)))?;
        if let Some(more) = diff.lines().count().checked_sub(DIFF_LINES).filter(|&more| more > 0) {
            writeln!(f, "… and {more} more lines")?;
        }
        if first.may_be_due_to_masks() {
            writeln!(f, "This may be due to masking: a recording hides the values and annotations of Secrets, so a")?;
            writeln!(f, "controller that reads them, or computes something from them, acts differently in a replay.")?;
        }
        if !rest.is_empty() {
            let count = |kind| format!("{} {kind}", rest.iter().filter(|it| it.kind() == kind).count());
            writeln!(f, "After that, writes were: {}.", ["missing", "extra", "different"].map(count).join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((line, how)) = &self.detour
            && (self.differences.first().is_none_or(|first| *line <= first.line) || f.alternate())
        {
            writeln!(f, "The replay left the recorded path at line {line}: {how}.\n")?;
        }
        if f.alternate() {
            self.differences.iter().try_for_each(|difference| writeln!(f, "{difference}"))?;
        } else {
            self.summarize(f)?;
        }
        if let Some(failure) = &self.failure {
            writeln!(f, "The manager stopped: {failure}")?;
        }
        if self.unchecked_values > 0 {
            writeln!(f, "Values in Secrets that could not be compared: {}.", self.unchecked_values)?;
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
