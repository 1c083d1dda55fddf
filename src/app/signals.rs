//! Makes sure that a signal ends the process, whatever the controllers' thread is doing.

use std::{
    io, process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::logging;
use crate::manager::termination;

/// An orderly stop takes 37 s at most with the default timings.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// Watches for SIGTERM and SIGINT on a thread of its own.
pub struct Signals {
    /// Until this is set, there is nothing to stop in order, and a signal ends the process at once.
    is_heeded: Arc<AtomicBool>,
    received: CancellationToken,
}

impl Signals {
    pub fn watch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let first = {
            let _inside = runtime.enter();
            termination()
        };
        let signals = Self { is_heeded: Arc::default(), received: CancellationToken::new() };
        let (is_heeded, received) = (signals.is_heeded.clone(), signals.received.clone());
        let watch = async move {
            first.await;
            if !is_heeded.load(SeqCst) {
                process::exit(0);
            }
            let second = termination();
            received.cancel();
            if timeout(STOP_PATIENCE, second).await.is_ok() {
                tracing::error!("stopped at once by a second signal");
            } else {
                tracing::error!("could not stop in order within {STOP_PATIENCE:?}");
            }
            logging::flush();
            process::exit(1);
        };
        thread::Builder::new().spawn(move || runtime.block_on(watch))?;
        Ok(signals)
    }

    /// Completes at the first signal. The caller must then end the process.
    pub fn stop_requested(&self) -> impl Future<Output = ()> + use<> {
        self.is_heeded.store(true, SeqCst);
        self.received.clone().cancelled_owned()
    }
}
