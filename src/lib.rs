//! Kubernetes' client-go controller machinery, hand-written in Rust.

pub mod client;
#[cfg(feature = "testing")]
pub mod testing;
