//! What a replay puts in the place of the clock and the election.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    client::Client,
    election::Role,
    events::EventSink,
    manager::{Leadership, Mandate},
    runtime::{
        clock::{Clock, SimulatedClock, instant_after},
        signal::Signal,
        tasks::Tasks,
    },
};

/// The recording says when a request was given up, and the player then fails it. So no deadline comes by itself.
pub(super) struct ReplayClock(pub SimulatedClock);

impl Clock for ReplayClock {
    fn now(&self) -> Timestamp {
        self.0.now()
    }

    fn deadline(&self, _: Duration) -> Instant {
        instant_after(Duration::MAX)
    }
}

/// The process has whichever role the director gives it.
pub(super) struct RecordedLeadership(pub Arc<Signal<Role>>);

impl Leadership for RecordedLeadership {
    fn start(self: Box<Self>, client: &Client, _: &EventSink, _: &Tasks) -> Mandate {
        Mandate { client: client.clone(), role: self.0 }
    }
}
