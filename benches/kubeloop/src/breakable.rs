//! Brings about a relist without disturbing the server.

use std::sync::Arc;

use futures_util::{StreamExt, future::BoxFuture, stream};
use kubeloop::client::{Body, Failure, HttpTransport, Request, Response, Transport, TransportError};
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
                let next = |(mut body, broken): (Body, Arc<Notify>)| async move {
                    // A watch that the server ends must still end normally, or it would cause a relist too.
                    let chunk = tokio::select! {
                        biased;
                        chunk = body.next() => chunk?,
                        () = broken.notified() => Err(TransportError::new(Failure::Other, "broken on purpose")),
                    };
                    Some((chunk, (body, broken)))
                };
                response.body = stream::unfold((response.body, self.broken.clone()), next).boxed();
            }
            Ok(response)
        })
    }
}
