//! What a controller sets itself up with, and the order in which it may start.

mod reporting;

use std::{
    any::Any,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    controller_health::{Awaited, ControllerHealth},
    leadership::Mandate,
    needs::{AllNeeds, Needs, is_among},
    workers::{KeepingInformers, RunWorkers},
};
use crate::{
    Env, Object,
    assembly::{AnyInformer, InformerFactory, InformerOptions, QueueBuilder},
    client::{Api, BuiltIn, Client, Veto},
    control_loop::{Controller, SyncError, Workers},
    election::Role,
    events::{EventRecorder, EventSink},
    informer::{Event, InformerError, Registration, SharedInformer},
    instruments::{Cause, Diagnosis, HotLoopCheck, Trigger, UndecodableGuard},
    runtime::tasks::{Tasks, unless_cancelled},
    shards::{ShardGate, WaitingRoom},
    workqueue::{Key, RateLimiter, RateLimitingQueue, WorkQueue},
};

/// What a manager provides to a controller.
#[derive(Clone)]
pub(super) struct Provisions {
    pub mandate: Mandate,
    pub factory: Arc<InformerFactory>,
    pub informer_options: InformerOptions,
    pub tasks: Tasks,
    /// Is cancelled when the manager stops all its controllers.
    pub shutdown: CancellationToken,
    pub events: EventSink,
    pub run_workers: Arc<dyn RunWorkers>,
    pub fresh_first: bool,
    /// Overrides every controller's resync period.
    pub resync: Option<Duration>,
}

/// A controller's access to the cluster, the shared informers and the manager. Cheap to clone.
///
/// Ask it for informers and a queue, connect them with [`enqueue`](Self::enqueue), then [`run`](Self::run).
/// Nothing needs to watch for shutdown: the manager drops the set-up future, and lets running syncs finish.
#[derive(Clone)]
pub struct Context {
    provided: Provisions,
    resync: Duration,
    health: Arc<ControllerHealth>,
    needs: Arc<Mutex<Needs>>,
    all_needs: Arc<AllNeeds>,
    /// The queues that it or its scopes have run. One that its owner shut down before its first run is still worked off.
    queues_run: Arc<Mutex<Vec<Weak<dyn Any + Send + Sync>>>>,
    /// Whether another process may have led, and written, since this controller was set up.
    pub(super) began_as_standby: bool,
    /// The informers of its scopes, and its own if it is one. They stop after the syncs that read them.
    ending_with_it: Arc<Mutex<Vec<Weak<InformerFactory>>>>,
}

impl Context {
    /// The resync period of a controller that does not choose one.
    pub const DEFAULT_RESYNC: Duration = Duration::from_secs(300);

    pub(super) fn new(name: &str, provided: Provisions) -> Self {
        let health = Arc::new(ControllerHealth::new(name));
        provided.mandate.client.env().probes.add(&health);
        let all_needs = Arc::new(AllNeeds::default());
        Self {
            provided,
            resync: Self::DEFAULT_RESYNC,
            health,
            needs: all_needs.add(Needs::default()),
            all_needs,
            began_as_standby: false,
            queues_run: Arc::default(),
            ending_with_it: Arc::default(),
        }
    }

    /// Sets how often later calls of [`enqueue`](Self::enqueue) queue every object again. That is what brings a
    /// dropped key back, so choose zero, for never, only if something else does.
    pub fn with_resync(self, period: Duration) -> Self {
        Self { resync: period, ..self }
    }

    /// That period, unless the manager overrides it.
    pub fn resync(&self) -> Duration {
        self.provided.resync.unwrap_or(self.resync)
    }

    /// The client to write with. Under leader election, it refuses writes unless this process surely leads.
    pub fn client(&self) -> &Client {
        &self.provided.mandate.client
    }

    /// Shorthand for the client's [`api`](Client::api).
    pub fn api<K: Object + BuiltIn>(&self) -> Api<K> {
        self.client().api()
    }

    /// The wall clock and jitter. Take timestamps from here, so that a replay or a simulation controls them.
    pub fn env(&self) -> &Env {
        self.client().env()
    }

