//! Keeps the values of Secrets out of the page.
//!
//! A recorder masks them already, but a file that was written by hand may hold real ones.

use serde_json::Value;

use crate::recording::{Masks, Secrecy};

pub(super) struct Masking(Masks);

impl Masking {
    pub fn new() -> Self {
        Self(Masks::with_random_key())
    }

    /// Masks each secret value in `body` that is not a mask yet.
    pub fn apply(&self, secrecy: Secrecy, body: &mut Value) {
        secrecy.visit(body, &mut |value, spelling| {
            if !Masks::is_mask(&spelling.read(value)) {
                self.0.apply(value, spelling);
            }
        });
    }
}
