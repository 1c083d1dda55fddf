//! The configuration that the kubelet gives every Pod. Mirrors `rest.InClusterConfig`.

use std::fs;

use super::{Auth, Config, ConfigError, Environment, Source, Trust};

const HOST: &str = "KUBERNETES_SERVICE_HOST";
const PORT: &str = "KUBERNETES_SERVICE_PORT";

/// Whether this is a Pod with a service account.
pub(super) fn is_available(environment: &Environment) -> bool {
    environment.get(HOST).is_some()
        && environment.get(PORT).is_some()
        && environment.service_account_dir.join("token").is_file()
}

pub(super) fn config(environment: &Environment) -> Result<Config, ConfigError> {
    let (Some(host), Some(port)) = (environment.get(HOST), environment.get(PORT)) else {
        return Err(ConfigError::NotFound { reason: format!("this is not a Pod, where {HOST} and {PORT} are set") });
    };
    let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let mut config = Config::anonymous(&address, "https", environment);
    if let Err(problem) = &config.server {
        return Err(ConfigError::invalid(format!("{HOST}:{PORT}"), problem));
    }

    let file = |name| Source::file("service account", environment.service_account_dir.join(name));
    let (token, authority) = (file("token"), file("ca.crt"));
    token.read()?;
    config.auth = Auth::TokenFile { file: token, fallback: None };
    match authority.certificates() {
        Ok(_) => config.trust = Trust::Authority(authority),
        Err(error) => tracing::warn!(%error, "trusting the system's roots in place of the cluster's"),
    }
    config.namespace = namespace(environment);
    Ok(config)
}

/// The Pod's namespace, or `default` outside a Pod.
pub(super) fn namespace(environment: &Environment) -> String {
    let of_pod = || match environment.get("POD_NAMESPACE") {
        Some(namespace) => Some(namespace.to_owned()),
        None => Some(fs::read_to_string(environment.service_account_dir.join("namespace")).ok()?.trim().to_owned()),
    };
    let namespace = if is_available(environment) { of_pod() } else { None };
    namespace.filter(|namespace| !namespace.is_empty()).unwrap_or_else(|| "default".to_owned())
}