    /// A recorder for Kubernetes Events from `component`.
    pub fn events(&self, component: &str) -> EventRecorder {
        self.provided.events.recorder(self.client(), component)
    }

    /// The informer for what `api` covers, shared with other controllers. The workers will wait for it.
    /// It lists and watches with the client of whoever asked first, and so with that one's timeout and other settings.
    ///
    /// [`ready`](Self::ready) and [`run`](Self::run) start it. So if you ask for one later, as in a sync, await `ready` again
    /// before you read it. Until then it is empty, and every object looks absent. If it may never sync, as for a kind that
    /// an object names, ask a [`scope`](Self::scope) for it: each later `ready` here would wait for it too.
    pub fn informer<K: Object>(&self, api: &Api<K>) -> SharedInformer<K> {
        self.needed_informer(api, self.informer_options(), |_| true)
    }

    /// Like [`informer`](Self::informer), with the options that `configure` makes of the manager's.
    /// If there is one with other options, this is a second one, with a cache and a watch of its own.
    ///
    /// The period of [`enqueue`](Self::enqueue) is not among those options. Set it with [`with_resync`](Self::with_resync).
    pub fn configured_informer<K: Object>(
        &self,
        api: &Api<K>,
        configure: impl FnOnce(InformerOptions) -> InformerOptions,
    ) -> SharedInformer<K> {
        let usual = self.informer_options();
        let wanted = configure(usual.clone());
        // The period that came from this context is its handlers' own, and need not be the informer's.
        let any_period_will_do = wanted.resync == usual.resync;
        self.needed_informer(api, wanted.clone(), |existing| {
            *existing == wanted || (any_period_will_do && existing.clone().resync(wanted.resync) == wanted)
        })
    }

    fn informer_options(&self) -> InformerOptions {
        // An informer whose own period is zero could never resync for a handler that comes later.
        let may_be_wanted = self.resync().is_zero() && self.provided.resync.is_none();
        let period = if may_be_wanted { Self::DEFAULT_RESYNC } else { self.resync() };
        self.provided.informer_options.clone().resync(period)
    }

    fn needed_informer<K: Object>(
        &self,
        api: &Api<K>,
        options: InformerOptions,
        will_do: impl Fn(&InformerOptions) -> bool,
    ) -> SharedInformer<K> {
        let period = options.resync;
        let informer = self.provided.factory.find_or_add(api, options, will_do);
        // Another controller may have started it, with a longer period than this one needs.
        informer.allow_resync_every(period);
        let mut needs = self.needs.lock();
        if !is_among(&needs.informers, &informer) {
            needs.informers.push(Arc::new(informer.clone()));
        }
        informer
    }

    /// A queue that reports metrics under `name`, which must be unique in the process.
    pub fn queue<Q: Key + fmt::Display>(&self, name: &str, limiter: impl RateLimiter<Q>) -> RateLimitingQueue<Q> {
        QueueBuilder::new().named(name, self.env()).fresh_first(self.provided.fresh_first).rate_limiting(limiter)
    }

    /// Adds a handler to `informer` that adds to `queue` whichever keys `keys_for` gives for an event.
    ///
    /// Keys from the initial list and from resyncs go in as background work. The workers will wait for `informer`,
    /// unless it is of a [`scope`](Self::scope) that is stopped first. If that scope is only dropped before the informer
    /// has synced, they wait for ever. So where that can happen, as in a sync, call this on the scope.
    pub fn enqueue<K: Object, Q: Key, Keys: IntoIterator<Item = Q>>(
        &self,
        informer: &SharedInformer<K>,
        queue: &WorkQueue<Q>,
        mut keys_for: impl FnMut(&Event<K>) -> Keys + Send + 'static,
    ) -> Result<(), InformerError> {
        let (queue, tracer, source) = (queue.clone(), self.env().tracer.clone(), informer.name().to_owned());
        informer.allow_resync_every(self.resync());
        let handler = informer.handler().resync(self.resync()).on_event(move |event| {
            for key in keys_for(&event) {
                let cause = Cause::of_event(&event, Cause::is_wanted(&tracer).then_some(&source));
                queue.add_with_hint(key, &cause);
            }
        })?;
        let mut needs = self.needs.lock();
        needs.handlers.push(handler);
        needs.resync_periods.insert(self.resync());
        if !needs.has(informer) {
            needs.borrowed.push(Arc::new(informer.clone()));
        }
        Ok(())
    }

