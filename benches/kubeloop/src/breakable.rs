//! Brings about a relist without disturbing the server.

use std::sync::Arc;

use futures_util::{StreamExt, future::BoxFuture, stream};
use kubeloop::client::{Failure, HttpTransport, Request, Response, Transport, TransportError};
use tokio::sync::Notify;

/// Passes everything on, but can make the open watch fail in a way that an informer answers with a new snapshot.
#[derive(Clone)]
pub struct Breakable {
    server: HttpTransport,
    broken: Arc<Notify>,
}

impl Breakable {
    pub fn new(server: HttpTransport) -> Self {
        Self { server, broken: Arc::default() }
    }

    pub fn break_watch(&self) {
        self.broken.notify_one();
    }
}

impl Transport for Breakable {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        Box::pin(async move {
            let is_watch = request.is_watch();
            let mut response = self.server.send(request).await?;
            if is_watch {
                let failure = stream::iter([Err(TransportError::new(Failure::Other, "broken on purpose"))]);
                response.body = response.body.take_until(self.broken.clone().notified_owned()).chain(failure).boxed();
            }
            Ok(response)
        })
    }
}
