//! Protobuf behind serde: reads Kubernetes' protobuf as the JSON that the server would have sent in its place.
//!
//! Protobuf has numbers where JSON has names, so a table of Kubernetes' types translates them (`schema.rs`). A type
//! that derives `Deserialize` sees the same keys and values either way. A field that it does not read is skipped by
//! its length, and never looked at.
//!
//! Whatever cannot be read with certainty is an error, never a guess. The caller then asks the server for JSON.
//!
//! Nesting is bounded by the table, in which no message holds itself, and in embedded JSON by serde_json's 128 levels.

#![expect(clippy::inline_always, reason = "passing the results of the smallest steps through memory doubles the time")]

mod access;
mod deserializer;
mod error;
mod fields;
mod inspect;
mod node;
mod records;
mod schema;
mod special;
#[cfg(test)]
mod tests;

use error::TableError;
pub(crate) use error::unless_swallowed;
pub(crate) use inspect::{SeenFields, without_managed_fields};
pub(crate) use node::Node;
pub(crate) use schema::Message;
