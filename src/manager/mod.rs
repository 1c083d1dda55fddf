//! Runs controllers as one process: shared caches, leader election, health, metrics and an orderly end.
//!
//! It does what kube-controller-manager's `main` does around its controllers. Things stop in this order:
//!
//! 1. Workers finish the syncs that they are in. The lease is still renewed meanwhile.
//! 2. The lease is released, so that a standby need not wait for it to expire.
//! 3. Informers stop.

mod election;
mod endpoints;
mod lease;

use std::{sync::Arc, time::Duration};

#[cfg(feature = "testing")]
pub(crate) use election::TASK as ELECTION_TASK;
pub use election::{InvalidElection, LeaderElection};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    net::TcpListener,
    time::{Instant, timeout},
};
use tracing::Instrument;

use crate::{
    TaskFailure,
    client::{Client, Fence},
    controllers::{Context, Host, SyncError},
    events::EventSink,
    informer::{InformerFactory, InformerOptions},
    support::{
        signal::Signal,
        tasks::Tasks,
        trace::{Ending, Stage},
    },
};

/// How long running syncs get to finish. Kubernetes kills a Pod 30 s after asking it to stop.
const SYNC_GRACE: Duration = Duration::from_secs(20);
/// How long events that are still queued get after that.
const EVENT_GRACE: Duration = Duration::from_secs(1);

type SetUp = Box<dyn FnOnce(Context) -> BoxFuture<'static, Result<(), SyncError>> + Send>;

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
    controllers: Vec<(String, bool, SetUp)>,
    election: Option<LeaderElection>,
    listener: Option<TcpListener>,
    debug: bool,
    fresh_first: bool,
    resync: Option<Duration>,
    informer_options: InformerOptions,
}

impl Manager {
    /// A manager with no controllers, no election and no HTTP endpoints.
    pub fn new(client: Client) -> Self {
        let (controllers, election, listener, resync, informer_options) = Default::default();
        Self { client, controllers, election, listener, debug: false, fresh_first: true, resync, informer_options }
    }

    /// Adds a controller that acts only while this process leads. `set_up` runs on a standby too, which keeps its
    /// caches warm, and ends in [`Context::run`]. If it fails, the manager stops.
    pub fn controller<F>(self, name: &str, set_up: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), SyncError>> + Send + 'static,
    {
        self.add(name, true, Box::new(|context| set_up(context).boxed()))
    }

    /// Adds a controller that acts in every process, outside the election, such as one that looks after its own node.
    pub fn unelected_controller<F>(self, name: &str, set_up: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), SyncError>> + Send + 'static,
    {
        self.add(name, false, Box::new(|context| set_up(context).boxed()))
    }

    fn add(mut self, name: &str, elected: bool, set_up: SetUp) -> Self {
        self.controllers.push((name.to_owned(), elected, set_up));
        self
    }

