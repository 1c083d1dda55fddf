//! More than one active replica: keys are split into shards, and each shard has a Lease. client-go has no such thing.
//!
//! With the election's Lease called `NAME`, the replicas use these:
//!
//! | Lease | Held by | For |
//! |---|---|---|
//! | `NAME` | all of them together (`group.rs`) | keeping out replicas with another number of shards, or none |
//! | `NAME-seat-I` | one each | counting the replicas |
//! | `NAME-shard-I` | the replica that works on shard I | its keys |
//! | `NAME-leader` | one of them | the controllers that are not sharded |
//!
//! Each replica lists the seats and shards (`survey.rs`), works out which shards should be its own (`deal.rs`), and
//! runs the ordinary elector for each (`member.rs`). The dealing only decides who asks. What keeps two replicas off one
//! key is the Lease and its fence.
//!
//! What a replica holds (`holdings.rs`) is all that its controllers know of this (`gate.rs`, `waiting.rs`).

mod deal;
mod gate;
mod group;
mod health;
mod holdings;
mod member;
mod names;
mod patience;
mod survey;
mod waiting;

pub use gate::ShardGate;
#[cfg(feature = "testing")]
pub use gate::current_shard;
#[cfg(feature = "replay")]
pub use health::SHARDS_CHECK;
pub use holdings::Holdings;
pub use member::Member;
#[cfg(any(feature = "app", feature = "testing"))]
pub use names::LeaseNames;
pub use waiting::WaitingRoom;
