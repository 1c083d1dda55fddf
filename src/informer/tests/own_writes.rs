//! What this process wrote is in its caches before the watch says so.

use super::*;
use crate::{
    PartialObjectMetadata,
    client::{DeleteOptions, Patch, Resource},
    selector::FieldSelector,
};

impl Rig {
    /// A write that the server answers with `reply`. Replies that come late are simply given late.
    async fn write(&self, reply: &Value) {
        self.script.ok(reply);
        widgets(&self.client).patch("any", &Patch::merge(json!({}))).await.unwrap();
    }

    async fn delete(&self, name: &str, reply: &Value) {
        self.script.ok(reply);
        widgets(&self.client).delete(name, &DeleteOptions::default()).await.unwrap();
    }
}

fn deleted(uid: &str) -> Value {
    json!({"kind": "Status", "status": "Success", "details": {"uid": uid}})
}

#[tokio::test(start_paused = true)]
async fn a_write_shows_at_once_through_every_way_of_reading_but_only_the_watch_tells_handlers() {
    for packed in [false, true] {
        let rig = Rig::new(plain().packed(packed));
        let index = rig.informer.add_index("color", |widget| widget.colors.clone()).unwrap();
        let (cache, watch) =
            (rig.informer.lister(), rig.sync(&[colored("b", 1, &["red"]), colored("c", 2, &["grey"])]).await);
        let (changed, created) = (colored("b", 11, &["blue"]), colored("a", 12, &["blue"]));
        rig.write(&changed).await;
        rig.write(&created).await;
        rig.delete("c", &deleted("uid-c")).await;
        for (kind, echo, heard) in [
            ("BOOKMARK", widget("", 10), &[][..]),
            ("MODIFIED", changed, &["updated b@1 to 11"]),
            ("ADDED", created, &["added a@12"]),
            ("DELETED", widget("c", 13), &["deleted c@13"]),
        ] {
            watch.event(kind, &echo);
            assert_eq!(rig.heard.take().await, heard);
            assert_eq!((show(&*cache.get(&"b".into()).unwrap()), cache.get(&"c".into())), ("b@11".into(), None));
            assert_eq!([shown(cache.list()), shown(index.get("blue"))], [["a@12", "b@11"]; 2]);
            assert_eq!([cache.keys(), index.keys("blue")], [["a".into(), "b".into()], ["a".into(), "b".into()]]);
            assert_eq!((index.values(), index.get_any(&["red", "grey"])), (vec!["blue".into()], vec![]));
        }
        let store = cache.store.read();
        assert!(store.contents().objects.iter().all(|(key, watched)| Arc::ptr_eq(watched, store.get(key).unwrap())));
    }
}

