use super::*;

/// Everything that could fool a scanner: brackets and quotes in strings, a backslash before a quote, wide characters.
const TRICKY: &str = r#"{"metadata": {"name": "a"}, "s": "}]\"{[\\", "é😀": [1.5e3, true, null, {"\\\"": []}]}"#;

fn whole(body: &'static str) -> Decoder {
    decoder(JSON, [Bytes::from(body)])
}

#[test]
fn a_watch_may_be_cut_at_any_byte() {
    let body = format!(
        "{{\"type\":\"ADDED\",\"object\":{TRICKY}}}\n {{ \"object\" : {{}} ,\r\n\"x\": 12, \"type\" : \"DELETED\" }}\n"
    );
    for chunks in every_cut(body.as_bytes()) {
        let (frames, error) = frames(decoder(JSON, chunks));
        let frames: Vec<_> = frames.iter().map(|(kind, raw)| (*kind, text(raw))).collect();
        assert_eq!(frames, [(EventType::Added, TRICKY.into()), (EventType::Deleted, "{}".into())]);
        assert!(error.is_none());
    }
}

#[test]
fn a_list_may_be_cut_at_any_byte_and_have_its_metadata_last() {
    let body = format!(
        r#"{{"n": 10, "items": [ {TRICKY} , null,{{}}], "metadata": {{"resourceVersion": "7", "continue": "c"}}}}"#
    );
    for chunks in every_cut(body.as_bytes()) {
        let (items, meta) = list(decoder(JSON, chunks)).unwrap();
        assert_eq!(items.iter().map(text).collect::<Vec<_>>(), [TRICKY, "null", "{}"]);
        assert_eq!((&*meta.resource_version, &*meta.continue_token), ("7", "c"));
    }
}

#[test]
fn a_body_that_ends_early_is_never_taken_for_a_whole_one() {
    let (frame, page) = (format!(r#"{{"type":"ADDED","object":{TRICKY}}}"#), format!(r#"{{"items":[{TRICKY}]}}"#));
    for end in 1..frame.len() {
        let (frames, error) = frames(decoder(JSON, cut(&frame.as_bytes()[..end], [])));
        assert!(frames.is_empty() && matches!(error, Some(WireError::Truncated)), "{end}");
    }
    for end in 0..page.len() {
        assert!(matches!(list(decoder(JSON, cut(&page.as_bytes()[..end], []))), Err(WireError::Truncated)), "{end}");
    }
}

#[test]
fn null_items_are_an_empty_list() {
    for body in
        [r#"{"metadata": null, "items": null}"#, r#"{"items":null,"metadata":{"continue":null}}"#, r#"{"items": [ ]}"#]
    {
        assert_eq!(list(whole(body)).unwrap().0, []);
    }
}

#[test]
fn other_json_is_not_an_empty_list() {
    for body in [
        "{}",
        "null",
        "[]",
        r#"{"items": 5}"#,
        r#"{"items": [{},]}"#,
        r#"{"items": [{} {}]}"#,
        r#"{"metadata": 5, "items": []}"#,
    ] {
        assert!(matches!(list(whole(body)), Err(WireError::Malformed(_))), "{body}");
    }
}

#[test]
fn a_status_in_place_of_a_list_or_a_watch_is_the_error() {
    let body = r#"{"kind": "Status", "metadata": {}, "status": "Failure", "reason": "Expired", "code": 410}"#;
    for chunks in every_cut(body.as_bytes()) {
        for error in [list(decoder(JSON, chunks.clone())).err(), frames(decoder(JSON, chunks)).1] {
            assert!(
                matches!(error, Some(WireError::Status(status)) if status.reason == "Expired" && status.code == 410)
            );
        }
    }
}

#[test]
fn only_the_managed_fields_of_the_objects_own_metadata_are_cut_out() {
    for (object, expected) in [
        (r#"{"metadata":{"managedFields":[{}],"name":"a"}}"#, r#"{"metadata":{"name":"a"}}"#),
        (r#"{"metadata":{"name":"a" , "managedFields":[{}]}}"#, r#"{"metadata":{"name":"a" }}"#),
        (r#"{"metadata":{"managedFields":null}}"#, r#"{"metadata":{}}"#),
    ] {
        assert_eq!(Raw::json(object.into()).json_text(false), expected.as_bytes());
    }
    let nested =
        r#"{"spec":{"metadata":{"managedFields":1}},"metadata":{"labels":{"managedFields":"x"}},"managedFields":2}"#;
    assert_eq!(Raw::json(nested.into()).json_text(false), nested.as_bytes());
}
