//! The steps of a replay, in a form that stays small when there are a million of them.

use foldhash::HashMap;
use serde::Serialize;

use crate::{
    replay::{journal::Moment, narration::in_words},
    telemetry::trace::Stage,
};

/// A long run says the same things about the same keys again and again. So each lane and each phrase is kept once, and
/// a step is four numbers. `script/run.js` reads them.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StepTable<'a> {
    lanes: Vec<KeyLane<'a>>,
    phrases: Vec<Phrase<'a>>,
    microseconds: Deltas,
    lines: Deltas,
    lane_numbers: Deltas,
    phrase_numbers: Vec<usize>,
}

/// One key of one informer or queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
struct KeyLane<'a> {
    source: &'a str,
    instance: u32,
    key: &'a str,
}

/// What happened, in the words of the narration.
#[derive(Serialize)]
struct Phrase<'a> {
    stage: Stage,
    detail: &'a str,
    label: &'static str,
    sentence: String,
}

/// Numbers, each written as its distance from the one before. The distances repeat, and so they compress well.
#[derive(Default, Serialize)]
#[serde(transparent)]
struct Deltas {
    distances: Vec<i64>,
    #[serde(skip)]
    last: i64,
}

impl<'a> StepTable<'a> {
    pub fn of(moments: &'a [Moment]) -> Self {
        let mut table = Self::default();
        let mut known_lanes = HashMap::default();
        let mut known_phrases = HashMap::default();
        for Moment { line, at, step } in moments {
            let lane = KeyLane { source: &step.source, instance: step.instance, key: &step.key };
            let lane_number = *known_lanes.entry(lane).or_insert_with(|| {
                table.lanes.push(lane);
                table.lanes.len() - 1
            });
            let phrase_number = *known_phrases.entry((step.stage, step.detail.as_str())).or_insert_with(|| {
                let (label, sentence) = in_words(step.stage, &step.detail);
                table.phrases.push(Phrase { stage: step.stage, detail: &step.detail, label, sentence });
                table.phrases.len() - 1
            });
            table.microseconds.push(at.as_micros());
            table.lines.push(*line);
            table.lane_numbers.push(lane_number);
            table.phrase_numbers.push(phrase_number);
        }
        table
    }
}

impl Deltas {
    fn push(&mut self, number: impl TryInto<i64>) {
        let number = number.try_into().unwrap_or(i64::MAX);
        self.distances.push(number - self.last);
        self.last = number;
    }
}
