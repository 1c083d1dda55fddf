//! Google's default credentials, from a file that names a token endpoint of the test's own.

use std::process::Command;

use futures_util::future::BoxFuture;
use http::StatusCode;
use kubeloop::client::{Request, Response, Transport, TransportError};
use serde_json::{Value, json};

use crate::{
    compute::{Compute, Front},
    harness::*,
    kubeconfig::proxy::listen,
    node_ipam::ALONE,
};

const TOKEN: &str = "a-token-for-the-fake";
const INSTANCE: &str = "gce://project/zone/a";

/// Answers as the last part of its path says.
struct TokenEndpoint;

impl Transport for TokenEndpoint {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let body = String::from_utf8_lossy(&request.body);
        let has_a_grant = body.contains("&refresh_token=a-secret") || body.contains("jwt-bearer&assertion=ey");
        let (status, answer) = match request.path.rsplit('/').next() {
            Some("silent") => return Box::pin(std::future::pending()),
            Some("willing") if has_a_grant => (StatusCode::OK, json!({"access_token": TOKEN, "expires_in": 3600})),
            _ => (StatusCode::BAD_REQUEST, json!({"error": "invalid_grant"})),
        };
        Box::pin(std::future::ready(Ok(Response::whole(status, answer.to_string()))))
    }
}

fn service_account() -> Value {
    let key = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().unwrap().stdout;
    json!({"type": "service_account", "client_email": "a@example.com", "private_key": String::from_utf8(key).unwrap()})
}

/// Runs a cloud mode until its log says `expected`. A proxy answers in the place of the token endpoint.
async fn run(cluster: &Cluster, mut credentials: Value, endpoint: &str, expected: &str) {
    let compute = Compute::new("10.0.0.0/8");
    compute.add_instance(INSTANCE, &["10.1.1.0/24"]);
    let (cloud, proxy) = (compute.serve(TOKEN).await, Front::serve(TokenEndpoint).await);
    let (_dead, dead) = listen(async |_| Ok(())).await;
    // 0.0.0.0 leads to this machine, yet does not count as loopback, for which no proxy is used.
    credentials["token_uri"] = format!("http://0.0.0.0:{dead}/{endpoint}").into();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, credentials.to_string()).unwrap();

    let mut command = cluster.command(&ALONE);
    command.args(["--cluster-cidr=10.1.0.0/16", "--cidr-allocator-type=IPAMFromCloud"]);
    command.arg(format!("--gce-endpoint={}/compute/v1/", cloud.url));
    command.env("GOOGLE_APPLICATION_CREDENTIALS", file.path()).env("HTTP_PROXY", &proxy.url);
    command.env_remove("NO_PROXY").env_remove("no_proxy");
    let process = Process::spawn(command, cluster.plane.dir());
    process.wait_for_log(expected).await;
    let log = process.log();
    assert!(![TOKEN, "a-secret", "PRIVATE KEY"].iter().any(|secret| log.contains(secret)), "{log}");
}

#[tokio::test]
async fn tokens_come_through_the_proxy_within_a_time_limit_or_the_cause_is_told() {
    let cluster = Cluster::start().await;
    let node = json!({"metadata": {"name": "a"}, "spec": {"providerID": INSTANCE, "podCIDR": "10.1.2.0/24"}});
    cluster.create(&nodes(), node).await;
    // Only with a token can it learn that the instance has another range.
    let (login, saw_the_instance) = (json!({"refresh_token": "a-secret"}), "10.1.1.0/24");
    let federated = json!({"type": "external_account_authorized_user", "refresh_token": "a-secret"});
    let mut old_key = service_account();
    old_key["private_key"] = old_key["private_key"].as_str().unwrap().replace("PRIVATE", "RSA PRIVATE").into();
    tokio::join!(
        run(&cluster, old_key, "willing", "not an RSA key in PKCS#8"),
        run(&cluster, login.clone(), "willing", saw_the_instance),
        run(&cluster, service_account(), "willing", saw_the_instance),
        run(&cluster, login, "refusing", "invalid_grant"),
        run(&cluster, federated, "willing", "external_account_authorized_user are not supported"),
        run(&cluster, service_account(), "silent", "no answer in 30s"),
    );
}
