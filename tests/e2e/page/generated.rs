//! Pages of runs that are made up here: a hostile one, and a large one.

use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use kubeloop::{
    controllers::nodelink::{self, MachineApi},
    k8s_openapi::api::core::v1::Secret,
    prelude::*,
    recording::{Header, Origin, Recorder, Recording},
    testing::{Fault, MemoryServer, Replay},
};
use serde_json::json;

use super::browser::Browser;
use crate::{
    harness::nodes,
    nodelink::{machine, node},
};

const HOSTILE: &str = "</script><img src=x onerror=document.title='owned'><!--";
const RESYNC: Duration = Duration::from_secs(60);

/// Nodes, each with a Machine whose annotation nodelink will copy to it.
fn cluster_of(size: usize) -> MemoryServer {
    let (server, machines) = (MemoryServer::new(), MachineApi::OpenShift.resource());
    server.serve(machines.clone());
    for n in 0..size {
        let (name, ip) = (format!("n{n:04}"), format!("10.0.{}.{}", n / 250, n % 250));
        let mut machine = machine(&name, &ip);
        machine["spec"]["metadata"]["annotations"] = json!({"note": HOSTILE});
        server.create(&machines, machine);
        server.create(&nodes(), node(&name, &ip));
    }
    server
}

fn manager(client: Client) -> Manager {
    Manager::new(client).resync(RESYNC).controller("nodelink", |context| {
        let _ = context.informer(&context.api::<Secret>());
        nodelink::run(context, nodelink::Config::default())
    })
}

async fn record(server: &MemoryServer, length: Duration) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.jsonl");
    let recorder = Recorder::create(&path, Header::new(Origin::Generated)).unwrap();
    manager(recorder.record(server.client())).run(tokio::time::sleep(length)).await.unwrap();
    std::fs::read_to_string(path).unwrap()
}

fn page_of(recording: &str, title: &str) -> String {
    let recording = Recording::parse("run.jsonl", recording).unwrap();
    Replay::new(recording).traced().run(manager).html(title)
}

#[tokio::test(start_paused = true)]
async fn text_from_the_cluster_stays_text() {
    let recording = record(&cluster_of(1), Duration::from_secs(1)).await;
    let mut browser = Browser::showing(&page_of(&recording, HOSTILE), "#1");
    browser.press("s");
    browser.wait_for("#sync", &format!("metadata.annotations.note: {}", json!(HOSTILE)));
    browser.click("#sync button", "default/n0000, version");
    browser.wait_for("#object pre", HOSTILE);
    browser.wait_for("h1", HOSTILE);

    browser.evaluate(&format!("location.hash = '#1&filter=' + encodeURIComponent({})", json!(HOSTILE)));
    browser.wait_for("#lanes", "Nothing matches the filter.");
    assert_eq!(browser.evaluate("document.querySelector('#filter').value"), HOSTILE);
    assert_eq!(browser.evaluate("document.title"), format!("kubeloop: {HOSTILE}"));
    assert_eq!(browser.evaluate("document.images.length"), 0);
}

