//! Tools for testing controllers.

mod control_plane;

pub use control_plane::{ControlPlane, ControlPlaneBuilder};
