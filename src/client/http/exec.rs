//! Credential plugins: programs such as `aws eks get-token` that print a short-lived token or certificate.
//! Mirrors `plugin/pkg/client/auth/exec`.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{credential::Credential, headers, identity::TlsIdentity};
use crate::{
    client::{
        Failure, TransportError,
        config::{ExecConfig, Interactive, Source},
    },
    runtime::signal::Signal,
};

/// For a run that has no terminal. A login in a browser may take minutes; with a terminal, the person decides.
const TIME_LIMIT: Duration = Duration::from_secs(300);
const MAX_OUTPUT: u64 = 1 << 20;
/// A credential is renewed when half of its life is over, but no earlier than this before its end.
const EARLIEST_RENEWAL: Duration = Duration::from_secs(300);
/// The least time between two runs that no request is waiting for.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Plugin {
    program: Arc<PluginProgram>,
    runs: Arc<Signal<Runs>>,
    /// The run is a task of its own, so that it outlives a request that gives up. It ends with the transport.
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

struct PluginProgram(ExecConfig);

#[derive(Default)]
struct Runs {
    issued: Option<Issued>,
    /// Only one at a time, so that a user is prompted once.
    is_running: bool,
    finished: u64,
    /// Why the last one failed.
    failure: Option<String>,
}

struct Issued {
    credential: Arc<Credential>,
    expires: Option<Instant>,
    /// The same as a time of day, which passes while the machine sleeps too.
    expires_at: Option<Timestamp>,
    renew_at: Option<Instant>,
}

impl Issued {
    fn is_usable(&self) -> bool {
        !self.credential.was_refused() && !self.has_expired()
    }

    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| Instant::now() >= expires)
            || self.expires_at.is_some_and(|expires| Timestamp::now() >= expires)
    }

    /// Plans the next run so that one which takes twice as long as the last still ends in time.
    fn plan_renewal(&mut self, last_run: Duration) {
        let now = Instant::now();
        self.renew_at = self.expires.map(|expires| {
            let left = expires.saturating_duration_since(now);
            let ahead = EARLIEST_RENEWAL.min(left / 2).max(last_run * 2);
            now + left.saturating_sub(ahead).max(RENEWAL_PAUSE)
        });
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
        Self { program: Arc::new(PluginProgram(config)), runs: Arc::default(), task: Mutex::default() }
    }

    /// The last credential, or a new one if that has expired or was refused. A failure is not remembered.
    pub async fn credential(&self) -> Result<Arc<Credential>, TransportError> {
        let joins_a_run = self.runs.read(|runs| runs.is_running);
        let credential = self.last_or_next_credential().await?;
        // A plugin may print the same credential until that expires, and this run may have begun before it did.
        if joins_a_run && !self.runs.read(|runs| runs.issued.as_ref().is_some_and(Issued::is_usable)) {
            return self.last_or_next_credential().await;
        }
        Ok(credential)
    }

    async fn last_or_next_credential(&self) -> Result<Arc<Credential>, TransportError> {
        let (usable, finished, must_start) = self.runs.update(|runs| {
            let usable = runs.issued.as_ref().filter(|issued| issued.is_usable());
            let is_due = usable.is_none_or(|issued| issued.renew_at.is_some_and(|at| at <= Instant::now()));
            let must_start = is_due && !runs.is_running;
            runs.is_running |= must_start;
            (usable.map(|issued| issued.credential.clone()), runs.finished, must_start)
        });
        if must_start {
            self.start();
        }
        if let Some(credential) = usable {
            return Ok(credential);
        }
        self.runs.wait_until(|runs| runs.finished > finished).await;
        self.runs.read(|runs| match (&runs.failure, &runs.issued) {
            (failure, Some(issued)) if failure.is_none() || !issued.has_expired() => Ok(issued.credential.clone()),
            (failure, _) => {
                // The arguments are left out: they may hold a secret.
                let (command, problem) = (self.program.0.command.display(), failure.as_deref().unwrap_or_default());
                Err(TransportError::new(Failure::Other, format!("exec plugin {command}: {problem}")))
            }
        })
    }

    fn start(&self) {
        let (program, started) = (self.program.clone(), Instant::now());
        let mut run = RunInProgress { runs: self.runs.clone(), started, outcome: Err("its run was cut short".into()) };
        let task = tokio::spawn(async move {
            run.outcome = program.run(io::stdin().is_terminal()).await.and_then(|output| program.parse(&output));
            drop(run);
        });
        *self.task.lock() = Some(AbortOnDropHandle::new(task));
    }
}

