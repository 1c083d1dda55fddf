//! Google's default credentials: a key file, gcloud's login, the metadata server or the gcloud program, in that order.
//!
//! Tokens for the two files are fetched through kubeloop's own transport, so that `HTTPS_PROXY` applies as it does to
//! every other request. The metadata server is never behind a proxy.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    sync::OnceLock,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::future::BoxFuture;
use gcp_auth::{CustomServiceAccount, MetadataServiceAccount, TokenProvider};
use http::{
    HeaderValue, Method, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use kubeloop::client::{Config, Failure, HttpTransport, Request, Response, Transport, TransportError};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    process::Command,
    sync::Mutex,
    time::{Instant, timeout},
};

const SCOPE: &str = "https://www.googleapis.com/auth/compute";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
/// For each source.
const PATIENCE: Duration = Duration::from_secs(30);
/// A token is replaced this long before it expires.
const MARGIN: Duration = Duration::from_secs(60);
/// For a token whose life we are not told. Those who hand out cached tokens leave them a few minutes at least.
const SHORT_LIFE: Duration = Duration::from_secs(120);
/// All workers ask at once, and should not each wait for the same failure.
const FAILURE_REMEMBERED: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 1 << 20;

/// Adds a token to each request.
pub struct DefaultCredentials {
    http: HttpTransport,
    /// The outcome of the last search, and until when it holds. The first is made by the first request, so that a
    /// metadata server that is not up yet costs only a retry.
    found: Mutex<Option<(Result<String, String>, Instant)>>,
    /// The first that gave a token. If it fails later, no other may stand in: that would be to act as someone else.
    source: OnceLock<Source>,
    /// As they were at the start. A login whose file has been removed since is still the one to use.
    candidates: Vec<Source>,
    key: KeyFile,
}

/// What the file with the key or the login held when it was last read.
struct KeyFile(parking_lot::Mutex<Result<Value, String>>);

#[derive(Clone, Debug, PartialEq)]
enum Source {
    NamedFile(PathBuf),
    Login(PathBuf),
    MetadataServer,
    Gcloud,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: u64,
}

impl DefaultCredentials {
    pub fn new(http: HttpTransport) -> Self {
        let candidates = Source::candidates();
        let key = match &candidates[..] {
            [Source::NamedFile(path) | Source::Login(path)] => read_key(path),
            _ => Err("there is no file".into()),
        };
        Self { http, found: Mutex::default(), source: OnceLock::new(), candidates, key: KeyFile(key.into()) }
    }

    async fn token(&self) -> Result<String, String> {
        let mut found = self.found.lock().await;
        if let Some((outcome, until)) = &*found
            && Instant::now() < *until
        {
            return outcome.clone();
        }
        let ask = |source: Source| source.token(&self.key);
        let (outcome, life) = match search(&self.source, self.candidates.clone(), ask).await {
            Ok(token) => {
                (Ok(token.access_token), Duration::from_secs(token.expires_in.min(3600)).saturating_sub(MARGIN))
            }
            Err(cause) => (Err(cause), FAILURE_REMEMBERED),
        };
        *found = Some((outcome.clone(), Instant::now() + life));
        outcome
    }
}

impl Transport for DefaultCredentials {
    fn send(&self, mut request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let failed = |cause: &dyn std::fmt::Display| {
            TransportError::new(Failure::Other, format!("no Google credentials, and no --gce-token-file: {cause}"))
        };
        Box::pin(async move {
            let token = self.token().await.map_err(|cause| failed(&cause))?;
            let bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(|error| failed(&error))?;
            request.headers.insert(AUTHORIZATION, bearer);
            let response = self.http.send(request).await?;
            if response.status == StatusCode::UNAUTHORIZED {
                *self.found.lock().await = None;
            }
            Ok(response)
        })
    }
}

impl Source {
    fn candidates() -> Vec<Self> {
        let named = std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS").filter(|path| !path.is_empty());
        let login =
            std::env::home_dir().unwrap_or_default().join(".config/gcloud/application_default_credentials.json");
        match named {
            Some(path) => vec![Self::NamedFile(path.into())],
            None if login.exists() => vec![Self::Login(login)],
            None => vec![Self::MetadataServer, Self::Gcloud],
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::NamedFile(_) => "GOOGLE_APPLICATION_CREDENTIALS",
            Self::Login(_) => "gcloud's login",
            Self::MetadataServer => "the metadata server",
            Self::Gcloud => "gcloud",
        }
    }

    async fn token(self, key: &KeyFile) -> Result<Token, String> {
        match self {
            Self::NamedFile(path) | Self::Login(path) => from_key(&key.latest(&path)?).await,
            Self::MetadataServer => from_metadata_server().await,
            Self::Gcloud => from_gcloud().await,
        }
    }
}

/// Asks the `chosen` source. Until there is one, asks each of the `candidates`.
async fn search<F: Future<Output = Result<Token, String>>>(
    chosen: &OnceLock<Source>,
    candidates: Vec<Source>,
    ask: impl Fn(Source) -> F,
) -> Result<Token, String> {
    let mut causes = Vec::new();
    for source in chosen.get().map_or(candidates, |chosen| vec![chosen.clone()]) {
        let name = source.name();
        match timeout(PATIENCE, ask(source.clone())).await {
            Ok(Ok(token)) => {
                if chosen.set(source).is_ok() {
                    tracing::info!(source = name, "found Google credentials");
                }
                return Ok(token);
            }
            Ok(Err(cause)) => causes.push(format!("{name}: {cause}")),
            Err(_) => causes.push(format!("{name}: no answer in {PATIENCE:?}")),
        }
    }
    Err(causes.join("; "))
}

