//! Asking real client-go, through the program in `hack/conformance`.

use std::{fs, process::Command, sync::LazyLock};

static PROGRAM: LazyLock<&str> = LazyLock::new(|| {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/client-go-conformance");
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/with-client-go"));
    run(build
        .args(["go", "build", "-o", program])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/conformance")));
    program
});

/// `scripts`, with client-go's answers in place of any that they had.
pub fn answer(kind: &str, scripts: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (asked, answered) = (folder.path().join("in"), folder.path().join("out"));
    fs::write(&asked, scripts).unwrap();
    run(Command::new(*PROGRAM).arg(kind).args([&asked, &answered]));
    fs::read_to_string(answered).unwrap()
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&said));
}
