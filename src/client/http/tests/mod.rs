//! The transport against servers on loopback, and the small server and authority that the tests share.

mod failures;
mod plugins;
mod requests;
mod rotation;
mod trust;

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use http::Method;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{HttpTransport, tls::provider};
use crate::client::{Config, ConfigOptions, Request, Response, Transport, TransportError, config::Environment};

const WATCH: &str = "/pods?watch=true";

/// A certificate and its key, in PEM.
struct Pair {
    certificate: String,
    key: String,
}

impl Pair {
    fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()
    }
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> Pair {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        Pair { certificate: certificate.pem(), key: key.serialize_pem() }
    }

    /// Serves as `pair`, and accepts clients with no certificate or one of this authority's.
    fn acceptor(&self, pair: &Pair) -> TlsAcceptor {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).allow_unauthenticated();
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
        let config = config.with_client_cert_verifier(clients.build().unwrap()).with_single_cert(vec![pair.der()], key);
        Arc::new(config.unwrap()).into()
    }
}

/// What the server saw of one request.
#[derive(Clone, Default)]
struct Seen {
    head: String,
    client_certificate: Option<CertificateDer<'static>>,
    server_name: Option<String>,
}

impl Seen {
    fn header(&self, name: &str) -> Vec<&str> {
        self.head.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
    }
}

/// Answers `/401` and `/307` with that status, a watch with one chunk and no end, and all else with 200.
struct Server {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    async fn start(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                let (tls, log) = (tls.clone(), log.clone());
                connections.spawn(async move {
                    let Some(tls) = tls else { return serve(tcp, Seen::default(), &log).await };
                    let stream = tls.accept(tcp).await?;
                    let session = stream.get_ref().1;
                    let client_certificate = session.peer_certificates().map(|chain| chain[0].clone());
                    let server_name = session.server_name().map(str::to_owned);
                    serve(stream, Seen { head: String::new(), client_certificate, server_name }, &log).await
                });
            }
        });
        Self { url, seen, _task: AbortOnDropHandle::new(task) }
    }

    fn last(&self) -> Seen {
        self.seen.lock().last().unwrap().clone()
    }
}

async fn read_head(stream: &mut (impl AsyncBufReadExt + Unpin)) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, peer: Seen, log: &Mutex<Vec<Seen>>) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = read_head(&mut stream).await?;
        let reply = match head.split(' ').nth(1) {
            Some("/401") => "HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n",
            Some("/307") => "HTTP/1.1 307 Go\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n",
            Some(WATCH) => "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nevent\r\n",
            _ => "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n",
        };
        log.lock().push(Seen { head, ..peer.clone() });
        stream.write_all(reply.as_bytes()).await?;
        stream.flush().await?;
    }
}

/// A folder for a kubeconfig and its files, with an authority in `ca.crt`.
struct Home {
    dir: TempDir,
    authority: Authority,
}

impl Home {
    fn new() -> Self {
        let home = Self { dir: TempDir::new().unwrap(), authority: Authority::new() };
        home.write("ca.crt", &home.authority.0.pem());
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn make_a_pipe(&self, name: &str) {
        assert!(std::process::Command::new("mkfifo").arg(self.path(name)).status().unwrap().success());
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    async fn server(&self) -> Server {
        Server::start(Some(self.authority.acceptor(&self.authority.issue("127.0.0.1")))).await
    }

    fn config_of(&self, cluster: &Value, user: &Value) -> Config {
        let kubeconfig = json!({
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        });
        self.write("config", &kubeconfig.to_string());
        let options = ConfigOptions { kubeconfig: Some(self.path("config")), ..ConfigOptions::default() };
        Config::load_from(&options, &Environment::default()).unwrap()
    }

    fn config(&self, url: &str, user: &Value) -> Config {
        self.config_of(&json!({"server": url, "certificate-authority": "ca.crt"}), user)
    }

    fn transport(&self, url: &str, user: &Value) -> HttpTransport {
        HttpTransport::new(&self.config(url, user)).unwrap()
    }
}

async fn get(transport: &HttpTransport, path: &str) -> Result<Response, TransportError> {
    transport.send(Request::new(Method::GET, path)).await
}

/// Moves the clock on and lets it run again. Left paused, it would jump whenever a socket keeps us waiting.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}
