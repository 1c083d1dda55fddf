//! A real etcd and kube-apiserver on loopback, for the length of a test. Mirrors controller-runtime's `envtest`.

mod assets;
mod call;
mod certificates;
mod port;
mod process;

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::{call::call, port::Port, process::ServerProcess};
use crate::{
    client::{Config, HttpTransport, Request},
    server::{items, meta},
};

/// A server may lose its port to another program, or give up on a start-up step when the machine is overloaded.
const ATTEMPTS: usize = 3;

/// A running API server with RBAC, and its etcd. Dropping it kills both and deletes their files.
///
/// Nothing else runs: no controllers, no scheduler, no kubelet. The programs come from the folder that
/// `KUBEBUILDER_ASSETS` names, or else are fetched into the user's cache on first use. Do not pause tokio's clock
/// in a test that uses it.
///
/// ```no_run
/// # async fn test() -> std::io::Result<()> {
/// let plane = kubeloop::testing::ControlPlane::start().await?;
/// assert!(plane.kubectl().args(["create", "namespace", "demo"]).status()?.success());
/// # Ok(()) }
/// ```
#[must_use = "dropping it stops the servers"]
pub struct ControlPlane {
    // Fields drop in this order: the processes end before their ports are released and their folder is deleted.
    api_server: Option<ServerProcess>,
    _etcd: ServerProcess,
    api_port: Port,
    etcd_port: Port,
    _peer_port: Port,
    api_server_flags: Vec<String>,
    admin_token: String,
    config: Config,
    assets: PathBuf,
    dir: TempDir,
}

/// Settings for a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
pub struct ControlPlaneBuilder {
    api_server_flags: Vec<String>,
    etcd_flags: Vec<String>,
}

impl ControlPlaneBuilder {
    /// Adds a flag, such as `--watch-cache=false`, after kube-apiserver's usual ones.
    /// The servers run in [`ControlPlane::dir`], so give a file by its absolute path.
    ///
    /// A flag that takes a list adds to the usual value. So RBAC is always on, as in `--authorization-mode=Node`, and the
    /// admission plugin `ServiceAccount` is always off. Leave `--token-auth-file` and `--secure-port` alone: they are
    /// how the control plane reaches its server.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Adds a flag after etcd's usual ones.
    pub fn etcd_flag(mut self, flag: impl Into<String>) -> Self {
        self.etcd_flags.push(flag.into());
        self
    }

    /// Starts both servers and waits until they are ready. Dropping the future kills them.
    pub async fn start(self) -> io::Result<ControlPlane> {
        let assets = assets::find().await?;
        retry_early_exit(|| self.start_once(&assets)).await
    }

    async fn start_once(&self, assets: &Path) -> io::Result<ControlPlane> {
        let dir = private_dir()?;
        let admin_token = certificates::write_all(dir.path())?;
        let (api_port, etcd_port, peer_port) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let kubeconfig = write_kubeconfig(dir.path(), "kubeconfig", api_port.number(), &admin_token)?;

        let (client_url, peer_url) = (etcd_port.http_url(), peer_port.http_url());
        let mut command = Command::new(assets.join("etcd"));
        command
            .args(["--data-dir=etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000"])
            .args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .arg(format!("--initial-cluster=default={peer_url}"))
            .args(&self.etcd_flags);
        let mut etcd = ServerProcess::spawn("etcd", command, dir.path())?;
        etcd.wait_until_serving(&connect(&Config::new(client_url))?, "/health").await?;

        let mut plane = ControlPlane {
            api_server: None,
            _etcd: etcd,
            api_port,
            etcd_port,
            _peer_port: peer_port,
            api_server_flags: self.api_server_flags.clone(),
            admin_token,
            config: Config::from_kubeconfig(kubeconfig).map_err(io::Error::other)?,
            assets: assets.to_owned(),
            dir,
        };
        plane.api_server = Some(plane.launch_api_server(&[]).await?);
        Ok(plane)
    }
}

