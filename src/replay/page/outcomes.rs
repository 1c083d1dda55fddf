//! What became of each request: the answer that it got, and whether it differs from the recording.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;
use serde_json::Value;

use super::{address::ObjectPath, masking::Masking};
use crate::{
    recording::{Call, Entry, JsonText, Line, Secrecy},
    replay::{
        journal::MadeWrite,
        narration::short_request,
        report::{Difference, Report},
    },
    runtime::printable::shortened,
};

/// A server may put a whole web page into an error.
const MESSAGE_SHOWN: usize = 1000;
/// A request that has waited less when it is given up, or when the recording ends, has not hung.
const LONG_WAIT: Duration = Duration::from_secs(5);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcomes<'a> {
    writes: Vec<ShownWrite>,
    differences: Vec<ShownDifference<'a>>,
    failed_reads: Vec<FailedRead>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownWrite {
    step: usize,
    request: String,
    target: Option<WrittenObject>,
    is_recorded: bool,
    answer: Option<ShownAnswer>,
    /// Its place among the differences.
    difference: Option<usize>,
}

#[derive(Serialize)]
struct WrittenObject {
    resource: String,
    key: String,
}

#[derive(Serialize)]
struct ShownAnswer {
    line: usize,
    at: f64,
    /// Such as `409 Conflict`, or `no answer`. `None` if the connection failed.
    status: Option<String>,
    /// Why it failed. `None` if it did not.
    error: Option<String>,
    /// The resourceVersion of the object in the answer.
    version: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownDifference<'a> {
    line: usize,
    kind: &'static str,
    subject: &'a str,
    target: Option<WrittenObject>,
    recorded: Option<&'a str>,
    replayed: Option<&'a str>,
    may_be_due_to_masks: bool,
}

/// A get, a list or a watch that failed.
#[derive(Serialize)]
struct FailedRead {
    subject: String,
    answer: ShownAnswer,
}

impl<'a> Outcomes<'a> {
    pub fn of(report: &'a Report, lines: &[Line], masking: &Masking) -> Self {
        let mut requests = BTreeMap::new();
        let mut answers = BTreeMap::new();
        let mut answered = BTreeSet::new();
        let mut failed_reads = Vec::new();
        let mut note = |call: &Call, answer: ShownAnswer| {
            if call.is_write() {
                answers.entry(call.id).or_insert(answer);
            } else if answer.error.is_some() {
                failed_reads.push(FailedRead { subject: call.subject(), answer });
            }
        };
        for line in lines {
            if let Entry::Request(call) = &line.entry {
                requests.insert(call.id, (line, &**call));
            }
            let Some((asked, call)) = line.entry.answers().and_then(|id| requests.get(&id)) else { continue };
            let ends_a_long_wait = answered.insert(call.id) && line.at.saturating_sub(asked.at) >= LONG_WAIT;
            if let Some(answer) = ShownAnswer::of(line, call, ends_a_long_wait, masking) {
                note(call, answer);
            }
        }

        // After the stop, a recording does not say when a request was given up.
        if let Some(last) = lines.iter().find(|line| matches!(line.entry, Entry::Stop { .. })).or(lines.last()) {
            for (asked, call) in requests.values().filter(|(_, call)| !answered.contains(&call.id)) {
                if last.at.saturating_sub(asked.at) >= LONG_WAIT {
                    note(call, ShownAnswer::lacking(last, "the recording ends before an answer"));
                }
            }
        }

        let places = DifferencePlaces::of(report.differences());
        let mut writes = Vec::new();
        for write in &report.writes {
            let recorded_line = write.recorded.and_then(|id| requests.get(&id)).map(|(line, _)| line.number);
            writes.push(ShownWrite {
                step: write.step,
                request: short_request(&write.subject),
                target: WrittenObject::of(&write.subject),
                is_recorded: write.recorded.is_some(),
                answer: write.recorded.and_then(|id| answers.remove(&id)),
                difference: places.find(write, recorded_line),
            });
        }
        Self { writes, differences: report.differences().iter().map(ShownDifference::of).collect(), failed_reads }
    }
}

