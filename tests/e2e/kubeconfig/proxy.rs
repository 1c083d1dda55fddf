//! Just enough of each kind of proxy. They lead to the API server whatever a client asks for.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// Serves on a free loopback port until the handle is dropped.
pub async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> (AbortOnDropHandle<()>, u16)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let task = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            connections.spawn(serve(client));
        }
    });
    (AbortOnDropHandle::new(task), port)
}

/// Passes connections on, until it is told to swallow them.
pub struct BlackHole {
    pub port: u16,
    swallow: Arc<Mutex<CancellationToken>>,
    _task: AbortOnDropHandle<()>,
}

impl BlackHole {
    pub async fn before(server_port: u16) -> Self {
        let swallow = Arc::new(Mutex::new(CancellationToken::new()));
        let switch = swallow.clone();
        let (task, port) = listen(move |mut client| {
            let swallowed = switch.lock().clone();
            async move {
                let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
                match swallowed.run_until_cancelled(copy_bidirectional(&mut client, &mut server)).await {
                    Some(copied) => copied.map(drop),
                    None => std::future::pending().await,
                }
            }
        })
        .await;
        Self { port, swallow, _task: task }
    }

    /// Their sockets stay open, and nothing passes. New connections work.
    pub fn swallow_open_connections(&self) {
        std::mem::take(&mut *self.swallow.lock()).cancel();
    }
}

/// An HTTP proxy that takes every `CONNECT` to `port`.
pub async fn tunnel(client: impl AsyncReadExt + AsyncWriteExt + Unpin, port: u16) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await.map(drop)
}

/// A SOCKS 5 proxy that takes every connection to `port`, if it is asked for a name and not for an address.
pub async fn socks(mut client: TcpStream, port: u16) -> io::Result<()> {
    let [_version, methods] = client.read_u16().await?.to_be_bytes();
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[5, 0]).await?;
    if client.read_u32().await?.to_be_bytes() != [5, 1, 0, 3] {
        return Err(io::Error::other("not a request to connect to a name"));
    }
    let name_and_port = usize::from(client.read_u8().await?) + 2;
    client.read_exact(&mut vec![0; name_and_port]).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await.map(drop)
}

/// The server's side of TLS, from a certificate and key in PEM.
pub fn acceptor(certificate: &str, key: &str) -> TlsAcceptor {
    #[allow(deprecated, reason = "ring is the provider that the library uses")]
    let provider = rustls::crypto::ring::default_provider();
    let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().unwrap();
    Arc::new(config.with_no_client_auth().with_single_cert(vec![certificate], key).unwrap()).into()
}
