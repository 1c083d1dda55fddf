//! Lists and watches, as a caller sees them.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use tokio::time::Instant;

use super::script::*;
use crate::{
    Identity, Meta, Object, Protobuf,
    client::{Client, Error, Failure, ListOptions, WatchEvent, WatchOptions, wire::tests::encode},
};

async fn watched(client: &Client, options: &WatchOptions) -> Vec<String> {
    let describe = |event: Result<WatchEvent<Widget>, Error>| match event {
        Ok(WatchEvent::Added(object)) => format!("added {}", show(&object)),
        Ok(WatchEvent::Modified(object)) => format!("modified {}", show(&object)),
        Ok(WatchEvent::Deleted(object)) => format!("deleted {}", show(&object)),
        Ok(WatchEvent::Bookmark { resource_version, initial_events_end: end }) => {
            format!("at {resource_version} {end}")
        }
        Ok(WatchEvent::Undecodable(error)) => format!("undecodable {:?}", error.key),
        Err(error) => error.to_string().replace("GET /apis/example.com/v1/widgets", "error"),
    };
    widgets(client).watch(options).await.unwrap().map(describe).collect().await
}

#[tokio::test(start_paused = true)]
async fn a_watch_has_five_types_of_frame_and_ends_after_an_error() {
    let (script, client) = Script::connect();
    let feed = script.feed();
    feed.event("ADDED", &widget("a", 1)).end_initial_events(1).event("MODIFIED", &broken("a", 2));
    feed.event("MODIFIED", &widget("a", 3)).event("DELETED", &widget("a", 4)).bookmark(5).error(410, "Expired");
    feed.event("ADDED", &widget("b", 6));
    let expected = [
        "added a@1",
        "at 1 true",
        r#"undecodable Some("a")"#,
        "modified a@3",
        "deleted a@4",
        "at 5 false",
        "error: scripted refusal (410 Expired)",
    ];
    assert_eq!(watched(&client, &WatchOptions::default()).await, expected);
}

#[tokio::test(start_paused = true)]
async fn half_a_frame_a_reset_and_a_timeout_are_a_clean_close() {
    for failure in [None, Some(Failure::Lost), Some(Failure::Timeout)] {
        let (script, client) = Script::connect();
        let feed = script.feed();
        feed.bookmark(1).bytes(r#"{"type": "ADD"#);
        if let Some(failure) = failure {
            feed.fail(failure);
        }
        drop(feed);
        assert_eq!(watched(&client, &WatchOptions::default()).await, ["at 1 false"]);
    }
}

#[tokio::test(start_paused = true)]
async fn anything_else_in_a_watch_is_one_error_that_names_the_cause() {
    for (body, cause) in [
        (r#"{"type": "RENAMED", "object": {}}"#.to_owned(), r#""RENAMED" is not a type of watch event"#),
        (r#"{"type": "ADDED"}"#.into(), "lacks its `type` or its `object`"),
        (r#"{"type": "ERROR", "object": {}}"#.into(), "holds no Status"),
        ("<html>Please log in</html>".into(), "it is not JSON: expected `{`, found \"<html>Please log in"),
        (status(403, "Forbidden").to_string(), "scripted refusal (403 Forbidden)"),
    ] {
        let (script, client) = Script::connect();
        let feed = script.feed();
        feed.bytes(body).bookmark(1);
        let events = watched(&client, &WatchOptions::default()).await;
        assert!(matches!(&events[..], [error] if error.starts_with("error") && error.contains(cause)), "{events:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_lasts_until_five_seconds_past_its_timeout() {
    let ((script, client), start) = (Script::connect(), Instant::now());
    let _quiet = script.feed();
    assert_eq!(watched(&client, &WatchOptions::default().timeout(300 * SECOND)).await, [""; 0]);
    assert_eq!(start.elapsed(), 305 * SECOND);

    let _quiet = script.feed();
    assert!(tokio::time::timeout(86_400 * SECOND, watched(&client, &WatchOptions::default())).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_list_sets_aside_what_does_not_decode() {
    let (script, client) = Script::connect();
    script.page(9, "next", &[widget("a", 1), broken("b", 2), json!(null), json!({"metadata": {}}), widget("c", 3)]);
    let list = widgets(&client).list(&ListOptions::default()).await.unwrap();
    assert_eq!(list.items.iter().map(show).collect::<Vec<_>>(), ["a@1", "c@3"]);
    assert_eq!(list.undecodable.iter().map(|bad| bad.key.clone()).collect::<Vec<_>>(), [Some("b".into()), None, None]);
    assert!(list.undecodable[0].to_string().starts_with("cannot decode b: invalid type: integer `5`"));
    assert_eq!((&*list.resource_version, list.continue_token.as_deref()), ("9", Some("next")));
}

#[derive(serde::Deserialize, prost::Message)]
struct Compact {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
}

impl Object for Compact {
    const PROTOBUF: Option<Protobuf<Self>> = Some(Protobuf::prost());

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

#[tokio::test(start_paused = true)]
async fn a_protobuf_projection_asks_for_protobuf_and_takes_either_form() {
    let (script, client) = Script::connect();
    let api = client.api_at::<Compact>(widgets(&client).resource().clone());
    let protobuf = [("content-type", encode::PROTOBUF)];
    script.reply(200, &protobuf, encode::list("9", "", &[encode::object("a", "1")])).list(9, &[widget("a", 1)]);
    for _ in 0..2 {
        assert_eq!(show(&api.list(&ListOptions::default()).await.unwrap().items[0]), "a@1");
    }
    assert_eq!(script.requests()[0].headers["accept"], "application/vnd.kubernetes.protobuf,application/json");

    script.reply(410, &protobuf, encode::envelope("Status", &encode::expired()));
    assert!(api.list(&ListOptions::default()).await.unwrap_err().is_resource_expired());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_without_end_is_sent_as_one_that_go_can_read() {
    let (script, client) = Script::connect();
    let (api, _feed) = (widgets(&client.with_timeout(Duration::MAX)), script.ok(&widget("a", 1)).feed());
    api.get("a").await.unwrap();
    api.watch(&WatchOptions::default().timeout(Duration::MAX)).await.map(drop).unwrap();
    let [get, watch] = &script.requests()[..] else { panic!() };
    assert_eq!(
        [get.query("timeout").unwrap(), watch.query("timeoutSeconds").unwrap()],
        ["3153600000000ms", "3153600000"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_comes_with_200_is_no_empty_discovery() {
    let (script, client) = Script::connect();
    script.ok(&status(500, "InternalError"));
    assert!(client.resources("example.com/v1").await.is_err());
}
