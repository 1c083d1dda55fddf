//! Runs kubectl and our client on one kubeconfig, and notes where they differ.

use std::{
    fs,
    path::Path,
    process::{Output, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kubeloop::testing::{ControlPlane, ControlPlaneBuilder};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use self::Verdict::{Refused, Same, Unsupported, User};
use super::{AS_CHILD, THIS_TEST};

#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    /// Both are taken for this user, with the same groups and extras.
    User(&'static str),
    /// Both are taken for one user, or both fail.
    Same,
    /// Both fail, and our message holds this text.
    Refused(&'static str),
    /// Only we fail, and our message holds this text.
    Unsupported(&'static str),
}

pub struct Judge {
    pub plane: ControlPlane,
    pub token: String,
    /// Holds `crt`, which the server presents for the name `own.test`.
    pub self_signed: tempfile::TempDir,
    pub disagreements: Vec<String>,
    pub accepted_by_both: usize,
}

impl Judge {
    pub async fn start(mut api_server_flags: Vec<String>) -> Self {
        let self_signed = tempfile::tempdir().unwrap();
        let arguments =
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=own -addext subjectAltName=DNS:own.test -keyout key -out crt";
        run(Command::new("openssl").args(arguments.split(' ')).current_dir(&self_signed)).await;
        api_server_flags.push(format!("--tls-sni-cert-key={0}/crt,{0}/key:own.test", self_signed.path().display()));
        let builder = api_server_flags.iter().fold(ControlPlane::builder(), ControlPlaneBuilder::api_server_flag);
        let plane = builder.start().await.unwrap();
        let kubeconfig: Value = serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
        let token = kubeconfig["users"][0]["user"]["token"].as_str().unwrap().to_owned();
        Self { plane, token, self_signed, disagreements: Vec::new(), accepted_by_both: 0 }
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.plane.dir().join(name)).unwrap()
    }

    pub fn base64(&self, name: &str) -> String {
        BASE64_STANDARD.encode(self.read(name))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.plane.dir().join(name), content).unwrap();
    }

    /// Judges the administrator's kubeconfig with these fields of its cluster and user replaced.
    pub async fn form(&mut self, name: &str, cluster: &Value, user: &Value, env: &[(&str, &str)], verdict: Verdict) {
        let mut kubeconfig: Value = serde_json::from_str(&self.read("kubeconfig")).unwrap();
        for (pointer, fields) in [("/clusters/0/cluster", cluster), ("/users/0/user", user)] {
            let entry = kubeconfig.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
            entry.extend(fields.as_object().unwrap().clone());
        }
        self.write("form", kubeconfig.to_string());
        self.compare(name, &["form"], env, verdict).await;
    }

    pub async fn compare(&mut self, name: &str, files: &[&str], env: &[(&str, &str)], verdict: Verdict) {
        let list = std::env::join_paths(files.iter().map(|file| self.plane.dir().join(file))).unwrap();
        let ask = async |command: &mut Command| {
            command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.plane.dir());
            command.env("KUBECONFIG", &list).env(AS_CHILD, "1").envs(env.iter().copied());
            // Given no server, kubectl would try localhost:8080, which is not ours.
            command.env("KUBERNETES_MASTER", self.plane.config().server());
            user_info(&command.stdin(Stdio::null()).kill_on_drop(true).output().await.unwrap())
        };
        let theirs = ask(Command::new(self.plane.binary("kubectl")).args(["auth", "whoami", "--output=json"])).await;
        let ours =
            ask(Command::new(std::env::current_exe().unwrap()).args([THIS_TEST, "--exact", "--nocapture"])).await;
        let agreed = match (verdict, &theirs, &ours) {
            (User(expected), Ok(theirs), Ok(ours)) => theirs == ours && ours["username"] == expected,
            (Same, Ok(theirs), Ok(ours)) => theirs == ours,
            (Same, Err(_), Err(_)) => true,
            (Refused(text), Err(_), Err(ours)) | (Unsupported(text), Ok(_), Err(ours)) => {
                ours.contains(text) && !ours.contains(&self.token)
            }
            _ => false,
        };
        self.accepted_by_both += usize::from(theirs.is_ok() && ours.is_ok());
        if !agreed {
            self.disagreements.push(format!("{name}: expected {verdict:?}\n  kubectl: {theirs:?}\n  we: {ours:?}"));
        }
    }

    /// Runs `kubectl proxy`, which serves the API under a path prefix, and returns its URL.
    pub async fn gateway(&self, prefix: &str) -> (Child, String) {
        let mut command = Command::from(self.plane.kubectl());
        command.args(["proxy", "--port=0", "--api-prefix", prefix]).stdout(Stdio::piped()).kill_on_drop(true);
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).await.unwrap();
        (child, format!("http://{}{prefix}", line.split_whitespace().last().unwrap()))
    }
}

/// Who the server took a client for, or what the client complained of.
fn user_info(output: &Output) -> Result<Value, String> {
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let printed = String::from_utf8_lossy(&output.stdout);
    let review = printed.lines().find_map(|line| line.strip_prefix("review: ")).unwrap_or(&printed);
    Ok(serde_json::from_str::<Value>(review).unwrap()["status"]["userInfo"].take())
}

pub async fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().await.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
