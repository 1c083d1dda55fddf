//! Runs controllers as one process: shared caches, leader election, health, metrics and an orderly end.
//!
//! It does what kube-controller-manager's `main` does around its controllers. Things stop in this order:
//!
//! 1. Workers finish the syncs that they are in. The lease is still renewed meanwhile.
//! 2. The lease is released, so that a standby need not wait for it to expire.
//! 3. Informers stop.

mod additions;
pub(crate) mod context;
mod controller_health;
mod endpoints;
mod leadership;
mod needs;
mod termination;
mod workers;

use std::{num::NonZeroU8, sync::Arc, time::Duration};

use context::{Context, Provisions};
use futures_util::{FutureExt, future::BoxFuture};
use leadership::ShardedElection;
pub(crate) use leadership::{AlwaysLeads, Duty, Leadership, Mandate, Mandates};
pub use termination::termination;
use tokio::{net::TcpListener, time::timeout};
use tracing::Instrument;
use workers::TurnForEachSync;
pub(crate) use workers::{AnyKey, AnyWorker, RunWorkers, TaskForEachWorker};

pub use crate::election::{InvalidElection, LeaderElection};
use crate::{
    TaskFailure,
    assembly::{InformerFactory, InformerOptions},
    client::{Client, Veto},
    control_loop::SyncError,
    election::{ELECTION_TASK, Role},
    events::EventSink,
    instruments::NoteWrites,
    runtime::{
        tasks::{TaskError, Tasks},
        turns::{OnAlarm, Turns, own_turn},
    },
    telemetry::trace::{Ending, Stage},
};

/// How long running syncs get to finish. Kubernetes kills a Pod 30 s after asking it to stop.
const SYNC_GRACE: Duration = Duration::from_secs(20);
/// How long events that are still queued get after that.
const EVENT_GRACE: Duration = Duration::from_secs(1);

type SetUp = Box<dyn FnOnce(Context) -> BoxFuture<'static, Result<(), SyncError>> + Send>;

/// A controller that has been added, and not yet started.
struct Planned {
    name: String,
    duty: Duty,
    set_up: SetUp,
}

/// The manager's tasks, in the groups that stop together.
struct TaskGroups {
    controllers: Tasks,
    election: Tasks,
    caches: Tasks,
    /// The event sink and the HTTP server.
    services: Tasks,
}

/// A set of controllers, and how to run them.
///
/// ```no_run
/// use kubeloop::{client::Client, controllers::nodelink, manager::{LeaderElection, Manager}};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// Manager::new(Client::infer()?)
///     .leader_election(LeaderElection::new("kube-system", "my-controllers"))
///     .controller(nodelink::NAME, |context| nodelink::run(context, nodelink::Config::default()))
///     .run(kubeloop::manager::termination())
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    client: Client,
    controllers: Vec<Planned>,
    pub(crate) leadership: Box<dyn Leadership>,
    pub(crate) run_workers: Arc<dyn RunWorkers>,
    /// `None` leaves the tasks to tokio.
    pub(crate) turns: Option<Turns>,
    listener: Option<TcpListener>,
    debug: bool,
    fresh_first: bool,
    resync: Option<Duration>,
    informer_options: InformerOptions,
}

impl Manager {
    /// A manager with no controllers, no election and no HTTP endpoints.
    pub fn new(client: Client) -> Self {
        let tracer = client.env().tracer.clone();
        let turns = tracer
            .wants(Stage::Alarm)
            .then(|| Turns::new(OnAlarm::Report(Arc::new(move |task| tracer.step(Stage::Alarm, task, "", "")))));
        Self {
            client,
            controllers: Vec::new(),
            leadership: Box::new(AlwaysLeads),
            run_workers: if turns.is_some() { Arc::new(TurnForEachSync) } else { Arc::new(TaskForEachWorker) },
            turns,
            listener: None,
            debug: false,
            fresh_first: true,
            resync: None,
            informer_options: InformerOptions::default(),
        }
    }

    /// Adds a controller that acts only while this process leads. `set_up` runs on a standby too, which keeps its
    /// caches warm, and ends in [`Context::run`]. If it fails, the manager stops.
    pub fn controller<F>(self, name: &str, set_up: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), SyncError>> + Send + 'static,
    {
        self.add(name, Duty::InTheLeader, Box::new(|context| set_up(context).boxed()))
    }

