//! Routing by [`Request::backend`], so that one transport stack serves the API server, a cloud and a switch.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};

use super::{Failure, Request, Response, Transport, TransportError};

/// Sends the requests for one back end to it, and all others on.
pub(super) struct Fork<T> {
    pub name: &'static str,
    pub backend: T,
    pub others: Arc<dyn Transport>,
}

impl<T: Transport> Transport for Fork<T> {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        if request.backend == Some(self.name) { self.backend.send(request) } else { self.others.send(request) }
    }

    fn json_only(&self) -> bool {
        self.others.json_only()
    }
}

/// The end of the line: keeps a request for a back end that nobody provided away from the API server.
pub(super) struct ApiServerOnly<T>(pub T);

impl<T: Transport> Transport for ApiServerOnly<T> {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let Some(name) = request.backend else { return self.0.send(request) };
        let message =
            format!("the client has no back end `{name}`; add it with `Client::with_backend` or `with_cluster`");
        std::future::ready(Err(TransportError::new(Failure::Other, message))).boxed()
    }
}
