//! `replay` and `demo`.

use std::path::Path;

use kubeloop::{
    manager::Manager,
    recording::{Recording, RecordingError},
    replay::Replay,
};

use crate::{
    Exit,
    cli::OutputFlags,
    print,
    wiring::{ControllerFlags, Plan},
};

const DEMO: &[u8] = include_bytes!("../../../testdata/demo.jsonl");

pub fn replay(file: &Path, output: &OutputFlags) -> Result<(), Exit> {
    if output.html.as_ref().is_some_and(|page| page.canonicalize().ok() == file.canonicalize().ok() && file.exists()) {
        return Err(Exit::flag("html", "that would replace the recording itself"));
    }
    play(&file.display().to_string(), Recording::open(file), output, false)
}

pub fn demo(output: &OutputFlags) -> Result<(), Exit> {
    play("the demo", Recording::parse("the demo", DEMO), output, true)
}

fn play(
    name: &str,
    recording: Result<Recording, RecordingError>,
    output: &OutputFlags,
    narrate: bool,
) -> Result<(), Exit> {
    let recording = recording.map_err(|error| Exit::Usage(error.to_string()))?;
    let header = recording.header().clone();
    let plan = ControllerFlags::parse(&header.flags).and_then(|flags| Plan::new(&flags));
    let plan = plan.map_err(|(Exit::Usage(cause) | Exit::Failure(cause))| {
        Exit::Usage(format!("{name}: the header's flags: {cause}"))
    })?;

    let mut replay = Replay::new(recording);
    if narrate || output.explain || output.html.is_some() {
        replay = replay.traced();
    }
    let report = replay.run(|client| plan.install(Manager::new(client)));
    if narrate {
        print(&format!("{}\n\n", header.note))?;
    }
    if narrate || output.explain {
        print(&(if output.explain { report.explain() } else { report.narrate() } + "\n"))?;
    }
    if let Some(path) = &output.html {
        let written = std::fs::write(path, report.html(name));
        written.map_err(|error| Exit::flag("html", format_args!("cannot write {}: {error}", path.display())))?;
    }
    print(&if output.all_differences { format!("{report:#}\n") } else { format!("{report}\n") })?;
    if report.is_same() { Ok(()) } else { Err(Exit::Failure(format!("the writes differ from those in {name}"))) }
}
