//! One run: trouble, then calm, and the kit's own checks.

use std::{
    collections::BTreeMap,
    fmt,
    num::NonZeroU8,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Scenario, World,
    evidence::{Actor, Evidence},
    plan::{Cue, Plan, Setting, Spot, Strikes, is_about_events, subject_of},
    process::{LEASE, Process},
    scenario::Dice,
    trouble::{Mishap, Upset},
};
use crate::{
    ObjectKey, TaskFailure,
    client::{Client, Request, Resource},
    election::ELECTION_TASK,
    recording::Recorder,
    runtime::{signal::Signal, tasks::panic_message},
    server::Fault,
    shards::LeaseNames,
};

/// A run that makes this many requests after one change is in a loop. An ordinary one makes a few hundred in all.
const MOST_REQUESTS: u32 = 100_000;
/// Enough to stop, start again, take the lease and sync every key.
const RESTART_TIME: Duration = Duration::from_secs(25);
const SECOND: Duration = Duration::from_secs(1);
/// For how many pauses a [`Cue::Rest`] waits for controllers that keep working.
const LONGEST_REST: u32 = 60;
/// For how long the controllers must write nothing in a lull.
const LULL_QUIET: Duration = Duration::from_secs(5);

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
    requests: u32,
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
            last_write: None,
        };
        let scenario = match catch_unwind(AssertUnwindSafe(|| make(&world))) {
            Ok(scenario) => Mutex::new(scenario),
            Err(panic) => return Err(format!("setting up: {}", panic_message(&*panic))),
        };
        let (setting, state, verdict) = (plan.setting, Mutex::new(state), Signal::default());
        let run = Self { world, setting, settings, started, scenario, state, verdict, evidence };
        run.note_changes(Actor::SetUp);
        Ok(run)
    }

    pub fn finding(&self) -> Finding {
        let RunState { finding: Finding { struck, writes, .. }, processes, .. } = &mut *self.state.lock();
        let watches = processes.values().map(|process| process.watch_count()).max().unwrap_or(0);
        Finding { failure: self.verdict.get(), struck: std::mem::take(struck), writes: std::mem::take(writes), watches }
    }

    /// Goes through the trouble and the calm, or up to the first check that fails. Then tells the processes to end.
    pub async fn play(&self, cues: &[Cue]) {
        let all_of_it = async {
            for cue in cues {
                self.follow(cue).await;
            }
            self.let_the_trouble_pass().await;
            self.ask("calming", |scenario| {
                scenario.calm(&self.world);
                Ok(())
            });
            self.converge(self.settings.quiet).await;
            if self.settings.restart_at_rest {
                self.restart().await;
            }
        };
        tokio::select! {
            biased;
            () = self.verdict.wait_until(Option::is_some) => {}
            () = all_of_it => {}
        }
        self.end();
    }

    async fn follow(&self, cue: &Cue) {
        match *cue {
            Cue::Pause(time) => sleep(time).await,
            Cue::Churn(dice) => self.churn(dice),
            Cue::Upset(upset, number) => self.upset(upset, number),
            Cue::Rest => {
                for _ in 0..LONGEST_REST {
                    let since = Instant::now();
                    sleep_until(since.max(self.troubled_until_now()) + self.settings.pause).await;
                    let (leader, state) = (self.holder(None), self.state.lock());
                    // The queue of a standby is never worked off.
                    let mut acting =
                        state.processes.values().filter(|it| self.setting.candidates == 0 || leader == it.name);
                    let is_busy = acting.any(|process| process.probes.is_any_busy());
                    if !is_busy && state.last_write.as_ref().is_none_or(|(at, _)| *at < since) {
                        break;
                    }
                }
            }
            Cue::Lull => {
                self.let_the_trouble_pass().await;
                self.converge(LULL_QUIET.min(self.settings.quiet)).await;
                self.state.lock().weather = Weather::Trouble;
            }
        }
    }

    fn troubled_until_now(&self) -> Instant {
        self.state.lock().troubled_until
    }

    async fn let_the_trouble_pass(&self) {
        self.state.lock().weather = Weather::Easing;
        // Read again after each wait: a request that is still on the wire may yet meet its mishap.
        while self.troubled_until_now() > Instant::now() {
            sleep_until(self.troubled_until_now()).await;
        }
        let mut state = self.state.lock();
        (state.weather, state.stale_version) = (Weather::Calm, None);
        self.note("the faults have stopped");
    }

    /// Waits until the cluster has converged, and the controllers have then written nothing for `quiet`.
    async fn converge(&self, quiet: Duration) {
        let settle = self.settings.settle;
        let may_write = settle + self.settings.waits.iter().sum::<Duration>();
        let (calm, mut converged_since) = (Instant::now(), None);
        loop {
            let (now, last_write) = (Instant::now(), self.state.lock().last_write.clone());
            if let Some((_, write)) = last_write.as_ref().filter(|(at, _)| *at > calm + may_write) {
                return self.fail(format_args!("still writing {may_write:?} after the faults stopped: {write:?}"));
            }
            let Some(outcome) = self.ask("converging", |scenario| Ok(scenario.converged(&self.world))) else { return };
            let next_look = match outcome {
                Err(why) if now >= calm + settle => {
                    return self.fail(format_args!("not converged {settle:?} after the faults stopped: {why}"));
                }
                Err(_) => {
                    converged_since = None;
                    (now + 5 * SECOND).min(calm + settle)
                }
                Ok(()) => {
                    let since = *converged_since.get_or_insert(now);
                    last_write.map_or(since, |(at, _)| at.max(since)) + quiet
                }
            };
            if next_look <= now {
                return self.note("converged and quiet");
            }
            sleep_until(next_look).await;
        }
    }

    async fn restart(&self) {
        let old = self.held().await;
        {
            let mut state = self.state.lock();
            state.last_write = None;
            state.processes.values().for_each(|process| process.terminate());
        }
        sleep(RESTART_TIME).await;
        let new = self.held().await;
        let write = self.state.lock().last_write.take();
        if let Some((_, write)) = write {
            self.fail(format_args!("a restart at rest led to a write: {write:?}"));
        } else if old.0 > new.0 || old.1 > new.1 {
            self.fail(format_args!("a leak: there were {old:?} tasks and watches, and after a restart {new:?}"));
        }
    }

    /// How many tasks and watches there are. A sync has a task only while it runs, so this is the least of some looks.
    async fn held(&self) -> (usize, usize) {
        let mut least = (usize::MAX, usize::MAX);
        for _ in 0..4 {
            let in_turns: usize = self.state.lock().processes.values().map(|process| process.task_count()).sum();
            let tasks = in_turns + Handle::current().metrics().num_alive_tasks();
            least = least.min((tasks, self.world.open_watches().len()));
            sleep(Duration::from_millis(700)).await;
        }
        least
    }

    fn end(&self) {
        let mut state = self.state.lock();
        state.weather = Weather::Over;
        state.processes.values().for_each(|process| process.terminate());
    }

    fn upset(&self, upset: Upset, number: usize) {
        let (processes, now) = (Vec::from_iter(self.state.lock().processes.values().cloned()), Instant::now());
        let Some(process) = processes.get(number % processes.len().max(1)) else { return };
        self.note(format_args!("{process} meets {upset:?}"));
        self.tell(match upset {
            Upset::Compact => "the server forgets its history".into(),
            Upset::CloseWatches => "the server closes all watches".into(),
            Upset::Gap(time) => format!("no watch is open for {time:?}, and what happens meanwhile is forgotten"),
            Upset::Partition(time) => format!("{process} is cut off for {time:?}"),
            Upset::Freeze(time) => format!("{process} freezes for {time:?}"),
            Upset::Crash => format!("{process} crashes"),
            Upset::Terminate => format!("{process} is told to stop"),
            Upset::TerminateLeader => "the leader is told to stop".into(),
            Upset::Hold { watch, time } => {
                format!("{process} hears nothing on {} for {time:?}", process.hold(Some(watch), now + time).concat())
            }
            Upset::BlindStandby(time) => format!("a standby hears nothing for {time:?}"),
            Upset::StaleLists => "a list that accepts any version will get the present one".into(),
        });
        let leader = self.holder(None);
        match upset {
            Upset::Compact => self.world.compact(),
            Upset::CloseWatches => self.world.close_watches(),
            Upset::Gap(time) => {
                self.troubled_until(now + time);
                self.state.lock().gap_until = now + time;
                self.world.close_watches();
            }
            Upset::Partition(time) => {
                self.troubled_until(now + time);
                *process.cut_off_until.lock() = now + time;
            }
            Upset::Freeze(time) => self.freeze(process, time),
            Upset::Crash => process.crash(),
            Upset::Terminate => process.terminate(),
            Upset::TerminateLeader => processes.iter().filter(|it| leader == it.name).for_each(|it| it.terminate()),
            Upset::Hold { time, .. } => self.troubled_until(now + time),
            Upset::BlindStandby(time) => {
                // With shards, a standby has work of its own.
                self.settings.shards.iter().for_each(|_| self.troubled_until(now + time));
                let standbys = processes.iter().filter(|it| self.setting.candidates > 0 && leader != it.name);
                standbys.for_each(|standby| _ = standby.hold(None, now + time));
            }
            Upset::StaleLists => self.state.lock().stale_version = Some(self.world.version()),
        }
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
        if self.state.lock().weather != Weather::Trouble {
            return;
        }
        self.state.lock().changes += 1;
        self.state.lock().requests = 0;
        self.world.load(dice);
        self.ask("churning", |scenario| {
            scenario.churn(&self.world);
            Ok(())
        });
        if Instant::now() < self.state.lock().gap_until {
            self.world.compact();
        }
        self.check_invariant();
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

    /// What will happen to a request, and how long it and its reply are on the wire.
    pub fn fate(&self, process: &Process, request: &Request) -> (Option<Mishap>, [Duration; 2]) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.requests += 1;
        if state.requests == MOST_REQUESTS {
            self.fail(format_args!("a hot loop: {MOST_REQUESTS} requests, the last being {request:?}"));
        }
        let unreachable = now < *process.cut_off_until.lock() || (request.is_watch() && now < state.gap_until);
        let mishap = match state.weather {
            _ if unreachable && request.goes_to_a_cluster() => Some(Mishap::Fault(Fault::RefuseConnection)),
            Weather::Trouble => state.strike(request),
            _ => None,
        };
        let wire = match state.weather {
            Weather::Trouble => [(); 2].map(|()| Duration::from_millis(state.random.u64(1..=self.setting.latency))),
            // Renewals are most of a calm run, so they are spared the timer.
            _ if request.unrecorded => [Duration::ZERO; 2],
            // Even a loop of requests must let the clock move.
            _ => [Duration::from_millis(1), Duration::ZERO],
        };
        (mishap, wire)
    }

    /// Checks a request that has reached the cluster. `shard` is that of the sync which made it.
    pub fn landed(&self, process: &Process, shard: Option<u8>, request: &Request, status: Option<StatusCode>) {
        let (code, body) = (status.map_or(0, |status| status.as_u16()), String::from_utf8_lossy(&request.body));
        let is_to_a_cluster = request.goes_to_a_cluster();
        self.note(format_args!("{process} {request:?} {body} -> {code}"));
        if status == Some(StatusCode::NOT_IMPLEMENTED) && is_to_a_cluster {
            self.fail(format_args!("MemoryServer does not model {request:?} {body}"));
        }
        if !is_work(request) {
            return;
        }
        self.note_changes(Actor::Process(process));
        if let Some(evidence) = self.evidence_for_the_story().filter(|_| !is_to_a_cluster || code >= 400) {
            let line = format_args!("{process} gets {code} for {}", subject_of(request));
            evidence.lock().tell_of_write(self.started.elapsed(), line);
        }
        self.state.lock().last_write = Some((Instant::now(), request.clone()));
        if self.setting.candidates > 0 {
            let holder = self.holder(shard);
            if holder != process.name {
                self.fail(format_args!("an unfenced write: {process} sent {request:?} while {holder} held the lease"));
            }
        }
        self.check_invariant();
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
        if let Some(failure) = outcome.and_then(Result::err).filter(|failure| failure.task() != ELECTION_TASK) {
            self.ask("a process exited", |scenario| scenario.exited(&self.world, &failure));
        }
        let mut state = self.state.lock();
        let pause = Duration::from_millis(state.random.u64(1..=3000));
        state.troubled_until = state.troubled_until.max(Instant::now() + pause);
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

impl RunState {
    fn strike(&mut self, request: &Request) -> Option<Mishap> {
        let subject = subject_of(request);
        let made = self.made.entry(subject.clone()).or_default();
        let spot = (subject, std::mem::replace(made, *made + 1));
        if is_work(request) {
            self.finding.writes.push((self.changes, spot.clone()));
        }
        let mishap = match &mut self.strikes {
            Strikes::Random(mix) => mix.mishap(request),
            Strikes::Listed(list) => list.get(&spot).copied(),
        };
        self.finding.struck.extend(mishap.map(|mishap| (spot, mishap)));
        mishap
    }
}

/// Events report on a controller's work, and are no part of it. Nor is the election, or a dry run.
fn is_work(request: &Request) -> bool {
    request.is_write() && !request.unrecorded && !is_about_events(request) && request.query("dryRun").is_none()
}
