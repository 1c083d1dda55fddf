//! `replay`, `demo` and `drive`.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use clap::Args;

use super::{
    cli::OutputFlags,
    exit::{Exit, print},
    given, logging,
    program::Program,
};
use crate::{
    client::{Client, Resource},
    drive::Drive,
    recording::{FileText, Header, Recording},
    replay::Replay,
};

pub fn replay<Flags: Args + Sync>(
    program: &Program<Flags>,
    file: &Path,
    output: &OutputFlags,
    arguments: &[String],
) -> Result<(), Exit> {
    play(program, file, Recording::open(file).map_err(Exit::usage)?, output, arguments, false)
}

pub fn demo<Flags: Args + Sync>(program: &Program<Flags>, output: &OutputFlags) -> Result<(), Exit> {
    let demo = program.demo.ok_or_else(|| Exit::usage("this program has no demo"))?;
    play(program, "the demo".as_ref(), Recording::parse("the demo", demo).map_err(Exit::usage)?, output, &[], true)
}

pub fn drive<Flags: Args + Sync>(
    program: &Program<Flags>,
    files: &[PathBuf],
    arguments: &[String],
) -> Result<(), Exit> {
    let drive = Drive::open(files).map_err(Exit::usage)?;
    if arguments.is_empty() && drive.script.has_mixed_flags {
        eprintln!(
            "The recordings have different flags. The drive takes those of the earliest; give others after `--`."
        );
    }
    let flags = chosen_flags(program, arguments, "the recording", drive.header())?;
    let (definitions, stand_ins) = (program.definitions.clone(), program.stand_ins.clone());
    let drive = drive.prepare(move |server| {
        let resource =
            Resource::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
        definitions.iter().for_each(|definition| _ = server.try_create(&resource, definition.clone()));
        stand_ins.iter().for_each(|set_up| set_up(server));
    });
    let outcome = drive.run(|client| program.manager(&flags, &offline(client)));
    print(&outcome.to_string())?;
    outcome.failure().map_or(Ok(()), |_| Err(Exit::Failure("the drive ended early".into())))
}

fn offline(mut client: Client) -> Client {
    client.is_offline = true;
    client
}

fn play<Flags: Args + Sync>(
    program: &Program<Flags>,
    path: &Path,
    recording: Recording,
    output: &OutputFlags,
    arguments: &[String],
    narrate: bool,
) -> Result<(), Exit> {
    let is_the_input =
        |page: &Path| page.canonicalize().is_ok_and(|page| path.canonicalize().is_ok_and(|it| it == page));
    if output.html.as_deref().is_some_and(|page| is_the_input(page) || holds_a_recording(page)) {
        return Err(Exit::flag("html", "that would replace a recording"));
    }
    let (header, name) = (recording.header().clone(), path.display().to_string());
    let flags = chosen_flags(program, arguments, &name, Some(&header))?;
    let mut replay = Replay::new(recording);
    if output.html.is_some() {
        replay = replay.traced();
    } else if narrate || output.explain {
        replay = replay.narrated();
    }
    let report = replay.run(|client| program.manager(&flags, &offline(client)));
    if narrate {
        print(&format!("{}\n\n", header.note))?;
    }
    if narrate || output.explain {
        print(&(if output.explain { report.explain() } else { report.narrate() } + "\n"))?;
    }
    if let Some(page) = &output.html {
        // The page may be passed on, and its reader has no use for our folders.
        let title = path.file_name().unwrap_or_default().to_string_lossy();
        let written = write_for_owner_only(page, &report.html(&title));
        written.map_err(|error| Exit::flag("html", format_args!("cannot write {}: {error}", page.display())))?;
    }
    print(&if output.all_differences { format!("{report:#}\n") } else { format!("{report}\n") })?;
    if report.is_same() { Ok(()) } else { Err(Exit::Failure(format!("the writes differ from those in {name}"))) }
}

fn holds_a_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    // Reading a pipe or a terminal could wait for ever.
    path.is_file()
        && File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).is_ok()
        && FileText::new(&start.into()).as_str().contains("\"kubeloopRecording\"")
}

/// A page holds the objects of its recording, so a new one is as private as a new recording.
fn write_for_owner_only(path: &Path, text: &str) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create(true).truncate(true).open(path)?;
    file.write_all(text.as_bytes())
}

/// The flags in `arguments`, or if there are none, those in the header of the recording of this `name`.
fn chosen_flags<Flags: Args>(
    program: &Program<Flags>,
    arguments: &[String],
    name: &str,
    header: Option<&Header>,
) -> Result<Flags, Exit> {
    given::answer_a_call_for_help::<Flags>(arguments);
    // As in a live run, `install` may make things that need one.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Exit::usage)?;
    let _inside = runtime.enter();
    let checked = |arguments| {
        given::parse(arguments).and_then(|flags| logging::with_warnings(|| program.check(&flags)).map(|_| flags))
    };
    let Some(header) = header.filter(|_| arguments.is_empty()) else { return checked(arguments) };
    checked(&header.flags).map_err(|(Exit::Usage(cause) | Exit::Failure(cause))| {
        Exit::Usage(format!(
            "{name}: the header's flags: {cause}; give others after `--`, or take them out of the file"
        ))
    })
}
