//! The signals that ask a process to stop.

/// Completes on SIGTERM, which is how Kubernetes asks a Pod to stop, or on Ctrl-C.
///
/// The signals are caught from this call on, so they no longer end the process by themselves.
///
/// # Panics
///
/// Outside a tokio runtime with I/O, or if the system refuses a signal handler.
pub fn termination() -> impl Future<Output = ()> + Send {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let [mut term, mut interrupt] =
            [SignalKind::terminate(), SignalKind::interrupt()].map(|kind| signal(kind).expect("cannot catch signals"));
        async move {
            tokio::select! {
                biased;
                _ = term.recv() => {}
                _ = interrupt.recv() => {}
            }
        }
    }
    #[cfg(not(unix))]
    async {
        tokio::signal::ctrl_c().await.expect("cannot catch signals");
    }
}
