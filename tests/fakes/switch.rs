//! A switch in memory that speaks pod-route's protocol. Give it to `MemoryServer::serve_backend` or
//! `Client::with_backend` under the name `pod_route::BACKEND`.
#![allow(dead_code, reason = "each binary that includes this uses a part of it")]

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use http::StatusCode;
use kubeloop::client::{Failure, Request, Response, Transport, TransportError};
use parking_lot::Mutex;
use serde_json::json;

/// Clones are the same switch.
#[derive(Clone, Default)]
pub struct FakeSwitch(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    flows: BTreeMap<IpAddr, IpAddr>,
    down: bool,
}

impl FakeSwitch {
    /// The host to which each Pod IP is tunnelled.
    pub fn flows(&self) -> BTreeMap<IpAddr, IpAddr> {
        self.0.lock().flows.clone()
    }

    /// Writes a flow behind the controller's back.
    pub fn insert(&self, ip: IpAddr, host: IpAddr) {
        self.0.lock().flows.insert(ip, host);
    }

    /// Loses all flows, and refuses calls until [`restart`](Self::restart).
    pub fn stop(&self) {
        *self.0.lock() = State { down: true, ..State::default() };
    }

    /// Loses all flows, and takes calls.
    pub fn restart(&self) {
        *self.0.lock() = State::default();
    }

    fn answer(&self, request: &Request) -> Result<Response, TransportError> {
        let State { flows, down: false } = &mut *self.0.lock() else {
            return Err(TransportError::new(Failure::Refused, "the switch is down"));
        };
        let reply = match (request.method.as_str(), request.path.as_str()) {
            ("GET", "/flows") => json!(flows),
            ("GET", "/flows/count") => json!({"count": flows.len()}),
            ("PATCH", "/flows") => {
                let changes: BTreeMap<IpAddr, Option<IpAddr>> = serde_json::from_slice(&request.body).unwrap();
                for (ip, host) in changes {
                    match host {
                        Some(host) => flows.insert(ip, host),
                        None => flows.remove(&ip),
                    };
                }
                json!({})
            }
            ("DELETE", "/flows") => {
                flows.clear();
                json!({})
            }
            _ => panic!("a switch has no call {request:?}"),
        };
        Ok(Response::whole(StatusCode::OK, reply.to_string()))
    }
}

impl Transport for FakeSwitch {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        async move { self.answer(&request) }.boxed()
    }
}
