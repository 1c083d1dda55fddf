//! What the process prints, and the status with which it ends.

use std::{fmt, io::Write, process::ExitCode};

use serde_json::Value;

use super::{log_writer::escape_controls, logging};

/// Why the process ends with a status other than 0.
#[derive(Debug)]
pub enum Exit {
    /// Bad usage or configuration: status 2. Nothing has been written.
    Usage(String),
    /// Anything else: status 1.
    Failure(String),
}

impl Exit {
    /// Blames a flag.
    pub fn flag(name: &str, cause: impl fmt::Display) -> Self {
        Self::Usage(format!("--{name}: {cause}"))
    }

    pub fn usage(cause: impl fmt::Display) -> Self {
        Self::Usage(cause.to_string())
    }
}

pub fn status_of(outcome: Result<(), Exit>) -> ExitCode {
    let (status, message) = match outcome {
        Ok(()) => {
            logging::flush();
            return ExitCode::SUCCESS;
        }
        Err(Exit::Usage(message)) => (2, message),
        Err(Exit::Failure(message)) => (1, message),
    };
    // Once there is a log, everything on standard error has its format.
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{message}");
        logging::flush();
    } else {
        eprintln!("error: {}", escape_controls(&message, &['\n']));
    }
    ExitCode::from(status)
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Exit> {
    match std::io::stdout().write_all(escape_controls(text, &['\n', '\t']).as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Exit::Failure(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn as_yaml(documents: &[Value]) -> Result<String, Exit> {
    serde_saphyr::to_string_multiple(documents).map_err(|error| Exit::Failure(error.to_string()))
}
