//! The observer of an informer: whether it is keeping up, for `/readyz`, `/metrics`, the log and the trace.
//!
//! A reflector never gives up, so one that is forbidden to list looks, from outside, just like a quiet cluster.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::cause::verb;
use crate::{
    Object, ObjectKey, PartialObjectMetadata,
    client::{Error, Undecodable, wire::EventType},
    events::{EventRecorder, ObjectRef},
    informer::{Delta, Event, InformerObserver, InformerState, Phase, SharedInformer, StoredEvent},
    runtime::{
        printable::shortened,
        repeats::{Repeats, log_limited},
    },
    telemetry::{
        metrics::{Metrics, float},
        probe::{Check, Probe},
        trace::{Stage, Tracer},
    },
};

/// `/readyz?verbose` names at most this many objects that do not decode.
const UNDECODABLE_NAMED: usize = 10;
/// The cause may quote a value of any length.
const CAUSE_SHOWN: usize = 500;
const MOST_USELESS_LISTS: u32 = 2;

pub struct InformerHealth<K> {
    name: String,
    /// Weak, because the informer owns its observer.
    informer: OnceLock<Weak<InformerState<K>>>,
    /// Why the last list or watch failed, until a watch is open again.
    problem: Mutex<Option<String>>,
    /// Why the latest frame was skipped, if it was.
    skipping: Mutex<Option<String>>,
    lists: Mutex<Lists>,
    /// For the Warning on an object that does not decode.
    events: Option<EventRecorder>,
    metrics: Metrics,
    tracer: Tracer,
    problems: Repeats,
    bad_objects: Repeats,
}

/// A new list mends nothing if the server refuses to watch from its version.
#[derive(Default)]
struct Lists {
    /// How many watches were opened and deltas received since the latest.
    signs_of_life: u64,
    useless_in_a_row: u32,
}

/// What a running informer looks like at one moment.
struct Vitals {
    synced: bool,
    problem: Option<String>,
    objects: usize,
    backlog: usize,
    undecodable: Vec<ObjectKey>,
}

impl<K: Object> InformerHealth<K> {
    pub fn new(name: String, events: Option<EventRecorder>, metrics: Metrics, tracer: Tracer) -> Self {
        Self {
            name,
            informer: OnceLock::new(),
            problem: Mutex::default(),
            skipping: Mutex::default(),
            lists: Mutex::default(),
            events,
            metrics,
            // Two informers of different Rust types can cover one collection, and then have the same name.
            tracer: tracer.numbered(),
            problems: Repeats::per_minute(2),
            bad_objects: Repeats::per_minute(20),
        }
    }

    pub fn attach(&self, informer: &SharedInformer<K>) {
        _ = self.informer.set(Arc::downgrade(&informer.0));
    }

    fn informer(&self) -> Option<Arc<InformerState<K>>> {
        self.informer.get()?.upgrade()
    }

    fn vitals(&self) -> Option<Vitals> {
        let informer = self.informer().filter(|informer| informer.phase() == Phase::Running)?;
        let store = informer.cache.store.read();
        let (objects, undecodable) =
            (store.contents().objects.len(), store.contents().undecodable.keys().cloned().collect());
        drop(store);
        let problem = self.problem.lock().clone();
        Some(Vitals {
            synced: informer.lifecycle.get().synced,
            problem,
            objects,
            backlog: informer.backlog(),
            undecodable,
        })
    }

    fn count(&self, series: &'static str, help: &str) {
        self.metrics.counter(series, help, &[("informer", &self.name)]).inc();
    }

    fn trace(&self, stage: Stage, key: impl fmt::Display, detail: impl fmt::Display) {
        self.tracer.step(stage, &self.name, key, detail);
    }
}

impl<K: Object> InformerObserver<K> for InformerHealth<K> {
    fn listed(&self, method: &str, objects: usize, resource_version: &str) {
        let labels = [("informer", &*self.name), ("method", method)];
        self.metrics.counter("kubeloop_informer_snapshots_total", "Complete lists, plain or streamed", &labels).inc();
        self.lists.lock().signs_of_life = 0;
        let noun = if objects == 1 { "object" } else { "objects" };
        self.trace(Stage::Frame, "", format_args!("a list of {objects} {noun} at version {resource_version}"));
    }

    fn watching(&self) {
        self.lists.lock().signs_of_life += 1;
        if self.problem.lock().take().is_some() {
            tracing::debug!(informer = self.name, "watching again");
        }
    }

    fn received(&self, delta: &Delta<K>) {
        self.lists.lock().signs_of_life += 1;
        *self.skipping.lock() = None;
        match delta {
            Delta::Changed(change) => {
                let (kind, version) = (change.kind, &change.resource_version);
                self.trace(Stage::Frame, &change.key, format_args!("{kind} at version {version}"));
            }
            Delta::Bookmark { resource_version, .. } => {
                self.trace(Stage::Frame, "", format_args!("BOOKMARK at version {resource_version}"));
            }
            Delta::Replace(_) | Delta::Resync(_) => {}
        }
    }

    fn failed(&self, error: &Error) {
        let cause = match error {
            _ if error.is_forbidden() => "forbidden",
            _ if error.is_unauthorized() => "unauthorized",
            _ if error.is_not_found() => "not served",
            _ if error.is_too_many_requests() => "throttled",
            Error::Transport { .. } => "unreachable",
            Error::Decode { .. } => "bad reply",
            Error::Invalid(_) => "not sent",
            _ => "server error",
        };
        let hint = if error.is_not_found() { "; is its CustomResourceDefinition installed?" } else { "" };
        self.stalled(&format!("{cause}: {error}{hint}"));
    }

