//! Protobuf behind serde: reads Kubernetes' protobuf as the JSON that the server would have sent in its place.
//!
//! Protobuf has numbers where JSON has names, so a table of Kubernetes' types translates them (`schema.rs`). A type
//! that derives `Deserialize` sees the same keys and values either way. A field that it does not read is skipped by
//! its length, and never looked at.
//!
//! Whatever cannot be read with certainty is an error, never a guess. The caller then asks the server for JSON.
//!
//! Nesting is bounded by the table, in which no message holds itself, and in embedded JSON by serde_json's 128 levels.

mod access;
mod fields;
mod inspect;
mod node;
mod records;
mod schema;
mod special;
#[cfg(test)]
mod tests;

use std::fmt;

pub(crate) use inspect::{SeenFields, without_managed_fields};
pub(crate) use node::Node;
pub(crate) use schema::Message;

/// Why an object cannot be read from its protobuf.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl serde::de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }
}
