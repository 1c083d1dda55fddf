//! How a sync says what should become of its key.

use std::{error::Error, fmt};

type BoxedError = Box<dyn Error + Send + Sync>;

/// A failed sync. `?` turns any error, or a string, into one that is retried with backoff.
///
/// A controller's set-up returns it too. There, any error stops the manager.
pub struct SyncError {
    pub(super) severity: Severity,
    cause: BoxedError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    Transient,
    Permanent,
    Fatal,
}

impl SyncError {
    /// A failure that no retry can mend, such as a malformed object. The key is dropped until its next event or resync.
    pub fn permanent(cause: impl Into<BoxedError>) -> Self {
        Self { severity: Severity::Permanent, cause: cause.into() }
    }

    /// A failure after which the process must not go on. The manager stops, in order, with this error.
    pub fn fatal(cause: impl Into<BoxedError>) -> Self {
        Self { severity: Severity::Fatal, cause: cause.into() }
    }

    /// The error inside.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }

    pub(crate) fn into_cause(self) -> BoxedError {
        self.cause
    }
}

// This is why `SyncError` cannot itself be an `Error`: it would then convert to itself in two ways.
impl<E: Into<BoxedError>> From<E> for SyncError {
    fn from(cause: E) -> Self {
        Self { severity: Severity::Transient, cause: cause.into() }
    }
}

impl From<SyncError> for Box<dyn Error> {
    fn from(error: SyncError) -> Self {
        error.cause
    }
}

impl fmt::Display for SyncError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl fmt::Debug for SyncError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.severity, self.cause)
    }
}
