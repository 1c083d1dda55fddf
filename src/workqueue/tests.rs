use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::RngSeed};
use tokio::time::{Instant, advance, timeout};

use super::*;
use crate::Env;

const MS: Duration = Duration::from_millis(1);

fn drain<K: Key>(queue: &WorkQueue<K>) -> Vec<K> {
    std::iter::from_fn(|| queue.try_get().map(|item| item.key().clone())).collect()
}

/// Every key that arrives within an hour, with its time in milliseconds.
async fn arrivals(queue: &WorkQueue<&'static str>) -> Vec<(&'static str, u128)> {
    let (start, mut all) = (Instant::now(), Vec::new());
    while let Ok(Some(item)) = timeout(Duration::from_secs(3600), queue.get()).await {
        all.push((*item.key(), start.elapsed().as_millis()));
    }
    all
}

#[test]
fn keys_come_in_order_and_a_repeated_add_keeps_its_place() {
    let queue = WorkQueue::new();
    ["a", "b", "a", "c"].into_iter().for_each(|key| queue.add(key));
    assert_eq!(drain(&queue), ["a", "b", "c"]);
}

#[test]
fn adds_during_a_run_cause_one_more_run_at_the_tail() {
    let queue = WorkQueue::new();
    queue.add("a");
    let item = queue.try_get().unwrap();
    ["a", "a"].into_iter().for_each(|key| queue.add(key));
    assert!(queue.is_empty() && queue.try_get().is_none());
    queue.add("b");
    drop(item);
    assert_eq!((queue.len(), drain(&queue)), (2, vec!["b", "a"]));
}

