//! Connections that match the current certificates. Mirrors `transport/cert_rotation.go` and `ca_rotation.go`.
//!
//! A reqwest client's TLS settings are fixed, so a rotation makes a new client. The old one's idle connections
//! close as it is dropped, and its busy ones when their requests end.

use std::time::Duration;

use http::{HeaderMap, Method};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    connector::Connector,
    identity::TlsIdentity,
    lanes::{Lanes, Purpose, Seat},
    reloading::Reloading,
    tls::Roots,
};
use crate::client::{Config, ConfigError, Failure, TransportError, config::Trust};

const AUTHORITY_MAX_AGE: Duration = Duration::from_secs(5 * 60);

pub(super) struct ConnectionPool {
    connector: Connector,
    roots: Reloading<Roots>,
    current: Mutex<Current>,
}

/// The connections in use, and what they were made with.
struct Current {
    lanes: Lanes,
    roots: Roots,
    identity: Option<TlsIdentity>,
    certificate_replaced: CancellationToken,
}

impl ConnectionPool {
    pub fn new(config: &Config, identity: Option<TlsIdentity>) -> Result<Self, ConfigError> {
        let connector = Connector::new(config)?;
        let (trust, uses_tls) = (config.trust.clone(), connector.uses_tls());
        let max_age = matches!(&trust, Trust::Authority(source) if source.may_rotate()).then_some(AUTHORITY_MAX_AGE);
        let roots = Reloading::new(max_age, None, move || match &trust {
            Trust::Authority(source) => Roots::read(source),
            Trust::Anything => Ok(Roots::Unchecked),
            Trust::SystemRoots if uses_tls => Roots::system(),
            // Plain HTTP must work in an image that has no root certificates.
            Trust::SystemRoots => Ok(Roots::none()),
        })?;

        let first_roots = roots.get();
        // Only to report bad settings now, and not with the first request.
        connector.client(first_roots.clone(), identity.as_ref())?;
        let current = Current {
            lanes: Lanes::new(),
            roots: first_roots,
            identity,
            certificate_replaced: CancellationToken::new(),
        };
        Ok(Self { connector, roots, current: Mutex::new(current) })
    }

    pub fn url(&self, path_and_query: &str) -> Url {
        self.connector.url(path_and_query)
    }

    /// A place on a connection that presents `identity` and trusts the current roots, and a token that is cancelled
    /// when that certificate is replaced.
    pub fn take_seat(
        &self,
        purpose: Purpose,
        identity: Option<&TlsIdentity>,
    ) -> Result<(Seat, CancellationToken), TransportError> {
        self.rotate_if_changed(identity);
        let current = &mut *self.current.lock();
        let new_client = || self.connector.client(current.roots.clone(), current.identity.as_ref());
        let seat = current.lanes.take_seat(purpose, new_client);
        let seat = seat.map_err(|error| TransportError::from_chain(Failure::Other, &error))?;
        Ok((seat, current.certificate_replaced.clone()))
    }

    /// See [`Lanes::make_room_elsewhere`].
    pub fn make_room_elsewhere(&self, seat: &mut Seat) -> bool {
        self.current.lock().lanes.make_room_elsewhere(seat)
    }

    /// See [`Lanes::connect_a_spare`].
    pub fn connect_a_spare(&self, purpose: Purpose, headers: HeaderMap) {
        let current = &mut *self.current.lock();
        let new_client = || self.connector.client(current.roots.clone(), current.identity.as_ref());
        let mut request = reqwest::Request::new(Method::HEAD, self.url("/version"));
        // The API server closes a connection after a request that has no credentials.
        *request.headers_mut() = headers;
        current.lanes.connect_a_spare(purpose, request, new_client);
    }

    pub fn rotate_if_changed(&self, identity: Option<&TlsIdentity>) {
        let mut current = self.current.lock();
        let roots = self.roots.get();
        let identity_changed = current.identity.as_ref() != identity;
        if identity_changed || current.roots.listed() != roots.listed() {
            current.lanes = Lanes::new();
            current.roots = roots;
        }
        // New roots leave open watches alone: their server has been verified already.
        if identity_changed {
            current.identity = identity.cloned();
            std::mem::take(&mut current.certificate_replaced).cancel();
        }
    }
}
