//! The one error of this reader.

use std::fmt;

/// Why an object cannot be read from its protobuf.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TableError(Box<str>);

impl TableError {
    #[cold]
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl serde::de::Error for TableError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }
}
