//! Cutting a response body into objects, without decoding them.
//!
//! Finding where each object ends comes first and is cheap. That lets a list be decoded as it arrives, an unchanged
//! object be skipped, and one that does not decode be passed over without losing the rest.

mod decoder;
mod form;
mod frame;
mod json;
mod protobuf;
mod raw;
mod reader;
mod scan;
mod table;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use decoder::{Decoder, status};
pub(crate) use form::{Form, without_values};
pub(crate) use frame::{EventType, ListMeta, MAX_OBJECT_BYTES, WireError};
pub(crate) use json::JsonValues;
pub(crate) use raw::{ProtobufReading, Raw};
pub(crate) use table::{Message, SeenFields};
