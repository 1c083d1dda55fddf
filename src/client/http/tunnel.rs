//! A client that asks a proxy for one host, and then names another in the TLS handshake.
//!
//! That is what `tls-server-name` with a proxy means. reqwest takes both names from the URL, so this case is put
//! together from the parts that reqwest is itself made of. So is an IPv6 address behind a proxy, which it refuses.

use std::{error::Error, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, Uri, header::USER_AGENT};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, pki_types::ServerName};
use tower::{Service, timeout::Timeout, util::BoxCloneSyncService};
use url::Url;

use super::headers;
use crate::client::ConfigError;

pub(super) type SendError = Box<dyn Error + Send + Sync>;
pub(super) type SendFn =
    dyn Fn(reqwest::Request) -> BoxFuture<'static, Result<reqwest::Response, SendError>> + Send + Sync;

pub(super) struct TunnelSettings<'a> {
    pub proxy: &'a Url,
    pub user_agent: &'a HeaderValue,
    pub tls: ClientConfig,
    pub server_name: ServerName<'static>,
    pub http2: bool,
    pub connect_timeout: Duration,
    pub most_headers: usize,
    pub connection_window: u32,
    pub ping_after: Option<Duration>,
    pub ping_timeout: Duration,
}

impl TunnelSettings<'_> {
    pub fn client(&self) -> Result<Arc<SendFn>, ConfigError> {
        let is_socks = self.proxy.scheme() == "socks5h";
        let (host, port) = (self.proxy.host_str().unwrap_or_default(), self.proxy.port_or_known_default());
        let address =
            format!("{}://{host}:{}", if is_socks { "http" } else { self.proxy.scheme() }, port.unwrap_or(1080));
        let address: Uri = address.parse().map_err(|_| ConfigError::invalid("the proxy's URL", "has no host"))?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (self.proxy.username(), self.proxy.password());
        let login =
            (!user.is_empty() || password.is_some()).then(|| (decode(user), decode(password.unwrap_or_default())));

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // Besides the limit in `over`: this one is divided among the addresses of the proxy.
        tcp.set_connect_timeout(Some(self.connect_timeout));
        tcp.set_keepalive(Some(self.connect_timeout));
        let to_server = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls.clone())
            .https_only()
            .with_server_name_resolver(FixedServerNameResolver::new(self.server_name.clone()));

        if is_socks {
            let mut socks = SocksV5::new(address, tcp);
            if let Some((user, password)) = login {
                socks = socks.with_auth(user, password);
            }
            return Ok(if self.http2 {
                self.over(to_server.enable_all_versions().wrap_connector(socks))
            } else {
                self.over(to_server.enable_http1().wrap_connector(socks))
            });
        }
        let to_proxy = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http().enable_http1();
        let introduction = HeaderMap::from_iter([(USER_AGENT, self.user_agent.clone())]);
        let mut tunnel = Tunnel::new(address, to_proxy.wrap_connector(tcp)).with_headers(introduction);
        if let Some((user, password)) = login {
            tunnel = tunnel.with_auth(headers::basic(&user, &password)?);
        }
        Ok(if self.http2 {
            self.over(to_server.enable_all_versions().wrap_connector(tunnel))
        } else {
            self.over(to_server.enable_http1().wrap_connector(tunnel))
        })
    }

    fn over<C>(&self, connector: C) -> Arc<SendFn>
    where
        C: Service<Uri, Error: Into<SendError>, Future: Send> + Clone + Send + Sync + 'static,
        C::Response: Connection + Read + Write + Unpin + Send,
    {
        let connector = BoxCloneSyncService::new(Timeout::new(connector, self.connect_timeout));
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http1_max_headers(self.most_headers)
            .http2_initial_connection_window_size(self.connection_window)
            .http2_keep_alive_interval(self.ping_after)
            .http2_keep_alive_timeout(self.ping_timeout)
            .http2_keep_alive_while_idle(true)
            .build::<_, reqwest::Body>(connector);
        Arc::new(move |request| {
            let client = client.clone();
            async move { Ok(client.request(request.try_into()?).await?.map(reqwest::Body::wrap).into()) }.boxed()
        })
    }
}