/// Finds the difference that a write gave rise to. The key is the line of the recorded request, if there is one, the
/// subject, and what the replay wrote. An extra write that was tried several times is one difference.
struct DifferencePlaces<'a>(BTreeMap<(Option<usize>, &'a str, &'a str), usize>);

impl<'a> DifferencePlaces<'a> {
    fn of(differences: &'a [Difference]) -> Self {
        let mut places = BTreeMap::new();
        for (place, difference) in differences.iter().enumerate() {
            if let Some(replayed) = &difference.replayed {
                let recorded_line = difference.recorded.is_some().then_some(difference.line);
                places.insert((recorded_line, difference.subject.as_str(), replayed.as_str()), place);
            }
        }
        Self(places)
    }

    fn find(&self, write: &MadeWrite, recorded_line: Option<usize>) -> Option<usize> {
        self.0.get(&(recorded_line, write.subject.as_str(), write.unexpected.as_deref()?)).copied()
    }
}

impl WrittenObject {
    fn of(subject: &str) -> Option<Self> {
        let address = ObjectPath::of_subject(subject)?;
        Some(Self { key: address.key(), resource: address.resource })
    }
}

impl<'a> ShownDifference<'a> {
    fn of(difference: &'a Difference) -> Self {
        Self {
            line: difference.line,
            kind: difference.kind(),
            subject: &difference.subject,
            target: WrittenObject::of(&difference.subject),
            recorded: difference.recorded.as_deref(),
            replayed: difference.replayed.as_deref(),
            may_be_due_to_masks: difference.may_be_due_to_masks(),
        }
    }
}

impl ShownAnswer {
    fn blank(line: &Line) -> Self {
        Self { line: line.number, at: line.at.as_secs_f64(), status: None, error: None, version: None }
    }

    fn lacking(line: &Line, why: &str) -> Self {
        Self { status: Some("no answer".into()), error: Some(why.into()), ..Self::blank(line) }
    }

    /// `None` for a line that is no news, such as a read that worked.
    fn of(line: &Line, call: &Call, ends_a_long_wait: bool, masking: &Masking) -> Option<Self> {
        let secrecy = Secrecy::of(&call.path);
        let masked = |json: &JsonText| {
            let mut body = json.parse();
            masking.apply(secrecy, &mut body);
            body
        };
        let text_of = |value: &Value| value.as_str().map(str::to_owned);

        let mut answer = Self::blank(line);
        match &line.entry {
            Entry::Reply { status, body, text, .. } if *status >= 300 => {
                let message = body.as_ref().and_then(|body| text_of(&masked(body)["message"]));
                answer.status = Some(status_in_words(*status));
                answer.error = Some(message.or(text.clone().map(|text| secrecy.text(text))).unwrap_or_default());
            }
            Entry::Reply { status, body, .. } if call.is_write() => {
                answer.status = Some(status_in_words(*status));
                let stored = body.as_ref().filter(|_| !call.is_a_dry_run());
                answer.version = stored.and_then(|body| text_of(&body.parse()["metadata"]["resourceVersion"]));
            }
            Entry::Frame { event: Some(event), .. } if is_error_event(event) => {
                let status = &masked(event)["object"];
                answer.status = status["code"].as_u64().and_then(|code| code.try_into().ok()).map(status_in_words);
                answer.error = Some(text_of(&status["message"]).unwrap_or_default());
            }
            Entry::Error { message, .. } => answer.error = Some(message.clone()),
            Entry::Abandon { .. } if call.is_write() || ends_a_long_wait => {
                answer = Self::lacking(line, "the client stopped waiting");
            }
            _ => return None,
        }
        answer.error = answer.error.map(|error| shortened(&error, MESSAGE_SHOWN));
        Some(answer)
    }
}

fn status_in_words(status: u16) -> String {
    match http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()) {
        Some(reason) => format!("{status} {reason}"),
        None => status.to_string(),
    }
}

fn is_error_event(event: &JsonText) -> bool {
    #[derive(serde::Deserialize)]
    struct TypeOnly {
        r#type: String,
    }
    serde_json::from_slice(&event.bytes()).is_ok_and(|event: TypeOnly| event.r#type == "ERROR")
}