    /// Adds `key` to `queue` now, and again after each [`resync`](Self::resync) period. For a key that needs a sync
    /// even when there is no object whose events or resyncs could queue it.
    pub fn enqueue_periodically<Q: Key>(&self, queue: &WorkQueue<Q>, key: Q) {
        let text = Some("the first of its periodic syncs".into());
        queue.add_with_hint(key.clone(), &Cause { text, ..Trigger::Initial.into() });
        let (queue, period) = (queue.clone(), self.resync());
        self.needs.lock().resync_periods.insert(period);
        if !period.is_zero() {
            self.spawn_keeping((), async move {
                while !queue.is_shutting_down() {
                    tokio::time::sleep(period).await;
                    queue.add_background(key.clone());
                }
                Ok(())
            });
        }
    }

    /// Starts the informers, and waits until this controller may act: it leads, if there is an election, and its
    /// caches hold everything that was written until then. [`run`](Self::run) does this first.
    ///
    /// An informer that you run yourself, and [enqueue](Self::enqueue) from, is listed again only if this process has
    /// been a standby. Otherwise it holds what the server's cache had.
    ///
    /// Handlers may still be catching up with that list. So keep what a sync relies on in an
    /// [index](crate::informer::Index), and not in a table that a handler fills.
    ///
    /// It also returns if this context is [stopped](Self::stop) meanwhile, and does not wait for the informers of a scope
    /// that is. A cache may then be empty, so ask [`has_synced`](SharedInformer::has_synced). A sync need not ask if its
    /// own workers are stopped too: it ends here.
    pub async fn ready(&self) {
        let awaited = self.needs.lock().all_informers();
        let outcome = unless_cancelled(self.provided.tasks.stopping(), self.wait_for_caches_and_leadership()).await;
        if outcome.is_some() || !Veto::is_final_here() {
            return;
        }
        // Running syncs may finish, but one must not do that on an empty cache.
        if self.provided.shutdown.is_cancelled() {
            self.wait_for_caches_and_leadership().await;
        } else if Veto::is_a_last_sync() && awaited.iter().any(|informer| !informer.has_synced()) {
            Veto::raise(|| Veto::for_good("its scope was stopped before its caches were full"));
            std::future::pending::<()>().await;
        }
    }

    async fn wait_for_caches_and_leadership(&self) {
        let Needs { informers, borrowed, handlers, .. } = self.needs.lock().clone();
        for informer in &informers {
            // Asking before it starts makes its first snapshot count. A standby's will have to be taken again.
            if let Role::Leader { since } = self.provided.mandate.role.get() {
                informer.make_current(self.all_needs.new_enough(since));
            }
            self.provided.factory.start_only(&**informer);
        }
        let unsynced = borrowed.iter().filter(|informer| !informer.has_synced());
        let awaited = Vec::from_iter(unsynced.map(|informer| Arc::new(Awaited(informer.clone()))));
        awaited.iter().for_each(|probe| self.env().probes.add(probe));
        for informer in informers.iter().chain(&borrowed) {
            if !informer.wait_for_sync().await && self.needs.lock().has(&**informer) {
                return self.wait_without(&**informer).await;
            }
        }
        // Whatever the controller itself has said stays.
        if self.is_starting() {
            self.set_readiness(Ok(()));
        }

        let leading_since = |role: &Role| if let Role::Leader { since } = *role { Some(since) } else { None };
        let since = self.provided.mandate.role.wait_for(leading_since).await;
        let since = self.all_needs.new_enough(since);
        let borrowed = if self.began_as_standby { &borrowed[..] } else { &[] };
        for informer in informers.iter().chain(borrowed) {
            informer.make_current(since);
        }
        for informer in &informers {
            if !informer.wait_until_current(since).await {
                return self.wait_without(&**informer).await;
            }
        }
        // One of these may have been meant for a while only, and have stopped.
        for informer in borrowed {
            informer.wait_until_current(since).await;
        }
        for handler in &handlers {
            handler.wait_for_sync().await;
        }
    }

