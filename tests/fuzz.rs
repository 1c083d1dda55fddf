//! Feeds mutated input to each parser that was written by hand. None may panic or hang.
//!
//! `cargo test` tries 2000 seeds on each. `make fuzz` goes on for a minute each, under a limit on memory.

#[path = "../src/client/wire/tests/encode.rs"]
mod encode;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        LazyLock,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::StatusCode;
use kubeloop::{
    DynamicObject, Env, Identity, Meta, Object, Protobuf,
    client::{Client, ListOptions, Request, Resource, Response, Transport, TransportError, WatchEvent, WatchOptions},
    informer::{InformerOptions, SharedInformer},
    k8s_openapi::api::core::v1::Pod,
    recording::Recording,
    selector::{FieldSelector, LabelSelector},
};
use tokio::runtime::{Builder, Runtime};

const LEAST_SEEDS: u64 = 2000;
/// One input takes well under a millisecond, so this is a hang even on an overloaded machine.
const HANG: Duration = Duration::from_secs(30);

#[rustfmt::skip]
const TOKENS: &[&[u8]] = &[
    b"{", b"}", b"[", b"]", b"\"", b"\\", b",", b":", b"\n", b" ", b"null", b"-1", b"1e999", b"18446744073709551616",
    b"\\ud800", b"\"metadata\":", b"\"managedFields\":", b"\"kind\":\"Status\"", b"(", b")", b"!", b"=", b" in ",
    b"\0", b"\x0a", b"\x12", b"\x0b", b"\x7f", b"\x80", b"\xff\xff\xff\xff\x0f", b"\xc3\xa9", b"\xc2\xa0", b"k8s\0",
];

fn mutate(rng: &mut Rng, samples: &[Vec<u8>]) -> Vec<u8> {
    let mut input = rng.choice(samples).unwrap().clone();
    for _ in 0..1 << rng.u8(..4) {
        let start = rng.usize(..=input.len());
        let end = input.len().min(start + rng.usize(..12));
        let (end, piece) = match rng.u8(..16) {
            0..4 => (start, rng.choice(TOKENS).unwrap().to_vec()),
            4..6 => (end, rng.choice(TOKENS).unwrap().to_vec()),
            6..9 => (input.len().min(start + 1), vec![rng.u8(..)]),
            9..12 => (end, Vec::new()),
            12 => (input.len(), Vec::new()),
            13 => (start, rng.choice(TOKENS).unwrap().repeat(rng.usize(..400))),
            _ => {
                let other = rng.choice(samples).unwrap();
                (end, other.iter().skip(rng.usize(..other.len())).take(rng.usize(..80)).copied().collect())
            }
        };
        input.splice(start..end, piece);
    }
    input
}

