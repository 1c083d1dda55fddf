//! Stops a leader that has lost its lease from writing.
//!
//! client-go's election only cancels a context, some time after the loss. A leader that was frozen wakes up with
//! workers that are free to write first. So here each write asks the clock itself.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::time::Instant;

/// The time until which this process may write. It starts closed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }

    pub fn close(&self) {
        *self.0.lock() = None;
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|deadline| Instant::now() < deadline)
    }

    /// Runs `future`, but checks before each step of it, since it may wait for credentials or a connection first.
    pub async fn guard<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|context| if self.is_open() { future.as_mut().poll(context).map(Some) } else { Poll::Ready(None) })
            .await
    }
}
