//! Tools for testing controllers.

mod control_plane;
mod faults;
mod server;

pub use control_plane::{ControlPlane, ControlPlaneBuilder};
pub use faults::{Fault, Faulty};
pub use server::{LoggedRequest, MemoryServer};
