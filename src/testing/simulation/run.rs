//! One run: trouble, then calm, and the kit's own checks.

use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Scenario, World,
    evidence::Evidence,
    process::{LEASE, Process},
    trouble::{Mishap, Mix, Upset},
};
use crate::{
    ObjectKey, TaskFailure,
    client::{Client, Request, Resource},
    election::ELECTION_TASK,
    recording::Recorder,
    runtime::{signal::Signal, tasks::panic_message},
    testing::Fault,
};

/// A run that makes more requests than this is in a loop. An ordinary one makes a few hundred.
const MOST_REQUESTS: u32 = 100_000;
/// Enough to stop, start again, take the lease and sync every key.
const RESTART_TIME: Duration = Duration::from_secs(25);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub trouble: Duration,
    pub settle: Duration,
    pub quiet: Duration,
    pub elected: bool,
    pub restart_at_rest: bool,
}

pub struct Run<S> {
    pub world: World,
    pub elected: bool,
    pub replicas: usize,
    /// Whether the server refuses streaming lists, and cuts plain ones into tiny pages.
    pub is_old_server: bool,
    settings: Settings,
    started: Instant,
    scenario: Mutex<S>,
    state: Mutex<RunState>,
    /// The first check that failed.
    pub verdict: Signal<Option<String>>,
    evidence: Option<Arc<Mutex<Evidence>>>,
}

struct RunState {
    mix: Mix,
    weather: Weather,
    processes: BTreeMap<char, Arc<Process>>,
    /// When the last trouble that has begun will be over.
    troubled_until: Instant,
    gap_until: Instant,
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

/// The scenario's dice are apart from those of the faults, so that `S::new` depends on nothing but the seed.
pub fn world(seed: u64) -> (World, Rng) {
    let mut random = Rng::with_seed(seed);
    (World::new(random.fork()), random)
}

impl<S: Scenario> Run<S> {
    pub fn new(settings: Settings, seed: u64, evidence: Option<Arc<Mutex<Evidence>>>) -> Result<Self, String> {
        let ((world, mut random), started) = (world(seed), Instant::now());
        let replicas = if settings.elected { usize::from(random.u8(..3)) } else { 0 };
        let is_old_server = random.bool();
        let state = RunState {
            mix: Mix::new(random),
            weather: Weather::Trouble,
            processes: BTreeMap::new(),
            troubled_until: started,
            gap_until: started,
            requests: 0,
            last_write: None,
        };
        let scenario = match catch_unwind(AssertUnwindSafe(|| S::new(&world))) {
            Ok(scenario) => Mutex::new(scenario),
            Err(panic) => return Err(format!("setting up: {}", panic_message(&*panic))),
        };
        let (state, verdict, elected) = (Mutex::new(state), Signal::default(), replicas > 0);
        Ok(Self {
            world,
            elected,
            replicas: replicas.max(1),
            is_old_server,
            settings,
            started,
            scenario,
            state,
            verdict,
            evidence,
        })
    }