    fn fell_behind(&self, error: &Error) {
        tracing::debug!(informer = self.name, %error, "the watch fell behind; listing again");
        let mut lists = self.lists.lock();
        lists.useless_in_a_row = if lists.signs_of_life > 1 { 0 } else { lists.useless_in_a_row + 1 };
        if lists.useless_in_a_row > MOST_USELESS_LISTS {
            self.stalled("watch closed: each list is too old to watch from");
        }
    }

    fn stalled(&self, problem: &str) {
        self.count("kubeloop_informer_errors_total", "Failed lists and watches");
        log_limited!(self.problems, warn, informer = self.name, problem, "cannot list or watch; will keep trying");
        *self.problem.lock() = Some(problem.to_owned());
    }

    fn undecodable(&self, error: &Undecodable) {
        if error.comes_again {
            return;
        }
        self.skipped(error);
        if let (Some(events), Some(informer), Some(_)) = (&self.events, self.informer(), &error.key)
            // Our Event might not decode either, and would get one in its turn.
            && !informer.list_watch.api.resource().is_of_events()
        {
            let object = PartialObjectMetadata { metadata: (*error.metadata).clone() };
            let about = ObjectRef::of(informer.list_watch.api.resource(), &object);
            let cause = shortened(&error.cause, CAUSE_SHOWN);
            events.warning(&about, "Undecodable", format_args!("a controller cannot read this object: {cause}"));
        }
    }

    fn skipped(&self, error: &Undecodable) {
        *self.skipping.lock() = Some(shortened(&error.to_string(), CAUSE_SHOWN));
        self.count("kubeloop_informer_undecodable_objects_total", "Objects skipped as undecodable");
        log_limited!(
            self.bad_objects,
            warn,
            informer = self.name,
            error = shortened(&error.to_string(), CAUSE_SHOWN),
            "skipped an object"
        );
    }

    fn popped(&self, delta: &Delta<K>) {
        match delta {
            Delta::Changed(change) if change.kind == EventType::Deleted => {
                self.trace(Stage::Fifo, &change.key, "deletion");
            }
            Delta::Changed(change) if change.object.is_ok() => self.trace(Stage::Fifo, &change.key, "change"),
            Delta::Replace(_) => self.trace(Stage::Fifo, "", "list"),
            _ => {}
        }
    }

    fn stored(&self, event: &StoredEvent<K>) {
        let (stage, object) = match event {
            Event::Added { object, .. } | Event::Updated { new: object, .. } => (Stage::Stored, object),
            Event::Deleted(deleted) => (Stage::Removed, deleted.object()),
        };
        if self.tracer.wants(stage) {
            let identity = object.identity();
            self.trace(stage, ObjectKey::new(identity.namespace, identity.name), identity.resource_version);
        }
    }

    fn resyncing(&self) {
        self.trace(Stage::Fifo, "", "resync");
    }

    fn handling(&self, event: &Event<K>) {
        if self.tracer.wants(Stage::Handler) {
            self.trace(Stage::Handler, event.key(), verb(event));
        }
    }
}

impl<K: Object> Probe for InformerHealth<K> {
    fn readiness(&self) -> Option<Check> {
        let vitals = self.vitals()?;
        let verdict = match vitals.problem {
            Some(problem) => Err(problem),
            None if vitals.synced => Ok(()),
            None => Err("not synced yet".into()),
        };
        // One odd object must not make the process unready: that would hold up the very rollout that mends it.
        let remark = (!vitals.undecodable.is_empty()).then(|| {
            let named = Vec::from_iter(vitals.undecodable.iter().take(UNDECODABLE_NAMED).map(ToString::to_string));
            format!("it cannot decode {} of its objects: {}", vitals.undecodable.len(), named.join(", "))
        });
        let remark =
            remark.or_else(|| Some(format!("it skipped the latest event: {}", self.skipping.lock().as_ref()?)));
        Some(Check { name: format!("informer {}", self.name), verdict, remark })
    }

    fn take_readings(&self, metrics: &Metrics) {
        let Some(Vitals { synced, problem, objects, backlog, undecodable }) = self.vitals() else { return };
        // Two informers of different Rust types can cover one collection. Their readings add up.
        let read = |series, help, count| metrics.add_reading(series, help, &[("informer", &self.name)], float(count));
        read("kubeloop_informer_synced", "Informers whose first snapshot is in the cache", synced.into());
        read("kubeloop_informer_failing", "Informers that cannot list or watch", problem.is_some().into());
        read("kubeloop_informer_objects", "Cached objects", objects);
        read("kubeloop_informer_undecodable", "Objects that exist now and do not decode", undecodable.len());
        read("kubeloop_informer_handler_backlog", "Events that wait for a handler", backlog);
    }

    fn is_busy(&self) -> bool {
        self.informer().is_some_and(|informer| informer.backlog() > 0)
    }

    fn debug(&self) -> Option<(&'static str, Value)> {
        let Vitals { synced, problem, objects, backlog, .. } = self.vitals()?;
        let state = json!({
            "name": self.name, "synced": synced, "problem": problem, "objects": objects, "handlerBacklog": backlog,
        });
        Some(("informers", state))
    }
}
