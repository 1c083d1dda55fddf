//! The log on standard error.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    collections::BTreeSet,
    sync::OnceLock,
};

use parking_lot::Mutex;
use tracing::{Level, Subscriber};
use tracing_subscriber::{Layer, filter::filter_fn, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::{
    cli::{LogFormat, ObservationFlags},
    log_writer::LogWriter,
};
use crate::{Env, metrics::Metrics};

static WRITER: OnceLock<LogWriter> = OnceLock::new();

/// `crates` are the program's own. If it has set up a subscriber itself, that one stays.
pub fn start(flags: &ObservationFlags, crates: &[String], metrics: &Metrics) {
    let writer = WRITER.get_or_init(|| new_writer(flags, metrics));
    let has_its_own_log = subscriber(flags, crates, writer.clone()).try_init().is_err();
    if has_its_own_log && (flags.verbosity > 0 || matches!(flags.logging_format, LogFormat::Json)) {
        tracing::warn!("this program sets up its own log, so -v and --logging-format may do nothing");
    }
    // The default hook writes to standard error itself, and so may block.
    let earlier_hook = has_its_own_log.then(std::panic::take_hook);
    // A sync that panics does so on each retry. Its failures are logged with their key; the place needs telling once.
    let seen = Mutex::new(BTreeSet::new());
    std::panic::set_hook(Box::new(move |panic| {
        if seen.lock().insert(panic.location().map(ToString::to_string)) {
            let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
            tracing::error!(%panic, backtrace = backtrace.map(tracing::field::display));
            // It may end the process.
            flush();
            earlier_hook.iter().for_each(|hook| hook(panic));
        }
    }));
}

/// Logs what happens in `work`, which comes before there are metrics to count lost lines in.
pub fn before_the_start<T>(flags: &ObservationFlags, crates: &[String], work: impl FnOnce() -> T) -> T {
    if tracing::dispatcher::has_been_set() {
        return work();
    }
    let writer = new_writer(flags, Env::new().metrics());
    let outcome = tracing::subscriber::with_default(subscriber(flags, crates, writer.clone()), work);
    writer.drain();
    outcome
}

/// Prints the warnings of `work`, in an offline run, which has no log.
pub fn with_warnings<T>(work: impl FnOnce() -> T) -> T {
    if tracing::dispatcher::has_been_set() {
        return work();
    }
    let lines = fmt().with_max_level(Level::WARN).with_writer(std::io::stderr).with_target(false).with_ansi(false);
    tracing::subscriber::with_default(lines.without_time().finish(), work)
}

fn new_writer(flags: &ObservationFlags, metrics: &Metrics) -> LogWriter {
    let lost = metrics.counter("kubeloop_log_lines_lost_total", "Lines that standard error was too slow for", &[]);
    LogWriter::start(std::io::stderr(), lost, matches!(flags.logging_format, LogFormat::Json))
}

fn subscriber(flags: &ObservationFlags, crates: &[String], writer: LogWriter) -> impl Subscriber + Send + Sync + use<> {
    let ours = if flags.verbosity >= 4 { Level::DEBUG } else { Level::INFO };
    // Never more from the libraries below us, at any verbosity: their debug lines may hold headers.
    let crates = crates.to_vec();
    let filter =
        filter_fn(move |line| *line.level() <= if is_ours(line.target(), &crates) { ours } else { Level::WARN });
    let filter = filter.with_max_level_hint(ours);
    let lines = fmt::layer().with_writer(move || writer.clone()).with_target(false).with_ansi(false);
    let lines = match flags.logging_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter)
}

fn is_ours(target: &str, crates: &[String]) -> bool {
    let name = target.split("::").next().unwrap_or_default();
    name == "kubeloop" || crates.iter().any(|own| own == name)
}

/// Gives the lines that are still waiting a moment to be written. Call it before the process ends.
pub fn flush() {
    if let Some(writer) = WRITER.get() {
        writer.drain();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_whose_name_begins_with_the_programs_is_not_ours() {
        let is_ours = |target| is_ours(target, &["aws".into()]);
        assert!(is_ours("aws") && is_ours("aws::sync") && is_ours("kubeloop::client") && !is_ours("aws_config::imds"));
    }
}