    /// Adds a controller that acts in every process, outside the election, such as one that looks after its own node.
    pub fn unelected_controller<F>(self, name: &str, set_up: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), SyncError>> + Send + 'static,
    {
        self.add(name, Duty::Everywhere, Box::new(|context| set_up(context).boxed()))
    }

    /// Adds a controller whose keys may be split between replicas, by [`sharded_election`](Self::sharded_election).
    /// Without that, it is like any other [`controller`](Self::controller).
    ///
    /// Its syncs of two keys may then run in two processes, so they must share no state that matters. And it may write
    /// only in the task of a sync: not in its set-up, and not in a task that it spawns.
    pub fn sharded_controller<F>(self, name: &str, set_up: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), SyncError>> + Send + 'static,
    {
        self.add(name, Duty::ByShard, Box::new(|context| set_up(context).boxed()))
    }

    fn add(mut self, name: &str, duty: Duty, set_up: SetUp) -> Self {
        self.controllers.push(Planned { name: name.to_owned(), duty, set_up });
        self
    }

    #[cfg(any(feature = "app", feature = "testing"))]
    pub(crate) fn controllers(&self) -> Vec<(String, Duty)> {
        self.controllers.iter().map(|controller| (controller.name.clone(), controller.duty)).collect()
    }

    #[cfg(feature = "app")]
    pub(crate) fn has_an_election(&self) -> bool {
        self.leadership.is_an_election()
    }

    /// Lets only one process at a time act. No lease is taken if every controller is unelected.
    pub fn leader_election(self, election: LeaderElection) -> Self {
        Self { leadership: Box::new(election), ..self }
    }

    /// Like [`leader_election`](Self::leader_election), but the keys of each
    /// [sharded controller](Self::sharded_controller) are split into this many `shards`, which the replicas share.
    /// The other controllers still act in one replica.
    ///
    /// It uses more Leases, whose names start with that of the election's, and needs `list` on Leases.
    pub fn sharded_election(self, election: LeaderElection, shards: NonZeroU8) -> Self {
        Self { leadership: Box::new(ShardedElection { election, count: shards }), ..self }
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on `listener`, in plain HTTP and to anyone who can connect.
    /// There is one listener, so a second call closes the first, with a warning.
    pub fn serve(self, listener: TcpListener) -> Self {
        if let Some(Ok(address)) = self.listener.as_ref().map(TcpListener::local_addr) {
            tracing::warn!(%address, "nothing is served on this address, since the manager was given another");
        }
        Self { listener: Some(listener), ..self }
    }

    /// Also serves `/debug`, which shows the names of objects and the text of errors.
    pub fn debug(self, debug: bool) -> Self {
        Self { debug, ..self }
    }

    /// Whether live changes overtake start-up and resync work; on by default.
    /// See [`QueueBuilder::fresh_first`](crate::workqueue::QueueBuilder::fresh_first).
    pub fn fresh_first(self, fresh_first: bool) -> Self {
        Self { fresh_first, ..self }
    }

    /// Overrides every controller's resync period. Zero turns resyncs off, which lets a test see exact retry delays.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Some(period), ..self }
    }

    /// The options of all informers, apart from their resync period.
    pub fn informer_options(self, informer_options: InformerOptions) -> Self {
        Self { informer_options, ..self }
    }