impl KeyFile {
    /// A key may rotate, so it is read for each token. But a pipe, or a file that a wrapper removes, gives it only once.
    /// To open a pipe again could block the thread that all controllers share.
    fn latest(&self, path: &Path) -> Result<Value, String> {
        let mut latest = self.0.lock();
        if path.is_file() {
            *latest = Ok(read_key(path)?);
        }
        latest.clone()
    }
}

/// No error quotes the file, or its path: it is a common slip to put the key itself into the variable.
fn read_key(path: &Path) -> Result<Value, String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64).read_to_string(&mut text));
    read.map_err(|error| format!("cannot read the file: {error}"))?;
    serde_json::from_str(&text).map_err(|_| "the file is not JSON of at most 1 MiB".into())
}

async fn from_key(file: &Value) -> Result<Token, String> {
    let field = |name: &str| file[name].as_str().unwrap_or_default();
    let url = file["token_uri"].as_str().unwrap_or(TOKEN_URL);

    if let kind @ ("external_account" | "external_account_authorized_user" | "impersonated_service_account") =
        field("type")
    {
        return Err(format!("files of the type {kind} are not supported"));
    }
    if !field("refresh_token").is_empty() {
        let login = ["client_id", "client_secret", "refresh_token"].map(|name| (name, field(name)));
        return exchange(url, "refresh_token", &login).await;
    }
    if field("private_key").is_empty() || field("client_email").is_empty() {
        return Err("the file holds neither a service account's key and email nor a user's login".into());
    }
    let key = json!({"client_email": field("client_email"), "private_key": field("private_key"), "token_uri": url});
    let account = CustomServiceAccount::from_json(&key.to_string())
        .map_err(|_| "the private_key is not an RSA key in PKCS#8; `openssl pkcs8 -topk8 -nocrypt` converts one")?;
    let now = jiff::Timestamp::now().as_second();
    let claims = json!({"iss": field("client_email"), "aud": url, "scope": SCOPE, "iat": now, "exp": now + 3600});
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let signed = format!("{}.{}", encode(json!({"alg": "RS256", "typ": "JWT"})), encode(claims));
    let signature = account.signer().sign(signed.as_bytes()).map_err(|error| error.to_string())?;
    let assertion = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
    exchange(url, "urn:ietf:params:oauth:grant-type:jwt-bearer", &[("assertion", &assertion)]).await
}

/// An OAuth 2.0 token request.
async fn exchange(url: &str, grant_type: &str, fields: &[(&str, &str)]) -> Result<Token, String> {
    let mut request = Request::new(Method::POST, "");
    request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    let grant = [("grant_type", grant_type)];
    request.body =
        form_urlencoded::Serializer::new(String::new()).extend_pairs(grant).extend_pairs(fields).finish().into();

    let transport = HttpTransport::new(&Config::new(url)).map_err(|error| error.to_string())?;
    let response = transport.send(request).await.map_err(|error| error.to_string())?;
    let status = response.status;
    let body = response.bytes(MAX_BYTES).await.map_err(|error| error.to_string())?;
    if status.is_success() {
        return serde_json::from_slice(&body).map_err(|_| "the answer holds no token".into());
    }
    let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
    Err(format!("the token was refused with {status}: {} {}", refusal["error"], refusal["error_description"]))
}

async fn from_metadata_server() -> Result<Token, String> {
    let fetch = async { MetadataServiceAccount::new().await?.token(&[SCOPE]).await };
    let token = fetch.await.map_err(|error| TransportError::from_chain(Failure::Other, &error).to_string())?;
    Ok(Token { access_token: token.as_str().to_owned(), expires_in: SHORT_LIFE.as_secs() })
}

async fn from_gcloud() -> Result<Token, String> {
    let mut command = Command::new("gcloud");
    command.args(["auth", "print-access-token", "--quiet"]).stdin(Stdio::null()).kill_on_drop(true);
    let output = command.output().await.map_err(|error| format!("cannot run it: {error}"))?;
    if !output.status.success() {
        // Its own words may name the account.
        return Err(format!("it failed with {}; `gcloud auth print-access-token` says why", output.status));
    }
    let access_token = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    Ok(Token { access_token, expires_in: SHORT_LIFE.as_secs() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_again_for_as_long_as_its_file_is_there() {
        let (file, key_file) = (tempfile::NamedTempFile::new().unwrap(), KeyFile(Err("unread".into()).into()));
        let path = file.path().to_owned();
        for (text, key) in [("1", Some(json!(1))), ("2", Some(json!(2))), ("", None)] {
            std::fs::write(&path, text).unwrap();
            assert_eq!(key_file.latest(&path).ok(), key);
        }
        drop(file);
        assert_eq!(key_file.latest(&path), Ok(json!(2)));
    }

    #[test]
    fn a_pipe_that_gave_no_key_at_the_start_is_not_opened_again() {
        let folder = tempfile::tempdir().unwrap();
        let (pipe, key_file) = (folder.path().join("key"), KeyFile(Err("empty".into()).into()));
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        assert_eq!(key_file.latest(&pipe), Err("empty".into()));
    }

    #[tokio::test]
    async fn once_a_source_has_given_a_token_no_other_stands_in_for_it() {
        let chosen = OnceLock::new();
        let search_while_down = async |down: Source| {
            let ask = |source: Source| {
                let token = Token { access_token: source.name().into(), expires_in: 0 };
                std::future::ready(if source == down { Err("down".into()) } else { Ok(token) })
            };
            search(&chosen, vec![Source::MetadataServer, Source::Gcloud], ask).await.map(|token| token.access_token)
        };
        assert_eq!(search_while_down(Source::Gcloud).await.unwrap(), "the metadata server");
        assert_eq!(search_while_down(Source::MetadataServer).await.unwrap_err(), "the metadata server: down");
    }
}
