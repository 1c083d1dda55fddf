//! Throttling, retries, timeouts, and the metrics and logs that tell of them.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Level, Metadata, span};

use super::script::*;
use crate::client::{Client, Config, ConflictRetry, Failure, WatchOptions, retry_on_conflict};

#[tokio::test(start_paused = true)]
async fn clones_share_one_bucket_and_go_in_arrival_order() {
    let (script, client) = Script::connect();
    let client = client.with_qps(5.0, 2);
    (0..5).for_each(|_| _ = script.ok(&widget("a", 1)));
    join_all(["a", "b", "c", "d", "e"].map(async |name| widgets(&client.clone()).get(name).await.unwrap())).await;
    let sent = script.timed_requests();
    let sent: Vec<_> =
        sent.iter().map(|(at, request)| (at.as_millis(), request.path.rsplit('/').next().unwrap())).collect();
    assert_eq!(sent, [(0, "a"), (0, "b"), (200, "c"), (400, "d"), (600, "e")]);
}

#[tokio::test(start_paused = true)]
async fn the_default_is_five_requests_a_second_after_ten() {
    let (script, _) = Script::connect();
    let client = Client::new(&Config::new("http://scripted.invalid")).unwrap().map_transport(|_| script.clone());
    for _ in 0..12 {
        script.ok(&widget("a", 1));
        widgets(&client).get("a").await.unwrap();
    }
    assert_eq!(script.request_millis()[9..], [0, 200, 400]);
}

