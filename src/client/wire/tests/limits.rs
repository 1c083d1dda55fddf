//! No body, however long, is held whole.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{encode::PROTOBUF, *};

/// A body that starts with `head` and repeats `chunk` without end, and the count of those that were read.
fn endless(media_type: &str, head: &[u8], chunk: Vec<u8>) -> (Decoder, Arc<AtomicUsize>) {
    let (read, chunk) = (Arc::new(AtomicUsize::new(0)), Bytes::from(chunk));
    let counter = read.clone();
    let rest = std::iter::repeat(chunk).inspect(move |_| _ = counter.fetch_add(1, Relaxed));
    (decoder(media_type, std::iter::once(Bytes::copy_from_slice(head)).chain(rest)), read)
}

#[test]
fn json_over_16_mib_is_refused_as_soon_as_it_gets_there() {
    let (watch, read) = endless(JSON, br#"{"type": "ADDED", "object": {"a": ""#, vec![b'x'; 1 << 20]);
    assert_eq!(frames(watch).1.unwrap().to_string(), "it holds an object of more than 16 MiB");
    assert_eq!(read.load(Relaxed), 16);

    let (page, read) = endless(JSON, br#"{"items": [{"a": ""#, vec![b'x'; 1 << 20]);
    assert!(matches!(list(page), Err(WireError::TooLarge)));
    assert_eq!(read.load(Relaxed), 16);
}

#[test]
fn protobuf_over_16_mib_is_refused_by_its_length_alone() {
    let (watch, read) = endless(PROTOBUF, &((16 << 20) + 1_u32).to_be_bytes(), vec![0; 1 << 20]);
    assert!(matches!(frames(watch).1, Some(WireError::TooLarge)));
    assert_eq!(read.load(Relaxed), 0);

    // A list of 256 MiB whose first item has 32 MiB.
    let lengths = [0x12, 0x80, 0x80, 0x80, 0x80, 0x01, 0x12, 0x80, 0x80, 0x80, 0x10];
    let head = [b"k8s\0", &encode::field(1, encode::field(2, "WidgetList"))[..], &lengths].concat();
    let (page, read) = endless(PROTOBUF, &head, vec![0; 1 << 20]);
    assert!(matches!(list(page), Err(WireError::TooLarge)));
    assert_eq!(read.load(Relaxed), 0);
}

#[test]
fn the_limit_is_on_one_object_and_a_list_may_be_longer() {
    let item = encode::object(&"n".repeat(6 << 20), "1");
    let body = encode::list("7", "", &[item.clone(), item.clone(), item]);
    assert_eq!(list(decoder(PROTOBUF, [body.into()])).unwrap().0.len(), 3);
}

#[test]
fn an_item_is_handed_over_before_the_next_is_read() {
    let read = Arc::new(AtomicUsize::new(0));
    let counter = read.clone();
    let chunks = [r#"{"items": [{}"#, ",{}", ",{}", "]}"].map(Bytes::from);
    let mut page = decoder(JSON, chunks.into_iter().inspect(move |_| _ = counter.fetch_add(1, Relaxed)));
    let mut read_by_then = Vec::new();
    page.list(|_| read_by_then.push(read.load(Relaxed))).now_or_never().unwrap().unwrap();
    assert_eq!(read_by_then, [1, 2, 3]);
}
