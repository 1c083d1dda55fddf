//! **node-ipam** gives each Node a range of Pod addresses. See `docs/controllers/node-ipam.md`.
//!
//! No two Nodes may ever hold overlapping ranges, and no block may leak. The Nodes are the only lasting record of
//! who holds what, so this takes three rules:
//!
//! 1. Nothing is handed out before every existing Node is accounted for ([`run`]).
//! 2. A write that failed may have landed all the same. So a block belongs to its Node from before the first
//!    attempt until that Node shows a range or is gone (`ledger.rs`).
//! 3. The cache learns of a Node before that Node is synced. So a block is checked against both (`pool.rs`).
//!
//! `range.rs` syncs on its own authority, and `cloud.rs` together with Compute Engine (`compute.rs`).
//! After Kubernetes' `pkg/controller/nodeipam/ipam`.

mod cidr_set;
mod cloud;
mod compute;
mod config;
mod error;
mod ledger;
mod metrics;
mod node;
mod pool;
mod range;
mod throttle;

pub use compute::CLOUD;
pub use config::{Allocator, Config};
pub use error::ConfigError;
use kubeloop::controllers::{Context, SyncError};

/// The name of the controller.
pub const NAME: &str = "node-ipam";

/// Allocates until the manager stops.
///
/// It fails at once if `config` does not pass its [`check`](Config::check). The range allocator also refuses to start
/// if Nodes hold ranges and none of those fits the cluster's, since that means that `config` is for another cluster.
pub async fn run(context: Context, config: Config) -> Result<(), SyncError> {
    config.check()?;
    match config.allocator {
        Allocator::Range => range::run(context, &config).await,
        Allocator::FromCluster | Allocator::FromCloud => {
            let compute = compute::Compute::new(context.client().clone(), &config);
            cloud::run(context, &config, compute).await
        }
    }
}