#[tokio::test(start_paused = true)]
async fn a_negative_qps_removes_the_limit() {
    let (script, client) = Script::connect();
    let api = widgets(&client.with_qps(1.0, 1).with_qps(-1.0, 1));
    for _ in 0..3 {
        script.ok(&widget("a", 1));
        api.get("a").await.unwrap();
    }
    assert_eq!(script.request_millis(), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn opening_a_watch_is_free_but_each_retry_is_throttled() {
    let (script, client) = Script::connect();
    let api = widgets(&client.with_qps(0.1, 1));
    script.ok(&widget("a", 1)).reply(429, &[("retry-after", "1")], "").feed();
    api.get("a").await.unwrap();
    drop(api.watch(&WatchOptions::default()).await.unwrap());
    assert_eq!(script.request_millis(), [0, 0, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn only_429_and_5xx_with_whole_seconds_in_retry_after_are_repeated_even_for_a_post() {
    for (code, header, expected) in [
        (429, Some("3"), &[0, 3000][..]),
        (500, Some("0"), &[0, 0]),
        (503, Some("7200"), &[0, 60_000]),
        (429, None, &[0]),
        (503, Some("Fri, 31 Dec 1999 23:59:59 GMT"), &[0]),
        (503, Some("1.5"), &[0]),
        (409, Some("1"), &[0]),
    ] {
        let (script, client) = Script::connect();
        script.reply(code, header.map(|value| ("retry-after", value)).as_slice(), "").ok(&widget("a", 1));
        assert_eq!(widgets(&client).create(&widget("a", 0)).await.is_ok(), expected.len() == 2);
        assert_eq!(script.request_millis(), expected, "{code} {header:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn both_kinds_of_retry_share_a_budget_of_ten_and_the_last_result_is_returned() {
    let (script, client) = Script::connect();
    (0..5).for_each(|_| _ = script.fail(Failure::Lost).reply(500, &[("retry-after", "1")], ""));
    script.reply(503, &[("retry-after", "1")], "");
    assert!(widgets(&client).get("a").await.unwrap_err().is_service_unavailable());
    assert_eq!(script.request_millis(), (0..=10).map(|n| n * 1000).collect::<Vec<_>>());

    script.fail(Failure::Lost).fail(Failure::Lost);
    assert_eq!(widgets(&client.with_max_retries(1)).get("a").await.unwrap_err().failure(), Some(Failure::Lost));
    assert_eq!(script.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_is_retried_for_reads_and_a_timeout_only_for_watches() {
    for (failure, get, create, watch) in [
        (Failure::Lost, true, false, true),
        (Failure::Timeout, false, false, true),
        (Failure::Refused, false, false, false),
        (Failure::Other, false, false, false),
    ] {
        let failing_once = || {
            let (script, client) = Script::connect();
            script.fail(failure).ok(&widget("a", 1));
            widgets(&client)
        };
        assert_eq!(failing_once().get("a").await.is_ok(), get, "{failure:?}");
        assert_eq!(failing_once().create(&widget("a", 0)).await.is_ok(), create, "{failure:?}");
        assert_eq!(failing_once().watch(&WatchOptions::default()).await.is_ok(), watch, "{failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_never_opens_is_an_error() {
    let (script, client) = Script::connect();
    (0..11).for_each(|_| _ = script.fail(Failure::Lost));
    assert_eq!(widgets(&client).watch(&WatchOptions::default()).await.err().unwrap().failure(), Some(Failure::Lost));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_off_is_not_retried() {
    let (script, client) = Script::connect();
    script.feed().bytes("{").fail(Failure::Lost);
    assert_eq!(widgets(&client).get("a").await.unwrap_err().failure(), Some(Failure::Lost));
    assert_eq!(script.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_starts_after_the_throttle_spans_the_retries_and_is_told_to_the_server() {
    let (script, client) = Script::connect();
    let (api, start) = (widgets(&client.with_qps(1.0, 1).with_timeout(Duration::from_millis(2500))), Instant::now());
    script.ok(&widget("a", 1)).reply(503, &[("retry-after", "2")], "").reply(503, &[("retry-after", "2")], "");
    api.get("a").await.unwrap();
    assert_eq!(api.get("a").await.unwrap_err().failure(), Some(Failure::Timeout));
    assert_eq!(start.elapsed().as_millis(), 3500);
    let timeouts: Vec<_> = script.requests().iter().map(|request| request.query("timeout").unwrap()).collect();
    assert_eq!(timeouts, ["2500ms"; 3]);

    script.feed();
    drop(api.watch(&WatchOptions::default().timeout(450 * SECOND)).await.unwrap());
    assert!(script.requests()[0].path.ends_with("?watch=true&allowWatchBookmarks=true&timeoutSeconds=450"));
}

#[tokio::test(start_paused = true)]
async fn seventy_seconds_of_silence_end_a_request_before_or_within_its_body() {
    let ((script, client), start) = (Script::connect(), Instant::now());
    assert_eq!(widgets(&client).get("a").await.unwrap_err().failure(), Some(Failure::Timeout));
    assert_eq!(start.elapsed(), 70 * SECOND);
    let _silent = script.feed();
    assert_eq!(widgets(&client).get("a").await.unwrap_err().failure(), Some(Failure::Timeout));
    assert_eq!(start.elapsed(), 140 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn conflicts_are_retried_until_the_attempts_run_out() {
    for (patience, pauses) in [(ConflictRetry::Quick, &[10, 10, 10, 10][..]), (ConflictRetry::Backoff, &[10, 50, 250])]
    {
        let (script, client) = Script::connect();
        (0..9).for_each(|_| _ = script.refuse(409, "Conflict"));
        let api = widgets(&client);
        assert!(retry_on_conflict(&client, patience, || api.get("a")).await.unwrap_err().is_conflict());
        let times = script.request_millis();
        assert_eq!(times.len(), pauses.len() + 1);
        for (pair, &pause) in times.windows(2).zip(pauses) {
            assert!((pause..=pause + pause / 10).contains(&(pair[1] - pair[0])), "{times:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn anything_but_a_conflict_ends_the_retries() {
    let (script, client) = Script::connect();
    let api = widgets(&client);
    script.refuse(409, "Conflict").refuse(409, "AlreadyExists").refuse(409, "Conflict").ok(&widget("a", 2));
    assert!(retry_on_conflict(&client, ConflictRetry::Quick, || api.get("a")).await.unwrap_err().is_already_exists());
    assert_eq!(show(&retry_on_conflict(&client, ConflictRetry::Quick, || api.get("a")).await.unwrap()), "a@2");
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_counted_by_its_result_and_retries_separately() {
    let (script, client) = Script::connect();
    script.fail(Failure::Lost).reply(503, &[("retry-after", "2")], "").ok(&widget("a", 1));
    widgets(&client).get("a").await.unwrap();
    for code in ["<error>", "503", "200"] {
        assert_eq!(
            metric(&client, "rest_client_requests_total", &format!(r#"code="{code}",method="GET",host="""#)),
            "1"
        );
    }
    for code in ["503", "200"] {
        assert_eq!(metric(&client, "rest_client_request_retries_total", code), "1");
    }
    assert!(!client.env().render_metrics().contains(r#"retries_total{code="<error>""#));
    assert_eq!(metric(&client, "rest_client_request_duration_seconds_sum", r#"verb="GET""#), "3.0");
}

/// Collects this thread's log.
#[derive(Default)]
struct Log(Mutex<Vec<(Level, String)>>);

impl tracing::Subscriber for Log {
    fn event(&self, event: &tracing::Event<'_>) {
        self.0.lock().push((*event.metadata().level(), format!("{event:?}")));
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test(start_paused = true)]
async fn warnings_and_long_waits_are_logged_but_do_not_flood() {
    let log = Arc::new(Log::default());
    // With one subscriber alone, tracing would cache the indifference of another test's thread for all threads.
    let _second = tracing::Dispatch::new(Log::default());
    let _guard = tracing::subscriber::set_default(log.clone());
    let levels = |text: &str| -> Vec<_> {
        log.0.lock().drain(..).filter(|(_, line)| line.contains(text)).map(|(level, _)| level).collect()
    };
    let (script, client) = Script::connect();
    let warnings = [("warning", r#"299 - "old", 299 - "old too""#), ("warning", r#"junk ""#)];
    for code in [200, 404, 200, 200] {
        script.reply(code, &warnings, "");
        assert_eq!(widgets(&client).watch(&WatchOptions::default()).await.is_ok(), code == 200);
    }
    assert_eq!(levels("old"), [&[Level::WARN; 6][..], &[Level::DEBUG; 2]].concat());

    for (qps, expected) in [(20.0, &[][..]), (10.0, &[Level::DEBUG]), (0.5, &[Level::INFO])] {
        let (script, client) = Script::connect();
        script.ok(&widget("a", 1)).ok(&widget("a", 1));
        let api = widgets(&client.with_qps(qps, 1));
        api.get("a").await.and(api.get("a").await).unwrap();
        assert_eq!(levels("QPS limit"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_whose_body_is_lost_is_not_taken_for_an_object_that_exists() {
    let (script, client) = Script::connect();
    script.feed_with(http::StatusCode::CONFLICT).fail(Failure::Lost);
    assert_eq!(widgets(&client).create(&widget("a", 1)).await.unwrap_err().failure(), Some(Failure::Lost));
}