#[tokio::test(start_paused = true)]
async fn secrets_stay_masked() {
    let server = cluster_of(1);
    let recorded = BASE64_STANDARD.encode("hunter2");
    let secret = json!({"metadata": {"name": "login", "namespace": "default"}, "data": {"recorded": recorded}});
    server.create(&Resource::of::<Secret>(), secret);
    // Someone may edit a file, and put a real value into it.
    let edited = BASE64_STANDARD.encode("swordfish");
    let recording = record(&server, Duration::from_secs(1)).await;
    let recording = recording.replace(r#""data":{"#, &format!(r#""data":{{"edited":"{edited}","#));
    assert!(recording.contains(&edited));

    let page = page_of(&recording, "secrets");
    let mut browser = Browser::showing(&page, "#1");
    browser.press("End");
    browser.click("#stores button", "default/login");
    let masked = BASE64_STANDARD.encode("masked");
    browser.wait_for("#object pre", &format!(r#""edited": "{masked}"#));
    browser.wait_for("#object pre", &format!(r#""recorded": "{masked}"#));

    // The data is compressed, so a search of the file alone would prove nothing.
    let all_data = "Promise.all([...document.querySelectorAll('[id^=packed-]')].map(({ id }) => unpack(id.slice(7))))";
    let everything = page + &browser.evaluate(all_data).to_string();
    assert!(everything.contains("default/login"));
    for value in ["hunter2", "swordfish", &recorded, &edited] {
        assert!(!everything.contains(value), "{value}");
    }
}

/// For the figures in `docs/page.md`, run it with `PAGE_NODES=5000` and `--nocapture`.
#[tokio::test(start_paused = true)]
async fn a_large_run_makes_a_small_page_that_draws_only_what_is_near() {
    let size = std::env::var("PAGE_NODES").map_or(150, |size| size.parse().unwrap());
    let recording = record(&cluster_of(size), 20 * RESYNC + Duration::from_secs(1)).await;
    let page = page_of(&recording, "large");

    let mut browser = Browser::start();
    let started = Instant::now();
    browser.open(&page, "#1");
    let opening = started.elapsed();
    browser.wait_for("#verdict", "all as recorded");
    let steps = usize::try_from(browser.evaluate("run.length").as_u64().unwrap()).unwrap();
    let started = Instant::now();
    browser.press("End");
    browser.wait_for("#now", "the manager stops");
    println!("{steps} steps, {} bytes, opens in {opening:?}, goes to the end in {:?}", page.len(), started.elapsed());
    assert!(steps > 80 * size && page.len() < 100_000 + 10 * steps, "{steps} steps in {} bytes", page.len());
    assert!(browser.evaluate("document.querySelectorAll('*').length").as_u64().unwrap() < 3000);

    let last = format!("n{:04}", size - 1);
    browser.press("W");
    browser.wait_for("#now", &format!("nodelink {last}: PATCH"));
    browser.click("#stores li.current button", &last);
    browser.wait_for("#object pre", &format!(r#""name": "{last}""#));
}

#[tokio::test(start_paused = true)]
async fn a_key_of_a_shard_that_is_not_held_is_shown_as_set_aside() {
    let sharded = |client| {
        let election = kubeloop::manager::LeaderElection::new("default", "lock");
        let manager = Manager::new(client).sharded_election(election, std::num::NonZeroU8::new(8).unwrap());
        manager.sharded_controller("nodelink", |context| nodelink::run(context, nodelink::Config::default()))
    };
    let (server, folder) = (cluster_of(20), tempfile::tempdir().unwrap());
    let path = folder.path().join("run.jsonl");
    let recorder = Recorder::create(&path, Header::new(Origin::Generated)).unwrap();
    let run = |client| sharded(client).run(tokio::time::sleep(Duration::from_secs(40)));
    tokio::try_join!(run(recorder.record(server.client())), run(server.client())).unwrap();

    let report = Replay::new(Recording::open(path).unwrap()).traced().run(sharded);
    assert!(!report.narrate().contains("set aside"));
    let mut browser = Browser::showing(&report.html("shards"), "#1");
    let is_set_aside = "run.phraseOfStep.findIndex(({ sentence }) => sentence.startsWith('set aside'))";
    browser.evaluate(&format!("location.hash = '#' + ({is_set_aside} + 1)"));
    browser.wait_for("#sync .sentence", "set aside");
    browser.wait_for("#sync", "not working on its shard");
}

#[tokio::test(start_paused = true)]
async fn a_sync_and_a_read_that_hang_until_the_end_do_not_look_healthy() {
    let server = cluster_of(1);
    server.inject(|request| (request.path.contains("/nodes/") && request.is_write()).then_some(Fault::Hang));
    let mut browser = Browser::showing(&page_of(&record(&server, Duration::from_secs(30)).await, "write"), "#1");
    browser.click("#failures button", "no answer");
    browser.wait_for("#sync .sentence", "not finished");

    server.inject(|request| request.path.contains("/secrets").then_some(Fault::Hang));
    let mut browser = Browser::showing(&page_of(&record(&server, Duration::from_secs(20)).await, "read"), "#1");
    browser.click("#failures button", "/secrets");
    browser.wait_for("#sync", "the recording ends before an answer");
}
