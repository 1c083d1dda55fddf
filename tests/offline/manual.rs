//! Holds the manual to the product: its links, the output that it shows, and its list of flags.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::controller_manager;

fn pages() -> Vec<(PathBuf, String)> {
    let folders = [".", "docs", "docs/guide", "docs/controllers"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let paths = folders.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn run(command: &str) -> String {
    let output = match command.split(' ').collect::<Vec<_>>()[..] {
        ["$", "make", "demo"] => controller_manager(&["demo"]),
        ["$", "controller-manager", ref arguments @ ..] => controller_manager(arguments),
        ["$", "cargo", "run", "--example", name] => {
            let program = Path::new(env!("CARGO_BIN_EXE_controller-manager")).with_file_name("examples").join(name);
            Command::new(program).output().expect("plain `cargo test` builds the examples")
        }
        _ => panic!("cannot check `{command}`"),
    };
    assert!(output.status.success(), "{command}");
    String::from_utf8(output.stdout).unwrap()
}

/// In a `console` block, each line is part of a line of the output, and `…` stands for any number of lines.
/// `tests/guide` checks the course, which shows each output whole.
#[test]
fn the_output_that_is_shown_is_real() {
    let mut checked = 0;
    for (path, text) in pages().into_iter().filter(|(path, _)| !path.starts_with("docs/guide")) {
        for block in text.split("```console\n").skip(1) {
            let (command, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
            let output = run(command);
            let mut rest = &output.lines().collect::<Vec<_>>()[..];
            for run in shown.split("…\n").map(|run| run.lines().collect::<Vec<_>>()).filter(|run| !run.is_empty()) {
                let at = rest
                    .windows(run.len())
                    .position(|lines| lines.iter().zip(&run).all(|(line, part)| line.contains(part)));
                rest = &rest
                    [at.unwrap_or_else(|| panic!("{}: {run:#?} is not in\n{output}", path.display())) + run.len()..];
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}

#[test]
fn the_tests_that_are_shown_are_tests_that_run() {
    let tests =
        [include_str!("labeler.rs"), include_str!("../e2e/labeler.rs"), include_str!("../../examples/greeter.rs")];
    let pages = [include_str!("../../docs/testing.md"), include_str!("../../docs/writing-a-controller.md")];
    let (tests, pages) = (tests.concat(), pages.concat());
    let blocks: Vec<_> = pages.split("```rust\n").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let code = block.split("```").next().unwrap();
        assert!(tests.contains(code), "{code}");
    }
    let story = include_str!("snapshots/offline__labeler__it_labels_the_nodes_that_others_make.snap");
    for file in [include_str!("../../testdata/labeler.yaml"), story.rsplit("---\n").next().unwrap()] {
        assert!(include_str!("../../docs/testing.md").contains(file), "{file}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    for (path, text) in pages() {
        for target in text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(
                target.starts_with("https://") || path.with_file_name(target).exists(),
                "{}: {target}",
                path.display()
            );
        }
    }
}

#[test]
fn every_flag_is_documented() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    let help = run("$ controller-manager --help");
    let flags: Vec<_> =
        help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split([' ', '[']).next()).collect();
    assert!(flags.len() > 20, "{help}");
    for flag in flags {
        assert!(manual.contains(&format!("`--{flag}")), "--{flag}");
    }
}
