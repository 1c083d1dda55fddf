//! The operator on real API servers.

mod audit;
mod harness;
mod roles;
mod shards;
