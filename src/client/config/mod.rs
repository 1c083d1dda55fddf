//! Where the API server is, whom to trust, and who we are.
//!
//! Mirrors `tools/clientcmd` and `rest/config.go`. `kubeconfig` reads one file, `merge` combines several, and
//! `resolve` turns the chosen context into a [`Config`]; `in_cluster` makes one from what a Pod is given.
//! A `Config` only describes credentials: `HttpTransport` reads, refreshes and sends them.
//!
//! No type here that holds a credential derives `Debug`. `docs/kubeconfig.md` lists the forms that are supported.

mod environment;
mod error;
mod exec;
mod in_cluster;
mod kubeconfig;
mod load;
mod merge;
mod proxy;
mod resolve;
mod source;
#[cfg(test)]
mod tests;
mod text;

use std::{collections::BTreeMap, fmt, path::PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

pub use error::ConfigError;
pub use load::ConfigOptions;
pub(super) use {
    environment::Environment,
    exec::{ExecConfig, Interactive},
    source::Source,
};

use text::parse_url;

/// Everything needed to reach one server. Mirrors Go's `rest.Config`.
///
/// ```no_run
/// use kubeloop::client::{Config, HttpTransport};
///
/// let config = Config::infer()?.with_user_agent("labeler/1.0");
/// let transport = HttpTransport::new(&config)?;
/// # Ok::<(), kubeloop::client::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Config {
    /// Without user and password. An error says what is wrong with the text given, and does not quote it.
    server: Result<Url, String>,
    namespace: String,
    pub(super) user_agent: String,
    pub(super) trust: Trust,
    pub(super) tls_server_name: Option<String>,
    pub(super) client_certificate: Option<ClientCertificate>,
    pub(super) auth: Auth,
    pub(super) impersonation: Option<Impersonation>,
    /// The kubeconfig's `proxy-url`. Without one, the environment decides.
    proxy_url: Option<Url>,
    pub(super) environment: Environment,
}

/// Which server certificates are accepted.
#[derive(Clone)]
pub(super) enum Trust {
    SystemRoots,
    /// These replace the system's roots.
    Authority(Source),
    Anything,
}

#[derive(Clone)]
pub(super) struct ClientCertificate {
    pub chain: Source,
    pub key: Source,
}

/// Where the `Authorization` header comes from.
#[derive(Clone)]
pub(super) enum Auth {
    None,
    Token(Source),
    /// `fallback` serves until the file can be read.
    TokenFile {
        file: Source,
        fallback: Option<Source>,
    },
    Basic {
        username: String,
        password: String,
    },
    Exec(ExecConfig),
}

#[derive(Clone)]
pub(super) struct Impersonation {
    pub user: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl Config {
    /// The server at `url`, trusted through the system's roots, with no credentials but those in the URL.
    ///
    /// A path in the URL is put before that of every request. A malformed URL is reported by
    /// [`HttpTransport::new`](super::HttpTransport::new).
    pub fn new(url: impl AsRef<str>) -> Self {
        Self::anonymous(url.as_ref(), "http", &Environment::of_process())
    }

    /// Replaces the `User-Agent`. The API server records the part before the first `/` as the manager of the
    /// fields that we write.
    pub fn with_user_agent(mut self, user_agent: impl Into<String>) -> Self {
        self.user_agent = user_agent.into();
        self
    }

    /// Sends the bearer token in this file, in place of any other. The file is read again as it rotates.
    pub fn with_token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.auth = Auth::TokenFile { file: Source::file("the token file", path.into()), fallback: None };
        self
    }

    /// The context's namespace, else the Pod's, else `default`.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The server's URL, safe to log.
    pub fn server(&self) -> &str {
        self.server.as_ref().map_or("(invalid URL)", |url| url.as_str().trim_end_matches('/'))
    }

    /// The server's `host:port`.
    pub fn host(&self) -> String {
        let Ok(url) = &self.server else { return self.server().to_owned() };
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
    }

    pub(super) fn url(&self) -> Result<&Url, ConfigError> {
        self.server.as_ref().map_err(|problem| ConfigError::invalid("the server's URL", problem))
    }

    /// The proxy that requests go through, if any.
    pub(super) fn proxy(&self) -> Result<Option<Url>, ConfigError> {
        match &self.proxy_url {
            Some(url) => Ok(Some(url.clone())),
            None => proxy::from_environment(self.url()?, &self.environment),
        }
    }

    fn anonymous(server: &str, default_scheme: &str, environment: &Environment) -> Self {
        let mut server = parse_server(server, default_scheme);
        Self {
            auth: server.as_mut().map_or(Auth::None, take_user_info),
            server,
            namespace: "default".to_owned(),
            user_agent: default_user_agent(),
            trust: Trust::SystemRoots,
            tls_server_name: None,
            client_certificate: None,
            impersonation: None,
            proxy_url: None,
            environment: environment.clone(),
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let auth = match self.auth {
            Auth::None => "none",
            Auth::Token(_) => "token",
            Auth::TokenFile { .. } => "token file",
            Auth::Basic { .. } => "password",
            Auth::Exec(_) => "exec plugin",
        };
        f.debug_struct("Config")
            .field("server", &self.server())
            .field("namespace", &self.namespace)
            .field("auth", &auth)
            .field("client_certificate", &self.client_certificate.is_some())
            .field("user_agent", &self.user_agent)
            .finish_non_exhaustive()
    }
}

fn parse_server(text: &str, default_scheme: &str) -> Result<Url, String> {
    let mut url = parse_url(text, default_scheme)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("must start with https:// or http://".to_owned());
    }
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

/// Takes `user:password@` out of a URL, which makes the URL safe to show.
fn take_user_info(url: &mut Url) -> Auth {
    if url.username().is_empty() && url.password().is_none() {
        return Auth::None;
    }
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let auth = Auth::Basic { username: decode(url.username()), password: decode(url.password().unwrap_or_default()) };
    // These fail only for a URL without a host, which an HTTP one cannot be.
    let _ = (url.set_username(""), url.set_password(None));
    auth
}

fn default_user_agent() -> String {
    use std::env::consts::{ARCH, OS};
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or("unknown");
    format!("{name}/v{} ({OS}/{ARCH}) kubeloop", env!("CARGO_PKG_VERSION"))
}
