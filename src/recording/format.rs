//! The file: JSON Lines, a header and then one entry per line.

use std::{collections::BTreeSet, io::Read, num::NonZeroU8, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::json::{FileText, JsonText, check_length, members, parse_within};
use crate::{
    client::{Failure, TransportError},
    object::null_as_default,
    runtime::printable::{Printable, shortened},
    telemetry::trace::{Ending, Hold},
};

const VERSION: u64 = 2;
/// The longest recording that is opened, and the longest reply that is recorded.
pub(super) const MAX_BYTES: usize = 1 << 30;
/// The API server takes 3 MiB at most. The flows for 150,000 Pods are 5 MiB.
const MAX_REQUEST_MIB: usize = 16;
/// For the header, and for each field that is not a body.
const MAX_FIELD_MIB: usize = 1;
/// An error may quote the input.
const CAUSE_SHOWN: usize = 300;
const LONGEST_GAP: Duration = Duration::from_secs(24 * 3600);
pub(super) const MAX_SECONDS: f64 = 366.0 * 24.0 * 3600.0;

/// The first line of a recording.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    #[serde(rename = "kubeloopRecording")]
    version: u64,
    /// Whether it is as a real server gave it.
    pub origin: Origin,
    /// What it shows, for the reader.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// The flags that choose and configure the controllers, and none that concern the connection.
    #[serde(default, deserialize_with = "null_as_default")]
    pub flags: Vec<String>,
    /// The client's default namespace.
    #[serde(default, deserialize_with = "null_as_default")]
    pub(crate) namespace: String,
    /// The wall time at which it began.
    #[serde(default, deserialize_with = "null_as_default")]
    started: String,
    /// Where the process's jitter came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
}

/// Where a recording came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Origin {
    /// From a real server, untouched.
    Recorded,
    /// Written or changed by hand.
    Edited,
    /// From a simulated server.
    Generated,
}

impl Header {
    #[cfg(feature = "replay")]
    pub(crate) fn default_namespace(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    /// A header with no note and no flags.
    pub fn new(origin: Origin) -> Self {
        let (note, flags, namespace, started) = Default::default();
        Self { version: VERSION, origin, note, flags, namespace, started, seed: None }
    }

    /// The wall time at which the recording began, or 1970 if it does not say.
    pub fn started(&self) -> Timestamp {
        self.started.parse().unwrap_or_default()
    }

    pub(super) fn start(self, now: Timestamp, namespace: &str, seed: u64) -> Self {
        Self {
            version: VERSION,
            started: format!("{now:.3}"),
            namespace: namespace.to_owned(),
            seed: Some(seed),
            ..self
        }
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// The seed, if the file can be repeated exactly.
    #[cfg(feature = "replay")]
    pub(crate) fn exact_seed(&self) -> Option<u64> {
        self.seed.filter(|_| self.origin != Origin::Edited)
    }
}

/// A line after the header. `id` ties a reply, its frames and its end to their request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "lowercase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(crate) enum Entry {
    Request(Arc<Call>),
    /// The reply to a watch has no body here; frames follow.
    Reply {
        id: u64,
        status: u16,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_after: Option<String>,
        #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
        body: Option<JsonText>,
        /// A body that is not JSON.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },
    Frame {
        id: u64,
        #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
        event: Option<JsonText>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },
    /// The server ended a watch.
    End {
        id: u64,
    },
    /// The connection failed, before the reply or during a watch.
    Error {
        id: u64,
        failure: Failure,
        message: String,
    },
    /// The client stopped waiting.
    Abandon {
        id: u64,
    },
    /// The client gave a request up while it waited for the QPS limit.
    Unsent {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        to: Option<String>,
        method: String,
        path: String,
    },
    /// A worker took a key.
    Sync {
        queue: String,
        key: String,
    },
    /// It let go of it.
    Done {
        queue: String,
        key: String,
    },
    /// A timer woke a task.
    Wake {
        task: String,
    },
    /// The time of day was set.
    Clock {
        now: String,
    },
    /// The fence refused a write.
    Fenced {},
    Standby {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lease: Option<String>,
    },
    Leading {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lease: Option<String>,
    },
    /// The process shares its work with other replicas.
    Sharded {
        lease: String,
        shards: NonZeroU8,
    },
    Shard {
        number: u8,
        hold: Hold,
    },
    Stop {
        ending: Ending,
    },
}

/// A request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Call {
    pub id: u64,
    /// The back end, unless it is the API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    pub method: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub body: Option<JsonText>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Entry {
    pub(super) fn error(id: u64, error: &TransportError) -> Self {
        Self::Error { id, failure: error.failure(), message: error.to_string() }
    }

    /// The request that it answers.
    pub fn answers(&self) -> Option<u64> {
        match *self {
            Self::Reply { id, .. }
            | Self::Frame { id, .. }
            | Self::End { id }
            | Self::Error { id, .. }
            | Self::Abandon { id } => Some(id),
            _ => None,
        }
    }
}

/// A body as JSON if it is that, and else as text.
pub(crate) fn split_body(bytes: &[u8]) -> (Option<Value>, Option<String>) {
    // Parsed one level down, where it will stand in its line, so that what is written can always be read.
    match serde_json::from_slice::<(Value,)>(&[b"[", bytes, b"]"].concat()) {
        Ok((json,)) => (Some(json), None),
        Err(_) => (None, (!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes).into_owned())),
    }
}

