//! The page of `replay --html`, in headless Chromium. Each test is one reader's visit.

mod browser;
mod generated;
mod investigating;
mod learning;

use std::{os::unix::fs::PermissionsExt, path::Path, process::Command};

use browser::Browser;

fn write_page(arguments: &[&str], page: &Path) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_controller-manager"));
    let output = command.args(arguments).arg("--html").arg(page).output().unwrap();
    assert!(page.is_file(), "{output:?}");
}

fn page_of(arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("run.html");
    write_page(arguments, &page);
    std::fs::read_to_string(page).unwrap()
}

fn demo_page() -> String {
    page_of(&["demo"])
}

fn node_ipam_page() -> String {
    page_of(&["replay", "testdata/node-ipam.jsonl"])
}

/// The page of a fixture whose lines went through `edit`.
fn page_of_edited(fixture: &str, edit: impl Fn(&str) -> String) -> String {
    let lines: Vec<_> = std::fs::read_to_string(fixture).unwrap().lines().map(edit).collect();
    let edited = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&edited, lines.join("\n")).unwrap();
    page_of(&["replay", edited.path().to_str().unwrap()])
}

#[test]
fn only_its_owner_can_read_a_new_page() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("run.html");
    write_page(&["demo"], &page);
    assert_eq!(page.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_page_names_no_local_folder_and_loads_nothing_but_itself() {
    let folder = env!("CARGO_MANIFEST_DIR");
    let page = page_of(&["replay", &format!("{folder}/testdata/node-ipam.jsonl")]);
    let mut browser = Browser::showing(&page, "#46");
    assert_eq!(browser.texts("h1"), ["kubeloop node-ipam.jsonl"]);
    assert!(!browser.evaluate("unpack('run')").to_string().contains(folder));

    browser.click("#stores button", "c, version 211");
    browser.wait_for("#object", "The whole object");
    assert!(matches!(&browser.requests[..], [only] if only.starts_with("file://")), "{:?}", browser.requests);
}
