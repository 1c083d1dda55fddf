//! What kubeloop adds to client-go's machinery. Each file implements a seam that one of those parts declares, so a
//! reader of `workqueue`, `informer`, `control_loop` or `election` never has to come here.
//!
//! | Seam | Implemented by | Gives |
//! |---|---|---|
//! | `workqueue::Order` | `fresh_first.rs` | live changes before start-up and resync work |
//! | `workqueue::QueueObserver` | `queue_monitor.rs`, with `cause.rs` | metrics, why a key was queued, the trace |
//! | `informer::Store` | `own_writes.rs`, fed by `write_feed.rs` | reading your own writes |
//! | `informer::Intake` | `packed.rs` | compressed objects |
//! | `informer::InformerObserver` | `informer_health.rs` | readiness, metrics, the trace |
//! | `control_loop::WorkerObserver` | `diagnosis.rs` | logs, metrics, dropped keys |
//! | `control_loop::Controller` | `hot_loop.rs`, with `current_sync.rs` | a warning for a sync that causes itself |
//! | `control_loop::Controller` | `undecodable_guard.rs` | no writes by a sync that may have missed an object |
//! | `client::Transport` | `restore_check.rs` | a new list after the cluster was restored from a backup |
//! | `election::ElectionObserver` | `election_health.rs` | readiness, a metric, the trace |

mod cause;
mod current_sync;
mod diagnosis;
mod election_health;
mod field_path;
mod fresh_first;
mod hot_loop;
mod informer_health;
mod own_writes;
mod packed;
mod queue_monitor;
mod restore_check;
mod undecodable_guard;
mod write_feed;

#[cfg(test)]
pub use cause::verb;
pub use cause::{Cause, Trigger};
pub use current_sync::{NoteWrites, current_sync};
pub use diagnosis::Diagnosis;
pub use election_health::ElectionHealth;
pub use fresh_first::FreshFirst;
pub use hot_loop::HotLoopCheck;
pub use informer_health::InformerHealth;
pub use own_writes::OwnWrites;
pub use packed::KeepPacked;
pub use queue_monitor::{History, QueueMonitor};
pub use restore_check::RestoreCheck;
pub use undecodable_guard::{UndecodableGuard, veto_if_misled};
