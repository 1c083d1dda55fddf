//! Talking to the API server.

mod config;
mod http;
mod transport;

pub use self::http::HttpTransport;
pub use config::{Config, ConfigError, ConfigOptions};
pub use transport::{Body, Failure, Request, Response, Transport, TransportError};
