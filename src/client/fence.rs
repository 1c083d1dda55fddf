//! Stops a leader that has lost its lease from writing.
//!
//! client-go's election only cancels a context, some time after the loss. A leader that was frozen wakes up with
//! workers that are free to write first. So here each write asks the clock itself.
//!
//! That clock is the system's monotonic one. It runs on while a process is stopped or swapped out, but it may stand
//! still while the whole machine is suspended or its VM is paused. The fence then stays open when the machine wakes,
//! until a renewal finds the new holder or the deadline passes. Nor can it call back a write that has passed it.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::time::Instant;

tokio::task_local! {
    static OF_THIS_SYNC: Fence;
}

/// Which fence the writes of a client are behind.
#[derive(Clone)]
pub(crate) enum Fencing {
    None,
    Fixed(Fence),
    /// That of the [sync](Fence::around_sync) which makes the write. Outside of a sync, it may not write.
    BySync,
}

impl Fencing {
    /// The error says why the caller may not write at all.
    pub fn fence(&self) -> Result<Option<Fence>, &'static str> {
        match self {
            Self::None => Ok(None),
            Self::Fixed(fence) => Ok(Some(fence.clone())),
            Self::BySync => {
                OF_THIS_SYNC.try_get().map(Some).or(Err("a sharded controller may write only in the task of a sync"))
            }
        }
    }
}

/// The time until which this process may write. It starts closed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fence {
    deadline: Arc<Mutex<Option<Instant>>>,
    /// Another fence that must be open too.
    outer: Arc<Mutex<Option<Fence>>>,
    /// When a write last ended without an answer.
    last_unanswered_write: Arc<Mutex<Option<Instant>>>,
    writes_under_way: Arc<Mutex<usize>>,
}

/// A write on its way. Dropping this notes that it may still land.
pub(super) struct InDoubt<'a> {
    fence: &'a Fence,
    is_settled: bool,
}

impl InDoubt<'_> {
    pub fn settle(mut self) {
        self.is_settled = true;
    }
}

impl Drop for InDoubt<'_> {
    fn drop(&mut self) {
        if !self.is_settled {
            *self.fence.last_unanswered_write.lock() = Some(Instant::now());
        }
        *self.fence.writes_under_way.lock() -= 1;
    }
}

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        *self.deadline.lock() = Some(deadline);
    }

    pub fn close(&self) {
        *self.deadline.lock() = None;
    }

    pub fn is_open(&self) -> bool {
        let is_in_time = self.deadline.lock().is_some_and(|deadline| Instant::now() < deadline);
        is_in_time && self.outer.lock().as_ref().is_none_or(Self::is_open)
    }

    /// A new, closed fence that knows of this one's unanswered writes.
    pub fn successor(&self) -> Self {
        Self { deadline: Arc::default(), outer: Arc::default(), ..self.clone() }
    }

    pub fn put_within(&self, outer: &Self) {
        *self.outer.lock() = Some(outer.clone());
    }

    /// Makes this the fence of each write in `sync` by a client that is fenced [by sync](Fencing::BySync).
    pub async fn around_sync<T>(&self, sync: impl Future<Output = T>) -> T {
        OF_THIS_SYNC.scope(self.clone(), sync).await
    }

    pub(super) fn begin_write(&self) -> InDoubt<'_> {
        *self.writes_under_way.lock() += 1;
        InDoubt { fence: self, is_settled: false }
    }

    /// It is now, if one is still under way.
    pub fn last_unanswered_write(&self) -> Option<Instant> {
        if *self.writes_under_way.lock() > 0 { Some(Instant::now()) } else { *self.last_unanswered_write.lock() }
    }

    /// Runs `future`, but checks before each step of it, since it may wait for credentials or a connection first.
    pub async fn guard<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|context| if self.is_open() { future.as_mut().poll(context).map(Some) } else { Poll::Ready(None) })
            .await
    }
}
