//! What goes on the wire.

use futures_util::StreamExt;
use http::header::AUTHORIZATION;

use super::*;

#[tokio::test]
async fn path_prefix_comes_first_and_escapes_survive() {
    let server = Server::start(None).await;
    for prefix in ["/k8s/c-1", "/k8s/c-1/"] {
        let transport = HttpTransport::new(&Config::new(format!("{}{prefix}", server.url))).unwrap();
        get(&transport, "/api/a%2Fb?labelSelector=a%3Db").await.unwrap();
        assert_eq!(server.last().head.lines().next(), Some("GET /k8s/c-1/api/a%2Fb?labelSelector=a%3Db HTTP/1.1"));
    }
}

#[tokio::test]
async fn user_agent_names_the_program_unless_replaced() {
    let server = Server::start(None).await;
    get(&HttpTransport::new(&Config::new(&server.url)).unwrap(), "/").await.unwrap();
    let program = std::env::current_exe().unwrap();
    let expected = format!("{}/v{} (", program.file_name().unwrap().display(), env!("CARGO_PKG_VERSION"));
    assert!(server.last().header("user-agent")[0].starts_with(&expected));
    get(&HttpTransport::new(&Config::new(&server.url).with_user_agent("mine/1")).unwrap(), "/").await.unwrap();
    assert_eq!(server.last().header("user-agent"), ["mine/1"]);
}

#[tokio::test]
async fn token_password_and_url_password_become_authorization() {
    let home = Home::new();
    let server = home.server().await;
    for (url, user, expected) in [
        (server.url.clone(), json!({"token": "t\n"}), "Bearer t"),
        (server.url.clone(), json!({"username": "me", "password": "p@"}), "Basic bWU6cEA="),
        (server.url.replace("://", "://me:p%40@"), json!({}), "Basic bWU6cEA="),
    ] {
        get(&home.transport(&url, &user), "/").await.unwrap();
        assert_eq!(server.last().header("authorization"), [expected]);
    }
}

#[tokio::test]
async fn authorization_on_the_request_is_kept_over_https_and_http() {
    let home = Home::new();
    for server in [home.server().await, Server::start(None).await] {
        let mut request = Request::new(Method::GET, "/");
        request.headers.insert(AUTHORIZATION, "Bearer own".parse().unwrap());
        home.transport(&server.url, &json!({"token": "configured"})).send(request).await.unwrap();
        assert_eq!(server.last().header("authorization"), ["Bearer own"]);
    }
}

#[tokio::test]
async fn impersonation_sends_a_header_per_value_and_escapes_keys() {
    let (home, server) = (Home::new(), Server::start(None).await);
    let user = json!({"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/50%": ["c", "d"]}});
    get(&home.transport(&server.url, &user), "/").await.unwrap();
    let seen = server.last();
    assert_eq!((seen.header("impersonate-user"), seen.header("impersonate-uid")), (vec!["zoë"], vec!["7"]));
    assert_eq!(seen.header("impersonate-group"), ["a", "b"]);
    assert_eq!(seen.header("impersonate-extra-x.io%2f50%25"), ["c", "d"]);
}

#[tokio::test]
async fn redirect_is_returned_and_not_followed() {
    let home = Home::new();
    let server = home.server().await;
    let response = get(&home.transport(&server.url, &json!({"token": "t"})), "/307").await.unwrap();
    assert_eq!((response.status.as_u16(), server.seen.lock().len()), (307, 1));
    assert_eq!(response.headers["location"], "/elsewhere");
}

#[tokio::test]
async fn body_arrives_before_it_ends() {
    let server = Server::start(None).await;
    let mut watch = get(&HttpTransport::new(&Config::new(&server.url)).unwrap(), WATCH).await.unwrap();
    assert_eq!(watch.body.next().await.unwrap().unwrap(), "event");
}

#[tokio::test]
async fn proxy_gets_the_request_and_its_own_password() {
    let (home, proxy, server) = (Home::new(), Server::start(None).await, Server::start(None).await);
    let cluster = json!({"server": server.url, "proxy-url": proxy.url.replace("://", "://me:p%40@")});
    get(&HttpTransport::new(&home.config_of(&cluster, &json!({}))).unwrap(), "/api").await.unwrap();
    assert!(proxy.last().head.starts_with(&format!("GET {}/api ", server.url)));
    assert_eq!(proxy.last().header("proxy-authorization"), ["Basic bWU6cEA="]);
}

#[test]
fn unusable_url_token_or_key_is_reported_at_once_and_not_quoted() {
    let message = |config: &Config| HttpTransport::new(config).unwrap_err().to_string();
    assert!(message(&Config::new("https://a b")).starts_with("the server's URL: is not a URL"));

    let home = Home::new();
    home.write("crt", &home.authority.issue("me").certificate);
    let pem = |label: &str, body: &str| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
    for (key, expected) in [
        (home.authority.issue("other").key, "is not the key of the client certificate"),
        (pem("ENCRYPTED PRIVATE KEY", "hunter22"), "an encrypted private key is not supported"),
        (pem("RSA PRIVATE KEY", "Proc-Type: 4,ENCRYPTED\n\nhunter22"), "an encrypted private key is not supported"),
        (pem("PRIVATE KEY", "hunter22"), "a private key of this type or size is not supported"),
        ("-----BEGIN hunter22\n".to_owned(), "holds no PEM private key"),
    ] {
        home.write("key", &key);
        let message = message(&home.config("https://a", &json!({"client-certificate": "crt", "client-key": "key"})));
        assert!(message.contains("client-key (") && message.contains(expected), "{message}");
        assert!(!message.contains("hunter22"), "{message}");
    }
    for (user, expected) in [
        (json!({"token": "hunter22\nmore"}), "token: holds a line break"),
        (json!({"tokenFile": "eyJhbGcihunter22"}), "tokenFile: cannot read"),
    ] {
        let message = message(&home.config("https://a", &user));
        assert!(message.contains(expected) && !message.contains("hunter22"), "{message}");
    }
}

#[tokio::test]
async fn a_request_for_a_cluster_that_was_never_added_does_not_go_to_this_one() {
    let (home, server) = (Home::new(), Server::start(None).await);
    let client = crate::client::Client::from_transport(home.transport(&server.url, &json!({})));
    let error = client.cluster("wset").send(Request::new(Method::DELETE, "/api/v1/nodes/a")).await.unwrap_err();
    assert!(error.to_string().contains("`wset`"), "{error}");
}
