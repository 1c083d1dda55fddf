//! Everything that stands in for the world during a replay, and the moves that both directors make with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{journal::Journal, player::Player, stand_ins::ReplayClock, workers::RecordedWorkers};
use crate::{
    client::Fence,
    election::Role,
    manager::{AnyWorker, RunWorkers, TaskForEachWorker},
    recording::{Entry, Line, Origin, Recording},
    runtime::{
        clock::instant_after,
        signal::Signal,
        tasks::{Tasks, unless_cancelled},
    },
    shards::Holdings,
    telemetry::trace::{Hold, Tracer},
};

/// A queue and a key.
pub(super) type SyncName = (String, String);

pub(super) struct Theatre {
    pub recording: Recording,
    pub player: Arc<Player>,
    pub journal: Arc<Journal>,
    pub clock: Arc<ReplayClock>,
    pub role: Arc<Signal<Role>>,
    /// Closed until the process leads, so that what a standby could not write is not written now.
    pub fence: Fence,
    /// Set if the recorded process had shards.
    pub holdings: Option<Arc<Holdings>>,
    pub stop: CancellationToken,
    /// Is cancelled after the last line.
    pub curtain: CancellationToken,
    /// Fires whenever the runtime is about to wait.
    idle: Arc<Notify>,
    workers: Mutex<BTreeMap<String, Weak<RecordedWorkers>>>,
    /// The line of each key's last recorded sync.
    last_syncs: BTreeMap<SyncName, usize>,
}

impl Theatre {
    pub fn new(recording: Recording, trace: bool, idle: Arc<Notify>) -> Arc<Self> {
        let journal = Arc::new(Journal::new(trace));
        let player = Arc::new(Player::new(&recording, journal.clone()));
        let mut last_syncs = BTreeMap::new();
        for Line { number, entry, .. } in &recording.lines {
            if let Entry::Sync { queue, key } = entry {
                last_syncs.insert((queue.clone(), key.clone()), *number);
            }
        }
        let (role, fence) = (Arc::new(Signal::default()), Fence::default());
        if !recording.lines.iter().any(|line| matches!(line.entry, Entry::Standby { .. } | Entry::Leading { .. })) {
            role.set(Role::Leader { since: Instant::now() });
        }
        // Only a file that a process wrote in today's format is sure to have its writes after the line `leading`.
        let is_faithful = recording.header().version() > 1 && recording.header().origin != Origin::Edited;
        if matches!(role.get(), Role::Leader { .. }) || !is_faithful {
            fence.open_until(instant_after(Duration::MAX));
        }
        let holdings = recording.lines.iter().find_map(|line| match line.entry {
            Entry::Sharded { shards, .. } => Some(Holdings::new(shards, Tracer::to(journal.clone()))),
            _ => None,
        });
        let clock = Arc::new(ReplayClock::new(recording.header()));
        let (stop, curtain, workers) = Default::default();
        Arc::new(Self {
            recording,
            player,
            journal,
            clock,
            role,
            fence,
            holdings,
            stop,
            curtain,
            idle,
            workers,
            last_syncs,
        })
    }

    /// Waits until the controllers have nothing left to do.
    pub async fn at_rest(&self) {
        self.idle.notified().await;
    }

    /// Makes a line happen, if it is of a kind that needs no waiting.
    pub fn play(&self, entry: &Entry) {
        match entry {
            Entry::Standby { .. } => self.role.set(Role::Standby),
            Entry::Leading { .. } => {
                self.fence.open_until(instant_after(Duration::MAX));
                self.role.set(Role::Leader { since: Instant::now() });
            }
            Entry::Shard { number, hold } => self.holdings.iter().for_each(|it| play_shard(it, *number, *hold)),
            Entry::Clock { now } => match now.parse() {
                Ok(now) => self.clock.set(now),
                Err(error) => self.journal.left_the_path(format!("the clock is not set: {error}")),
            },
            Entry::Stop { .. } => self.stop.cancel(),
            other => self.player.play(other),
        }
    }

    pub fn workers(&self, queue: &str) -> Option<Arc<RecordedWorkers>> {
        self.workers.lock().get(queue)?.upgrade()
    }

    /// Whether a controller takes the keys of this queue itself, and so needs no director.
    pub fn has_no_workers(&self, queue: &str) -> bool {
        !self.workers.lock().contains_key(queue) && self.journal.has_handed_out_a_key(queue)
    }

    /// Starts a sync. False if that key is not waiting for one.
    pub fn start(&self, queue: &str, key: &str) -> bool {
        self.workers(queue).is_some_and(|workers| workers.start(key))
    }

    /// The keys that wait for a worker, and that no line from `line` on will give one.
    pub fn neglected(&self, line: usize) -> BTreeSet<SyncName> {
        let mut waiting = BTreeSet::new();
        for (queue, workers) in self.workers.lock().iter() {
            let keys = workers.upgrade().map(|workers| workers.neglected()).unwrap_or_default();
            waiting.extend(keys.into_iter().map(|key| (queue.clone(), key)));
        }
        waiting.retain(|sync| self.last_syncs.get(sync).is_none_or(|&last| last < line));
        waiting
    }
}

fn play_shard(holdings: &Holdings, shard: u8, hold: Hold) {
    if hold == Hold::Held && holdings.hold_on(shard) == Hold::Gone {
        let fence = Fence::default();
        fence.open_until(instant_after(Duration::MAX));
        holdings.take(shard, fence);
    } else {
        holdings.set(shard, hold);
    }
}

impl RunWorkers for Theatre {
    fn run<'a>(
        &'a self,
        name: &'a str,
        worker: Arc<dyn AnyWorker>,
        count: usize,
        tasks: &'a Tasks,
    ) -> BoxFuture<'a, ()> {
        // The syncs of a queue without a name are not recorded, and a file that was written by hand need not list any.
        let lists_no_syncs = self.last_syncs.is_empty() && self.recording.header().origin == Origin::Edited;
        if worker.queue_name().is_empty() || lists_no_syncs {
            return TaskForEachWorker.run(name, worker, count, tasks);
        }
        let workers = Arc::new(RecordedWorkers::new(worker, count, tasks.clone()));
        self.workers.lock().insert(name.to_owned(), Arc::downgrade(&workers));
        async move {
            unless_cancelled(tasks.stopping(), workers.worked_off()).await;
            drop(workers);
            tasks.join().await;
        }
        .boxed()
    }
}