#[cfg(feature = "replay")]
pub(crate) fn join_body(json: Option<&JsonText>, text: Option<&String>) -> Bytes {
    json.map_or_else(|| text.cloned().unwrap_or_default().into(), JsonText::bytes)
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Line {
    pub number: usize,
    /// Since the recording began.
    pub at: Duration,
    pub entry: Entry,
}

/// A recording that has been read and checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Recording {
    header: Header,
    pub(crate) lines: Vec<Line>,
}

/// A file that is not a recording. The message names the file, the line and the cause.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct RecordingError {
    file: String,
    line: Option<usize>,
    cause: String,
}

impl RecordingError {
    pub(crate) fn new(file: &str, line: Option<usize>, cause: impl std::fmt::Display) -> Self {
        Self { file: file.to_owned(), line, cause: Printable(&shortened(&cause.to_string(), CAUSE_SHOWN)).to_string() }
    }

    /// Reads a file of at most 1 GiB.
    pub(crate) fn read(path: &Path) -> Result<Bytes, Self> {
        let (mut bytes, fail) =
            (Vec::new(), |cause: &dyn std::fmt::Display| Self::new(&path.display().to_string(), None, cause));
        let hint = if path == Path::new("-") { "; for standard input, give /dev/stdin" } else { "" };
        let file = std::fs::File::open(path).map_err(|error| fail(&format_args!("{error}{hint}")))?;
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        if length <= MAX_BYTES as u64 {
            file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| fail(&error))?;
        }
        if length.max(bytes.len() as u64) > MAX_BYTES as u64 {
            Err(fail(&"it is longer than 1 GiB"))
        } else {
            Ok(bytes.into())
        }
    }
}

impl Recording {
    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordingError> {
        Self::from_text(&path.as_ref().display().to_string(), &FileText::new(&RecordingError::read(path.as_ref())?))
    }

    /// Reads a recording that is at hand; `name` is for errors. A last line that breaks off is left out, since
    /// that is what `kill -9` leaves.
    pub fn parse(name: &str, content: impl AsRef<[u8]>) -> Result<Self, RecordingError> {
        Self::from_text(name, &FileText::new(&Bytes::copy_from_slice(content.as_ref())))
    }

    pub(crate) fn from_text(name: &str, file: &FileText) -> Result<Self, RecordingError> {
        let values = json_values(name, file.as_str())?;
        let mut lines = Vec::<Line>::with_capacity(values.len());
        let mut values = values.into_iter();
        let fail = |line, cause: &dyn std::fmt::Display| RecordingError::new(name, Some(line), cause);
        let (first, header) = values.next().ok_or_else(|| RecordingError::new(name, None, "it has no header line"))?;
        let header = parse_within(header, "the header", MAX_FIELD_MIB)
            .and_then(parse_header)
            .map_err(|cause| fail(first, &cause))?;

        // In format 1, the replay sleeps from line to line. tokio rounds each sleep up, so errors would add up.
        let (mut ids, steps_per_second) = (BTreeSet::new(), if header.version() == 1 { 1000 } else { 1_000_000 });
        for (number, value) in values {
            let before = lines.last().map(|line| line.at).unwrap_or_default();
            let (seconds, entry) = parse_entry(file, value, &mut ids).map_err(|cause| fail(number, &cause))?;
            let at = rounded(seconds, steps_per_second);
            // Replaying a mistyped time would seem to hang. But a process that watches nothing can be quiet for weeks.
            if at.saturating_sub(before) > LONGEST_GAP && header.origin == Origin::Edited {
                return Err(fail(number, &"`at` is more than a day after the line before"));
            }
            // A line that was moved or added by hand happens right after the one above it.
            lines.push(Line { number, at: at.max(before), entry });
        }
        Ok(Self { header, lines })
    }

