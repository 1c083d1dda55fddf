//! Tests against a real etcd and kube-apiserver: `cargo test --test e2e`.

mod api_server;
mod busy_recordings;
mod client;
mod codecs;
#[path = "../fakes/compute.rs"]
mod compute;
#[path = "../contract/mod.rs"]
mod contract;
mod control_plane;
mod crds;
mod demo;
mod election;
mod every_kind;
mod examples;
mod faults;
mod google_credentials;
mod harness;
mod informer;
mod kubeconfig;
mod kubectl_watches;
mod labeler;
mod log_text;
mod namespaces;
mod node_ipam;
mod node_ipam_cloud;
mod node_manager;
mod nodelink;
mod operations;
#[path = "../fakes/ovs.rs"]
mod ovs;
mod page;
mod pod_route;
mod restore;
mod service_cidr;
mod shards;
mod subresources;
mod waits;
