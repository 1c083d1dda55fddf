//! Tools for testing controllers.

mod control_plane;
mod faults;
mod fixture;
mod server;
mod simulation;

pub use control_plane::{ControlPlane, ControlPlaneBuilder};
pub use faults::{Fault, Faulty};
pub use fixture::WatchFixture;
pub use server::{LoggedRequest, MemoryServer};
pub use simulation::{Scenario, Simulation, Trace, World};

pub use crate::replay::{Difference, Replay, Report};
