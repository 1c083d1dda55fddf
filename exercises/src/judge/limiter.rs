//! The steps of the scripts for the limiter.

use std::time::Duration;

use super::{Subject, millis};
use crate::exercises::limiter::Exponential;

/// Each script's first step puts another in its place.
pub fn new() -> Box<dyn Subject> {
    Box::new(Exponential::new(Duration::ZERO, Duration::ZERO))
}

impl Subject for Exponential {
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        match (verb, &Vec::from_iter(rest.split(' '))[..]) {
            ("exponential", [base, max]) => *self = Self::new(millis(base), millis(max)),
            ("when", [key]) => return vec![format!("wait {} ms", self.when(key).as_millis())],
            ("when", [key, count, "times"]) => {
                for _ in 1..count.parse().expect("a count is a number") {
                    self.when(key);
                }
                return self.step("when", key);
            }
            ("num_requeues", [key]) => return vec![self.num_requeues(key).to_string()],
            ("forget", [key]) => self.forget(key),
            _ => panic!("unknown step {verb}"),
        }
        Vec::new()
    }
}
