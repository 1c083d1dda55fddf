//! Kubernetes Events: the notes that `kubectl describe` shows under an object. Mirrors client-go's `tools/record`.
//!
//! Recording one never blocks and never fails. Events are best effort, so they may be merged, held back or lost;
//! each is also logged. In a controller, get a recorder from [`Context::events`](crate::controllers::Context::events).

mod correlator;
mod occurrence;
mod recorder;
mod sink;

pub use occurrence::ObjectRef;
pub use recorder::EventRecorder;
pub use sink::EventSink;
