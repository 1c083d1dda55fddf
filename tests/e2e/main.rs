//! Tests against a real etcd and kube-apiserver: `cargo test --test e2e`.

mod control_plane;
mod kubeconfig;
