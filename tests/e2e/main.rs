//! Tests against a real etcd and kube-apiserver: `cargo test --test e2e`.

mod api_server;
mod client;
#[path = "../contract/mod.rs"]
mod contract;
mod control_plane;
mod harness;
mod informer;
mod kubeconfig;
mod nodelink;
