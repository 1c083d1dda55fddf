//! Splits a file into its documents, whether it is JSON or YAML.

use std::collections::BTreeSet;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::history::version_of;
use crate::recording::{RecordingError, json_values, parse_within};

/// For one document. A list of 5,000 Nodes has about 50 MiB.
const MAX_DOCUMENT_MIB: usize = 256;
const MAX_YAML_NODES: usize = 20_000_000;
/// The header of a recording that was edited may be spread over lines.
const MOST_HEADER_LINES: usize = 100;

pub(super) const VERBS: [&str; 4] = ["create", "patch", "delete", "wait"];

pub(super) fn is_a_recording(text: &str) -> bool {
    after_the_first_brace(text).lines().take(MOST_HEADER_LINES).any(|line| line.contains("\"kubeloopRecording\""))
}

/// Each with its line, if that is known.
pub(super) fn documents(name: &str, text: &str) -> Result<Vec<(Option<usize>, Value)>, RecordingError> {
    let is_json = after_the_first_brace(text).starts_with('"') && !text.lines().any(|line| line.trim_end() == "---");
    if is_json { json_documents(name, text) } else { yaml_documents(name, text) }
}

/// Empty unless the text begins with one.
fn after_the_first_brace(text: &str) -> &str {
    text.trim_start().strip_prefix('{').map(str::trim_start).unwrap_or_default()
}

fn json_documents(name: &str, text: &str) -> Result<Vec<(Option<usize>, Value)>, RecordingError> {
    let parse = |(line, raw)| match parse_within(raw, "the value", MAX_DOCUMENT_MIB) {
        Ok(document) => Ok((Some(line), document)),
        Err(cause) => Err(RecordingError::new(name, Some(line), cause)),
    };
    let documents: Vec<_> = json_values(name, text)?.into_iter().map(parse).collect::<Result<_, _>>()?;
    // A capture may break off anywhere. Anything else must be whole, which a line break at its end makes it prove.
    let is_captured = |(_, document): &(_, Value)| document["object"].is_object() || version_of(document).is_some();
    let begins_a_step = |part: &str| {
        VERBS.iter().chain(&["cluster"]).any(|key| after_the_first_brace(part).starts_with(&format!("\"{key}\"")))
    };
    // The last value begins at the margin, or else is on one line.
    let ends_with_a_step = ["\n{", "\n"].iter().any(|start| begins_a_step(&text[text.rfind(start).unwrap_or(0)..]));
    if !text.ends_with('\n') && (ends_with_a_step || !documents.iter().any(is_captured)) {
        json_values(name, &format!("{text}\n"))?;
    }
    Ok(documents)
}

/// Of two equal keys the last one wins, as in kubectl. That must not lose a step, or a capture that another was
/// appended to.
fn refuse_two_documents_in_one(name: &str, text: &str) -> Result<(), RecordingError> {
    // The indentation of the present document's own keys.
    let (mut margin, mut found) = (None, BTreeSet::new());
    for (number, line) in (1..).zip(text.lines()) {
        let content = line.trim_start();
        if line.starts_with("---") {
            (margin, found) = (None, BTreeSet::new());
        } else if !content.is_empty() && !content.starts_with('#') {
            let indentation = line.len() - content.len();
            let is_an_own_key = indentation == *margin.get_or_insert(indentation);
            let things = match content.split_once(':') {
                Some((key, _)) if is_an_own_key && VERBS.contains(&key) => "steps",
                Some(("apiVersion", _)) if is_an_own_key => "objects or lists",
                Some(("object", _)) if is_an_own_key => "events",
                _ => continue,
            };
            if !found.insert(things) {
                let cause = format_args!("two {things} need a line `---` between them");
                return Err(RecordingError::new(name, Some(number), cause));
            }
        }
    }
    Ok(())
}

fn yaml_documents(name: &str, text: &str) -> Result<Vec<(Option<usize>, Value)>, RecordingError> {
    refuse_two_documents_in_one(name, text)?;
    let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false, max_nodes: MAX_YAML_NODES, max_events: 2 * MAX_YAML_NODES, max_documents: 1_000_000, max_total_scalar_bytes: MAX_DOCUMENT_MIB << 20 };
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false, emit_comments: false, legacy_octal_numbers: true, budget: budget };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().and_then(|at| at.line().try_into().ok());
        // serde_json refuses an integer of over 64 bits, and has only words for that.
        if matches!(error, serde_saphyr::Error::NonFiniteFloat { .. }) || error.to_string().contains("number out of range") {
            let cause = "a value looks like too large a number; put it in quotes, or capture with `-o json`";
            return RecordingError::new(name, line, cause);
        }
        if let serde_saphyr::Error::Budget { .. } = error {
            let cause = "a YAML file may have 256 MiB and 20 million values, nested 64 deep; split it, or capture with `-o json`";
            return RecordingError::new(name, line, cause);
        }
        RecordingError::new(name, line, format_args!("it is not YAML: {error}"))
    })?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).map(|document| (None, document)).collect())
}
