//! What each change does to the store, and what handlers hear of it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

#[tokio::test(start_paused = true)]
async fn changes_arrive_unmerged_and_in_order_across_keys() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    watch.event("ADDED", &widget("b", 11)).event("ADDED", &widget("a", 12)).event("MODIFIED", &widget("b", 13));
    watch.event("DELETED", &widget("a", 14));
    assert_eq!(rig.heard.take().await, ["added b@11", "added a@12", "updated b@11 to 13", "deleted a@14"]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_longer_than_the_backlog_loses_nothing() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    watch.bytes(
        (11..2511)
            .map(|n| json!({"type": "ADDED", "object": widget(&format!("w{n}"), n)}).to_string())
            .collect::<String>(),
    );
    assert_eq!(rig.heard.take().await, (11..2511).map(|n| format!("added w{n}@{n}")).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn the_store_decides_between_added_and_updated_and_a_deletion_is_always_told() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1)]).await;
    watch.event("ADDED", &widget("a", 11)).event("MODIFIED", &widget("b", 12)).event("DELETED", &widget("c", 13));
    assert_eq!(rig.heard.take().await, ["updated a@1 to 11", "added b@12", "deleted c@13"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_finds_its_change_or_a_later_one_in_the_cache() {
    let (rig, found) = (Rig::new(plain()), Heard::default());
    let (cache, sink) = (rig.informer.lister(), found.clone());
    rig.informer.add_handler(move |_| sink.0.lock().push(shown(cache.list()).join(" "))).unwrap();
    let watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    assert_eq!(found.take().await, ["a@1 b@2"; 2]);
    watch.event("MODIFIED", &widget("a", 11)).event("DELETED", &widget("a", 12));
    assert_eq!(found.take().await, ["b@2"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_new_snapshot_tells_what_vanished_first_and_then_of_every_object() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("changed", 1), widget("gone", 2), widget("reborn", 3), widget("same", 4)]).await;
    watch.event("MODIFIED", &widget("gone", 11));
    let reborn = with_metadata(widget("reborn", 13), "uid", "another");
    let _watch = rig.relist(watch, 20, &[widget("same", 4), reborn, widget("new", 14), widget("changed", 12)]).await;
    let expected = [
        "updated gone@2 to 11",
        "vanished gone@11",
        "updated changed@1 to 12",
        "added new@14",
        "updated reborn@3 to 13",
        "resynced same@4",
    ];
    assert_eq!(rig.heard.take().await, expected);
    assert_eq!(rig.informer.lister().get(&"reborn".into()).unwrap().identity().uid, "another");
    assert_eq!(rig.informer.lister().resource_version(), "20");
}

#[tokio::test(start_paused = true)]
async fn every_change_moves_the_stores_version_and_a_bookmark_does_nothing_else() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    for (kind, version, events) in [("ADDED", 11, 1), ("BOOKMARK", 12, 0), ("DELETED", 13, 1)] {
        watch.event(kind, &widget("a", version));
        assert_eq!(rig.heard.take().await.len(), events);
        assert_eq!(rig.informer.lister().resource_version(), version.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn even_an_empty_snapshot_syncs_and_nothing_undoes_that() {
    let rig = Rig::new(plain());
    assert!(!rig.informer.has_synced());
    rig.sync(&[]).await.error(500, "InternalError");
    assert!(rig.informer.has_synced());
    rig.stop.cancel();
    settle().await;
    assert!(rig.informer.has_synced() && rig.informer.wait_for_sync().await);
}

#[tokio::test(start_paused = true)]
async fn the_transform_runs_once_on_each_version_and_never_for_tombstones_or_resyncs() {
    let (rig, calls) = (Rig::new(InformerOptions::default().resync(SECOND)), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let transform = move |widget: &mut Widget| {
        counter.fetch_add(1, Relaxed);
        widget.colors.push("painted".into());
    };
    rig.informer.set_transform(transform).unwrap();
    let check = |event: Event<Widget>| event.objects().for_each(|widget| assert_eq!(widget.colors, ["painted"]));
    rig.informer.add_handler(check).unwrap();
    let running = rig.start();

    let stream = rig.script.feed();
    stream.event("ADDED", &widget("a", 1)).event("ADDED", &widget("b", 2)).end_initial_events(10);
    stream.event("ADDED", &widget("c", 11)).event("MODIFIED", &widget("c", 12)).event("DELETED", &widget("c", 13));
    sleep(SECOND * 3 / 2).await;
    rig.script.refuse(422, "Invalid");
    let _watch = rig.relist(stream, 20, &[widget("a", 1)]).await;
    let heard = rig.heard.take().await;
    assert!(heard.contains(&"resynced b@2".into()) && heard.contains(&"vanished b@2".into()), "{heard:?}");
    assert_eq!(calls.load(Relaxed), 5);
    assert!(!running.is_finished());
}

#[test]
fn a_filter_turns_passing_in_and_out_into_adding_and_deleting() {
    let version = |version| Arc::new(serde_json::from_value::<Widget>(widget("a", version)).unwrap());
    let filtered = |event: Event<Widget>| {
        event.filter(|widget| widget.identity().version() >= Some(10)).as_ref().map(describe).unwrap_or_default()
    };
    for (old, new, expected) in
        [(10, 11, "updated a@10 to 11"), (1, 11, "added a@11"), (10, 2, "deleted a@10"), (1, 2, "")]
    {
        assert_eq!(filtered(Event::Updated { old: version(old), new: version(new) }), expected);
    }
    assert_eq!([10, 1].map(|n| filtered(Event::Added { object: version(n), initial: true })), ["listed a@10", ""]);
    let tombstone = |n| filtered(Event::Deleted(crate::informer::Deleted::Tombstone(version(n))));
    assert_eq!([10, 1].map(tombstone), ["vanished a@10", ""]);
}