#[tokio::test]
async fn get_waits_for_an_add() {
    let queue = WorkQueue::new();
    let mut get = pin!(queue.get());
    assert!(get.as_mut().now_or_never().is_none());
    queue.add("a");
    assert_eq!(*get.await.unwrap().key(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_get_passes_its_wake_up_on() {
    let queue = WorkQueue::new();
    let mut first = Box::pin(queue.get());
    assert!(first.as_mut().now_or_never().is_none());
    let second = tokio::spawn({
        let queue = queue.clone();
        async move { *queue.get().await.unwrap().key() }
    });
    tokio::task::yield_now().await;
    queue.add("a");
    drop(first);
    assert_eq!(timeout(MS, second).await.unwrap().unwrap(), "a");
}

#[tokio::test]
async fn shutdown_ignores_adds_but_hands_out_what_was_ready_or_dirty() {
    let queue = WorkQueue::new();
    ["a", "b"].into_iter().for_each(|key| queue.add(key));
    let held = queue.get().await.unwrap();
    queue.add("a");
    queue.shut_down();
    queue.shut_down();
    queue.add("c");
    assert!(queue.is_shutting_down());
    assert_eq!(*queue.get().await.unwrap().key(), "b");
    assert!(queue.get().await.is_none());
    drop(held);
    assert_eq!(*queue.get().await.unwrap().key(), "a");
}

#[tokio::test]
async fn shutdown_wakes_every_waiting_worker() {
    let queue = WorkQueue::<u8>::new();
    let (one, two, ()) = tokio::join!(biased; queue.get(), queue.get(), async { queue.shut_down() });
    assert!(one.is_none() && two.is_none());
}

#[tokio::test]
async fn drain_waits_for_workers_but_not_for_ready_keys() {
    let queue = WorkQueue::new();
    ["a", "b"].into_iter().for_each(|key| queue.add(key));
    let held = queue.get().await.unwrap();
    let mut drained = pin!(queue.shut_down_with_drain());
    assert!(drained.as_mut().now_or_never().is_none());
    queue.add("c");
    drop(held);
    assert!(drained.now_or_never().is_some());
    assert_eq!(drain(&queue), ["b"]);
}

#[tokio::test]
async fn a_plain_shutdown_releases_a_drain() {
    let queue = WorkQueue::new();
    queue.add("a");
    let _held = queue.get().await;
    let mut drained = pin!(queue.shut_down_with_drain());
    assert!(drained.as_mut().now_or_never().is_none());
    queue.shut_down();
    assert!(drained.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn delayed_keys_arrive_on_time_in_deadline_order() {
    let queue = DelayingQueue::new();
    queue.add_after("late", 3000 * MS);
    queue.add_after("never", Duration::MAX);
    queue.add_after("early", 20 * MS);
    queue.add_after("now", Duration::ZERO);
    assert_eq!(queue.len(), 1);
    assert_eq!(arrivals(&queue).await, [("now", 0), ("early", 20), ("late", 3000)]);
}

#[tokio::test(start_paused = true)]
async fn the_earliest_deadline_of_a_key_wins() {
    let queue = DelayingQueue::new();
    for (key, delay) in [("a", 50), ("a", 70), ("b", 50), ("b", 30)] {
        queue.add_after(key, delay * MS);
    }
    assert_eq!(arrivals(&queue).await, [("b", 30), ("a", 50)]);
}

#[tokio::test(start_paused = true)]
async fn neither_add_nor_forget_cancels_a_deadline() {
    let queue = RateLimitingQueue::new(Exponential::new(50 * MS, Duration::MAX));
    queue.add_rate_limited("a");
    queue.add("a");
    queue.forget(&"a");
    assert_eq!(arrivals(&queue).await, [("a", 0), ("a", 50)]);
}

#[tokio::test(start_paused = true)]
async fn no_deadline_fires_after_shutdown() {
    let queue = DelayingQueue::new();
    queue.add_after("before", MS);
    queue.shut_down_with_drain().await;
    queue.add_after("after", MS);
    tokio::time::sleep(10 * MS).await;
    assert!(queue.get().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_limiter_is_charged_for_merged_and_dropped_adds_and_only_forget_resets_it() {
    let queue = RateLimitingQueue::new(Exponential::new(MS, Duration::MAX));
    assert_eq!([(); 2].map(|()| queue.add_rate_limited("a")), [MS, 2 * MS]);
    assert_eq!(arrivals(&queue).await, [("a", 1)]);
    queue.shut_down();
    queue.add_rate_limited("a");
    assert_eq!(queue.num_requeues(&"a"), 3);
    queue.forget(&"a");
    assert_eq!(queue.num_requeues(&"a"), 0);
}

#[test]
fn a_change_overtakes_ten_thousand_background_keys_only_if_asked_to() {
    for (fresh_first, place) in [(true, 0), (false, 9000)] {
        let queue = QueueBuilder::new().fresh_first(fresh_first).plain();
        (0..10_000).for_each(|key| queue.add_background(key));
        queue.add(9000);
        let order = drain(&queue);
        assert_eq!((order.iter().position(|&key| key == 9000), order.len()), (Some(place), 10_000));
    }
}

#[test]
fn background_keys_get_every_fourth_turn_under_a_constant_stream_of_changes() {
    let queue = QueueBuilder::new().fresh_first(true).plain();
    (0..10_000).for_each(|key| queue.add_background(key));
    let turn = |change| {
        queue.add(change);
        *queue.try_get().unwrap().key()
    };
    let background: Vec<_> = (100_000..140_000).map(turn).skip(3).step_by(4).collect();
    assert_eq!(background, (0..10_000).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn metrics_have_client_gos_names_and_meanings() {
    let env = Env::new();
    let unnamed = QueueBuilder::new().named("", &env).plain();
    unnamed.add("a");
    assert!(!env.render_metrics().contains("workqueue"));

    let queue = QueueBuilder::new().named("q", &env).delaying();
    ["a", "a", "b", "c"].into_iter().for_each(|key| queue.add(key));
    advance(1000 * MS).await;
    let _a = queue.get().await;
    advance(2000 * MS).await;
    let (_b, c) = (queue.get().await, queue.get().await);
    queue.add("a");
    [Duration::ZERO, 9000 * MS, 9999 * MS].into_iter().for_each(|delay| queue.add_after("a", delay));
    advance(4000 * MS).await;
    drop(c);
    queue.shut_down();
    queue.add("d");
    queue.add_after("d", MS);

    let page = env.render_metrics();
    for line in [
        r#"workqueue_adds_total{name="q"} 4"#,
        r#"workqueue_depth{name="q"} 1.0"#,
        r#"workqueue_retries_total{name="q"} 3"#,
        r#"workqueue_queue_duration_seconds_sum{name="q"} 7.0"#,
        r#"workqueue_work_duration_seconds_sum{name="q"} 4.0"#,
        r#"workqueue_unfinished_work_seconds{name="q"} 10.0"#,
        r#"workqueue_longest_running_processor_seconds{name="q"} 6.0"#,
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line} is not in\n{page}");
    }
    assert_eq!(page.matches("workqueue_work_duration_seconds_bucket").count(), 11);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_key_is_lost_or_held_twice(fresh_first: bool, steps in prop::collection::vec((0..7u8, 0..5usize), 0..200)) {
        let queue = QueueBuilder::new().fresh_first(fresh_first).plain();
        let (mut needed, mut held, mut gets) = (BTreeSet::new(), Vec::<WorkItem<usize>>::new(), Vec::new());
        for (step, n) in steps {
            let mut got = None;
            match step {
                0 | 1 => {
                    needed.insert(n);
                    if step == 0 { queue.add(n) } else { queue.add_background(n) }
                }
                2 => gets.push(Box::pin(queue.get())),
                3 if n < gets.len() => drop(gets.remove(n)),
                4 if n < held.len() => drop(held.remove(n)),
                5 if n < gets.len() => {
                    got = gets[n].as_mut().now_or_never().flatten();
                    if got.is_some() {
                        drop(gets.remove(n));
                    }
                }
                6 => got = queue.try_get(),
                _ => {}
            }
            if let Some(item) = got {
                prop_assert!(needed.remove(item.key()), "handed out without an add");
                prop_assert!(held.iter().all(|other| other.key() != item.key()), "held twice");
                held.push(item);
            }
            let ready = needed.iter().filter(|&key| held.iter().all(|item| item.key() != key));
            prop_assert_eq!(queue.len(), ready.count());
        }
        drop((gets, held));
        let mut left = drain(&queue);
        left.sort_unstable();
        prop_assert_eq!(left, Vec::from_iter(needed));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn workers_on_many_threads_never_share_a_key_and_see_every_last_add() {
    let queue = WorkQueue::<usize>::new();
    // The keys that workers hold, and those that were added since a worker last took them.
    let books = Arc::new(Mutex::new((HashSet::new(), HashSet::new())));
    let workers = [(); 4].map(|()| {
        let (queue, books) = (queue.clone(), books.clone());
        tokio::spawn(async move {
            while let Some(item) = queue.get().await {
                assert!(books.lock().0.insert(*item.key()));
                books.lock().1.remove(item.key());
                tokio::task::yield_now().await;
                books.lock().0.remove(item.key());
            }
        })
    });
    for n in 0..50_000 {
        books.lock().1.insert(n % 7);
        queue.add(n % 7);
    }
    queue.shut_down();
    for worker in workers {
        worker.await.unwrap();
    }
    assert_eq!(books.lock().1, HashSet::new());
}
