//! How connections are made: every setting that we give reqwest.

use std::{sync::Arc, time::Duration};

use reqwest::{
    Client, Proxy,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect, retry,
};
use rustls::pki_types::ServerName;
use url::Url;

use super::{
    headers,
    identity::TlsIdentity,
    tls::{self, Roots},
    tunnel::{SendError, SendFn, TunnelSettings},
};
use crate::client::{Config, ConfigError};

/// Covers the TLS handshake too.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(30);
const PING_AFTER_SILENCE: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// Over HTTP/1.1. The server sends one for each of its warnings, and hyper's own limit is 100.
const MOST_HEADERS: usize = 1024;
const IDLE_CONNECTIONS: usize = 25;
/// Each stream has a far smaller window of its own. Were this one small too, a few watches that are not being read
/// would use it up and stall every request on the connection.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// Sends requests on connections of its own. Clones share them.
#[derive(Clone)]
pub(super) enum HttpClient {
    Plain(Client),
    Tunnelled(Arc<SendFn>),
}

impl HttpClient {
    pub async fn execute(self, request: reqwest::Request) -> Result<reqwest::Response, SendError> {
        match self {
            Self::Plain(client) => Ok(client.execute(request).await?),
            Self::Tunnelled(send) => send(request).await,
        }
    }
}

pub(super) struct Connector {
    /// The server's URL as reqwest is given it.
    base: Url,
    /// The host to dial, where `base` names another.
    real_host: Option<String>,
    server_name: Option<ServerName<'static>>,
    proxy: Option<Url>,
    /// Each request has it already, but not the one that asks a proxy for a tunnel.
    user_agent: http::HeaderValue,
    http2: bool,
    /// Zero turns pings off.
    ping_after: Duration,
    ping_timeout: Duration,
}

impl Connector {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let (mut base, proxy) = (config.url()?.clone(), config.proxy()?);
        let bad_name = || ConfigError::invalid("tls-server-name", "is not a host name or an IP address");
        let server_name =
            config.tls_server_name.clone().map(ServerName::try_from).transpose().map_err(|_| bad_name())?;

        // Gateways route by the name in the TLS handshake, which reqwest takes from the URL. So the name goes into
        // the URL and resolves to the real host. A proxy would resolve it itself, so that takes `tunnel.rs`.
        let mut real_host = None;
        if let (Some(ServerName::DnsName(name)), None) = (&server_name, &proxy) {
            real_host = base.host_str().map(|host| host.trim_matches(['[', ']']).to_owned());
            base.set_host(Some(name.as_ref())).map_err(|_| bad_name())?;
        }

        let seconds = |name| Some(Duration::from_secs(config.environment.get(name)?.parse::<u32>().ok()?.into()));
        Ok(Self {
            base,
            real_host,
            server_name,
            proxy,
            user_agent: headers::user_agent(config)?,
            http2: config.environment.get("DISABLE_HTTP2").is_none(),
            ping_after: seconds("HTTP2_READ_IDLE_TIMEOUT_SECONDS").unwrap_or(PING_AFTER_SILENCE),
            ping_timeout: seconds("HTTP2_PING_TIMEOUT_SECONDS").filter(|time| !time.is_zero()).unwrap_or(PING_TIMEOUT),
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.proxy.iter().chain([&self.base]).any(|url| url.scheme() == "https")
    }

    /// Sets the parts one by one, so that no path can lead to another host.
    pub fn url(&self, path_and_query: &str) -> Url {
        let (path, query) = path_and_query.split_once('?').map_or((path_and_query, None), |(p, q)| (p, Some(q)));
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        url.set_query(query);
        url
    }

    /// The name for the TLS handshake, if reqwest would not get it right behind a proxy.
    fn name_for_a_tunnel(&self) -> Option<ServerName<'static>> {
        match (&self.server_name, self.base.host()) {
            (Some(name @ ServerName::DnsName(_)), _) => Some(name.clone()),
            (Some(address), _) if self.base.scheme() == "https" => Some(address.clone()),
            // It would leave the brackets on.
            (_, Some(url::Host::Ipv6(address))) if self.base.scheme() == "https" => Some(address.into()),
            _ => None,
        }
    }

    /// A client with no connections yet.
    pub fn client(&self, roots: Roots, identity: Option<&TlsIdentity>) -> Result<HttpClient, ConfigError> {
        let mut tls = tls::client_config(roots, self.server_name.clone(), identity)
            .map_err(|error| ConfigError::invalid("TLS settings", error.to_string()))?;
        let ping_after = Some(self.ping_after).filter(|time| !time.is_zero());
        if let (Some(proxy), Some(server_name)) = (&self.proxy, self.name_for_a_tunnel()) {
            let settings = TunnelSettings {
                proxy,
                user_agent: &self.user_agent,
                tls,
                server_name,
                http2: self.http2,
                connect_timeout: CONNECT_TIMEOUT,
                most_headers: MOST_HEADERS,
                connection_window: CONNECTION_WINDOW,
                ping_after,
                ping_timeout: self.ping_timeout,
            };
            return settings.client().map(HttpClient::Tunnelled);
        }
        // A handshake cannot name an address, and must not name the URL's host in its place.
        tls.enable_sni = self.proxy.is_some() || !matches!(self.server_name, Some(ServerName::IpAddress(_)));
        tls.alpn_protocols = if self.http2 { vec!["h2".into(), "http/1.1".into()] } else { vec!["http/1.1".into()] };

        let mut builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(TCP_KEEP_ALIVE)
            .http1_max_headers(MOST_HEADERS)
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            // A quiet watch and a dead connection look alike until one of them fails to answer a ping.
            .http2_keep_alive_interval(ping_after)
            .http2_keep_alive_timeout(self.ping_timeout)
            .http2_keep_alive_while_idle(true);
        // Otherwise the kernel gives up on lost packets after 30 s, however long a ping may take.
        #[cfg(target_os = "linux")]
        if self.ping_timeout > Duration::from_secs(30) {
            builder = builder.tcp_user_timeout(self.ping_timeout);
        }
        if let Some(url) = &self.proxy {
            // reqwest's error would quote the URL, password and all.
            let proxy = Proxy::all(url.clone()).map_err(|_| ConfigError::invalid("the proxy's URL", "has no host"))?;
            builder = builder.proxy(proxy).user_agent(self.user_agent.clone());
        }
        if let Some(host) = &self.real_host {
            builder = builder.dns_resolver(ResolveTo(host.clone()));
        }
        builder
            .build()
            .map(HttpClient::Plain)
            .map_err(|error| ConfigError::invalid("HTTP settings", error.without_url().to_string()))
    }
}

/// Answers every name with the addresses of one host.
struct ResolveTo(String);

impl Resolve for ResolveTo {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        // Port 0 stands for the URL's.
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
