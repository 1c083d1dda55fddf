//! Following a watch, and what comes after each way in which it can end.

use super::*;

#[tokio::test(start_paused = true)]
async fn each_watch_asks_for_bookmarks_and_draws_its_own_timeout() {
    for (configured, least) in [(0, 300), (60, 300), (1000, 1000)] {
        let rig = Rig::new(plain().min_watch_timeout(configured * SECOND));
        rig.script.list(10, &[]);
        (0..100).for_each(|_| _ = rig.script.feed().bookmark(10));
        rig.start();
        settle().await;
        let mut timeouts = Vec::new();
        for watch in &rig.script.requests()[1..] {
            assert_eq!(watch.query("allowWatchBookmarks").unwrap(), "true");
            timeouts.push(watch.query("timeoutSeconds").unwrap().parse::<u32>().unwrap());
        }
        timeouts.sort_unstable();
        assert!((least..least * 11 / 10).contains(&timeouts[0]), "{timeouts:?}");
        assert!((least * 19 / 10..least * 2).contains(&timeouts[100]), "{timeouts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_watch_is_reopened_at_once_from_the_last_version_whatever_it_looks_like() {
    let rig = Rig::new(plain());
    let mut watch = rig.sync(&[]).await;
    for (kind, version) in [("ADDED", "12"), ("MODIFIED", "7"), ("DELETED", "opaque"), ("BOOKMARK", "30")] {
        watch.event(kind, &with_metadata(widget("a", 0), "resourceVersion", version));
        watch = rig.script.feed();
        assert_eq!(rig.asked().await, [format!("watch at {version}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_or_half_a_frame_is_a_clean_close() {
    let rig = Rig::new(plain());
    rig.sync(&[]).await.bookmark(11).fail(Failure::Lost);
    rig.script.feed().bookmark(12).bytes(r#"{"type": "ADDED", "obj"#);
    rig.script.feed().bookmark(13).fail(Failure::Timeout);
    let _watch = rig.script.feed();
    assert_eq!(rig.asked().await, ["watch at 11", "watch at 12", "watch at 13"]);
    assert_eq!(rig.readiness().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn on_a_watch_from_version_0_the_first_additions_are_no_place_to_resume() {
    let rig = Rig::new(plain());
    rig.script.list(0, &[]).feed().event("ADDED", &widget("a", 9));
    rig.script
        .feed()
        .event("ADDED", &widget("a", 9))
        .event("MODIFIED", &widget("a", 10))
        .event("ADDED", &widget("b", 11));
    rig.start();
    assert_eq!(rig.asked().await[1..], ["watch at 0", "watch at 0", "watch at 11"]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_watch_that_closes_within_a_second_ends_the_cycle() {
    for (millis, next) in [(999, "list at 10"), (1000, "watch at 10")] {
        let rig = Rig::new(plain());
        let watch = rig.sync(&[]).await;
        sleep(Duration::from_millis(millis - 1)).await;
        drop(watch);
        sleep(FIRST_BACKOFF).await;
        assert_eq!(rig.asked().await, [next]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_down_or_busy_is_watched_again_after_a_pause_with_no_list() {
    let troubles: [fn(&Script); 3] = [
        |script| _ = script.fail(Failure::Refused),
        |script| _ = script.refuse(429, "TooManyRequests"),
        |script| script.feed().error(429, "TooManyRequests"),
    ];
    for trouble in troubles {
        let rig = Rig::new(plain());
        rig.sync(&[]).await.bookmark(11);
        trouble(&rig.script);
        let _watch = rig.script.feed();
        sleep(Duration::from_millis(798)).await;
        assert_eq!(rig.asked().await, ["watch at 11"]);
        sleep(FIRST_BACKOFF).await;
        assert_eq!(rig.asked().await, ["watch at 11"]);
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_failure_leads_to_a_list_after_a_pause() {
    let troubles: [fn(&Script); 6] = [
        |script| _ = script.refuse(403, "Forbidden"),
        |script| _ = script.refuse(410, "Expired"),
        |script| _ = script.fail(Failure::Other),
        |script| script.feed().error(500, "InternalError"),
        |script| script.feed().error(410, "Expired"),
        |script| _ = script.feed().event("RENAMED", &widget("a", 12)),
    ];
    for trouble in troubles {
        let rig = Rig::new(plain());
        rig.sync(&[]).await.bookmark(11);
        trouble(&rig.script);
        sleep(Duration::from_millis(798)).await;
        assert_eq!(rig.asked().await, ["watch at 11"]);
        sleep(FIRST_BACKOFF).await;
        assert_eq!(rig.asked().await, ["list at 11"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_error_handler_hears_only_of_failed_lists_and_watches_that_cannot_be_opened() {
    let (rig, errors) = (Rig::new(InformerOptions::default()), Heard::default());
    let sink = errors.clone();
    rig.informer
        .set_watch_error_handler(move |error| sink.0.lock().push(error.status().unwrap().reason.clone()))
        .unwrap();
    rig.script.refuse(422, "Fallback").refuse(500, "List");
    rig.script.refuse(422, "Fallback").list(10, &[]).refuse(429, "Retried").refuse(403, "Watch");
    rig.script.refuse(422, "Fallback").list(10, &[]).feed().error(500, "InStream");
    rig.script.refuse(422, "Fallback").list(10, &[]).feed();
    rig.start();
    sleep(60 * SECOND).await;
    assert_eq!(errors.take().await, ["List", "Watch"]);
    assert_eq!(rig.asked().await.len(), 13);
}

#[tokio::test(start_paused = true)]
async fn readiness_names_the_cause_until_a_watch_is_open_and_falling_behind_is_no_failure() {
    let rig = Rig::new(plain());
    rig.start();
    assert_eq!(rig.readiness().await.unwrap_err(), "not synced yet");
    rig.script.refuse(403, "Forbidden");
    assert!(rig.readiness().await.unwrap_err().starts_with("forbidden: GET /apis/example.com/v1/widgets"));
    let watch = rig.script.list(10, &[widget("a", 1)]).feed();
    sleep(FIRST_BACKOFF).await;
    assert_eq!(rig.readiness().await, Ok(()));
    watch.error(410, "Expired");
    assert_eq!(rig.readiness().await, Ok(()));
    assert_eq!(metric(&rig.client, "kubeloop_informer_errors_total", "widgets.example.com"), "1");
    assert_eq!(metric(&rig.client, "kubeloop_informer_objects", "widgets.example.com"), "1.0");
}

#[tokio::test(start_paused = true)]
async fn an_informer_whose_every_list_is_too_old_to_watch_from_is_not_ready() {
    let rig = Rig::new(plain());
    let watches = [10, 20, 30].map(|version| rig.script.list(version, &[]).feed());
    rig.start();
    for (watch, is_ready) in watches.into_iter().zip([true, true, false]) {
        sleep(10 * SECOND).await;
        watch.error(410, "Expired");
        assert_eq!(rig.readiness().await.is_ok(), is_ready);
    }
    let _watch = rig.script.list(40, &[]).feed();
    sleep(10 * SECOND).await;
    assert_eq!(rig.readiness().await, Ok(()));
}
