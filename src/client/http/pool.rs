//! Connections that match the current certificates. Mirrors `transport/cert_rotation.go` and `ca_rotation.go`.
//!
//! A reqwest client's TLS settings are fixed, so a rotation makes a new client. The old one's idle connections
//! close as it is dropped, and its busy ones when their requests end.

use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{connector::Connector, identity::TlsIdentity, reloading::Reloading, tls::Roots};
use crate::client::{Config, ConfigError, Failure, TransportError, config::Trust};

const AUTHORITY_MAX_AGE: Duration = Duration::from_secs(5 * 60);

pub(super) struct ConnectionPool {
    connector: Connector,
    roots: Reloading<Roots>,
    current: Mutex<Current>,
}

/// The connections in use, and what they were made with.
struct Current {
    connections: Connections,
    roots: Roots,
    identity: Option<TlsIdentity>,
}

#[derive(Clone)]
pub(super) struct Connections {
    pub client: reqwest::Client,
    pub certificate_replaced: CancellationToken,
}

impl ConnectionPool {
    pub fn new(config: &Config, identity: Option<TlsIdentity>) -> Result<Self, ConfigError> {
        let connector = Connector::new(config)?;
        let (trust, uses_tls) = (config.trust.clone(), connector.uses_tls());
        let max_age = matches!(&trust, Trust::Authority(source) if source.is_file()).then_some(AUTHORITY_MAX_AGE);
        let roots = Reloading::new(max_age, None, move || match &trust {
            Trust::Authority(source) => Roots::read(source),
            Trust::Anything => Ok(Roots::Unchecked),
            Trust::SystemRoots if uses_tls => Roots::system(),
            // Plain HTTP must work in an image that has no root certificates.
            Trust::SystemRoots => Ok(Roots::none()),
        })?;

        let first_roots = roots.get();
        let client = connector.client(first_roots.clone(), identity.as_ref())?;
        let connections = Connections { client, certificate_replaced: CancellationToken::new() };
        Ok(Self { connector, roots, current: Mutex::new(Current { connections, roots: first_roots, identity }) })
    }

    pub fn url(&self, path_and_query: &str) -> Url {
        self.connector.url(path_and_query)
    }

    /// Connections that present `identity` and trust the current roots.
    pub fn connections(&self, identity: Option<&TlsIdentity>) -> Result<Connections, TransportError> {
        let mut current = self.current.lock();
        let roots = self.roots.get();
        let identity_changed = current.identity.as_ref() != identity;
        if identity_changed || current.roots.listed() != roots.listed() {
            let client = self.connector.client(roots.clone(), identity);
            current.connections.client = client.map_err(|error| TransportError::from_chain(Failure::Other, &error))?;
            current.roots = roots;
        }
        // New roots leave open watches alone: their server has been verified already.
        if identity_changed {
            current.identity = identity.cloned();
            std::mem::take(&mut current.connections.certificate_replaced).cancel();
        }
        Ok(current.connections.clone())
    }
}
