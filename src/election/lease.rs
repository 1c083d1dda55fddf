//! One attempt to take, renew or release a Lease. Mirrors `tryAcquireOrRenew` in `tools/leaderelection`.
//!
//! Clocks differ between machines, so the times in a Lease are never compared with ours. A candidate only notes
//! *when it last saw the record change*, on its own monotonic clock, and waits out the duration from there.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::LeaderElection;
use crate::{
    Identity, Meta, Object, ObjectKey,
    client::{Api, Client, ConflictRetry, Error, Patch, Resource, retry_on_conflict},
    events::{EventRecorder, ObjectRef},
    null_as_default,
    runtime::clock::Clock,
};

#[derive(Clone, Debug, Deserialize)]
pub struct Lease {
    metadata: Meta,
    #[serde(default, deserialize_with = "null_as_default")]
    spec: Record,
}

/// client-go's `LeaderElectionRecord`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    holder_identity: String,
    lease_duration_seconds: u32,
    acquire_time: Option<String>,
    renew_time: Option<String>,
    lease_transitions: u32,
}

impl Object for Lease {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

/// Who has the lease after an attempt.
pub enum Holder {
    /// Rivals start timing when they see our claim. We start before we send it, so our time runs out first.
    Us {
        claimed_at: Instant,
    },
    Other(String),
}

/// One candidate's view of the Lease. It does the job of client-go's `resourcelock.LeaseLock`, and also has
/// `tryAcquireOrRenew` and `observedTime`, which client-go keeps in the elector.
#[derive(Clone)]
pub struct LeaseLock {
    pub api: Api<Lease>,
    pub key: ObjectKey,
    /// Labels to put on the Lease.
    pub labels: Option<Value>,
    identity: String,
    lease_duration_seconds: u32,
    events: EventRecorder,
    clock: Arc<dyn Clock>,
    observed: Option<Observed>,
    /// Whether we ever sent a claim, even one that got no answer.
    has_claimed: bool,
}

/// The Lease as we last saw it.
#[derive(Clone)]
struct Observed {
    lease: Lease,
    /// When we first saw this record. client-go's `observedTime`.
    since: Instant,
}

impl LeaseLock {
    pub fn new(config: &LeaderElection, client: &Client, events: EventRecorder, clock: Arc<dyn Clock>) -> Self {
        // Rounded up: others must never wait less than we count on.
        let seconds = config.lease_duration.as_nanos().div_ceil(1_000_000_000);
        Self {
            api: client.api_at(Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases")),
            key: config.lease.clone(),
            labels: None,
            identity: config.identity.clone(),
            lease_duration_seconds: seconds.try_into().unwrap_or(u32::MAX),
            events,
            clock,
            observed: None,
            has_claimed: false,
        }
    }

    pub async fn try_acquire_or_renew(&mut self) -> Result<Holder, Error> {
        // The holder knows what the Lease says, and saves the read. If it is wrong, the version check tells it.
        let seems_ours = self.observed.as_ref().is_some_and(|seen| seen.lease.spec.holder_identity == self.identity);
        if seems_ours && let Ok(us) = self.claim().await {
            return Ok(us);
        }
        match self.api.get(&self.key).await {
            Ok(lease) => self.observe(lease),
            Err(error) if error.is_not_found() => self.observed = None,
            Err(error) => return Err(error),
        }
        if let Some(other) = self.holder().filter(|holder| *holder != self.identity) {
            return Ok(Holder::Other(other.to_owned()));
        }
        self.claim().await
    }

    /// Who holds the Lease as we last saw it. `None` if it is free, or has run out.
    pub fn holder(&self) -> Option<&str> {
        let Observed { lease, since } = self.observed.as_ref()?;
        let is_valid = since.elapsed() < Duration::from_secs(lease.spec.lease_duration_seconds.into());
        Some(&*lease.spec.holder_identity).filter(|holder| is_valid && !holder.is_empty())
    }

    /// Of several candidates that claim the same version, the server lets one succeed.
    async fn claim(&mut self) -> Result<Holder, Error> {
        if self.api.client().is_dry_run {
            return Err(Error::Invalid("a client whose writes are dry runs cannot hold a Lease".into()));
        }
        self.has_claimed = true;
        let claimed_at = Instant::now();
        let mut record = self.new_record(self.identity.clone(), self.lease_duration_seconds);
        let written = if let Some(Observed { lease, .. }) = &self.observed {
            record.lease_transitions = lease.spec.lease_transitions;
            if lease.spec.holder_identity == self.identity {
                record.acquire_time.clone_from(&lease.spec.acquire_time);
            } else {
                record.lease_transitions = record.lease_transitions.saturating_add(1);
            }
            self.update(lease, &record).await?
        } else {
            let metadata = json!({"namespace": self.key.namespace(), "name": self.key.name(), "labels": self.labels});
            self.api.create(&json!({"metadata": metadata, "spec": record})).await?
        };
        self.observe(written);
        Ok(Holder::Us { claimed_at })
    }

    /// Gives the lease up, if the server says that it is ours.
    pub(super) async fn release(&self) -> Result<(), Error> {
        if !self.has_claimed {
            return Ok(());
        }
        let attempt = || async {
            let lease = self.api.get(&self.key).await?;
            if lease.spec.holder_identity == self.identity {
                self.vacate(&lease).await?;
            }
            Ok(())
        };
        retry_on_conflict(self.api.client(), ConflictRetry::Quick, attempt).await
    }

    /// Takes the name of a holder whose time has run out off the Lease, unless it has changed since we saw it.
    pub async fn vacate_if_expired(&self) -> Result<(), Error> {
        match &self.observed {
            Some(Observed { lease, .. }) if !lease.spec.holder_identity.is_empty() && self.holder().is_none() => {
                self.vacate(lease).await
            }
            _ => Ok(()),
        }
    }

    async fn vacate(&self, lease: &Lease) -> Result<(), Error> {
        let mut nobody = self.new_record(String::new(), 1);
        nobody.lease_transitions = lease.spec.lease_transitions;
        self.update(lease, &nobody).await.map(drop)
    }

    /// Leaves a Kubernetes Event on the Lease.
    pub(super) fn record_event(&self, what: &str) {
        if let Some(Observed { lease, .. }) = &self.observed {
            let about = ObjectRef::of(self.api.resource(), lease);
            self.events.normal(&about, "LeaderElection", format_args!("{} {what}", self.identity));
        }
    }

    async fn update(&self, over: &Lease, record: &Record) -> Result<Lease, Error> {
        let mut change = json!({"spec": record});
        if let Some(labels) = &self.labels {
            change["metadata"] = json!({"labels": labels});
        }
        self.api.patch(&self.key, &Patch::merge(change).if_unchanged(over)).await
    }

    fn new_record(&self, holder_identity: String, lease_duration_seconds: u32) -> Record {
        let now = format!("{:.6}", self.clock.now());
        Record {
            holder_identity,
            lease_duration_seconds,
            acquire_time: Some(now.clone()),
            renew_time: Some(now),
            lease_transitions: 0,
        }
    }

    pub fn observe(&mut self, lease: Lease) {
        let since = match &self.observed {
            Some(before) if before.lease.spec == lease.spec => before.since,
            _ => Instant::now(),
        };
        self.observed = Some(Observed { lease, since });
    }
}
