//! Makes any transport misbehave on request, be it the API server's, a cloud's or a switch's.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use http::{StatusCode, header::RETRY_AFTER};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::client::{Failure, Request, Response, Status, Transport, TransportError};

/// What goes wrong with one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It is answered with this HTTP status, and not carried out. A number that is no status becomes 500.
    Status(u16),
    /// It is answered with 429 and a `Retry-After` of this many seconds, and not carried out.
    RetryAfter(u32),
    /// The connection is refused.
    RefuseConnection,
    /// The connection breaks before the request is carried out.
    LoseRequest,
    /// It is carried out, and then the connection breaks. The client cannot tell this from `LoseRequest`.
    LoseReply,
    /// It is carried out after this long, unless the client has given up by then.
    Delay(Duration),
    /// It is carried out at once, and answered after this long.
    DelayReply(Duration),
    /// It is never carried out and never answered.
    Hang,
}

impl Fault {
    /// Sends `request` to `transport`, in the way that this fault spoils it.
    pub(crate) async fn spoil(self, transport: &impl Transport, request: Request) -> Result<Response, TransportError> {
        let lost = || TransportError::new(Failure::Lost, "connection reset (injected)");
        match self {
            Self::Status(code) => Ok(refusal(code, &request)),
            Self::RetryAfter(seconds) => {
                let mut response = refusal(429, &request);
                response.headers.insert(RETRY_AFTER, seconds.into());
                Ok(response)
            }
            Self::RefuseConnection => Err(TransportError::new(Failure::Refused, "connection refused (injected)")),
            Self::LoseRequest => Err(lost()),
            Self::LoseReply => transport.send(request).await.and_then(|_| Err(lost())),
            Self::Delay(delay) => {
                sleep(delay).await;
                transport.send(request).await
            }
            Self::DelayReply(delay) => {
                let outcome = transport.send(request).await;
                sleep(delay).await;
                outcome
            }
            Self::Hang => std::future::pending().await,
        }
    }
}

fn refusal(code: u16, request: &Request) -> Response {
    let code = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let reason = match code {
        StatusCode::GONE => "Expired".into(),
        _ => Status::from_code(code, &request.method, b"").reason,
    };
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure",
        "message": "injected fault", "reason": reason, "code": code.as_u16()});
    Response::whole(code, status.to_string())
}

type Rule = Arc<Mutex<dyn FnMut(&Request) -> Option<Fault> + Send>>;

/// A transport that asks a rule, before each request, whether to spoil it. Clones share the rule.
///
/// ```
/// use kubeloop::testing::{Fault, Faulty, MemoryServer};
///
/// let transport = Faulty::new(MemoryServer::new());
/// transport.inject(|request| request.is_write().then_some(Fault::LoseReply));
/// let client = kubeloop::client::Client::from_transport(transport.clone());
/// ```
pub struct Faulty<T> {
    inner: Arc<T>,
    rule: Arc<Mutex<Option<Rule>>>,
}

impl<T: Transport> Faulty<T> {
    /// Wraps `transport`. Nothing goes wrong until a rule is injected.
    pub fn new(transport: T) -> Self {
        Self { inner: Arc::new(transport), rule: Arc::default() }
    }

    /// Replaces the rule. `|_| None` ends the faults.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.rule.lock() = Some(Arc::new(Mutex::new(rule)));
    }

    /// The transport inside.
    pub fn inner(&self) -> &T {
        &self.inner
    }
}

impl<T: Transport> Transport for Faulty<T> {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        async {
            // Taken out first, so that a rule may replace itself.
            let rule = self.rule.lock().clone();
            match rule.and_then(|rule| rule.lock()(&request)) {
                Some(fault) => fault.spoil(&self.inner, request).await,
                None => self.inner.send(request).await,
            }
        }
        .boxed()
    }

    fn json_only(&self) -> bool {
        self.inner.json_only()
    }
}

impl<T> Clone for Faulty<T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), rule: self.rule.clone() }
    }
}

impl<T> fmt::Debug for Faulty<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faulty").finish_non_exhaustive()
    }
}
