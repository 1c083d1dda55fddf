//! Takes the place of `parking_lot`, with locks at which shuttle can switch threads.

pub use shuttle_parking_lot_impl::*;
