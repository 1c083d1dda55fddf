//! Which servers are believed.

use super::*;
use crate::client::Failure;

/// Requests `/` with these cluster settings. An error is the message of a failure that is not worth a retry.
async fn connect(home: &Home, server: &Server, mut cluster: Value) -> Result<(), String> {
    cluster["server"] = server.url.as_str().into();
    let outcome = get(&HttpTransport::new(&home.config_of(&cluster, &json!({}))).unwrap(), "/").await;
    outcome.map(drop).map_err(|error| {
        assert_eq!(error.failure(), Failure::Other, "{error}");
        error.to_string()
    })
}

fn self_signed(name: &str, last_year: i32) -> Pair {
    let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    Pair { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

#[tokio::test]
async fn server_of_another_authority_is_refused_unless_checks_are_off() {
    let (home, server) = (Home::new(), Home::new().server().await);
    let error = connect(&home, &server, json!({"certificate-authority": "ca.crt"})).await.unwrap_err();
    assert!(error.contains("invalid peer certificate"), "{error}");
    assert!(server.seen.lock().is_empty());
    connect(&home, &server, json!({"insecure-skip-tls-verify": true})).await.unwrap();
}

#[tokio::test]
async fn tls_server_name_is_sent_and_verified_while_the_address_stays() {
    let home = Home::new();
    let server = Server::start(Some(home.authority.acceptor(&home.authority.issue("inner.test")))).await;
    let named = |name| json!({"certificate-authority": "ca.crt", "tls-server-name": name});
    connect(&home, &server, named("inner.test")).await.unwrap();
    assert_eq!(server.last().server_name.as_deref(), Some("inner.test"));
    for wrong in ["", "other.test", "127.0.0.2"] {
        assert!(connect(&home, &server, named(wrong)).await.unwrap_err().contains("not valid for name"), "{wrong}");
    }
}

#[tokio::test]
async fn certificate_that_is_its_own_authority_still_needs_its_name_and_dates() {
    let home = Home::new();
    let pinned = async |served: &Pair, trusted: &Pair| {
        home.write("pinned", &trusted.certificate);
        let server = Server::start(Some(home.authority.acceptor(served))).await;
        connect(&home, &server, json!({"certificate-authority": "pinned"})).await
    };
    let (good, leaf) = (self_signed("127.0.0.1", 4000), home.authority.issue("127.0.0.1"));
    let (expired, misnamed) = (self_signed("127.0.0.1", 2000), self_signed("other.test", 4000));
    pinned(&good, &good).await.unwrap();
    pinned(&leaf, &leaf).await.unwrap();
    assert!(pinned(&expired, &expired).await.unwrap_err().contains("expired"));
    assert!(pinned(&misnamed, &misnamed).await.unwrap_err().contains("not valid for name"));
    assert!(pinned(&self_signed("127.0.0.1", 4000), &good).await.unwrap_err().contains("invalid peer certificate"));
}

#[tokio::test]
async fn a_server_that_shares_no_cipher_with_us_is_refused_in_plain_words() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    const HANDSHAKE_FAILURE: [u8; 7] = [21, 3, 3, 0, 2, 2, 40];
    let (home, listener) = (Home::new(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let transport = home.transport(&format!("https://{}", listener.local_addr().unwrap()), &json!({}));
    let refuse = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.read_u8().await.unwrap();
        stream.write_all(&HANDSHAKE_FAILURE).await.unwrap();
        stream
    };
    let (outcome, _still_open) = tokio::join!(get(&transport, "/"), refuse);
    assert!(outcome.unwrap_err().to_string().contains("AES-GCM or ChaCha20"));
}

#[tokio::test]
async fn an_address_as_the_tls_server_name_leaves_the_handshake_without_a_name() {
    let home = Home::new();
    let mut server = Server::start(Some(home.authority.acceptor(&home.authority.issue("10.96.0.1")))).await;
    server.url = server.url.replace("127.0.0.1", "localhost");
    connect(&home, &server, json!({"certificate-authority": "ca.crt", "tls-server-name": "10.96.0.1"})).await.unwrap();
    assert_eq!(server.last().server_name, None);
}

#[tokio::test]
async fn a_pinned_certificate_may_have_the_subject_of_its_issuer() {
    let (home, key) = (Home::new(), KeyPair::generate().unwrap());
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "authority");
    let leaf = Pair { certificate: params.signed_by(&key, &home.authority.0).unwrap().pem(), key: key.serialize_pem() };
    home.write("pinned", &leaf.certificate);
    let server = Server::start(Some(home.authority.acceptor(&leaf))).await;
    connect(&home, &server, json!({"certificate-authority": "pinned"})).await.unwrap();
}
