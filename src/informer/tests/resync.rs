//! Who is reminded of the cache, and when.

use tokio::time::Instant;

use super::*;
use crate::informer::listener::Listener;

/// Adds a handler, and returns the seconds from now at which it is reminded of an object.
fn reminders(rig: &Rig, period: Option<Duration>) -> impl Fn() -> Vec<u64> + use<> {
    let (times, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let sink = times.clone();
    let builder = period.into_iter().fold(rig.informer.handler(), crate::informer::HandlerBuilder::resync);
    builder.on_event(move |event| sink.lock().extend(event.is_resync().then(|| start.elapsed().as_secs()))).unwrap();
    move || times.lock().clone()
}

#[tokio::test(start_paused = true)]
async fn a_resync_shows_every_object_again_without_asking_the_server() {
    let rig = Rig::new(plain().resync(10 * SECOND));
    let _watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    sleep(Duration::from_millis(9997)).await;
    assert_eq!(rig.heard.take().await, NOTHING);
    settle().await;
    assert_eq!(rig.heard.take().await, ["resynced a@1", "resynced b@2"]);
    assert_eq!(rig.asked().await, NOTHING);
    assert_eq!(rig.informer.lister().resource_version(), "10");
}

#[tokio::test(start_paused = true)]
async fn handlers_added_before_the_start_lower_the_check_period_and_keep_their_own() {
    let rig = Rig::new(plain().resync(12 * 3600 * SECOND));
    let handlers = [0, 60, 55, 5].map(|seconds| reminders(&rig, Some(seconds * SECOND)));
    let _watch = rig.sync(&[widget("a", 1)]).await;
    sleep(120 * SECOND).await;
    assert_eq!(
        handlers.map(|times| times()),
        [vec![], vec![60, 120], vec![55, 110], (1..=24).map(|n| 5 * n).collect()]
    );
    assert_eq!(rig.heard.take().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_period_is_the_informers_by_default_at_least_a_second_and_met_at_the_next_check() {
    let rig = Rig::new(plain().resync(3 * SECOND));
    let handlers = [None, Some(SECOND / 10), Some(SECOND * 3 / 2)].map(|period| reminders(&rig, period));
    let _watch = rig.sync(&[widget("a", 1)]).await;
    sleep(6 * SECOND).await;
    assert_eq!(handlers.map(|times| times()), [&[3, 6][..], &[1, 2, 3, 4, 5, 6], &[2, 4, 6]]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_added_after_the_start_gets_no_shorter_period_than_the_checks() {
    let rig = Rig::new(plain().resync(10 * SECOND));
    let _watch = rig.sync(&[widget("a", 1)]).await;
    sleep(5 * SECOND).await;
    let times = reminders(&rig, Some(SECOND));
    sleep(30 * SECOND).await;
    assert_eq!(times(), [14, 24]);
}

#[tokio::test(start_paused = true)]
async fn an_informer_without_a_period_never_resyncs_but_all_hear_of_unchanged_objects_in_a_relist() {
    let rig = Rig::new(plain());
    let times = reminders(&rig, Some(SECOND));
    let watch = rig.sync(&[widget("a", 1)]).await;
    sleep(100 * SECOND).await;
    assert_eq!(times().len(), 0);
    let _watch = rig.relist(watch, 20, &[widget("a", 1)]).await;
    assert_eq!(times().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_was_not_due_at_the_last_check_hears_only_of_real_changes_in_a_relist() {
    let (rig, never) = (Rig::new(plain().resync(10 * SECOND)), Heard::default());
    rig.informer.handler().resync(Duration::ZERO).on_event(never.handler()).unwrap();
    let watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    sleep(10 * SECOND).await;
    drop((rig.heard.take().await, never.take().await));
    let _watch = rig.relist(watch, 20, &[widget("a", 1), widget("b", 11)]).await;
    assert_eq!(rig.heard.take().await, ["resynced a@1", "updated b@2 to 11"]);
    assert_eq!(never.take().await, ["updated b@2 to 11"]);
}

#[tokio::test(start_paused = true)]
async fn the_timer_outlives_a_watch_but_not_a_cycle() {
    let rig = Rig::new(plain().resync(10 * SECOND));
    let times = reminders(&rig, None);
    let watch = rig.sync(&[widget("a", 1)]).await;
    sleep(5 * SECOND).await;
    drop(watch);
    let watch = rig.script.feed();
    sleep(10 * SECOND).await;
    watch.error(410, "Expired");
    sleep(28 * SECOND).await;
    let _watch = rig.script.list(20, &[widget("a", 11)]).feed();
    sleep(11 * SECOND).await;
    assert_eq!(times(), [10, 53]);
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_is_processed_late_does_not_cost_the_next_one() {
    let (mut listener, start) = (Listener::<Widget>::new(10 * SECOND, CancellationToken::new()), Instant::now());
    sleep(11 * SECOND).await;
    assert!(listener.should_resync(start + 10 * SECOND));
    sleep(9 * SECOND).await;
    assert!(listener.should_resync(start + 20 * SECOND));
}
