//! The steps of a replay, in a form that stays small when there are a million of them.

use foldhash::HashMap;
use serde::Serialize;

use crate::{replay::journal::Moment, telemetry::trace::Stage};

/// One list for each field, with one entry for each step. Each text is kept once, and a step has its place in `texts`.
/// Times and lines count from the step before. So the lists repeat themselves, and compress well.
#[derive(Default, Serialize)]
pub(super) struct StepTable<'a> {
    microseconds: Vec<u128>,
    lines: Vec<usize>,
    stages: Vec<Stage>,
    sources: Vec<usize>,
    instances: Vec<u32>,
    keys: Vec<usize>,
    details: Vec<usize>,
    texts: Vec<&'a str>,
    #[serde(skip)]
    places: HashMap<&'a str, usize>,
}

impl<'a> StepTable<'a> {
    pub fn of(moments: &'a [Moment]) -> Self {
        let mut table = Self::default();
        let (mut time_before, mut line_before) = (0, 0);
        for Moment { line, at, step } in moments {
            table.microseconds.push(at.as_micros().saturating_sub(time_before));
            table.lines.push(line.saturating_sub(line_before));
            (time_before, line_before) = (at.as_micros(), *line);
            table.stages.push(step.stage);
            table.instances.push(step.instance);
            let [source, key, detail] = [&step.source, &step.key, &step.detail].map(|text| table.place_of(text));
            table.sources.push(source);
            table.keys.push(key);
            table.details.push(detail);
        }
        table
    }

    fn place_of(&mut self, text: &'a str) -> usize {
        *self.places.entry(text).or_insert_with(|| {
            self.texts.push(text);
            self.texts.len() - 1
        })
    }
}
