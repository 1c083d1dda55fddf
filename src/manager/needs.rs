//! What a controller waits for before its workers start.

use std::sync::Arc;

use crate::{assembly::AnyInformer, informer::Registration};

#[derive(Clone, Default)]
pub struct Needs {
    pub informers: Vec<Arc<dyn AnyInformer>>,
    /// Those that someone else starts: any that it enqueues from, and the running ones of the context around a scope.
    pub borrowed: Vec<Arc<dyn AnyInformer>>,
    pub handlers: Vec<Registration>,
}

impl Needs {
    pub fn all_informers(&self) -> impl Iterator<Item = Arc<dyn AnyInformer>> {
        self.informers.iter().chain(&self.borrowed).cloned()
    }

    pub fn synced_informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        self.all_informers().filter(|informer| informer.has_synced()).collect()
    }
}
