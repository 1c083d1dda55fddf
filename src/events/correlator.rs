//! Keeps a controller that fails in a loop from filling etcd. Mirrors `tools/record/events_cache.go`.
//!
//! Each occurrence passes three steps. Many *similar* ones, which differ only in their message, are aggregated.
//! *Identical* ones are counted in one Event. And an object that has had too many gets no more writes for a while.

use std::{collections::BTreeSet, num::NonZeroUsize, time::Duration};

use jiff::Timestamp;
use lru::LruCache;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    ObjectRef,
    occurrence::{Occurrence, Reporter},
};
use crate::{
    ObjectKey,
    runtime::{lazy_lru, random::Random, token_bucket::TokenBucket},
    selector::is_dns_subdomain,
};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const AGGREGATE_AT: usize = 10;
const AGGREGATE_WITHIN: Duration = Duration::from_secs(600);
const SPAM_BURST: u32 = 25;
const SPAM_PER_SECOND: f64 = 1.0 / 300.0;

/// The source, the object and the type.
type Subject = (Reporter, ObjectRef, &'static str);
/// What similar occurrences share: those, and the reason.
type Similar = (Subject, String);
/// What identical ones share: that, the field path and the message. An aggregate has neither of the last two.
type Identical = (Similar, Option<(String, String)>);

pub(super) struct Correlator {
    groups: LruCache<Similar, SimilarEvents>,
    tallies: LruCache<Identical, Tally>,
    budgets: LruCache<Subject, TokenBucket>,
    last_suffix: i128,
}

struct SimilarEvents {
    messages: BTreeSet<String>,
    last_seen: Instant,
}

struct Tally {
    name: String,
    first_at: Timestamp,
    count: u32,
}

/// What to tell the server.
pub(super) struct Write {
    pub key: ObjectKey,
    /// The change to the Event, if it should be there already.
    pub patch: Option<Value>,
    pub event: Value,
}

impl Correlator {
    pub fn new() -> Self {
        Self {
            groups: lazy_lru(REMEMBERED),
            tallies: lazy_lru(REMEMBERED),
            budgets: lazy_lru(REMEMBERED),
            last_suffix: 0,
        }
    }

    /// `None` if it is spam. It is counted even so, and the next write reports the true count.
    pub fn correlate(&mut self, occurrence: Occurrence, random: &Random) -> Option<Write> {
        let Occurrence { source, object, kind, reason, mut message, at } = occurrence;
        let whole_object = ObjectRef { resource_version: String::new(), field_path: String::new(), ..object.clone() };
        let subject = (source.clone(), whole_object, kind);
        let similar = (subject.clone(), reason.clone());

        let identical = if self.aggregates(&similar, &message) {
            message = format!("(combined from similar events): {message}");
            (similar, None)
        } else {
            (similar, Some((object.field_path.clone(), message.clone())))
        };

        let new_tally =
            || Tally { name: event_name(&object.name, at, &mut self.last_suffix, random), first_at: at, count: 0 };
        let tally = self.tallies.get_or_insert_mut(identical, new_tally);
        tally.count = tally.count.saturating_add(1);

        if !self.budgets.get_or_insert(subject, || TokenBucket::new(SPAM_PER_SECOND, SPAM_BURST)).try_take() {
            return None;
        }
        let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
        let (count, first, last) = (tally.count, format!("{:.0}", tally.first_at), format!("{at:.0}"));
        Some(Write {
            key: ObjectKey::new(namespace, &tally.name),
            patch: (count > 1).then(|| json!({"count": count, "lastTimestamp": last, "message": message})),
            event: json!({
                "metadata": {"namespace": namespace, "name": tally.name},
                "involvedObject": object,
                "type": kind, "reason": reason, "message": message,
                "count": count, "firstTimestamp": first, "lastTimestamp": last,
                "source": source, "reportingComponent": source.component, "reportingInstance": source.host,
            }),
        })
    }

    fn aggregates(&mut self, similar: &Similar, message: &str) -> bool {
        let new_group = || SimilarEvents { messages: BTreeSet::new(), last_seen: Instant::now() };
        let group = self.groups.get_or_insert_mut(similar.clone(), new_group);
        if group.last_seen.elapsed() > AGGREGATE_WITHIN {
            group.messages.clear();
        }
        group.last_seen = Instant::now();
        group.messages.insert(message.to_owned());
        // Forgetting one keeps the group small, and still one new message short of the next aggregate.
        group.messages.len() >= AGGREGATE_AT && group.messages.pop_first().is_some()
    }
}

fn event_name(object: &str, at: Timestamp, last_suffix: &mut i128, random: &Random) -> String {
    // A coarse or paused clock gives two events the same time, and the server would refuse the second.
    *last_suffix = at.as_nanosecond().max(*last_suffix + 1);
    Some(format!("{object}.{last_suffix:x}")).filter(|name| is_dns_subdomain(name)).unwrap_or_else(|| random.uuid())
}
