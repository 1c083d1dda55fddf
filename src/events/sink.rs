//! Carries recorded events to the server, one at a time. Mirrors `tools/record/event.go`.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    correlator::{Correlator, Write},
    occurrence::Occurrence,
};
use crate::{
    DynamicObject, Env, ObjectKey,
    client::{Client, Error, Patch, Resource},
    runtime::{
        repeats::{Repeats, log_limited},
        signal::Signal,
    },
    telemetry::probe::Probe,
};

const CAPACITY: usize = 1000;
const ATTEMPTS: u32 = 12;
const PAUSE: Duration = Duration::from_secs(10);

/// The queue between recorders and the server. A [`Manager`](crate::manager::Manager) has its own.
///
/// It counts and limits the Events of equal objects together, so give each cluster its own sink.
#[derive(Clone)]
pub struct EventSink(Arc<Backlog>);

struct Backlog {
    /// The first one is being sent. Each goes out through its recorder's client, so that a leader's fence applies.
    queue: Signal<VecDeque<(Client, Occurrence)>>,
    logged: Repeats,
    lost: Repeats,
}

impl EventSink {
    /// A sink that holds up to 1000 events, and drops new ones beyond that.
    pub fn new(env: &Env) -> Self {
        let backlog =
            Backlog { queue: Signal::default(), logged: Repeats::per_minute(60), lost: Repeats::per_minute(6) };
        let backlog = Arc::new(backlog);
        env.probes.add(&backlog);
        Self(backlog)
    }

    /// Sends events until this future is dropped. Those that still wait then are not sent. Run it once.
    pub async fn run(&self) -> Infallible {
        let mut correlator = Correlator::new();
        loop {
            let (client, occurrence) = self.0.queue.wait_for(|queue| queue.front().cloned()).await;
            if let Some(write) = correlator.correlate(occurrence, &client.env().random) {
                self.deliver(&client, &write).await;
            }
            self.0.queue.update(VecDeque::pop_front);
        }
    }

    /// Waits until no event is left to send.
    pub async fn idle(&self) {
        self.0.queue.wait_until(VecDeque::is_empty).await;
    }

    pub(super) fn push(&self, client: &Client, occurrence: Occurrence) {
        let Occurrence { object, kind, reason, message, .. } = &occurrence;
        let object = format!("{} {}", object.kind, ObjectKey::new(&object.namespace, &object.name));
        log_limited!(self.0.logged, info, object, r#type = kind, reason, note = message, "event");
        self.0.queue.update(|queue| {
            if queue.len() < CAPACITY {
                queue.push_back((client.clone(), occurrence));
            } else {
                log_limited!(self.0.lost, warn, object, "dropped an event: too many are waiting");
            }
        });
    }

    async fn deliver(&self, client: &Client, write: &Write) {
        for attempt in 1..=ATTEMPTS {
            match send(client, write).await {
                Ok(()) => return,
                // The first pause is random, so that the clients of a server that is down do not return together.
                Err(Error::Transport { .. }) if attempt == 1 => {
                    sleep(client.env().jitter(PAUSE, 1.0).saturating_sub(PAUSE)).await;
                }
                Err(Error::Transport { .. }) if attempt < ATTEMPTS => sleep(PAUSE).await,
                Err(error) if is_routine(&error) => return tracing::debug!(%error, "dropped an event"),
                Err(error) => return log_limited!(self.0.lost, warn, %error, "dropped an event"),
            }
        }
    }
}

async fn send(client: &Client, write: &Write) -> Result<(), Error> {
    let events = client.api_at::<DynamicObject>(Resource::namespaced("v1", "Event", "events"));
    if let Some(patch) = &write.patch {
        match events.patch(&write.key, &Patch::strategic(patch.clone())).await {
            // Events expire after an hour.
            Err(error) if error.is_not_found() => {}
            outcome => return outcome.map(drop),
        }
    }
    events.create(&write.event).await.map(drop)
}

fn is_routine(error: &Error) -> bool {
    let terminating =
        |status: &crate::client::Status| status.causes().any(|cause| cause.reason == "NamespaceTerminating");
    error.is_already_exists() || matches!(error, Error::NotLeader { .. }) || error.status().is_some_and(terminating)
}

impl Probe for Backlog {
    fn is_busy(&self) -> bool {
        self.queue.read(|queue| !queue.is_empty())
    }
}

crate::runtime::opaque_debug!(EventSink);
