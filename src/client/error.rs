//! Why a request failed, and the questions that callers ask about that.

use super::{ApiPath, ConfigError, Failure, Status, TransportError};

/// A failed call. Ask it [`is_conflict`](Self::is_conflict) and the like; never match its text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused.
    #[error("{request}: {status}")]
    #[non_exhaustive]
    Status {
        /// The method and path.
        request: String,
        /// What the server said.
        status: Box<Status>,
    },
    /// No whole answer came. A write may or may not have been carried out.
    #[error("{request}: {cause}")]
    #[non_exhaustive]
    Transport {
        /// The method and path.
        request: String,
        /// How the connection failed.
        cause: TransportError,
    },
    /// The answer made no sense.
    #[error("{request}: cannot decode the reply: {cause}")]
    #[non_exhaustive]
    Decode {
        /// The method and path.
        request: String,
        /// What was wrong with it.
        cause: String,
    },
    /// A write was stopped because this process cannot be sure that it still leads.
    #[error("{request}: stopped, because this process is not the leader")]
    #[non_exhaustive]
    NotLeader {
        /// The method and path.
        request: String,
    },
    /// The request was not sent, because it could not mean what the caller wanted.
    #[error("invalid request: {0}")]
    Invalid(String),
    /// No client could be made.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A write was not sent, because the task that made it had read a cache which lacks an object that does not decode.
    /// See [`Lister::undecodable`](crate::informer::Lister::undecodable). Or a
    /// [sharded controller](crate::manager::Manager::sharded_controller) made it outside of a sync.
    #[error("{request}: stopped, because {reason}")]
    #[non_exhaustive]
    Withheld {
        /// The method and path.
        request: String,
        /// The cause, in words.
        reason: String,
    },
}

/// Whether the `kind` in a refusal is that of `plural`. Servers write `policies`, `policies/scale`, `Policy` or nothing.
fn may_stand_for(kind: &str, plural: &str) -> bool {
    let resource = kind.split('/').next().unwrap_or_default().to_lowercase();
    plural.starts_with(resource.trim_end_matches('y'))
}

impl Error {
    /// What the server said, if it refused.
    pub fn status(&self) -> Option<&Status> {
        if let Self::Status { status, .. } = self { Some(status) } else { None }
    }

    /// How the connection failed, if it did.
    pub fn failure(&self) -> Option<Failure> {
        if let Self::Transport { cause, .. } = self { Some(cause.failure()) } else { None }
    }

    /// There is no such object, or no such resource.
    pub fn is_not_found(&self) -> bool {
        self.is("NotFound", 404)
    }

    /// The resource is served, and has no such object. Ask this before you act on an object's absence: a version that is
    /// no longer served, a gateway that has lost its route, or a webhook that misses something else, answers 404 too.
    ///
    /// For `status` or `scale`, it is also true if a custom resource's definition lacks that subresource. The server
    /// answers both alike. The same goes for a change to a role binding whose role, of the same name, is missing.
    /// And a `NotFound` Status that has no `details` and quotes no name is taken at its word.
    pub fn is_missing_object(&self) -> bool {
        let Self::Status { request, status } = self else { return false };
        let (method, path) = request.split_once(' ').unwrap_or_default();
        let Some(ApiPath { namespace, plural, name, .. }) = ApiPath::parse(path) else { return false };
        let is_about_the_object = match &status.details {
            // A Namespace that was removed by force leaves its objects behind, and the server refuses to change them.
            // A webhook with a namespace selector makes it refuse their deletion too.
            Some(details) if details.kind == "namespaces" && namespace.as_ref() == Some(&details.name) => {
                method == "GET"
            }
            // It is from the kubelet, which may be the wrong one.
            Some(details) if details.kind == "pods/log" => false,
            // OpenShift's Projects are Namespaces.
            Some(details) if details.kind == "namespaces" && plural == "projects" => {
                name.as_ref() == Some(&details.name)
            }
            Some(details) => name.as_ref() == Some(&details.name) && may_stand_for(&details.kind, &plural),
            // It is not from an API server. A gateway quotes what it misses, as in `cluster "east" not found`.
            None => status.message.split('"').nth(1).is_none_or(|quoted| name.as_deref() == Some(quoted)),
        };
        // The server asks webhooks only about an object that it has found.
        self.is_not_found() && is_about_the_object && !status.message.starts_with("admission webhook ")
    }

