//! One informer per collection, however many controllers want it. Mirrors `informers/factory.go`.

use std::{any::Any, convert::Infallible, sync::Arc};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::InformerOptions;
use crate::{
    Object, TaskFailure,
    client::{Api, Client, Collection},
    events::EventSink,
    informer::{InformerError, Phase, SharedInformer},
    instruments::RestoreCheck,
    runtime::tasks::Tasks,
};

/// Hands out shared informers, and owns their tasks. Dropping it stops them.
///
/// Two requests get the same informer if they agree in Rust type, resource, namespace and selectors, and their clients
/// are clones of one client. It lists and watches with the first of those, and so with that one's timeout and other
/// settings. An informer from a factory also notices when its cluster is restored from a backup.
pub struct InformerFactory {
    defaults: InformerOptions,
    entries: Mutex<Vec<HandedOut>>,
    /// Takes the Warnings about objects that do not decode.
    events: Option<EventSink>,
    tasks: Tasks,
    _abort: DropGuard,
    /// Dropping that one would stop this one too.
    _parent: Option<Arc<Self>>,
}

/// One informer that has been handed out.
struct HandedOut {
    client: Client,
    collection: Collection,
    options: InformerOptions,
    informer: Arc<dyn AnyInformer>,
    /// Runs beside the informer. It is taken when that starts.
    restore_check: Option<BoxFuture<'static, Infallible>>,
}

impl InformerFactory {
    /// A factory whose informers have these options.
    pub fn new(defaults: InformerOptions) -> Self {
        Self::within(Tasks::new(), defaults, None)
    }

    pub(crate) fn within(tasks: Tasks, defaults: InformerOptions, events: Option<EventSink>) -> Self {
        Self { defaults, entries: Mutex::default(), events, _abort: tasks.abort_on_drop(), _parent: None, tasks }
    }

    /// A factory with informers of its own, which stop with this one's at the latest.
    pub(crate) fn child(self: &Arc<Self>) -> Self {
        let (defaults, events, tasks) = (self.defaults.clone(), self.events.clone(), self.tasks.child());
        Self {
            defaults,
            entries: Mutex::default(),
            events,
            _abort: tasks.abort_on_drop(),
            _parent: Some(self.clone()),
            tasks,
        }
    }

    /// The informer for what `api` covers in the factory's namespaces, whatever its other options.
    /// Asking for it does not start it.
    pub fn informer<K: Object>(&self, api: &Api<K>) -> SharedInformer<K> {
        self.find_or_add(api, self.defaults.clone(), |_| true)
    }

    /// The informer for what `api` covers, with the options that `configure` makes of the factory's.
    /// If there is one with other options, this is a second one, with a cache and a watch of its own.
    pub fn configured<K: Object>(
        &self,
        api: &Api<K>,
        configure: impl FnOnce(InformerOptions) -> InformerOptions,
    ) -> SharedInformer<K> {
        let options = configure(self.defaults.clone());
        self.find_or_add(api, options.clone(), |existing| *existing == options)
    }

    /// An informer whose options `will_do`, or else a new one with `options`.
    pub(crate) fn find_or_add<K: Object>(
        &self,
        api: &Api<K>,
        options: InformerOptions,
        will_do: impl Fn(&InformerOptions) -> bool,
    ) -> SharedInformer<K> {
        let mut entries = self.entries.lock();
        for entry in entries.iter() {
            let any: &dyn Any = &*entry.informer;
            if let Some(of_this_type) = any.downcast_ref::<SharedInformer<K>>()
                && entry.client.is_related_to(api.client())
                && entry.collection == *api.collection()
                && entry.options.namespaces_of(api) == options.namespaces_of(api)
                && will_do(&entry.options)
            {
                return of_this_type.clone();
            }
        }
        let events = self.events.as_ref().map(|sink| sink.recorder(api.client(), "kubeloop"));
        let (restore_check, checked_api) = RestoreCheck::new(api, options.namespaces_of(api).first());
        let informer = SharedInformer::assemble(checked_api, &options, events);
        entries.push(HandedOut {
            client: api.client().clone(),
            collection: api.collection().clone(),
            options,
            informer: Arc::new(informer.clone()),
            restore_check: Some(restore_check.run(informer.clone()).boxed()),
        });
        informer
    }

