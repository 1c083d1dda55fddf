//! Snapshots by plain list, and the pauses between cycles.

use super::*;

impl Rig {
    /// The lists among the requests of the next minute.
    async fn lists(&self) -> Vec<String> {
        sleep(60 * SECOND).await;
        self.asked().await.into_iter().filter(|request| request.starts_with("list")).collect()
    }
}

impl Script {
    /// A watch that ends the cycle.
    fn expired_watch(&self) -> &Self {
        self.feed().error(410, "Expired");
        self
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_list_takes_any_version_and_later_ones_nothing_older_than_the_last_seen() {
    let rig = Rig::new(plain());
    rig.script.list(10, &[]).feed().bookmark(15).error(410, "Expired");
    rig.start();
    sleep(FIRST_BACKOFF).await;
    let requests = rig.script.requests();
    assert_eq!(requests.iter().map(summary).collect::<Vec<_>>(), ["list at 0 limit 500", "watch at 10", "list at 15"]);
    assert!(requests.iter().all(|request| request.query("resourceVersionMatch").is_none()));
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_refused_is_dropped_at_once_and_only_until_the_next_snapshot() {
    for reason in ["Expired", "Gone"] {
        let rig = Rig::new(plain());
        rig.script.list(10, &[]).expired_watch().refuse(410, reason).list(20, &[]).expired_watch();
        rig.start();
        sleep(10 * SECOND).await;
        let (times, requests): (Vec<_>, Vec<_>) = rig.script.timed_requests().into_iter().unzip();
        let expected = ["list at 0 limit 500", "watch at 10", "list at 10", "list", "watch at 20", "list at 20"];
        assert_eq!(requests.iter().map(summary).collect::<Vec<_>>(), expected);
        assert_eq!(times[2], times[3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_version_stays_dropped_while_lists_fail() {
    let rig = Rig::new(plain());
    rig.script.list(10, &[]).expired_watch().refuse(410, "Expired").refuse(500, "");
    rig.start();
    assert_eq!(rig.lists().await, ["list at 0 limit 500", "list at 10", "list", "list limit 500"]);
}

#[tokio::test(start_paused = true)]
async fn each_way_of_saying_too_large_drops_the_version() {
    let rig = Rig::new(plain().page_size(0));
    let words = "Too large resource version";
    rig.script.list(20, &[]);
    for (version, message, details) in [
        (30, "", json!({"causes": [{"reason": "ResourceVersionTooLarge"}]})),
        (40, "", json!({"causes": [{"message": words}]})),
        (50, &*format!("Timeout: {words}: 40"), json!({})),
    ] {
        let status =
            json!({"kind": "Status", "status": "Failure", "reason": "Timeout", "message": message, "details": details});
        rig.script.expired_watch().reply(504, &[], status.to_string()).list(version, &[]);
    }
    rig.script.expired_watch().refuse(504, "Timeout");
    rig.start();
    let expected =
        ["list at 0", "list at 20", "list", "list at 30", "list", "list at 40", "list", "list at 50", "list at 50"];
    assert_eq!(rig.lists().await, expected);
}

#[tokio::test(start_paused = true)]
async fn pages_make_one_snapshot_at_the_first_pages_version() {
    let rig = Rig::new(plain());
    rig.script.page(10, "c1", &[widget("a", 1)]);
    rig.start();
    assert_eq!(rig.cached().await, NOTHING);
    rig.script.page(11, "", &[widget("b", 2)]);
    assert_eq!(rig.heard.take().await, ["listed a@1", "listed b@2"]);
    assert_eq!(rig.asked().await, ["list at 0 limit 500", "list continue c1 limit 500", "watch at 10"]);

    // This server pages even what a cache would answer, so it has none that paging would bypass.
    rig.script.expired_watch();
    assert_eq!(rig.lists().await, ["list at 10 limit 500"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_list_that_succeeds_shows_that_the_server_pages() {
    let rig = Rig::new(plain());
    rig.script.page(10, "c1", &[]).refuse(500, "").list(10, &[]).expired_watch();
    rig.start();
    assert_eq!(rig.lists().await[2..], ["list at 0 limit 500", "list at 10"]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_page_discards_the_others_and_asks_for_all_at_once() {
    let rig = Rig::new(plain().page_size(4));
    rig.script.list(10, &[]).expired_watch().page(11, "c1", &[widget("stale", 1)]).refuse(410, "Expired");
    let _watch = rig.script.list(12, &[widget("a", 2)]).feed();
    rig.start();
    assert_eq!(rig.lists().await, ["list at 0 limit 4", "list limit 4", "list continue c1 limit 4", "list"]);
    assert_eq!(rig.heard.take().await, ["added a@2"]);
}

#[tokio::test(start_paused = true)]
async fn pages_that_never_lead_to_an_end_meet_the_backoff() {
    let rig = Rig::new(plain());
    (0..100).for_each(|_| _ = rig.script.page(10, "c1", &[]).refuse(410, "Expired"));
    rig.start();
    assert_eq!(rig.asked().await.len(), 8);

    let rig = Rig::new(plain());
    rig.script.page(10, "c1", &[]).page(10, "c1", &[]);
    rig.start();
    assert!(rig.readiness().await.unwrap_err().contains("a page leads to itself"));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_halfway_leaves_the_cache_alone() {
    let rig = Rig::new(plain());
    rig.sync(&[widget("a", 1)]).await.error(410, "Expired");
    rig.script.page(20, "c1", &[widget("b", 2)]).refuse(500, "");
    rig.script.feed().bytes(format!(r#"{{"metadata": {{}}, "items": [{}"#, widget("c", 3)));
    assert_eq!(rig.lists().await.len(), 4);
    assert_eq!(rig.heard.take().await, NOTHING);
    assert_eq!(rig.cached().await, ["a@1"]);
}

#[tokio::test(start_paused = true)]
async fn pauses_double_to_30_seconds_and_start_over_every_two_minutes_whatever_succeeds() {
    let rig = Rig::new(plain());
    // Failed lists, refused watches and cycles that began well all draw on one sequence.
    for _ in 0..20 {
        rig.script.refuse(500, "").list(10, &[]).fail(Failure::Refused).expired_watch();
    }
    rig.start();
    sleep(600 * SECOND).await;
    let (mut base, mut started, mut bases) = (800, 0, Vec::new());
    for pair in rig.script.request_millis().windows(2).filter(|pair| pair[0] < pair[1]) {
        if pair[0] - started > 120_000 {
            (base, started) = (800, pair[0]);
        }
        assert!((base..=2 * base).contains(&(pair[1] - pair[0])), "{pair:?} after {bases:?}");
        bases.push(base);
        base = (2 * base).min(30_000);
    }
    assert_eq!(bases[..7], [800, 1600, 3200, 6400, 12_800, 25_600, 30_000]);
    assert!(bases[7..].contains(&800));
}

#[tokio::test(start_paused = true)]
async fn making_the_cache_current_takes_the_latest_snapshot_at_once_and_waits_for_it() {
    let rig = Rig::new(plain());
    let (old_watch, moment) = (rig.sync(&[widget("a", 1)]).await, tokio::time::Instant::now());
    rig.informer.make_current(moment);
    let mut current = std::pin::pin!(rig.informer.wait_until_current(moment));
    assert_eq!(rig.asked().await, ["list limit 500"]);
    assert!(old_watch.is_closed());

    rig.script.refuse(500, "");
    assert!(tokio::time::timeout(FIRST_BACKOFF, &mut current).await.is_err());
    let _watch = rig.script.list(20, &[widget("a", 11)]).feed();
    current.await;
    assert_eq!(shown(rig.informer.lister().list()), ["a@11"]);
    assert_eq!(rig.asked().await, ["list limit 500", "watch at 20"]);

    rig.informer.make_current(moment);
    rig.informer.wait_until_current(moment).await;
    assert_eq!(rig.asked().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_began_too_early_does_not_make_the_cache_current() {
    let rig = Rig::new(InformerOptions::default());
    let early = rig.script.feed();
    rig.start();
    early.event("ADDED", &widget("a", 1));
    settle().await;
    let moment = tokio::time::Instant::now();
    rig.informer.make_current(moment);
    early.end_initial_events(10);
    let late = rig.script.feed();
    late.event("ADDED", &widget("a", 11)).end_initial_events(11);
    rig.informer.wait_until_current(moment).await;
    assert_eq!(rig.heard.take().await, ["listed a@11"]);
    assert_eq!(rig.asked().await, ["stream", "stream"]);
}

#[tokio::test(start_paused = true)]
async fn the_list_of_one_of_several_namespaces_may_take_long_while_it_flows() {
    let (script, client) = Script::connect();
    let api = client.api_at::<Widget>(crate::client::Resource::namespaced("v1", "Widget", "w"));
    let informer = SharedInformer::new(api, plain().namespaces(["x"]));
    let slow = script.feed();
    tokio::spawn(informer.run_until(CancellationToken::new()));
    for part in [r#"{"metadata": {"resourceVersion": "5"},"#, r#""items": ["#, "]}"] {
        sleep(50 * SECOND).await;
        slow.bytes(part);
    }
    drop(slow);
    settle().await;
    assert!(informer.has_synced());
    assert!(!client.env().render_metrics().contains("kubeloop_informer_errors_total{"));
}

/// Kubernetes 1.30 sends such a list of `ValidatingAdmissionPolicies`.
#[tokio::test(start_paused = true)]
async fn a_list_that_says_that_it_is_one_may_leave_out_its_items() {
    for options in [plain(), plain().namespaces(["x"])] {
        for (kind, is_a_list) in [("WidgetList", true), ("Widget", false)] {
            let (script, client) = Script::connect();
            let api = client.api_at::<Widget>(crate::client::Resource::namespaced("v1", "Widget", "w"));
            let informer = SharedInformer::new(api, options.clone());
            script.ok(&serde_json::json!({"kind": kind, "metadata": {"resourceVersion": "5"}}));
            tokio::spawn(informer.run_until(CancellationToken::new()));
            settle().await;
            assert_eq!(informer.has_synced(), is_a_list);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_informer_whose_first_list_was_of_the_latest_version_goes_back_to_pages_if_a_whole_list_fails() {
    let rig = Rig::new(plain());
    rig.informer.make_current(tokio::time::Instant::now());
    rig.script.list(20, &[]).expired_watch().refuse(504, "Timeout");
    rig.start();
    assert_eq!(rig.lists().await, ["list limit 500", "list at 20", "list limit 500"]);
}

#[tokio::test(start_paused = true)]
async fn several_namespaces_are_listed_again_in_pages() {
    let (script, client) = Script::connect();
    let api = client.api_at::<Widget>(crate::client::Resource::namespaced("v1", "Widget", "w"));
    script.list(20, &[]).expired_watch();
    tokio::spawn(SharedInformer::new(api, plain().namespaces(["x"])).run_until(CancellationToken::new()));
    sleep(5 * SECOND).await;
    assert_eq!(script.requests()[2].query("limit").as_deref(), Some("500"));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_gets_no_answer_makes_a_synced_informer_unready() {
    let rig = Rig::new(plain());
    rig.sync(&[]).await.error(410, "Expired");
    sleep(14 * SECOND).await;
    assert_eq!(rig.readiness().await, Ok(()));
    sleep(4 * SECOND).await;
    assert!(rig.readiness().await.unwrap_err().starts_with("unreachable"));
}

#[tokio::test(start_paused = true)]
async fn the_second_namespace_is_not_asked_for_a_version_that_the_first_did_not_give() {
    let (script, client) = Script::connect();
    let api = client.api_at::<Widget>(crate::client::Resource::namespaced("example.com/v1", "Widget", "widgets"));
    let informer = SharedInformer::new(api, plain().namespaces(["x", "y"]));
    let no_version = json!({"metadata": {}, "items": []});
    script.ok(&no_version).ok(&no_version);
    tokio::spawn(informer.run_until(CancellationToken::new()));
    settle().await;
    let path = &script.requests()[1].path;
    assert!(path.contains("/namespaces/y/") && !path.contains("resourceVersion"), "{path}");
}

#[tokio::test(start_paused = true)]
async fn the_watches_of_several_namespaces_open_although_only_one_at_a_time_is_admitted() {
    let (script, client) = Script::connect();
    let api = client.api_at::<Widget>(crate::client::Resource::namespaced("example.com/v1", "Widget", "widgets"));
    let informer = SharedInformer::new(api, plain().namespaces(["x", "y"]));
    let first = script.list(1, &[]).list(1, &[]).feed();
    let second = script.refuse(429, "TooManyRequests").feed();
    tokio::spawn(informer.run_until(CancellationToken::new()));
    first.event("ADDED", &widget("x/a", 2));
    second.event("ADDED", &widget("y/b", 3));
    sleep(10 * SECOND).await;
    assert_eq!(informer.lister().keys().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_change_to_an_object_without_a_version_is_no_resync() {
    let rig = Rig::new(plain());
    let at = |color| with_metadata(colored("a", 1, &[color]), "resourceVersion", "");
    let watch = rig.sync(&[at("red")]).await;
    let _watch = rig.relist(watch, 11, &[at("blue")]).await;
    assert_eq!(rig.heard.take().await, ["updated a@ to "]);
}

#[tokio::test(start_paused = true)]
async fn with_a_page_size_a_first_list_that_fails_is_repeated_in_real_pages() {
    let rig = Rig::new(plain().page_size(4));
    let _watch = rig.script.refuse(504, "Timeout").list(10, &[]).feed();
    rig.start();
    assert_eq!(rig.lists().await, ["list at 0 limit 4", "list limit 4"]);
}
