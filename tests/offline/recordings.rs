use std::time::Duration;

use kubeloop::{
    client::{Client, Patch, Resource},
    informer::{InformerFactory, InformerOptions},
    k8s_openapi::api::core::v1::{Node, Secret},
    manager::{LeaderElection, Manager},
    recording::{Header, Origin, Recorder, Recording},
    testing::{Fault, MemoryServer, Replay, Report, WatchFixture},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use crate::{harness::*, toy::*};

const FORMAT_1: &str = "testdata/format-1.jsonl";

pub async fn record(server: &MemoryServer, run: impl AsyncFnOnce(Client)) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.jsonl");
    let recorder = Recorder::create(&path, Header::new(Origin::Generated)).unwrap();
    run(recorder.record(server.client())).await;
    recorder.finish().unwrap();
    std::fs::read_to_string(path).unwrap()
}

/// Eight workers number the Nodes in the order in which they reach them, so every write depends on that order.
fn numberer(client: Client) -> Manager {
    let next = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    toy(Manager::new(client), 8, move |turn| {
        let number = next.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        async move { turn.label(&number.to_string()).await }
    })
}

/// A run under leader election, with slow, refused and lost writes, and a watch that breaks.
async fn stormy_recording() -> String {
    let (server, mut random) = (MemoryServer::new(), fastrand::Rng::with_seed(1));
    server.inject(move |request| {
        let delay = Fault::DelayReply(Duration::from_millis(random.u64(0..40)));
        let faults = [Fault::Status(500), Fault::LoseReply, Fault::RetryAfter(1), delay, delay, delay];
        request.path.contains("/nodes/").then(|| faults[random.usize(..faults.len())])
    });
    record(&server, async |client| {
        let running = Running::start(numberer(client).leader_election(LeaderElection::new("default", "lock"))).await;
        for n in 0..30 {
            add_node(&server, &format!("n{}", n * 7 % 30));
            tokio::time::sleep(Duration::from_millis(n % 4)).await;
            if n == 15 {
                server.close_watches();
                add_node(&server, "in-the-gap");
                server.compact();
            }
        }
        pass(30).await;
        running.stop().await.unwrap();
    })
    .await
}

fn replay(text: &str, build: impl FnOnce(Client) -> Manager + Send) -> Report {
    Replay::new(Recording::parse("test", text).unwrap()).run(build)
}

