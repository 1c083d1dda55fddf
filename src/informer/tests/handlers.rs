//! Adding, removing and stopping handlers.

use tokio::sync::Semaphore;

use super::*;
use crate::informer::Registration;

/// Adds a handler that returns from one event for each permit that it is given.
fn slow_handler(rig: &Rig) -> (Registration, Heard, Arc<Semaphore>) {
    let (heard, permits) = (Heard::default(), Arc::new(Semaphore::new(0)));
    let (mut note, gate) = (heard.handler(), permits.clone());
    let handler = move |event| {
        note(event);
        let gate = gate.clone();
        async move { gate.acquire().await.unwrap().forget() }
    };
    (rig.informer.handler().on_event_async(handler).unwrap(), heard, permits)
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_gets_one_event_at_a_time_loses_none_and_delays_nobody() {
    let rig = Rig::new(plain());
    let (_, slow, permits) = slow_handler(&rig);
    let watch = rig.sync(&[]).await;
    (11..1511).for_each(|version| _ = watch.event("MODIFIED", &widget("a", version)));
    let all = rig.heard.take().await;
    assert_eq!(all.len(), 1500);
    assert_eq!(slow.take().await, all[..1]);
    assert_eq!(metric(&rig.client, "kubeloop_informer_handler_backlog", "widgets"), "1499.0");
    permits.add_permits(1500);
    assert_eq!(slow.take().await, all[1..]);
    assert_eq!(rig.asked().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_late_handler_hears_of_the_cache_and_then_of_each_change_once() {
    let (rig, late) = (Rig::new(plain()), Heard::default());
    let watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    watch.event("DELETED", &widget("b", 11)).event("ADDED", &widget("c", 12));
    settle().await;
    watch.event("MODIFIED", &widget("a", 13));
    let registration = rig.informer.add_handler(late.handler()).unwrap();
    assert_eq!(late.take().await, ["listed a@1", "listed c@12", "updated a@1 to 13"]);
    assert!(registration.has_synced());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn handlers_added_from_another_thread_neither_miss_nor_double_a_change() {
    let rig = Rig::new(plain());
    let watch = rig.script.list(10, &[widget("a", 10)]).feed();
    rig.start();
    let mut handlers = Vec::new();
    for version in 11..=300 {
        watch.event("MODIFIED", &widget("a", version));
        if version % 10 == 0 {
            let (sender, versions) = tokio::sync::mpsc::unbounded_channel();
            rig.informer
                .add_handler(move |event| _ = sender.send(event.object().identity().version().unwrap()))
                .unwrap();
            handlers.push(versions);
        }
    }
    for mut versions in handlers {
        let first = versions.recv().await.unwrap();
        for expected in first + 1..=300 {
            assert_eq!(versions.recv().await, Some(expected));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_registration_is_synced_once_its_handler_has_returned_from_the_first_snapshot() {
    let rig = Rig::new(plain());
    let (registration, _, permits) = slow_handler(&rig);
    let watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    watch.event("ADDED", &widget("c", 11));
    for expected in [false, true] {
        assert!(rig.informer.has_synced() && !registration.has_synced());
        permits.add_permits(1);
        settle().await;
        assert_eq!(registration.has_synced(), expected);
    }
    registration.remove();
    assert!(registration.wait_for_sync().await);
}

#[tokio::test(start_paused = true)]
async fn removing_a_handler_discards_its_events_and_only_shutting_it_down_waits() {
    let rig = Rig::new(plain());
    let (registration, heard, permits) = slow_handler(&rig);
    let watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    registration.remove();
    registration.remove();
    assert!(tokio::time::timeout(SECOND, registration.shut_down()).await.is_err());
    permits.add_permits(10);
    registration.shut_down().await;
    assert!(!registration.wait_for_sync().await);

    watch.event("ADDED", &widget("c", 11));
    assert_eq!(heard.take().await, ["listed a@1"]);
    assert_eq!(rig.heard.take().await, ["added c@11"]);
    assert_eq!(metric(&rig.client, "kubeloop_informer_handler_backlog", "widgets"), "0.0");
}

#[tokio::test(start_paused = true)]
async fn stopping_closes_the_watch_waits_for_running_handlers_and_leaves_the_cache_readable() {
    let rig = Rig::new(plain());
    let (_, heard, permits) = slow_handler(&rig);
    let watch = rig.script.list(10, &[widget("a", 1), widget("b", 2)]).feed();
    let running = rig.start();
    settle().await;
    rig.stop.cancel();
    settle().await;
    assert!(watch.is_closed() && !running.is_finished());
    permits.add_permits(10);
    assert_eq!(running.await.unwrap(), Ok(()));
    assert_eq!(heard.take().await, ["listed a@1"]);
    assert_eq!(rig.cached().await, ["a@1", "b@2"]);
}

#[tokio::test(start_paused = true)]
async fn an_informer_runs_once_and_each_setting_has_its_time() {
    let rig = Rig::new(plain());
    let _watch = rig.sync(&[colored("a", 1, &["red"])]).await;
    let informer = &rig.informer;
    assert_eq!(informer.run(async {}).await, Err(InformerError::Started));
    assert_eq!(informer.set_transform(|_| {}), Err(InformerError::Started));
    assert_eq!(informer.set_watch_error_handler(|_| {}), Err(InformerError::Started));
    assert_eq!(shown(informer.add_index("color", |widget| widget.colors.clone()).unwrap().get("red")), ["a@1"]);

    rig.stop.cancel();
    settle().await;
    assert_eq!(informer.run(async {}).await, Err(InformerError::Stopped));
    assert_eq!(informer.add_handler(|_| {}).err(), Some(InformerError::Stopped));
    assert_eq!(informer.add_index("late", |_| vec![]).err(), Some(InformerError::Stopped));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_sync_has_no_timeout_and_ends_when_the_informer_is_dropped() {
    let rig = Rig::new(plain());
    let (registration, running) = (rig.informer.add_handler(|_| {}).unwrap(), rig.start());
    assert!(tokio::time::timeout(3600 * SECOND, rig.informer.wait_for_sync()).await.is_err());
    running.abort();
    assert!(!rig.informer.wait_for_sync().await && !registration.wait_for_sync().await);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_handler_a_transform_or_an_index_stops_the_informer_and_says_why() {
    let plants: [fn(&SharedInformer<Widget>); 3] = [
        |informer| _ = informer.add_handler(|_| panic!("planted")),
        |informer| _ = informer.set_transform(|_| panic!("planted")),
        |informer| _ = informer.add_index("bad", |_| panic!("planted")),
    ];
    for plant in plants {
        let rig = Rig::new(plain());
        plant(&rig.informer);
        let _watch = rig.script.list(10, &[widget("a", 1)]).feed();
        let outcome = rig.start().await.unwrap();
        assert!(matches!(&outcome, Err(InformerError::Panicked(why)) if why.contains("planted")), "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_returns_does_not_hide_the_panic_of_another() {
    let rig = Rig::new(plain());
    rig.informer.handler().on_event_async(|_| std::future::pending()).unwrap();
    rig.informer
        .add_index("bad", |widget| if widget.key().name() == "b" { panic!("planted") } else { vec![] })
        .unwrap();
    let watch = rig.script.list(10, &[widget("a", 1)]).feed();
    let running = rig.start();
    settle().await;
    watch.event("ADDED", &widget("b", 11));
    assert!(matches!(tokio::time::timeout(SECOND, running).await, Ok(Ok(Err(InformerError::Panicked(_))))));
}

#[tokio::test(start_paused = true)]
async fn a_relist_does_not_index_again_what_has_not_changed() {
    let (rig, calls) = (Rig::new(plain()), Arc::new(std::sync::atomic::AtomicU32::new(0)));
    let counted = calls.clone();
    let count = move |_: &Widget| vec![counted.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string()];
    rig.informer.add_index("counted", count).unwrap();
    let watch = rig.script.list(10, &[widget("a", 1)]).feed();
    rig.start();
    settle().await;
    watch.error(410, "Expired");
    let _watch = rig.script.list(12, &[widget("a", 1), widget("b", 11)]).feed();
    sleep(60 * SECOND).await;
    assert_eq!(calls.load(std::sync::atomic::Ordering::Relaxed), 2);
}
