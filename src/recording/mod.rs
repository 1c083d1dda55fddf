//! Everything that a process said and heard, as a file that a person can read, edit and diff.
//!
//! A [`Recorder`] writes one while controllers run. `replay::Replay` runs the same controllers against it, offline,
//! and reports each write that differs. `docs/recordings.md` describes the format.

mod format;
mod recorder;
mod redact;

#[cfg(feature = "testing")]
pub(crate) use format::json_values;
#[cfg(feature = "replay")]
pub(crate) use format::{Call, Entry, Line, join_body};
pub use format::{Header, Origin, Recording, RecordingError};
pub use recorder::Recorder;
