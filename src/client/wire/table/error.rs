//! The one error of this reader.

use std::{cell::Cell, fmt};

thread_local! {
    /// The latest that this reader itself has raised, as opposed to the type that is being read.
    static RAISED: Cell<Option<Box<str>>> = const { Cell::new(None) };
}

/// Fails if the protobuf could not be read anywhere in `read`. A lenient field swallows that error, and would then be
/// empty where JSON has a value.
pub fn unless_swallowed<T>(read: impl FnOnce() -> Result<T, TableError>) -> Result<T, TableError> {
    let outer = RAISED.take();
    let outcome = read();
    match RAISED.replace(outer) {
        Some(cause) if outcome.is_ok() => Err(TableError(cause)),
        _ => outcome,
    }
}

/// Why an object cannot be read from its protobuf.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TableError(Box<str>);

impl TableError {
    #[cold]
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        let cause = Box::<str>::from(cause.to_string());
        RAISED.set(Some(cause.clone()));
        Self(cause)
    }
}

impl serde::de::Error for TableError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self(cause.to_string().into())
    }
}
