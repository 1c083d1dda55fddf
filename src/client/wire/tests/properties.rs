//! Generated bodies, from fixed seeds. serde_json is the judge of JSON.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{encode::PROTOBUF, *};
use crate::DynamicObject;

const SEEDS: u64 = 300;

fn string(rng: &mut Rng) -> String {
    let pieces = ["\"", "\\", "{", "}", "[", "]", ",", ":", " ", "\n", "é", "😀", "metadata", "managedFields"];
    (0..rng.usize(..5)).map(|_| rng.choice(pieces).unwrap()).collect()
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i32(..).into(),
        3 => string(rng).into(),
        4 => (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..4)).map(|_| (string(rng), value(rng, depth - 1))).collect(),
    }
}

fn objects(rng: &mut Rng) -> Vec<Value> {
    let object = |_| {
        let metadata = json!({"labels": {"k": string(rng)}, "managedFields": value(rng, 2), "name": string(rng)});
        json!({"data": value(rng, 3), "metadata": metadata, "spec": value(rng, 3)})
    };
    (0..4).map(object).collect()
}

fn print(rng: &mut Rng, value: &Value) -> Vec<u8> {
    if rng.bool() { format!("{value:#}\n") } else { value.to_string() }.into()
}

fn json_bodies(rng: &mut Rng, objects: &[Value]) -> [Vec<u8>; 2] {
    let watch = objects.iter().flat_map(|object| print(rng, &json!({"type": "ADDED", "object": object}))).collect();
    [watch, print(rng, &json!({"metadata": {}, "items": objects}))]
}

fn protobuf_bodies(names: &[String]) -> [Vec<u8>; 2] {
    let objects: Vec<_> = names.iter().map(|name| encode::object(name, "1")).collect();
    [
        objects.iter().flat_map(|object| encode::frame("ADDED", "Widget", object)).collect(),
        encode::list("1", "", &objects),
    ]
}

fn names(rng: &mut Rng) -> Vec<String> {
    (0..rng.usize(1..5)).map(|_| string(rng).repeat(rng.usize(..30))).collect()
}

fn chunked(rng: &mut Rng, media_type: &str, body: &[u8]) -> Decoder {
    let rarity = rng.usize(2..100);
    decoder(media_type, cut(body, (0..body.len()).filter(|_| rng.usize(..rarity) == 0)))
}

/// The objects of the watch and those of the list.
fn read_both(rng: &mut Rng, media_type: &str, [watch, page]: &[Vec<u8>; 2]) -> [Vec<Raw>; 2] {
    let watched = frames(chunked(rng, media_type, watch)).0.into_iter().map(|(_, raw)| raw).collect();
    [watched, list(chunked(rng, media_type, page)).map(|(items, _)| items).unwrap_or_default()]
}

fn damage(rng: &mut Rng, body: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let (at, byte) = (rng.usize(..body.len()), rng.choice(*b"{}[]\",:\\\0\x12\x7f\x80\xff").unwrap());
        match rng.u8(..3) {
            0 => body[at] = byte,
            1 => body.insert(at, byte),
            _ => _ = body.remove(at),
        }
    }
}

#[test]
fn json_objects_come_out_as_they_went_in_however_the_body_is_cut() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let objects = objects(rng);
        let bodies = json_bodies(rng, &objects);
        for read in read_both(rng, JSON, &bodies) {
            assert_eq!(read.len(), objects.len(), "seed {seed}");
            for (raw, mut object) in read.iter().zip(objects.clone()) {
                assert_eq!(serde_json::from_slice::<Value>(&raw.json_text(true)).unwrap(), object, "seed {seed}");
                assert_eq!(object["metadata"]["name"], name(raw), "seed {seed}");
                object["metadata"].as_object_mut().unwrap().remove("managedFields");
                assert_eq!(json!(raw.decode::<DynamicObject>(false).unwrap()), object, "seed {seed}");
            }
        }
    }
}

#[test]
fn protobuf_objects_come_out_as_they_went_in_however_the_body_is_cut() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let names = names(rng);
        for read in read_both(rng, PROTOBUF, &protobuf_bodies(&names)) {
            assert_eq!(read.iter().map(name).collect::<Vec<_>>(), names, "seed {seed}");
        }
    }
}

#[test]
fn damaged_bodies_lose_objects_but_never_panic_and_what_decodes_is_json() {
    let (mut sent, mut survived) = (0, 0);
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (objects, names) = (objects(rng), names(rng));
        sent += 2 * (objects.len() + names.len());
        for (media_type, mut bodies) in [(JSON, json_bodies(rng, &objects)), (PROTOBUF, protobuf_bodies(&names))] {
            for body in &mut bodies {
                damage(rng, body);
            }
            for raw in read_both(rng, media_type, &bodies).concat() {
                drop((raw.status(), raw.labels(), raw.fate(), raw.ends_initial_events()));
                survived += usize::from(raw.header().is_some());
                if raw.decode::<DynamicObject>(false).is_ok() {
                    assert!(serde_json::from_slice::<Value>(&raw.json_text(false)).is_ok(), "seed {seed}");
                }
            }
        }
    }
    assert!((sent / 10..sent * 9 / 10).contains(&survived), "{survived} of {sent}");
}
