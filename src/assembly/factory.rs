//! One informer per collection, however many controllers want it. Mirrors `informers/factory.go`.

use std::{any::Any, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::InformerOptions;
use crate::{
    Object, TaskFailure,
    client::{Api, Collection},
    informer::{InformerError, SharedInformer},
    runtime::tasks::Tasks,
};

/// Hands out shared informers, and owns their tasks. Dropping it stops them.
///
/// Two requests get the same informer if they agree in Rust type, resource, namespace and selectors.
/// Use one factory for one cluster.
pub struct InformerFactory {
    defaults: InformerOptions,
    entries: Mutex<Vec<HandedOut>>,
    tasks: Tasks,
    _abort: DropGuard,
}

/// One informer that has been handed out.
struct HandedOut {
    collection: Collection,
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
        let mut entries = self.entries.lock();
        for entry in entries.iter().filter(|entry| entry.collection == *api.collection()) {
            let any: &dyn Any = &*entry.informer;
            if let Some(of_this_type) = any.downcast_ref::<SharedInformer<K>>() {
                return of_this_type.clone();
            }
        }
        let informer = SharedInformer::new(api.clone(), configure(self.defaults.clone()));
        let collection = api.collection().clone();
        entries.push(HandedOut { collection, informer: Arc::new(informer.clone()), started: false });
        informer
    }

    /// Starts the informers that are not running yet, and returns at once. Does nothing after a shutdown.
    pub fn start(&self) {
        self.start_where(|_| true);
    }

    /// Starts one informer, and leaves those alone that someone else may still be setting up.
    pub(crate) fn start_only(&self, informer: &dyn AnyInformer) {
        self.start_where(|other| other.id() == informer.id());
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

/// An informer, whatever the type of its objects.
pub(crate) trait AnyInformer: Any + Send + Sync {
    /// The same for clones of one informer, and for no other.
    fn id(&self) -> usize;
    fn name(&self) -> &str;
    fn run_until(&self, stop: CancellationToken) -> BoxFuture<'static, Result<(), InformerError>>;
    fn wait_for_sync(&self) -> BoxFuture<'_, bool>;
    fn make_current(&self, moment: Instant);
    fn wait_until_current(&self, moment: Instant) -> BoxFuture<'_, ()>;
}

impl<K: Object> AnyInformer for SharedInformer<K> {
    fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn name(&self) -> &str {
        &self.0.name
    }

    fn run_until(&self, stop: CancellationToken) -> BoxFuture<'static, Result<(), InformerError>> {
        let informer = self.clone();
        async move { informer.run(stop.cancelled()).await }.boxed()
    }

    fn wait_for_sync(&self) -> BoxFuture<'_, bool> {
        self.wait_for_sync().boxed()
    }

    fn make_current(&self, moment: Instant) {
        self.make_current(moment);
    }

    fn wait_until_current(&self, moment: Instant) -> BoxFuture<'_, ()> {
        self.wait_until_current(moment).boxed()
    }
}

crate::runtime::opaque_debug!(InformerFactory);
