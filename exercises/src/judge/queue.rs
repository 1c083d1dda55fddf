//! The steps of the scripts for the queue and the delaying queue.

use std::time::Instant;

use super::{Subject, millis};
use crate::exercises::delaying::DelayingQueue;

struct Queues {
    delaying: DelayingQueue,
    now: Instant,
    /// How many calls of `get` have found no key yet.
    waiting_workers: usize,
}

/// Scripts for the plain queue have no `after` or `sleep`, so they run none of the delaying queue's code.
pub fn new() -> Box<dyn Subject> {
    Box::new(Queues { delaying: DelayingQueue::default(), now: Instant::now(), waiting_workers: 0 })
}

impl Subject for Queues {
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        match verb {
            "add" => self.delaying.queue.add(rest),
            "get" => self.waiting_workers += 1,
            "done" => self.delaying.queue.done(rest),
            "after" => {
                let (key, delay) = rest.split_once(' ').expect("`after` has a key and a delay");
                self.delaying.add_after(key, millis(delay), self.now);
            }
            "sleep" => {
                self.now += millis(rest);
                self.delaying.add_due_keys(self.now);
            }
            _ => panic!("unknown step {verb}"),
        }
        let mut parts = Vec::new();
        while self.waiting_workers > 0
            && let Some(key) = self.delaying.queue.get()
        {
            self.waiting_workers -= 1;
            parts.push(format!("got {key}"));
        }
        parts.sort();
        parts.push(format!("len {}", self.delaying.queue.len()));
        vec![parts.join(", ")]
    }
}
