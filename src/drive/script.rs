//! What others do to a cluster, whatever kind of file it came from.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    client::{Resource, is_unset_or_zero},
    recording::Header,
    server::{MemoryServer, meta},
};

/// The least time that a step takes, unless the drive is told otherwise.
pub(super) const USUAL_PAUSE: Duration = Duration::from_secs(1);
/// Gaps in a recording are left to the pause after each step, until this much is missing.
pub(super) const NOTABLE_GAP: Duration = Duration::from_secs(5);

pub(crate) type Prepare = Arc<dyn Fn(&MemoryServer) + Send + Sync>;
pub(crate) type Invariant = Arc<dyn Fn(&MemoryServer) -> Result<(), String> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Script {
    pub header: Option<Header>,
    /// Whether a later recording has other flags than that header.
    pub has_mixed_flags: bool,
    /// By name. The client's own has none.
    pub clusters: BTreeMap<String, Opening>,
    /// Each with the name of its cluster.
    pub steps: Vec<(String, Deed)>,
    /// How many of those were captured from a cluster. The rest were written by hand.
    pub captured_steps: usize,
}

impl Script {
    /// The default namespace of the controllers' client.
    pub fn namespace(&self) -> &str {
        self.header.as_ref().map_or("default", Header::default_namespace)
    }

    /// A captured step may no longer fit what today's controllers do, and a hunt has an election of its own.
    #[cfg(feature = "testing")]
    pub fn must_be_done_in_a_hunt(&self, number: usize) -> bool {
        let object = self.steps.get(number).and_then(|(_, step)| step.object());
        number >= self.captured_steps && object.is_some_and(|object| object["kind"] != "Lease")
    }

    /// When the files were captured, as nearly as they tell.
    pub fn captured_at(&self) -> Option<Timestamp> {
        let recorded = self.header.as_ref().map(Header::started).filter(|time| *time != Timestamp::UNIX_EPOCH);
        let at_the_start = self.clusters.values().flat_map(|opening| &opening.start);
        let objects = at_the_start.chain(self.steps.iter().filter_map(|(_, step)| step.object()));
        let captured = objects.filter(|object| !is_unset_or_zero(meta(object, "resourceVersion")));
        recorded.or_else(|| captured.filter_map(|object| meta(object, "creationTimestamp").parse().ok()).max())
    }
}

/// What a cluster is like before the first step.
#[derive(Default)]
pub(crate) struct Opening {
    /// The resources that a recording shows the server to have had.
    pub resources: Vec<Resource>,
    /// By apiVersion and plural, those whose lists got a 404.
    pub lacking: BTreeSet<[String; 2]>,
    /// Those that objects are in, but that the files do not show. They are taken to have been there all along.
    pub namespaces: BTreeSet<String>,
    pub start: Vec<Value>,
    /// By UID, the objects that the recorded process made. Those that today's controllers make have other UIDs.
    pub made_by_us: BTreeMap<String, Value>,
    /// The UIDs of the objects that others made in the place of one that the recorded process had deleted.
    pub successors: BTreeSet<String>,
}

pub(crate) enum Deed {
    Create(Value),
    /// Only what differs between the two is changed, so that it combines with what the controllers have written.
    Change {
        before: Value,
        after: Value,
        /// Those that the real server gave the two.
        generations: [Option<u64>; 2],
    },
    /// A JSON merge patch that names its object.
    Patch(Value),
    /// Asks for its deletion. Finalizers and a grace period hold that up.
    Delete {
        object: Value,
        grace: u64,
    },
    /// An object that was being deleted is gone: the finalizers that it had left were taken off.
    Finish(Value),
    Wait(Duration),
}

impl Deed {
    /// How much time it lets pass.
    #[cfg(feature = "testing")]
    pub fn time(&self) -> Duration {
        if let Self::Wait(time) = self { *time } else { Duration::ZERO }
    }

    /// The object that it concerns, or enough of it to name it.
    pub fn object(&self) -> Option<&Value> {
        match self {
            Self::Create(object)
            | Self::Change { after: object, .. }
            | Self::Patch(object)
            | Self::Delete { object, .. }
            | Self::Finish(object) => Some(object),
            Self::Wait(_) => None,
        }
    }
}