    /// Goes through the trouble and the calm, or up to the first check that fails. Then tells the processes to end.
    pub async fn play(&self) {
        let all_of_it = async {
            self.trouble().await;
            self.calm().await;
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

    async fn trouble(&self) {
        let ends = Instant::now() + self.settings.trouble;
        while Instant::now() < ends {
            // Changes come in bursts, since most faults need two things to happen close together.
            let (pause, upset) = {
                let mix = &mut self.state.lock().mix;
                let longest = if mix.random.bool() { 50 } else { 4000 };
                (mix.time(longest), (mix.random.u8(..4) == 0).then(|| mix.upset()).flatten())
            };
            sleep(pause).await;
            upset.into_iter().for_each(|upset| self.upset(upset));
            self.churn();
        }
        self.state.lock().weather = Weather::Easing;
        // Read again after each wait: a request that is still on the wire may yet meet its mishap.
        loop {
            let until = self.state.lock().troubled_until;
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    async fn calm(&self) {
        self.state.lock().weather = Weather::Calm;
        self.note("the faults have stopped");
        self.ask("calming", |scenario| {
            scenario.calm(&self.world);
            Ok(())
        });
        let Settings { settle, quiet, .. } = self.settings;
        let (calm, mut converged_since) = (Instant::now(), None);
        loop {
            let (now, last_write) = (Instant::now(), self.state.lock().last_write.clone());
            if let Some((_, write)) = last_write.as_ref().filter(|(at, _)| *at > calm + settle) {
                return self.fail(format_args!("still writing {settle:?} after the faults stopped: {write:?}"));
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
        let held = || {
            let in_turns: usize = self.state.lock().processes.values().map(|process| process.task_count()).sum();
            (in_turns + Handle::current().metrics().num_alive_tasks(), self.world.open_watches().len())
        };
        let old = held();
        {
            let mut state = self.state.lock();
            state.last_write = None;
            state.processes.values().for_each(|process| process.terminate());
        }
        sleep(RESTART_TIME).await;
        let (new, write) = (held(), self.state.lock().last_write.take());
        if let Some((_, write)) = write {
            self.fail(format_args!("a restart at rest led to a write: {write:?}"));
        } else if old.0 > new.0 || old.1 > new.1 {
            self.fail(format_args!("a leak: there were {old:?} tasks and watches, and after a restart {new:?}"));
        }
    }

    fn end(&self) {
        let mut state = self.state.lock();
        state.weather = Weather::Over;
        state.processes.values().for_each(|process| process.terminate());
    }

    fn upset(&self, upset: Upset) {
        let process = {
            let RunState { mix, processes, .. } = &mut *self.state.lock();
            processes.values().nth(usize::from(mix.random.u8(..)) % processes.len().max(1)).cloned()
        };
        let (Some(process), now) = (process, Instant::now()) else { return };
        match upset {
            Upset::Compact | Upset::CloseWatches | Upset::Gap(_) => self.note(format_args!("{upset:?}")),
            _ => self.note(format_args!("{process} meets {upset:?}")),
        }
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
            Upset::Freeze(time) => self.freeze(&process, time),
            Upset::Crash => process.crash(),
            Upset::Terminate => process.terminate(),
        }
    }

    pub fn churn(&self) {
        if self.state.lock().weather != Weather::Trouble {
            return;
        }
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
        if state.weather == Weather::Trouble { most.mul_f64(state.mix.random.f64()) } else { Duration::ZERO }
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
            _ if unreachable && request.backend.is_none() => Some(Mishap::Fault(Fault::RefuseConnection)),
            Weather::Trouble => state.mix.mishap(request),
            _ => None,
        };
        let wire = match state.weather {
            Weather::Trouble => [state.mix.latency(), state.mix.latency()],
            // Renewals are most of a calm run, so they are spared the timer.
            _ if request.unrecorded => [Duration::ZERO; 2],
            // Even a loop of requests must let the clock move.
            _ => [Duration::from_millis(1), Duration::ZERO],
        };
        (mishap, wire)
    }

    /// Checks a request that has reached the cluster.
    pub fn landed(&self, process: &Process, request: &Request, status: Option<StatusCode>) {
        let (code, body) = (status.map_or(0, |status| status.as_u16()), String::from_utf8_lossy(&request.body));
        self.note(format_args!("{process} {request:?} {body} -> {code}"));
        if status == Some(StatusCode::NOT_IMPLEMENTED) && request.backend.is_none() {
            self.fail(format_args!("MemoryServer does not model {request:?} {body}"));
        }
        // Events report on a controller's work, and are no part of it. Nor is the election.
        let is_event = request.backend.is_none() && request.bare_path().split('/').nth(5) == Some("events");
        if !request.is_write() || request.unrecorded || is_event {
            return;
        }
        self.state.lock().last_write = Some((Instant::now(), request.clone()));
        if self.elected {
            let lease = self.world.get(&Resource::of::<Lease>(), ObjectKey::new(LEASE.0, LEASE.1)).unwrap_or_default();
            let holder = &lease["spec"]["holderIdentity"];
            if *holder != process.name {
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
        state.processes.insert(replica, process.clone());
        Some(state.mix.random.u64(..))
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
        let pause = state.mix.time(3000);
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
        self.evidence.iter().for_each(|evidence| evidence.lock().note_changes(self.started.elapsed(), &self.world));
        outcome.inspect_err(|why| self.fail(format_args!("{what}: {why}"))).ok()
    }

    pub fn fail(&self, why: impl fmt::Display) {
        if self.verdict.read(Option::is_none) {
            self.note(format_args!("FAILED: {why}"));
            self.verdict.set(Some(format!("after {:.3} s, {why}", self.started.elapsed().as_secs_f64())));
        }
    }

    pub fn note(&self, what: impl fmt::Display) {
        if let Some(evidence) = &self.evidence {
            evidence.lock().note(self.started.elapsed(), what);
        }
    }
}
