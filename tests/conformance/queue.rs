//! Queues and limiters.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use kubeloop::workqueue::{
    Bucket, Exponential, FastSlow, MaxOf, RateLimiter, RateLimitingQueue, WithMaxWait, WorkItem,
    default_controller_rate_limiter, default_item_based_rate_limiter,
};
use tokio::time::Instant;

use crate::script::{Journal, Run, Subject, number, pick};

pub struct Queue {
    work: RateLimitingQueue<String>,
    held: Arc<Mutex<BTreeMap<String, WorkItem<String>>>>,
    journal: Journal,
    /// The deadline that the last step set.
    deadline: Option<Instant>,
}

impl Queue {
    /// The keys that workers have.
    pub fn held_keys(&self) -> Vec<String> {
        self.held.lock().unwrap().keys().cloned().collect()
    }
}

impl Subject for Queue {
    const KIND: &str = "queue";

    fn new() -> Self {
        let work = RateLimitingQueue::new(default_item_based_rate_limiter());
        Self { work, held: Arc::default(), journal: Journal::default(), deadline: None }
    }

    async fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let words: Vec<_> = rest.split(' ').collect();
        let (key, queue, held, journal) =
            (words[0].to_owned(), self.work.clone(), self.held.clone(), self.journal.clone());
        match verb {
            "limiter" => self.work = RateLimitingQueue::new(limiter(&mut words.into_iter())),
            "add" => queue.add(key),
            "after" => {
                queue.add_after(key, millis(words[1]));
                self.deadline = Some(Instant::now() + millis(words[1]));
            }
            "retry" => {
                let delay = queue.add_rate_limited(key);
                journal.note("", format!("delay {} us", delay.as_micros()));
                self.deadline = Some(Instant::now() + delay);
            }
            "forget" => queue.forget(&key),
            "requeues" => journal.note("", format!("requeues {}", queue.num_requeues(&key))),
            "get" => drop(tokio::spawn(async move {
                let item = queue.get().await;
                let line = item.as_ref().map_or("shut down".into(), |item| format!("got {}", item.key()));
                journal.note(&line, &line);
                held.lock().unwrap().extend(item.map(|item| (item.key().clone(), item)));
            })),
            "done" => drop(held.lock().unwrap().remove(&key).unwrap()),
            "sleep" => tokio::time::sleep(millis(words[0])).await,
            "shutdown" => queue.shut_down(),
            "drain" => drop(tokio::spawn(async move {
                queue.shut_down_with_drain().await;
                journal.note("drained", "drained");
            })),
            _ => panic!("unknown step {verb}"),
        }
        // Enough for the timer to wake a worker, without moving the clock.
        for _ in 0..5 {
            tokio::task::yield_now().await;
        }
        vec![[self.journal.take(), vec![format!("len {}", self.work.len())]].concat().join(", ")]
    }

    async fn generate(run: &mut Run<Self>, rng: &mut Rng) {
        run.step(format!("limiter {}", any_limiter(rng, 2))).await;
        // A second shutdown is a listed difference.
        let (mut deadlines, mut may_shut_down, mut may_drain) = (BTreeMap::new(), true, true);
        for step in 0..80 {
            let key = pick(rng, &["a", "b", "c", "d"]);
            let held = rng.choice(run.subject.held_keys());
            let line = match (rng.u8(..40), held) {
                (0..5, _) => format!("add {key}"),
                (5..8, _) => format!("after {key} {}", rng.u64(..300) * rng.u64(..3)),
                (8..15, _) => format!("retry {key}"),
                (15, _) => format!("forget {key}"),
                (16..18, _) => format!("requeues {key}"),
                (18..23, _) => "get".into(),
                (23..30, Some(held)) => format!("done {held}"),
                (30, _) if step > 55 && std::mem::take(&mut may_shut_down) => "shutdown".into(),
                (31, _) if step > 55 && std::mem::take(&mut may_drain) => "drain".into(),
                _ => format!("sleep {}", rng.u64(1..30) * pick(rng, &[1, 1, 7, 100])),
            };
            run.step(line).await;
            // Neither side promises an order among keys that are due at the same moment.
            let deadline = run.subject.deadline.take().filter(|&deadline| deadline > Instant::now());
            if deadline.is_some_and(|deadline| *deadlines.entry(deadline).or_insert(key) != key) {
                return;
            }
        }
    }
}

fn limiter<'a>(words: &mut impl Iterator<Item = &'a str>) -> Box<dyn RateLimiter<String>> {
    let mut next = || words.next().unwrap();
    match next() {
        "controller" => Box::new(default_controller_rate_limiter()),
        "item" => Box::new(default_item_based_rate_limiter()),
        "exponential" => Box::new(Exponential::new(millis(next()), millis(next()))),
        "fastslow" => Box::new(FastSlow::new(millis(next()), millis(next()), next().parse().unwrap())),
        "bucket" => Box::new(Bucket::new(next().parse().unwrap(), next().parse().unwrap())),
        "max" => Box::new(MaxOf::new(limiter(words), limiter(words))),
        "cap" => Box::new(WithMaxWait::new(limiter(words), millis(words.next().unwrap()))),
        other => panic!("unknown limiter {other}"),
    }
}

fn any_limiter(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => "controller".into(),
        1 => "item".into(),
        2 => format!("exponential {} {}", rng.u64(..40), rng.u64(1..500)),
        3 => format!("fastslow {} {} {}", rng.u64(..20), rng.u64(..500), rng.u64(..4)),
        // These rates give whole milliseconds, which is what tokio's timers count in.
        4 | 5 => format!("bucket {} {}", pick(rng, &[1, 4, 10, 50]), rng.u64(1..5)),
        6 => format!("cap {} {}", any_limiter(rng, depth - 1), rng.u64(..300)),
        _ => format!("max {} {}", any_limiter(rng, depth - 1), any_limiter(rng, depth - 1)),
    }
}

fn millis(word: &str) -> Duration {
    Duration::from_millis(number(word))
}
