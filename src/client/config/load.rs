//! Finding the configuration, in kubectl's order.

use std::{fmt, path::PathBuf};

use super::{Config, ConfigError, Environment, in_cluster, merge::Merged, resolve, text::given};

/// What a command line may say about the connection. An empty value counts as none.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ConfigOptions {
    /// The only kubeconfig file to read. It must exist.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use in place of `current-context`.
    pub context: Option<String>,
    /// The server's URL, in place of the context's.
    pub master: Option<String>,
}

// A URL may hold a password.
impl fmt::Debug for ConfigOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigOptions")
            .field("kubeconfig", &self.kubeconfig)
            .field("context", &self.context)
            .field("master", &self.master.as_ref().map(|master| Config::new(master).server().to_owned()))
            .finish()
    }
}

impl Config {
    /// Finds the configuration as kubectl does: in `options.kubeconfig`, else in the files that `KUBECONFIG` lists,
    /// else in `~/.kube/config`. If that selects no context and this is a Pod, its service account is used.
    pub fn load(options: &ConfigOptions) -> Result<Self, ConfigError> {
        Self::load_from(options, &Environment::of_process())
    }

    /// [`load`](Self::load) with no options.
    pub fn infer() -> Result<Self, ConfigError> {
        Self::load(&ConfigOptions::default())
    }

    /// [`load`](Self::load) with this one file.
    pub fn from_kubeconfig(path: impl Into<PathBuf>) -> Result<Self, ConfigError> {
        Self::load(&ConfigOptions { kubeconfig: Some(path.into()), ..ConfigOptions::default() })
    }

    /// The service account of the Pod that this process runs in.
    pub fn in_cluster() -> Result<Self, ConfigError> {
        in_cluster::config(&Environment::of_process())
    }

    pub(in crate::client) fn load_from(
        options: &ConfigOptions,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let merged = Merged::load(options.kubeconfig.as_deref(), environment)?;
        let context = given(options.context.as_ref()).or(merged.current_context.as_deref());
        let master = given(options.master.as_ref());
        if context.is_some() || master.is_some() {
            resolve::config(&merged, context, master, environment)
        } else if in_cluster::is_available(environment) {
            in_cluster::config(environment)
        } else {
            Err(merged.nothing_selected())
        }
    }
}
