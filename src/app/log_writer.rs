//! Carries log lines to standard error on a thread of their own.
//!
//! A write to a pipe that nobody reads never returns. On the controllers' thread, it would stop them all.

use std::{
    fmt::Write as _,
    io::{self, Write},
    sync::mpsc::{SyncSender, sync_channel},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Map, Value};

use crate::{metrics::Counter, runtime::printable::shortened};

/// Lines beyond this many are lost.
const WAITING_LINES: usize = 4096;
/// A longer line is cut, which bounds the memory of those that wait.
const LONGEST_LINE: usize = 16 << 10;
/// In a line of JSON, each field is cut instead, to this many characters.
const LONGEST_FIELD: usize = 4 << 10;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// Takes one whole line with each write, as `tracing_subscriber` gives them. Never blocks.
#[derive(Clone)]
pub struct LogWriter {
    to_thread: SyncSender<ToWrite>,
    lost: Counter,
}

enum ToWrite {
    Line(String),
    /// Is answered once all earlier lines are written.
    Flush(SyncSender<()>),
}

impl LogWriter {
    pub fn start(mut sink: impl Write + Send + 'static, lost: Counter, is_json: bool) -> Self {
        let (to_thread, waiting) = sync_channel(WAITING_LINES);
        thread::spawn(move || {
            for next in waiting {
                match next {
                    ToWrite::Line(line) if is_json => _ = sink.write_all(with_span_fields(line).as_bytes()),
                    ToWrite::Line(line) => _ = sink.write_all(line.as_bytes()),
                    ToWrite::Flush(done) => _ = done.try_send(()),
                }
            }
        });
        Self { to_thread, lost }
    }

    /// Waits for the lines so far to be written, but for a second at most.
    pub fn drain(&self) {
        let (deadline, (done, written)) = (Instant::now() + FLUSH_PATIENCE, sync_channel(1));
        while self.to_thread.try_send(ToWrite::Flush(done.clone())).is_err() && Instant::now() < deadline {
            thread::sleep(FLUSH_PATIENCE / 100);
        }
        _ = written.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let json = (bytes.len() > LONGEST_LINE).then(|| with_short_fields(bytes)).flatten();
        let whole = json.as_deref().unwrap_or(bytes);
        let text = String::from_utf8_lossy(&whole[..whole.len().min(LONGEST_LINE)]);
        let line = escape_controls(text.trim_end_matches('\n'), &[]) + "\n";
        if self.to_thread.try_send(ToWrite::Line(line)).is_err() {
            self.lost.inc();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `None` if the line is not JSON.
fn with_short_fields(line: &[u8]) -> Option<Vec<u8>> {
    let mut fields: Map<String, Value> = serde_json::from_slice(line).ok()?;
    for field in fields.values_mut() {
        if let Value::String(text) = field {
            *text = shortened(text, LONGEST_FIELD);
        }
    }
    serde_json::to_vec(&fields).ok()
}

/// Log tools look for `controller` and `key` among the fields of a line, and not within its `spans`.
fn with_span_fields(line: String) -> String {
    let Ok(fields) = serde_json::from_str::<Map<String, Value>>(&line) else { return line };
    let spans = fields.get("spans").and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default();
    let mut line = line.trim_end().strip_suffix('}').unwrap_or_default().to_owned();
    for name in ["controller", "key"].into_iter().filter(|name| !fields.contains_key(*name)) {
        if let Some(value) = spans.iter().rev().find_map(|span| span.get(name)) {
            _ = write!(line, ",\"{name}\":{}", escape_controls(&value.to_string(), &[]));
        }
    }
    line + "}\n"
}

/// Writes each control character, but those in `except`, as JSON would. Text from a cluster can then neither start a
/// line nor steer a terminal, and a line of JSON keeps its meaning.
pub fn escape_controls(text: &str, except: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        if character.is_control() && !except.contains(&character) {
            _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Env;

    #[test]
    fn a_long_line_of_json_is_still_json_and_keeps_its_key() {
        let (read, pipe) = io::pipe().unwrap();
        let mut writer = LogWriter::start(pipe, Env::new().metrics().counter("lost_total", "", &[]), true);
        let line = serde_json::json!({"error": "x".repeat(LONGEST_LINE), "spans": [{"key": "a"}]});
        writer.write_all(line.to_string().as_bytes()).unwrap();
        drop(writer);
        assert_eq!(serde_json::from_reader::<_, Value>(read).unwrap()["key"], "a");
    }

    #[test]
    fn each_line_is_either_written_or_counted_as_lost_while_nobody_reads() {
        let ((unread, pipe), env) = (io::pipe().unwrap(), Env::new());
        let mut writer = LogWriter::start(pipe, env.metrics().counter("lost_total", "", &[]), false);
        let lines = 3 * WAITING_LINES;
        (0..lines).for_each(|_| writer.write_all(&[b'x'; 1000]).unwrap());
        drop(writer);
        let lost = lines - io::read_to_string(unread).unwrap().lines().count();
        assert!(lost > 0 && env.render_metrics().contains(&format!("lost_total {lost}\n")), "{}", env.render_metrics());
    }
}
