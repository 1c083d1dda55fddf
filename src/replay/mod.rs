//! Running controllers against a recording, offline and in virtual time.
//!
//! The controllers and the machinery under them are the ones that run in production, and cannot tell the difference.
//! A replay only gives them another transport (`player.rs`), another clock and leadership (`stand_ins.rs`), and
//! workers that take keys in the recorded order (`workers.rs`). Together these are the stage (`theatre.rs`).
//!
//! A director tells them when to act. `exact.rs` repeats a recording turn by turn. `patient.rs` is for files that do
//! not say when their timers fired: those of format 1, and those that were edited.

mod comparison;
mod cut_syncs;
mod exact;
mod journal;
mod narration;
mod page;
mod patient;
mod player;
mod report;
mod stand_ins;
mod subject;
mod theatre;
mod workers;

use std::sync::Arc;

pub use report::{Difference, Report};
use stand_ins::RecordedLeadership;
use theatre::Theatre;
use tokio::sync::Notify;

use crate::{
    Env,
    client::Client,
    manager::Manager,
    recording::Recording,
    runtime::turns::{OnAlarm, Turns},
    telemetry::trace::Tracer,
};

/// Plays a recording to real controllers, and compares what they write with what was written then.
///
/// Frames, replies, timers and syncs happen in the recorded order, so the code that made a recording repeats it exactly.
/// Writes are compared object by object; timestamps, the names of Events and the leader election are left out.
///
/// ```
/// use kubeloop::{controllers::nodelink, manager::Manager, recording::Recording, replay::Replay};
///
/// let recording = Recording::open("testdata/nodelink.jsonl")?;
/// let report = Replay::new(recording).run(|client| {
///     Manager::new(client).controller("nodelink", |context| nodelink::run(context, nodelink::Config::default()))
/// });
/// report.assert_same();
/// # Ok::<(), kubeloop::recording::RecordingError>(())
/// ```
#[derive(Debug)]
#[must_use = "a replay does nothing until it is run"]
pub struct Replay {
    recording: Recording,
    keep: Keep,
}

/// How much of a replay its report keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Keep {
    Differences,
    #[cfg(feature = "app")]
    Steps,
    StepsAndObjects,
}

impl Replay {
    /// A replay of `recording`.
    pub fn new(recording: Recording) -> Self {
        Self { recording, keep: Keep::Differences }
    }

    /// Keeps every step of the machinery, for [`Report::narrate`] and its like, and the recording, for [`Report::html`].
    pub fn traced(self) -> Self {
        Self { keep: Keep::StepsAndObjects, ..self }
    }

    /// Keeps only the steps, which is enough for a narration.
    #[cfg(feature = "app")]
    pub(crate) fn narrated(self) -> Self {
        Self { keep: Keep::Steps, ..self }
    }

    /// Runs the manager that `build` makes from the replay's client, on a paused runtime of its own.
    ///
    /// # Panics
    ///
    /// If `build` panics, or if the system cannot start a thread.
    pub fn run(self, build: impl FnOnce(Client) -> Manager + Send) -> Report {
        let replay = || {
            let (idle, mut runtime) = (Arc::new(Notify::new()), tokio::runtime::Builder::new_current_thread());
            let parking = idle.clone();
            runtime.enable_time().start_paused(true).on_thread_park(move || parking.notify_waiters());
            runtime.build().expect("a runtime without I/O needs no resources").block_on(self.play(build, idle))
        };
        // On its own thread, so that it can be called from an async test too.
        std::thread::scope(|scope| scope.spawn(replay).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    async fn play(self, build: impl FnOnce(Client) -> Manager, idle: Arc<Notify>) -> Report {
        let header = self.recording.header().clone();
        let theatre = Theatre::new(self.recording, self.keep != Keep::Differences, idle);
        if self.keep == Keep::StepsAndObjects {
            theatre.journal.keep_writes();
        }
        let mut env = Env::simulated(header.started(), header.exact_seed().unwrap_or_default());
        env.clock = theatre.clock.clone();
        env.tracer = Tracer::to(theatre.journal.clone());
        let namespace = header.default_namespace();
        let client = Client::from_transport(theatre.player.clone()).with_env(env).with_default_namespace(namespace);

        let turns = header.exact_seed().map(|_| Turns::new(OnAlarm::Withhold));
        let mut manager = build(client);
        let (role, holdings, curtain) = (theatre.role.clone(), theatre.holdings.clone(), theatre.curtain.clone());
        manager.leadership = Box::new(RecordedLeadership { role, fence: theatre.fence.clone(), holdings, curtain });
        (manager.run_workers, manager.turns) = (theatre.clone(), turns.clone());
        let direct = async {
            match &turns {
                Some(turns) => exact::direct(&theatre, turns).await,
                None => patient::direct(&theatre).await,
            }
            theatre.at_rest().await;
            theatre.stop.cancel();
            let lower_the_curtain = || theatre.curtain.cancel();
            turns.as_ref().map_or_else(lower_the_curtain, |turns| turns.act(lower_the_curtain));
        };
        let (outcome, ()) = tokio::join!(biased; manager.run(theatre.stop.cancelled()), direct);
        Report::new(&theatre, outcome.err())
    }
}
