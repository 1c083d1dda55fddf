//! The requests that a server has had.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use http::Method;
use parking_lot::Mutex;
use serde_json::Value;

use crate::client::ApiPath;

#[derive(Default)]
pub struct RequestLog {
    pub requests: Vec<LoggedRequest>,
    /// How many of them `take_writes` has been through.
    pub taken: usize,
    pub clients: u64,
    /// Those of the other clusters, by name.
    pub of_clusters: BTreeMap<String, Arc<Mutex<Self>>>,
}

impl RequestLog {
    /// Gives its place in the log.
    pub fn add(&mut self, request: LoggedRequest) -> usize {
        self.requests.push(request);
        self.requests.len() - 1
    }
}

/// A request that reached a [`MemoryServer`](super::MemoryServer).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LoggedRequest {
    /// When it was sent, on tokio's clock, counted from the making of the server.
    pub at: Duration,
    /// The back end that it was for. `None` is the API server.
    pub backend: Option<&'static str>,
    /// The HTTP method.
    pub method: Method,
    /// Path and query.
    pub path: String,
    /// `null` if there was none, and a string if it was not JSON.
    pub body: Value,
    /// The HTTP status of the reply, injected or not. `None` if there has been no reply.
    pub status: Option<u16>,
    pub(crate) goes_to_a_cluster: bool,
}

impl LoggedRequest {
    /// What it names, unless it is for a back end.
    pub(crate) fn route(&self) -> Option<ApiPath> {
        ApiPath::parse(&self.path).filter(|_| self.goes_to_a_cluster)
    }

    pub(crate) fn is_about_events(&self) -> bool {
        self.route().is_some_and(|route| route.is_about_events())
    }
}

/// `PATCH /api/v1/nodes/a`.
impl fmt::Display for LoggedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}
