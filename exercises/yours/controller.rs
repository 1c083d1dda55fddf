//! A whole controller, made of the parts that you have written. Chapter 7 introduces it.
//!
//! Its job is to keep a board up to date, which shows how many objects have each color. So its keys are colors.
//!
//! ```text
//! server → your Reflector → your DeltaFifo → handle_deltas → your queue → your worker → sync → board
//!                                                  ↓                                      ↑
//!                                                  └──────────── your Indexer ────────────┘
//! ```
//!
//! `exercises/src/judge/controller.rs` connects the parts. The board's methods are in `exercises/src/given/board.rs`.

use std::cell::RefCell;

use super::{
    delta_fifo::Delta,
    indexer::Indexer,
    worker::{Controller, SyncError},
};
use crate::given::{board::Board, rate_limiting::RateLimitingQueue};

#[derive(Default)]
pub struct ColorCounter {
    /// Read it with `self.store.borrow()`, and change it with `self.store.borrow_mut()`.
    pub store: RefCell<Indexer>,
    pub queue: RateLimitingQueue,
    pub board: Board,
}

impl ColorCounter {
    /// Applies each delta to the store, and adds to the queue each color whose count may have changed.
    pub fn handle_deltas(&self, deltas: Vec<Delta>) {
        todo!("handle_deltas")
    }
}

impl Controller for ColorCounter {
    /// Makes the board show how many objects have this color. It writes only if the board is wrong.
    async fn sync(&self, color: &str) -> Result<(), SyncError> {
        todo!("sync")
    }

    fn report_giving_up(&self, color: &str) {
        eprintln!("gave up on {color}");
    }
}