/// `parse` says whether it made any sense of its input. Both answers must come, or the mutations test little.
fn fuzz(name: &'static str, samples: Vec<Vec<u8>>, parse: fn(&[u8], &mut Rng) -> bool) {
    let seconds = std::env::var("FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (begins, beginnings) = mpsc::sync_channel(1024);
    let worker = std::thread::spawn(move || {
        assert!(samples.iter().all(|sample| parse(sample, &mut Rng::with_seed(0))), "{name}: a sample is refused");
        let (start, mut accepted) = (Instant::now(), 0);
        for seed in (0..).take_while(|&seed| seed < LEAST_SEEDS || start.elapsed().as_secs() < seconds) {
            begins.send(seed).unwrap();
            let mut rng = Rng::with_seed(seed);
            let input = mutate(&mut rng, &samples);
            let outcome = catch_unwind(AssertUnwindSafe(|| parse(&input, &mut rng)));
            accepted += u64::from(outcome.unwrap_or_else(|_| panic!("{name}, seed {seed}: {}", input.escape_ascii())));
        }
        accepted
    });
    let mut last = 0;
    loop {
        match beginnings.recv_timeout(HANG) {
            Ok(seed) => last = seed,
            Err(RecvTimeoutError::Timeout) => panic!("{name} hangs on seed {last}"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let accepted = worker.join().unwrap();
    println!("{name}: {} inputs, of which {accepted} were accepted in whole or in part", last + 1);
    assert!((last / 100..last * 99 / 100).contains(&accepted));
}

/// Answers every request with the same body.
struct Canned {
    status: StatusCode,
    media_type: &'static str,
    chunks: Vec<Bytes>,
}

impl Transport for Canned {
    fn send(&self, _: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let mut response = Response::new(self.status, stream::iter(self.chunks.clone()).map(Ok).boxed());
        response.headers.insert("content-type", self.media_type.parse().unwrap());
        std::future::ready(Ok(response)).boxed()
    }
}

/// Reads `body` as a list, a watch, one object and an error.
fn read<K: Object>(media_type: &'static str, body: &[u8], rng: &mut Rng) -> bool {
    static ENV: LazyLock<Env> = LazyLock::new(Env::new);
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
    let chunks: Vec<_> = body.chunks(1 << rng.u8(..12)).map(Bytes::copy_from_slice).collect();
    let api = |status| {
        let client = Client::from_transport(Canned { status, media_type, chunks: chunks.clone() });
        client.with_env(ENV.clone()).api_at::<K>(Resource::cluster("v1", "Widget", "widgets"))
    };
    RUNTIME.block_on(async {
        assert!(api(StatusCode::GONE).get("a").await.is_err());
        let api = api(StatusCode::OK);
        drop(api.get("a").await);
        let listed = api.list(&ListOptions::default()).await.is_ok();
        let events: Vec<_> = api.watch(&WatchOptions::default()).await.unwrap().collect().await;
        listed || events.iter().any(|event| matches!(event, Ok(WatchEvent::Added(_))))
    })
}

#[test]
fn json_framing_survives_any_bytes() {
    let object =
        r#"{"kind":"Widget","metadata":{"name":"a","labels":{"k":"\"}"},"managedFields":[{"f":{}}]},"n":[1.5,null]}"#;
    let bookmark = r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"2","annotations":{"a":"b"}}}}"#;
    let error = r#"{"type":"ERROR","object":{"kind":"Status","code":410,"details":{"causes":[{"reason":"r"}]}}}"#;
    let samples = [
        format!("{{\"type\":\"ADDED\",\"object\":{object}}}\n{bookmark}\n{error}\n"),
        format!(r#"{{"kind":"WidgetList","metadata":{{"continue":"c"}},"items":[{object}, {object}]}}"#),
    ];
    fuzz("JSON framing", samples.map(Vec::from).into(), |body, rng| {
        read::<DynamicObject>("application/json", body, rng)
    });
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

#[test]
fn the_protobuf_envelope_survives_any_bytes() {
    let object = encode::object("a", "1");
    let frames =
        [("ADDED", "Widget", &object), ("BOOKMARK", "Widget", &object), ("ERROR", "Status", &encode::expired())];
    let watch = frames.map(|(event, kind, message)| encode::frame(event, kind, message)).concat();
    let list = encode::list("1", "c", &[object, encode::object(&"n".repeat(130), "2")]);
    fuzz("protobuf envelope", vec![watch, list], |body, rng| read::<Compact>(encode::PROTOBUF, body, rng));
}

/// Takes any field, and so reads all of them.
#[derive(serde::Deserialize)]
struct Whole {
    metadata: Meta,
    #[serde(flatten)]
    _rest: serde_json::Value,
}

impl Object for Whole {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

/// Answers a list in protobuf with these bytes, and a list in JSON with nothing. A watch stays silent.
struct OneList(Vec<u8>);

impl Transport for OneList {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let (media_type, body) = match request.headers["accept"].as_bytes().starts_with(encode::PROTOBUF.as_bytes()) {
            _ if request.path.contains("watch=true") => return std::future::pending().boxed(),
            true => (encode::PROTOBUF, self.0.clone()),
            false => ("application/json", br#"{"metadata":{"resourceVersion":"1"},"items":[]}"#.into()),
        };
        let mut response = Response::whole(StatusCode::OK, body);
        response.headers.insert("content-type", media_type.parse().unwrap());
        std::future::ready(Ok(response)).boxed()
    }
}

/// A Pod with each kind of value: inlined, in a map or a list, a time, a quantity, a port and embedded JSON.
fn pod_in_protobuf() -> Vec<u8> {
    use encode::field;
    let entry = |key, value: Vec<u8>| [field(1, key), field(2, value)].concat();
    let managed = field(17, [field(1, "m"), field(7, field(1, r#"{"f:a":{}}"#))].concat());
    let metadata = [field(1, "a"), field(6, "1"), field(8, [8, 100]), field(11, entry("k", "v".into())), managed];
    let port = field(2, [&[8, 1, 16, 0][..], &field(3, "http")].concat());
    let container = [field(1, "c"), field(4, "x"), field(4, "y"), field(8, field(1, entry("cpu", field(1, "1m"))))];
    let container = [container.concat(), field(10, field(1, field(2, port)))].concat();
    let volume = [field(1, "v"), field(2, field(1, field(1, "/path")))].concat();
    [field(1, metadata.concat()), field(2, [field(1, volume), field(2, container), vec![5 << 3, 9]].concat())].concat()
}

/// A packed informer stores what it has not decoded, so each such object must also read without a panic.
#[test]
fn the_protobuf_table_survives_any_bytes() {
    static ENV: LazyLock<Env> = LazyLock::new(Env::new);
    fuzz("protobuf table", vec![pod_in_protobuf()], |pod, _| {
        let client = Client::from_transport(OneList(encode::list("1", "", &[pod_in_protobuf(), pod.to_vec()])));
        let client = client.with_env(ENV.clone());
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
            let options = InformerOptions::default().streaming(false).packed(true);
            let informer = SharedInformer::new(client.api::<Pod>().with_managed_fields(), options);
            informer.add_field_index("args", &["spec", "containers", "args"]).unwrap();
            informer.run(informer.wait_for_sync().map(drop)).await.unwrap();
            drop(informer.lister().list());
            let whole = client.api_at::<Whole>(Resource::of::<Pod>()).list(&ListOptions::default()).await;
            whole.unwrap().items.len() == 2
        })
    });
}

#[test]
fn the_selector_parsers_survive_any_text() {
    let samples = ["a.io/b in (c, d),!e,f>1", "a notin (),b==c,d!=", r"metadata.name=a\,b\\,c!=d\="];
    fuzz("selectors", samples.map(Vec::from).into(), |bytes, _| {
        let text = String::from_utf8_lossy(bytes);
        let labels = text.parse::<LabelSelector>().inspect(|it| assert_eq!(it.to_string().parse().as_ref(), Ok(it)));
        let fields = text.parse::<FieldSelector>().inspect(|it| drop(it.to_string().parse::<FieldSelector>().unwrap()));
        labels.is_ok() || fields.is_ok()
    });
}

#[test]
fn the_recording_parser_survives_any_bytes_and_names_the_file() {
    let recording = include_str!("../testdata/demo.jsonl");
    // Bodies are most of a recording and mean nothing to this parser, so they would only dilute the mutations.
    let shorten = |line: &str| {
        let mut entry: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        for value in entry.values_mut().filter(|value| value.is_object() && value.to_string().len() > 200) {
            *value = serde_json::json!({"type": "ADDED", "object": {}});
        }
        format!("{}\n", serde_json::Value::from(entry))
    };
    let lines: Vec<_> = recording.lines().map(shorten).collect();
    let samples = [3, 12, 30].map(|count| lines[..count.min(lines.len())].concat().into());
    fuzz("recordings", samples.into(), |bytes, _| {
        Recording::parse("name", bytes).inspect_err(|error| assert!(error.to_string().starts_with("name:"))).is_ok()
    });
}
