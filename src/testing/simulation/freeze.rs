//! Stops all tasks of one simulated process while time goes on, as a paused virtual machine or `SIGSTOP` would.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Holds the moment at which a process may run again.
#[derive(Clone, Default)]
pub struct Freezer(Arc<Mutex<Option<Instant>>>);

impl Freezer {
    /// Takes hold at the end of the present turn. A later call cannot shorten it.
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
}
