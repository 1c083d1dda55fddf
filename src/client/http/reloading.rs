//! A value from files that someone else rotates.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::client::ConfigError;

type Read<T> = Box<dyn Fn() -> Result<T, ConfigError> + Send + Sync>;

/// Reads its value again when asked for one that has grown old.
///
/// A failed read keeps the last good value, because a rotation passes through states in which a file is missing,
/// empty or does not match its partner. Reads block, which is harmless for a few kilobytes now and then.
pub(super) struct Reloading<T> {
    read: Read<T>,
    /// `None` if the value cannot change.
    max_age: Option<Duration>,
    state: Mutex<LastRead<T>>,
}

struct LastRead<T> {
    value: T,
    read_at: Instant,
    /// While this is set every call reads again, and the failure has been logged.
    failing: bool,
}

impl<T: Clone> Reloading<T> {
    /// Reads the value once. A failure is an error unless there is a `fallback` to start with.
    pub fn new(
        max_age: Option<Duration>,
        fallback: Option<T>,
        read: impl Fn() -> Result<T, ConfigError> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let (value, failing) = match read() {
            Ok(value) => (value, false),
            Err(error) => {
                let Some(fallback) = fallback else { return Err(error) };
                tracing::warn!(%error, "using the value that is given beside the file");
                (fallback, true)
            }
        };
        Ok(Self {
            read: Box::new(read),
            max_age,
            state: Mutex::new(LastRead { value, read_at: Instant::now(), failing }),
        })
    }

    pub fn get(&self) -> T {
        let mut state = self.state.lock();
        if self.max_age.is_some_and(|max_age| state.failing || state.read_at.elapsed() >= max_age) {
            match (self.read)() {
                Ok(value) => *state = LastRead { value, read_at: Instant::now(), failing: false },
                Err(_) if state.failing => {}
                Err(error) => {
                    tracing::warn!(%error, "keeping the content that was read before");
                    state.failing = true;
                }
            }
        }
        state.value.clone()
    }
}
