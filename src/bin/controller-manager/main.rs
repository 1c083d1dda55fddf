//! The `controller-manager` binary. It only parses flags and wires the library together.

mod cli;
mod flag_syntax;
mod live;
mod log_writer;
mod logging;
mod offline;
mod signals;
mod wiring;

use std::{fmt, io::Write, process::ExitCode};

use clap::{CommandFactory, FromArgMatches};
use cli::{Cli, Command};
use log_writer::escape_controls;

/// The C library's allocator takes an eighth of a busy controller's CPU time. This is quicker, and costs 1 to 3 MB.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Why the process ends with a status other than 0.
#[derive(Debug)]
enum Exit {
    /// Bad usage or configuration: status 2. Nothing has been written.
    Usage(String),
    /// Anything else: status 1.
    Failure(String),
}

impl Exit {
    /// Blames a flag.
    fn flag(name: &str, cause: impl fmt::Display) -> Self {
        Self::Usage(format!("--{name}: {cause}"))
    }
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match cli.command {
        None => live::run(&cli.run, &matches),
        Some(Command::Replay { file, output }) => offline::replay(&file, &output),
        Some(Command::Demo { output }) => offline::demo(&output),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    };
    let (status, message) = match outcome {
        Ok(()) => {
            logging::flush();
            return ExitCode::SUCCESS;
        }
        Err(Exit::Usage(message)) => (2, message),
        Err(Exit::Failure(message)) => (1, message),
    };
    // Once there is a log, everything on standard error has its format.
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{message}");
        logging::flush();
    } else {
        eprintln!("error: {}", escape_controls(&message, &['\n']));
    }
    ExitCode::from(status)
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<(), Exit> {
    match std::io::stdout().write_all(escape_controls(text, &['\n', '\t']).as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Exit::Failure(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}
