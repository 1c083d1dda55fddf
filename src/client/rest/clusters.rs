//! One client that leads to several clusters, so that all of them are fenced and recorded together.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{Client, PerCluster};
use crate::client::{Request, Response, Transport, TransportError};

impl Client {
    /// Adds another cluster, which [`cluster`](Self::cluster) then leads to. It keeps the settings of `other`: its QPS
    /// limit, namespace, timeout, retries, encoding and dry run.
    ///
    /// A replay adds no cluster, and so knows none of them. For a timeout or a dry run that is to be replayed, set it on
    /// the client that `cluster` returns.
    pub fn with_cluster(self, name: &'static str, other: Self) -> Self {
        let added = PerCluster {
            json_only: other.json_only(),
            host: other.host,
            throttle: other.throttle,
            listeners: Arc::default(),
            namespace: Some(other.namespace),
            timeout: other.timeout,
            max_retries: Some(other.max_retries),
            is_dry_run: other.is_dry_run,
        };
        let mut known = self.other_clusters.lock().clone();
        known.insert(name, added);
        let transport = OtherCluster { transport: other.transport, known_there_as: other.cluster };
        Self { other_clusters: Arc::new(Mutex::new(known)), ..self }.with_backend(name, transport)
    }

    /// A client for the cluster that was [added](Self::with_cluster) under `name`. It has this client's fence and
    /// metrics, and is recorded with it. In a replay, a drive or a simulation, the cluster need not have been added.
    pub fn cluster(&self, name: &'static str) -> Self {
        let offline = || PerCluster { host: name.into(), ..PerCluster::default() };
        let other = self.other_clusters.lock().entry(name).or_insert_with(offline).clone();
        Self {
            host: other.host,
            throttle: other.throttle,
            listeners: other.listeners,
            namespace: other.namespace.unwrap_or_else(|| self.namespace.clone()),
            timeout: other.timeout.or(self.timeout),
            max_retries: other.max_retries.unwrap_or(self.max_retries),
            is_dry_run: other.is_dry_run || self.is_dry_run,
            uses_protobuf: self.uses_protobuf && !other.json_only,
            cluster: Some(name),
            ..self.clone()
        }
    }
}

/// The transport of another cluster's client, which does not know the name that we gave to that cluster.
struct OtherCluster {
    transport: Arc<dyn Transport>,
    known_there_as: Option<&'static str>,
}

impl Transport for OtherCluster {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        self.transport.send(Request { backend: self.known_there_as, ..request })
    }
}
