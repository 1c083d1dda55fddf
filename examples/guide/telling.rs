//! Tells a scene: what the scene did, what went over the wire, and each step of the machinery, in order of time.

use std::{error::Error, fmt::Write, time::Duration};

use kubeloop::{recording::Recording, replay::Replay};
use serde_json::Value;

use crate::stage::{Process, Run, new_manager};

/// These kinds of line are shown in every scene.
const ALWAYS_SHOWN: [&str; 2] = ["SCENE", "note"];

pub struct Told {
    pub text: String,
    /// The web page of each process.
    pub pages: Vec<String>,
}

struct Line {
    millis: u128,
    kind: String,
    sentence: String,
}

impl Line {
    fn new(at: Duration, kind: &str, sentence: &str) -> Self {
        let millis = (at + Duration::from_micros(500)).as_millis();
        Self { millis, kind: kind.to_owned(), sentence: sentence.to_owned() }
    }

    /// Within one millisecond, causes come before their effects.
    fn place(&self) -> (u128, u8) {
        let rank = match self.kind.as_str() {
            "SCENE" => 0,
            "server" | "lease" => 1,
            "request" => 3,
            _ => 2,
        };
        (self.millis, rank)
    }
}

pub fn tell(run: &Run) -> Result<Told, Box<dyn Error>> {
    let mut lines = Vec::from_iter(run.remarks.iter().map(|(at, remark)| Line::new(*at, "SCENE", remark)));
    let mut pages = Vec::new();
    for process in &run.processes {
        let recording = Recording::parse(process.name, &process.recording)?;
        let report = Replay::new(recording).traced().run(|client| (process.program)(new_manager(client)));
        report.assert_same();
        pages.push(report.html(process.name));
        lines.extend(from_the_recording(process)?);
        for step in report.explain().lines() {
            lines.push(machinery(process, step).ok_or_else(|| format!("cannot read this step: {step}"))?);
        }
    }
    lines.retain(|line| ALWAYS_SHOWN.contains(&line.kind.as_str()) || run.shown.contains(&line.kind.as_str()));
    lines.sort_by_key(Line::place);

    // What follows the last remark is only the processes shutting down.
    let end = lines.iter().rposition(|line| line.kind == "SCENE").unwrap_or_default();
    let mut text = String::new();
    for Line { millis, kind, sentence } in &lines[..=end] {
        writeln!(text, "{:3}.{:03}s  {kind:<8} {sentence}", millis / 1000, millis % 1000)?;
    }
    Ok(Told { text, pages })
}

/// Reads one line of `Report::explain`, which has a time, a kind and a sentence.
fn machinery(process: &Process, step: &str) -> Option<Line> {
    let (seconds, rest) = step.trim().split_once("s  ")?;
    let (kind, sentence) = rest.split_once(' ')?;
    let at = process.started + Duration::from_secs_f64(seconds.parse().ok()?);
    let sentence = sentence.trim().replace("/api/v1/", "");
    if kind == "stop" {
        return Some(Line::new(at, kind, &format!("{}: {sentence}", process.name)));
    }
    Some(Line::new(at, kind, &sentence))
}

/// What only the recording has: the lists and watches that the process asked for, each 410, and how the election stood.
fn from_the_recording(process: &Process) -> Result<Vec<Line>, Box<dyn Error>> {
    let mut lines = Vec::new();
    for entry in process.recording.lines().skip(1) {
        let entry: Value = serde_json::from_str(entry)?;
        let at = process.started + Duration::from_secs_f64(entry["at"].as_f64().unwrap_or_default());
        let path = entry["path"].as_str().unwrap_or_default();
        // A request for one object is kubeloop's check for a cluster that was restored from a backup. No scene has one.
        let is_restore_check = path.split(['?', '&']).any(|parameter| parameter == "limit=1");
        if entry["method"] == "GET" && !is_restore_check {
            lines.push(Line::new(at, "request", &describe_read(path)));
        }
        if entry["event"]["object"]["code"] == 410 {
            lines.push(Line::new(at, "server", "410 Gone: that version is too old"));
        }
        if entry["is"] == "leading" {
            lines.push(Line::new(at, "lease", &format!("{}: becomes the leader", process.name)));
        }
        if entry["is"] == "standby" {
            lines.push(Line::new(at, "lease", &format!("{}: stands by", process.name)));
        }
    }
    Ok(lines)
}

fn describe_read(path: &str) -> String {
    let version = path.split(['?', '&']).find_map(|parameter| parameter.strip_prefix("resourceVersion="));
    match (path.contains("watch=true"), version) {
        (true, Some(version)) => format!("watch the changes after version {version}"),
        (true, None) => "watch from now".to_owned(),
        (false, Some("0")) => "list, at any version".to_owned(),
        (false, Some(version)) => format!("list, at version {version} or later"),
        (false, None) => "list, at the latest version".to_owned(),
    }
}
