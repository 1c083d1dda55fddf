//! Snapshots by streaming list.

use super::*;

fn started() -> Rig {
    let rig = Rig::new(InformerOptions::default());
    rig.start();
    rig
}

#[tokio::test(start_paused = true)]
async fn nothing_is_seen_before_the_marked_bookmark_and_the_same_stream_then_goes_on() {
    let rig = started();
    let stream = rig.script.feed();
    stream.event("ADDED", &widget("b", 2)).event("ADDED", &widget("a", 1)).event("ADDED", &widget("c", 3));
    stream.event("MODIFIED", &widget("a", 4)).event("DELETED", &widget("c", 5)).bookmark(6);
    assert_eq!(rig.cached().await, NOTHING);
    assert!(!rig.informer.has_synced());

    stream.end_initial_events(10);
    assert_eq!(rig.heard.take().await, ["listed a@4", "listed b@2"]);
    assert_eq!(rig.informer.lister().resource_version(), "10");
    stream.event("ADDED", &widget("d", 11));
    assert_eq!(rig.heard.take().await, ["added d@11"]);

    let [request] = &rig.script.requests()[..] else { panic!("one request") };
    let query = request.path.replace(&request.query("timeoutSeconds").unwrap(), "N");
    let expected = "?watch=true&allowWatchBookmarks=true&timeoutSeconds=N&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    assert!(query.ends_with(expected), "{query}");
    assert_eq!(metric(&rig.client, "kubeloop_informer_snapshots", r#"method="stream""#), "1");
    drop(stream);
    assert_eq!(rig.asked().await, ["watch at 11"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_closes_early_is_discarded_and_begun_again_from_the_same_version() {
    let rig = started();
    let stream = rig.script.feed();
    stream.event("ADDED", &widget("partial", 1)).bookmark(5);
    sleep(SECOND).await;
    drop(stream);
    rig.script.feed().event("ADDED", &widget("a", 2)).end_initial_events(10);
    assert_eq!(rig.asked().await, ["stream", "stream"]);
    assert_eq!(rig.heard.take().await, ["listed a@2"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_closes_right_after_its_snapshot_ends_the_cycle() {
    let rig = started();
    let stream = rig.script.feed();
    sleep(5 * SECOND).await;
    stream.end_initial_events(10);
    drop(stream);
    assert_eq!(rig.asked().await, ["stream"]);
    sleep(FIRST_BACKOFF).await;
    assert_eq!(rig.asked().await, ["stream at 10"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_down_or_busy_is_asked_for_a_stream_again_after_a_pause() {
    let rig = started();
    rig.script.fail(Failure::Refused).refuse(429, "TooManyRequests");
    sleep(Duration::from_millis(798)).await;
    assert_eq!(rig.asked().await, ["stream"]);
    sleep(3 * FIRST_BACKOFF).await;
    assert_eq!(rig.asked().await, ["stream", "stream"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_version_is_dropped_at_once_and_a_second_refusal_leads_to_a_plain_list() {
    let rig = started();
    rig.script.feed().end_initial_events(10).bookmark(11).error(410, "Expired");
    rig.script.feed().error(410, "Expired");
    rig.script.refuse(410, "Expired");
    sleep(FIRST_BACKOFF).await;
    assert_eq!(rig.asked().await, ["stream", "stream at 11", "stream", "list limit 500"]);
}

#[tokio::test(start_paused = true)]
async fn any_other_failure_falls_back_to_a_plain_list_at_once_and_for_this_cycle_only() {
    let troubles: [fn(&Script); 4] = [
        |script| _ = script.refuse(422, "Invalid"),
        |script| script.feed().error(500, "InternalError"),
        |script| _ = script.feed(),
        |script| _ = script.feed().event("ADDED", &widget("partial", 1)),
    ];
    for trouble in troubles {
        let rig = started();
        trouble(&rig.script);
        rig.script.list(10, &[widget("a", 1)]).feed().error(410, "Expired");
        assert_eq!(rig.asked().await, ["stream", "list at 0 limit 500", "watch at 10"]);
        assert_eq!(rig.heard.take().await, ["listed a@1"]);
        assert_eq!(metric(&rig.client, "kubeloop_informer_snapshots", r#"method="list""#), "1");
        sleep(FIRST_BACKOFF).await;
        assert_eq!(rig.asked().await, ["stream at 10"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_never_marks_its_end_is_given_up_after_30_seconds_though_objects_keep_changing() {
    let rig = started();
    let stream = rig.script.feed();
    for version in 1..=2 {
        sleep(10 * SECOND).await;
        stream.event("ADDED", &widget("a", version));
    }
    sleep(9 * SECOND).await;
    assert_eq!(rig.asked().await, ["stream"]);
    sleep(2 * SECOND).await;
    assert_eq!(rig.asked().await, ["list at 0 limit 500"]);
    assert!(stream.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_is_not_given_up_while_it_flows() {
    let rig = started();
    let stream = rig.script.feed();
    for number in 0..6000 {
        sleep(Duration::from_millis(15)).await;
        stream.event("ADDED", &widget(&format!("w{number}"), 1));
    }
    assert_eq!(rig.asked().await, ["stream"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_always_cut_off_is_reported_and_given_up_for_a_list() {
    let rig = Rig::new(InformerOptions::default());
    let feeds = [(); 5].map(|()| rig.script.feed());
    let _running = rig.start();
    for feed in feeds {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        drop(feed);
    }
    assert!(rig.readiness().await.unwrap_err().contains("ends before it is complete"));
    assert_eq!(
        rig.script.requests().iter().map(Request::is_watch).collect::<Vec<_>>(),
        [true, true, true, true, true, false]
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_does_not_open_makes_a_synced_informer_unready() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    watch.bookmark(11);
    drop(watch);
    tokio::time::sleep(std::time::Duration::from_secs(14)).await;
    assert_eq!(rig.readiness().await, Ok(()));
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert!(rig.readiness().await.unwrap_err().starts_with("unreachable"));
}
