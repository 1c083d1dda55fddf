//! What a controller waits for before its workers start.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{assembly::AnyInformer, informer::Registration};

#[derive(Clone, Default)]
pub struct Needs {
    pub informers: Vec<Arc<dyn AnyInformer>>,
    /// Those that someone else starts: any that it enqueues from, and the running ones of the context around a scope.
    pub borrowed: Vec<Arc<dyn AnyInformer>>,
    pub handlers: Vec<Registration>,
    /// How often those handlers queue every object again. Zero is never.
    pub resync_periods: BTreeSet<Duration>,
}

impl Needs {
    pub fn all_informers(&self) -> impl Iterator<Item = Arc<dyn AnyInformer>> {
        self.informers.iter().chain(&self.borrowed).cloned()
    }

    /// The longest of the handlers' periods and `usual`. Zero is never, and so longer than any other.
    pub fn longest_resync(&self, usual: Duration) -> Duration {
        let periods = self.resync_periods.iter().copied().chain([usual]);
        periods.max_by_key(|period| (period.is_zero(), *period)).unwrap_or(usual)
    }

    pub fn synced_informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        self.all_informers().filter(|informer| informer.has_synced()).collect()
    }
}
