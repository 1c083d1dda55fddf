//! Deterministic fault simulation: real managers on the in-memory server and paused time, with every choice drawn
//! from one seed.
//!
//! A run (`run.rs`) has one or two processes (`process.rs`, `supervisor.rs`). Each talks to the cluster over a link (`link.rs`)
//! on which things go wrong (`trouble.rs`), while the user's scenario (`scenario.rs`) changes the cluster and judges it.

mod evidence;
mod freeze;
mod link;
mod process;
mod run;
mod scenario;
mod supervisor;
mod trouble;

use std::{
    fmt,
    marker::PhantomData,
    num::NonZero,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use evidence::Evidence;
pub use evidence::Trace;
use parking_lot::Mutex;
use run::Settings;
pub use scenario::{Scenario, World};

use crate::{
    manager::Manager,
    replay::{Replay, Report},
};

/// Runs a [`Scenario`] once for each seed. `docs/testing.md` has an example, and lists the faults.
///
/// A run has a time of trouble and then a calm. Beside the scenario's own checks, it fails unless the cluster
/// converges in the calm, the controllers then write nothing, and every write came from the holder of the lease.
/// Events and the lease itself do not count as writes.
#[must_use = "a simulation does nothing until it is run"]
pub struct Simulation<S> {
    settings: Settings,
    evidence_dir: PathBuf,
    scenario: PhantomData<fn() -> S>,
}

impl<S: Scenario> Simulation<S> {
    /// A simulation whose times suit a controller with the default rate limiter and resync period.
    pub fn new() -> Self {
        let [trouble, settle, quiet] = [60, 240, 330].map(Duration::from_secs);
        let settings = Settings { trouble, settle, quiet, elected: true, restart_at_rest: false };
        Self { settings, evidence_dir: "target/simulation".into(), scenario: PhantomData }
    }

    /// For how long faults and churn go on. The default is 60 s.
    pub fn trouble(mut self, time: Duration) -> Self {
        self.settings.trouble = time;
        self
    }

    /// How long the controllers then have to converge and to stop writing. The default is 240 s: enough for a change
    /// of leader and a long backoff, but too little for the default resync to cover up a lost event.
    pub fn settle(mut self, time: Duration) -> Self {
        self.settings.settle = time;
        self
    }

    /// For how long they must then write nothing. It should span a resync. The default is 330 s.
    pub fn quiet(mut self, time: Duration) -> Self {
        self.settings.quiet = time;
        self
    }

    /// Runs one process at a time and no election, as for [unelected controllers](Manager::unelected_controller).
    /// Otherwise a third of the runs are like that, a third elect their one process, and a third have two.
    pub fn unelected(mut self) -> Self {
        self.settings.elected = false;
        self
    }

    /// Ends each run by restarting its processes. The new ones must find nothing to write, and must need as many tasks
    /// and watches as the old ones had come to hold, which shows that those had leaked none.
    pub fn restart_at_rest(mut self) -> Self {
        self.settings.restart_at_rest = true;
        self
    }

    /// Where a failure leaves its files. The default is `target/simulation`.
    pub fn evidence_dir(self, dir: impl AsRef<Path>) -> Self {
        Self { evidence_dir: dir.as_ref().to_owned(), ..self }
    }

    /// Runs the seeds, on as many threads as there are processors.
    ///
    /// # Panics
    ///
    /// If a run fails. The message has the first such seed, the check that failed, and where its [`Trace`] was saved.
    #[track_caller]
    pub fn run(&self, seeds: impl IntoIterator<Item = u64, IntoIter: Send>) {
        let Some((seed, failure)) = self.first_failure(seeds.into_iter()) else { return };
        // Evidence is costly and rarely wanted, so it comes from running the seed again.
        let trace = self.trace(seed);
        let name = std::any::type_name::<S>().replace("::", "-").replace(|c: char| !c.is_alphanumeric(), "-");
        let dir = self.evidence_dir.join(format!("{name}-{seed}"));
        let files = match trace.save(&dir) {
            Ok(()) => format!("the journal and the recordings are in {}", dir.display()),
            Err(error) => format!("cannot write to {}: {error}", dir.display()),
        };
        let caveat = if trace.failure.as_ref() == Some(&failure) {
            ""
        } else {
            "\nthe run did not repeat: look for real time, a hash map's order or randomness that is not from the seed"
        };
        panic!("seed {seed} fails: {failure}\n{files}{caveat}");
    }

    /// Runs one seed, and keeps everything that happens.
    pub fn trace(&self, seed: u64) -> Trace {
        let evidence = Arc::new(Mutex::new(Evidence::new(seed)));
        let failure = on_threads(1, || self.run_one(seed, Some(evidence.clone()))).pop().flatten();
        evidence.lock().trace(failure)
    }

    /// Plays a recording from the run of `seed` to that run's controllers, with [`Replay`].
    pub fn replay(&self, seed: u64, replay: Replay) -> Report {
        replay.run(|client| S::new(&run::world(seed).0).manager(Manager::new(client)))
    }

    /// Seeds are handed out in order, and those under way are finished, so the first failure is the same each time.
    fn first_failure(&self, seeds: impl Iterator<Item = u64> + Send) -> Option<(u64, String)> {
        let seeds = Mutex::new(Some(seeds.enumerate()));
        let next = || seeds.lock().as_mut()?.next();
        let work = || {
            let failure = std::iter::from_fn(next).find_map(|(nth, seed)| Some((nth, seed, self.run_one(seed, None)?)));
            failure.inspect(|_| *seeds.lock() = None)
        };
        let failures = on_threads(thread::available_parallelism().map_or(1, NonZero::get), work);
        failures.into_iter().flatten().min().map(|(_, seed, failure)| (seed, failure))
    }

    fn run_one(&self, seed: u64, evidence: Option<Arc<Mutex<Evidence>>>) -> Option<String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime without I/O needs no resources").block_on(supervisor::run::<S>(
            self.settings,
            seed,
            evidence,
        ))
    }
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
