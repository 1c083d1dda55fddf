//! Who we are at this moment. Mirrors `transport/token_source.go` and `cert_rotation.go`.

use std::{sync::Arc, time::Duration};

use http::HeaderValue;

use super::{credential::Credential, exec::Plugin, headers, identity::TlsIdentity, reloading::Reloading};
use crate::client::{
    Config, ConfigError, TransportError,
    config::{Auth, ClientCertificate},
};

/// The kubelet replaces a Pod's token at least two minutes before it expires.
const TOKEN_MAX_AGE: Duration = Duration::from_secs(50);
const CERTIFICATE_MAX_AGE: Duration = Duration::from_secs(1);

pub(super) struct Credentials {
    authorization: Authorization,
    identity: Option<Reloading<TlsIdentity>>,
}

enum Authorization {
    Fixed(Option<HeaderValue>),
    File(Reloading<HeaderValue>),
    /// A plugin may supply the client certificate as well.
    Plugin(Box<Plugin>),
}

impl Credentials {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let authorization = match config.auth.clone() {
            Auth::None => Authorization::Fixed(None),
            Auth::Token(token) => Authorization::Fixed(Some(headers::bearer(&token)?)),
            Auth::Basic { username, password } => Authorization::Fixed(Some(headers::basic(&username, &password)?)),
            Auth::TokenFile { file, fallback } => {
                let fallback = fallback.as_ref().map(headers::bearer).transpose()?;
                let max_age = file.may_rotate().then_some(TOKEN_MAX_AGE);
                Authorization::File(Reloading::new(max_age, fallback, move || headers::bearer(&file))?)
            }
            Auth::Exec(exec) => Authorization::Plugin(Box::new(Plugin::new(exec))),
        };
        let identity = config.client_certificate.clone().map(|ClientCertificate { chain, key }| {
            let max_age = (chain.may_rotate() && key.may_rotate()).then_some(CERTIFICATE_MAX_AGE);
            Reloading::new(max_age, None, move || TlsIdentity::read(&chain, &key))
        });
        Ok(Self { authorization, identity: identity.transpose()? })
    }

    pub async fn current(&self) -> Result<Arc<Credential>, TransportError> {
        let authorization = match &self.authorization {
            Authorization::Fixed(header) => header.clone(),
            Authorization::File(header) => Some(header.get()),
            Authorization::Plugin(plugin) => return plugin.credential().await,
        };
        Ok(Credential::new(authorization, self.configured_identity()))
    }

    /// The client certificate, unless it takes a plugin to get one.
    pub fn configured_identity(&self) -> Option<TlsIdentity> {
        self.identity.as_ref().map(Reloading::get)
    }
}
