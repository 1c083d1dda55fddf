//! What a replay puts in the place of the clock and the election.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Fence},
    election::{ELECTION_TASK, Role},
    events::EventSink,
    manager::{Duty, Leadership, Mandate, Mandates},
    recording::Header,
    runtime::{
        clock::{Clock, SimulatedClock, instant_after},
        signal::Signal,
        tasks::Tasks,
    },
    shards::Holdings,
};

pub(super) struct ReplayClock {
    wall: Mutex<SimulatedClock>,
    is_exact: bool,
}

impl ReplayClock {
    pub fn new(header: &Header) -> Self {
        Self {
            wall: Mutex::new(SimulatedClock::starting_at(header.started())),
            is_exact: header.exact_seed().is_some(),
        }
    }

    pub fn set(&self, now: Timestamp) {
        *self.wall.lock() = SimulatedClock::starting_at(now);
    }
}

impl Clock for ReplayClock {
    fn now(&self) -> Timestamp {
        self.wall.lock().now()
    }

    /// A replay that is not exact runs slow, and must not give up on a request for that. The player fails those that
    /// the recorded run gave up.
    fn deadline(&self, patience: Duration) -> Instant {
        instant_after(if self.is_exact { patience } else { Duration::MAX })
    }
}

/// The process has whichever role and shards the director gives it.
pub(super) struct RecordedLeadership {
    pub role: Arc<Signal<Role>>,
    pub fence: Fence,
    pub holdings: Option<Arc<Holdings>>,
    pub curtain: CancellationToken,
}

impl Leadership for RecordedLeadership {
    fn start(self: Box<Self>, _: &[Duty], client: &Client, _: &EventSink, tasks: &Tasks) -> Mandates {
        // Releasing the Lease took time, in which the recorded process went on sending Events.
        tasks.spawn_graceful(ELECTION_TASK, self.curtain.cancelled_owned().map(Ok));
        Mandates {
            elected: Mandate { client: client.clone().fenced(self.fence), role: self.role, holdings: None },
            sharded: self.holdings.map(|holdings| Mandate::by_shard(client, holdings)),
        }
    }
}
