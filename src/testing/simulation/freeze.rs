//! Stops all tasks of one simulated process while time goes on, as a paused virtual machine or `SIGSTOP` would.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::runtime::tasks::Spawner;

/// Shared by the tasks of one process. Holds the moment at which they may run again.
#[derive(Clone, Default)]
pub struct Freezer(Arc<Mutex<Option<Instant>>>);

impl Freezer {
    /// Takes hold when the running task next waits. A later call cannot shorten it.
    pub fn freeze_until(&self, thaw: Instant) {
        let mut until = self.0.lock();
        *until = until.max(Some(thaw));
    }

    /// Runs `task` only while this is not frozen.
    pub async fn govern<T>(self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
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

    /// Spawns tasks that run only while this is not frozen.
    pub fn spawner(&self) -> Spawner {
        let freezer = self.clone();
        Arc::new(move |task| _ = tokio::spawn(freezer.clone().govern(task)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;
    use crate::runtime::tasks::Tasks;

    #[tokio::test(start_paused = true)]
    async fn a_spawned_task_sleeps_through_its_timer_while_frozen() {
        let (freezer, start) = (Freezer::default(), Instant::now());
        let tasks = Tasks::spawned_by(freezer.spawner());
        let nap = async {
            sleep(Duration::from_secs(1)).await;
            Ok(())
        };
        tasks.spawn("nap", nap);
        tokio::task::yield_now().await;
        freezer.freeze_until(start + Duration::from_secs(30));
        tasks.join().await;
        assert_eq!(start.elapsed(), Duration::from_secs(30));
    }
}
