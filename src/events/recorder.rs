//! Where a controller hands in its events. Mirrors `EventRecorder` in `tools/record/event.go`.

use std::fmt;

use super::{
    EventSink, ObjectRef,
    occurrence::{Occurrence, Reporter},
};
use crate::client::{Client, Veto};

/// Records events in the name of one component. Cheap to clone.
#[derive(Clone)]
pub struct EventRecorder {
    sink: EventSink,
    client: Client,
    source: Reporter,
}

impl EventSink {
    /// A recorder whose events name `component` as their source, and are written through `client`.
    pub fn recorder(&self, client: &Client, component: &str) -> EventRecorder {
        let source = Reporter { component: component.into(), host: String::new() };
        // A sharded sync only runs while its shard is held, and what it reports stays true after a hand-over.
        EventRecorder { sink: self.clone(), client: client.clone().not_fenced_by_sync(), source }
    }
}

impl EventRecorder {
    /// Also names the node that the events come from.
    pub fn on_host(mut self, host: &str) -> Self {
        host.clone_into(&mut self.source.host);
        self
    }

    /// Records that something went as it should. `reason` is one UpperCamelCase word, for programs.
    pub fn normal(&self, object: &ObjectRef, reason: &str, message: impl fmt::Display) {
        self.record("Normal", object, reason, message.to_string());
    }

    /// Records that something needs a person's attention.
    pub fn warning(&self, object: &ObjectRef, reason: &str, message: impl fmt::Display) {
        self.record("Warning", object, reason, message.to_string());
    }

    fn record(&self, kind: &'static str, object: &ObjectRef, reason: &str, message: String) {
        // A task that may have been misled would report what is not so.
        if let Some(veto) = Veto::current() {
            return tracing::debug!(reason, because = veto.reason, "dropped an event");
        }
        let (source, object, at) = (self.source.clone(), object.clone(), self.client.env().now());
        self.sink.push(&self.client, Occurrence { source, object, kind, reason: reason.into(), message, at });
    }
}

crate::runtime::opaque_debug!(EventRecorder);
