//! A replay as one web page that needs no other file and no network. `docs/page.md` says how to read it.
//!
//! The Rust files collect the data: the steps (`steps.rs`), what became of each request (`outcomes.rs`) and every
//! version of every object (`objects.rs`). The files in `script/` show it; start with `script/main.js`.

mod address;
mod masking;
mod objects;
mod outcomes;
mod packing;
mod steps;

use std::fmt::Write;

use masking::Masking;
use objects::ObjectBlocks;
use outcomes::Outcomes;
use packing::pack;
use serde::Serialize;
use steps::StepTable;

use super::Report;
use crate::{recording::Recording, telemetry::trace::Ending};

/// They share one scope. `main.js` must be last, since it starts the page.
const SCRIPTS: [&str; 18] = [
    include_str!("script/dom.js"),
    include_str!("script/unpack.js"),
    include_str!("script/words.js"),
    include_str!("script/run.js"),
    include_str!("script/syncs.js"),
    include_str!("script/outcomes.js"),
    include_str!("script/selection.js"),
    include_str!("script/fields.js"),
    include_str!("script/object.js"),
    include_str!("script/header.js"),
    include_str!("script/step.js"),
    include_str!("script/writes.js"),
    include_str!("script/sync.js"),
    include_str!("script/failures.js"),
    include_str!("script/timeline.js"),
    include_str!("script/state.js"),
    include_str!("script/controls.js"),
    include_str!("script/main.js"),
];

/// What the page reads when it opens. It reads an object only when someone asks for it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageData<'a> {
    title: &'a str,
    note: &'a str,
    same_writes: usize,
    /// Why the manager stopped by itself in the replay.
    failure: Option<String>,
    /// How the recorded run ended.
    ending: Option<Ending>,
    cut_short: bool,
    detour: &'a Option<(usize, String)>,
    steps: StepTable<'a>,
    #[serde(flatten)]
    outcomes: Outcomes<'a>,
    /// The name of the first object in each block of objects.
    object_blocks: Vec<String>,
}

impl Report {
    /// A page that shows the run step by step: a timeline, each sync with its causes and writes, the stores with their
    /// objects, and the queues. It has no steps unless the replay was [traced](super::Replay::traced).
    pub fn html(&self, title: &str) -> String {
        let recording = self.recording.as_ref();
        let lines = recording.map_or(&[][..], |recording| &recording.lines);
        let masking = Masking::new();
        let objects = ObjectBlocks::of(lines, &masking);
        let data = PageData {
            title,
            note: recording.map_or("", |recording| &recording.header().note),
            same_writes: self.same_writes(),
            failure: self.failure().map(ToString::to_string),
            ending: recording.and_then(Recording::ending),
            cut_short: self.cut_short,
            detour: &self.detour,
            steps: StepTable::of(&self.moments),
            outcomes: Outcomes::of(self, lines, &masking),
            object_blocks: objects.first_names,
        };

        let mut page = format!("{}<style>\n{}</style>\n", include_str!("page.html"), include_str!("page.css"));
        let mut embed = |id: &str, packed: &str| {
            _ = writeln!(page, r#"<script type="text/plain" id="packed-{id}">{packed}</script>"#);
        };
        embed("run", &pack(&data));
        for (number, block) in objects.packed.iter().enumerate() {
            embed(&format!("objects-{number}"), block);
        }
        _ = write!(page, "<script>\n\"use strict\";\n{}</script>\n", SCRIPTS.join("\n"));
        page
    }
}
