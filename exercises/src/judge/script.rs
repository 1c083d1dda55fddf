//! Reads scripts. `docs/conformance.md` describes their format.

/// One line of a script, with what belongs to it.
#[derive(Clone, Debug)]
pub struct Step {
    pub line: &'static str,
    /// The indented lines under it.
    pub client_go: Vec<&'static str>,
    /// The comment above it, which says why client-go answers so.
    pub why: Vec<&'static str>,
}

pub fn parse_all(text: &'static str) -> Vec<Vec<Step>> {
    text.split("\n\n").map(parse).collect()
}

fn parse(text: &'static str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let mut why = Vec::new();
    // A title explains no step.
    let is_title = |line: &str| line.starts_with("# Generated from") || line.starts_with("# Recorded from");
    for line in text.lines().filter(|line| !is_title(line)) {
        if let Some(comment) = line.strip_prefix("# ") {
            why.push(comment);
        } else if let Some(answer) = line.strip_prefix("  ") {
            steps.last_mut().expect("an answer follows a step").client_go.push(answer);
        } else {
            steps.push(Step { line, client_go: Vec::new(), why: std::mem::take(&mut why) });
        }
    }
    steps
}
