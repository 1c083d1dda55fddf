//! The series of each cluster range, named as kube-controller-manager names them.

use kubeloop::metrics::{Counter, Gauge, Histogram, Metrics};

use super::cidr_set::CidrSet;

pub(super) struct SetMetrics {
    allocations: Counter,
    releases: Counter,
    usage: Gauge,
    tries: Histogram,
    /// How many blocks were in use at the last report.
    reported: usize,
}

impl SetMetrics {
    pub fn new(metrics: &Metrics, set: &CidrSet) -> Self {
        let range = set.layout().cluster.to_string();
        let by_range = &[("clusterCIDR", range.as_str())];
        // `cirdset` is how kube-controller-manager spells it, and so how dashboards ask for it.
        let size = metrics.gauge("node_ipam_controller_cirdset_max_cidrs", "The number of blocks", by_range);
        size.set(float(set.size()));
        Self {
            allocations: metrics.counter(
                "node_ipam_controller_cidrset_cidrs_allocations_total",
                "Blocks that came into use",
                by_range,
            ),
            releases: metrics.counter(
                "node_ipam_controller_cidrset_cidrs_releases_total",
                "Blocks that became free",
                by_range,
            ),
            usage: metrics.gauge(
                "node_ipam_controller_cidrset_usage_cidrs",
                "The share of blocks that is in use",
                by_range,
            ),
            tries: metrics.histogram(
                "node_ipam_controller_cidrset_allocation_tries_per_request",
                "Blocks passed over to find a free one",
                by_range,
                &[1.0, 5.0, 25.0, 125.0, 625.0],
            ),
            reported: 0,
        }
    }

    /// Counts how `set` has grown or shrunk since the last call.
    pub fn report(&mut self, set: &CidrSet) {
        let before = std::mem::replace(&mut self.reported, set.used());
        self.allocations.inc_by(set.used().saturating_sub(before) as u64);
        self.releases.inc_by(before.saturating_sub(set.used()) as u64);
        self.usage.set(float(set.used()) / float(set.size()));
    }

    pub fn searched(&self, skipped: usize) {
        self.tries.observe(float(skipped));
    }
}

#[expect(clippy::cast_precision_loss, reason = "no count comes near 2^53")]
fn float(count: usize) -> f64 {
    count as f64
}
