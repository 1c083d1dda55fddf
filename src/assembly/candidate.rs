//! What a process needs to contend for a Lease.

use std::{sync::Arc, time::Duration};

use crate::{
    Env, ObjectKey,
    client::{Client, Fence},
    election::{ElectionObserver, Elector, LeaderElection, LeaseLock, Role},
    events::{EventRecorder, EventSink},
    runtime::signal::Signal,
};

/// One process, with a name and a client of its own for elections.
pub struct Candidate {
    pub config: LeaderElection,
    client: Client,
    events: EventRecorder,
}

impl Candidate {
    pub fn new(mut config: LeaderElection, client: &Client, events: &EventSink) -> Self {
        // The election is left out of a recording, so it must not use up the controllers' random numbers.
        let mut env = client.env().clone();
        env.random = env.random.fork();
        if config.identity.is_empty() {
            let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "kubeloop".into());
            config.identity = format!("{host}_{}", env.uuid());
        }
        // Renewals must not queue behind the controllers' requests, and one that hangs must leave time for another.
        // An answer after the deadline would be worth nothing, so that counts as a failure too.
        let patience = (config.renew_deadline / 2).max(Duration::from_secs(1)).min(config.renew_deadline);
        let client = client.clone().with_env(env).with_qps(0.0, 0).with_timeout(patience).unrecorded();
        Self { config, events: events.recorder(&client, "kubeloop"), client }
    }

    pub fn env(&self) -> &Env {
        self.client.env()
    }

    /// A lock that holds `lease` in the name of `identity`.
    pub fn lock_as(&self, identity: &str, lease: ObjectKey) -> LeaseLock {
        let config = LeaderElection { lease, ..self.config.clone().identity(identity) };
        LeaseLock::new(&config, &self.client, self.events.clone(), self.env().clock.clone())
    }

    pub fn lock(&self, lease: ObjectKey) -> LeaseLock {
        self.lock_as(&self.config.identity, lease)
    }

    pub fn elector(
        &self,
        lock: LeaseLock,
        role: Arc<Signal<Role>>,
        fence: Fence,
        observer: Arc<dyn ElectionObserver>,
    ) -> Elector {
        let config = LeaderElection { lease: lock.key.clone(), ..self.config.clone() };
        Elector { config, lock, role, fence, random: self.env().random.clone(), observer }
    }
}
