//! Talking to the API server. Mirrors client-go's `rest`, `dynamic` and `tools/clientcmd`.
//!
//! From the top down:
//!
//! - [`Api`] has the verbs, for one collection of objects.
//! - [`Client`] throttles, retries and turns error replies into [`Error`]s.
//! - A [`Transport`] carries bytes: over HTTP, to and from a recording, or to a server in memory.
//!
//! ```no_run
//! use kubeloop::{Object, client::{Client, ListOptions}, k8s_openapi::api::core::v1::Pod};
//!
//! # async fn example() -> Result<(), kubeloop::client::Error> {
//! let pods = Client::infer()?.api::<Pod>().namespace("default");
//! for pod in pods.list(&ListOptions::default()).await?.items {
//!     println!("{}", pod.key());
//! }
//! # Ok(()) }
//! ```

mod api;
mod api_path;
mod config;
mod conflict;
mod discovery;
mod error;
mod fence;
mod fork;
mod http;
mod metrics;
mod namespaces;
mod negotiation;
mod options;
mod patch;
mod reads;
mod resource;
mod rest;
mod status;
mod subresources;
#[cfg(test)]
pub(crate) mod tests;
mod transport;
mod veto;
mod warning;
pub(crate) mod wire;
mod writes;

pub use self::http::HttpTransport;
pub use api::Api;
pub(crate) use api_path::ApiPath;
pub use config::{Config, ConfigError, ConfigOptions};
pub use conflict::{ConflictRetry, retry_on_conflict};
pub use error::Error;
pub(crate) use fence::Fence;
pub(crate) use namespaces::SeveralNamespaces;
pub(crate) use options::is_unset_or_zero;
pub use options::{DeleteOptions, ListOptions, Propagation, WatchOptions};
pub use patch::Patch;
pub(crate) use reads::RawWatch;
pub use reads::{List, Undecodable, WatchEvent};
pub(crate) use resource::Collection;
#[cfg(feature = "replay")]
pub(crate) use resource::fits_into_a_path;
pub use resource::{BuiltIn, Resource};
pub use rest::Client;
pub use status::{Status, StatusCause, StatusDetails};
pub use subresources::LogOptions;
pub use transport::{Body, Failure, Request, Response, Transport, TransportError};
#[cfg(feature = "replay")]
pub(crate) use transport::{is_a_watch, query_parameter};
pub(crate) use veto::Veto;
pub(crate) use writes::{WriteListener, Written};
