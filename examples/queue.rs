//! A work queue with no Kubernetes around it: merging, backoff, and giving up. It needs no cluster.

use std::time::Duration;

use kubeloop::workqueue::{Exponential, RateLimitingQueue};

const MAX_RETRIES: u32 = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let queue = RateLimitingQueue::new(Exponential::new(Duration::from_millis(10), Duration::from_secs(1)));
    for key in ["good", "bad", "good", "good"] {
        queue.add(key);
    }
    println!("4 adds, {} keys", queue.len());

    // Dropping `item`, at the end of each round, is client-go's `Done`.
    while let Some(item) = queue.get().await {
        let key = *item.key();
        if key == "good" {
            println!("{key}: done");
            queue.forget(&key);
        } else if queue.num_requeues(&key) < MAX_RETRIES {
            println!("{key}: failed, again in {:?}", queue.add_rate_limited(key));
        } else {
            println!("{key}: failed, giving up");
            queue.forget(&key);
            queue.shut_down();
        }
    }
}
