//! Keeps a busy task from starving the others on its thread, such as the one that renews the lease.
//!
//! Go interrupts a goroutine that runs for long. tokio only counts how often a task could have waited, and lets it go
//! on 128 times, however long each took.

use std::{cell::Cell, future::poll_fn, pin::pin, time::Duration};

use tokio::{task, time::Instant};

const SLICE: Duration = Duration::from_millis(1);

thread_local! {
    /// Since when the present task has had this thread, if it is [`timed`].
    static RUNNING_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs `task` with a stopwatch, for [`give_way`].
pub async fn timed(task: impl Future<Output = ()>) {
    let mut task = pin!(task);
    let step = |context: &mut std::task::Context<'_>| {
        RUNNING_SINCE.set(Some(Instant::now()));
        let outcome = task.as_mut().poll(context);
        RUNNING_SINCE.set(None);
        outcome
    };
    poll_fn(step).await;
}

/// Lets other tasks run, if this one has had its share. For a loop that might never have to wait.
pub async fn give_way() {
    if RUNNING_SINCE.get().is_some_and(|since| since.elapsed() >= SLICE) {
        task::yield_now().await;
    }
    task::coop::consume_budget().await;
}
