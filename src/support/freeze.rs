//! Stops all tasks of one simulated process while time goes on, as a paused virtual machine or `SIGSTOP` would.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

tokio::task_local! {
    static CURRENT: Freezer;
}

/// Shared by the tasks of one process. Holds the moment at which they may run again.
#[derive(Clone, Default)]
pub struct Freezer(Arc<Mutex<Option<Instant>>>);

impl Freezer {
    /// Takes hold when the running task next waits. A later call cannot shorten it.
    pub fn freeze_until(&self, thaw: Instant) {
        let mut until = self.0.lock();
        *until = until.max(Some(thaw));
    }

    /// Runs `task`, and the tasks that it spawns through `Tasks`, only while this is not frozen.
    pub async fn govern<T>(self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(CURRENT.scope(self.clone(), task));
        loop {
            let step = poll_fn(|context| {
                let thaw = self.0.lock().filter(|&thaw| Instant::now() < thaw);
                thaw.map_or_else(|| task.as_mut().poll(context).map(Ok), |thaw| Poll::Ready(Err(thaw)))
            });
            match step.await {
                Ok(output) => return output,
                Err(thaw) => sleep_until(thaw).await,
            }
        }
    }

    /// That of the running task. Outside a simulation there is none.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;
    use crate::support::tasks::Tasks;

    #[tokio::test(start_paused = true)]
    async fn a_spawned_task_sleeps_through_its_timer_while_frozen() {
        let (freezer, tasks, start) = (Freezer::default(), Tasks::new(), Instant::now());
        let nap = async {
            sleep(Duration::from_secs(1)).await;
            Ok(())
        };
        freezer.clone().govern(async { tasks.spawn("nap", nap) }).await;
        tokio::task::yield_now().await;
        freezer.freeze_until(start + Duration::from_secs(30));
        tasks.join().await;
        assert_eq!(start.elapsed(), Duration::from_secs(30));
    }
}
