//! Credential plugins: programs such as `aws eks get-token` that print a short-lived token or certificate.
//! Mirrors `plugin/pkg/client/auth/exec`.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::{process::Command, sync::Mutex, time::Instant};

use super::{credential::Credential, headers, identity::TlsIdentity};
use crate::client::{
    Failure, TransportError,
    config::{ExecConfig, Interactive, Source},
};

pub(super) struct Plugin {
    config: ExecConfig,
    /// Held while the plugin runs, so that requests wait for one run and a user is prompted once.
    issued: Mutex<Option<Issued>>,
}

struct Issued {
    credential: Arc<Credential>,
    expires: Option<Instant>,
}

impl Issued {
    fn is_usable(&self) -> bool {
        !self.credential.was_refused() && self.expires.is_none_or(|expires| Instant::now() < expires)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: Option<String>,
    kind: Option<String>,
    status: Option<ExecStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    pub fn new(config: ExecConfig) -> Self {
        Self { config, issued: Mutex::new(None) }
    }

    /// The last credential, or a new one if that has expired or was refused. A failure is not remembered.
    /// Dropping the future kills the plugin.
    pub async fn credential(&self) -> Result<Arc<Credential>, TransportError> {
        let mut issued = self.issued.lock().await;
        if let Some(issued) = issued.as_ref().filter(|issued| issued.is_usable()) {
            return Ok(issued.credential.clone());
        }
        let output = self.run(io::stdin().is_terminal()).await;
        let fresh = output.and_then(|output| self.parse(&output)).map_err(|problem| {
            // The arguments are left out: they may hold a secret.
            TransportError::new(Failure::Other, format!("exec plugin {}: {problem}", self.config.command.display()))
        })?;
        Ok(issued.insert(fresh).credential.clone())
    }

    async fn run(&self, has_terminal: bool) -> Result<Vec<u8>, String> {
        let ExecConfig { api_version, command, args, env, install_hint, interactive, cluster } = &self.config;
        if *interactive == Interactive::Always && !has_terminal {
            return Err("interactiveMode is Always, but standard input is not a terminal".to_owned());
        }
        let interactive = has_terminal && *interactive != Interactive::Never;
        let mut info =
            json!({"apiVersion": api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
        if let Some(cluster) = cluster {
            info["spec"]["cluster"] = cluster.clone();
        }

        let child = Command::new(command)
            .args(args)
            .envs(env.iter().cloned())
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| match install_hint {
                Some(hint) if error.kind() == io::ErrorKind::NotFound => format!("not found. {}", hint.trim()),
                _ => format!("cannot be started: {error}"),
            })?;
        let output = child.wait_with_output().await.map_err(|error| format!("cannot read its output: {error}"))?;
        if !output.status.success() {
            return Err(format!("failed with {}", output.status));
        }
        Ok(output.stdout)
    }

    /// No error quotes the output, which is a credential even when malformed.
    fn parse(&self, output: &[u8]) -> Result<Issued, String> {
        // client-go takes YAML too, and scripts rely on it.
        let reply: ExecCredential = serde_json::from_slice(output)
            .or_else(|_| serde_saphyr::from_reader(output))
            .map_err(|_| "its output is not an ExecCredential in JSON or YAML")?;
        let expected = &self.config.api_version;
        if reply.api_version.as_ref() != Some(expected) || reply.kind.as_deref() != Some("ExecCredential") {
            return Err(format!(
                "its output must have kind ExecCredential and the kubeconfig's apiVersion, {expected}"
            ));
        }
        let status = reply.status.ok_or("its output has no status")?;

        let field = |name, value: Option<String>| Some(Source::inline(name, value.filter(|value| !value.is_empty())?));
        let token = field("status.token", status.token);
        let chain = field("status.clientCertificateData", status.client_certificate_data);
        let identity = match (chain, field("status.clientKeyData", status.client_key_data)) {
            (Some(chain), Some(key)) => Some(TlsIdentity::read(&chain, &key).map_err(|error| error.to_string())?),
            (None, None) if token.is_some() => None,
            (None, None) => return Err("its output has neither a token nor a client certificate".to_owned()),
            _ => return Err("its output has only one of clientCertificateData and clientKeyData".to_owned()),
        };
        let authorization = token.as_ref().map(headers::bearer).transpose().map_err(|error| error.to_string())?;

        let expires = match status.expiration_timestamp {
            Some(text) => deadline(text.parse().map_err(|_| "status.expirationTimestamp is not an RFC 3339 time")?),
            None => None,
        };
        Ok(Issued { credential: Credential::new(authorization, identity), expires })
    }
}

/// A time of day on tokio's clock. `None` if it is too far ahead to express.
fn deadline(time: Timestamp) -> Option<Instant> {
    let remaining = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now().checked_add(remaining)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn plugin_is_interactive_only_if_its_mode_allows_and_there_is_a_terminal() {
        let told = async |interactive, has_terminal| {
            let plugin = Plugin::new(ExecConfig {
                api_version: "v1".into(),
                command: "printenv".into(),
                args: vec!["KUBERNETES_EXEC_INFO".into()],
                env: Vec::new(),
                install_hint: None,
                interactive,
                cluster: None,
            });
            let info: serde_json::Value = serde_json::from_slice(&plugin.run(has_terminal).await?).unwrap();
            Ok::<_, String>(info["spec"]["interactive"] == true)
        };
        assert_eq!(told(Interactive::Never, true).await, Ok(false));
        assert_eq!(told(Interactive::IfAvailable, false).await, Ok(false));
        assert_eq!(told(Interactive::IfAvailable, true).await, Ok(true));
        assert_eq!(told(Interactive::Always, true).await, Ok(true));
        assert!(told(Interactive::Always, false).await.unwrap_err().contains("not a terminal"));
    }
}
