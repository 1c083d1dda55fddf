//! What a server should never send.

use super::*;

fn hundred() -> Vec<Value> {
    (0..100).map(|n| if n == 42 { broken } else { widget }(&format!("w{n}"), n + 11)).collect()
}

#[tokio::test(start_paused = true)]
async fn one_undecodable_object_among_100_leaves_the_other_99_working() {
    for way in ["list", "stream", "watch"] {
        let rig = Rig::new(plain().streaming(way == "stream"));
        match way {
            "list" => _ = rig.script.list(200, &hundred()),
            "watch" => _ = rig.script.list(10, &[]),
            _ => {}
        }
        let watch = rig.script.feed();
        if way != "list" {
            hundred().iter().fold(&watch, |watch, object| watch.event("ADDED", object)).end_initial_events(200);
        }
        rig.start();
        assert_eq!((rig.heard.take().await.len(), rig.cached().await.len()), (99, 99), "{way}");
        assert_eq!(metric(&rig.client, "kubeloop_informer_undecodable_objects_total", "widgets"), "1");
        assert_eq!(rig.readiness().await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_stops_decoding_keeps_its_cached_copy_until_it_is_deleted() {
    let rig = Rig::new(plain());
    rig.sync(&[widget("a", 1)]).await.event("MODIFIED", &broken("a", 11));
    let watch = rig.script.feed();
    assert_eq!(rig.asked().await, ["watch at 11"]);
    let watch = rig.relist(watch, 20, &[broken("a", 11)]).await;
    assert_eq!(rig.cached().await, ["a@1"]);
    assert_eq!(rig.heard.take().await, ["resynced a@1"]);

    watch.event("DELETED", &broken("a", 21));
    assert_eq!(rig.heard.take().await, ["vanished a@1"]);
    assert_eq!(rig.cached().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn an_event_of_another_kind_or_without_metadata_is_skipped_and_counts_for_nothing() {
    let rig = Rig::new(plain());
    let mut foreign = widget("a", 11);
    foreign["kind"] = "Gadget".into();
    let watch = rig.sync(&[]).await;
    watch
        .event("ADDED", &foreign)
        .event("BOOKMARK", &foreign)
        .event("ADDED", &json!({}))
        .event("DELETED", &json!(null));
    watch.event("BOOKMARK", &json!({"metadata": {}}));
    watch.event("MODIFIED", &foreign);
    settle().await;
    let remark = rig.client.env().probes.all().iter().find_map(|probe| probe.readiness()?.remark).unwrap();
    assert!(remark.starts_with("it skipped the latest event") && remark.contains("not a Widget"), "{remark}");
    drop(watch);
    sleep(FIRST_BACKOFF).await;
    assert_eq!(rig.heard.take().await, NOTHING);
    assert_eq!(rig.asked().await, ["list at 10"]);
}

#[tokio::test(start_paused = true)]
async fn null_items_empty_the_cache_but_a_reply_that_is_no_list_does_not() {
    let rig = Rig::new(plain());
    rig.sync(&[widget("a", 1)]).await.error(410, "Expired");
    rig.script.ok(&json!({"message": "please log in"}));
    sleep(FIRST_BACKOFF).await;
    assert!(rig.readiness().await.unwrap_err().ends_with("it is not a list: it has no `items`"));
    assert_eq!(rig.cached().await, ["a@1"]);

    rig.script.ok(&json!({"metadata": {"resourceVersion": "20"}, "items": null}));
    sleep(2 * FIRST_BACKOFF).await;
    assert_eq!(rig.heard.take().await, ["vanished a@1"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_body_in_place_of_a_watch_is_named_and_recovered_from() {
    for (body, cause) in [(status(403, "Forbidden").to_string(), "forbidden: GET"), ("<html>".into(), "bad reply: GET")]
    {
        let rig = Rig::new(plain());
        rig.sync(&[]).await.bytes(body);
        assert!(rig.readiness().await.unwrap_err().starts_with(cause));
        let _watch = rig.script.list(20, &[widget("a", 11)]).feed();
        sleep(FIRST_BACKOFF).await;
        assert_eq!((rig.readiness().await, rig.cached().await), (Ok(()), vec!["a@11".into()]));
    }
}
