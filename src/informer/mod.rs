//! A local copy of a collection that keeps itself up to date, and tells handlers what changed.
//! Mirrors client-go's `tools/cache`.
//!
//! ```text
//! API server ──list, watch──▶ reflector ──▶ FIFO ──▶ store ──▶ handlers ──keys──▶ work queue
//!                                                      ▲
//!                                            Lister ───┘ reads
//! ```
//!
//! One change passes through these files, in this order. It is a `Delta` until the store has it, and an [`Event`]
//! from there on.
//!
//! | File | Job | In client-go |
//! |---|---|---|
//! | `list_watch.rs` | Asks the server, and decodes each object. | `ListWatch`, `pager` |
//! | `reflector.rs` | Lists, then watches, and recovers from each way in which that fails. | `ListAndWatch` |
//! | `fifo.rs` | Holds the deltas, in order, until they are applied. | `RealFIFO` |
//! | `shared_informer.rs` | Applies each delta to the store, then tells the listeners. | `handleDeltas`, `Replace`, `distribute` |
//! | `store.rs` | The objects and their indexes. | `threadSafeMap` |
//! | `listener.rs` | One handler's buffer, task and resync timer. | `processorListener` |
//!
//! One thing in them is not client-go's. A new leader must not act on a cache that lags behind the old leader's writes,
//! so it asks for a fresh snapshot with `make_current`. Everything named `current_at` serves that, and can be skipped.

mod error;
mod event;
mod fifo;
mod handler;
mod handler_tasks;
mod indexer;
mod list_watch;
mod listener;
mod lister;
mod observer;
mod reflector;
mod shared_informer;
mod store;
mod stored;
#[cfg(test)]
mod tests;

pub use error::InformerError;
pub use event::{Deleted, Event};
pub(crate) use fifo::Delta;
pub use handler::HandlerBuilder;
pub use indexer::Indexer;
pub(crate) use list_watch::{Intake, KeepDecoded, ListWatch, TakenIn, Transform, decode};
pub use listener::Registration;
pub(crate) use lister::CacheRead;
pub use lister::{Index, Lister};
pub(crate) use observer::InformerObserver;
pub(crate) use reflector::{DEFAULT_PAGE_SIZE, ReflectorConfig};
pub use shared_informer::SharedInformer;
pub(crate) use shared_informer::{InformerState, Phase};
pub(crate) use store::{IndexedMap, Objects, Store, Unreadable};
pub(crate) use stored::{IndexFn, Stored, StoredEvent, StoredObject};

// These build informers with metrics, own writes and packing. They are offered here, but are no part of this module.
pub use crate::assembly::{InformerFactory, InformerOptions};
