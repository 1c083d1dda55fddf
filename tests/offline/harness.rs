//! What the scenarios of all controllers share. They run on a `MemoryServer` and a paused clock.

use std::{process::Output, time::Duration};

use kubeloop::{
    ObjectKey, TaskFailure,
    client::Resource,
    controllers::{Controller, SyncError},
    k8s_openapi::api::core::v1::{Event, Node},
    manager::Manager,
    testing::{LoggedRequest, MemoryServer},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// The pauses of the default limiter before each of 15 retries, in milliseconds.
pub const DEFAULT_DELAYS: [u128; 15] = [5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5120, 10240, 20480, 40960, 81920];

/// A controller whose syncs do nothing.
pub struct Idle;

impl Controller for Idle {
    type Key = ObjectKey;

    async fn sync(&self, _: &ObjectKey) -> Result<(), SyncError> {
        Ok(())
    }
}

/// A manager at work. Dropping it is a crash.
pub struct Running {
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<(), TaskFailure>>,
}

impl Running {
    /// Starts it, and lets it do everything that takes no time.
    pub async fn start(manager: Manager) -> Self {
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(manager.run(stop.clone().cancelled_owned())));
        settle().await;
        Self { stop, task }
    }

    pub async fn stop(self) -> Result<(), TaskFailure> {
        self.stop.cancel();
        self.task.await.unwrap()
    }

    /// Why it stopped by itself, which it must have done by now.
    pub async fn failure(self) -> TaskFailure {
        assert!(self.has_ended(), "the manager is still running");
        self.task.await.unwrap().unwrap_err()
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }
}

/// Lets every task run until it waits. The paused clock moves by a millisecond.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Lets this many seconds pass on the paused clock.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub fn nodes() -> Resource {
    Resource::of::<Node>()
}

/// The writes since the last call, other than those of Events.
pub fn writes(server: &MemoryServer) -> Vec<LoggedRequest> {
    server.take_writes().into_iter().filter(|write| !write.path.contains("/events")).collect()
}

/// The type and reason of each Event on the server, as `Warning Reason`.
pub fn events(server: &MemoryServer) -> Vec<String> {
    let all = server.list(&Resource::of::<Event>());
    all.iter()
        .map(|event| format!("{} {}", event["type"].as_str().unwrap(), event["reason"].as_str().unwrap()))
        .collect()
}

/// The milliseconds between consecutive requests.
pub fn gaps(requests: &[LoggedRequest]) -> Vec<u128> {
    requests.windows(2).map(|pair| pair[1].at.saturating_sub(pair[0].at).as_millis()).collect()
}

/// Runs the binary to its end, with no kubeconfig in reach.
pub fn controller_manager(arguments: &[&str]) -> Output {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_controller-manager"));
    command.args(arguments).env_clear().env("KUBECONFIG", "/nonexistent").output().unwrap()
}

/// Replays `testdata/NAME.jsonl` through the binary, which must find at least one write, and all of them the same.
#[track_caller]
pub fn assert_fixture_replays(name: &str) {
    let output = controller_manager(&["replay", &format!("testdata/{name}.jsonl")]);
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !said.starts_with("0 writes"), "{said}");
}

/// The binary must refuse these flags with status 2, in words that include `expected`.
#[track_caller]
pub fn assert_refused(arguments: &[&str], expected: &str) {
    let output = controller_manager(arguments);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && said.contains(expected), "{arguments:?}: {}: {said}", output.status);
}
