//! What the exercises are given to work with. Read these files, but you need not change them.
//!
//! Everything runs on one thread, so what is shared is in a `RefCell`, where a real controller would have a lock.

pub mod board;
pub mod object;
pub mod rate_limiting;
pub mod server;
