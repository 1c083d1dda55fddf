//! The one seam between kubeloop and the outside: a request goes down, a stream of bytes comes up.
//!
//! Live HTTP, recording, replay and the in-memory server all sit below it, so framing, decoding, paging and
//! recovery are the same code in tests and in production. Credentials are added below it too, which is why
//! they cannot reach a recording.

use std::{error::Error, fmt, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use http::{HeaderMap, Method, StatusCode};

use super::ApiPath;

/// Carries requests to a server. Mirrors Go's `http.RoundTripper`.
pub trait Transport: Send + Sync + 'static {
    /// Sends one request, once. Dropping the future or the response body abandons the request.
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>>;

    /// Whether replies must be JSON, as they must be for a recording.
    fn json_only(&self) -> bool {
        false
    }
}

impl<T: Transport + ?Sized> Transport for Arc<T> {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        (**self).send(request)
    }

    fn json_only(&self) -> bool {
        (**self).json_only()
    }
}

/// A request, without credentials.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// The back end that it is for, such as `cloud`. `None` is the API server.
    pub backend: Option<&'static str>,
    /// The HTTP method.
    pub method: Method,
    /// Path and query, already escaped, relative to the server's URL. Starts with `/`.
    pub path: String,
    /// `Accept`, `Content-Type` and the like.
    pub headers: HeaderMap,
    /// Empty if there is none.
    pub body: Bytes,
    /// Whether it belongs to the leader election, which a recording leaves out.
    pub(crate) unrecorded: bool,
    /// Whether `backend` names another cluster.
    pub(crate) is_for_a_cluster: bool,
}

impl Request {
    /// A request to the API server, with no headers and no body.
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self {
            backend: None,
            method,
            path: path.into(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            unrecorded: false,
            is_for_a_cluster: false,
        }
    }

    /// Whether it is for an API server, the client's own or another. A back end's paths may look the same.
    pub(crate) fn goes_to_a_cluster(&self) -> bool {
        self.backend.is_none() || self.is_for_a_cluster
    }

    /// The path without its query.
    pub fn bare_path(&self) -> &str {
        self.path.split_once('?').map_or(&self.path, |(path, _)| path)
    }

    /// The unescaped value of a query parameter.
    pub fn query(&self, name: &str) -> Option<String> {
        query_parameter(&self.path, name)
    }

    /// Whether the reply is an open-ended stream of events.
    pub fn is_watch(&self) -> bool {
        if self.goes_to_a_cluster() && self.method == Method::GET {
            is_a_watch(&self.path)
        } else {
            self.query("watch").is_some_and(|value| value == "true")
        }
    }

    /// Whether it may change something.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }
}

/// The unescaped value of a parameter in the query of `path`.
pub(crate) fn query_parameter(path: &str, name: &str) -> Option<String> {
    let (_, query) = path.split_once('?')?;
    form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Whether an API server answers a GET of `path` with a watch.
pub(crate) fn is_a_watch(path: &str) -> bool {
    match query_parameter(path, "watch") {
        None => false,
        Some(value) if value == "true" => true,
        Some(value) if value == "0" || value.eq_ignore_ascii_case("false") => false,
        // The server takes anything else for yes, such as `watch=1`. But what follows `proxy` is for somebody else.
        Some(_) => ApiPath::parse(path).is_some_and(|route| route.subresource.is_none()),
    }
}

// The body is left out: it may be a Secret.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

/// A response body. Chunks are as the network cut them, and do not align with anything.
pub type Body = BoxStream<'static, Result<Bytes, TransportError>>;

/// A response whose body may still be arriving.
#[non_exhaustive]
pub struct Response {
    /// The HTTP status.
    pub status: StatusCode,
    /// `Content-Type`, `Retry-After`, `Warning` and the like.
    pub headers: HeaderMap,
    /// The body.
    pub body: Body,
}

impl Response {
    /// A response with no headers.
    pub fn new(status: StatusCode, body: Body) -> Self {
        Self { status, headers: HeaderMap::new(), body }
    }

    /// A response whose whole body is at hand.
    pub fn whole(status: StatusCode, body: impl Into<Bytes>) -> Self {
        Self::new(status, tokio_stream::once(Ok(body.into())).boxed())
    }

    /// Reads the body to its end, but refuses it as soon as it exceeds `limit` bytes.
    pub async fn bytes(mut self, limit: usize) -> Result<Bytes, TransportError> {
        let mut all = BytesMut::new();
        while let Some(chunk) = self.body.next().await.transpose()? {
            if all.len() + chunk.len() > limit {
                return Err(TransportError::new(Failure::Other, format!("the reply is over {limit} bytes long")));
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all.freeze())
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("status", &self.status).finish_non_exhaustive()
    }
}

/// The ways in which a connection fails, as far as they call for different recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Failure {
    /// Nothing listens there. The request was not sent.
    Refused,
    /// The connection was reset or closed, by `GOAWAY` and a missed ping too. The request may have been carried out.
    Lost,
    /// No answer in time. The request may have been carried out.
    Timeout,
    /// Anything else, such as a bad certificate or a failed credential plugin.
    Other,
}

/// A request that got no response, or a body that broke off.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct TransportError {
    failure: Failure,
    message: String,
}

impl TransportError {
    /// An error with this text. The text may be logged and recorded, so it must hold no credential.
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self { failure, message: message.into() }
    }

    /// An error whose text is that of `error` and of each of its sources.
    pub fn from_chain(failure: Failure, error: &(dyn Error + 'static)) -> Self {
        let chain: Vec<_> =
            std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
        Self::new(failure, chain.join(": "))
    }

    /// What kind of failure it was.
    pub fn failure(&self) -> Failure {
        self.failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_back_end_may_mean_something_else_by_watch() {
        let request = Request::new(Method::GET, "/api/v1/repos?watch=1");
        assert!(request.is_watch());
        assert!(!is_a_watch("/api/v1/namespaces/n/services/s/proxy/repos?watch=1"));
        assert!(!Request { backend: Some("forge"), ..request }.is_watch());
    }
}
