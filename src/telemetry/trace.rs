//! The steps that a change takes through the process, for whoever wants to follow them: a recording or a replay.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

/// Begins the [`Stage::Note`] of a sync that did not run, or not to its end.
pub const SET_ASIDE: &str = "set aside: ";

/// The stations that a change passes on its way from the wire to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The reflector read a watch event or finished a list.
    Frame,
    /// A delta left the FIFO.
    Fifo,
    /// An object was put into the store.
    Stored,
    /// An object was taken out of the store.
    Removed,
    /// A handler was called.
    Handler,
    /// A key joined the ready list.
    Queued,
    /// A key was added while it was dirty already.
    Merged,
    /// A key was added while a worker had it.
    Held,
    /// A key was set to be added later.
    Delayed,
    /// A delayed key's time came.
    Due,
    /// A worker took a key.
    Sync,
    /// A request that changes something was made.
    Write,
    /// A sync failed, and its key will be retried.
    Backoff,
    /// A sync failed, and its key was given up.
    Drop,
    /// A worker let go of a key.
    Done,
    /// A controller said something about what it did.
    Note,
    /// A timer, or something else outside, woke a task. To hear of this, a sink must have the process run in turns.
    Alarm,
    /// The fence refused a write.
    Fenced,
    /// A request was given up while it waited for the QPS limit. The source is its cluster, the key its method, and
    /// the detail its path.
    Unsent,
    /// The manager is not the leader.
    Standby,
    /// The manager became the leader.
    Leading,
    /// The manager shares its work with other replicas. The key is its Lease, and the detail the number of shards.
    Sharded,
    /// The manager's hold on a shard changed. The key is the shard's number, and the detail a [`Hold`].
    Shard,
    /// The manager began to stop.
    Stopped(Ending),
}

/// How a process stands to one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    /// It works on the shard's keys.
    Held,
    /// It starts no more syncs, and will let go when those that run have ended.
    Closing,
    /// It has let go, or has lost the shard.
    Gone,
}

impl Hold {
    pub const ALL: [Self; 3] = [Self::Held, Self::Closing, Self::Gone];

    pub fn word(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Closing => "closing",
            Self::Gone => "gone",
        }
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// It was asked to stop, and had no work left.
    AtRest,
    /// It was asked to stop in the middle of its work.
    Busy,
    /// It lost the lease.
    Deposed,
    /// A controller or an informer stopped it.
    Failed,
}

/// One thing that happened.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Step {
    pub stage: Stage,
    /// The informer or queue.
    pub source: String,
    /// Tells two sources of one name apart. It is 0 unless the tracer was [numbered](Tracer::numbered).
    pub instance: u32,
    pub key: String,
    pub detail: String,
}

/// Is told of each step as it happens, sometimes under a lock: it must not call back.
pub trait TraceSink: Send + Sync {
    fn wants(&self, stage: Stage) -> bool;
    fn record(&self, step: Step);
}

/// Hands steps to a [`TraceSink`]. The default has none, and costs one branch for each step.
#[derive(Clone, Default)]
pub struct Tracer(Option<Arc<dyn TraceSink>>);

impl Tracer {
    pub fn to(sink: Arc<dyn TraceSink>) -> Self {
        Self(Some(sink))
    }

    /// A tracer whose steps carry an instance number that no other has.
    pub fn numbered(self) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        match self.0 {
            Some(sink) => Self::to(Arc::new(Numbered { sink, instance: NEXT.fetch_add(1, Ordering::Relaxed) })),
            None => self,
        }
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn wants(&self, stage: Stage) -> bool {
        self.0.as_ref().is_some_and(|sink| sink.wants(stage))
    }

    /// The texts are only built if the sink wants the step.
    pub fn step(&self, stage: Stage, source: &str, key: impl fmt::Display, detail: impl fmt::Display) {
        if let Some(sink) = &self.0
            && sink.wants(stage)
        {
            let (key, detail) = (key.to_string(), detail.to_string());
            sink.record(Step { stage, source: source.to_owned(), instance: 0, key, detail });
        }
    }
}

struct Numbered {
    sink: Arc<dyn TraceSink>,
    instance: u32,
}

impl TraceSink for Numbered {
    fn wants(&self, stage: Stage) -> bool {
        self.sink.wants(stage)
    }

    fn record(&self, step: Step) {
        self.sink.record(Step { instance: self.instance, ..step });
    }
}
