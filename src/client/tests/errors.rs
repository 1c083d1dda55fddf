//! What a reply that is no success turns into.

use serde_json::{Value, json};

use super::script::*;
use crate::client::{Error, Status, WatchOptions};

/// The names of the predicates that hold.
fn predicates(error: &Error) -> String {
    let all = [
        ("already_exists", error.is_already_exists()),
        ("bad_request", error.is_bad_request()),
        ("conflict", error.is_conflict()),
        ("expired", error.is_resource_expired()),
        ("forbidden", error.is_forbidden()),
        ("gone", error.is_gone()),
        ("internal", error.is_internal_error()),
        ("invalid", error.is_invalid()),
        ("media_type", error.is_unsupported_media_type()),
        ("method", error.is_method_not_supported()),
        ("not_acceptable", error.is_not_acceptable()),
        ("not_found", error.is_not_found()),
        ("server_timeout", error.is_server_timeout()),
        ("timeout", error.is_timeout()),
        ("too_large", error.is_request_entity_too_large()),
        ("too_many", error.is_too_many_requests()),
        ("unauthorized", error.is_unauthorized()),
        ("unavailable", error.is_service_unavailable()),
        ("version_too_large", error.is_too_large_resource_version()),
    ];
    all.iter().filter(|(_, holds)| *holds).map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
}

async fn error_from(code: u16, body: String) -> Error {
    let (script, client) = Script::connect();
    script.reply(code, &[], body);
    widgets(&client).get("a").await.unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn without_a_status_the_code_gives_the_reason() {
    for (code, expected) in [
        (400, "bad_request"),
        (401, "unauthorized"),
        (403, "forbidden"),
        (404, "not_found"),
        (405, "method"),
        (406, "not_acceptable"),
        (409, "conflict"),
        (410, "gone"),
        (413, "too_large"),
        (415, "media_type"),
        (418, ""),
        (422, "invalid"),
        (429, "too_many"),
        (500, "internal"),
        (502, "internal"),
        (503, "unavailable"),
        (504, "timeout"),
    ] {
        assert_eq!(predicates(&error_from(code, "<html>".into()).await), expected, "{code}");
    }
    let (script, client) = Script::connect();
    script.reply(409, &[], "");
    assert_eq!(predicates(&widgets(&client).create(&widget("a", 0)).await.unwrap_err()), "already_exists");
}

#[tokio::test(start_paused = true)]
async fn a_known_reason_outranks_the_code_except_for_429_and_413() {
    for (code, reason, expected) in [
        (409, "AlreadyExists", "already_exists"),
        (409, "", "conflict"),
        (409, "Novel", "conflict"),
        (410, "Expired", "expired"),
        (410, "", "gone"),
        (500, "ServerTimeout", "server_timeout"),
        (500, "NotFound", "not_found"),
        (500, "TooManyRequests", "too_many"),
        (500, "RequestEntityTooLarge", "too_large"),
        (429, "Forbidden", "forbidden too_many"),
        (413, "Invalid", "invalid too_large"),
    ] {
        assert_eq!(predicates(&error_from(code, status(code, reason).to_string()).await), expected, "{code} {reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_names_the_request_and_keeps_the_whole_status() {
    let mut body = status(422, "Invalid");
    body["details"] = json!({"name": "a", "causes": [{"reason": "FieldValueInvalid", "field": "spec.x"}]});
    let error = error_from(422, body.to_string()).await;
    assert_eq!(error.to_string(), "GET /apis/example.com/v1/widgets/a: scripted refusal (422 Invalid)");
    assert_eq!(error.status().unwrap().details.as_ref().unwrap().causes[0].field, "spec.x");
}

#[tokio::test(start_paused = true)]
async fn of_a_text_body_2048_bytes_are_kept() {
    assert_eq!(error_from(502, "x".repeat(5000)).await.status().unwrap().message, "x".repeat(2048));
    assert_eq!(error_from(502, String::new()).await.status().unwrap().message, "Bad Gateway");
    assert!(error_from(302, String::new()).await.to_string().contains("redirects are never followed"));
}

#[tokio::test(start_paused = true)]
async fn codes_200_to_206_are_success_but_a_watch_needs_200() {
    let (script, client) = Script::connect();
    for code in 200..=207 {
        script.reply(code, &[], widget("a", 1).to_string()).reply(code, &[], "");
        assert_eq!(widgets(&client).get("a").await.is_ok(), code <= 206);
        assert_eq!(widgets(&client).watch(&WatchOptions::default()).await.is_ok(), code == 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_that_holds_a_failure_or_nonsense_is_an_error() {
    assert!(error_from(200, status(403, "Forbidden").to_string()).await.is_forbidden());
    for body in ["", "<html>", "[]", r#"{"metadata": 5}"#] {
        assert!(matches!(error_from(200, body.into()).await, Error::Decode { .. }), "{body}");
    }
}

#[test]
fn a_delay_is_suggested_if_positive_or_with_a_server_timeout() {
    let delay = |reason: &str, details: Value| {
        let status: Status = serde_json::from_value(json!({"reason": reason, "details": details})).unwrap();
        status.suggested_delay().map(|delay| delay.as_secs())
    };
    assert_eq!(delay("TooManyRequests", json!({"retryAfterSeconds": 3})), Some(3));
    assert_eq!(delay("TooManyRequests", json!({"causes": null})), None);
    assert_eq!(delay("ServerTimeout", json!({"retryAfterSeconds": -1})), Some(0));
    assert_eq!(delay("ServerTimeout", Value::Null), None);
}
