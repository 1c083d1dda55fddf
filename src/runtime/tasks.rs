//! Ownership of spawned tasks.
//!
//! tokio confines a panic to its task, so a task could die unnoticed in a process that still looks healthy.
//! Here every task belongs to a group that stops and joins it, and the first one to die is reported to the owner.

use std::{any::Any, error::Error, fmt, panic::AssertUnwindSafe, sync::Arc};

use futures_util::{FutureExt, future::RemoteHandle};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use super::{signal::Signal, turns::spawn};

/// Why a task failed.
pub type TaskError = Box<dyn Error + Send + Sync>;

/// A task that panicked or failed for good. The process should end.
///
/// Its [`source`](Error::source) is the error that the task returned.
#[derive(Clone, Debug)]
pub struct TaskFailure {
    task: String,
    cause: Arc<dyn Error + Send + Sync>,
}

impl fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.task, self.cause)
    }
}

impl Error for TaskFailure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}

impl PartialEq for TaskFailure {
    fn eq(&self, other: &Self) -> bool {
        self.task == other.task && self.cause.to_string() == other.cause.to_string()
    }
}

impl Eq for TaskFailure {}

// Nothing can change the error inside, so a panic cannot leave it half changed.
impl std::panic::UnwindSafe for TaskFailure {}
impl std::panic::RefUnwindSafe for TaskFailure {}

impl TaskFailure {
    /// The controller or informer that failed.
    pub fn task(&self) -> &str {
        &self.task
    }
}

/// Starts a task that ends when its handle is dropped. Awaiting the handle gives its output.
pub fn spawn_owned<T: Send + 'static>(name: &str, task: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
    let (task, handle) = task.remote_handle();
    spawn(name, task);
    handle
}

/// A group of tasks. Clones are the same group.
#[derive(Clone)]
pub struct Tasks {
    /// Asks the tasks to finish what they are doing.
    stop: CancellationToken,
    /// Drops them where they stand.
    abort: CancellationToken,
    /// This group's tracker first, then those of its ancestors, which wait for its tasks too.
    trackers: Arc<[TaskTracker]>,
    /// Of this group and all that it is related to, the first one first.
    failures: Arc<Signal<Vec<TaskFailure>>>,
}

impl Tasks {
    pub fn new() -> Self {
        Self {
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
            trackers: Arc::new([TaskTracker::new()]),
            failures: Arc::default(),
        }
    }

    /// A group that can be stopped on its own, and also stops with this one.
    pub fn child(&self) -> Self {
        Self {
            stop: self.stop.child_token(),
            abort: self.abort.child_token(),
            trackers: std::iter::once(TaskTracker::new()).chain(self.trackers.iter().cloned()).collect(),
            failures: self.failures.clone(),
        }
    }

    /// Runs `task` until it ends or the group stops.
    pub fn spawn(&self, name: impl Into<String>, task: impl Future<Output = Result<(), TaskError>> + Send + 'static) {
        let stop = self.stop.clone();
        self.spawn_graceful(name, async move { unless_cancelled(&stop, task).await.unwrap_or(Ok(())) });
    }

    /// Runs a task that watches [`Self::stopping`] itself, and so gets to finish what it is doing.
    pub fn spawn_graceful(
        &self,
        name: impl Into<String>,
        task: impl Future<Output = Result<(), TaskError>> + Send + 'static,
    ) {
        let (group, name) = (self.clone(), name.into());
        let label = name.clone();
        let tracked: Vec<_> = self.trackers.iter().map(TaskTracker::token).collect();
        let task = Box::pin(task.in_current_span());
        let task = async move {
            if let Some(Err(cause)) = unless_cancelled(&group.abort, catch_panic(task)).await.map(|outcome| outcome?) {
                group.fail(name, cause);
            }
            drop(tracked);
        };
        spawn(&label, task);
    }

    pub fn fail(&self, task: String, cause: TaskError) {
        self.failures.update(|failures| failures.push(TaskFailure { task, cause: cause.into() }));
    }

    /// The first failure in this group or any that it is related to.
    pub fn failure(&self) -> Option<TaskFailure> {
        self.failures.read(|failures| failures.first().cloned())
    }

    pub async fn failed(&self) -> TaskFailure {
        self.failures.wait_for(|failures| failures.first().cloned()).await
    }

    /// Waits until a task of this name has failed, though another may have been first.
    pub async fn failure_of(&self, task: &str) {
        self.failures.wait_until(|failures| failures.iter().any(|failure| failure.task == task)).await;
    }

    pub fn stopping(&self) -> &CancellationToken {
        &self.stop
    }

    /// Asks the tasks to stop, and waits until they have.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.join().await;
    }

    /// Waits until no task is left.
    pub async fn join(&self) {
        self.trackers[0].close();
        self.trackers[0].wait().await;
    }

    /// Drops the tasks, and waits until they are gone.
    pub async fn abort(&self) {
        self.abort.cancel();
        self.stop().await;
    }

    /// Ties the tasks to the life of their owner.
    pub fn abort_on_drop(&self) -> DropGuard {
        self.abort.clone().drop_guard()
    }
}

/// Runs `future`, but never polls it again once `token` is cancelled.
pub async fn unless_cancelled<T>(token: &CancellationToken, future: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = token.cancelled() => None,
        output = future => Some(output),
    }
}

/// Turns a panic in `future` into an error that holds its message.
pub async fn catch_panic<T>(future: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(future).catch_unwind().await.map_err(|panic| format!("panicked: {}", panic_message(&*panic)))
}

pub fn panic_message(panic: &dyn Any) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_child_group_reaches_the_owner() {
        let owner = Tasks::new();
        owner.child().spawn("pump", async { panic!("boom") });
        assert_eq!(owner.failed().await.to_string(), "pump: panicked: boom");
    }

    #[tokio::test(start_paused = true)]
    async fn stop_waits_for_graceful_tasks_of_child_groups_and_abort_does_not() {
        let (owner, start) = (Tasks::new(), Instant::now());
        owner.spawn("endless", pending());
        owner.child().spawn_graceful("slow", sleep(Duration::from_secs(5)).map(Ok));
        owner.stop().await;
        assert_eq!(start.elapsed(), Duration::from_secs(5));

        owner.spawn_graceful("stuck", pending());
        owner.abort().await;
        assert_eq!((start.elapsed(), owner.failure()), (Duration::from_secs(5), None));
    }
}