    /// Runs until `shutdown` completes or something fails for good: a task dies, a sync is fatal, or the lease is lost.
    /// The process should then exit. Dropping the future is a crash: everything stops at once, and the lease stays.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), TaskFailure> {
        match self.turns.clone() {
            Some(turns) => turns.host(self.run_to_the_end(shutdown)).await,
            None => self.run_to_the_end(shutdown).await,
        }
    }

    async fn run_to_the_end(self, shutdown: impl Future<Output = ()>) -> Result<(), TaskFailure> {
        let env = self.client.env().clone();
        let all = Tasks::new();
        let _crash = all.abort_on_drop();
        let groups =
            TaskGroups { controllers: all.child(), election: all.child(), caches: all.child(), services: all.child() };
        // An Event of the election must not hold up those of the controllers, or a replay would differ.
        let (events, election_events) = (EventSink::new(&env), EventSink::new(&env));
        let note_writes = Arc::new(NoteWrites);
        self.client.listen_for_writes_to_all_clusters(&note_writes);
        let contexts = self.start(&groups, &events, &election_events);
        let TaskGroups { controllers, election, caches, .. } = groups;

        let failure = tokio::select! {
            biased;
            failure = all.failed() => Some(failure),
            () = shutdown => None,
        };
        let ending = match &failure {
            Some(failure) if failure.task() == ELECTION_TASK => Ending::Deposed,
            Some(_) => Ending::Failed,
            None if env.probes.is_any_busy() => Ending::Busy,
            None => Ending::AtRest,
        };
        env.tracer.step(Stage::Stopped(ending), "", "", "");
        tracing::info!(because = failure.map(|failure| failure.to_string()), "stopping");

        let syncs_have_ended = tokio::select! {
            biased;
            () = all.failure_of(ELECTION_TASK) => false,
            stopped = timeout(SYNC_GRACE, controllers.stop()) => stopped.is_ok(),
        };
        if syncs_have_ended {
            // The controllers' last events are writes too, and can only be sent while the lease is held.
            _ = timeout(EVENT_GRACE, events.idle()).await;
            election.stop().await;
        } else {
            // A write may still be on its way. Letting the lease run out gives it time to land before anyone else acts.
            controllers.abort().await;
            election.abort().await;
        }
        _ = timeout(EVENT_GRACE, async { tokio::join!(biased; caches.stop(), events.idle(), election_events.idle()) })
            .await;
        all.abort().await;
        drop(contexts);
        all.failure().map_or(Ok(()), Err)
    }

    /// The contexts must outlive the controllers, since they own the informers.
    fn start(self, groups: &TaskGroups, events: &EventSink, election_events: &EventSink) -> Vec<Context> {
        let (sink, election_sink) = (events.clone(), election_events.clone());
        groups.services.spawn("event sink", async move { match sink.run().await {} });
        groups.services.spawn("election's event sink", async move { match own_turn(election_sink.run()).await {} });

        let duties = Vec::from_iter(self.controllers.iter().map(|controller| controller.duty));
        let needs_no_lease = duties.iter().all(|duty| *duty == Duty::Everywhere);
        let leadership = if needs_no_lease { Box::new(AlwaysLeads) } else { self.leadership };
        let unelected = Mandate::unlimited(&self.client);
        let Mandates { elected, sharded } = leadership.start(&duties, &self.client, election_events, &groups.election);
        let factory = Arc::new(InformerFactory::within(
            groups.caches.clone(),
            self.informer_options.clone(),
            Some(events.clone()),
        ));

        let mut contexts = Vec::new();
        for Planned { name, duty, set_up } in self.controllers {
            let mandate = match duty {
                Duty::Everywhere => &unelected,
                Duty::InTheLeader => &elected,
                Duty::ByShard => sharded.as_ref().unwrap_or(&elected),
            };
            let provided = Provisions {
                mandate: mandate.clone(),
                factory: factory.clone(),
                informer_options: self.informer_options.clone(),
                tasks: groups.controllers.child(),
                shutdown: groups.controllers.stopping().clone(),
                events: events.clone(),
                run_workers: self.run_workers.clone(),
                fresh_first: self.fresh_first,
                resync: self.resync,
            };
            let context = Context::new(&name, provided);
            let run = run_controller(set_up, context.clone(), mandate.clone());
            groups.controllers.spawn(&name, run.instrument(tracing::error_span!("controller", controller = name)));
            contexts.push(context);
        }
        // This comes last: before their checks exist, another thread could answer that all is ready.
        if let Some(listener) = self.listener {
            let serve = endpoints::serve(listener, self.client.env().clone(), groups.services.clone(), self.debug);
            groups.services.spawn("HTTP server", own_turn(serve));
        }
        contexts
    }
}

async fn run_controller(set_up: SetUp, mut context: Context, mandate: Mandate) -> Result<(), TaskError> {
    // If the first attempt wins the lease, the informers' first snapshots are a leader's, and need no second.
    mandate.role.wait_until(|role| *role != Role::Undecided).await;
    context.began_as_standby = mandate.role.get() == Role::Standby;
    Veto::scope(async { set_up(context.clone()).await }).await.map_err(SyncError::into_cause)?;
    if context.is_starting() {
        tracing::warn!(
            "the set-up has returned, and no workers run; this controller does nothing until `Context::run`"
        );
    }
    Ok(())
}

crate::runtime::opaque_debug!(Manager);