    /// Lets only one process at a time act. No lease is taken if every controller is unelected.
    pub fn leader_election(self, election: LeaderElection) -> Self {
        Self { election: Some(election), ..self }
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on `listener`, in plain HTTP and to anyone who can connect.
    pub fn serve(self, listener: TcpListener) -> Self {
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
        let (env, all) = (self.client.env().clone(), Tasks::new());
        let _crash = all.abort_on_drop();
        let [services, election, caches, controllers] = [(); 4].map(|()| all.child());
        let events = EventSink::new(&env);
        let contexts = self.start([&services, &election, &caches, &controllers], &events);

        let failure = tokio::select! {
            biased;
            failure = all.failed() => Some(failure),
            () = shutdown => None,
        };
        let ending = match &failure {
            Some(failure) if failure.task() == election::TASK => Ending::Deposed,
            Some(_) => Ending::Failed,
            None if env.probes().iter().any(|probe| probe.is_busy()) => Ending::Busy,
            None => Ending::AtRest,
        };
        env.trace(Stage::Stopped(ending), "", "", "");
        tracing::info!(because = failure.map(|failure| failure.to_string()), "stopping");

        if ending != Ending::Deposed && timeout(SYNC_GRACE, controllers.stop()).await.is_ok() {
            // The controllers' last events are writes too, and can only be sent while the lease is held.
            _ = timeout(EVENT_GRACE, events.idle()).await;
            election.stop().await;
        } else {
            // A write may still be on its way. Letting the lease run out gives it time to land before anyone else acts.
            controllers.abort().await;
            election.abort().await;
        }
        _ = timeout(EVENT_GRACE, async { tokio::join!(biased; caches.stop(), events.idle()) }).await;
        all.abort().await;
        drop(contexts);
        all.failure().map_or(Ok(()), Err)
    }

    /// The contexts must outlive the controllers, since they own the informers.
    fn start(self, [services, election, caches, controllers]: [&Tasks; 4], events: &EventSink) -> Vec<Context> {
        let sink = events.clone();
        services.spawn("event sink", async move { match sink.run().await {} });
        if let Some(listener) = self.listener {
            services.spawn(
                "HTTP server",
                endpoints::serve(listener, self.client.env().clone(), services.clone(), self.debug),
            );
        }

        let unelected = Host {
            client: self.client.clone(),
            factory: Arc::new(InformerFactory::within(caches.clone(), self.informer_options.clone())),
            informer_options: self.informer_options,
            tasks: controllers.clone(),
            events: events.clone(),
            leading_since: Arc::default(),
            fresh_first: self.fresh_first,
            resync: self.resync,
        };
        unelected.leading_since.set(Some(Instant::now()));
        let mut elected = unelected.clone();
        let tried = Arc::new(Signal::default());
        let config = self.election.filter(|_| self.controllers.iter().any(|&(_, elected, _)| elected));
        if self.client.env().is_replay() {
            elected.leading_since = Arc::default();
            election.spawn(
                election::TASK,
                election::replay(self.client.env().clone(), elected.leading_since.clone(), tried.clone()),
            );
        } else if let Some(config) = config {
            let fence = Fence::default();
            (elected.client, elected.leading_since) = (self.client.clone().fenced(fence.clone()), Arc::default());
            let outcome = election::Outcome { fence, since: elected.leading_since.clone(), tried: tried.clone() };
            election
                .spawn_graceful(election::TASK, config.run(&self.client, events, outcome, election.stopping().clone()));
        } else {
            tried.set(true);
        }

        let start = |(name, is_elected, set_up): (String, bool, SetUp)| {
            let host = if is_elected { &elected } else { &unelected };
            let context = Context::new(&name, Host { tasks: controllers.child(), ..host.clone() });
            let (its_context, tried) = (context.clone(), tried.clone());
            let run = async move {
                // If the first try wins the lease, the informers' first snapshots are a leader's, and need no second.
                tried.wait_until(|&tried| tried || !is_elected).await;
                set_up(its_context.clone()).await.map_err(|error| error.to_string())?;
                if its_context.is_starting() {
                    tracing::warn!(
                        "the set-up returned without calling `Context::run`, so this controller does nothing"
                    );
                }
                Ok(())
            };
            controllers.spawn(&name, run.instrument(tracing::error_span!("controller", controller = name)));
            context
        };
        self.controllers.into_iter().map(start).collect()
    }
}

/// Completes on SIGTERM, which is how Kubernetes asks a Pod to stop, or on Ctrl-C.
///
/// The signals are caught from this call on, so they no longer end the process by themselves.
///
/// # Panics
///
/// Outside a tokio runtime with I/O, or if the system refuses a signal handler.
pub fn termination() -> impl Future<Output = ()> + Send {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let [mut term, mut interrupt] =
            [SignalKind::terminate(), SignalKind::interrupt()].map(|kind| signal(kind).expect("cannot catch signals"));
        async move {
            tokio::select! {
                biased;
                _ = term.recv() => {}
                _ = interrupt.recv() => {}
            }
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().map(|caught| caught.expect("cannot catch signals"))
}

crate::support::opaque_debug!(Manager);
