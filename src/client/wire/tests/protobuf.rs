use super::{encode::PROTOBUF, *};

fn whole(body: Vec<u8>) -> Decoder {
    decoder(PROTOBUF, [Bytes::from(body)])
}

#[test]
fn a_watch_may_be_cut_at_any_byte() {
    // Over 127 bytes, so that lengths take two.
    let long = "n".repeat(130);
    let body = [
        encode::frame("ADDED", "Widget", &encode::object(&long, "1")),
        encode::frame("DELETED", "Widget", &encode::object("b", "2")),
        encode::frame("ERROR", "Status", &encode::expired()),
    ];
    for chunks in every_cut(&body.concat()) {
        let (frames, error) = frames(decoder("application/vnd.kubernetes.protobuf;stream=watch", chunks));
        assert_eq!(frames[0].1.kind(), Some(&b"Widget"[..]));
        let frames: Vec<_> = frames.iter().map(|(kind, raw)| (*kind, name(raw))).collect();
        assert_eq!(frames, [(EventType::Added, long.clone()), (EventType::Deleted, "b".into())]);
        assert!(matches!(error, Some(WireError::Status(status)) if status.code == 410));
    }
}

#[test]
fn a_list_may_be_cut_at_any_byte() {
    let long = "n".repeat(130);
    for chunks in every_cut(&encode::list("7", "c", &[encode::object(&long, "1"), encode::object("b", "2")])) {
        let (items, meta) = list(decoder(PROTOBUF, chunks)).unwrap();
        assert_eq!(items.iter().map(name).collect::<Vec<_>>(), [&long, "b"]);
        assert_eq!((&*meta.resource_version, &*meta.continue_token), ("7", "c"));
    }
}

#[test]
fn a_body_that_ends_early_is_never_taken_for_a_whole_one() {
    let frame = encode::frame("ADDED", "Widget", &encode::object("a", "1"));
    for end in 1..frame.len() {
        assert!(
            matches!(frames(whole(frame[..end].into())), (frames, Some(WireError::Truncated)) if frames.is_empty())
        );
    }
    let page = encode::list("7", "", &[encode::object("a", "1"), encode::object("b", "2")]);
    // The envelope's last four bytes come after the list.
    for end in 0..page.len() - 4 {
        assert!(matches!(list(whole(page[..end].into())), Err(WireError::Truncated)), "{end}");
    }
}

#[test]
fn what_is_not_a_list_is_refused_by_name() {
    let mut overrun = encode::field(2, "abc");
    overrun[1] += 1;
    for (body, cause) in [
        (br#"{"items": []}"#.to_vec(), "lacks the prefix"),
        (encode::envelope("Widget", &encode::object("a", "1")), "it is not a list"),
        (encode::envelope("Status", &encode::expired()), "410 Expired"),
        (encode::envelope("WidgetList", &overrun), "runs past the end"),
        (encode::envelope("WidgetList", &[8, 1]), "field 1 of a list is not a message"),
        ([&b"k8s\0"[..], &[0xff; 11]].concat(), "never ends"),
    ] {
        let error = list(whole(body)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn labels_and_the_end_of_initial_events_are_read_without_decoding() {
    let entry = |key, value| [encode::field(1, key), encode::field(2, value)].concat();
    let metadata = [encode::field(11, entry("a", "b")), encode::field(12, entry("k8s.io/initial-events-end", "true"))];
    let (frames, _) = frames(whole(encode::frame("BOOKMARK", "Widget", &encode::field(1, metadata.concat()))));
    assert_eq!(frames[0].1.labels(), [("a".into(), "b".into())].into());
    assert!(frames[0].1.ends_initial_events());
}
