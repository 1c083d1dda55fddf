//! The transport that writes a recording.
//!
//! A reply or a frame is written at the moment that it is handed on, not when it arrives. On a single-threaded
//! runtime it has then taken effect before any other line is written, so the file's order is the true order.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{StatusCode, header::RETRY_AFTER};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    Header,
    format::{Call, Entry, MAX_BYTES},
    redact::Secrecy,
};
use crate::{
    client::{Body, Client, Request, Response, Transport, TransportError, wire::JsonValues},
    telemetry::trace::{Stage, Step, TraceSink, Tracer},
};

/// Writes down what a client and the controllers on it do. Each line is written at once, so a crash loses at most one.
///
/// No credential is written, and the values in Secrets are masked. Other objects are written whole.
/// Record on a current-thread runtime: with several threads, the order of the lines can be slightly off.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Log>>);

struct Log {
    to: Box<dyn Write + Send>,
    header: Option<Header>,
    started: Instant,
    last_id: u64,
    /// How many more bytes a recording may have and still be opened.
    room: usize,
    stopping: bool,
    failure: Option<io::Error>,
}

impl Recorder {
    /// Records to a new file that only its owner can read. It refuses to replace one.
    pub fn create(path: impl AsRef<Path>, header: Header) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Self::new(options.write(true).create_new(true).open(path)?, header))
    }

    /// Records to any writer.
    pub fn new(to: impl Write + Send + 'static, header: Header) -> Self {
        let (to, header) = (Box::new(to), Some(header));
        Self(Arc::new(Mutex::new(Log {
            to,
            header,
            started: Instant::now(),
            last_id: 0,
            room: MAX_BYTES,
            stopping: false,
            failure: None,
        })))
    }

    /// `client`, recorded. Give it its back ends and its [`Env`](crate::Env) first.
    pub fn record(&self, client: Client) -> Client {
        let mut log = self.0.lock();
        if let Some(header) = log.header.take() {
            log.started = Instant::now();
            log.write(&header.start(client.env().now(), client.default_namespace()));
        }
        let mut env = client.env().clone();
        env.tracer = Tracer::to(Arc::new(self.clone()));
        client.with_env(env).map_transport(|inner| Tap { inner, recorder: self.clone() })
    }

    /// The error that ended the recording early, if one did. The controllers are never stopped for it.
    pub fn finish(self) -> io::Result<()> {
        let mut log = self.0.lock();
        log.failure.take().map_or_else(|| log.to.flush(), Err)
    }

    fn note(&self, entry: &Entry) {
        #[derive(Serialize)]
        struct Timed<'a> {
            at: f64,
            #[serde(flatten)]
            entry: &'a Entry,
        }
        let mut log = self.0.lock();
        let at = (log.started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
        log.stopping |= matches!(entry, Entry::Stop { .. });
        // At the end every open watch is abandoned, which says nothing.
        if !(log.stopping && matches!(entry, Entry::Abandon { .. })) {
            log.write(&Timed { at, entry });
        }
    }
}

impl Log {
    fn append(&mut self, line: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(line)? + "\n";
        self.room = self.room.checked_sub(line.len()).ok_or_else(|| io::Error::other("it has reached 1 GiB"))?;
        self.to.write_all(line.as_bytes())
    }

    fn write(&mut self, line: &impl Serialize) {
        // After a gap the rest would only mislead.
        if self.failure.is_none() {
            self.failure = self.append(line).err();
            if let Some(error) = &self.failure {
                tracing::error!(%error, "cannot write the recording; it ends here");
            }
        }
    }
}

impl TraceSink for Recorder {
    fn wants(&self, stage: Stage) -> bool {
        matches!(stage, Stage::Sync | Stage::Done | Stage::Standby | Stage::Leading | Stage::Stopped(_))
    }

    fn record(&self, Step { stage, source: queue, key, .. }: Step) {
        self.note(&match stage {
            Stage::Sync => Entry::Sync { queue, key },
            Stage::Done => Entry::Done { queue, key },
            Stage::Standby => Entry::Standby {},
            Stage::Leading => Entry::Leading {},
            Stage::Stopped(ending) => Entry::Stop { ending },
            _ => return,
        });
    }
}

struct Tap {
    inner: Arc<dyn Transport>,
    recorder: Recorder,
}

/// A request that has not ended. Dropping it means that the client gave up.
struct Exchange {
    id: u64,
    secrecy: Secrecy,
    recorder: Recorder,
    last: Option<Entry>,
}

impl Transport for Tap {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        if request.unrecorded { self.inner.send(request) } else { self.exchange(request).boxed() }
    }

    fn json_only(&self) -> bool {
        true
    }
}

impl Tap {
    async fn exchange(&self, request: Request) -> Result<Response, TransportError> {
        let id = {
            let mut log = self.recorder.0.lock();
            log.last_id += 1;
            log.last_id
        };
        self.recorder.note(&Entry::Request(Call::of(id, &request)));
        let mut exchange = Exchange { id, secrecy: Secrecy::of(&request), recorder: self.recorder.clone(), last: None };
        let is_watch = request.is_watch();

        let mut response = self.inner.send(request).await.inspect_err(|error| exchange.failed(error))?;
        let retry_after = response.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let (status, headers) = (response.status, std::mem::take(&mut response.headers));
        let reply = |(body, text)| Entry::Reply { id, status: status.as_u16(), retry_after, body, text };
        if is_watch && status == StatusCode::OK {
            self.recorder.note(&reply((None, None)));
            return Ok(Response { status, headers, body: exchange.frames(response.body) });
        }
        let bytes = response.bytes(MAX_BYTES).await.inspect_err(|error| exchange.failed(error))?;
        exchange.last = Some(reply(exchange.secrecy.body(&bytes)));
        Ok(Response { headers, ..Response::whole(status, bytes) })
    }
}

impl Exchange {
    fn failed(&mut self, error: &TransportError) {
        self.last = Some(Entry::error(self.id, error));
    }

    /// Hands a watch on one frame at a time.
    fn frames(self, body: Body) -> Body {
        let next = |state: Option<(Self, JsonValues)>| async {
            let (mut exchange, mut values) = state?;
            match values.next().await {
                Ok(Some(frame)) => {
                    let (event, text) = exchange.secrecy.body(&frame);
                    exchange.recorder.note(&Entry::Frame { id: exchange.id, event, text });
                    Some((Ok(frame), Some((exchange, values))))
                }
                Ok(None) => {
                    exchange.last = Some(Entry::End { id: exchange.id });
                    None
                }
                Err(error) => {
                    exchange.failed(&error);
                    Some((Err(error), None))
                }
            }
        };
        stream::unfold(Some((self, JsonValues::new(body))), next).boxed()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.recorder.note(&self.last.take().unwrap_or(Entry::Abandon { id: self.id }));
    }
}

crate::runtime::opaque_debug!(Recorder);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Origin;

    #[tokio::test]
    async fn a_recording_ends_before_it_is_too_long_to_open() {
        let recorder = Recorder::new(io::sink(), Header::new(Origin::Generated));
        recorder.0.lock().room = 40;
        recorder.note(&Entry::Standby {});
        assert!(recorder.clone().finish().is_ok());
        recorder.note(&Entry::Leading {});
        assert_eq!(recorder.finish().unwrap_err().to_string(), "it has reached 1 GiB");
    }
}
