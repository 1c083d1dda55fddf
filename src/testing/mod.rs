//! Tools for testing controllers.

mod control_plane;
mod fixture;
mod simulation;

pub use control_plane::{ControlPlane, ControlPlaneBuilder};
pub use fixture::WatchFixture;
pub use simulation::{Scenario, Simulation, Trace, World};

pub use crate::{
    drive::{Drive, Outcome},
    replay::{Difference, Replay, Report},
    server::{Fault, Faulty, LoggedRequest, MemoryServer},
};
