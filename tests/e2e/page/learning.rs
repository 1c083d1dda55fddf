//! What someone new to controllers does with the page.

use std::path::Path;

use super::{browser::Browser, demo_page, node_ipam_page};

#[test]
fn the_introduction_explains_the_words_and_says_where_to_start() {
    let mut browser = Browser::showing(&demo_page(), "");
    assert_eq!(browser.texts("#path .word"), ["●event", "■store", "▬queue", "█sync", "◆write"]);
    browser.wait_for("#path", "The process keeps its own copy of the objects");

    let links = browser.evaluate("[...document.links].map((link) => link.getAttribute('href'))");
    let links: Vec<String> = serde_json::from_value(links).unwrap();
    assert!(links.len() >= 8 && links.iter().all(|link| Path::new(link).is_file()), "{links:?}");
    let chapters: Vec<String> = serde_json::from_value(browser.evaluate("Object.values(CHAPTERS)")).unwrap();
    assert!(chapters.iter().all(|chapter| Path::new("docs/guide").join(chapter).is_file()), "{chapters:?}");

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
}

#[test]
fn an_object_is_shown_as_a_sync_saw_it_with_what_changed() {
    let mut browser = Browser::showing(&node_ipam_page(), "#46");
    browser.click("#sync button", "nodes c, version 211");
    browser.wait_for("#object pre", r#""resourceVersion": "211""#);
    browser.wait_for("#object", "This is the first version of it");
    browser.click("#object button", "Newer: version 221");
    browser.wait_for("#object", "What changed since version 211");
    browser.wait_for("#object tbody", "spec.podCIDR\tnot there\t\"10.");
}

#[test]
fn two_informers_of_one_name_each_have_their_own_lanes() {
    let mut browser = Browser::showing(&demo_page(), "#71");
    let sources = browser.texts("#lanes .source .name");
    assert!(sources.contains(&"informer nodes #1".into()), "{sources:?}");
    assert!(sources.contains(&"informer nodes #2".into()), "{sources:?}");
}

#[test]
fn a_click_on_a_bar_shows_the_sync_of_that_lane() {
    // Both controllers sync node-1 at this time, and only one of them logs something.
    let mut browser = Browser::showing(&demo_page(), "#71");
    let bar_of = |queue| format!(".source:has([title='queue {queue}']) + .lane .bar.is-sync");
    browser.click(&bar_of("cidrallocator_node"), "");
    browser.wait_for("#sync .sentence", "cidrallocator_node node-1 at 0.433 s");
    browser.wait_for("#sync", "gave 10.244.0.0/24");
    browser.click(&bar_of("nodelink"), "");
    browser.wait_for("#sync .sentence", "nodelink node-1 at 0.432 s");
    assert!(!browser.texts("#sync")[0].contains("gave 10.244.0.0/24"));
}

#[test]
fn a_phone_shows_the_controls_and_the_sync_on_one_screen() {
    let (mut browser, page) = (Browser::start(), demo_page());
    browser.resize(390, 844);
    for fragment in ["", "#71"] {
        browser.open(&page, fragment);
        for part in ["nav", "#now", "#sync .sentence", "#sync ul"] {
            assert!(browser.has_on_screen(part), "{fragment}: {part}");
        }
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= 390"), true, "{fragment}");
    }

    browser.click("#failures button", "fatal");
    browser.wait_for("#sync", "This stops the whole process.");
    assert!(browser.has_on_screen("#sync .sentence"));
}

#[test]
fn a_button_switches_between_light_and_dark() {
    let mut browser = Browser::showing(&demo_page(), "#1");
    let before = browser.colour("body");
    browser.click("#theme", "");
    assert_ne!(browser.colour("body"), before);
}
