//! What the tests of the binary share: a cluster, the process, and waiting for a condition.

use std::{
    fmt::Debug,
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use kubeloop::{
    DynamicObject, ObjectKey,
    client::{Api, Client, Config, HttpTransport, Patch, Request, Resource, Transport},
    k8s_openapi::api::core::v1::Node,
    testing::ControlPlane,
};
use serde_json::{Value, json};

/// Far more than anything takes, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `look` gives `Ok`. If it never does, fails with its last `Err`.
pub async fn eventually<T, E: Debug>(what: &str, mut look: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match look().await {
            Ok(found) => return found,
            Err(last) => assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}: {last:?}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A real control plane, and an administrator's client with no QPS limit.
pub struct Cluster {
    pub plane: ControlPlane,
    pub client: Client,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::on(ControlPlane::start().await.unwrap())
    }

    pub fn on(plane: ControlPlane) -> Self {
        Self { client: Client::new(&plane.config()).unwrap().with_qps(0.0, 0), plane }
    }

    /// Its standard output. It must succeed.
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let output = self.plane.kubectl().args(arguments).output().unwrap();
        assert!(output.status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Installs `testdata/crds/NAME.yaml`, and waits until `resources` are served.
    pub async fn install(&self, name: &str, resources: &[Resource]) {
        self.kubectl(&["create", "-f", &format!("testdata/crds/{name}.yaml")]);
        for resource in resources {
            let served = async || self.client.resources(resource.api_version()).await.unwrap().contains(resource);
            eventually("the resource to be served", async || served().await.then_some(()).ok_or(resource)).await;
        }
    }

    /// The verbs for `resource`. A bare name is in the namespace `default`.
    pub fn api(&self, resource: &Resource) -> Api<DynamicObject> {
        self.client.api_at(resource.clone()).namespace("default")
    }

    /// Creates an object, and gives it its status in a second step if the server ignored that.
    pub async fn create(&self, resource: &Resource, object: Value) {
        let created = self.api(resource).create(&object).await.unwrap();
        if object.get("status").is_some() && *resource != nodes() {
            let key = kubeloop::Object::key(&created);
            self.api(resource).patch_status(key, &Patch::merge(json!({"status": object["status"]}))).await.unwrap();
        }
    }

    /// Waits until the object has `expected` at the JSON pointer, and returns the object.
    pub async fn wait_for(
        &self,
        resource: &Resource,
        key: impl Into<ObjectKey>,
        pointer: &str,
        expected: Value,
    ) -> Value {
        let key = key.into();
        eventually(&format!("{key} to have {expected} at {pointer}"), async || {
            let object = json!(self.api(resource).get(&key).await.map_err(|error| json!(error.to_string()))?);
            if object.pointer(pointer).unwrap_or(&Value::Null) == &expected { Ok(object) } else { Err(object) }
        })
        .await
    }

    /// The binary as an administrator, not yet started.
    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_controller-manager"));
        command.arg("--kubeconfig").arg(self.plane.kubeconfig()).arg("--http-bind-address=127.0.0.1:0").args(flags);
        command
    }

    /// Starts the binary. A later flag overrides an earlier one, such as `--kubeconfig`.
    pub fn spawn(&self, flags: &[&str]) -> Process {
        Process::spawn(self.command(flags), self.plane.dir())
    }

    /// Records `story` as the fixture `name`. It must replay. Only `make fixtures` puts it into `testdata/`.
    pub async fn record(&self, name: &str, note: &str, mut command: Command, story: impl AsyncFnOnce(&mut Process)) {
        let path = self.plane.dir().join(format!("{name}.jsonl"));
        command.arg("--record").arg(&path);
        let mut process = Process::spawn(command, self.plane.dir());
        story(&mut process).await;
        if process.is_running() {
            process.at_rest().await;
            assert!(process.terminate().await.success(), "{}", process.log());
        }
        assert_replays(&path);
        keep_as_fixture(&path, name, note);
    }
}

/// Under `make fixtures`, puts a recording into `testdata/`, with `note` in its header.
pub fn keep_as_fixture(path: &Path, name: &str, note: &str) {
    if std::env::var_os("KUBELOOP_FIXTURES").is_some() {
        let recording = std::fs::read_to_string(path).unwrap();
        let noted =
            recording.replacen(r#""origin":"recorded""#, &format!(r#""origin":"recorded","note":{}"#, json!(note)), 1);
        std::fs::write(format!("testdata/{name}.jsonl"), noted).unwrap();
    }
}

/// 34 for Kubernetes 1.34.3.
pub fn minor_version(plane: &ControlPlane) -> u32 {
    let printed = Command::new(plane.binary("kube-apiserver")).arg("--version").output().unwrap().stdout;
    String::from_utf8(printed).unwrap().split('.').nth(1).unwrap().parse().unwrap()
}

pub fn nodes() -> Resource {
    Resource::of::<Node>()
}

#[track_caller]
pub fn assert_replays(recording: &Path) {
    let output = Command::new(env!("CARGO_BIN_EXE_controller-manager")).arg("replay").arg(recording).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Its standard error goes to a new file in `folder`.
    pub fn spawn(mut command: Command, folder: &Path) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let log = folder.join(format!("process-{}.log", COUNT.fetch_add(1, Ordering::Relaxed)));
        Self { child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    /// One whose standard error is not kept.
    pub fn adopt(child: Child) -> Self {
        Self { child, log: "/dev/null".into() }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(text, async || Some(self.log()).filter(|log| !log.contains(text)).map_or(Ok(()), Err)).await;
    }

    /// The status and body of one of its HTTP endpoints.
    pub async fn get(&self, path: &str) -> (u16, String) {
        self.wait_for_log("serving health and metrics").await;
        let port: String =
            self.log().split("serving health").nth(1).unwrap().split("127.0.0.1:").nth(1).unwrap().into();
        let port = port.split(|c: char| !c.is_ascii_digit()).next().unwrap();
        let transport = HttpTransport::new(&Config::new(format!("http://127.0.0.1:{port}"))).unwrap();
        let response = transport.send(Request::new(http::Method::GET, path)).await;
        let response = response.unwrap_or_else(|error| panic!("{error}: {}", self.log()));
        (response.status.as_u16(), String::from_utf8(response.bytes(usize::MAX).await.unwrap().into()).unwrap())
    }

    pub async fn ready(&self) {
        eventually("readiness", async || {
            Some(self.get("/readyz").await).filter(|(status, _)| *status != 200).map_or(Ok(()), Err)
        })
        .await;
    }

    /// The sum of the series whose line starts with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let (_, page) = self.get("/metrics").await;
        page.lines()
            .filter(|line| line.starts_with(prefix))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Waits until no key is queued or in a sync.
    pub async fn at_rest(&self) {
        let busy =
            async || self.metric("workqueue_depth").await + self.metric("workqueue_unfinished_work_seconds").await;
        eventually("rest", async || Some(busy().await).filter(|&busy| busy > 0.0).map_or(Ok(()), Err)).await;
    }

    /// Its resident memory, without the program's own code.
    #[cfg(target_os = "linux")]
    pub fn heap_kilobytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Sends a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.child.id().to_string()]).status();
        assert!(kill.unwrap().success());
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process to end", async || self.child.try_wait().unwrap().ok_or_else(|| self.log())).await
    }

    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.exit().await
    }
}

/// `kill -9`.
impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
