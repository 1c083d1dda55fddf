//! The client, on a scripted transport and paused time.

mod errors;
mod fence;
mod reads;
mod retries;
pub(crate) mod script;
mod verbs;
