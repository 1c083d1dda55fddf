//! One attempt to take, renew or release a Lease. Mirrors `tryAcquireOrRenew` in `tools/leaderelection`.
//!
//! Clocks differ between machines, so the times in a Lease are never compared with ours. A candidate only notes
//! *when it last saw the record change*, on its own monotonic clock, and waits out the duration from there.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Identity, Meta, Object, ObjectKey,
    client::{Api, Client, ConflictRetry, Error, Patch, Resource, retry_on_conflict},
    events::ObjectRef,
    object::null_as_default,
};

#[derive(Debug, Deserialize)]
struct Lease {
    metadata: Meta,
    #[serde(default, deserialize_with = "null_as_default")]
    spec: Record,
}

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
pub(super) enum Holder {
    Us,
    Other(String),
}

pub(super) struct Lock {
    api: Api<Lease>,
    key: ObjectKey,
    identity: String,
    seconds: u32,
    /// The last Lease seen, and when its record last changed.
    observed: Option<(Lease, Instant)>,
    /// Whether we ever sent a claim, even one that got no answer.
    claimed: bool,
}

impl Lock {
    pub fn new(client: &Client, key: ObjectKey, identity: String, duration: Duration) -> Self {
        let api = client.api_at(Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"));
        // Rounded up: others must never wait less than we count on.
        let seconds = duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX);
        Self { api, key, identity, seconds, observed: None, claimed: false }
    }

    pub async fn try_acquire_or_renew(&mut self) -> Result<Holder, Error> {
        // The holder knows what the Lease says, and saves the read. If it is wrong, the version check tells it.
        if self.observed.as_ref().is_some_and(|(lease, _)| lease.spec.holder_identity == self.identity)
            && self.claim().await.is_ok()
        {
            return Ok(Holder::Us);
        }
        match self.api.get(&self.key).await {
            Ok(lease) => self.observe(lease),
            Err(error) if error.is_not_found() => self.observed = None,
            Err(error) => return Err(error),
        }
        if let Some((Lease { spec, .. }, changed)) = &self.observed {
            let valid = changed.elapsed() < Duration::from_secs(spec.lease_duration_seconds.into());
            if valid && !spec.holder_identity.is_empty() && spec.holder_identity != self.identity {
                return Ok(Holder::Other(spec.holder_identity.clone()));
            }
        }
        self.claim().await.map(|()| Holder::Us)
    }

    /// Of several candidates that claim the same version, the server lets one succeed.
    async fn claim(&mut self) -> Result<(), Error> {
        self.claimed = true;
        let mut record = self.record(self.identity.clone(), self.seconds);
        let lease = if let Some((lease, _)) = &self.observed {
            record.lease_transitions = lease.spec.lease_transitions;
            if lease.spec.holder_identity == self.identity {
                record.acquire_time.clone_from(&lease.spec.acquire_time);
            } else {
                record.lease_transitions = record.lease_transitions.saturating_add(1);
            }
            self.write(lease, &record).await?
        } else {
            let metadata = json!({"namespace": self.key.namespace(), "name": self.key.name()});
            self.api.create(&json!({"metadata": metadata, "spec": record})).await?
        };
        self.observe(lease);
        Ok(())
    }

    /// Gives the lease up, if the server says that it is ours.
    pub async fn release(&self) -> Result<(), Error> {
        let attempt = || async {
            let lease = self.api.get(&self.key).await?;
            if lease.spec.holder_identity == self.identity {
                let free = Record { lease_transitions: lease.spec.lease_transitions, ..self.record(String::new(), 1) };
                self.write(&lease, &free).await?;
            }
            Ok(())
        };
        if self.claimed { retry_on_conflict(self.api.client(), ConflictRetry::Quick, attempt).await } else { Ok(()) }
    }

    pub fn reference(&self) -> Option<ObjectRef> {
        self.observed.as_ref().map(|(lease, _)| ObjectRef::of(self.api.resource(), lease))
    }

    async fn write(&self, over: &Lease, record: &Record) -> Result<Lease, Error> {
        self.api.patch(&self.key, &Patch::merge(json!({"spec": record})).if_unchanged(over)).await
    }

    fn record(&self, holder_identity: String, lease_duration_seconds: u32) -> Record {
        let now = Some(format!("{:.6}", self.api.client().env().now()));
        Record {
            holder_identity,
            lease_duration_seconds,
            acquire_time: now.clone(),
            renew_time: now,
            lease_transitions: 0,
        }
    }

    fn observe(&mut self, lease: Lease) {
        let unchanged_since =
            self.observed.take().filter(|(before, _)| before.spec == lease.spec).map(|(_, since)| since);
        self.observed = Some((lease, unchanged_since.unwrap_or_else(Instant::now)));
    }
}
