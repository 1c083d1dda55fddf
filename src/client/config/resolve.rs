//! From a context to a [`Config`]. Mirrors `tools/clientcmd/client_config.go` and `validation.go`.
//!
//! Only the selected cluster and user are checked, so a broken entry for another cluster does no harm.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use url::Url;

use super::{
    Auth, ClientCertificate, Config, ConfigError, Environment, ExecConfig, Impersonation, Source, Trust, in_cluster,
    kubeconfig::{Cluster, KubeContext, User, strings},
    merge::{Defined, Merged},
    proxy,
    text::given,
};

pub(super) fn config(
    merged: &Merged,
    context: Option<&str>,
    master: Option<&str>,
    environment: &Environment,
) -> Result<Config, ConfigError> {
    let (no_context, no_cluster, no_user) = (Defined::<KubeContext>::default(), Defined::default(), Defined::default());
    let context = match context {
        None => &no_context,
        Some(name) => merged.contexts.get(name).ok_or_else(|| {
            let problem = format!("there is no context {name:?}; the contexts are {}", merged.context_names());
            ConfigError::invalid(&merged.searched, problem)
        })?,
    };
    let cluster_name = context.value.cluster.as_deref().unwrap_or_default();
    let cluster = match merged.clusters.get(cluster_name) {
        Some(cluster) => cluster,
        None if master.is_some() => &no_cluster,
        None if cluster_name.is_empty() => return Err(context.invalid("names no cluster")),
        None => return Err(context.invalid(format!("its cluster {cluster_name:?} is not defined"))),
    };
    let user_name = context.value.user.as_deref().unwrap_or_default();
    let user = merged.users.get(user_name).unwrap_or(&no_user);

    let server = master.or(given(cluster.value.server.as_ref())).ok_or_else(|| cluster.invalid("has no server"))?;
    let trust = trust(cluster)?;
    let client_certificate = client_certificate(user)?;
    let uses_tls = client_certificate.is_some() || !matches!(trust, Trust::SystemRoots);
    let mut config = Config::anonymous(server, if uses_tls { "https" } else { "http" }, environment);
    let is_https = match &config.server {
        Ok(url) => url.scheme() == "https",
        Err(problem) if master.is_some() => return Err(ConfigError::invalid("--master", problem)),
        Err(problem) => return Err(ConfigError::invalid(cluster.field("server"), problem)),
    };

    config.namespace = match given(context.value.namespace.as_ref()) {
        Some(namespace) => namespace.to_owned(),
        None => in_cluster::namespace(environment),
    };
    config.impersonation = impersonation(user)?;
    if let Some(url) = given(cluster.value.proxy_url.as_ref()) {
        config.proxy_url = Some(proxy::parse(&cluster.field("proxy-url"), url)?);
    }
    // Anyone on the path could read a credential that is sent without TLS.
    if !is_https {
        return Ok(config);
    }

    if !user_name.is_empty() && !merged.users.contains_key(user_name) {
        return Err(context.invalid(format!("its user {user_name:?} is not defined")));
    }
    config.trust = trust;
    config.client_certificate = client_certificate;
    // The name belongs to the server that was overridden.
    if master.is_none() {
        config.tls_server_name = tls_server_name(cluster)?;
    }
    let auth = auth(user, &cluster.value, &config)?;
    // A password in the server's URL comes first, as it does in Go.
    if matches!(config.auth, Auth::None) {
        config.auth = auth;
    }
    Ok(config)
}

fn trust(cluster: &Defined<Cluster>) -> Result<Trust, ConfigError> {
    let Cluster { certificate_authority: path, certificate_authority_data: data, .. } = &cluster.value;
    let authority = file_or_data(cluster, "certificate-authority", path.as_ref(), data.as_ref())?;
    match (authority, cluster.value.insecure_skip_tls_verify.unwrap_or_default()) {
        (None, false) => Ok(Trust::SystemRoots),
        (None, true) => Ok(Trust::Anything),
        (Some(authority), false) => Ok(Trust::Authority(authority)),
        (Some(_), true) => Err(cluster.invalid("has both a certificate authority and insecure-skip-tls-verify")),
    }
}

fn tls_server_name(cluster: &Defined<Cluster>) -> Result<Option<String>, ConfigError> {
    let name = given(cluster.value.tls_server_name.as_ref());
    if name.is_some_and(|name| ServerName::try_from(name).is_err()) {
        return Err(ConfigError::invalid(cluster.field("tls-server-name"), "is not a host name or an IP address"));
    }
    Ok(name.map(str::to_owned))
}

fn client_certificate(user: &Defined<User>) -> Result<Option<ClientCertificate>, ConfigError> {
    let User { client_certificate, client_certificate_data, client_key, client_key_data, .. } = &user.value;
    let chain =
        file_or_data(user, "client-certificate", client_certificate.as_ref(), client_certificate_data.as_ref())?;
    let Some(chain) = chain else { return Ok(None) };
    let key = file_or_data(user, "client-key", client_key.as_ref(), client_key_data.as_ref())?
        .ok_or_else(|| user.invalid("has a client certificate, but neither client-key nor client-key-data"))?;
    Ok(Some(ClientCertificate { chain, key }))
}

