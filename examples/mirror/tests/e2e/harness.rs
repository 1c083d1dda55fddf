//! The operator's process, and kubectl.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use kubeloop::testing::ControlPlane;
use serde_json::Value;

pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn mirror(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_mirror")).args(arguments).output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{printed}{said}");
    printed
}

pub fn try_kubectl(plane: &ControlPlane, arguments: &str, input: &str) -> Result<String, String> {
    let mut command = plane.kubectl();
    let mut child = command
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
pub fn kubectl(plane: &ControlPlane, arguments: &str) -> String {
    try_kubectl(plane, arguments, "").unwrap()
}

#[track_caller]
pub fn apply(plane: &ControlPlane, manifests: &str) {
    try_kubectl(plane, "apply --validate=strict -f -", manifests).unwrap();
}

/// One replica, which is killed when this is dropped.
pub struct Replica(Child, PathBuf);

impl Replica {
    /// Its log goes to the file `log`.
    pub fn start(log: PathBuf, kubeconfig: &Path, flags: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mirror"));
        command.arg("--kubeconfig").arg(kubeconfig).args(["--http-bind-address=127.0.0.1:0", "--logging-format=json"]);
        Self(command.args(flags).stderr(File::create(&log).unwrap()).spawn().unwrap(), log)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.1).unwrap()
    }

    /// Sends a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.0.id().to_string()]).status();
        assert!(kill.unwrap().success());
    }

    pub fn stop(mut self) {
        self.signal("TERM");
        assert!(self.0.wait().unwrap().success(), "{}", self.log());
    }

    pub fn get(&self, path: &str) -> String {
        let lines = Vec::from_iter(self.log().lines().filter_map(|line| line.parse::<Value>().ok()));
        let address = lines.iter().find_map(|line| line["address"].as_str()).unwrap();
        let mut connection = std::net::TcpStream::connect(address).unwrap();
        write!(connection, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        std::io::read_to_string(connection).unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