    /// The workers must not start on a cache that will never be right.
    async fn wait_without(&self, stopped: &dyn AnyInformer) {
        // It counts only while we wait. The controller may go on without this scope.
        let why = Arc::from(format!("the informer {} has stopped", stopped.name()));
        self.health.note_obstacle(&why);
        std::future::pending::<()>().await;
    }

    /// Waits until [`ready`](Self::ready), then processes `queue` with this many workers (at least one) until the
    /// manager stops or the queue is shut down. If the future is dropped, the workers finish their syncs and stop.
    /// The queue ends with them, so another `run` needs a new one.
    pub async fn run<C: Controller>(
        &self,
        controller: C,
        queue: RateLimitingQueue<C::Key>,
        workers: usize,
    ) -> Result<(), SyncError> {
        self.run_sharded_by(ToString::to_string, controller, queue, workers).await
    }

    /// Like [`run`](Self::run), but keys for which `hashed_part` gives the same text are always in the same shard. For
    /// example, give the namespace to keep its objects together.
    ///
    /// That text must depend on the key alone, and be the same in every version of the program that may run beside
    /// this one. It only matters to a [sharded controller](super::Manager::sharded_controller).
    pub async fn run_sharded_by<C: Controller>(
        &self,
        hashed_part: fn(&C::Key) -> String,
        controller: C,
        queue: RateLimitingQueue<C::Key>,
        workers: usize,
    ) -> Result<(), SyncError> {
        let tasks = self.provided.tasks.child();
        let name = if queue.name().is_empty() { self.health.name.clone() } else { queue.name().to_owned() };
        let is_first_run = self.note_first_run(&queue);
        let has_ended = queue.is_shutting_down() && !tasks.stopping().is_cancelled();
        if has_ended && !is_first_run {
            return Err(SyncError::fatal(format!("the queue {name} has ended with an earlier `run`; make a new one")));
        }
        if has_ended && self.is_sharded() {
            return Err(SyncError::fatal(format!(
                "the queue {name} is shut down, so its keys cannot wait for their shards"
            )));
        }
        let _stop_workers = tasks.stopping().clone().drop_guard();
        let _stop_queue = ShutDownOnDrop(WorkQueue::clone(&queue));
        self.ready().await;
        if tasks.stopping().is_cancelled() {
            return Ok(());
        }
        if let Some(veto) = Veto::current() {
            tracing::warn!(because = veto.reason, "what this controller's set-up has worked out may be wrong");
        }

        let requeues = self.provided.tasks.child();
        let _stop_requeues = requeues.stopping().clone().drop_guard();
        let room = self.provided.mandate.holdings.clone().map(|holdings| {
            let needs = (self.all_needs.clone(), self.needs.clone());
            let refresh = move |tenure| {
                let (all, own) = needs.clone();
                async move { all.refresh(&own, tenure).await }.boxed()
            };
            let resync = self.needs.lock().longest_resync(self.resync());
            WaitingRoom::open(holdings, WorkQueue::clone(&queue), refresh, resync, &requeues)
        });
        let controller = UndecodableGuard::around(controller, queue.clone(), requeues);
        let (metrics, tracer) = (self.env().metrics(), &self.env().tracer);
        let controller = HotLoopCheck::around(controller, &name, WorkQueue::clone(&queue), metrics, tracer.clone());
        let diagnosis = Arc::new(Diagnosis::new(&name, metrics, tracer.clone()));
        self.env().probes.add(&diagnosis);
        let controller = ShardGate { controller, hashed_part, room, diagnosis: diagnosis.clone() };
        let controller = KeepingInformers { controller, _factory: self.provided.factory.clone() };
        let worker = Arc::new(Workers { controller, queue, tasks: tasks.clone(), observer: diagnosis });
        self.provided.run_workers.run(&name, worker, workers.max(1), &tasks).await;
        Ok(())
    }

