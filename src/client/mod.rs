//! Talking to the API server.

mod transport;

pub use transport::{Body, Failure, Request, Response, Transport, TransportError};