    /// Its first line.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How many entries follow the header.
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Whether it has only its header.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Whether it ends before the process began to stop, as after `kill -9`.
    pub fn is_cut_short(&self) -> bool {
        self.ending().is_none()
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.lines.iter().find_map(|line| if let Entry::Stop { ending } = line.entry { Some(ending) } else { None })
    }
}

/// The JSON values in a file, each with the line that it starts on. One that breaks off at the end is left out.
pub(crate) fn json_values<'a>(name: &str, text: &'a str) -> Result<Vec<(usize, &'a RawValue)>, RecordingError> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut values, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        (line, counted) = (line + text[counted..start].matches('\n').count(), start);
        match stream.next() {
            Some(Ok(value)) if value.get().starts_with('{') && value.get() != "{}" => values.push((line, value)),
            Some(Ok(_)) => return Err(RecordingError::new(name, Some(line), "it is not a JSON object with fields")),
            Some(Err(error)) if !breaks_off(text, &error) => {
                return Err(RecordingError::new(name, Some(line), format_args!("it is not JSON: {error}")));
            }
            _ => return Ok(values),
        }
    }
}

/// Whether `error` only comes from the last line of `text` being incomplete.
fn breaks_off(text: &str, error: &serde_json::Error) -> bool {
    // serde_json calls a number that ends in its point, a sign or its `e` invalid.
    let is_in_a_number = || text.ends_with(['.', '-', '+', 'e', 'E']) && error.line() == text.lines().count();
    !text.ends_with('\n') && (error.is_eof() || is_in_a_number())
}

fn parse_header(header: Value) -> Result<Header, String> {
    match header.get("kubeloopRecording").map(Value::as_u64) {
        Some(Some(1..=VERSION)) => {}
        Some(Some(newer)) if newer > VERSION => {
            return Err(format!("it has format {newer}, which needs a newer kubeloop"));
        }
        Some(_) => return Err(format!("\"kubeloopRecording\" must be a whole number from 1 to {VERSION}")),
        _ if header.get("type").is_some() => {
            return Err(
                "it is a plain watch stream, which can feed an informer in a test but holds no writes to compare"
                    .into(),
            );
        }
        _ => return Err(format!("it is not a recording: the first line lacks \"kubeloopRecording\": {VERSION}")),
    }
    let header: Header = serde_json::from_value(header).map_err(|error| error.to_string())?;
    match header.started.parse::<Timestamp>() {
        Err(error) if !header.started.is_empty() => Err(format!("`started`: {error}")),
        _ => Ok(header),
    }
}

fn parse_entry(file: &FileText, line: &RawValue, ids: &mut BTreeSet<u64>) -> Result<(f64, Entry), String> {
    let (mut fields, mut payloads) = (Map::new(), Vec::new());
    for (name, raw) in members(line)? {
        match name.as_str() {
            "body" | "event" => payloads.push((name, raw)),
            // A body that is not JSON. As a string, it takes no more memory than it does in the file.
            "text" if raw.get().starts_with('"') => {
                _ = fields.insert(name, parse_within(raw, "`text`", MAX_BYTES >> 20)?);
            }
            _ => _ = fields.insert(name.clone(), parse_within(raw, &format!("`{name}`"), MAX_FIELD_MIB)?),
        }
    }
    let at = fields.remove("at").map_or(Some(0.0), |at| at.as_f64());
    let at =
        at.filter(|at| (0.0..=MAX_SECONDS).contains(at)).ok_or("`at` must be a number of seconds, up to a year")?;
    let mut entry: Entry = serde_json::from_value(fields.into()).map_err(|error| error.to_string())?;
    for (name, raw) in payloads {
        let place = match (&mut entry, name.as_str()) {
            (Entry::Request(call), "body") => {
                check_length(raw, "the body of a request", MAX_REQUEST_MIB)?;
                &mut Arc::make_mut(call).body
            }
            (Entry::Reply { body, .. }, "body") | (Entry::Frame { event: body, .. }, "event") => body,
            _ => return Err(format!("unknown field `{name}`")),
        };
        *place = (raw.get() != "null").then(|| file.part(raw));
    }
    match (&entry, entry.answers()) {
        (Entry::Request(call), _) if !ids.insert(call.id) => {
            Err(format!("there is already a request with id {}", call.id))
        }
        (_, Some(id)) if !ids.contains(&id) => Err(format!("no earlier request has id {id}")),
        (Entry::Reply { status: status @ (..100 | 1000..), .. }, _) => Err(format!("{status} is not an HTTP status")),
        _ => Ok((at, entry)),
    }
}

/// Takes out the errors of floating point.
fn rounded(seconds: f64, steps_per_second: u32) -> Duration {
    let steps = Duration::from_secs_f64((seconds * f64::from(steps_per_second)).round());
    steps / steps_per_second
}
