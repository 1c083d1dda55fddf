//! One token or client certificate, from when it is issued until the server refuses it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use http::HeaderValue;

use super::identity::TlsIdentity;

/// What one request is sent with.
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<TlsIdentity>,
    refused: AtomicBool,
}

impl Credential {
    pub fn new(authorization: Option<HeaderValue>, identity: Option<TlsIdentity>) -> Arc<Self> {
        Arc::new(Self { authorization, identity, refused: AtomicBool::new(false) })
    }

    /// Notes a 401. The mark is on the credential that was sent, so a late 401 does not discard its successor.
    pub fn mark_refused(&self) {
        self.refused.store(true, Ordering::Relaxed);
    }

    pub fn give_another_chance(&self) {
        self.refused.store(false, Ordering::Relaxed);
    }

    pub fn was_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }
}
