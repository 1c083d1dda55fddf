//! The control plane that the other tests stand on.

use std::net::TcpStream;

use http::{Method, StatusCode};
use kubeloop::{
    client::{Config, Failure, HttpTransport, Request, Transport, TransportError},
    testing::ControlPlane,
};
use serde_json::{Value, json};

async fn get(config: &Config, path: &str) -> Result<(StatusCode, Value), TransportError> {
    let response = HttpTransport::new(config).unwrap().send(Request::new(Method::GET, path)).await?;
    let status = response.status;
    Ok((status, serde_json::from_slice(&response.bytes(1 << 20).await?).unwrap()))
}

#[tokio::test]
async fn serves_restarts_compacts_and_ends_with_its_handle() {
    let mut plane = ControlPlane::builder().api_server_flag("--watch-cache=false").start().await.unwrap();
    let admin = plane.config();
    let (status, version) = get(&admin, "/version").await.unwrap();
    assert_eq!((status, version["major"].as_str()), (StatusCode::OK, Some("1")));

    let (_, before) = get(&admin, "/api/v1/serviceaccounts").await.unwrap();
    let before = before["metadata"]["resourceVersion"].as_str().unwrap();
    let old_list = format!("/api/v1/serviceaccounts?resourceVersionMatch=Exact&resourceVersion={before}");
    assert!(plane.kubectl().args(["create", "serviceaccount", "robot"]).output().unwrap().status.success());
    let robot = Config::from_kubeconfig(plane.kubeconfig_for_service_account("default", "robot").unwrap()).unwrap();
    assert_eq!(get(&robot, "/api/v1/nodes").await.unwrap().0, StatusCode::FORBIDDEN);

    plane.stop_api_server();
    assert_eq!(get(&admin, "/version").await.unwrap_err().failure(), Failure::Refused);
    let error = plane.start_api_server(&["--no-such-flag"]).await.unwrap_err();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
    plane.start_api_server(&[]).await.unwrap();
    assert_eq!(get(&admin, "/api/v1/namespaces/default/serviceaccounts/robot").await.unwrap().0, StatusCode::OK);

    assert_eq!(get(&admin, &old_list).await.unwrap().0, StatusCode::OK);
    plane.compact().await.unwrap();
    plane.compact().await.unwrap();
    assert_eq!(get(&admin, &old_list).await.unwrap().0, StatusCode::GONE);

    let proxied = Config::from_kubeconfig(plane.kubeconfig_for_port(1234).unwrap()).unwrap();
    assert_eq!(proxied.host(), "127.0.0.1:1234");

    let (port, dir) = (plane.port(), plane.dir().to_owned());
    drop(plane);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    assert!(!dir.exists());
}

#[tokio::test]
async fn the_planes_kubectl_ignores_the_preferences_in_the_home_folder() {
    let (plane, home) = (ControlPlane::start().await.unwrap(), tempfile::tempdir().unwrap());
    let preferences = json!({
        "apiVersion": "kubectl.config.k8s.io/v1beta1",
        "kind": "Preference",
        "defaults": [{"command": "get", "options": [{"name": "output", "default": "name"}]}],
    });
    std::fs::create_dir(home.path().join(".kube")).unwrap();
    std::fs::write(home.path().join(".kube/kuberc"), preferences.to_string()).unwrap();
    let output = plane.kubectl().env("HOME", home.path()).args(["get", "namespaces"]).output().unwrap();
    assert!(output.stdout.starts_with(b"NAME"), "{output:?}");
}
