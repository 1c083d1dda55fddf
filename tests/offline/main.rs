//! Scenarios that need nothing but Rust: paused time, no sockets.
