//! The series of each cluster range, named as kube-controller-manager names them.

use prometheus_client::{metrics::histogram::Histogram, registry::Registry};

use super::cidr_set::CidrSet;
use crate::{
    Env,
    support::metrics::{Counter, Counters, Gauge, Gauges, Histograms, MetricSet, float, labels, register},
};

struct Families {
    allocations: Counters,
    releases: Counters,
    usage: Gauges,
    tries: Histograms,
}

impl MetricSet for Families {
    fn register(to: &mut Registry) -> Self {
        let to = to.sub_registry_with_prefix("node_ipam_controller_cidrset");
        let tries = Histograms::new_with_constructor(|| Histogram::new([1.0, 5.0, 25.0, 125.0, 625.0]));
        Self {
            allocations: register(to, "cidrs_allocations", "Blocks that came into use", Counters::default()),
            releases: register(to, "cidrs_releases", "Blocks that became free", Counters::default()),
            usage: register(to, "usage_cidrs", "The share of blocks that is in use", Gauges::default()),
            tries: register(to, "allocation_tries_per_request", "Blocks passed over to find a free one", tries),
        }
    }
}

pub(super) struct SetMetrics {
    allocations: Counter,
    releases: Counter,
    usage: Gauge,
    tries: Histogram,
    /// How many blocks were in use at the last report.
    reported: usize,
}

impl SetMetrics {
    pub fn new(env: &Env, set: &CidrSet) -> Self {
        let families = env.metrics().get::<Families>();
        let by_range = labels(&[("clusterCIDR", &set.layout().cluster.to_string())]);
        Self {
            allocations: families.allocations.get_or_create_owned(&by_range),
            releases: families.releases.get_or_create_owned(&by_range),
            usage: families.usage.get_or_create_owned(&by_range),
            tries: families.tries.get_or_create_owned(&by_range),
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
