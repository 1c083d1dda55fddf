//! The tasks on which an informer's handlers run. Does the job of `sharedProcessor.run` and its `wait.Group`.

use futures_util::{
    StreamExt,
    future::{BoxFuture, RemoteHandle},
    stream::FuturesUnordered,
};
use tokio_util::sync::CancellationToken;

use crate::runtime::{
    signal::Signal,
    tasks::{catch_panic, spawn_owned},
};

/// A handler can be added before the informer runs, or from any thread. So its task waits here to be spawned.
#[derive(Default)]
pub struct HandlerTasks {
    unspawned: Signal<Vec<BoxFuture<'static, ()>>>,
    stop: CancellationToken,
}

impl HandlerTasks {
    /// Is cancelled when all handlers are to stop, and can be cancelled alone.
    pub fn new_stop_token(&self) -> CancellationToken {
        self.stop.child_token()
    }

    pub fn add(&self, task: BoxFuture<'static, ()>) {
        self.unspawned.update(|tasks| tasks.push(task));
    }

    /// Spawns the tasks into `running` as they come. Returns only if one panics, with its message.
    pub async fn supervise(&self, running: &mut FuturesUnordered<RemoteHandle<Result<(), String>>>) -> String {
        loop {
            for task in self.unspawned.update(std::mem::take) {
                running.push(spawn_owned("handler", catch_panic(task)));
            }
            tokio::select! {
                biased;
                Some(ended) = running.next() => {
                    if let Err(panic) = ended {
                        return format!("a handler {panic}");
                    }
                }
                () = self.unspawned.wait_until(|tasks| !tasks.is_empty()) => {}
            }
        }
    }

    /// Asks the running tasks to end after their present event, and drops those that never started.
    pub fn stop(&self) {
        self.stop.cancel();
        let never_started = self.unspawned.update(std::mem::take);
        drop(never_started);
    }
}
