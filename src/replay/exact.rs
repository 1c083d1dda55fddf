//! The director that repeats a recording turn by turn.
//!
//! The recorded process took its inputs one at a time, and wrote each one down. Here they come again in that order, at
//! the same times and with the same jitter. A timer wakes its task only when its line comes.

use std::time::Duration;

use tokio::time::{Instant, advance};

use super::{
    patient::{REQUEST_PATIENCE, SYNC_PATIENCE},
    theatre::Theatre,
};
use crate::{
    recording::{Entry, Line, Origin},
    runtime::turns::Turns,
    telemetry::trace::Ending,
};

/// tokio's timers fire on whole milliseconds, and those of two runtimes do not line up.
const TICK: Duration = Duration::from_millis(1);

pub(super) async fn direct(theatre: &Theatre, turns: &Turns) {
    let (director, started, mut before) = (ExactDirector { theatre, turns }, Instant::now(), Duration::ZERO);
    for line in &theatre.recording.lines {
        theatre.at_rest().await;
        theatre.journal.turn_to(line.number, line.at);
        if line.at > before {
            // Even if the clock is ahead, what came later must be later.
            director.pass(line.at.saturating_sub(started.elapsed()).max(Duration::from_nanos(1))).await;
        }
        before = line.at;
        director.play(line).await;
    }
}

struct ExactDirector<'a> {
    theatre: &'a Theatre,
    turns: &'a Turns,
}

impl ExactDirector<'_> {
    async fn play(&self, Line { number, entry, .. }: &Line) {
        let Self { theatre, turns } = *self;
        match entry {
            Entry::Wake { task } => self.wake(task).await,
            Entry::Request(call) => {
                if !self.catch_up(REQUEST_PATIENCE, || theatre.player.is_requested(call.id)).await {
                    theatre.journal.not_requested(call);
                }
            }
            Entry::Sync { queue, .. } if theatre.has_no_workers(queue) => {}
            Entry::Sync { queue, key } => {
                // A queue reads the clock to see what is due, and no recording has every reading. So the line decides.
                let start = || turns.act(|| theatre.workers(queue).is_some_and(|workers| workers.start_anyway(key)));
                if !self.catch_up(SYNC_PATIENCE, start).await {
                    theatre.journal.left_the_path(format!("{key} never came into the queue {queue}"));
                }
            }
            Entry::Stop { ending: Ending::AtRest } => {
                // Only changed controllers have such keys, and this is where their extra writes show.
                for (queue, key) in theatre.neglected(*number) {
                    turns.act(|| theatre.start(&queue, &key));
                    theatre.at_rest().await;
                }
                theatre.play(entry);
            }
            _ => turns.act(|| theatre.play(entry)),
        }
    }

    async fn wake(&self, task: &str) {
        if self.theatre.recording.header().origin == Origin::Recorded {
            for _ in 0..2 {
                if !self.turns.has_alarm(task) {
                    self.pass(TICK).await;
                }
            }
        }
        self.turns.wake(task);
    }

    /// With the code that made the recording, `holds` is true at once. Other code may have other timers, so those are
    /// let loose for up to `patience`.
    async fn catch_up(&self, patience: Duration, mut holds: impl FnMut() -> bool) -> bool {
        let (mut pause, mut waited) = (Duration::ZERO, Duration::ZERO);
        while !holds() {
            if waited >= patience {
                return false;
            }
            self.pass(pause).await;
            self.turns.wake_all_with_alarms();
            self.theatre.at_rest().await;
            (pause, waited) = (TICK.max(pause * 2), waited + pause);
        }
        true
    }

    async fn pass(&self, time: Duration) {
        advance(time).await;
        self.theatre.at_rest().await;
    }
}
