//! Exec plugins, played by `sh`.

#![cfg(unix)]

use futures_util::{StreamExt, future::join_all};
use jiff::{SignedDuration, Timestamp};

use super::{super::credentials::Credentials, *};
use crate::client::Failure;

const VERSION: &str = "client.authentication.k8s.io/v1";

/// A user whose plugin notes each run in the file `runs` and prints the file `output`.
fn user(home: &Home) -> Value {
    let script = r#"cd "$DIR" && echo "$KUBERNETES_EXEC_INFO" >>runs && cat output 2>/dev/null"#;
    json!({"exec": {
        "apiVersion": VERSION, "interactiveMode": "Never", "command": "sh", "args": ["-c", script],
        "env": [{"name": "DIR", "value": home.dir.path()}],
    }})
}

fn output(status: &Value) -> String {
    json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}).to_string()
}

fn runs(home: &Home) -> Vec<Value> {
    let runs = fs::read_to_string(home.path("runs")).unwrap_or_default();
    runs.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn failure(home: &Home, user: &Value) -> String {
    let error = Credentials::new(&home.config("https://a", user)).unwrap().current().await.err().unwrap();
    assert_eq!(error.failure(), Failure::Other);
    error.to_string()
}

#[tokio::test]
async fn plugin_runs_on_first_use_and_once_for_all_requests_and_clones() {
    let home = Home::new();
    let server = home.server().await;
    home.write("output", &output(&json!({"token": "t"})));
    let transport = home.transport(&server.url, &user(&home));
    assert!(runs(&home).is_empty());
    assert!(join_all((0..4).map(|_| get(&transport, "/"))).await.iter().all(Result::is_ok));
    skip(86_400).await;
    get(&transport.clone(), "/").await.unwrap();
    assert_eq!(server.last().header("authorization"), ["Bearer t"]);
    assert_eq!(runs(&home), [json!({"apiVersion": VERSION, "kind": "ExecCredential", "spec": {"interactive": false}})]);
}

#[tokio::test]
async fn plugin_runs_again_in_the_background_shortly_before_its_credential_expires() {
    let home = Home::new();
    let issue = |token: &str| {
        let expiry = Timestamp::now() + SignedDuration::from_secs(3600);
        home.write("output", &output(&json!({"token": token, "expirationTimestamp": expiry.to_string()})));
    };
    issue("first");
    let credentials = Credentials::new(&home.config("https://a", &user(&home))).unwrap();
    let first = credentials.current().await.unwrap();
    issue("second");
    skip(3200).await;
    assert!(Arc::ptr_eq(&first, &credentials.current().await.unwrap()));
    assert_eq!(runs(&home).len(), 1);

    skip(200).await;
    assert!(Arc::ptr_eq(&first, &credentials.current().await.unwrap()), "no request waits for the run");
    let renewed = async {
        while Arc::ptr_eq(&first, &credentials.current().await.unwrap()) {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), renewed).await.unwrap();
    assert_eq!(runs(&home).len(), 2);
}

#[tokio::test]
async fn a_request_does_not_take_an_expired_credential_from_a_run_that_began_before_it() {
    let home = Home::new();
    let expired = output(&json!({"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"}));
    home.write("output", &expired);
    let credentials = Credentials::new(&home.config("https://a", &user(&home))).unwrap();
    let (first, second) = tokio::join!(biased; credentials.current(), credentials.current());
    assert!(!Arc::ptr_eq(&first.unwrap(), &second.unwrap()));
    assert_eq!(runs(&home).len(), 2);
}

#[tokio::test]
async fn a_run_outlives_the_request_that_started_it() {
    let home = Home::new();
    home.make_a_pipe("output");
    let credentials = Credentials::new(&home.config("https://a", &user(&home))).unwrap();
    let has_started = async {
        while runs(&home).is_empty() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = credentials.current() => panic!("the plugin has nothing to print yet"),
        () = has_started => {}
    }
    skip(100).await;
    let (pipe, text) = (home.path("output"), output(&json!({"token": "t"})));
    std::thread::spawn(move || fs::write(pipe, text));
    credentials.current().await.unwrap();
    assert_eq!(runs(&home).len(), 1);
}

#[tokio::test]
async fn a_401_reaches_the_caller_and_the_next_request_has_a_new_credential() {
    let home = Home::new();
    let server = home.server().await;
    home.write("output", &output(&json!({"token": "old"})));
    let transport = home.transport(&server.url, &user(&home));
    assert_eq!(get(&transport, "/401").await.unwrap().status, 401);
    assert_eq!(server.seen.lock().len(), 1);
    home.write("output", &output(&json!({"token": "new"})));
    get(&transport, "/").await.unwrap();
    assert_eq!(server.last().header("authorization"), ["Bearer new"]);
}

#[tokio::test]
async fn late_401_does_not_discard_the_newer_credential() {
    let home = Home::new();
    home.write("output", &output(&json!({"token": "t"})));
    let credentials = Credentials::new(&home.config("https://a", &user(&home))).unwrap();
    let first = credentials.current().await.unwrap();
    for _ in 0..2 {
        first.mark_refused();
        credentials.current().await.unwrap();
    }
    assert_eq!(runs(&home).len(), 2);
}

#[tokio::test]
async fn new_certificate_from_a_plugin_ends_watches() {
    let home = Home::new();
    let (server, old, new) = (home.server().await, home.authority.issue("old"), home.authority.issue("new"));
    let issue = |pair: &Pair| {
        home.write("output", &output(&json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key})));
    };
    issue(&old);
    let transport = home.transport(&server.url, &user(&home));
    let mut watch = get(&transport, WATCH).await.unwrap().body;
    get(&transport, "/401").await.unwrap();
    assert_eq!(server.last().client_certificate, Some(old.der()));
    issue(&new);
    get(&transport, "/").await.unwrap();
    assert_eq!(server.last().client_certificate, Some(new.der()));
    assert_eq!(watch.next().await.unwrap().unwrap_err().failure(), Failure::Lost);
}

