//! The page of `replay --html`, in headless Chromium. Starting it takes a while, so each test is one reader's visit.

mod browser;
mod generated;

use std::{path::Path, process::Command};

use browser::Browser;
use serde_json::json;

fn page_of(arguments: &[&str]) -> String {
    let page = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_controller-manager"));
    let output = command.args(arguments).arg("--html").arg(page.path()).output().unwrap();
    let html = std::fs::read_to_string(page).unwrap();
    assert!(!html.is_empty(), "{output:?}");
    html
}

/// The page of a fixture whose lines went through `edit`.
fn page_of_edited(fixture: &str, edit: impl Fn(&str) -> String) -> String {
    let lines: Vec<_> = std::fs::read_to_string(fixture).unwrap().lines().map(edit).collect();
    let edited = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&edited, lines.join("\n")).unwrap();
    page_of(&["replay", edited.path().to_str().unwrap()])
}

#[test]
fn a_learner_is_told_what_each_word_means_and_where_to_start() {
    let mut browser = Browser::start();
    browser.open(&page_of(&["demo"]), "");
    assert_eq!(browser.texts("#path .word"), ["●event", "■store", "▬queue", "█sync", "◆write"]);
    browser.wait_for("#path", "The process keeps its own copy of the objects");

    let links = browser.evaluate(
        "Object.values(CHAPTERS).map((_, n) => explanation({ chapter: n + 1 }).lastChild)
        .map((link) => link.getAttribute('href'))",
    );
    let links: Vec<String> = serde_json::from_value(links).unwrap();
    assert!(links.len() == 8 && links.iter().all(|link| Path::new(link).is_file()), "{links:?}");

    browser.click("#starts button", "follow node-1");
    let legend = browser.texts("#legend .word");
    for (word, sentence) in [
        ("event", "nodes #2 node-1: ADDED at version 219"),
        ("fifo", "the change leaves the FIFO"),
        ("store", "version 219 is stored"),
        ("handler", "added"),
        ("queue", "nodelink node-1: waits for a worker"),
    ] {
        browser.wait_for("#now .word", word);
        browser.wait_for("#now .sentence", sentence);
        browser.wait_for("#now .meaning", "Chapter");
        assert!(legend.contains(&browser.texts("#now .word")[0]), "{legend:?}");
        browser.click("#forward", "");
    }

    // Two informers have one name, and each has its own lanes.
    browser.press("Escape");
    let sources = browser.texts("#lanes .source .name");
    assert!(sources.contains(&"informer nodes #1".into()) && sources.contains(&"informer nodes #2".into()));

    // Both controllers sync node-1 at this time, and each bar leads to its own sync and its own note.
    let bar_of = |queue| format!(".source:has([title='queue {queue}']) + .lane .bar.is-sync");
    browser.click(&bar_of("cidrallocator_node"), "");
    browser.wait_for("#sync .sentence", "cidrallocator_node node-1 at 0.433 s");
    browser.wait_for("#sync", "gave 10.244.0.0/24");
    browser.click(&bar_of("nodelink"), "");
    browser.wait_for("#sync .sentence", "nodelink node-1 at 0.432 s");
    assert!(!browser.texts("#sync")[0].contains("gave 10.244.0.0/24"));

    let background = "getComputedStyle(document.body).backgroundColor";
    let before = browser.evaluate(background);
    browser.click("#theme", "");
    assert_ne!(browser.evaluate(background), before);
}

#[test]
fn the_demo_shows_its_refused_write_what_followed_and_its_fatal_end_also_on_a_phone() {
    let (mut browser, page) = (Browser::start(), page_of(&["demo"]));
    browser.open(&page, "#1");
    browser.click("#next-failure", "");
    browser.wait_for("#now", "Step 71 ");
    assert_eq!(browser.texts("#sync .write .result"), ["✓ 200 OK", "✕ 409 Conflict"]);
    assert_eq!(browser.texts("#writes .result").len(), 7);
    assert_eq!(browser.texts(".lane.current .mark.is-failed"), ["✕"]);
    browser.wait_for("#sync", "Retry 1 was set for 5ms later. But the key had been queued again during this sync");
    browser.click("#sync button", "ran again after 1 ms");
    browser.wait_for("#sync .sentence", "succeeded");
    browser.press("F");
    browser.wait_for("#now .word", "backoff");

    // The controller asks for this sync once it has its Pods, long after start-up.
    browser.evaluate("location.hash = '#124'");
    browser.wait_for("#now", "pod-route-gateway gateway: because: the first of its periodic syncs");

    browser.click("header.bad li.bad button", "The manager stopped with a fatal error: node-manager: Node node-1");
    browser.wait_for("#sync", "This stops the whole process.");

    browser.resize(390, 844);
    for fragment in ["", "#71"] {
        browser.open(&page, fragment);
        let bottom = |selector| format!("document.querySelector('{selector}').getBoundingClientRect().bottom");
        let (controls, causes) = (bottom("nav"), bottom("#sync ul"));
        let fits = format!("[{controls} < 844, {causes} < 844, document.documentElement.scrollWidth <= 390]");
        assert_eq!(browser.evaluate(&fits), json!([true, true, true]), "{fragment}");
    }
}

