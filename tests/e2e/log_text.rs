//! What a server says stays text in the log.

use futures_util::future::BoxFuture;
use http::StatusCode;
use kubeloop::client::{Request, Response, Transport, TransportError};
use serde_json::json;

use crate::{compute::Front, harness::*};

/// The API server escapes the values that it quotes. An admission webhook or a proxy need not.
struct Careless;

impl Transport for Careless {
    fn send(&self, _: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let status = json!({"kind": "Status", "status": "Failure", "code": 403, "message": "\u{9b}31m\u{1b}[1m\rend"});
        Box::pin(std::future::ready(Ok(Response::whole(StatusCode::FORBIDDEN, status.to_string()))))
    }
}

#[tokio::test]
async fn control_characters_in_a_refusal_reach_no_log() {
    let (server, folder) = (Front::serve(Careless).await, tempfile::tempdir().unwrap());
    let kubeconfig = json!({
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server.url}}],
    });
    std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    for format in ["--logging-format=text", "--logging-format=json"] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_controller-manager"));
        command.current_dir(&folder).args(["--kubeconfig=kubeconfig", "--http-bind-address=127.0.0.1:0", format]);
        let process = Process::spawn(command, folder.path());
        process.wait_for_log("31m").await;
        assert!(process.log().chars().all(|c| c == '\n' || !c.is_control()), "{:?}", process.log());
    }
}