#[tokio::test(start_paused = true)]
async fn a_stormy_run_with_many_workers_replays_in_its_order_without_the_lease() {
    let text = stormy_recording().await;
    let report = replay(&text, numberer);
    report.assert_same();
    assert_eq!(report.same_writes(), text.matches(r#""method":"PATCH""#).count());
    assert!(report.same_writes() > 31 && !text.contains("leases") && text.contains(r#""is":"leading""#));
    assert_eq!(text, stormy_recording().await);
}

#[tokio::test(start_paused = true)]
async fn a_recording_cut_at_any_point_replays_up_to_the_cut() {
    let text = stormy_recording().await;
    for cut in (text.find('\n').unwrap()..text.find(r#""is":"stop""#).unwrap()).step_by(text.len() / 25) {
        let report = replay(&text[..cut], numberer);
        assert!(report.is_same() && report.to_string().contains("cut short"), "at {cut}: {report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_queue_without_a_name_was_about_to_make_at_the_cut_is_not_extra() {
    let build = |client| {
        Manager::new(client).controller("c", |context| run_toy_with_queue(context, "", 1, |turn| turn.label("us")))
    };
    let server = MemoryServer::new();
    add_node(&server, "a");
    add_node(&server, "b");
    let text = record(&server, async |client| {
        let running = Running::start(build(client)).await;
        pass(5).await;
        running.stop().await.unwrap();
    })
    .await;
    let last_write = text.rfind(r#""method":"PATCH""#).unwrap();
    replay(&text[..=text[..last_write].rfind('\n').unwrap()], build).assert_same();
}

#[tokio::test(start_paused = true)]
async fn missing_extra_and_different_writes_are_shown_as_diffs() {
    let server = MemoryServer::new();
    ["a", "b", "c"].into_iter().for_each(|name| add_node(&server, name));
    let labeler = |values: [Option<&'static str>; 3]| {
        move |client| {
            toy(Manager::new(client), 1, move |turn| async move {
                let Some(value) = values[usize::from(turn.key.name().as_bytes()[0] - b'a')] else { return Ok(()) };
                turn.label(value).await
            })
        }
    };
    let run = async |client| Running::start(labeler([Some("x"), Some("x"), None])(client)).await.stop().await.unwrap();
    let text = record(&server, run).await;

    let report = replay(&text, labeler([None, Some("y"), Some("z")]));
    let (short, report) = (report.to_string(), format!("{report:#}"));
    assert!(short.contains("missing PATCH /api/v1/nodes/a") && !short.contains("nodes/b"), "{short}");
    assert!(short.contains("After that, writes were: 0 missing, 1 extra, 1 different."), "{short}");
    for expected in [
        "missing PATCH /api/v1/nodes/a\n",
        "different PATCH /api/v1/nodes/b\n",
        "-        \"by\": \"x\"\n+        \"by\": \"y\"\n",
        "extra PATCH /api/v1/nodes/c\n",
        "Differences: 3. Writes as recorded: 0.",
    ] {
        assert!(report.contains(expected), "{expected} is not in {report}");
    }

    let without = |kinds: &[&str]| {
        let kept = text.lines().filter(|line| !kinds.iter().any(|kind| line.contains(kind)));
        kept.collect::<Vec<_>>().join("\n").replace("generated", "edited")
    };
    let never_synced = replay(&without(&[r#""key":"c""#]), labeler([Some("x"); 3]));
    assert_eq!(never_synced.differences()[0].subject, "PATCH /api/v1/nodes/c");
    let by_hand = replay(&without(&[r#""is":"sync""#, r#""is":"done""#]), labeler([Some("x"), Some("x"), None]));
    assert_eq!((by_hand.is_same(), by_hand.same_writes()), (true, 2));
}

#[tokio::test(start_paused = true)]
async fn no_value_of_a_secret_is_written_however_it_travels() {
    const VALUE: &str = "aHVudGVyMg==";
    let server = MemoryServer::new();
    let text = record(&server, async |client| {
        let secrets = client.api::<Secret>().namespace("default");
        let factory = InformerFactory::new(InformerOptions::default());
        factory.informer(&secrets);
        factory.start();
        let metadata = json!({"name": "s", "labels": {"token": "kept"}, "annotations": {"last-applied": format!("{{\"data\":\"{VALUE}\"}}")}});
        secrets.create(&json!({"metadata": metadata, "data": {"password": VALUE}})).await.unwrap();
        secrets.patch("s", &Patch::merge(json!({"data": {"other": VALUE}}))).await.unwrap();
        secrets.patch("s", &Patch::json(json!([{"op": "add", "path": "/data/third", "value": VALUE}]))).await.unwrap();
        _ = secrets.patch("s", &Patch::merge(json!({"stringData": {"plain": VALUE}}))).await;
        secrets.list(&kubeloop::client::ListOptions::default()).await.unwrap();
        let mut nested =
            json!({"metadata": {"name": "n"}, "spec": {"template": {"kind": "Secret", "data": {"a": VALUE}}}});
        nested["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": nested.to_string()});
        client.api_at::<kubeloop::DynamicObject>(Resource::of::<Node>()).create(&nested).await.unwrap();
        assert!(factory.wait_for_cache_sync().await);
    })
    .await;
    assert!(
        !text.contains(VALUE) && text.contains(r#""password":"bWFza2Vk"#) && text.contains(r#""is":"frame""#),
        "{text}"
    );
    assert!(text.contains(r#""token":"kept""#), "{text}");
}

#[test]
fn a_broken_recording_is_refused_with_its_line_and_cause() {
    let header = r#"{"kubeloopRecording":1,"origin":"edited"}"#;
    let request = r#"{"is":"request","id":1,"method":"GET","path":"/"}"#;
    for (text, expected) in [
        (String::new(), "f: it has no header line"),
        ("apiVersion: v1".into(), "f:1: it is not JSON"),
        (r#"{"kubeloopRecording":3}"#.into(), "f:1: it has format 3, which needs a newer kubeloop"),
        (r#"{"type":"ADDED","object":{}}"#.into(), "f:1: it is a plain watch stream"),
        (format!("{header}\n\n{{\"is\":\"end\",\"id\":1\n{request}"), "f:3: it is not JSON"),
        (format!("{header}\n{}", r#"{"is":"end","id":9}"#), "f:2: no earlier request has id 9"),
        (format!("{header}\n{request}\n{request}"), "f:3: there is already a request with id 1"),
        (format!("{header}\n{}", request.replace("path", "pth")), "f:2: unknown field `pth`"),
        (format!("{header}\n{}", r#"{"at":1e300,"is":"leading"}"#), "f:2: `at` must be a number of seconds"),
        (format!("{header}\n{}\n", "[".repeat(100_000)), "f:2: it is not JSON"),
        (
            format!(r#"{header} {{"is":"leading","at":[{}0]}}"#, "0,".repeat(1 << 20)),
            "f:1: `at` is longer than the limit of 1 MiB",
        ),
        (
            format!("{header} {}", request.replace('}', &format!(r#","body":[{}0]}}"#, "0,".repeat(8 << 20)))),
            "f:1: the body of a request is longer than the limit of 16 MiB",
        ),
        (format!(r#"{header} {{"is":"{}"}}"#, "x".repeat(500_000)), "f:1: unknown variant `xxx"),
        (format!("{header}\n{}\n", r#"{"is":"leading""#), "f:2: it is not JSON"),
        (format!("{header}\n{}", r#"{"at":31000000,"is":"leading"}"#), "f:2: `at` is more than a day after"),
    ] {
        let error = Recording::parse("f", text).unwrap_err().to_string();
        assert!(error.starts_with(expected) && error.len() < 400, "{error:.500}");
    }
}

#[test]
fn a_line_may_break_off_at_any_byte() {
    let (header, line) =
        (r#"{"kubeloopRecording":1,"origin":"edited"}"#, r#"{"at":1.25,"is":"sync","queue":"\u0041","key":"é"}"#);
    for length in 0..line.len() {
        let text = [header.as_bytes(), b"\n", &line.as_bytes()[..length]].concat();
        assert!(Recording::parse("f", text).unwrap().is_empty(), "{length}");
    }
}

#[test]
fn a_recording_reads_the_same_however_an_editor_saved_it() {
    let text = std::fs::read_to_string(FORMAT_1).unwrap();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [text.replace('\n', "\r\n").into_bytes(), format!("\u{feff}{}", text.trim_end()).into_bytes(), utf16]
    {
        assert_eq!(Recording::parse("f", variant), Recording::parse("f", &text));
    }
}

#[test]
fn the_recordings_of_each_format_open_whole_and_replay() {
    for name in ["format-1", "format-1-five-controllers", "format-2"] {
        let path = format!("testdata/{name}.jsonl");
        let (recording, lines) =
            (Recording::open(&path).unwrap(), std::fs::read_to_string(&path).unwrap().lines().count());
        assert_eq!((recording.len(), recording.is_cut_short()), (lines - 1, false));
        assert_fixture_replays(name);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_stream_or_kubectls_output_feeds_an_informer() {
    let frame = |kind, name| json!({"type": kind, "object": {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "resourceVersion": "5"}}});
    let frames = [frame("ADDED", "a"), frame("ADDED", "b"), frame("DELETED", "a")];
    for (text, streaming) in
        [(frames.clone().map(|it| format!("{it}\n")), true), (frames.map(|it| format!("{it:#}\n")), false)]
    {
        let client = WatchFixture::parse("f", text.concat()).unwrap().client();
        let factory = InformerFactory::new(InformerOptions::default().streaming(streaming));
        let informer = factory.informer(&client.api::<Node>());
        let (tell, heard) = std::sync::mpsc::channel();
        informer.add_handler(move |event| tell.send(event.key().to_string()).unwrap()).unwrap();
        factory.start();
        pass(3600).await;
        assert_eq!((heard.try_iter().collect::<String>(), informer.lister().keys()), ("aba".into(), vec!["b".into()]));
    }
    let error = WatchFixture::parse("f", "\n{\"kind\": \"Node\"}").unwrap_err().to_string();
    assert!(error.starts_with("f:2:") && error.contains("--output-watch-events"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_recording_is_refused_or_replayed_and_never_panics(
        edits in prop::collection::vec((0..3u8, any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..4),
    ) {
        let mut lines: Vec<_> = std::fs::read_to_string(FORMAT_1).unwrap().lines().map(str::to_owned).collect();
        for (edit, one, other) in edits {
            let (line, another) = (one.index(lines.len()), other.index(lines.len()));
            match edit {
                0 => lines.swap(line, another),
                1 => drop(lines.remove(line)),
                _ => {
                    let at = lines[line].floor_char_boundary(other.index(lines[line].len()));
                    lines[line].remove(at);
                }
            }
        }
        match Recording::parse("f", lines.join("\n")) {
            Err(error) => prop_assert!(error.to_string().starts_with("f:")),
            Ok(recording) => {
                use kubeloop::controllers::nodelink;
                let manager = |client| Manager::new(client).controller("nodelink", |it| nodelink::run(it, nodelink::Config::default()));
                prop_assert!(Replay::new(recording).run(manager).failure().is_none());
            }
        }
    }
}

#[test]
fn a_replay_says_so_if_a_controller_waited_in_vain_and_wrote_nothing() {
    let recording = kubeloop::recording::Recording::parse("f", r#"{"kubeloopRecording":1,"origin":"edited"}"#).unwrap();
    let report = kubeloop::testing::Replay::new(recording)
        .run(|client| crate::toy::toy(kubeloop::manager::Manager::new(client), 1, |turn| turn.label("us")));
    assert!(report.to_string().contains("GET /api/v1/nodes"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_log_or_a_plain_reply_that_happens_to_be_json_is_recorded_as_it_came() {
    use kubeloop::{
        client::{Client, Request, Response, Transport, TransportError},
        recording::{Header, Origin, Recorder},
    };

    struct Says(&'static str);
    impl Transport for Says {
        fn send(&self, _: Request) -> futures_util::future::BoxFuture<'_, Result<Response, TransportError>> {
            Box::pin(std::future::ready(Ok(Response::whole(http::StatusCode::OK, self.0))))
        }
    }
    for (path, reply) in [
        ("/api/v1/namespaces/a/pods/p/log?tailLines=1", "{\"msg\": \"x\", \"level\": \"error\"}\n"),
        ("/version", "1.10"),
        ("/routes", "null\n"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let recorder = Recorder::create(folder.path().join("run"), Header::new(Origin::Generated)).unwrap();
        recorder.record(Client::from_transport(Says(reply))).send(Request::new(http::Method::GET, path)).await.unwrap();
        let text = std::fs::read_to_string(folder.path().join("run")).unwrap();
        assert!(text.contains(&serde_json::json!(reply).to_string()), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_dies_early_is_a_difference_though_the_recording_has_no_end() {
    let server = MemoryServer::new();
    let text = record(&server, async |client| {
        let _running = Running::start(toy(Manager::new(client), 1, |_| async { Ok(()) })).await;
        for name in ["a", "b"] {
            add_node(&server, name);
            pass(60).await;
        }
    })
    .await;
    let is_same = |fatal_key: &'static str| {
        let sync = move |turn: Turn| async move {
            if turn.key.name() == fatal_key { Err(kubeloop::prelude::SyncError::fatal("enough")) } else { Ok(()) }
        };
        Replay::new(Recording::parse("f", &text).unwrap()).run(|client| toy(Manager::new(client), 1, sync)).is_same()
    };
    // After the last sync, the recorded process may have died in the same way.
    assert_eq!(["a", "b"].map(is_same), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_dies_early_is_a_difference_though_the_recorded_one_died_later() {
    let dying_of = |fatal_key: &'static str, client| {
        toy(Manager::new(client), 1, move |turn| async move {
            if turn.key.name() == fatal_key { Err(kubeloop::prelude::SyncError::fatal("enough")) } else { Ok(()) }
        })
    };
    let server = MemoryServer::new();
    let text = record(&server, async |client| {
        let running = Running::start(dying_of("b", client)).await;
        for name in ["a", "b"] {
            add_node(&server, name);
            pass(60).await;
        }
        running.failure().await;
    })
    .await;
    assert_eq!(["a", "b"].map(|key| replay(&text, |client| dying_of(key, client)).is_same()), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_given_up_at_the_qps_limit_is_not_made_in_the_replay() {
    let write = async |context: &kubeloop::controllers::Context, number: u32| {
        context
            .api::<Node>()
            .patch("a", &Patch::merge(json!({"metadata": {"labels": {"n": number.to_string()}}})))
            .await
    };
    let build = |client| {
        Manager::new(client).controller("writer", move |context| async move {
            for number in 0..20 {
                context.env().timeout(Duration::from_millis(700), write(&context, number)).await.transpose()?;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            // It is stopped while one of these waits.
            loop {
                write(&context, 100).await?;
            }
        })
    };
    let server = MemoryServer::new();
    add_node(&server, "a");
    let text = record(&server, async |client| {
        let running = Running::start(build(client.with_qps(1.0, 1))).await;
        pass(30).await;
        running.stop().await.unwrap();
    })
    .await;
    assert!((1..30).contains(&server.take_writes().len()));
    replay(&text, build).assert_same();
}

#[tokio::test(start_paused = true)]
async fn a_watch_fixture_invents_no_deletion_and_no_object() {
    let added = json!({"type": "ADDED", "object": {"metadata": {"name": "a", "resourceVersion": "5"}}});
    let expired = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410});
    let text = format!("{added}\n{}\n", json!({"type": "ERROR", "object": expired}));
    let api = WatchFixture::parse("f", text).unwrap().client().api::<Node>();
    let factory = InformerFactory::new(InformerOptions::default());
    let (tell, heard) = std::sync::mpsc::channel();
    factory.informer(&api).add_handler(move |event| tell.send(event.key().to_string()).unwrap()).unwrap();
    factory.start();
    pass(200).await;
    assert_eq!(heard.try_iter().collect::<String>(), "a");
    assert!(api.get("a").await.is_err_and(|error| error.is_method_not_supported()));
    assert!(api.client().resources("v1").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_the_controller_drains_itself_replays_without_a_detour() {
    let build = |client| {
        Manager::new(client).controller("batch", |context| async move {
            let queue = context.queue("batch", kubeloop::workqueue::default_controller_rate_limiter());
            context.enqueue(&context.informer(&context.api::<Node>()), &queue, |event| [event.key()])?;
            context.ready().await;
            while let Some(item) = queue.get().await {
                context
                    .api::<Node>()
                    .patch(item.key(), &Patch::merge(json!({"metadata": {"labels": {"a": "b"}}})))
                    .await?;
            }
            Ok(())
        })
    };
    let server = MemoryServer::new();
    add_node(&server, "a");
    let text = record(&server, async |client| Running::start(build(client)).await.stop().await.unwrap()).await;
    for text in [text.replace("generated", "edited"), text] {
        assert_eq!(replay(&text, build).to_string(), "2 writes, all as recorded.");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_is_fatal_while_the_process_stops_is_no_difference() {
    let build = |client| {
        toy(Manager::new(client), 1, |_| async {
            tokio::time::sleep(Duration::from_secs(10)).await;
            Err(kubeloop::prelude::SyncError::fatal("late"))
        })
    };
    let server = MemoryServer::new();
    add_node(&server, "a");
    let text = record(&server, async |client| _ = Running::start(build(client)).await.stop().await.unwrap_err()).await;
    replay(&text, build).assert_same();
}

#[tokio::test(start_paused = true)]
async fn what_a_standby_could_not_write_is_not_written_in_its_replay() {
    let eager = |client| {
        Manager::new(client).leader_election(LeaderElection::new("default", "lock")).controller("c", |it| async move {
            _ = it.api::<Node>().create(&json!({"metadata": {"name": "a"}})).await;
            std::future::pending().await
        })
    };
    let server = MemoryServer::new();
    let lease = json!({"metadata": {"name": "lock"}, "spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}});
    server.create(&Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"), lease);
    let text = record(&server, async |client| eager(client).run(pass(60)).await.unwrap()).await;
    assert!(text.contains(r#""is":"fenced""#), "{text}");
    replay(&text, eager).assert_same();
}

#[test]
fn a_process_may_have_been_quiet_for_a_week() {
    Recording::parse("f", r#"{"kubeloopRecording":2,"origin":"recorded"} {"at":604800,"is":"leading"}"#).unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_value_of_a_repeated_parameter_is_compared() {
    let deleter = |path: &'static str| {
        move |client| {
            Manager::new(client).controller("c", move |context| async move {
                _ = context.client().call("records", kubeloop::client::Request::new(http::Method::DELETE, path)).await;
                std::future::pending().await
            })
        }
    };
    let (server, as_recorded) = (MemoryServer::new(), deleter("/records?id=a&id=b"));
    server.serve_backend("records", WatchFixture::parse("anything that answers", "").unwrap());
    let text = record(&server, async |client| as_recorded(client).run(pass(60)).await.unwrap()).await;
    replay(&text, as_recorded).assert_same();
    assert!(!replay(&text, deleter("/records?id=c&id=b")).is_same());
}

#[tokio::test(start_paused = true)]
async fn a_watch_fixture_whose_events_have_no_version_gives_them_once() {
    let event = json!({"type": "ADDED", "object": {"metadata": {"name": "a"}}});
    let api = WatchFixture::parse("f", format!("{event}\n")).unwrap().client().api::<Node>();
    let (factory, (tell, heard)) = (InformerFactory::new(InformerOptions::default()), std::sync::mpsc::channel());
    factory.informer(&api).add_handler(move |event| tell.send(event.key().to_string()).unwrap()).unwrap();
    factory.start();
    pass(3600).await;
    assert_eq!(heard.try_iter().collect::<String>(), "a");
}

#[test]
fn a_recording_opens_wherever_in_a_number_it_was_cut() {
    let text = r#"{"kubeloopRecording":2,"origin":"recorded"}
        {"is":"request","id":1,"method":"PUT","path":"/","body":[-1.5e-7,2E+3]}"#;
    for end in text.find('[').unwrap()..text.len() {
        Recording::parse("f", &text[..end]).unwrap();
    }
}

#[test]
fn a_replay_ends_although_an_extra_write_is_retried_without_a_pause() {
    let report =
        replay(r#"{"kubeloopRecording":2,"origin":"edited"} {"at":1,"is":"stop","ending":"at-rest"}"#, |client| {
            Manager::new(client).controller("c", |context| async move {
                while context.api::<Node>().patch("a", &Patch::merge(json!({}))).await.is_err() {}
                Ok(())
            })
        });
    assert_eq!(report.differences().len(), 1, "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_replay_goes_on_after_a_queue_that_was_shut_down_is_worked_off() {
    let in_two_parts = |client| {
        Manager::new(client).controller("c", |context| async move {
            let batch = context.queue("batch", kubeloop::workqueue::default_controller_rate_limiter());
            ["a", "b"].into_iter().for_each(|key| batch.add(key.into()));
            batch.shut_down();
            context.run(Idle, batch, 1).await?;
            run_toy(context, 1, |turn| turn.label("us")).await
        })
    };
    let server = MemoryServer::new();
    add_node(&server, "n");
    let text = record(&server, async |client| in_two_parts(client).run(pass(5)).await.unwrap()).await;
    let report = replay(&text, in_two_parts);
    report.assert_same();
    assert_eq!(report.same_writes(), 1);
}

#[test]
fn a_line_of_an_edited_recording_that_cannot_be_played_is_told() {
    const EDITED: &str = r#"{"kubeloopRecording":1,"origin":"edited"}"#;
    let watch = r#"{"is":"request","id":1,"method":"GET","path":"/api/v1/nodes?watch=true"}"#;
    for (line, told) in [
        (r#"{"is":"frame","id":1,"event":{}}"#, "has no open watch"),
        (r#"{"is":"clock","now":"2026-01-02 10:00"}"#, "the clock is not set"),
    ] {
        let text =
            format!("{}\n{line}\n", if line.contains("frame") { format!("{EDITED}\n{watch}") } else { EDITED.into() });
        let ask = |context: kubeloop::prelude::Context| async move {
            _ = context
                .client()
                .send(kubeloop::client::Request::new(http::Method::GET, "/api/v1/nodes?watch=true"))
                .await;
            std::future::pending().await
        };
        let report =
            Replay::new(Recording::parse("f", text).unwrap()).run(|client| Manager::new(client).controller("c", ask));
        assert!(report.to_string().contains(told), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_queued_only_now_shows_though_resyncs_have_come_since() {
    let server = MemoryServer::new();
    add_node(&server, "a");
    let labeler = |queues_it: bool| {
        move |client| {
            Manager::new(client).controller("c", move |context| async move {
                let queue = context.queue("c", kubeloop::workqueue::default_controller_rate_limiter());
                let nodes = context.informer(&context.api::<Node>());
                context.enqueue(&nodes, &queue, move |event| queues_it.then(|| event.key()))?;
                context.run(Marker(context.api()), queue, 1).await
            })
        }
    };
    let text = record(&server, async |client| labeler(false)(client).run(pass(2000)).await.unwrap()).await;
    replay(&text, labeler(false)).assert_same();
    assert!(replay(&text, labeler(true)).to_string().contains("extra PATCH /api/v1/nodes/a"));
}

/// Patches each Node.
struct Marker(kubeloop::client::Api<Node>);

impl kubeloop::controllers::Controller for Marker {
    type Key = kubeloop::ObjectKey;

    async fn sync(&self, key: &Self::Key) -> Result<(), kubeloop::controllers::SyncError> {
        Ok(self.0.patch(key, &Patch::merge(json!({}))).await.map(drop)?)
    }
}
