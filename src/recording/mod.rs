//! Everything that a process said and heard, as a file that a person can read, edit and diff.
//!
//! A [`Recorder`] writes one while controllers run. `testing::Replay` runs the same controllers against it, offline,
//! and reports each write that differs. `docs/recordings.md` describes the format.

mod format;
#[cfg(feature = "testing")]
mod player;
mod recorder;
mod redact;

pub use format::{Header, Origin, Recording, RecordingError};
pub use recorder::Recorder;
#[cfg(feature = "testing")]
pub(crate) use {
    format::{Call, Entry, Line, json_values},
    player::{Player, Verdict},
};
