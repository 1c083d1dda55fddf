//! The log on standard error.

use std::{collections::BTreeSet, sync::OnceLock};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::{
    cli::{LogFormat, ObservationFlags},
    log_writer::LogWriter,
};
use crate::metrics::Metrics;

static WRITER: OnceLock<LogWriter> = OnceLock::new();

/// `crates` are the program's own. If it has set up a subscriber itself, that one stays.
pub fn start(flags: &ObservationFlags, crates: &[String], metrics: &Metrics) {
    let lost = metrics.counter("kubeloop_log_lines_lost_total", "Lines that standard error was too slow for", &[]);
    let writer = WRITER
        .get_or_init(|| LogWriter::start(std::io::stderr(), lost, matches!(flags.logging_format, LogFormat::Json)));
    let ours = if flags.verbosity >= 4 { Level::DEBUG } else { Level::INFO };
    // Never more from the libraries below us, at any verbosity: their debug lines may hold headers.
    let filter = Targets::new()
        .with_default(Level::WARN)
        .with_target("kubeloop", ours)
        .with_targets(crates.iter().map(|name| (name, ours)));
    let lines = fmt::layer().with_writer(|| writer.clone()).with_target(false).with_ansi(false);
    let lines = match flags.logging_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    // A sync that panics does so on each retry. Its failures are logged with their key; the place needs telling once.
    let seen = Mutex::new(BTreeSet::new());
    std::panic::set_hook(Box::new(move |panic| {
        if seen.lock().insert(panic.location().map(ToString::to_string)) {
            tracing::error!(%panic);
        }
    }));
}

/// Gives the lines that are still waiting a moment to be written. Call it before the process ends.
pub fn flush() {
    if let Some(writer) = WRITER.get() {
        writer.drain();
    }
}
