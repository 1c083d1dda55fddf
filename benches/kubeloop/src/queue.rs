//! One producer and four workers that do nothing with a key.

use std::sync::Arc;

use contender::{WORKERS, chosen, serve};
use kubeloop::{
    Env, ObjectKey,
    workqueue::{QueueBuilder, WorkQueue, default_controller_rate_limiter},
};
use tokio::task::{JoinSet, yield_now};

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
    if chosen("bare") {
        return pass_through(&keys, WorkQueue::new(), |_| {}).await;
    }
    // As `Context::queue` makes it.
    let builder = QueueBuilder::new().named("bench", &Env::new()).fresh_first(true);
    let queue = builder.rate_limiting(default_controller_rate_limiter());
    pass_through(&keys, WorkQueue::clone(&queue), move |key| queue.forget(key)).await
}

async fn pass_through(
    keys: &[ObjectKey],
    queue: WorkQueue<ObjectKey>,
    after_a_success: impl Fn(&ObjectKey) + Clone + Send + 'static,
) -> usize {
    let mut workers = JoinSet::new();
    for _ in 0..WORKERS {
        let (queue, after_a_success) = (queue.clone(), after_a_success.clone());
        workers.spawn(async move {
            let mut handled = 0;
            while let Some(item) = queue.get().await {
                after_a_success(item.key());
                handled += 1;
            }
            handled
        });
    }
    // tokio makes a handler's task give way after 128 events.
    for burst in keys.chunks(128) {
        for key in burst {
            queue.add(key.clone());
        }
        yield_now().await;
    }
    queue.shut_down();
    workers.join_all().await.into_iter().sum()
}
