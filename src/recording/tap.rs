//! The transport that reports each request, reply and frame. It hands each answer on in a turn of its own.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{StatusCode, header::RETRY_AFTER};

use super::{
    format::{Call, Entry, MAX_BYTES},
    redact::{Masks, Secrecy},
};
use crate::{
    client::{ApiPath, Body, Request, Response, Transport, TransportError, wire::JsonValues},
    runtime::turns::own_turn,
};

/// Where a [`Tap`] reports to.
pub(super) trait Notebook: Send + Sync {
    fn next_id(&self) -> u64;
    /// The entry is only made if it is kept.
    fn note(&self, entry: &mut dyn FnMut(&Masks) -> Entry);
}

pub(super) struct Tap {
    pub inner: Arc<dyn Transport>,
    pub notebook: Arc<dyn Notebook>,
}

/// A request. Dropping it before it has ended means that the client gave up.
struct Exchange {
    id: u64,
    secrecy: Secrecy,
    notebook: Arc<dyn Notebook>,
    has_ended: bool,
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
        let (id, secrecy, is_watch) = (self.notebook.next_id(), Secrecy::of(&request.path), request.is_watch());
        self.notebook
            .note(&mut |masks| Entry::Request(Call::of(id, &request, masks.body(secrecy, &request.body)).into()));
        let mut exchange = Exchange { id, secrecy, notebook: self.notebook.clone(), has_ended: false };

        // It may happen to be JSON, which would come back in another spelling. So may a reply such as `1.10`.
        let is_a_log = ApiPath::parse(&request.path).is_some_and(|path| path.subresource.as_deref() == Some("log"));
        let mut response =
            own_turn(async { self.inner.send(request).await }).await.map_err(|error| exchange.fail(error))?;
        let retry_after = response.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let (status, headers) = (response.status, std::mem::take(&mut response.headers));
        let reply =
            |(body, text)| Entry::Reply { id, status: status.as_u16(), retry_after: retry_after.clone(), body, text };
        if is_watch && status == StatusCode::OK {
            self.notebook.note(&mut |_| reply((None, None)));
            return Ok(Response { status, headers, body: exchange.frames(response.body) });
        }
        let bytes = own_turn(response.bytes(MAX_BYTES)).await.map_err(|error| exchange.fail(error))?;
        let as_text = || (None, Some(String::from_utf8_lossy(&bytes).into_owned()));
        let is_one_value = bytes.trim_ascii_start().first().is_some_and(|first| !b"{[".contains(first));
        let is_text = (is_a_log && status.is_success()) || (is_one_value && secrecy == Secrecy::Ordinary);
        exchange.end(|masks| reply(if is_text { as_text() } else { masks.body(secrecy, &bytes) }));
        Ok(Response { headers, ..Response::whole(status, bytes) })
    }
}

impl Exchange {
    fn end(&mut self, mut entry: impl FnMut(&Masks) -> Entry) {
        self.has_ended = true;
        self.notebook.note(&mut entry);
    }

    fn fail(&mut self, error: TransportError) -> TransportError {
        let id = self.id;
        self.end(|_| Entry::error(id, &error));
        error
    }

    /// Hands a watch on one frame at a time.
    fn frames(self, body: Body) -> Body {
        let next = |state: Option<(Self, JsonValues)>| async {
            let (mut exchange, mut values) = state?;
            let Self { id, secrecy, .. } = exchange;
            match own_turn(values.next()).await {
                Ok(Some(frame)) => {
                    exchange.notebook.note(&mut |masks| {
                        let (event, text) = masks.body(secrecy, &frame);
                        Entry::Frame { id, event, text }
                    });
                    Some((Ok(as_a_line(&frame)), Some((exchange, values))))
                }
                Ok(None) => {
                    exchange.end(|_| Entry::End { id });
                    None
                }
                Err(error) => Some((Err(exchange.fail(error)), None)),
            }
        };
        stream::unfold(Some((self, JsonValues::new(body))), next).boxed()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.has_ended {
            self.notebook.note(&mut |_| Entry::Abandon { id: self.id });
        }
    }
}

/// The server ends each frame of a watch so, and a reader may go by that.
pub(crate) fn as_a_line(frame: &[u8]) -> bytes::Bytes {
    [frame, b"\n"].concat().into()
}
