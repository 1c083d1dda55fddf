//! One producer and four workers that do nothing with a key.

use std::sync::Arc;

use contender::serve;
use kubeloop::{ObjectKey, workqueue::WorkQueue};
use tokio::task::{JoinSet, yield_now};

const WORKERS: usize = 4;

pub async fn run() {
    let mut keys = Arc::<[_]>::default();
    serve(async |command, count| {
        if command == "keys" {
            keys = (0..count).map(|n| ObjectKey::new(&format!("team-{}", n % 50), &format!("pod-{n}"))).collect();
            return "ready".into();
        }
        tokio::spawn(drain(keys.clone())).await.unwrap().to_string()
    })
    .await;
}

async fn drain(keys: Arc<[ObjectKey]>) -> usize {
    let (queue, mut workers) = (WorkQueue::new(), JoinSet::new());
    for _ in 0..WORKERS {
        let queue = queue.clone();
        workers.spawn(async move {
            let mut handled = 0;
            while let Some(_item) = queue.get().await {
                handled += 1;
            }
            handled
        });
    }
    // tokio makes a handler's task give way after 128 events.
    for burst in keys.chunks(128) {
        burst.iter().for_each(|key| queue.add(key.clone()));
        yield_now().await;
    }
    queue.shut_down();
    workers.join_all().await.into_iter().sum()
}
