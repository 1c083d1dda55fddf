//! A replay as one web page that needs nothing else. The page itself is `page.html`, `page.css` and `page.js`.

use serde_json::json;

use super::{Report, journal::Moment, narration::describe};
use crate::telemetry::trace::Stage;

impl Report {
    /// A timeline with a lane for each key, and a scrubber that shows the store and the queues at any step.
    /// It has no steps unless the replay was [traced](super::Replay::traced).
    pub fn html(&self, title: &str) -> String {
        let step = |Moment { line, at, step }: &Moment| {
            let (label, text) = describe(step, 0);
            let stage = if let Stage::Stopped(_) = step.stage { json!("stopped") } else { json!(step.stage) };
            json!([at.as_secs_f64(), line, stage, label, step.source, step.key, step.detail, text])
        };
        let steps: Vec<_> = self.moments.iter().map(step).collect();
        let data = json!({"title": title, "same": self.is_same(), "verdict": self.to_string(), "steps": steps});
        // Inside a script element, only `<` could end it. In JSON that can only be in a string, where it can be escaped.
        let data = data.to_string().replace('<', "\\u003c");
        format!(
            "{}<style>\n{}</style>\n<script type=\"application/json\" id=\"data\">{data}</script>\n<script>\n{}</script>\n",
            include_str!("page.html"),
            include_str!("page.css"),
            include_str!("page.js"),
        )
    }
}
