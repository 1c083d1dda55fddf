//! A user's `exec` section, checked: how to run the program that prints credentials.

use std::path::{PathBuf, is_separator};

use serde_json::Value;

use super::{
    ConfigError,
    kubeconfig::{Exec, User, strings},
    merge::Defined,
    text::given,
};

const V1: &str = "client.authentication.k8s.io/v1";
const V1_BETA1: &str = "client.authentication.k8s.io/v1beta1";

#[derive(Clone)]
pub(in crate::client) struct ExecConfig {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub install_hint: Option<String>,
    pub interactive: Interactive,
    /// The plugin's `spec.cluster`, if it asks for one.
    pub cluster: Option<Value>,
}

/// Whether the plugin gets our standard input, to ask for a password.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::client) enum Interactive {
    Never,
    IfAvailable,
    Always,
}

impl ExecConfig {
    pub(super) fn new(user: &Defined<User>, exec: &Exec) -> Result<Self, ConfigError> {
        let place = user.field("exec");
        let invalid = |problem| ConfigError::invalid(&place, problem);

        let command = given(exec.command.as_ref()).ok_or_else(|| invalid("has no command"))?;
        let api_version = given(exec.api_version.as_ref()).ok_or_else(|| invalid("has no apiVersion"))?;
        if ![V1, V1_BETA1].contains(&api_version) {
            let advice = "use client.authentication.k8s.io/v1 or v1beta1";
            return Err(ConfigError::unsupported(&place, format!("apiVersion {api_version:?}"), advice));
        }
        let interactive = match given(exec.interactive_mode.as_ref()) {
            Some("Never") => Interactive::Never,
            Some("IfAvailable") => Interactive::IfAvailable,
            Some("Always") => Interactive::Always,
            None if api_version == V1_BETA1 => Interactive::IfAvailable,
            _ => return Err(invalid("interactiveMode must be Never, IfAvailable or Always")),
        };
        let mut env = Vec::new();
        for variable in exec.env.iter().flatten().cloned().map(Option::unwrap_or_default) {
            let name = given(variable.name.as_ref()).ok_or_else(|| invalid("an entry of env has no name"))?;
            env.push((name.to_owned(), variable.value.unwrap_or_default()));
        }
        Ok(Self {
            api_version: api_version.to_owned(),
            // A bare name is looked up in `PATH`.
            command: if command.contains(is_separator) { user.path(command) } else { command.into() },
            args: strings(&exec.args),
            env,
            install_hint: given(exec.install_hint.as_ref()).map(str::to_owned),
            interactive,
            cluster: None,
        })
    }
}
