//! Deterministic fault simulation: real managers on the in-memory server and paused time, with every choice drawn
//! from one seed.
//!
//! A run (`run/`) has up to three processes (`process.rs`, `supervisor.rs`). Each talks to the cluster over a link
//! (`link.rs`) on which things go wrong (`trouble.rs`), while the user's scenario (`scenario.rs`) changes the cluster
//! and judges it.
//! What is done to a run is its plan (`plan.rs`). That is drawn at random or made by design (`hunt.rs`), and one that
//! fails is shrunk (`shrink.rs`).

mod driven;
mod evidence;
mod freeze;
mod hunt;
mod link;
mod plan;
mod process;
mod run;
mod scenario;
mod shrink;
mod supervisor;
mod trouble;

use std::{
    fmt,
    num::{NonZero, NonZeroU8},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use evidence::Evidence;
pub use evidence::Trace;
use hunt::Tale;
use parking_lot::Mutex;
use plan::{Plan, Strikes};
use run::{Finding, MakeScenario, Settings, Violation};
pub use scenario::{Scenario, World};
use shrink::shrink;
use tokio::runtime::Runtime;

use crate::{
    manager::Manager,
    replay::{Replay, Report},
};

/// A hunt tells this many tales of this many changes, spoils them in this many ways, and ends in this many storms.
const TALES: u64 = 8;
const TALE_LENGTH: usize = 5;
const SPOILT_RUNS: usize = 600;
const STORMS: u64 = 50;
const SHARDED_REPLICAS: usize = 3;

/// Runs a [`Scenario`] many times, with things going wrong. `docs/testing.md` has an example, and lists the faults.
///
/// A run has a time of trouble and then a calm. Beside the scenario's own checks, it fails unless the cluster
/// converges in the calm, the controllers then write nothing, and every write came from the holder of the lease.
/// Events, dry runs and the lease itself do not count as writes.
#[must_use = "a simulation does nothing until it is run"]
pub struct Simulation<S> {
    settings: Settings,
    /// That of its folder in `evidence_dir`, before the seed.
    name: String,
    evidence_dir: PathBuf,
    /// A run that fails panics, and callers may catch that. This function keeps no state.
    make: AssertUnwindSafe<MakeScenario<S>>,
}

/// With that of its binary, so that no two tests share the folder of their evidence. A test's thread has its name.
fn name_of_the_test() -> Option<String> {
    let (thread, binary) = (std::thread::current(), std::env::current_exe().ok()?);
    // Cargo adds a hash.
    let binary = binary.file_stem()?.to_str()?.split('-').next()?;
    Some(format!("{binary}::{}", thread.name().filter(|name| *name != "main")?))
}

impl<S: Scenario> Simulation<S> {
    /// A simulation whose times suit a controller with the default rate limiter and resync period.
    ///
    /// A key that has used up its retries returns only with the resync. If a sync makes so many requests that storms
    /// bring that about, make [`settle`](Self::settle) longer than the resync period.
    pub fn new() -> Self {
        Self::making(Arc::new(S::new))
    }

    fn making(make: MakeScenario<S>) -> Self {
        let [trouble, settle, quiet] = [60, 240, 330].map(Duration::from_secs);
        let settings = Settings {
            trouble,
            settle,
            quiet,
            elected: true,
            shards: None,
            restart_at_rest: false,
            namespace: "default".into(),
            pause: Duration::from_secs(1),
            waits: Vec::new(),
            first_wait: Duration::ZERO,
        };
        let name = name_of_the_test().unwrap_or_else(|| std::any::type_name::<S>().into());
        Self { settings, name, evidence_dir: "target/simulation".into(), make: AssertUnwindSafe(make) }
    }

    /// For how long faults and churn go on. The default is 60 s.
    pub fn trouble(mut self, time: Duration) -> Self {
        self.settings.trouble = time;
        self
    }

    /// How long the controllers then have to converge and to stop writing. The default is 240 s: enough for a change
    /// of leader and a long backoff. In a hunt's systematic runs, that is too little for the default resync to cover
    /// up a lost event. A storm lasts longer, so there it may. So it may after a `wait`, after about 30 changes, or
    /// with a long `pause`.
    pub fn settle(mut self, time: Duration) -> Self {
        self.settings.settle = time;
        self
    }

    /// For how long they must then write nothing. It should span a resync. The default is 330 s.
    pub fn quiet(mut self, time: Duration) -> Self {
        self.settings.quiet = time;
        self
    }

    /// For how long the controllers must write nothing, before a [hunt](Self::hunt) makes its next change. Only the
    /// writes up to then have faults aimed at them, so make it longer than your `add_after`. The default is 1 s.
    pub fn pause(mut self, time: Duration) -> Self {
        self.settings.pause = time.max(Duration::from_millis(1));
        self
    }

    /// Runs one process at a time and no election, as for [unelected controllers](Manager::unelected_controller).
    /// Otherwise a third of the runs are like that, a third elect their one process, and a third have two.
    pub fn unelected(mut self) -> Self {
        self.settings.elected = false;
        self
    }

    /// Runs three replicas in each storm, which share this many shards of the
    /// [sharded controllers](Manager::sharded_controller). Each write must then come from the holder of its key's shard,
    /// even with [`unelected`](Self::unelected). So leave out a controller that is unelected and writes.
    pub fn shards(mut self, count: NonZeroU8) -> Self {
        self.settings.shards = Some(count);
        self
    }

    /// Ends each run by restarting its processes. The new ones must find nothing to write, and must need as many tasks
    /// and watches as the old ones had come to hold, which shows that those had leaked none.
    ///
    /// The new ones are watched for 25 s and one [`pause`](Self::pause), so make that longer than your `add_after`.
    pub fn restart_at_rest(mut self) -> Self {
        self.settings.restart_at_rest = true;
        self
    }

    /// Where a failure leaves its files. The default is `target/simulation`.
    pub fn evidence_dir(self, dir: impl AsRef<Path>) -> Self {
        Self { evidence_dir: dir.as_ref().to_owned(), ..self }
    }

    /// Looks for bugs: first systematically, and then in random storms.
    ///
    /// It lets the controllers answer a few changes in peace, and then tries about 600 runs in each of which one
    /// thing goes wrong, around each of their writes and each event. Then it [runs](Self::run) the first 50 seeds.
    ///
    /// # Panics
    ///
    /// As [`run`](Self::run) does.
    #[track_caller]
    pub fn hunt(&self) {
        self.hunt_in(TALES, TALE_LENGTH, SPOILT_RUNS);
    }

    /// Runs a random storm for each seed, on as many threads as there are processors. With no seed, it runs none and
    /// passes.
    ///
    /// # Panics
    ///
    /// If a run fails. It is first shrunk to the fewest changes and faults that fail the same check. The message has
    /// its seed, its story, and where its [`Trace`] was saved.
    #[track_caller]
    pub fn run(&self, seeds: impl IntoIterator<Item = u64, IntoIter: Send>) {
        let has_lulls = self.has_lulls();
        self.assert_all_pass(seeds.into_iter().map(|seed| self.storm(seed, has_lulls)));
    }

    /// Runs the storm of one seed, and keeps everything that happens.
    pub fn trace(&self, seed: u64) -> Trace {
        self.trace_of(&self.storm(seed, self.has_lulls())).0
    }

    /// Plays a recording from the run of `seed` to that run's controllers, with [`Replay`].
    pub fn replay(&self, seed: u64, replay: Replay) -> Report {
        replay.run(|client| (self.make)(&World::new(seed)).manager(Manager::new(client)))
    }

    #[track_caller]
    fn hunt_in(&self, tales: u64, length: usize, most_spoilt_runs: usize) {
        let tales = Vec::from_iter((0..tales).map(|seed| Tale::new(seed, length, &self.settings)));
        self.assert_all_pass(tales.iter().flat_map(|tale| (0..=tale.len()).map(|length| tale.peaceful(length))));

        let mut spoilt = Vec::new();
        for tale in &tales {
            let Finding { writes, watches, .. } =
                on_threads(1, || self.run_one(&tale.peaceful(length), None)).remove(0);
            for length in 0..=length {
                let answer = writes.iter().filter(|(changes, _)| *changes == length).map(|(_, spot)| spot.clone());
                spoilt.extend(tale.spoilt(length, &Vec::from_iter(answer), watches));
            }
            if self.settings.elected {
                let writes = on_threads(1, || self.run_one(&tale.with_a_standby(length), None).writes).concat();
                spoilt.extend(writes.into_iter().map(|(length, write)| tale.frozen(length, write)));
            }
        }
        // If there are too many, those that are run are spread over all tales and all ways to fail.
        fastrand::Rng::with_seed(0).shuffle(&mut spoilt);
        self.assert_all_pass(spoilt.into_iter().take(most_spoilt_runs));
        self.run(0..STORMS);
    }

    fn storm(&self, seed: u64, has_lulls: bool) -> Plan {
        let mut plan = Plan::storm(seed, self.settings.trouble, self.settings.elected, has_lulls);
        if self.settings.shards.is_some() {
            plan.setting.candidates = SHARDED_REPLICAS;
        }
        plan
    }

    /// A scenario with a last change of its own can only be judged after that.
    fn has_lulls(&self) -> bool {
        let try_it = || {
            let world = World::new(0);
            _ = catch_unwind(AssertUnwindSafe(|| (self.make)(&world).calm(&world)));
            world.needs_no_last_change.into_inner()
        };
        on_threads(1, || paused_runtime().block_on(async { try_it() }))[0]
    }

    #[track_caller]
    fn assert_all_pass(&self, plans: impl Iterator<Item = Plan> + Send) {
        let Some((_, plan, finding)) = self.first_failure(plans, |_| true) else { return };
        let (seed, Some(first)) = (plan.seed, finding.failure) else { return };
        let is_systematic = matches!(plan.strikes, Strikes::Listed(_));
        let how = if is_systematic { "this run was no storm, so only `hunt` repeats it; " } else { "" };
        let fails_alike =
            |plans: &[Plan]| Some(self.first_failure(plans.iter().cloned(), |it| it.check == first.check)?.0);
        let plan = shrink(Plan { strikes: Strikes::Listed(finding.struck), ..plan }, fails_alike);
        // Evidence is costly and rarely wanted, so it comes from one more run.
        let (trace, story) = self.trace_of(&plan);
        let name = self.name.replace("::", "-").replace(|c: char| !c.is_alphanumeric(), "-");
        let dir = self.evidence_dir.join(format!("{name}-{seed}"));
        _ = std::fs::remove_dir_all(&dir);
        let files = match trace.save(&dir) {
            Ok(()) => format!("the journal and the recordings are in {}", dir.display()),
            Err(error) => format!("cannot write to {}: {error}", dir.display()),
        };
        match trace.failure {
            Some(failure) => panic!("seed {seed} fails: {failure}\n{story}{how}{files}"),
            None => panic!(
                "seed {seed} fails: {}\nthe run did not repeat: look for real time, a hash map's order or randomness that is \
                 not from the seed",
                first.message
            ),
        }
    }

    fn trace_of(&self, plan: &Plan) -> (Trace, String) {
        let evidence = Arc::new(Mutex::new(Evidence::new(plan.seed)));
        let failure = on_threads(1, || self.run_one(plan, Some(evidence.clone())).failure).pop().flatten();
        let evidence = evidence.lock();
        (evidence.trace(failure.map(|failure| failure.message)), evidence.story())
    }

    /// Plans are handed out in order, and those under way are finished, so the first failure is the same each time.
    fn first_failure(
        &self,
        plans: impl Iterator<Item = Plan> + Send,
        counts: impl Fn(&Violation) -> bool + Sync,
    ) -> Option<(usize, Plan, Finding)> {
        let plans = Mutex::new(Some(plans.enumerate()));
        let next = || plans.lock().as_mut()?.next();
        let work = || {
            let mut findings = std::iter::from_fn(next).map(|(nth, plan)| (self.run_one(&plan, None), nth, plan));
            let (finding, nth, plan) = findings.find(|(finding, ..)| finding.failure.as_ref().is_some_and(&counts))?;
            *plans.lock() = None;
            Some((nth, plan, finding))
        };
        let failures = on_threads(thread::available_parallelism().map_or(1, NonZero::get), work);
        failures.into_iter().flatten().min_by_key(|(nth, ..)| *nth)
    }

    fn run_one(&self, plan: &Plan, evidence: Option<Arc<Mutex<Evidence>>>) -> Finding {
        paused_runtime().block_on(supervisor::run(&self.settings, plan, &self.make, evidence))
    }
}

fn paused_runtime() -> Runtime {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O needs no resources")
}

/// Never on the caller's thread, which may be running a runtime of its own.
fn on_threads<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

impl<S: Scenario> Default for Simulation<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> fmt::Debug for Simulation<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Simulation").field(&self.settings).finish()
    }
}
