//! Why a configuration cannot be used.

use std::{io, path::Path};

/// A configuration that cannot be used. The message says where and why, and never quotes a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// Nothing says which server to talk to.
    #[error("no Kubernetes configuration: {reason}")]
    #[non_exhaustive]
    NotFound {
        /// Where we looked.
        reason: String,
    },
    /// A file cannot be read.
    #[error("{place}: cannot read {path}: {cause}")]
    #[non_exhaustive]
    Read {
        /// The setting that names the file.
        place: String,
        /// The file.
        path: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Something is malformed, missing or contradictory.
    #[error("{place}: {problem}")]
    #[non_exhaustive]
    Invalid {
        /// The file and its line or field, or the variable.
        place: String,
        /// What is wrong there.
        problem: String,
    },
    /// Something is well formed, but kubeloop cannot use it.
    #[error("{place}: {form} is not supported; {advice}")]
    #[non_exhaustive]
    Unsupported {
        /// The file and field.
        place: String,
        /// What was found there.
        form: String,
        /// What to use in its place.
        advice: &'static str,
    },
}

impl ConfigError {
    pub(in crate::client) fn invalid(place: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Invalid { place: place.into(), problem: problem.into() }
    }

    pub(in crate::client) fn unsupported(place: &str, form: impl Into<String>, advice: &'static str) -> Self {
        Self::Unsupported { place: place.to_owned(), form: form.into(), advice }
    }

    pub(super) fn read(place: &str, path: &Path, cause: io::Error) -> Self {
        Self::Read { place: place.to_owned(), path: shown(path), cause }
    }
}

/// A path for a message. It is a common slip to put a file's content where its path belongs, and that must not
/// end up in a log.
pub(super) fn shown(path: &Path) -> String {
    // PEM, PEM in base64, a kubeconfig in base64, a JSON Web Token, and any YAML or JSON text.
    const CONTENT: [&str; 6] = ["-----BEGIN", "LS0tLS1CRUdJT", "YXBpVmVyc2lvb", "eyJhbGci", "\n", "{"];
    let text = path.display().to_string();
    if CONTENT.iter().any(|mark| text.contains(mark)) {
        "(a value that looks like a file's content, not its path)".to_owned()
    } else {
        text
    }
}
