//! One run: its state, its processes, its scenario and its verdict.

mod phases;
mod requests;
mod upsets;

use std::{
    collections::BTreeMap,
    fmt,
    num::NonZeroU8,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Scenario, World,
    evidence::{Actor, Evidence},
    plan::{Plan, Setting, Spot, Strikes},
    process::{LEASE, Process},
    scenario::Dice,
    trouble::Mishap,
};
use crate::{
    ObjectKey, TaskFailure,
    client::{Client, Request, Resource},
    election::ELECTION_TASK,
    recording::Recorder,
    runtime::{signal::Signal, tasks::panic_message},
    shards::LeaseNames,
};

pub type MakeScenario<S> = Arc<dyn Fn(&World) -> S + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Settings {
    pub trouble: Duration,
    pub settle: Duration,
    pub quiet: Duration,
    pub elected: bool,
    pub shards: Option<NonZeroU8>,
    pub restart_at_rest: bool,
    /// The default namespace of each process.
    pub namespace: String,
    /// For how long the controllers must write nothing to count as at rest after a change.
    pub pause: Duration,
    /// The time that passes after each change of a tale. The controllers' timers may run for that long in any run.
    pub waits: Vec<Duration>,
    /// The time that passes before its first change.
    pub first_wait: Duration,
}

pub struct Run<S> {
    pub world: World,
    pub setting: Setting,
    pub settings: Settings,
    started: Instant,
    scenario: Mutex<S>,
    state: Mutex<RunState>,
    /// The first check that failed.
    pub verdict: Signal<Option<Violation>>,
    evidence: Option<Arc<Mutex<Evidence>>>,
}

struct RunState {
    strikes: Strikes,
    /// For the time on the wire and between starts. The strikes have their own, so a list can take their place.
    random: Rng,
    finding: Finding,
    /// How many requests of each subject have been made.
    made: BTreeMap<String, u32>,
    changes: usize,
    weather: Weather,
    processes: BTreeMap<char, Arc<Process>>,
    /// When the last trouble that has begun will be over.
    troubled_until: Instant,
    gap_until: Instant,
    stale_version: Option<u64>,
    /// These two count from the last change.
    requests: u32,
    writes_by_path: BTreeMap<String, u64>,
    /// How many objects the scenario has added. Those of a controller in a loop must not raise its limit.
    given_objects: u64,
    last_write: Option<(Instant, Request)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Weather {
    Trouble,
    /// No new trouble begins, but some is still under way.
    Easing,
    Calm,
    Over,
}

/// How a run ended, and what a hunt or a shrinker needs to know of it.
pub struct Finding {
    pub failure: Option<Violation>,
    pub struck: BTreeMap<Spot, Mishap>,
    /// The controllers' writes during the trouble, each with the number of changes by others that came before it.
    pub writes: Vec<(usize, Spot)>,
    /// How many collections they watched.
    pub watches: usize,
}

#[derive(Clone, PartialEq)]
pub struct Violation {
    /// Which check failed: the message up to its first colon.
    pub check: String,
    pub message: String,
}

impl<S: Scenario> Run<S> {
    pub fn new(
        settings: Settings,
        plan: &Plan,
        make: &MakeScenario<S>,
        evidence: Option<Arc<Mutex<Evidence>>>,
    ) -> Result<Self, String> {
        let (world, started) = (World::new(plan.seed), Instant::now());
        let state = RunState {
            strikes: plan.strikes.clone(),
            random: Rng::with_seed(plan.seed ^ 0x5eed),
            finding: Finding { failure: None, struck: BTreeMap::new(), writes: Vec::new(), watches: 0 },
            made: BTreeMap::new(),
            changes: 0,
            weather: Weather::Trouble,
            processes: BTreeMap::new(),
            troubled_until: started,
            gap_until: started,
            stale_version: None,
            requests: 0,
            writes_by_path: BTreeMap::new(),
            given_objects: 0,
            last_write: None,
        };
        let scenario = match catch_unwind(AssertUnwindSafe(|| make(&world))) {
            Ok(scenario) => Mutex::new(scenario),
            Err(panic) => return Err(format!("setting up: {}", panic_message(&*panic))),
        };
        let (setting, state, verdict) = (plan.setting, Mutex::new(state), Signal::default());
        let run = Self { world, setting, settings, started, scenario, state, verdict, evidence };
        run.note_changes(Actor::SetUp);
        run.state.lock().given_objects = run.world.object_count();
        if setting.is_old_server {
            run.tell("the server has no streaming lists, and sends pages of 2 objects");
        }
        Ok(run)
    }

    pub fn finding(&self) -> Finding {
        let RunState { finding: Finding { struck, writes, .. }, processes, .. } = &mut *self.state.lock();
        let watches = processes.values().map(|process| process.watch_count()).max().unwrap_or(0);
        Finding { failure: self.verdict.get(), struck: std::mem::take(struck), writes: std::mem::take(writes), watches }
    }

    /// The holder of a shard's Lease, or else the leader.
    fn holder(&self, shard: Option<u8>) -> Value {
        let main = ObjectKey::new(LEASE.0, LEASE.1);
        let get = |key| self.world.get(&Resource::of::<Lease>(), key);
        let lease = match shard {
            Some(shard) => get(LeaseNames(&main).shard(shard)),
            None => get(LeaseNames(&main).leader()).or_else(|| get(main.clone())),
        };
        lease.unwrap_or_default()["spec"]["holderIdentity"].clone()
    }

