//! One solution to each exercise. The tests judge them in the same way as `make learn` judges yours.

pub mod controller;
pub mod delaying;
pub mod delta_fifo;
pub mod indexer;
pub mod limiter;
pub mod queue;
pub mod reflector;
pub mod worker;
