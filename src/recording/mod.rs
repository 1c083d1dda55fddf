//! Everything that a process said and heard, as a file that a person can read, edit and diff.
//!
//! A [`Recorder`] writes one while controllers run. `replay::Replay` runs the same controllers against it, offline,
//! and reports each write that differs. `docs/recordings.md` describes the format.

mod format;
mod json;
mod recorder;
mod redact;
mod tap;

#[cfg(feature = "replay")]
pub(crate) use format::{Call, Entry, Line, join_body, split_body};
pub use format::{Header, Origin, Recording, RecordingError};
#[cfg(feature = "replay")]
pub(crate) use json::JsonText;
pub use recorder::Recorder;
#[cfg(feature = "replay")]
pub(crate) use redact::{Masks, Secrecy, Spelling};
#[cfg(feature = "replay")]
pub(crate) use tap::as_a_line;
#[cfg(feature = "replay")]
pub(crate) use {
    format::json_values,
    json::{FileText, parse_within},
};