    pub fn stale_version(&self) -> Option<u64> {
        self.state.lock().stale_version
    }

    pub fn churn(&self, dice: Dice) {
        {
            let mut state = self.state.lock();
            if state.weather != Weather::Trouble {
                return;
            }
            state.changes += 1;
        }
        self.world.load(dice);
        self.let_it_change("churning", |scenario| scenario.churn(&self.world));
        if Instant::now() < self.state.lock().gap_until {
            self.world.compact();
        }
        self.check_invariant();
    }

    /// The scenario changes the cluster, and what the controllers do is counted anew from there.
    fn let_it_change(&self, what: &str, change: impl FnOnce(&mut S)) {
        let objects_before = self.world.object_count();
        self.ask(what, |scenario| {
            change(scenario);
            Ok(())
        });
        let (added, mut state) = (self.world.object_count().saturating_sub(objects_before), self.state.lock());
        state.given_objects += added;
        state.requests = 0;
        state.writes_by_path.clear();
    }

    pub fn is_calm(&self) -> bool {
        self.state.lock().weather == Weather::Calm
    }

    pub fn freeze(&self, process: &Process, time: Duration) {
        self.troubled_until(Instant::now() + time);
        process.freezer.freeze_until(Instant::now() + time);
    }

    pub fn troubled_until(&self, until: Instant) {
        let mut state = self.state.lock();
        state.troubled_until = state.troubled_until.max(until);
    }

    pub fn lag(&self, most: Duration) -> Duration {
        let mut state = self.state.lock();
        if state.weather == Weather::Trouble { most.mul_f64(state.random.f64()) } else { Duration::ZERO }
    }

    /// The seed for the process's jitter, unless the run is over.
    pub fn started(&self, replica: char, process: &Arc<Process>) -> Option<u64> {
        let mut state = self.state.lock();
        if state.weather == Weather::Over {
            return None;
        }
        self.note(format_args!("{process} starts"));
        if state.processes.contains_key(&replica) && self.verdict.read(Option::is_none) {
            self.tell(format_args!("{process} starts"));
        }
        state.processes.insert(replica, process.clone());
        Some(state.random.u64(..))
    }

    /// `outcome` is `None` after a crash. Returns the pause before the next start, if there is to be one.
    pub fn ended(&self, process: &Process, outcome: Option<Result<(), TaskFailure>>) -> Option<Duration> {
        match &outcome {
            None => self.note(format_args!("{process} has crashed")),
            Some(Ok(())) => self.note(format_args!("{process} has stopped")),
            Some(Err(failure)) => self.note(format_args!("{process} has failed: {failure}")),
        }
        let own_failure = outcome.and_then(Result::err).filter(|failure| failure.task() != ELECTION_TASK);
        if let Some(failure) = &own_failure {
            self.ask("a process exited", |scenario| scenario.exited(&self.world, failure));
        }
        let mut state = self.state.lock();
        let pause = Duration::from_millis(state.random.u64(1..=3000)) + *process.extra_downtime.lock();
        // A process that fails at each start must not put the calm off for ever.
        if own_failure.is_none() || state.weather != Weather::Easing {
            state.troubled_until = state.troubled_until.max(Instant::now() + pause);
        }
        (state.weather != Weather::Over).then_some(pause)
    }

    pub fn record(&self, process: &Arc<Process>, client: Client) -> Client {
        match &self.evidence {
            Some(evidence) => evidence.lock().record(process, client),
            None => Recorder::repeatable(None).record(client),
        }
    }

    fn check_invariant(&self) {
        self.ask("an invariant is broken", |scenario| scenario.invariant(&self.world));
    }

    /// Calls the scenario. Its error or its panic fails the run; a panic must not pass for the failure of a sync.
    pub fn ask<T>(&self, what: &str, call: impl FnOnce(&mut S) -> Result<T, String>) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(|| call(&mut self.scenario.lock())));
        let outcome = outcome.unwrap_or_else(|panic| Err(panic_message(&*panic).to_owned()));
        self.note_changes(Actor::Others);
        outcome.inspect_err(|why| self.fail(format_args!("{what}: {why}"))).ok()
    }

    pub fn fail(&self, why: impl fmt::Display) {
        if self.verdict.read(Option::is_none) {
            self.note(format_args!("FAILED: {why}"));
            let (why, seconds) = (why.to_string(), self.started.elapsed().as_secs_f64());
            let check = why.split(':').next().unwrap_or_default().to_owned();
            self.verdict.set(Some(Violation { check, message: format!("after {seconds:.3} s, {why}") }));
        }
    }

    fn note_changes(&self, actor: Actor) {
        if let Some(evidence) = self.evidence.as_ref().filter(|_| self.verdict.read(Option::is_none)) {
            evidence.lock().note_changes(self.started.elapsed(), &self.world, actor);
        }
    }

    pub fn tell(&self, what: impl fmt::Display) {
        if let Some(evidence) = self.evidence_for_the_story() {
            evidence.lock().tell(self.started.elapsed(), what);
        }
    }

    /// The story ends with the verdict.
    fn evidence_for_the_story(&self) -> Option<&Mutex<Evidence>> {
        self.evidence.as_deref().filter(|_| self.verdict.read(Option::is_none))
    }

    pub fn note(&self, what: impl fmt::Display) {
        if let Some(evidence) = &self.evidence {
            evidence.lock().note(self.started.elapsed(), what);
        }
    }
}
