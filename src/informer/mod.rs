//! A local copy of a collection that keeps itself up to date, and tells handlers what changed.
//! Mirrors client-go's `tools/cache`.
//!
//! ```text
//! API server ──list, watch──▶ reflector ──▶ FIFO ──▶ indexer ──▶ handlers ──keys──▶ work queue
//!                                                       ▲
//!                                             Lister ───┘ reads
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `reflector.rs` | Takes a snapshot, follows the watch, and recovers from every way in which that can fail. |
//! | `fifo.rs` | Holds the changes, in order, until they are applied. |
//! | `indexer.rs` | The store and its indexes, under one lock. |
//! | `overlay.rs` | This process's own writes, until the watch echoes them. |
//! | `processor.rs` | Applies each change to the store, then tells the handlers. |
//! | `listener.rs` | One handler: its buffer, its task and its resync timer. |
//! | `shared.rs` | [`SharedInformer`], which wires these together. |
//! | `factory.rs` | [`InformerFactory`]: one informer per collection, however many controllers want it. |

mod event;
mod factory;
mod fifo;
mod health;
mod indexer;
mod intake;
mod listener;
mod lister;
mod options;
mod overlay;
mod packed;
mod processor;
mod reflector;
mod shared;
mod snapshot;
mod stored;
#[cfg(test)]
mod tests;

pub use event::{Deleted, Event};
pub use factory::InformerFactory;
pub use indexer::Indexer;
pub use listener::{HandlerBuilder, Registration};
pub use lister::{Index, Lister};
pub use options::InformerOptions;
pub(crate) use shared::AnyInformer;
pub use shared::SharedInformer;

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