/// Dropping it records the outcome, even if the runtime that it was started on has ended first.
struct RunInProgress {
    runs: Arc<Signal<Runs>>,
    started: Instant,
    outcome: Result<Issued, String>,
}

impl Drop for RunInProgress {
    fn drop(&mut self) {
        self.runs.update(|runs| {
            runs.is_running = false;
            runs.finished += 1;
            runs.failure = None;
            match std::mem::replace(&mut self.outcome, Err(String::new())) {
                Ok(issued) => runs.issued = Some(issued),
                Err(problem) => {
                    // A 401 need not have been the credential's fault. If it was, the next one starts another run.
                    if let Some(issued) = runs.issued.as_ref().filter(|issued| !issued.has_expired()) {
                        tracing::warn!(problem, "the exec plugin failed; going on with its last credential");
                        issued.credential.give_another_chance();
                    }
                    runs.failure = Some(problem);
                }
            }
            if let Some(issued) = &mut runs.issued {
                issued.plan_renewal(self.started.elapsed());
            }
        });
    }
}

impl PluginProgram {
    async fn run(&self, has_terminal: bool) -> Result<Vec<u8>, String> {
        let ExecConfig { api_version, command, args, env, install_hint, interactive, cluster } = &self.0;
        if *interactive == Interactive::Always && !has_terminal {
            return Err("interactiveMode is Always, but standard input is not a terminal".to_owned());
        }
        let interactive = has_terminal && *interactive != Interactive::Never;
        let mut info =
            json!({"apiVersion": api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
        if let Some(cluster) = cluster {
            info["spec"]["cluster"] = cluster.clone();
        }

        // As in kubectl, the plugin is looked for in our `PATH`, and not in one that it is given.
        let sets_path = env.iter().any(|(name, _)| name == "PATH");
        let our_path = std::env::var_os("PATH").filter(|_| sets_path);
        let mut places = our_path.iter().flat_map(std::env::split_paths).map(|folder| folder.join(command));
        let child = Command::new(places.find(|place| place.is_file()).as_ref().unwrap_or(command))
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
        let patience = if interactive { Duration::MAX } else { TIME_LIMIT };
        timeout(patience, output_of(child)).await.map_err(|_| format!("did not finish within {TIME_LIMIT:?}"))?
    }

    /// No error quotes the output, which is a credential even when malformed.
    fn parse(&self, output: &[u8]) -> Result<Issued, String> {
        // client-go takes YAML too, and scripts rely on it.
        let reply: ExecCredential = serde_json::from_slice(output)
            .or_else(|_| serde_saphyr::from_reader(output))
            .map_err(|_| "its output is not an ExecCredential in JSON or YAML")?;
        let expected = &self.0.api_version;
        if reply.api_version.as_ref() != Some(expected) || reply.kind.is_some_and(|kind| kind != "ExecCredential") {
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

        let expires_at = match status.expiration_timestamp {
            // Go's zero time, and the usual way to write "never", which is beyond a `Timestamp`.
            Some(text) if text.starts_with("0001-01-01T") || text.starts_with("9999-") => None,
            Some(text) => Some(text.parse().map_err(|_| "status.expirationTimestamp is not an RFC 3339 time")?),
            None => None,
        };
        let (credential, expires) = (Credential::new(authorization, identity), expires_at.and_then(deadline));
        Ok(Issued { credential, expires, expires_at, renew_at: None })
    }
}

async fn output_of(mut child: Child) -> Result<Vec<u8>, String> {
    let cannot_read = |error| format!("cannot read its output: {error}");
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_OUTPUT + 1).read_to_end(&mut output).await.map_err(cannot_read)?;
    }
    if output.len() as u64 > MAX_OUTPUT {
        return Err("its output is longer than the limit of 1 MiB".into());
    }
    let status = child.wait().await.map_err(cannot_read)?;
    if status.success() { Ok(output) } else { Err(format!("failed with {status}")) }
}

/// A time of day on tokio's clock. `None` if it is too far ahead to express.
fn deadline(time: Timestamp) -> Option<Instant> {
    let remaining = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now().checked_add(remaining)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_credential_expires_while_the_machine_sleeps() {
        let expires = Some(Instant::now() + TIME_LIMIT);
        let is_usable = |at| {
            Issued { credential: Credential::new(None, None), expires, expires_at: Some(at), renew_at: None }
                .is_usable()
        };
        assert_eq!([Timestamp::MAX, Timestamp::UNIX_EPOCH].map(is_usable), [true, false]);
    }

    #[tokio::test]
    async fn plugin_is_interactive_only_if_its_mode_allows_and_there_is_a_terminal() {
        let told = async |interactive, has_terminal| {
            let plugin = PluginProgram(ExecConfig {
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
