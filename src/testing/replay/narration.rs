//! A replay, told in words.

use std::fmt::Write;

use super::{Report, report::Moment};
use crate::support::trace::{Stage, Step};

/// A body is cut to this many characters in the short narration.
const BODY_SHOWN: usize = 110;

impl Report {
    /// One line for each event, write and failure. Empty unless the replay was [traced](super::Replay::traced).
    pub fn narrate(&self) -> String {
        let is_news = |step: &Step| match step.stage {
            Stage::Frame => !step.detail.starts_with("BOOKMARK"),
            stage => matches!(
                stage,
                Stage::Write | Stage::Note | Stage::Backoff | Stage::Drop | Stage::Standby | Stage::Leading
            ),
        };
        tell(self.moments.iter().filter(|moment| is_news(&moment.step)), BODY_SHOWN)
    }

    /// One line for each step of the machinery. Empty unless the replay was [traced](super::Replay::traced).
    pub fn explain(&self) -> String {
        tell(self.moments.iter(), usize::MAX)
    }
}

fn tell<'a>(moments: impl Iterator<Item = &'a Moment>, body_shown: usize) -> String {
    moments.fold(String::new(), |mut text, Moment { at, step, .. }| {
        let (stage, sentence) = describe(step, body_shown);
        // Names and messages come from the cluster, and must not be able to steer a terminal.
        let sentence = sentence.replace(char::is_control, " ");
        _ = writeln!(text, "{:8.3}s  {stage:<8} {sentence}", at.as_secs_f64());
        text
    })
}

/// The name of a step's stage, and what happened.
pub(super) fn describe(Step { stage, source, key, detail }: &Step, body_shown: usize) -> (&'static str, String) {
    let subject = format!("{source} {key}");
    let subject = subject.trim();
    match stage {
        Stage::Frame => ("frame", format!("{subject}: {detail}")),
        Stage::Fifo => ("fifo", format!("{subject}: {detail} leaves the FIFO")),
        Stage::Stored => ("store", format!("{subject}: now at version {detail}")),
        Stage::Removed => ("store", format!("{subject}: removed")),
        Stage::Handler => ("handler", format!("{subject}: {detail}")),
        Stage::Queued => ("add", format!("{subject}: queued")),
        Stage::Merged => ("add", format!("{subject}: merged, since it is dirty already")),
        Stage::Held => ("add", format!("{subject}: held, since a worker has it")),
        Stage::Delayed => ("delay", format!("{subject}: to be added in {detail}")),
        Stage::Due => ("delay", format!("{subject}: due")),
        Stage::Sync => ("sync", format!("{subject}, because: {detail}")),
        Stage::Write => {
            let (request, body) = detail.split_once('\n').unwrap_or((detail, ""));
            let shown =
                body.char_indices().nth(body_shown).map_or(body.to_owned(), |(end, _)| format!("{}…", &body[..end]));
            ("write", format!("{}: {request} {shown}", if source.is_empty() { "events" } else { source }))
        }
        Stage::Backoff => ("backoff", format!("{subject}: {detail}")),
        Stage::Drop => ("drop", format!("{subject}: {detail}")),
        Stage::Done => ("done", subject.to_owned()),
        Stage::Note => ("note", format!("{source}: {detail}")),
        Stage::Standby => ("lease", "another process leads; standing by".into()),
        Stage::Leading => ("lease", "this process leads".into()),
        Stage::Stopped(_) => ("stop", "the manager stops".into()),
    }
}