impl ControlPlane {
    /// Starts one with the usual flags and waits until it is ready. Dropping the future kills it.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// For one with more flags.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// The administrator's configuration.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("kubeconfig")
    }

    /// Writes an administrator's kubeconfig for another loopback port, where a test runs a TCP proxy to the server.
    pub fn kubeconfig_for_port(&self, port: u16) -> io::Result<PathBuf> {
        write_kubeconfig(self.dir(), &format!("kubeconfig-{port}"), port, &self.admin_token)
    }

    /// Writes a kubeconfig with a day's token for a ServiceAccount, which must exist. Blocks while kubectl runs.
    pub fn kubeconfig_for_service_account(&self, namespace: &str, name: &str) -> io::Result<PathBuf> {
        let output =
            self.kubectl().args(["create", "token", name, "--namespace", namespace, "--duration=24h"]).output()?;
        if !output.status.success() {
            let reason = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("no token for ServiceAccount {namespace}/{name}: {}", reason.trim())));
        }
        let token = String::from_utf8_lossy(&output.stdout);
        write_kubeconfig(self.dir(), &format!("kubeconfig_{namespace}_{name}"), self.port(), token.trim())
    }

    /// The scratch folder. It holds `etcd.log` and `kube-apiserver.log`, the authority for server and client
    /// certificates (`ca.crt`, `ca.key`) and the key that signs ServiceAccount tokens (`sa.key`).
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The API server's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.api_port.number()
    }

    /// The path of a program that came with the API server, such as `kube-controller-manager`.
    pub fn binary(&self, name: &str) -> PathBuf {
        self.assets.join(name)
    }

    /// kubectl, set up to act as the administrator, and without the user's own `kuberc`.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(self.binary("kubectl"));
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.dir().join("kubectl-cache"));
        command.env("KUBERC", "off");
        command
    }

    /// Waits until every CustomResourceDefinition is established, for a minute at most. Blocks meanwhile.
    ///
    /// `kubectl wait` would fail at once if it came before the server has given a new one its first condition.
    pub fn wait_for_definitions(&self) -> io::Result<()> {
        let is_established = |definition: &&Value| {
            let conditions = items(&definition["status"]["conditions"]);
            conditions.iter().any(|condition| condition["type"] == "Established" && condition["status"] == "True")
        };
        let began = Instant::now();
        loop {
            let output = self.kubectl().args(["get", "customresourcedefinitions", "--output=json"]).output()?;
            if !output.status.success() {
                let reason = String::from_utf8_lossy(&output.stderr);
                return Err(io::Error::other(format!("cannot list the definitions: {}", reason.trim())));
            }
            let list: Value = serde_json::from_slice(&output.stdout)?;
            let Some(pending) = items(&list["items"]).iter().find(|it| !is_established(it)) else { return Ok(()) };
            if began.elapsed() > Duration::from_secs(60) {
                let (name, conditions) = (meta(pending, "name"), &pending["status"]["conditions"]);
                return Err(io::Error::other(format!("{name} is not established; its conditions are {conditions}")));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Kills the API server without warning, as a crash would. etcd keeps the data.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server again on the same port, killing it first if it runs, and waits until it is ready.
    /// `more_flags` follow the builder's, for this run only. Dropping the future leaves the server stopped.
    pub async fn start_api_server(&mut self, more_flags: &[&str]) -> io::Result<()> {
        self.stop_api_server();
        self.api_server = Some(retry_early_exit(|| self.launch_api_server(more_flags)).await?);
        Ok(())
    }

    /// Discards etcd's history up to its current revision, which is what makes a resourceVersion too old.
    ///
    /// The API server's watch cache has a history of its own. For a 410, restart the server too, or run it with
    /// `--watch-cache=false`.
    pub async fn compact(&self) -> io::Result<()> {
        let etcd = connect(&Config::new(self.etcd_port.http_url()))?;
        let post = async |path: &str, body: Value| {
            let mut request = Request::new(Method::POST, path);
            request.body = body.to_string().into();
            call(&etcd, request).await
        };
        // Any read reports the revision. The key is a zero byte in base64.
        let read: Value = serde_json::from_str(&post("/v3/kv/range", json!({"key": "AA=="})).await?)?;
        match post("/v3/kv/compaction", json!({"revision": read["header"]["revision"], "physical": true})).await {
            // Nothing has been written since the last compaction.
            Err(error) if error.to_string().contains("has been compacted") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn launch_api_server(&self, more_flags: &[&str]) -> io::Result<ServerProcess> {
        let mut command = Command::new(self.binary("kube-apiserver"));
        command
            .arg(format!("--etcd-servers={}", self.etcd_port.http_url()))
            .arg(format!("--secure-port={}", self.port()))
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
            .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt"])
            .args(["--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--allow-privileged"])
            .args(["--service-account-key-file=sa.pub", "--service-account-signing-key-file=sa.key"])
            .arg("--service-cluster-ip-range=10.96.0.0/16")
            // No controller creates the `default` ServiceAccount, without which this plugin admits no Pod.
            .arg("--disable-admission-plugins=ServiceAccount")
            .args(&self.api_server_flags)
            .args(more_flags)
            // This flag may be repeated, and the first one issues the tokens.
            .arg("--service-account-issuer=https://kubernetes.default.svc");
        let mut process = ServerProcess::spawn("kube-apiserver", command, self.dir())?;
        let transport = connect(&self.config)?;
        // The server creates its namespaces in the background, and may report ready before it has.
        for path in ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"] {
            process.wait_until_serving(&transport, path).await?;
        }
        Ok(process)
    }
}

impl std::fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ControlPlane").field("port", &self.port()).field("dir", &self.dir()).finish_non_exhaustive()
    }
}

async fn retry_early_exit<T, F>(start: impl Fn() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    for _ in 1..ATTEMPTS {
        match start().await {
            Err(error) if error.kind() == process::EXITED => tracing::warn!(%error, "starting the server again"),
            outcome => return outcome,
        }
    }
    start().await
}

fn private_dir() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("kubeloop-control-plane-").tempdir()
}

fn write_kubeconfig(dir: &Path, name: &str, port: u16, token: &str) -> io::Result<PathBuf> {
    let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": dir.join("ca.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "default"}}],
    });
    let path = dir.join(name);
    fs::write(&path, format!("{kubeconfig:#}\n"))?;
    Ok(path)
}

fn connect(config: &Config) -> io::Result<HttpTransport> {
    HttpTransport::new(config).map_err(io::Error::other)
}