#[test]
fn one_object_can_be_read_and_followed_and_the_link_keeps_the_place() {
    let mut browser = Browser::start();
    browser.open(&page_of(&["replay", "testdata/node-ipam.jsonl"]), "#46");
    assert_eq!(browser.texts("h1"), ["kubeloop node-ipam.jsonl"]);

    browser.click("#stores button", "c, version 211");
    browser.wait_for("#object pre", r#""resourceVersion": "211""#);
    browser.wait_for("#object", "This is the first version of it");
    browser.click("#object button", "Newer: version 221");
    browser.wait_for("#object", "What changed since version 211");
    browser.wait_for("#object tbody", "spec.podCIDR\tnot there\t\"10.");
    browser.click("#object button", "Close");

    let shows_only_c = |browser: &mut Browser| {
        browser.wait_for("#stretch", "hidden by the filter");
        assert_eq!(browser.texts("#lanes .lane .name"), ["c", "c", "default/c"]);
        browser.wait_for("#writes", "PATCH nodes/c");
        browser.wait_for("#writes", "2 hidden by the filter");
        browser.wait_for("#stores", "3 hidden by the filter");
    };
    browser.press("/");
    browser.type_text("c");
    shows_only_c(&mut browser);
    assert!(browser.comes_true("location.hash === '#46&filter=c'"));

    browser.evaluate("location.hash = '#77'");
    browser.wait_for("#now", "Step 77 ");
    assert!(browser.comes_true("location.hash === '#77&filter=c'"));
    browser.evaluate("location.hash = '#46&filter=old'");
    browser.wait_for("#now", "Step 46 ");
    assert_eq!(browser.texts("#lanes .lane .name"), ["old", "old"]);

    browser.click("#lanes button.name", "old");
    browser.click("#lanes button.name", "c");
    shows_only_c(&mut browser);
}

#[test]
fn a_difference_or_a_failed_read_leads_to_its_place() {
    let mut browser = Browser::start();
    let other_label = |line: &str| {
        let is_write = line.contains(r#""method":"PATCH""#);
        if is_write { line.replace(r#""role":"gpu""#, r#""role":"cpu""#) } else { line.into() }
    };
    browser.open(&page_of_edited("testdata/format-1.jsonl", other_label), "");
    browser.click("header.bad button", "1 difference from the recording");
    browser.wait_for("#now .sentence", "PATCH /api/v1/nodes/worker-1 ≠ differs");
    assert_eq!(browser.texts(".lane.current .mark.is-differs"), ["≠"]);
    assert_eq!(
        browser.texts("#sync tr"),
        ["field\texpected (recorded)\tgot (replayed)", "body.metadata.labels.role\t\"cpu\"\t\"gpu\""]
    );

    // Node `a` now comes with a range, so the replay has no reason to write one.
    let with_range = |line: &str| {
        let is_node_a = line.contains(r#""resourceVersion":"207","uid""#);
        let range = r#""spec":{"podCIDR":"10.0.1.0/24","podCIDRs":["10.0.1.0/24"]}"#;
        if is_node_a { line.replace(r#""spec":{}"#, range) } else { line.into() }
    };
    browser.open(&page_of_edited("testdata/node-ipam.jsonl", with_range), "");
    browser.click("header.bad button", "first: PATCH /api/v1/nodes/a");
    browser.wait_for("#sync", "The recorded process did this, and the replay did not.");
    assert_eq!(browser.texts(".lane.current:has(.is-differs) .name"), ["a"]);

    let refused = |line: &str| {
        let is_first_reply = line.contains(r#""is":"reply","id":1,"#);
        let refusal = r#"{"at":0.304,"is":"reply","id":1,"status":403,"body":{"message":"you may not look"}}"#;
        if is_first_reply { refusal.into() } else { line.to_owned() }
    };
    browser.open(&page_of_edited("testdata/demo.jsonl", refused), "");
    browser.click("#failures button", "403 Forbidden");
    browser.wait_for("#sync", "you may not look");
}
