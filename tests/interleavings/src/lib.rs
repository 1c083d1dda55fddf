//! Checks the two places where threads really meet: the queue, and a handler that joins while events flow.
//!
//! Threads are switched wherever one takes or releases a lock. Each call of tokio's `Notify` counts as one step.
#![cfg(test)]

mod late_handler;
mod queue;
mod schedules;