/// Reads a pair of fields such as `client-key` and `client-key-data`.
fn file_or_data<T>(
    entry: &Defined<T>,
    field: &str,
    path: Option<&String>,
    data: Option<&String>,
) -> Result<Option<Source>, ConfigError> {
    match (given(path), given(data)) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(entry.invalid(format!("has both {field} and {field}-data"))),
        (Some(path), None) => {
            let source = Source::file(entry.field(field), entry.path(path));
            let bytes = source.read()?;
            Ok(Some(if source.may_rotate() { source } else { Source::inline(source.place(), bytes) }))
        }
        (None, Some(data)) => {
            let place = entry.field(&format!("{field}-data"));
            // `base64` and editors wrap long lines.
            let unwrapped: String = data.split_ascii_whitespace().collect();
            let bytes = BASE64_STANDARD.decode(unwrapped).map_err(|_| ConfigError::invalid(&place, "is not base64"))?;
            Ok(Some(Source::inline(place, bytes)))
        }
    }
}

fn auth(user: &Defined<User>, cluster: &Cluster, config: &Config) -> Result<Auth, ConfigError> {
    let User { token, token_file, username, password, auth_provider, exec, .. } = &user.value;
    if let Some(provider) = auth_provider {
        let form = format!("auth-provider {:?}", provider.name.as_deref().unwrap_or_default());
        let advice = "use an exec plugin, such as kubelogin or gke-gcloud-auth-plugin";
        return Err(ConfigError::unsupported(&user.place, form, advice));
    }
    let mut plugin = exec.as_ref().map(|exec| ExecConfig::new(user, exec)).transpose()?;
    if let Some(plugin) = &mut plugin
        && exec.as_ref().is_some_and(|exec| exec.provide_cluster_info == Some(true))
    {
        plugin.cluster = Some(cluster_info(cluster, config)?);
    }

    let token = given(token.as_ref()).map(|token| Source::inline(user.field("token"), token));
    let token_file = given(token_file.as_ref()).map(|path| Source::file(user.field("tokenFile"), user.path(path)));
    let (username, password) = (username.clone().unwrap_or_default(), password.clone().unwrap_or_default());
    // As in kubectl, a password alone is not sent, and is in the way only of a `token`.
    let has_password = !username.is_empty() || (!password.is_empty() && token.is_some());
    match (token, token_file) {
        (None, None) if has_password => Ok(Auth::Basic { username, password }),
        _ if has_password => Err(user.invalid("has both a token and a username or password")),
        (fallback, Some(file)) => Ok(Auth::TokenFile { file, fallback }),
        (Some(token), None) => Ok(Auth::Token(token)),
        // A plugin is the last resort: it does not run if there is any other credential.
        (None, None) => Ok(plugin.filter(|_| config.client_certificate.is_none()).map_or(Auth::None, Auth::Exec)),
    }
}

fn impersonation(user: &Defined<User>) -> Result<Option<Impersonation>, ConfigError> {
    let User { r#as, as_uid, as_groups, as_extra, .. } = &user.value;
    let uid = given(as_uid.as_ref()).map(str::to_owned);
    let groups = strings(as_groups);
    let extra = as_extra.clone().unwrap_or_default();
    match given(r#as.as_ref()) {
        Some(name) => {
            let extra = extra.into_iter().map(|(key, values)| (key, strings(&values))).collect();
            Ok(Some(Impersonation { user: name.to_owned(), uid, groups, extra }))
        }
        None if uid.is_none() && groups.is_empty() && extra.is_empty() => Ok(None),
        None => Err(user.invalid("has as-uid, as-groups or as-user-extra, but no user to impersonate in `as`")),
    }
}

/// What `provideClusterInfo` tells the plugin about the connection.
fn cluster_info(cluster: &Cluster, config: &Config) -> Result<Value, ConfigError> {
    /// The cluster extension whose content is meant for the plugin.
    const EXTENSION: &str = "client.authentication.k8s.io/exec";
    // A plugin may look its login up by this text, so it gets it as written, unless that differs in more than spelling.
    let is_the_same = |written: &&str| written.parse::<Url>().is_ok_and(|url| config.server.as_ref() == Ok(&url));
    let server = given(cluster.server.as_ref()).filter(is_the_same).unwrap_or(config.server());
    let mut info = json!({"server": server});
    match &config.trust {
        Trust::SystemRoots => {}
        Trust::Authority(source) => info["certificate-authority-data"] = BASE64_STANDARD.encode(source.read()?).into(),
        Trust::Anything => info["insecure-skip-tls-verify"] = true.into(),
    }
    if let Some(name) = &config.tls_server_name {
        info["tls-server-name"] = name.as_str().into();
    }
    if let Some(url) = given(cluster.proxy_url.as_ref()) {
        info["proxy-url"] = url.into();
    }
    if cluster.disable_compression == Some(true) {
        info["disable-compression"] = true.into();
    }
    let extension =
        cluster.extensions.iter().flatten().flatten().find(|extension| extension.name.as_deref() == Some(EXTENSION));
    info["config"] = extension.and_then(|extension| extension.value.clone()).unwrap_or_default();
    Ok(info)
}
