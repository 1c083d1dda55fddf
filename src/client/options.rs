//! The parameters of list, watch and delete. Selectors and the namespace are set on the [`Api`](super::Api).

use std::time::Duration;

use serde_json::{Value, json};

use crate::AsObject;

/// Whether this names no point in the server's history. `""` is none at all, and `"0"` stands for any.
pub(crate) fn is_unset_or_zero(resource_version: &str) -> bool {
    matches!(resource_version, "" | "0")
}

/// Which snapshot to list, and how much of it. The default is all of the most recent one.
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    pub(super) resource_version: String,
    pub(super) limit: u32,
    pub(super) continue_token: String,
    /// `resourceVersionMatch`.
    pub(super) version_match: &'static str,
}

impl ListOptions {
    /// Accepts any snapshot that is not older than this. `"0"` accepts any at all, from the server's cache.
    pub fn resource_version(self, version: &str) -> Self {
        Self { resource_version: version.to_owned(), ..self }
    }

    /// Asks for pages of this many objects; 0 asks for all at once. A server that answers from its cache may ignore it.
    pub fn limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }

    /// Asks for the page after the one that brought `token`. The token names the snapshot, so no version is sent.
    pub fn continue_from(self, token: &str) -> Self {
        Self { continue_token: token.to_owned(), resource_version: String::new(), ..self }
    }
}

/// Where a watch starts and when it ends. The default sends each present object as added, then follows the changes.
#[derive(Clone, Debug, Default)]
pub struct WatchOptions {
    pub(super) resource_version: String,
    pub(super) timeout: Option<Duration>,
    pub(crate) initial_events: bool,
}

impl WatchOptions {
    /// Starts with the first change after this version.
    pub fn resource_version(self, version: &str) -> Self {
        Self { resource_version: version.to_owned(), ..self }
    }

    /// Asks the server to end the watch after this long, in whole seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Makes it a *streaming list*: a snapshot as added objects, then a bookmark that marks its end, then the changes.
    pub fn initial_events(self) -> Self {
        Self { initial_events: true, ..self }
    }
}

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Propagation {
    /// They stay.
    Orphan,
    /// They are deleted after it.
    Background,
    /// They are deleted before it.
    Foreground,
}

/// How to delete. The default leaves everything to the resource's own rules.
#[derive(Clone, Debug)]
pub struct DeleteOptions(pub(super) Value);

impl Default for DeleteOptions {
    fn default() -> Self {
        Self(json!({"apiVersion": "v1", "kind": "DeleteOptions"}))
    }
}

impl DeleteOptions {
    /// Fails with a conflict if the name now belongs to another object than `object`.
    pub fn if_same<Via>(mut self, object: &impl AsObject<Via>) -> Self {
        self.0["preconditions"]["uid"] = object.object_identity().uid.into();
        self
    }

    /// Fails with a conflict if `object` has changed since it was read.
    pub fn if_unchanged<Via>(mut self, object: &impl AsObject<Via>) -> Self {
        self.0["preconditions"]["resourceVersion"] = object.object_identity().resource_version.into();
        self
    }

    /// How long a Pod gets to stop, in whole seconds. Only zero itself removes it without waiting.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.0["gracePeriodSeconds"] = period.as_secs().max((!period.is_zero()).into()).into();
        self
    }

    /// See [`Propagation`].
    pub fn propagation(mut self, policy: Propagation) -> Self {
        self.0["propagationPolicy"] = json!(policy);
        self
    }
}
