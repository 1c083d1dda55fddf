//! Who holds each seat and each shard, as one list of the Leases shows it.

use std::num::NonZeroU8;

use serde_json::json;

use super::{
    deal::deal,
    names::{LABEL, LeaseNames},
};
use crate::{
    Object,
    assembly::Candidate,
    client::{Error, ListOptions},
    election::LeaseLock,
    selector::LabelSelector,
};

/// The locks only look on. A clone of one can contend for its Lease, and knows how long that has been unchanged.
#[derive(Clone)]
pub struct Survey {
    /// How many lists have been read.
    pub round: u64,
    pub seats: Vec<LeaseLock>,
    pub shards: Vec<LeaseLock>,
    /// For each shard, the member who should have it.
    pub dealt: Vec<Option<String>>,
    label: String,
}

impl Survey {
    pub fn new(candidate: &Candidate, count: NonZeroU8) -> Self {
        let names = LeaseNames(&candidate.config.lease);
        let lock = |lease| {
            let mut lock = candidate.lock(lease);
            lock.labels = Some(json!({LABEL: names.label()}));
            lock
        };
        Self {
            round: 0,
            seats: (0..count.get()).map(|number| lock(names.seat(number))).collect(),
            shards: (0..count.get()).map(|number| lock(names.shard(number))).collect(),
            dealt: vec![None; count.get().into()],
            label: names.label().to_owned(),
        }
    }

    /// Lists the Leases again.
    pub async fn next(mut self) -> Result<Self, Error> {
        let LeaseLock { api, key, .. } = &self.seats[0];
        let ours = LabelSelector::everything().and_equals(LABEL, &self.label);
        let ours = ours.map_err(|error| Error::Invalid(error.to_string()))?;
        let leases = api.clone().namespace(key.namespace().unwrap_or_default()).labels(ours);
        for lease in leases.list(&ListOptions::default()).await?.items {
            if let Some(lock) = self.seats.iter_mut().chain(&mut self.shards).find(|it| it.key.name() == lease.name()) {
                lock.observe(lease);
            }
        }
        let dealt = deal(&self.members(), &self.holders());
        self.dealt = dealt.into_iter().map(|member| member.map(str::to_owned)).collect();
        self.round += 1;
        Ok(self)
    }

    /// In the order of their seats.
    pub fn members(&self) -> Vec<&str> {
        let mut members = Vec::new();
        for member in self.seats.iter().filter_map(LeaseLock::holder) {
            // One that has lost its seat and taken another is in both for a while.
            if !members.contains(&member) {
                members.push(member);
            }
        }
        members
    }

    pub fn holders(&self) -> Vec<Option<&str>> {
        self.shards.iter().map(LeaseLock::holder).collect()
    }
}
