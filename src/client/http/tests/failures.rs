//! Each way in which a connection fails, and the class that it is given.

use futures_util::StreamExt;
use h2::{Reason, server::SendResponse};
use tokio::{
    io::AsyncReadExt,
    net::{TcpSocket, TcpStream},
    time::Instant,
};
use tokio_rustls::server::TlsStream;

use super::*;
use crate::client::Failure;

type H2Connection = h2::server::Connection<TlsStream<TcpStream>, bytes::Bytes>;

/// A listener whose connections the test handles itself, and a transport to it.
struct Peer {
    listener: TcpListener,
    tls: TlsAcceptor,
    transport: HttpTransport,
}

impl Peer {
    async fn new(scheme: &str) -> Self {
        let (home, listener) = (Home::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let mut tls = ServerConfig::clone(home.authority.acceptor(&home.authority.issue("127.0.0.1")).config());
        tls.alpn_protocols = vec!["h2".into()];
        let transport = home.transport(&format!("{scheme}://{}", listener.local_addr().unwrap()), &json!({}));
        Self { listener, tls: Arc::new(tls).into(), transport }
    }

    async fn http1_request(&self) -> TcpStream {
        let mut stream = BufReader::new(self.listener.accept().await.unwrap().0);
        read_head(&mut stream).await.unwrap();
        stream.into_inner()
    }

    async fn http2_request(&self) -> (H2Connection, SendResponse<bytes::Bytes>) {
        let stream = self.tls.accept(self.listener.accept().await.unwrap().0).await.unwrap();
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let (_, respond) = connection.accept().await.unwrap().unwrap();
        (connection, respond)
    }

    /// Answers one request on a new HTTP/2 connection, which then stays silent until the caller drives it.
    async fn http2_exchange(&self, end_body: bool) -> (Response, H2Connection, h2::SendStream<bytes::Bytes>) {
        let mut response = Box::pin(get(&self.transport, "/"));
        let (mut connection, mut respond) = tokio::select! {
            request = self.http2_request() => request,
            early = &mut response => panic!("no new connection, but {early:?}"),
        };
        let body = respond.send_response(http::Response::new(()), end_body).unwrap();
        (drive(&mut connection, response).await.unwrap(), connection, body)
    }

    /// How a request fails, in its head or its body, while the server does `misbehave`.
    async fn failure(&self, misbehave: impl Future<Output = ()>) -> Failure {
        let request = async { get(&self.transport, "/").await?.bytes(100).await };
        let server = async {
            misbehave.await;
            // A second connection would mean that the request was sent again.
            self.listener.accept().await
        };
        tokio::select! {
            outcome = request => outcome.unwrap_err().failure(),
            _ = server => panic!("the request was repeated"),
        }
    }
}

/// Keeps the server's side of a connection working until `client` is done.
async fn drive<T>(connection: &mut H2Connection, client: impl Future<Output = T>) -> T {
    let server = async {
        connection.accept().await;
        std::future::pending().await
    };
    tokio::select! { outcome = client => outcome, never = server => never }
}

#[tokio::test]
async fn closed_port_is_refused() {
    // Bound but not listening, so that no one else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let error = get(&Home::new().transport(&format!("https://{address}"), &json!({})), "/").await.unwrap_err();
    assert_eq!(error.failure(), Failure::Refused);
    assert!(error.to_string().starts_with(&address.to_string()) && error.to_string().contains("refused"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn unanswered_handshake_times_out_after_30_seconds() {
    let (peer, start) = (Peer::new("https").await, Instant::now());
    assert_eq!(get(&peer.transport, "/").await.unwrap_err().failure(), Failure::Timeout);
    assert_eq!(start.elapsed(), Duration::from_secs(30));
}

#[tokio::test]
async fn a_tunnel_for_a_tls_server_name_sends_a_login_without_a_password_and_has_the_same_30_seconds() {
    let proxy = Peer::new("http").await;
    let address = proxy.listener.local_addr().unwrap();
    let cluster = json!({
        "server": format!("https://{address}"), "proxy-url": format!("http://me@{address}"),
        "tls-server-name": "kubernetes", "certificate-authority": "ca.crt",
    });
    let home = Home::new();
    let transport = HttpTransport::new(&home.config_of(&cluster, &json!({}))).unwrap();
    let mut request = Box::pin(get(&transport, "/"));
    let take_request = async {
        let mut stream = BufReader::new(proxy.listener.accept().await.unwrap().0);
        (read_head(&mut stream).await.unwrap(), stream)
    };
    let (head, _silent) = tokio::select! {
        taken = take_request => taken,
        early = &mut request => panic!("no connection, but {early:?}"),
    };
    tokio::time::pause();
    let outcome = tokio::time::timeout(Duration::from_secs(31), request).await.unwrap();
    assert_eq!((outcome.unwrap_err().failure(), head.contains("Basic bWU6")), (Failure::Timeout, true), "{head}");
}

#[tokio::test]
async fn a_proxy_is_told_the_user_agent() {
    for server_name in ["", "kubernetes"] {
        let (home, proxy) = (Home::new(), Peer::new("http").await);
        let address = proxy.listener.local_addr().unwrap();
        let cluster = json!({
            "server": format!("https://{address}"), "proxy-url": format!("http://{address}"),
            "tls-server-name": server_name, "certificate-authority": "ca.crt",
        });
        let transport = HttpTransport::new(&home.config_of(&cluster, &json!({}))).unwrap();
        let take_request = async { read_head(&mut BufReader::new(proxy.listener.accept().await.unwrap().0)).await };
        let head = tokio::join!(take_request, get(&transport, "/")).0.unwrap();
        assert!(head.to_lowercase().contains("\r\nuser-agent: "), "{head}");
    }
}

#[tokio::test]
async fn connection_closed_or_reset_during_the_handshake_is_lost() {
    // Closing a socket with unread data resets the connection.
    for read in [1, 4096] {
        let peer = Peer::new("https").await;
        let hang_up = async {
            assert_ne!(peer.listener.accept().await.unwrap().0.read(&mut vec![0; read]).await.unwrap(), 0);
        };
        assert_eq!(peer.failure(hang_up).await, Failure::Lost);
    }
}

#[tokio::test]
async fn http1_reply_cut_short_is_lost_and_nonsense_is_not() {
    for (reply, expected) in [
        ("", Failure::Lost),
        ("HTTP/1.1 200 OK\r\ncontent-", Failure::Lost),
        ("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf", Failure::Lost),
        ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n", Failure::Lost),
        ("SSH-2.0\r\n\r\n", Failure::Other),
    ] {
        let peer = Peer::new("http").await;
        let answer = async { peer.http1_request().await.write_all(reply.as_bytes()).await.unwrap() };
        assert_eq!(peer.failure(answer).await, expected, "{reply:?}");
    }
}

#[tokio::test]
async fn refused_http2_stream_is_lost_and_not_sent_again() {
    let peer = Peer::new("https").await;
    let refuse = async {
        let (mut connection, mut respond) = peer.http2_request().await;
        respond.send_reset(Reason::REFUSED_STREAM);
        assert!(connection.accept().await.is_none(), "the request was repeated");
    };
    assert_eq!(peer.failure(refuse).await, Failure::Lost);
}

#[tokio::test]
async fn http2_body_ended_by_goaway_reset_or_a_crash_is_lost() {
    let peer = Peer::new("https").await;
    let (mut response, mut connection, _body) = peer.http2_exchange(false).await;
    connection.abrupt_shutdown(Reason::INTERNAL_ERROR);
    assert_eq!(drive(&mut connection, response.body.next()).await.unwrap().unwrap_err().failure(), Failure::Lost);

    let peer = Peer::new("https").await;
    let (mut response, mut connection, mut body) = peer.http2_exchange(false).await;
    body.send_reset(Reason::INTERNAL_ERROR);
    assert_eq!(drive(&mut connection, response.body.next()).await.unwrap().unwrap_err().failure(), Failure::Lost);

    let peer = Peer::new("https").await;
    let (mut response, connection, _body) = peer.http2_exchange(false).await;
    drop(connection);
    assert_eq!(response.body.next().await.unwrap().unwrap_err().failure(), Failure::Lost);
}

#[tokio::test]
async fn silent_http2_connection_is_lost_45_seconds_after_its_last_frame() {
    let (peer, start) = (Peer::new("https").await, Instant::now());
    let (mut response, _silent, _body) = peer.http2_exchange(false).await;
    let answered = Instant::now();
    tokio::time::pause();
    assert_eq!(response.body.next().await.unwrap().unwrap_err().failure(), Failure::Lost);
    assert!(start.elapsed() >= Duration::from_secs(45) && answered.elapsed() < Duration::from_secs(46));
}

#[tokio::test]
async fn idle_http2_connection_that_went_silent_is_replaced() {
    let peer = Peer::new("https").await;
    let (response, _silent, _) = peer.http2_exchange(true).await;
    drop(response);
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(46)).await;
    tokio::time::resume();
    assert_eq!(peer.http2_exchange(true).await.0.status, 200);
}

#[tokio::test]
async fn hundreds_of_warnings_over_http1_are_no_failure() {
    let peer = Peer::new("http").await;
    let reply = format!("HTTP/1.1 200 OK\r\n{}\r\n", "Warning: 299 - \"unknown field\"\r\n".repeat(300));
    let answer = async { peer.http1_request().await.write_all(reply.as_bytes()).await.unwrap() };
    let (response, ()) = tokio::join!(get(&peer.transport, "/"), answer);
    assert_eq!(response.unwrap().headers.len(), 300);
}
