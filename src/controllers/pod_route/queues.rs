//! What pod-route's two queues are called, and how both retry.

use std::time::Duration;

use kubeloop::workqueue::{Exponential, Key};

/// The name of the controller, and of its queue of Pod IPs.
pub const NAME: &str = "pod-route";
pub(super) const GATEWAY_QUEUE: &str = "pod-route-gateway";
/// The only key of that queue.
pub(super) const GATEWAY_KEY: &str = "gateway";

pub(super) fn limiter<K: Key>() -> Exponential<K> {
    Exponential::new(Duration::from_secs(2), Duration::from_secs(120))
}
