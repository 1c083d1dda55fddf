//! The files that you fill in. `make learn` says which one is next.

#![allow(unused, reason = "a function that is not written yet uses nothing")]
#![allow(clippy::pedantic, reason = "the same")]
#![warn(unused_must_use, reason = "a forgotten `.await` or `?` is hard to see")]

pub mod controller;
pub mod delaying;
pub mod delta_fifo;
pub mod indexer;
pub mod limiter;
pub mod queue;
pub mod reflector;
pub mod worker;
