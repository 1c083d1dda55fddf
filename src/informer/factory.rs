//! One informer per collection, however many controllers want it. Mirrors `informers/factory.go`.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

use super::{AnyInformer, InformerOptions, SharedInformer};
use crate::{
    Object, TaskFailure,
    client::{Api, Collection},
    support::tasks::Tasks,
};

/// Hands out shared informers, and owns their tasks. Dropping it stops them.
///
/// Two requests get the same informer if they agree in Rust type, resource, namespace and selectors.
/// Use one factory for one cluster.
pub struct InformerFactory {
    defaults: InformerOptions,
    entries: Mutex<Vec<Entry>>,
    tasks: Tasks,
    _abort: DropGuard,
}

struct Entry {
    identity: (TypeId, Collection),
    typed: Box<dyn Any + Send + Sync>,
    informer: Arc<dyn AnyInformer>,
    started: bool,
}

impl InformerFactory {
    /// A factory whose informers have these options.
    pub fn new(defaults: InformerOptions) -> Self {
        Self::within(Tasks::new(), defaults)
    }

    pub(crate) fn within(tasks: Tasks, defaults: InformerOptions) -> Self {
        Self { defaults, entries: Mutex::default(), _abort: tasks.abort_on_drop(), tasks }
    }

    /// The informer for what `api` covers. Asking for it does not start it.
    pub fn informer<K: Object>(&self, api: &Api<K>) -> SharedInformer<K> {
        self.configured(api, |defaults| defaults)
    }

    /// Like [`informer`](Self::informer). If this is the first request for it, `configure` adjusts its options.
    pub fn configured<K: Object>(
        &self,
        api: &Api<K>,
        configure: impl FnOnce(InformerOptions) -> InformerOptions,
    ) -> SharedInformer<K> {
        let (mut entries, identity) = (self.entries.lock(), (TypeId::of::<K>(), api.collection().clone()));
        let existing = entries.iter().find(|entry| entry.identity == identity);
        existing.and_then(|entry| entry.typed.downcast_ref().cloned()).unwrap_or_else(|| {
            let informer = SharedInformer::new(api.clone(), configure(self.defaults.clone()));
            let (typed, erased) = (Box::new(informer.clone()), Arc::new(informer.clone()));
            entries.push(Entry { identity, typed, informer: erased, started: false });
            informer
        })
    }

    /// Starts the informers that are not running yet, and returns at once. Does nothing after a shutdown.
    pub fn start(&self) {
        self.start_where(|_| true);
    }

    /// Starts one informer, and leaves those alone that someone else may still be setting up.
    pub(crate) fn start_only(&self, informer: &dyn AnyInformer) {
        // Each informer has its own copy of its name, so the address of that tells them apart.
        self.start_where(|other| std::ptr::eq(other.name(), informer.name()));
    }

    fn start_where(&self, wanted: impl Fn(&dyn AnyInformer) -> bool) {
        let stop = self.tasks.stopping();
        for entry in self.entries.lock().iter_mut().filter(|entry| !entry.started && !stop.is_cancelled()) {
            if wanted(&*entry.informer) {
                entry.started = true;
                let run = entry.informer.run_until(stop.clone());
                let name = format!("informer {}", entry.informer.name());
                self.tasks.spawn_graceful(name, async { run.await.map_err(|error| error.to_string()) });
            }
        }
    }

    /// Waits until every informer that has been started is synced. False if one stopped first.
    pub async fn wait_for_cache_sync(&self) -> bool {
        let started: Vec<_> =
            self.entries.lock().iter().filter(|entry| entry.started).map(|entry| entry.informer.clone()).collect();
        for informer in started {
            if !informer.wait_for_sync().await {
                return false;
            }
        }
        true
    }

    /// Completes if an informer dies of a panic in a handler, transform or index function. Its cache is then frozen.
    pub async fn failed(&self) -> TaskFailure {
        self.tasks.failed().await
    }

    /// Stops all informers, and waits until they have stopped. Their caches stay readable.
    pub async fn shut_down(&self) {
        self.tasks.stop().await;
    }
}

crate::support::opaque_debug!(InformerFactory);
