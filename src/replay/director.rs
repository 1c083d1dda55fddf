//! Walks through a recording line by line, and makes each thing happen in its turn.
//!
//! After each line it waits until the runtime has nothing left to do, so that the line has had its whole effect. No gap
//! is ever shorter than it was in the recording, so every timer that had fired by then has fired here too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    player::{Player, Verdict},
    report::{Made, Moment, Report},
    workers::RecordedWorkers,
};
use crate::{
    TaskFailure,
    election::Role,
    manager::{AnyWorker, RunWorkers, TaskForEachWorker},
    recording::{Entry, Line, Origin, Recording},
    runtime::{signal::Signal, tasks::Tasks},
    telemetry::trace::{Ending, Stage, Step, TraceSink},
};

const TICK: Duration = Duration::from_millis(1);
/// How late a request may be. The reflector's backoff is random, and lasts up to a minute.
const REQUEST_PATIENCE: Duration = Duration::from_secs(90);
/// How late a key may be, and how long one must have waited beside an idle worker to count as never synced.
const SYNC_PATIENCE: Duration = Duration::from_secs(1);

/// A queue and a key.
type SyncName = (String, String);

pub(super) struct Director {
    pub player: Arc<Player>,
    pub stop: CancellationToken,
    /// Fires whenever the runtime is about to wait.
    idle: Arc<Notify>,
    recording: Recording,
    journal: Arc<Journal>,
    pub role: Arc<Signal<Role>>,
    workers: Mutex<BTreeMap<String, Weak<RecordedWorkers>>>,
    /// The line of each key's last recorded sync.
    last_syncs: BTreeMap<SyncName, usize>,
}

/// What happened in the replay.
pub(super) struct Journal(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    /// The number and time of the line that is being played.
    now: (usize, Duration),
    made: Vec<Made>,
    moments: Option<Vec<Moment>>,
}

impl Director {
    pub fn new(recording: Recording, trace: bool, idle: Arc<Notify>) -> Arc<Self> {
        let journal = Arc::new(Journal(Mutex::new(Pages { moments: trace.then(Vec::new), ..Pages::default() })));
        let notes = journal.clone();
        let player = Arc::new(Player::new(&recording, move |verdict| notes.requested(verdict)));
        let sync = |line: &Line| match &line.entry {
            Entry::Sync { queue, key } => Some(((queue.clone(), key.clone()), line.number)),
            _ => None,
        };
        let last_syncs = recording.lines.iter().filter_map(sync).collect();
        let role = Arc::new(Signal::default());
        if !recording.lines.iter().any(|line| matches!(line.entry, Entry::Standby {} | Entry::Leading {})) {
            role.set(Role::Leader { since: Instant::now() });
        }
        let (stop, workers) = Default::default();
        Arc::new(Self { player, stop, idle, recording, journal, role, workers, last_syncs })
    }

    pub fn journal(&self) -> Arc<Journal> {
        self.journal.clone()
    }

    pub async fn direct(&self) {
        let (mut before, mut checked, mut neglected) = (Duration::ZERO, Duration::ZERO, BTreeSet::new());
        for Line { number, at, entry } in &self.recording.lines {
            self.idle.notified().await;
            self.journal.0.lock().now = (*number, *at);
            if *at > before {
                sleep(at.saturating_sub(before)).await;
                self.idle.notified().await;
            }
            if at.saturating_sub(checked) >= SYNC_PATIENCE {
                let still = self.neglected(*number);
                self.start_all(still.intersection(&neglected)).await;
                (checked, neglected) = (*at, still);
            }
            before = *at;
            match entry {
                Entry::Request(call) => _ = timeout(REQUEST_PATIENCE, self.player.requested(call.id)).await,
                Entry::Sync { queue, key } => self.start_when_ready(queue, key).await,
                Entry::Done { .. } => {}
                Entry::Standby {} => self.role.set(Role::Standby),
                Entry::Leading {} => self.role.set(Role::Leader { since: Instant::now() }),
                Entry::Stop { ending } => {
                    if *ending == Ending::AtRest {
                        self.start_all(self.neglected(*number).iter()).await;
                    }
                    self.stop.cancel();
                }
                answer => self.player.play(answer),
            }
        }
        self.idle.notified().await;
        self.stop.cancel();
    }

    async fn start_when_ready(&self, queue: &str, key: &str) {
        let (mut pause, mut waited) = (TICK, Duration::ZERO);
        while !self.start(queue, key) && waited < SYNC_PATIENCE {
            sleep(pause).await;
            self.idle.notified().await;
            (pause, waited) = (pause * 2, waited + pause);
        }
    }

    /// Runs syncs that the recording lacks. If the controllers have changed, this is where their extra writes show.
    async fn start_all(&self, syncs: impl Iterator<Item = &SyncName>) {
        for (queue, key) in syncs {
            self.start(queue, key);
            self.idle.notified().await;
        }
    }

    fn start(&self, queue: &str, key: &str) -> bool {
        let workers = self.workers.lock().get(queue).and_then(Weak::upgrade);
        workers.is_some_and(|workers| workers.start(key))
    }

    /// The keys that wait for a worker, and that no line from `line` on will give one.
    fn neglected(&self, line: usize) -> BTreeSet<SyncName> {
        let mut waiting = BTreeSet::new();
        for (queue, workers) in self.workers.lock().iter() {
            let keys = workers.upgrade().map(|workers| workers.neglected()).unwrap_or_default();
            waiting.extend(keys.into_iter().map(|key| (queue.clone(), key)));
        }
        waiting.retain(|sync| self.last_syncs.get(sync).is_none_or(|&last| last < line));
        waiting
    }

    pub fn report(&self, failure: Option<TaskFailure>) -> Report {
        let Pages { made, moments, .. } = std::mem::take(&mut *self.journal.0.lock());
        Report::new(&self.recording, &made, failure, moments.unwrap_or_default())
    }
}

impl RunWorkers for Director {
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
        tasks.stopping().cancelled().map(move |()| drop(workers)).boxed()
    }
}

impl Journal {
    fn requested(&self, verdict: Verdict) {
        if verdict.made.is_write() && self.wants(Stage::Write) {
            let (source, key) = verdict.sync.clone().unwrap_or_default();
            let body = verdict.made.body.as_ref().map(|body| body.parse().to_string()).or(verdict.made.text.clone());
            let detail = format!("{}\n{}", verdict.made.subject(), body.unwrap_or_default());
            self.record(Step { stage: Stage::Write, source, key, detail });
        }
        let mut pages = self.0.lock();
        let (line, at) = pages.now;
        pages.made.push(Made { line, at, verdict });
    }
}

impl TraceSink for Journal {
    fn wants(&self, _: Stage) -> bool {
        self.0.lock().moments.is_some()
    }

    fn record(&self, step: Step) {
        let Pages { now: (line, at), moments, .. } = &mut *self.0.lock();
        moments.iter_mut().for_each(|moments| moments.push(Moment { line: *line, at: *at, step: step.clone() }));
    }
}
