//! Scenarios that need nothing but Rust: paused time, no sockets.
#[path = "../contract/mod.rs"]
mod contract;
mod harness;
mod memory_server;
mod node_ipam;
mod nodelink;
mod pod_route;
#[path = "../fakes/switch.rs"]
mod switch;
