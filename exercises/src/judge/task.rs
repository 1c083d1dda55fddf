//! Runs `async` code with no runtime.

use std::{
    pin::Pin,
    task::{Context, Waker},
};

/// A future that runs only when the judge says so. That makes every run of a script the same.
pub struct Task(Option<Pin<Box<dyn Future<Output = ()>>>>);

impl Task {
    pub fn new(future: impl Future<Output = ()> + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }

    /// Lets it run until it waits for the script. It is polled a few times, to take it past any pause.
    pub fn run(&mut self) {
        for _ in 0..3 {
            let Some(future) = &mut self.0 else { return };
            if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                self.0 = None;
            }
        }
    }
}