#[tokio::test(start_paused = true)]
async fn writes_are_filed_once_so_a_watch_that_lags_does_not_slow_every_look_up() {
    let rig = Rig::new(plain());
    let (watch, calls) = (rig.sync(&[colored("a", 1, &["red"])]).await, Arc::new(Mutex::new(0)));
    rig.write(&colored("a", 11, &["green"])).await;
    let counted = calls.clone();
    let index = rig.informer.add_index("late", move |widget| {
        *counted.lock() += 1;
        widget.colors.clone()
    });
    let index = index.unwrap();
    assert_eq!((index.values(), shown(index.get("green"))), (vec!["green".into()], vec!["a@11".into()]));
    assert_eq!(*calls.lock(), 2);

    rig.write(&colored("a", 12, &["blue"])).await;
    assert_eq!(index.values(), ["blue"]);
    watch.event("MODIFIED", &colored("a", 13, &["grey"]));
    rig.heard.take().await;
    assert_eq!(index.values(), ["grey"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_outlasts_older_news_however_long_and_gives_way_to_newer() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1)]).await;
    rig.write(&widget("a", 100)).await;
    watch.event("MODIFIED", &widget("a", 11));
    let watch = rig.relist(watch, 99, &[widget("a", 11)]).await;
    sleep(299 * SECOND).await;
    assert_eq!(rig.cached().await, ["a@100"]);
    watch.event("MODIFIED", &widget("a", 101));
    assert_eq!(rig.cached().await, ["a@101"]);

    rig.write(&widget("b", 102)).await;
    let _watch = rig.relist(watch, 110, &[]).await;
    assert_eq!(rig.cached().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_never_rolls_the_cache_back() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    watch.event("ADDED", &widget("a", 12));
    settle().await;
    for (name, version) in [("a", 11), ("b", 14), ("b", 13)] {
        rig.write(&widget(name, version)).await;
    }
    assert_eq!(rig.cached().await, ["a@12", "b@14"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_never_revives_an_object() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("watched", 1), widget("ours", 2)]).await;
    watch.event("DELETED", &widget("watched", 12));
    settle().await;
    rig.delete("ours", &deleted("uid-ours")).await;
    rig.delete("unseen", &deleted("uid-unseen")).await;
    for (name, version) in [("watched", 11), ("ours", 13), ("unseen", 14)] {
        rig.write(&widget(name, version)).await;
    }
    assert_eq!(rig.cached().await, NOTHING);
    watch.event("MODIFIED", &widget("ours", 13));
    assert_eq!(rig.cached().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_hides_one_object_and_not_its_name() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    rig.delete("a", &widget("a", 11)).await;
    assert_eq!(rig.cached().await, ["b@2"]);
    rig.write(&with_metadata(widget("a", 12), "uid", "second")).await;
    watch.event("DELETED", &widget("a", 11));
    assert_eq!(rig.cached().await, ["a@12", "b@2"]);

    // The reply to our deletion comes after someone else's new object.
    watch.event("DELETED", &widget("b", 13)).event("ADDED", &with_metadata(widget("b", 14), "uid", "second"));
    settle().await;
    rig.delete("b", &deleted("uid-b")).await;
    assert_eq!(show(&*rig.informer.lister().get(&"b".into()).unwrap()), "b@14");
}

#[tokio::test(start_paused = true)]
async fn an_object_stays_while_a_finalizer_or_a_grace_period_holds_it() {
    let rig = Rig::new(plain());
    let _watch = rig.sync(&[widget("a", 1), widget("b", 2)]).await;
    let ending = |name, version, grace: u64, finalizers: &[&str]| {
        let marked = with_metadata(widget(name, version), "deletionTimestamp", "2020-01-01T00:00:00Z");
        with_metadata(with_metadata(marked, "deletionGracePeriodSeconds", grace), "finalizers", finalizers)
    };
    rig.delete("a", &ending("a", 11, 0, &["hold"])).await;
    rig.delete("b", &ending("b", 12, 30, &[])).await;
    assert_eq!(rig.cached().await, ["a@11", "b@12"]);
    rig.write(&ending("a", 11, 0, &[])).await;
    assert_eq!(rig.cached().await, ["b@12"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_moves_an_object_into_and_out_of_a_selection() {
    let rig = Rig::narrowed(plain(), |api| api.labels("on".parse().unwrap()));
    let on = |name, version| with_metadata(widget(name, version), "labels", json!({"on": ""}));
    let watch = rig.sync(&[on("a", 1)]).await;
    // The watch will never mention the second write to `a`, nor `c` at all.
    for reply in [widget("a", 11), on("b", 12), widget("a", 13), widget("c", 14)] {
        rig.write(&reply).await;
    }
    assert_eq!(rig.cached().await, ["b@12"]);
    watch.event("DELETED", &on("a", 11)).event("ADDED", &on("b", 12));
    assert_eq!(rig.cached().await, ["b@12"]);
    watch.event("ADDED", &on("a", 15));
    assert_eq!(rig.cached().await, ["a@15", "b@12"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_object_shows_only_where_the_watch_is_sure_to_bring_it() {
    let unknowable = FieldSelector::everything().and_not_equals("spec.size", "1");
    for (fields, expected) in [(FieldSelector::name("a"), &["a@11"][..]), (unknowable, &[])] {
        let rig = Rig::narrowed(plain(), |api| api.fields(fields));
        let _watch = rig.sync(&[]).await;
        rig.write(&widget("a", 11)).await;
        rig.write(&widget("b", 12)).await;
        assert_eq!(rig.cached().await, expected);
    }
    let rig =
        Rig::narrowed(plain(), |api| api.client().api_at(Resource::namespaced("v1", "Widget", "w")).namespace("x"));
    let _watch = rig.sync(&[]).await;
    rig.write(&widget("x/of-another-resource", 11)).await;
    for reply in [widget("x/a", 12), widget("y/a", 13)] {
        rig.script.ok(&reply);
        rig.client.api_at::<Widget>(Resource::namespaced("v1", "Widget", "w")).create(&reply).await.unwrap();
    }
    assert_eq!(shown(rig.informer.lister().in_namespace("x")), ["x/a@12"]);
    assert_eq!(rig.cached().await, ["x/a@12"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_passes_the_transform_and_shows_even_if_it_went_through_a_metadata_only_api() {
    let rig = Rig::new(plain());
    rig.informer.set_transform(|widget| widget.colors.push("painted".into())).unwrap();
    let _watch = rig.sync(&[]).await;
    rig.write(&colored("a", 11, &["red"])).await;
    rig.script.ok(&colored("a", 12, &["blue"]));
    let metadata = rig.client.api_at::<PartialObjectMetadata>(widgets(&rig.client).resource().clone());
    metadata.patch("a", &Patch::merge(json!({}))).await.unwrap();
    assert_eq!(rig.informer.lister().list()[0].colors, ["blue", "painted"]);
}

#[tokio::test(start_paused = true)]
async fn versions_that_are_no_numbers_or_go_backwards_turn_the_overlay_off() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1)]).await;
    rig.write(&with_metadata(widget("a", 0), "resourceVersion", "opaque")).await;
    rig.write(&widget("b", 11)).await;
    assert_eq!(rig.cached().await, ["a@1", "b@11"]);
    let _watch = rig.relist(watch, 5, &[widget("a", 1)]).await;
    assert_eq!(rig.cached().await, ["a@1"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_we_made_and_someone_deleted_while_no_watch_was_open_is_reported_as_deleted() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    rig.write(&widget("a", 11)).await;
    let _next = rig.script.list(12, &[]).feed();
    watch.event("ERROR", &json!({"kind": "Status", "code": 410, "reason": "Expired"}));
    sleep(2 * SECOND).await;
    assert_eq!(rig.heard.take().await, ["vanished a@11"]);
    assert!(rig.informer.lister().list().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_object_that_we_deleted_and_that_a_restore_brings_back_shows_again() {
    for is_echoed_first in [false, true] {
        let rig = Rig::new(plain());
        let watch = rig.sync(&[widget("a", 1)]).await;
        if is_echoed_first {
            watch.event("DELETED", &widget("a", 11));
            settle().await;
        }
        rig.delete("a", &deleted("uid-a")).await;
        sleep(200 * SECOND).await;
        let watch = rig.relist(watch, 12, &[widget("a", 1)]).await;
        sleep(200 * SECOND).await;
        let _watch = rig.relist(watch, 1000, &[widget("a", 1)]).await;
        assert_eq!(rig.cached().await, ["a@1"]);
        rig.write(&widget("a", 1001)).await;
        assert_eq!(rig.cached().await, ["a@1001"]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_we_made_is_not_told_as_deleted_when_a_snapshot_cannot_decode_it() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    rig.write(&widget("a", 11)).await;
    let _watch = rig.relist(watch, 12, &[broken("a", 12)]).await;
    assert_eq!(rig.heard.take().await, ["added a@11"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_does_not_decode_outlasts_an_older_snapshot_and_not_a_newer() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    rig.script.ok(&broken("a", 20));
    widgets(&rig.client).patch("a", &Patch::merge(json!({}))).await.unwrap_err();
    let watch = rig.relist(watch, 15, &[]).await;
    assert_eq!(rig.informer.lister().undecodable().len(), 1);
    let _watch = rig.relist(watch, 25, &[]).await;
    assert_eq!(rig.informer.lister().undecodable().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_does_not_decode_outlasts_an_older_event() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1)]).await;
    rig.script.ok(&broken("a", 20));
    widgets(&rig.client).patch("a", &Patch::merge(json!({}))).await.unwrap_err();
    watch.event("DELETED", &widget("a", 19));
    settle().await;
    assert_eq!(rig.informer.lister().undecodable().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_does_not_decode_replaces_an_older_mark() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[]).await;
    watch.event("ADDED", &broken("a", 11));
    settle().await;
    rig.script.ok(&broken("a", 20));
    widgets(&rig.client).patch("a", &Patch::merge(json!({}))).await.unwrap_err();
    assert_eq!(rig.informer.lister().undecodable()[0].metadata.resource_version.as_deref(), Some("20"));
}

#[tokio::test(start_paused = true)]
async fn what_we_deleted_stays_hidden_through_a_slow_list() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1)]).await;
    rig.delete("a", &deleted("uid-a")).await;
    sleep(120 * SECOND).await;
    let _watch = rig.relist(watch, 11, &[widget("a", 1)]).await;
    assert_eq!(rig.cached().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_be_outside_a_field_selection_goes_when_the_watch_says_that_the_object_has_left() {
    for by_a_snapshot in [false, true] {
        let rig =
            Rig::narrowed(plain(), |api| api.fields(FieldSelector::everything().and_not_equals("spec.size", "1")));
        let watch = rig.sync(&[widget("a", 7)]).await;
        rig.write(&widget("a", 20)).await;
        let watch = if by_a_snapshot {
            rig.relist(watch, 15, &[]).await
        } else {
            watch.event("DELETED", &widget("a", 15));
            watch
        };
        assert_eq!(rig.cached().await, NOTHING);
        watch.event("ADDED", &widget("a", 18));
        assert_eq!(rig.cached().await, ["a@18"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_does_not_decode_leaves_no_mark_on_an_object_that_has_left_a_field_selection() {
    let rig = Rig::narrowed(plain(), |api| api.fields(FieldSelector::everything().and_not_equals("spec.size", "1")));
    let watch = rig.sync(&[widget("a", 7)]).await;
    rig.script.ok(&broken("a", 20));
    widgets(&rig.client).patch("a", &Patch::merge(json!({}))).await.unwrap_err();
    watch.event("DELETED", &widget("a", 15)).bookmark(25);
    settle().await;
    assert_eq!(rig.informer.lister().undecodable().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_a_quick_restore_brings_back_shows_again_without_a_second_list() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1)]).await;
    rig.delete("a", &deleted("uid-a")).await;
    let _watch = rig.relist(watch, 1000, &[widget("a", 1)]).await;
    assert!(rig.cached().await.is_empty());
    sleep(301 * SECOND).await;
    assert_eq!(rig.cached().await, ["a@1"]);
}

#[tokio::test(start_paused = true)]
async fn an_own_write_does_not_hide_lists_that_have_no_version() {
    for metadata in [json!({}), json!({"resourceVersion": "0"})] {
        let rig = Rig::new(plain());
        let watch = rig.script.ok(&json!({"metadata": metadata, "items": [widget("a", 1)]})).feed();
        rig.start();
        settle().await;
        rig.write(&widget("a", 5)).await;
        assert_eq!(rig.cached().await, ["a@5"]);
        watch.error(410, "Expired");
        let _watch = rig.script.ok(&json!({"metadata": metadata, "items": [widget("a", 6)]})).feed();
        sleep(60 * SECOND).await;
        assert_eq!(rig.cached().await, ["a@6"]);
        rig.write(&widget("a", 5)).await;
        assert_eq!(rig.cached().await, ["a@6"]);
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_an_object_without_a_uid_does_not_hide_its_successor() {
    let (rig, at) = (Rig::new(plain()), |version| with_metadata(widget("a", version), "uid", ""));
    let watch = rig.sync(&[at(1)]).await;
    rig.delete("a", &deleted("")).await;
    rig.write(&at(12)).await;
    watch.event("DELETED", &at(11)).event("ADDED", &at(12));
    assert_eq!(rig.cached().await, ["a@12"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_mends_an_object_shows_under_its_new_labels() {
    let rig = Rig::new(plain());
    let _watch = rig.script.list(10, &[broken("a", 1)]).feed();
    rig.start();
    settle().await;
    rig.write(&with_metadata(widget("a", 11), "labels", json!({"app": "a"}))).await;
    assert_eq!(shown(rig.informer.lister().select("", &"app=a".parse().unwrap())), ["a@11"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_without_a_version_is_no_proof_that_what_we_created_is_gone() {
    let (rig, nothing) = (Rig::new(plain()), json!({"metadata": {}, "items": []}));
    let watch = rig.script.ok(&nothing).feed();
    rig.start();
    settle().await;
    rig.write(&widget("a", 5)).await;
    watch.error(410, "Expired");
    let _watch = rig.script.ok(&nothing).feed();
    sleep(60 * SECOND).await;
    assert_eq!(rig.heard.take().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn our_write_is_the_last_copy_that_decodes_after_a_relist() {
    let rig = Rig::new(plain());
    let watch = rig.sync(&[widget("a", 1)]).await;
    rig.write(&widget("a", 11)).await;
    let _watch = rig.relist(watch, 12, &[broken("a", 12)]).await;
    assert_eq!(shown(rig.informer.lister().skipping_undecodable().list()), ["a@11"]);
}
