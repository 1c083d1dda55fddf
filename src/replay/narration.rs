//! A replay, told in words.

use std::{collections::BTreeSet, fmt::Write};

use super::{Report, journal::Moment};
use crate::telemetry::trace::{SET_ASIDE, Stage, Step};

/// A sentence is cut to this many characters in the short narration, so that its line fits in 120 columns.
const SENTENCE_SHOWN: usize = 99;
const STATUS_SHOWN: usize = 15;

impl Report {
    /// One short line for each event, write and failure. Empty unless the replay was [traced](super::Replay::traced).
    pub fn narrate(&self) -> String {
        let (mut text, mut heard) = (String::new(), BTreeSet::new());
        for moment in &self.moments {
            let Some((stage, sentence)) = in_short(&moment.step) else { continue };
            // Several informers may watch one object, and each hears of its every change.
            let is_change = moment.step.stage == Stage::Frame && sentence.contains(" at version ");
            if !is_change || heard.insert(sentence.clone()) {
                // An error ends in its status, which is the part to keep.
                let ending = if moment.step.stage == Stage::Backoff { STATUS_SHOWN } else { 0 };
                tell(&mut text, moment, stage, &cut(&sentence, SENTENCE_SHOWN - ending, ending));
            }
        }
        text
    }

    /// One line for each step of the machinery. Empty unless the replay was [traced](super::Replay::traced).
    pub fn explain(&self) -> String {
        let mut text = String::new();
        for moment in &self.moments {
            let (stage, sentence) = describe(&moment.step);
            tell(&mut text, moment, stage, &sentence);
        }
        text
    }
}

fn tell(text: &mut String, moment: &Moment, stage: &str, sentence: &str) {
    // Names and messages come from the cluster, and must not be able to steer a terminal.
    let sentence = sentence.replace(char::is_control, " ");
    _ = writeln!(text, "{:8.3}s  {stage:<8} {sentence}", moment.at.as_secs_f64());
}

/// Keeps this many characters at either end.
fn cut(text: &str, first: usize, last: usize) -> String {
    let length = text.chars().count();
    if length <= first.saturating_add(last) {
        return text.to_owned();
    }
    text.chars().take(first).chain(['…']).chain(text.chars().skip(length - last)).collect()
}

/// Like [`describe`], but without API groups and selectors, and only for a step that is news.
fn in_short(step @ Step { stage, source, key, detail, .. }: &Step) -> Option<(&'static str, String)> {
    match stage {
        Stage::Frame if detail.starts_with("BOOKMARK") => None,
        Stage::Note if detail.starts_with(SET_ASIDE) => None,
        Stage::Frame => {
            let resource = source.split(['.', '[']).next().unwrap_or_default();
            Some(("event", format!("{}: {detail}", format!("{resource} {key}").trim())))
        }
        Stage::Write => {
            let (request, body) = detail.split_once('\n').unwrap_or((detail, ""));
            Some(("write", format!("{} {}", short_request(request), without_precondition(body))))
        }
        Stage::Note | Stage::Backoff | Stage::Drop | Stage::Standby | Stage::Leading | Stage::Shard => {
            Some(describe(step))
        }
        _ => None,
    }
}

/// `PATCH /api/v1/nodes/a` as `PATCH nodes/a`.
pub(super) fn short_request(request: &str) -> String {
    let words: Vec<_> = request.split(' ').map(without_api_prefix).collect();
    words.join(" ")
}

/// `/apis/GROUP/VERSION/namespaces/shop/pods/web` as `pods/web in shop`. Any other word stays as it is.
fn without_api_prefix(word: &str) -> String {
    match &word.split('/').collect::<Vec<_>>()[..] {
        ["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..] => match rest {
            ["namespaces", namespace, inside @ ..] if inside.len() > 1 => {
                format!("{} in {namespace}", inside.join("/"))
            }
            _ => rest.join("/"),
        },
        _ => word.to_owned(),
    }
}

/// Leaves out a leading `metadata` that holds only a resourceVersion, since it would crowd out the change itself.
fn without_precondition(body: &str) -> String {
    let rest =
        body.strip_prefix(r#"{"metadata":{"resourceVersion":""#).map(|rest| rest.trim_start_matches(char::is_numeric));
    rest.and_then(|rest| rest.strip_prefix(r#""},"#)).map_or(body.to_owned(), |change| format!("{{{change}"))
}

/// The label of a step, and a sentence that says what happened to what.
fn describe(Step { stage, source, key, detail, .. }: &Step) -> (&'static str, String) {
    let subject = format!("{source} {key}");
    let subject = subject.trim();
    let (label, what) = in_words(*stage, detail);
    let sentence = match stage {
        Stage::Sync => format!("{subject}, {what}"),
        Stage::Write => {
            let body = detail.split_once('\n').unwrap_or_default().1;
            format!("{}: {what} {body}", if source.is_empty() { "events" } else { source })
        }
        Stage::Done => subject.to_owned(),
        Stage::Shard => format!("shard {key} {what}"),
        Stage::Note | Stage::Fenced | Stage::Standby | Stage::Leading | Stage::Stopped(_) => what,
        _ => format!("{subject}: {what}"),
    };
    (label, sentence)
}

/// The label of a step, and what happened. The web page uses these words too.
pub(super) fn in_words(stage: Stage, detail: &str) -> (&'static str, String) {
    match stage {
        Stage::Frame => ("event", detail.into()),
        Stage::Fifo => ("fifo", format!("the {detail} leaves the FIFO")),
        Stage::Stored => ("store", format!("version {detail} is stored")),
        Stage::Removed => ("store", "removed".into()),
        Stage::Handler => ("handler", detail.into()),
        Stage::Queued => ("queue", "waits for a worker".into()),
        Stage::Merged => ("queue", "is waiting already, so it will run only once".into()),
        Stage::Held => ("queue", "is being synced, so it will run again afterwards".into()),
        Stage::Delayed => ("delay", format!("will be queued in {detail}")),
        Stage::Due => ("delay", "its delay ran out".into()),
        Stage::Sync => ("sync", format!("because: {detail}")),
        Stage::Write => ("write", detail.lines().next().unwrap_or_default().into()),
        Stage::Backoff => ("backoff", detail.into()),
        Stage::Drop => ("drop", detail.into()),
        Stage::Done => ("done", "the sync is over".into()),
        Stage::Note => ("note", detail.into()),
        Stage::Alarm => ("timer", "wakes".into()),
        Stage::Fenced => ("lease", "the fence refuses a write".into()),
        Stage::Unsent => ("write", format!("{detail} is given up at the QPS limit")),
        Stage::Standby => ("lease", "another process leads; standing by".into()),
        Stage::Leading => ("lease", "this process leads".into()),
        Stage::Sharded => ("lease", format!("the work is split into {detail} shards")),
        Stage::Shard => ("lease", format!("is {detail}")),
        Stage::Stopped(_) => ("stop", "the manager stops".into()),
    }
}