    /// The object changed since it was read. `AlreadyExists` is a 409 too, but no conflict.
    pub fn is_conflict(&self) -> bool {
        self.is("Conflict", 409)
    }

    /// The name is taken.
    pub fn is_already_exists(&self) -> bool {
        self.has_reason("AlreadyExists")
    }

    /// The request is malformed.
    pub fn is_bad_request(&self) -> bool {
        self.is("BadRequest", 400)
    }

    /// The server does not know who is asking.
    pub fn is_unauthorized(&self) -> bool {
        self.is("Unauthorized", 401)
    }

    /// The server knows who is asking, and says no.
    pub fn is_forbidden(&self) -> bool {
        self.is("Forbidden", 403)
    }

    /// The resource does not have this verb.
    pub fn is_method_not_supported(&self) -> bool {
        self.is("MethodNotAllowed", 405)
    }

    /// The server cannot answer in any form that was asked for.
    pub fn is_not_acceptable(&self) -> bool {
        self.is("NotAcceptable", 406)
    }

    /// The resource does not take this kind of body, such as a strategic merge patch for a custom resource.
    pub fn is_unsupported_media_type(&self) -> bool {
        self.is("UnsupportedMediaType", 415)
    }

    /// The object would not pass validation.
    pub fn is_invalid(&self) -> bool {
        self.is("Invalid", 422)
    }

    /// A 410 with any reason but `Expired`.
    pub fn is_gone(&self) -> bool {
        self.is("Gone", 410)
    }

    /// The resourceVersion or continue token is older than the server's history.
    pub fn is_resource_expired(&self) -> bool {
        self.has_reason("Expired")
    }

    /// The resourceVersion is newer than any that this server has seen.
    pub fn is_too_large_resource_version(&self) -> bool {
        // Older servers say it only in words.
        const WORDS: &str = "Too large resource version";
        self.status().is_some_and(|status| {
            let in_words = status.message.contains(WORDS) || status.causes().any(|cause| cause.message == WORDS);
            status.causes().any(|cause| cause.reason == "ResourceVersionTooLarge")
                || (self.is_timeout() && status.details.is_some() && in_words)
        })
    }

    /// The body is too long.
    pub fn is_request_entity_too_large(&self) -> bool {
        self.has_reason("RequestEntityTooLarge") || self.status().is_some_and(|status| status.code == 413)
    }

    /// The server is overloaded.
    pub fn is_too_many_requests(&self) -> bool {
        self.has_reason("TooManyRequests") || self.status().is_some_and(|status| status.code == 429)
    }

    /// The server failed.
    pub fn is_internal_error(&self) -> bool {
        self.is("InternalError", 500)
    }

    /// The server, or one behind it, is not up.
    pub fn is_service_unavailable(&self) -> bool {
        self.is("ServiceUnavailable", 503)
    }

    /// The server gave up waiting. The request may still be carried out.
    pub fn is_timeout(&self) -> bool {
        self.is("Timeout", 504)
    }

    /// The server could not finish in time, and invites another try.
    pub fn is_server_timeout(&self) -> bool {
        self.has_reason("ServerTimeout")
    }

    fn is(&self, reason: &str, code: i32) -> bool {
        self.status().is_some_and(|status| status.is(reason, code))
    }

    fn has_reason(&self, reason: &str) -> bool {
        self.status().is_some_and(|status| status.reason == reason)
    }
}