    /// Starts the informers that are not running yet, and returns at once. After a shutdown they count as stopped
    /// instead, so that nobody waits for them.
    pub fn start(&self) {
        if self.tasks.stopping().is_cancelled() {
            self.entries.lock().iter().for_each(|entry| entry.informer.stop_unless_started());
        }
        self.start_where(|_| true);
    }

    /// Starts one informer, and leaves those alone that someone else may still be setting up.
    pub(crate) fn start_only(&self, informer: &dyn AnyInformer) {
        self.start_where(|other| other.id() == informer.id());
    }

    fn start_where(&self, wanted: impl Fn(&dyn AnyInformer) -> bool) {
        let stop = self.tasks.stopping();
        if stop.is_cancelled() {
            return;
        }
        for entry in self.entries.lock().iter_mut().filter(|entry| wanted(&*entry.informer)) {
            let Some(restore_check) = entry.restore_check.take() else { continue };
            let run = entry.informer.run_until(stop.clone());
            self.tasks.spawn_graceful(format!("informer {}", entry.informer.name()), async {
                tokio::select! {
                    biased;
                    outcome = run => match outcome {
                        // The factory was dropped just as this task began, on another thread.
                        Err(InformerError::Stopped) => Ok(()),
                        outcome => outcome.map_err(Into::into),
                    },
                    never = restore_check => match never {},
                }
            });
        }
    }

    /// Waits until every informer that has been started is synced. False if one stopped first.
    pub async fn wait_for_cache_sync(&self) -> bool {
        let started: Vec<_> = self
            .entries
            .lock()
            .iter()
            .filter(|entry| entry.restore_check.is_none() || entry.informer.has_started())
            .map(|entry| entry.informer.clone())
            .collect();
        // All at once, or one that never syncs would hide another that has stopped.
        let waits = FuturesUnordered::from_iter(started.iter().map(|informer| informer.wait_for_sync()));
        waits.all(std::future::ready).await
    }

    /// Completes if an informer dies of a panic in a handler, transform or index function. Its cache is then frozen.
    pub async fn failed(&self) -> TaskFailure {
        self.tasks.failed().await
    }

    /// Stops all informers that have been started, and waits until they have stopped. Their caches stay readable.
    pub async fn shut_down(&self) {
        self.tasks.stop().await;
    }
}

impl Drop for InformerFactory {
    fn drop(&mut self) {
        for entry in self.entries.get_mut().iter().filter(|entry| entry.restore_check.is_none()) {
            entry.informer.stop_unless_started();
        }
    }
}

/// An informer, whatever the type of its objects.
pub(crate) trait AnyInformer: Any + Send + Sync {
    /// The same for clones of one informer, and for no other.
    fn id(&self) -> usize;
    fn name(&self) -> &str;
    fn run_until(&self, stop: CancellationToken) -> BoxFuture<'static, Result<(), InformerError>>;
    fn stop_unless_started(&self);
    fn has_started(&self) -> bool;
    fn has_synced(&self) -> bool;
    fn wait_for_sync(&self) -> BoxFuture<'_, bool>;
    fn make_current(&self, moment: Instant);
    fn wait_until_current(&self, moment: Instant) -> BoxFuture<'_, bool>;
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

    fn stop_unless_started(&self) {
        self.stop_unless_started();
    }

    fn has_started(&self) -> bool {
        self.0.phase() != Phase::Idle
    }

    fn has_synced(&self) -> bool {
        self.has_synced()
    }

    fn wait_for_sync(&self) -> BoxFuture<'_, bool> {
        self.wait_for_sync().boxed()
    }

    fn make_current(&self, moment: Instant) {
        self.make_current(moment);
    }

    fn wait_until_current(&self, moment: Instant) -> BoxFuture<'_, bool> {
        self.wait_until_current(moment).boxed()
    }
}

crate::runtime::opaque_debug!(InformerFactory);
