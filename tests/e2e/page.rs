//! The page of `replay --html`, in headless Chromium.

use std::{path::Path, process::Command, time::Duration};

use kubeloop::{
    controllers::nodelink::{self, MachineApi},
    manager::Manager,
    recording::{Header, Origin, Recorder, Recording},
    testing::{MemoryServer, Replay},
};
use serde_json::{Value, json};

use crate::{
    harness::nodes,
    nodelink::{machine, node},
};

const HOSTILE: &str = "</script><img src=x onerror=document.title='owned'><!--";

/// Opens `page`, runs `script` after the page's own, and returns what it evaluates to.
fn evaluate(page: &str, script: &str, folder: &Path) -> Value {
    let probe = format!(
        "<script>
        const press = (key, shiftKey) => dispatchEvent(new KeyboardEvent('keydown', {{ key, shiftKey }}));
        const text = (selector) => document.querySelector(selector).innerText;
        let answer;
        try {{ answer = (() => {{ {script} }})(); }} catch (error) {{ answer = String(error); }}
        document.documentElement.textContent = '@@' + encodeURIComponent(JSON.stringify(answer)) + '@@';
        </script>"
    );
    std::fs::write(folder.join("page.html"), format!("{page}{probe}")).unwrap();
    let mut chromium = Command::new(std::env::var("CHROMIUM").unwrap_or_else(|_| "chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args([
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--dump-dom",
    ]);
    // Chromium refuses to start as root with its sandbox.
    if std::os::unix::fs::MetadataExt::uid(&folder.metadata().unwrap()) == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", folder.join("profile").display())).arg(folder.join("page.html"));
    let output = chromium.output().expect("install Chromium (Debian: chromium), or name it in CHROMIUM");
    let dom = String::from_utf8(output.stdout).unwrap();
    let answer = dom.split("@@").nth(1).unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_str(&percent_encoding::percent_decode_str(answer).decode_utf8().unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_page_follows_the_keyboard_keeps_text_as_text_and_copes_with_ten_thousand_steps() {
    let (server, folder, machines) =
        (MemoryServer::new(), tempfile::tempdir().unwrap(), MachineApi::OpenShift.resource());
    server.serve(machines.clone());
    for n in 0..500 {
        let (name, ip) = (format!("n{n:03}"), format!("10.0.{}.{}", n / 250, n % 250));
        let mut machine = machine(&name, &ip);
        machine["spec"]["metadata"]["annotations"] = json!({"note": HOSTILE});
        server.create(&machines, machine);
        server.create(&nodes(), node(&name, &ip));
    }
    let manager = |client| {
        Manager::new(client).controller("nodelink", |context| nodelink::run(context, nodelink::Config::default()))
    };
    let path = folder.path().join("run.jsonl");
    let recorder = Recorder::create(&path, Header::new(Origin::Generated)).unwrap();
    manager(recorder.record(server.client())).run(tokio::time::sleep(Duration::from_secs(1))).await.unwrap();
    let page = Replay::new(Recording::open(path).unwrap()).traced().run(manager).html(HOSTILE);

    let seen = evaluate(
        &page,
        "press('s'); const atSync = [text('#now'), text('#queues'), text('#sync')];
         press('End'); const atEnd = [text('#store'), text('#queues')];
         press('W', true); const lastWrite = text('#now');
         press('Home'); const atStart = text('#store');
         const background = () => getComputedStyle(document.body).backgroundColor;
         const before = background(); document.querySelector('#theme').click();
         return { atSync, atEnd, lastWrite, atStart, title: document.title, images: document.images.length,
                  steps: steps.length, themed: before !== background(), verdict: text('#verdict summary') };",
        folder.path(),
    );
    let has = |pointer: &str, text: &str| {
        assert!(
            seen.pointer(pointer).and_then(Value::as_str).is_some_and(|shown| shown.contains(text)),
            "{pointer}: {seen:#}"
        );
    };
    has("/atSync/0", "sync nodelink n000, because:");
    has("/atSync/1", "and 439 more");
    has("/atSync/1", "processing\nn000");
    has("/atSync/2", &format!("+ metadata.annotations.note: {}", json!(HOSTILE)));
    has("/atEnd/0", "nodes 500");
    has("/atEnd/1", "nodelink idle");
    has("/lastWrite", "PATCH /api/v1/nodes/n499");
    has("/atStart", "none");
    has("/title", HOSTILE);
    has("/verdict", "1000 writes, all as recorded.");
    assert!(seen["steps"].as_u64().unwrap() > 10_000 && seen["images"] == 0 && seen["themed"] == true, "{seen:#}");
}

#[test]
fn a_note_shows_with_its_own_sync_while_another_controller_has_the_same_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("demo.html");
    let demo = Command::new(env!("CARGO_BIN_EXE_controller-manager")).args(["demo", "--html"]).arg(&path).output();
    assert!(demo.unwrap().status.success());

    let syncs_with_the_note = evaluate(
        &std::fs::read_to_string(path).unwrap(),
        "const panels = steps.map((_, index) => (go(index), text('#sync')));
         return [...new Set(panels.filter((panel) => panel.includes(' gave ')).map((panel) => panel.split(' at ')[0]))];",
        folder.path(),
    );
    assert_eq!(syncs_with_the_note, json!(["cidrallocator_node node-1"]));
}
