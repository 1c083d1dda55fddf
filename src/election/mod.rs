//! Leader election that stops writes. Mirrors client-go's `tools/leaderelection`.
//!
//! Others wait a whole lease duration after they last saw a renewal. We may write only until one renew deadline after
//! we *began* our last successful renewal, which is earlier by any clock. The gap between the two is the time that a
//! request which is already on the wire has to land. No client can do anything about one that takes longer.
//!
//! `elector.rs` is the loop: acquire, renew, release. `lease.rs` is one attempt.

mod config;
mod elector;
mod lease;
mod observer;

pub use config::{InvalidElection, LeaderElection};
pub(crate) use elector::{ELECTION_TASK, Elector, Role};
pub(crate) use lease::{Holder, LeaseLock};
pub(crate) use observer::ElectionObserver;
