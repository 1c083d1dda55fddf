//! Scripts in which objects change, the server fails in every way, and handlers come and go.

use std::collections::BTreeMap;

use fastrand::Rng;
use kubeloop::client::Request;

use super::Informer;
use crate::script::{Run, pick};

const KEYS: &[&str] = &["x/a", "x/b", "x/c", "y/a", "y/b"];
const COLORS: &[&str] = &["", "red", "blue", "red,blue", "green,green"];
const REFUSALS: &[&str] = &[
    "410 Expired",
    "410 Expired",
    "410 Gone",
    "504 TooLarge",
    "429 TooManyRequests",
    "500 InternalError",
    "403 Forbidden",
];

struct Author<'a> {
    run: &'a mut Run<Informer>,
    rng: &'a mut Rng,
    /// What the server holds: each key's UID, and the object as a script writes it.
    objects: BTreeMap<&'static str, (u64, String)>,
    version: u64,
    /// The pauses after a failure are random, and would shift the resyncs. So a script has one or the other.
    resyncs: bool,
}

pub async fn script(run: &mut Run<Informer>, rng: &mut Rng) {
    let resyncs = rng.u8(..4) == 0;
    run.step(format!("informer {} {}", pick(rng, &["list", "stream"]), if resyncs { rng.u8(3..9) } else { 0 })).await;
    let mut author = Author { run, rng, objects: BTreeMap::new(), version: 10, resyncs };
    author.add_handler().await;
    author.run.step("index early").await;
    author.run.step("run").await;
    while author.run.steps.len() < 50 {
        match author.run.subject.server.pending() {
            _ if author.rng.u8(..8) == 0 => author.use_informer().await,
            Some(request) => author.answer(&request).await,
            None => author.continue_watch().await,
        }
    }
    author.run.step("show").await;
}

impl Author<'_> {
    async fn add_handler(&mut self) {
        self.run.step(format!("handler h{} {}", self.run.steps.len(), pick(self.rng, &[0, 2, 5, 10]))).await;
    }

    async fn use_informer(&mut self) {
        let handler = self.rng.choice(self.run.subject.handlers.keys()).cloned();
        let line = match (self.rng.u8(..8), handler) {
            (0, _) => format!("index late{}", self.run.steps.len()),
            (1, Some(handler)) => format!("remove {handler}"),
            (2..5, _) => "show".into(),
            _ => return self.add_handler().await,
        };
        self.run.step(line).await;
    }

    async fn answer(&mut self, request: &Request) {
        let streams = request.query("sendInitialEvents").is_some();
        if self.fails(4) {
            let line = match self.rng.u8(..8) {
                0 => "unreachable".into(),
                1 => "reset".into(),
                2 => "busy".into(),
                _ => format!("refuse {}", self.refusal(request)),
            };
            self.run.step(line).await;
        } else if streams {
            self.stream(request).await;
        } else if request.is_watch() {
            self.run.step("open").await;
        } else {
            self.list(request).await;
        }
    }

    async fn list(&mut self, request: &Request) {
        let from = request.query("continue").map_or(0, |token| token.parse().unwrap());
        if from == 0 {
            self.change_unseen();
        }
        let size = if request.query("limit").is_some() { self.rng.usize(1..6) } else { KEYS.len() };
        let token = if from + size < self.objects.len() { (from + size).to_string() } else { "-".into() };
        let items = self.objects.values().skip(from).take(size).map(|(_, object)| object.clone());
        let words: Vec<_> = [format!("list {} {token}", self.version)].into_iter().chain(items).collect();
        self.run.step(words.join(" ")).await;
    }

    async fn stream(&mut self, request: &Request) {
        self.change_unseen();
        self.run.step("open").await;
        if self.fails(10) {
            self.run.step("close").await;
            return;
        }
        for (_, object) in self.objects.values() {
            self.run.step(format!("ADDED {object}")).await;
        }
        if self.rng.bool() {
            let change = self.change();
            self.run.step(change).await;
        }
        let line = if !self.fails(4) {
            format!("END {}", self.version)
        } else if self.rng.bool() {
            format!("ERROR {}", self.refusal(request))
        } else {
            // Closing sooner is a listed difference.
            self.run.step("sleep 1").await;
            "close".into()
        };
        self.run.step(line).await;
    }

    async fn continue_watch(&mut self) {
        let line = match self.rng.u8(..12) {
            0 => {
                self.version += 1;
                format!("BOOKMARK {}", self.version)
            }
            1..6 if self.resyncs => format!("sleep {}", self.rng.u8(1..6)),
            1 => "sleep 1".into(),
            2 | 3 => pick(self.rng, &["close", "close", "cut", "garbage"]).into(),
            4 | 5 => format!("ERROR {}", pick(self.rng, REFUSALS)),
            _ => self.change(),
        };
        self.run.step(line).await;
    }

    fn refusal(&mut self, request: &Request) -> &'static str {
        // Refusing the version of a streaming list that named none is a listed difference.
        let named_none = request.is_watch() && request.query("resourceVersion").is_none();
        pick(self.rng, if named_none { &REFUSALS[4..] } else { REFUSALS })
    }

    fn fails(&mut self, one_in: u8) -> bool {
        !self.resyncs && self.rng.u8(..one_in) == 0
    }

    fn change_unseen(&mut self) {
        for _ in 0..self.rng.u8(..8) {
            self.change();
        }
    }

    /// Changes an object, and returns the step that tells of it.
    fn change(&mut self) -> String {
        self.version += 1;
        let key = pick(self.rng, KEYS);
        let (kind, uid) = match self.objects.remove(key) {
            None => ("ADDED", self.version),
            Some((uid, _)) => (pick(self.rng, &["MODIFIED", "DELETED"]), uid),
        };
        let object = format!("{key}:u{uid}:{}:{}", self.version, pick(self.rng, COLORS));
        if kind != "DELETED" {
            self.objects.insert(key, (uid, object.clone()));
        }
        format!("{kind} {object}")
    }
}
