//! Holds the course in `docs/guide` to the product: each output is what its command prints, and each excerpt is the
//! source as it stands. With `UPDATE_GUIDE=1`, as in `make guide`, the pages are rewritten instead.

mod excerpt;
mod page;

use std::{env, fs, path::Path, process::Command};

fn pages() -> Vec<(String, String)> {
    let mut paths = Vec::from_iter(fs::read_dir("docs/guide").unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths.iter().map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

/// Runs the program that `make` would build and run.
fn run(command: &str) -> String {
    let built = Path::new(env!("CARGO_BIN_EXE_controller-manager")).parent().unwrap();
    let (program, argument) = match command.split_once('=') {
        Some(("make show SCENE", scene)) => ("examples/guide", Some(scene)),
        Some(("make learn STEP", step)) => ("learn", Some(step)),
        None if command == "cargo run --example queue" => ("examples/queue", None),
        _ => panic!("cannot check `{command}`"),
    };
    // A scene saves its recording under the folder that it runs in.
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(built.join(program)).args(argument).current_dir(&folder).output();
    let output = output.expect("`cargo test --workspace` builds the programs of the course");
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn outputs_and_excerpts_are_real() {
    let pages = pages();
    assert!(!pages.is_empty());
    for (path, stored) in pages {
        let real = page::refreshed(&stored, run, excerpt::read);
        if env::var_os("UPDATE_GUIDE").is_some() {
            fs::write(&path, &real).unwrap();
            continue;
        }
        let first = stored.lines().zip(real.lines()).find(|(stored, real)| stored != real);
        assert!(
            stored == real,
            "{path} is out of date, first at {first:#?}\nRun `make guide`, and read the prose again."
        );
    }
}

#[test]
fn every_chapter_has_a_question_two_runs_a_walk_through_the_source_and_an_exercise() {
    let chapters = Vec::from_iter(pages().into_iter().filter(|(path, _)| !path.ends_with("README.md")));
    assert_eq!(chapters.len(), 8);
    for (path, text) in chapters {
        assert!(text.lines().next().unwrap().ends_with('?'), "{path}");
        assert!(text.matches("$ make show").count() >= 2, "{path}");
        assert!(text.contains("<!-- src/") && text.contains(".go`"), "{path}");
        assert!(text.contains("\n## Without it") && text.contains("\n## Exercise"), "{path}");
    }
}