#[tokio::test]
async fn failed_run_fails_the_request_and_is_not_remembered() {
    let home = Home::new();
    let server = home.server().await;
    let transport = home.transport(&server.url, &user(&home));
    assert_eq!(get(&transport, "/").await.unwrap_err().to_string(), "exec plugin sh: failed with exit status: 1");
    home.write("output", &output(&json!({"token": "t"})));
    get(&transport, "/").await.unwrap();
    assert_eq!(server.seen.lock().len(), 1);
}

#[tokio::test]
async fn missing_plugin_shows_its_install_hint() {
    let home = Home::new();
    let mut user = user(&home);
    user["exec"]["command"] = "./absent".into();
    user["exec"]["installHint"] = "Ask the platform team.".into();
    assert!(failure(&home, &user).await.ends_with("absent: not found. Ask the platform team."));
}

#[tokio::test]
async fn malformed_output_is_explained_and_not_quoted() {
    let home = Home::new();
    for (printed, expected) in [
        ("hunter2".to_owned(), "is not an ExecCredential"),
        (output(&json!("hunter2")), "is not an ExecCredential"),
        (output(&json!({"token": "hunter2"})).replace("/v1", "/v1beta1"), "the kubeconfig's apiVersion"),
        (output(&Value::Null), "has no status"),
        (output(&json!({"token": ""})), "neither a token nor"),
        (output(&json!({"token": "t", "clientKeyData": "hunter2"})), "only one of"),
        (output(&json!({"clientCertificateData": "a", "clientKeyData": "hunter2"})), "holds no PEM private key"),
        (output(&json!({"token": "t", "expirationTimestamp": "hunter2"})), "not an RFC 3339 time"),
    ] {
        home.write("output", &printed);
        let message = failure(&home, &user(&home)).await;
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn the_first_and_the_last_of_times_mean_that_a_credential_does_not_expire() {
    for time in ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"] {
        let home = Home::new();
        home.write("output", &output(&json!({"token": "t", "expirationTimestamp": time})));
        let credentials = Credentials::new(&home.config("https://a", &user(&home))).unwrap();
        credentials.current().await.unwrap();
        skip(86_400).await;
        credentials.current().await.unwrap();
        assert_eq!(runs(&home).len(), 1, "{time}");
    }
}

#[tokio::test]
async fn a_request_that_waits_in_vain_for_a_plugin_names_it() {
    let home = Home::new();
    home.make_a_pipe("output");
    let transport = home.transport(&home.server().await.url, &user(&home));
    let wait_a_minute = async {
        while runs(&home).is_empty() {
            tokio::task::yield_now().await;
        }
        skip(61).await;
        // This lets the plugin end.
        let pipe = home.path("output");
        std::thread::spawn(move || fs::write(pipe, ""));
    };
    let error = tokio::join!(get(&transport, "/"), wait_a_minute).0.unwrap_err();
    assert_eq!(error.failure(), Failure::Lost);
    assert_eq!(error.to_string(), "the exec plugin is still running after a minute");
}

#[tokio::test]
async fn a_refused_token_is_tried_again_while_the_plugin_cannot_run() {
    let home = Home::new();
    home.write("output", &output(&json!({"token": "t"})));
    let credentials = Credentials::new(&home.config("https://a", &user(&home))).unwrap();
    let first = credentials.current().await.unwrap();
    fs::remove_file(home.path("output")).unwrap();
    first.mark_refused();
    for _ in 0..2 {
        assert!(Arc::ptr_eq(&first, &credentials.current().await.unwrap()));
    }
    assert_eq!(runs(&home).len(), 2);
}
