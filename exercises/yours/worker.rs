//! The worker. Chapter 6 explains it. Every Go controller has its own copy, after `examples/workqueue/main.go`.
//!
//! `RateLimitingQueue` joins your queue, your delaying queue and your limiter. Its methods are in
//! `exercises/src/given/rate_limiting.rs`.

use crate::given::rate_limiting::RateLimitingQueue;

/// How often a key is tried again after its first failure.
const MAX_RETRIES: u32 = 3;

/// A sync that did not work.
pub struct SyncError;

pub trait Controller {
    /// Brings one thing to the state that it should be in.
    async fn sync(&self, key: &str) -> Result<(), SyncError>;

    /// Tells a person that `key` will not be tried again.
    fn report_giving_up(&self, key: &str);
}

/// One worker. Several can share a queue.
pub async fn run_worker(queue: &RateLimitingQueue, controller: &impl Controller) {
    while process_next_work_item(queue, controller).await {}
}

/// Waits for a key, syncs it, gives the result to `handle_err`, and tells the queue that it is done with the key.
/// Returns false if the queue has been shut down.
async fn process_next_work_item(queue: &RateLimitingQueue, controller: &impl Controller) -> bool {
    todo!("process_next_work_item")
}

/// Decides what follows a sync. There are three cases: it worked; it failed and has retries left; it has none left.
fn handle_err(queue: &RateLimitingQueue, controller: &impl Controller, key: &str, result: &Result<(), SyncError>) {
    todo!("handle_err")
}
