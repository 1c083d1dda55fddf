//! The thing outside the cluster that the whole controller looks after.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use crate::exercises::worker::SyncError;

/// Shows a number for each color.
#[derive(Default)]
pub struct Board {
    counts: RefCell<HashMap<String, usize>>,
    /// For the judge: whether writes fail.
    pub is_down: Cell<bool>,
    /// For the judge: each write that was tried.
    pub writes: RefCell<Vec<String>>,
}

impl Board {
    /// The number that is shown for `color`. It is 0 until one is written.
    pub fn read(&self, color: &str) -> usize {
        self.counts.borrow().get(color).copied().unwrap_or(0)
    }

    /// Changes that number. It fails while the board is down.
    pub fn write(&self, color: &str, count: usize) -> Result<(), SyncError> {
        if self.is_down.get() {
            self.writes.borrow_mut().push(format!("write {color}={count} fails"));
            return Err(SyncError);
        }
        self.writes.borrow_mut().push(format!("write {color}={count}"));
        self.counts.borrow_mut().insert(color.to_owned(), count);
        Ok(())
    }
}
