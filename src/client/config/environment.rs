//! What configuration reads from the process, as a value, so that a test can supply its own.

use std::{collections::HashMap, ffi::OsString, path::PathBuf};

#[derive(Clone, Default)]
pub(in crate::client) struct Environment {
    pub variables: HashMap<OsString, OsString>,
    pub home: Option<PathBuf>,
    /// Where the kubelet mounts a Pod's `token`, `ca.crt` and `namespace`.
    pub service_account_dir: PathBuf,
}

impl Environment {
    pub fn of_process() -> Self {
        Self {
            variables: std::env::vars_os().collect(),
            home: std::env::home_dir(),
            service_account_dir: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
        }
    }

    /// A variable that is set and not empty.
    pub fn get_os(&self, name: &str) -> Option<&OsString> {
        self.variables.get(&OsString::from(name)).filter(|value| !value.is_empty())
    }

    /// A variable that is set, not empty, and text.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_os(name)?.to_str()
    }
}
