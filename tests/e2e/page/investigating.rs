//! What someone who looks for the cause of a fault does with the page.

use super::{browser::Browser, demo_page, node_ipam_page, page_of_edited};

#[test]
fn a_filter_or_a_click_on_a_lane_leaves_one_object_and_counts_what_is_hidden() {
    let shows_only_c = |browser: &mut Browser| {
        browser.wait_for("#stretch", "hidden by the filter");
        // The last lane has the Kubernetes Events about `c`.
        assert_eq!(browser.texts("#lanes .lane .name"), ["c", "c", "default/c"]);
        browser.wait_for("#writes", "PATCH nodes/c");
        browser.wait_for("#writes", "2 hidden by the filter");
        browser.wait_for("#stores", "3 hidden by the filter");
    };
    let mut browser = Browser::showing(&node_ipam_page(), "#46");
    browser.click("#lanes button[title='Show only c']", "");
    shows_only_c(&mut browser);

    browser.press("Escape");
    browser.wait_for("#writes", "PATCH nodes/a");
    browser.press("/");
    browser.type_text("c");
    shows_only_c(&mut browser);
}

#[test]
fn the_link_keeps_the_step_and_the_filter_and_an_open_tab_follows_it() {
    let mut browser = Browser::showing(&node_ipam_page(), "#77");
    browser.press("/");
    browser.type_text("c");
    assert!(browser.comes_true("location.hash === '#77&filter=c'"));

    browser.evaluate("location.hash = '#46'");
    browser.wait_for("#now", "Step 46 ");
    assert!(browser.comes_true("location.hash === '#46&filter=c'"));

    browser.evaluate("location.hash = '#20&filter=old'");
    browser.wait_for("#now", "Step 20 ");
    assert_eq!(browser.texts("#lanes .lane .name"), ["old", "old"]);
}

#[test]
fn a_refused_write_is_red_and_the_page_says_when_the_key_really_ran_again() {
    let mut browser = Browser::showing(&demo_page(), "#1");
    browser.click("#next-failure", "");
    browser.wait_for("#now", "Step 71 ");
    assert_eq!(browser.texts("#sync .write .result"), ["✓ 200 OK", "✕ 409 Conflict"]);
    assert_eq!(browser.texts("#writes .result").len(), 7);
    assert_eq!(browser.texts(".lane.current .mark.is-failed"), ["✕"]);
    assert_ne!(browser.colour("#now .result"), browser.colour("#sync .result.good"));

    browser.wait_for("#sync", "Retry 1 was set for 5ms later. But the key had been queued again during this sync");
    browser.click("#sync button", "ran again after 1 ms");
    browser.wait_for("#sync .sentence", "succeeded");
    browser.press("F");
    browser.wait_for("#now .word", "backoff");
}

#[test]
fn a_late_first_sync_has_its_true_cause_and_the_header_tells_of_a_fatal_exit() {
    // The controller asks for this sync once it has its Pods, long after start-up.
    let mut browser = Browser::showing(&demo_page(), "#124");
    browser.wait_for("#now", "pod-route-gateway gateway: starts because: the first of its periodic syncs");

    browser.click("header.bad li.bad button", "The manager stopped with a fatal error: node-manager: Node node-1");
    browser.wait_for("#sync", "This stops the whole process.");
}

#[test]
fn a_write_that_differs_is_marked_and_has_expected_beside_got() {
    let other_label = |line: &str| {
        let is_write = line.contains(r#""method":"PATCH""#);
        if is_write { line.replace(r#""role":"gpu""#, r#""role":"cpu""#) } else { line.into() }
    };
    let mut browser = Browser::showing(&page_of_edited("testdata/format-1.jsonl", other_label), "");
    browser.click("header.bad button", "1 difference from the recording");
    browser.wait_for("#now .sentence", "PATCH /api/v1/nodes/worker-1 ≠ differs");
    assert_eq!(browser.texts(".lane.current .mark.is-differs"), ["≠"]);
    assert_eq!(
        browser.texts("#sync tr"),
        ["field\texpected (recorded)\tgot (replayed)", "body.metadata.labels.role\t\"cpu\"\t\"gpu\""]
    );
    assert_eq!(browser.texts("#sync .sentence .result"), ["differs"]);
    assert!(browser.has_on_screen("#sync table"));
}

#[test]
fn a_write_that_is_missing_is_marked_in_a_row_of_its_own() {
    // Node `a` now comes with a range, so the replay has no reason to write one.
    let with_range = |line: &str| {
        let is_node_a = line.contains(r#""resourceVersion":"207","uid""#);
        let range = r#""spec":{"podCIDR":"10.0.1.0/24","podCIDRs":["10.0.1.0/24","fd00::/64"],"#;
        if is_node_a { line.replace(r#""spec":{"#, range) } else { line.into() }
    };
    let mut browser = Browser::showing(&page_of_edited("testdata/node-ipam.jsonl", with_range), "");
    browser.click("header.bad button", "first: PATCH /api/v1/nodes/a");
    browser.wait_for("#sync", "The recorded process did this, and the replay did not.");
    assert_eq!(browser.texts("#lanes > :has(.mark.is-differs) .name"), ["not as recorded"]);
}

#[test]
fn a_read_that_failed_is_among_the_failures() {
    let refused = |line: &str| {
        let is_first_reply = line.contains(r#""is":"reply","id":1,"#);
        let refusal = r#"{"at":0.304,"is":"reply","id":1,"status":403,"body":{"message":"you may not look"}}"#;
        if is_first_reply { refusal.into() } else { line.to_owned() }
    };
    let mut browser = Browser::showing(&page_of_edited("testdata/demo.jsonl", refused), "");
    browser.click("#failures button", "403 Forbidden");
    browser.wait_for("#sync", "you may not look");
    assert_eq!(browser.texts("#lanes > :has(.mark.is-failed) .name"), ["failed reads"]);
}

#[test]
fn a_read_that_timed_out_is_among_the_failures_and_a_closed_watch_is_not() {
    let reads = r#"{"at":0,"is":"request","id":1,"method":"GET","path":"/api/v1/nodes"}
        {"at":0,"is":"request","id":2,"method":"GET","path":"/api/v1/pods?watch=true"}
        {"at":0,"is":"request","id":3,"method":"GET","path":"/api/v1/secrets"}
        {"at":1,"is":"abandon","id":3}
        {"at":1,"is":"reply","id":2,"status":200}
        {"at":70,"is":"abandon","id":1}
        {"at":70,"is":"abandon","id":2}
        {"at":70,"is":"request","id":4,"method":"GET","path":"/api/v1/services"}
        {"at":71,"is":"stop","ending":"busy"}
        {"at":80,"is":"request","id":5,"method":"GET","path":"/api/v1/endpoints"}"#;
    let edit = |line: &str| if line.contains("kubeloopRecording") { format!("{line}\n{reads}") } else { String::new() };
    let mut browser = Browser::showing(&page_of_edited("testdata/node-ipam.jsonl", edit), "");
    let failures = browser.texts("#failures button");
    assert!(matches!(&failures[..], [only] if only.contains("/nodes: no answer")), "{failures:?}");
}

#[test]
fn a_replay_that_waited_in_vain_and_wrote_nothing_has_a_warning() {
    let header_alone = |line: &str| if line.contains("kubeloopRecording") { line.to_owned() } else { String::new() };
    let mut browser = Browser::showing(&page_of_edited("testdata/node-ipam.jsonl", header_alone), "");
    browser.wait_for("header", "The replay left the recorded path");
}
