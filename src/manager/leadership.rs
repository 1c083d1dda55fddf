//! Who decides whether this process may act.

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use tokio::time::Instant;

use crate::{
    client::{Client, Fence},
    election::{ELECTION_TASK, Elector, LeaderElection, LeaseLock, Role},
    events::EventSink,
    instruments::ElectionHealth,
    runtime::{signal::Signal, tasks::Tasks, turns::own_turn},
};

/// Decides when a manager's elected controllers may act.
pub trait Leadership: Send {
    /// Starts deciding, on `tasks` if it needs any. A task that fails there must be named [`ELECTION_TASK`].
    fn start(self: Box<Self>, client: &Client, events: &EventSink, tasks: &Tasks) -> Mandate;
}

/// What a controller acts under.
#[derive(Clone)]
pub struct Mandate {
    /// The client to write with.
    pub client: Client,
    pub role: Arc<Signal<Role>>,
}

/// No election: the process leads from the start.
pub struct AlwaysLeads;

impl Leadership for AlwaysLeads {
    fn start(self: Box<Self>, client: &Client, _: &EventSink, _: &Tasks) -> Mandate {
        Mandate { client: client.clone(), role: Arc::new(Signal::new(Role::Leader { since: Instant::now() })) }
    }
}

/// The process leads while it holds a Lease.
impl Leadership for LeaderElection {
    fn start(self: Box<Self>, client: &Client, events: &EventSink, tasks: &Tasks) -> Mandate {
        // The election is left out of a recording, so it must not use up the controllers' random numbers.
        let (mut config, mut env) = (*self, client.env().clone());
        env.random = env.random.fork();
        if config.identity.is_empty() {
            let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "kubeloop".into());
            config.identity = format!("{host}_{}", env.uuid());
        }
        // Renewals must not queue behind the controllers' requests, and one that hangs must leave time for another.
        let patience = (config.renew_deadline / 2).max(Duration::from_secs(1));
        let own_client = client.clone().with_env(env.clone()).with_qps(0.0, 0).with_timeout(patience).unrecorded();
        let lock = LeaseLock::new(&config, &own_client, events.recorder(&own_client, "kubeloop"), env.clock.clone());
        let health = Arc::new(ElectionHealth::new(&config.lease, env.metrics(), env.tracer.clone()));
        env.probes.add(&health);

        let fence = Fence::default();
        let mandate = Mandate { client: client.clone().fenced(fence.clone()), role: Arc::default() };
        let elector =
            Elector { config, lock, role: mandate.role.clone(), fence, random: env.random.clone(), observer: health };
        tasks.spawn_graceful(ELECTION_TASK, own_turn(elector.run(tasks.stopping().clone())).err_into());
        mandate
    }
}
