//! The transport that talks to a real server. Mirrors client-go's `transport` package.
//!
//! `credentials` says who we are at this moment, with the help of `exec` and `reloading`. `pool` keeps connections
//! that match, in `lanes` that `connector` and `tls` build. `headers` holds what never changes, and `failure` sorts errors.
//!
//! Only a plugin and the election's spare connection run in the background. Requests, and the watches that they open,
//! do the refreshing.

mod algorithms;
mod connector;
mod credential;
mod credentials;
mod exec;
mod failure;
mod headers;
mod identity;
mod lanes;
mod pool;
mod reloading;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::{credentials::Credentials, lanes::Purpose, pool::ConnectionPool};
use super::{Body, Config, ConfigError, Failure, Request, Response, Transport, TransportError};

/// How often an open watch looks for a new client certificate when no request does.
const WATCH_CERTIFICATE_CHECK: Duration = Duration::from_secs(5 * 60);
/// A watch that has not opened after this long may be waiting for room on its connection.
const SLOW_TO_OPEN: Duration = Duration::from_secs(2);
/// An attempt at a lease that has no answer after this long may be given up before its connection is made.
const SLOW_TO_CONNECT: Duration = Duration::from_millis(900);
/// Less than any caller's own limit but the election's, so that the error names the plugin and not the server.
const PLUGIN_WAIT: Duration = Duration::from_secs(60);

/// Sends requests over HTTP/2 or HTTP/1.1, with a [`Config`]'s credentials.
///
/// - Each request but a watch is sent once. A redirect is returned, not followed, so credentials reach no other host.
/// - A header that is already on the request, `Authorization` included, is left as it is.
/// - Token, certificate and CA files are read again as they rotate, and an exec plugin runs again when its
///   credential expires or is refused. A new client certificate ends open watches with [`Failure::Lost`].
/// - Only connecting and the wait for a plugin have a time limit. An HTTP/2 connection that has gone silent is given up
///   after 45 s, and gets no new requests once one was abandoned there without an answer.
/// - Watches, the election and other requests have separate connections, and more are opened when one is full.
///
/// Clones share connections and credentials.
#[derive(Clone)]
pub struct HttpTransport(Arc<Endpoint>);

struct Endpoint {
    /// `host:port`, for messages.
    host: String,
    headers: HeaderMap,
    credentials: Credentials,
    pool: ConnectionPool,
}

impl HttpTransport {
    /// Reads and checks the certificates, keys and token. It neither connects nor runs a plugin.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let credentials = Credentials::new(config)?;
        let pool = ConnectionPool::new(config, credentials.configured_identity())?;
        Ok(Self(Arc::new(Endpoint { host: config.host(), headers: headers::fixed(config)?, credentials, pool })))
    }

    async fn round_trip(&self, request: Request) -> Result<Response, TransportError> {
        let Endpoint { host, headers: fixed, credentials, pool } = &*self.0;
        // On its way to a cluster that was added, a request loses that name.
        if let Some(name) = request.backend.filter(|_| request.is_for_a_cluster) {
            let message = format!("the client has no cluster `{name}`; add it with `Client::with_cluster`");
            return Err(TransportError::new(Failure::Other, message));
        }
        let purpose = Purpose::of(&request);
        let has_own_authorization = request.headers.contains_key(AUTHORIZATION);
        let too_slow = |_| TransportError::new(Failure::Lost, "the exec plugin is still running after a minute");

        let mut credential;
        let (reply, mut seat, certificate_replaced) = 'lanes: loop {
            // A watch that moves must not bring back a certificate that was replaced meanwhile.
            credential = timeout(PLUGIN_WAIT, credentials.current()).await.map_err(too_slow)??;

            let mut headers = fixed.clone();
            if let Some(authorization) = &credential.authorization {
                headers.insert(AUTHORIZATION, authorization.clone());
            }
            headers.extend(request.headers.clone());
            if let Some(authorization) = headers.get_mut(AUTHORIZATION) {
                authorization.set_sensitive(true);
            }

            let mut outgoing = reqwest::Request::new(request.method.clone(), pool.url(&request.path));
            *outgoing.body_mut() = (!request.body.is_empty()).then(|| request.body.clone().into());
            let (mut seat, certificate_replaced) = pool.take_seat(purpose, credential.identity.as_ref())?;
            let for_a_spare = (seat.wants_a_spare && request.backend.is_none()).then(|| headers.clone());
            *outgoing.headers_mut() = headers;
            let mut sending = pin!(seat.client().execute(outgoing));
            if let Some(headers) = for_a_spare {
                // Any other call may be given up at any moment.
                let patience = if purpose == Purpose::Election { SLOW_TO_CONNECT } else { Duration::ZERO };
                match timeout(patience, &mut sending).await {
                    Ok(reply) => break (reply, seat, certificate_replaced),
                    Err(_) => pool.connect_a_spare(purpose, headers),
                }
            }
            if purpose != Purpose::Watch {
                break (sending.await, seat, certificate_replaced);
            }
            loop {
                match timeout(SLOW_TO_OPEN, &mut sending).await {
                    Ok(reply) => break 'lanes (reply, seat, certificate_replaced),
                    Err(_) if pool.make_room_elsewhere(&mut seat) => continue 'lanes,
                    Err(_) => {}
                }
            }
        };
        let mut reply = reply.map_err(|error| failure::convert(host, &*error))?;
        seat.answered(reply.version());
        let (status, headers) = (reply.status(), std::mem::take(reply.headers_mut()));
        if status == StatusCode::UNAUTHORIZED && !has_own_authorization {
            credential.mark_refused();
        }

        let host = host.clone();
        let convert = move |error: reqwest::Error| {
            let _held_until_the_body_is_dropped = &seat;
            failure::convert(&host, &error)
        };
        let mut body = reply.bytes_stream().map_err(convert).boxed();
        if purpose == Purpose::Watch && credential.identity.is_some() {
            body = self.end_with_certificate(body, certificate_replaced);
        }
        Ok(Response { status, headers, body })
    }

    /// The server learns who we are once per connection, so a watch would go on under a replaced certificate.
    /// Breaking it off makes the reflector open another.
    fn end_with_certificate(&self, body: Body, replaced: CancellationToken) -> Body {
        let replaced = Box::pin(self.clone().wait_for_new_certificate(replaced));
        stream::unfold(Some((body, replaced)), |state| async move {
            let (mut body, mut replaced) = state?;
            tokio::select! {
                biased;
                () = &mut replaced => {
                    Some((Err(TransportError::new(Failure::Lost, "the client certificate was replaced")), None))
                }
                chunk = body.next() => Some((chunk?, Some((body, replaced)))),
            }
        })
        .fuse()
        .boxed()
    }

    async fn wait_for_new_certificate(self, replaced: CancellationToken) {
        while timeout(WATCH_CERTIFICATE_CHECK, replaced.cancelled()).await.is_err() {
            if let Some(identity) = self.0.credentials.configured_identity() {
                // This cancels `replaced` if the files have changed.
                self.0.pool.rotate_if_changed(Some(&identity));
            }
        }
    }
}

impl Transport for HttpTransport {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        Box::pin(self.round_trip(request))
    }
}

impl fmt::Debug for HttpTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpTransport").field("host", &self.0.host).finish_non_exhaustive()
    }
}
