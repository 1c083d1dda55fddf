//! The format that both sides read, and running it on kubeloop.

use std::sync::{Arc, Mutex};

use fastrand::Rng;

/// How the title of a generated script starts.
pub const GENERATED: &str = "# Generated from seed";
const DIFFERENCES: &str = include_str!("../../docs/client-go.md");

/// The part of kubeloop that one script exercises. Each mirrors a file in `hack/conformance`.
pub trait Subject: Sized {
    const KIND: &str;

    fn new() -> Self;

    /// Carries out one line of a script, and returns what came of it.
    async fn step(&mut self, verb: &str, rest: &str) -> Vec<String>;

    /// Makes up a script. It runs as it grows, so that each step can make sense where it stands.
    async fn generate(run: &mut Run<Self>, rng: &mut Rng);
}

/// A subject, and the steps that it has taken.
pub struct Run<S> {
    pub subject: S,
    pub steps: Vec<String>,
}

impl<S: Subject> Run<S> {
    pub async fn step(&mut self, line: impl Into<String>) -> Vec<String> {
        let line = line.into();
        let (verb, rest) = line.split_once(' ').unwrap_or((&line, ""));
        let answer = self.subject.step(verb, rest).await;
        self.steps.push(line);
        answer.iter().map(|line| line.trim_end_matches(' ').to_owned()).collect()
    }
}

pub fn on_paused_time<S: Subject, T>(body: impl AsyncFnOnce(&mut Run<S>) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { body(&mut Run { subject: S::new(), steps: Vec::new() }).await })
}

pub fn generate<S: Subject>(seed: u64) -> String {
    on_paused_time::<S, _>(async |run| {
        S::generate(run, &mut Rng::with_seed(seed)).await;
        format!("{GENERATED} {seed}.\n{}\n", run.steps.join("\n"))
    })
}

pub struct Script<'a> {
    title: &'a str,
    steps: Vec<Step<'a>>,
}

struct Step<'a> {
    line: &'a str,
    client_go: Vec<&'a str>,
    /// Words from the row in the table of differences that explains it, and kubeloop's own answer.
    differs: Option<(&'a str, Vec<&'a str>)>,
}

impl<'a> Script<'a> {
    pub fn parse_all(text: &'a str) -> Vec<Self> {
        text.split("\n\n").map(Self::parse).collect()
    }

    fn parse(text: &'a str) -> Self {
        let mut steps = Vec::<Step>::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if let Some(answer) = line.strip_prefix("  ") {
                steps.last_mut().unwrap().client_go.push(answer);
            } else if let Some(row) = line.strip_prefix("~ differs: ") {
                steps.last_mut().unwrap().differs = Some((row, Vec::new()));
            } else if let Some(answer) = line.strip_prefix("~ ") {
                steps.last_mut().unwrap().differs.as_mut().unwrap().1.push(answer);
            } else {
                steps.push(Step { line, client_go: Vec::new(), differs: None });
            }
        }
        Self { title: text.lines().next().unwrap(), steps }
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Describes the first step that kubeloop answers otherwise than it should.
    pub fn check<S: Subject>(&self) -> Result<(), String> {
        on_paused_time::<S, _>(async |run| {
            for Step { line, client_go, differs } in &self.steps {
                let expected = differs.as_ref().map_or(client_go, |(row, own)| {
                    assert_eq!(DIFFERENCES.matches(row).count(), 1, "docs/client-go.md must say once: {row}");
                    assert_ne!(own, client_go, "{}: `{line}` does not differ", self.title);
                    own
                });
                let answer = run.step(*line).await;
                if answer != *expected {
                    let steps = run.steps.join("\n");
                    return Err(format!("{}\n{steps}\n  expected: {expected:?}\n  kubeloop: {answer:?}", self.title));
                }
            }
            Ok(())
        })
    }
}

/// Collects what other tasks observe. Order is promised only among the lines of one topic.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<(String, String)>>>);

impl Journal {
    pub fn note(&self, topic: &str, line: impl Into<String>) {
        self.0.lock().unwrap().push((topic.into(), line.into()));
    }

    pub fn take(&self) -> Vec<String> {
        let mut entries = std::mem::take(&mut *self.0.lock().unwrap());
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.into_iter().map(|(_, line)| line).collect()
    }
}

pub fn number(word: &str) -> u64 {
    word.parse().unwrap()
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *rng.choice(choices).unwrap()
}
