//! Who decides whether this process may act.

use std::{num::NonZeroU8, sync::Arc};

use futures_util::TryFutureExt;
use tokio::time::Instant;

use crate::{
    assembly::Candidate,
    client::{Client, Fence},
    election::{ELECTION_TASK, LeaderElection, Role},
    events::EventSink,
    instruments::ElectionHealth,
    runtime::{signal::Signal, tasks::Tasks, turns::own_turn},
    shards::{Holdings, Member},
};

/// Decides when a manager's elected and sharded controllers may act.
pub trait Leadership: Send {
    /// Starts deciding, on `tasks` if it needs any. A task that fails there must be named [`ELECTION_TASK`].
    fn start(self: Box<Self>, duties: &[Duty], client: &Client, events: &EventSink, tasks: &Tasks) -> Mandates;

    #[cfg(feature = "app")]
    fn is_an_election(&self) -> bool {
        true
    }
}

/// In which processes a controller acts.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Everywhere,
    InTheLeader,
    ByShard,
}

/// What a controller acts under.
#[derive(Clone)]
pub struct Mandate {
    /// The client to write with.
    pub client: Client,
    pub role: Arc<Signal<Role>>,
    /// Set if it may act only on the keys of some shards.
    pub holdings: Option<Arc<Holdings>>,
}

pub struct Mandates {
    pub elected: Mandate,
    /// `None` without shards. A sharded controller is then an elected one.
    pub sharded: Option<Mandate>,
}

impl Mandate {
    pub fn unlimited(client: &Client) -> Self {
        let role = Arc::new(Signal::new(Role::Leader { since: Instant::now() }));
        Self { client: client.clone(), role, holdings: None }
    }

    pub fn by_shard(client: &Client, holdings: Arc<Holdings>) -> Self {
        Self { holdings: Some(holdings), ..Self::unlimited(&client.clone().fenced_by_sync()) }
    }

    fn behind(fence: &Fence, client: &Client) -> Self {
        Self { client: client.clone().fenced(fence.clone()), role: Arc::default(), holdings: None }
    }
}

/// No election: the process leads from the start.
pub struct AlwaysLeads;

impl Leadership for AlwaysLeads {
    fn start(self: Box<Self>, _: &[Duty], client: &Client, _: &EventSink, _: &Tasks) -> Mandates {
        Mandates { elected: Mandate::unlimited(client), sharded: None }
    }

    #[cfg(feature = "app")]
    fn is_an_election(&self) -> bool {
        false
    }
}

/// The process leads while it holds a Lease.
impl Leadership for LeaderElection {
    fn start(self: Box<Self>, _: &[Duty], client: &Client, events: &EventSink, tasks: &Tasks) -> Mandates {
        let (candidate, env, fence) = (Candidate::new(*self, client, events), client.env(), Fence::default());
        let lease = &candidate.config.lease;
        let health = Arc::new(ElectionHealth::new(lease, env.metrics(), env.tracer.clone()));
        env.probes.add(&health);

        let elected = Mandate::behind(&fence, client);
        let elector = candidate.elector(candidate.lock(lease.clone()), elected.role.clone(), fence, health);
        tasks.spawn_graceful(ELECTION_TASK, own_turn(elector.run(tasks.stopping().clone())).err_into());
        Mandates { elected, sharded: None }
    }
}

/// The process shares the keys of its sharded controllers with other replicas.
pub struct ShardedElection {
    pub election: LeaderElection,
    pub count: NonZeroU8,
}

impl Leadership for ShardedElection {
    fn start(self: Box<Self>, duties: &[Duty], client: &Client, events: &EventSink, tasks: &Tasks) -> Mandates {
        if !duties.contains(&Duty::ByShard) {
            return Box::new(self.election).start(duties, client, events, tasks);
        }
        let (holdings, fence) = (Holdings::new(self.count, client.env().tracer.clone()), Fence::default());
        let elected = Mandate::behind(&fence, client);
        let mut member = Member::new(Candidate::new(self.election, client, events), holdings.clone());
        if duties.contains(&Duty::InTheLeader) {
            member = member.also_for_leader(elected.role.clone(), fence);
        }
        member.start(tasks);
        Mandates { elected, sharded: Some(Mandate::by_shard(client, holdings)) }
    }
}
