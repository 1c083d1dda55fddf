//! Scenarios that need nothing but Rust: paused time, no sockets.
mod command_line;
#[path = "../fakes/compute.rs"]
mod compute;
#[path = "../contract/mod.rs"]
mod contract;
mod demo;
mod drive;
mod drive_by_hand;
mod drive_names;
mod drive_own_writes;
mod drive_recordings;
mod drive_waits;
mod election;
mod events;
mod harness;
mod hunts;
mod labeler;
mod manual;
mod masks;
mod memory_server;
mod node_ipam;
mod node_ipam_cloud;
mod node_manager;
mod nodelink;
mod operators;
mod own_writes;
mod pod_route;
mod recordings;
mod scopes;
mod service_cidr;
mod shards;
#[path = "../fakes/switch.rs"]
mod switch;
mod toy;
mod undecodable;
mod worker_loop;