    /// False if it has been run before.
    fn note_first_run<K: Key>(&self, queue: &WorkQueue<K>) -> bool {
        let (this, mut run): (Weak<dyn Any + Send + Sync>, _) = (Arc::downgrade(&queue.0) as _, self.queues_run.lock());
        run.retain(|other| other.strong_count() > 0);
        let is_first = !run.iter().any(|other| other.ptr_eq(&this));
        run.extend(is_first.then_some(this));
        is_first
    }

    /// Whether other replicas may be working on other keys of this controller at the same time.
    pub fn is_sharded(&self) -> bool {
        self.provided.mandate.holdings.is_some()
    }

    /// Runs `task` beside the controller until it is stopped. An error or a panic in it stops the manager.
    ///
    /// In a sync that an [undecodable](crate::informer::Lister::undecodable) object has misled, the task is dropped, as
    /// are checks, routes and periodic keys. That sync runs again, so note a task as started from within the task.
    /// A task that a misled set-up or task starts does run, and may write, so hand it nothing that you have worked out
    /// without asking [`undecodable`](crate::informer::Lister::undecodable).
    pub fn spawn(&self, task: impl Future<Output = Result<(), SyncError>> + Send + 'static) {
        // The informers of a scope end with the last holder of their factory, and this task may read them.
        self.spawn_keeping(self.provided.factory.clone(), task);
    }

    fn spawn_keeping(
        &self,
        kept: impl Send + 'static,
        task: impl Future<Output = Result<(), SyncError>> + Send + 'static,
    ) {
        if let Some(Veto { reason, .. }) = Veto::current() {
            // This sync ends when it next has to wait, and runs again when its cache knows better.
            if Veto::is_final_here() {
                return tracing::warn!(because = reason, "not starting a task of a sync that was stopped");
            }
            tracing::warn!(
                because = reason,
                "what this new task is given may be wrong, and its writes are not stopped"
            );
        }
        self.provided.tasks.spawn(&self.health.name, async {
            let _kept = kept;
            Veto::scope(task).await.map_err(SyncError::into_cause)
        });
    }

    /// A context for work that ends before the controller does. Its informers are its own, and end with its
    /// [`stop`](Self::stop), or once it is dropped and its workers and tasks have ended. So keep it while you read them.
    /// Only `stop` takes its handlers off the informers of others.
    ///
    /// It does not start the informers of this context. To use one of those in it, first await [`ready`](Self::ready) here.
    pub fn scope(&self) -> Self {
        let (tasks, factory) = (self.provided.tasks.child(), Arc::new(self.provided.factory.child()));
        let mut ending_with_this = self.ending_with_it.lock();
        ending_with_this.retain(|factory| factory.strong_count() > 0);
        ending_with_this.push(Arc::downgrade(&factory));
        Self {
            needs: self.all_needs.add_scope(&self.needs),
            ending_with_it: Arc::new(Mutex::new(vec![Arc::downgrade(&factory)])),
            provided: Provisions { factory, tasks, ..self.provided.clone() },
            ..self.clone()
        }
    }

    /// Stops the workers and tasks of this context, and waits for running syncs. So never call it from one of those.
    pub async fn stop(&self) {
        // The tasks may be the last holders of the scopes within this one.
        let within = self.all_needs.within(&self.needs);
        // So their informers may end at once. This comes again below, for the scopes that the last syncs make.
        self.all_needs.give_up_on(&self.needs);
        self.provided.tasks.stop().await;
        for needs in &within {
            needs.lock().handlers.iter().for_each(Registration::remove);
        }
        let ending = self.all_needs.give_up_on(&self.needs);
        let factories = Vec::from_iter(self.ending_with_it.lock().iter().filter_map(Weak::upgrade));
        for factory in factories {
            factory.shut_down().await;
        }
        for informer in ending {
            informer.stop_unless_started();
        }
    }
}

struct ShutDownOnDrop<K: Key>(WorkQueue<K>);

impl<K: Key> Drop for ShutDownOnDrop<K> {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

crate::runtime::opaque_debug!(Context);
