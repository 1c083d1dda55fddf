//! The three places that a running process reports to: its metrics, its probes and its trace.
//!
//! This module only collects. What is reported, and when, is decided in `instruments`.

pub mod metrics;
pub mod probe;
pub mod trace;
