//! The errors that the server answers with, under the real server's codes and reasons.

use std::fmt::Display;

use http::StatusCode;
use serde_json::{Value, json};

use crate::{ObjectKey, client::Resource};

const TERMINATING: &str = "unable to create new content in a namespace that is being terminated";

#[derive(Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    pub code: StatusCode,
    reason: &'static str,
    message: String,
    details: Option<Box<Value>>,
}

impl Refusal {
    pub fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: None }
    }

    fn with_details(self, details: Value) -> Self {
        Self { details: Some(details.into()), ..self }
    }

    pub fn with_cause(self, reason: &str) -> Self {
        let details = json!({"causes": [{"reason": reason, "message": self.message}]});
        self.with_details(details)
    }

    /// The real server never answers 501, so this cannot pass for one of its answers.
    pub fn not_modelled(what: impl Display) -> Self {
        tracing::error!("MemoryServer does not model {what}");
        Self::new(StatusCode::NOT_IMPLEMENTED, "NotImplemented", format_args!("MemoryServer does not model {what}"))
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
    }

    pub fn conflict(key: &ObjectKey, why: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, "Conflict", format_args!("cannot change {key:?}: {why}"))
    }

    pub fn not_found(resource: &Resource, key: &ObjectKey) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", format_args!("{resource} {:?} not found", key.name()))
            .with_details(json!({"name": key.name(), "kind": resource.plural()}))
    }

    pub fn not_served(what: impl Display) -> Self {
        let message = format_args!("{what} is not served; see `MemoryServer::serve`");
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).with_details(json!({}))
    }

    pub fn terminating(namespace: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", format_args!("{TERMINATING}: {namespace}"))
            .with_cause("NamespaceTerminating")
    }

    pub fn expired(version: u64) -> Self {
        Self::new(StatusCode::GONE, "Expired", format_args!("too old resource version: {version}"))
    }

    pub fn too_new(version: u64) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", format_args!("Too large resource version: {version}"))
            .with_cause("ResourceVersionTooLarge")
    }

    pub fn status(&self) -> Value {
        let mut status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "code": self.code.as_u16()});
        if let Some(details) = &self.details {
            status["details"] = Value::clone(details);
        }
        status
    }
}
