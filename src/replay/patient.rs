//! The director for a file that does not say when its timers fired.
//!
//! The replay then has timers of its own. No gap is ever shorter than it was in the recording, so every timer that had
//! fired by a line has fired here too. Jitter is not the same, so the director waits for what the next line needs.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{sleep, timeout};

use super::theatre::{SyncName, Theatre};
use crate::{
    recording::{Entry, Line},
    telemetry::trace::Ending,
};

const TICK: Duration = Duration::from_millis(1);
/// How late a request may be. The reflector's backoff is random, and lasts up to a minute.
pub(super) const REQUEST_PATIENCE: Duration = Duration::from_secs(90);
/// How late a key may be, and how long one must have waited beside an idle worker to count as never synced.
pub(super) const SYNC_PATIENCE: Duration = Duration::from_secs(1);

pub(super) async fn direct(theatre: &Theatre) {
    let (mut before, mut checked, mut neglected) = (Duration::ZERO, Duration::ZERO, BTreeSet::new());
    for Line { number, at, entry } in &theatre.recording.lines {
        theatre.at_rest().await;
        theatre.journal.turn_to(*number, *at);
        if *at > before {
            sleep(at.saturating_sub(before)).await;
            theatre.at_rest().await;
        }
        if at.saturating_sub(checked) >= SYNC_PATIENCE {
            let still = theatre.neglected(*number);
            start_all(theatre, still.intersection(&neglected)).await;
            (checked, neglected) = (*at, still);
        }
        before = *at;
        match entry {
            Entry::Request(call) => {
                if timeout(REQUEST_PATIENCE, theatre.player.requested(call.id)).await.is_err() {
                    theatre.journal.not_requested(call);
                }
            }
            Entry::Sync { queue, key } => start_when_ready(theatre, queue, key).await,
            Entry::Stop { ending: Ending::AtRest } => {
                start_all(theatre, theatre.neglected(*number).iter()).await;
                theatre.play(entry);
            }
            _ => theatre.play(entry),
        }
    }
}

async fn start_when_ready(theatre: &Theatre, queue: &str, key: &str) {
    let (mut pause, mut waited) = (TICK, Duration::ZERO);
    while !theatre.start(queue, key) && !theatre.has_no_workers(queue) && waited < SYNC_PATIENCE {
        sleep(pause).await;
        theatre.at_rest().await;
        (pause, waited) = (pause * 2, waited + pause);
    }
}

/// Runs syncs that the recording lacks. If the controllers have changed, this is where their extra writes show.
async fn start_all(theatre: &Theatre, syncs: impl Iterator<Item = &SyncName>) {
    for (queue, key) in syncs {
        theatre.start(queue, key);
        theatre.at_rest().await;
    }
}
