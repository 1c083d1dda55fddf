//! Files that change under a running process.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, advance};

use super::{super::credentials::Credentials, *};
use crate::client::Failure;

async fn authorization(credentials: &Credentials) -> http::HeaderValue {
    credentials.current().await.unwrap().authorization.clone().unwrap()
}

fn install(home: &Home, pair: &Pair) {
    home.write("crt", &pair.certificate);
    home.write("key", &pair.key);
}

fn certificate_files() -> Value {
    json!({"client-certificate": "crt", "client-key": "key"})
}

async fn open_watch(transport: &HttpTransport) -> crate::client::Body {
    let mut body = get(transport, WATCH).await.unwrap().body;
    assert_eq!(body.next().await.unwrap().unwrap(), "event");
    body
}

#[tokio::test(start_paused = true)]
async fn token_file_is_read_again_after_50_seconds_and_not_for_a_401() {
    let home = Home::new();
    home.write("token", " old\r\n");
    let credentials = Credentials::new(&home.config("https://a", &json!({"tokenFile": "token"}))).unwrap();
    home.write("token", "new");
    credentials.current().await.unwrap().mark_refused();
    advance(Duration::from_millis(49_999)).await;
    assert_eq!(authorization(&credentials).await, "Bearer old");
    advance(Duration::from_millis(1)).await;
    assert_eq!(authorization(&credentials).await, "Bearer new");
}

fn write_to_a_pipe(home: &Home, name: &str, content: String) {
    home.make_a_pipe(name);
    let pipe = home.path(name);
    std::thread::spawn(move || fs::write(pipe, content));
}

#[tokio::test]
async fn a_certificate_and_a_key_in_pipes_are_read_only_once() {
    let home = Home::new();
    let pair = home.authority.issue("piped");
    write_to_a_pipe(&home, "crt", pair.certificate);
    write_to_a_pipe(&home, "key", pair.key);
    let config = home.config("https://a", &certificate_files());
    for name in ["crt", "key"] {
        fs::remove_file(home.path(name)).unwrap();
    }
    assert!(Credentials::new(&config).unwrap().configured_identity().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_token_in_a_pipe_is_read_only_once() {
    let home = Home::new();
    write_to_a_pipe(&home, "token", "once".into());
    let credentials = Credentials::new(&home.config("https://a", &json!({"tokenFile": "token"}))).unwrap();
    // A second read of the pipe would hang this test. One of this file fails it.
    fs::remove_file(home.path("token")).unwrap();
    home.write("token", "again");
    advance(Duration::from_secs(50)).await;
    assert_eq!(authorization(&credentials).await, "Bearer once");
}

#[tokio::test(start_paused = true)]
async fn empty_or_missing_token_file_keeps_the_last_token() {
    let home = Home::new();
    home.write("token", "old");
    let credentials = Credentials::new(&home.config("https://a", &json!({"tokenFile": "token"}))).unwrap();
    advance(Duration::from_secs(50)).await;
    home.write("token", "\n");
    assert_eq!(authorization(&credentials).await, "Bearer old");
    fs::remove_file(home.path("token")).unwrap();
    assert_eq!(authorization(&credentials).await, "Bearer old");
    home.write("token", "new");
    assert_eq!(authorization(&credentials).await, "Bearer new");
}

#[tokio::test]
async fn token_file_wins_over_the_inline_token_once_it_is_readable() {
    let home = Home::new();
    let config = home.config("https://a", &json!({"token": "inline", "tokenFile": "token"}));
    let credentials = Credentials::new(&config).unwrap();
    assert_eq!(authorization(&credentials).await, "Bearer inline");
    home.write("token", "file");
    assert_eq!(authorization(&credentials).await, "Bearer file");
}

#[tokio::test]
async fn new_client_certificate_is_used_once_its_key_matches_and_ends_watches() {
    let home = Home::new();
    let (server, old, new) = (home.server().await, home.authority.issue("old"), home.authority.issue("new"));
    install(&home, &old);
    let transport = home.transport(&server.url, &certificate_files());
    let mut watch = open_watch(&transport).await;

    home.write("crt", &new.certificate);
    skip(1).await;
    get(&transport, "/").await.unwrap();
    assert_eq!(server.last().client_certificate, Some(old.der()));
    assert!(watch.next().now_or_never().is_none());

    home.write("key", &new.key);
    get(&transport, "/").await.unwrap();
    assert_eq!(server.last().client_certificate, Some(new.der()));
    assert_eq!(watch.next().await.unwrap().unwrap_err().failure(), Failure::Lost);
    assert!(watch.next().await.is_none());
    assert!(open_watch(&transport).await.next().now_or_never().is_none());
}

#[tokio::test]
async fn lone_watch_notices_a_new_certificate_within_five_minutes() {
    let home = Home::new();
    let server = home.server().await;
    install(&home, &home.authority.issue("old"));
    let mut watch = open_watch(&home.transport(&server.url, &certificate_files())).await;

    tokio::time::pause();
    assert!(tokio::time::timeout(Duration::from_secs(3601), watch.next()).await.is_err());
    install(&home, &home.authority.issue("new"));
    let installed = Instant::now();
    assert_eq!(watch.next().await.unwrap().unwrap_err().failure(), Failure::Lost);
    assert!(installed.elapsed() <= Duration::from_secs(301));
}

#[tokio::test(start_paused = true)]
async fn certificate_file_with_an_inline_key_is_never_read_again() {
    let home = Home::new();
    let pair = home.authority.issue("me");
    home.write("crt", &pair.certificate);
    let user = json!({"client-certificate": "crt", "client-key-data": BASE64_STANDARD.encode(&pair.key)});
    let credentials = Credentials::new(&home.config("https://a", &user)).unwrap();
    home.write("crt", &pair.certificate.repeat(2));
    advance(Duration::from_secs(3600)).await;
    assert_eq!(credentials.configured_identity().unwrap().0.cert, [pair.der()]);
}

#[tokio::test]
async fn authority_file_is_read_again_after_five_minutes_and_a_bad_one_is_ignored() {
    let (home, next) = (Home::new(), Home::new());
    let server = next.server().await;
    let transport = home.transport(&server.url, &json!({}));
    home.write("ca.crt", &next.authority.0.pem());
    skip(240).await;
    get(&transport, "/").await.unwrap_err();
    skip(60).await;
    get(&transport, "/").await.unwrap();

    for bad in ["", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"] {
        home.write("ca.crt", bad);
        skip(300).await;
        get(&transport, "/").await.unwrap();
    }
}

#[tokio::test]
async fn new_authority_leaves_open_watches_alone() {
    let home = Home::new();
    let server = home.server().await;
    install(&home, &home.authority.issue("me"));
    let transport = home.transport(&server.url, &certificate_files());
    let mut watch = open_watch(&transport).await;
    home.write("ca.crt", &Authority::new().0.pem());
    skip(300).await;
    get(&transport, "/").await.unwrap_err();
    assert!(watch.next().now_or_never().is_none());
}
