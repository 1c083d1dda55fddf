//! What an informer or an indexer refuses.

/// A call that an informer or an indexer cannot honour.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InformerError {
    /// It can only be done before the informer runs.
    #[error("the informer has already started")]
    Started,
    /// It cannot be done after the informer has stopped. A stopped informer never runs again.
    #[error("the informer has stopped")]
    Stopped,
    /// There is an index of that name already.
    #[error("there is already an index named {0:?}")]
    IndexExists(String),
    /// There is no index of that name.
    #[error("there is no index named {0:?}")]
    NoSuchIndex(String),
    /// A handler, transform or index function panicked, which stopped the informer.
    #[error("{0}")]
    Panicked(String),
}
