//! Which proxy, if any, stands between us and a server.
//!
//! The rules are those of Go's `httpproxy` package, since clusters are set up to suit kubectl. reqwest's own differ:
//! they send loopback traffic to the proxy, read `ALL_PROXY`, and know neither ports nor `*.` in `NO_PROXY`.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::{Host, Url};

use super::{ConfigError, Environment, text::parse_url};

pub(super) fn parse(place: &str, text: &str) -> Result<Url, ConfigError> {
    // In Go, `socks5` leaves name resolution to the proxy, which reqwest calls `socks5h`.
    let text = match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("socks5") => format!("socks5h://{rest}"),
        _ => text.to_owned(),
    };
    let url = parse_url(&text, "http").map_err(|problem| ConfigError::invalid(place, problem))?;
    // reqwest reads the host again by these stricter rules, and would go without a proxy if it could not.
    if url.host_str().is_none_or(|host| host.parse::<http::uri::Authority>().is_err()) {
        return Err(ConfigError::invalid(place, "has no valid host"));
    }
    match url.scheme() {
        "http" | "https" | "socks5h" => Ok(url),
        other => {
            Err(ConfigError::unsupported(place, format!("a proxy of scheme {other}"), "use http, https or socks5"))
        }
    }
}

pub(super) fn from_environment(server: &Url, environment: &Environment) -> Result<Option<Url>, ConfigError> {
    let variable = |name: &str| environment.get(name).or_else(|| environment.get(&name.to_lowercase()));
    let name = if server.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(proxy) = variable(name) else { return Ok(None) };

    let mut exceptions = variable("NO_PROXY").unwrap_or_default().split(',');
    if is_loopback(server) || exceptions.any(|exception| covers(&exception.trim().to_lowercase(), server)) {
        return Ok(None);
    }
    parse(name, proxy).map(Some)
}

fn address(server: &Url) -> Option<IpAddr> {
    match server.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
        Host::Domain(_) => None,
    }
}

fn is_loopback(server: &Url) -> bool {
    server.domain() == Some("localhost") || address(server).is_some_and(|address| address.is_loopback())
}

/// Whether one entry of `NO_PROXY` applies to the server. Names are never resolved to compare them with addresses.
fn covers(exception: &str, server: &Url) -> bool {
    let (address, port) = (address(server), server.port_or_known_default());
    if exception == "*" {
        return true;
    }
    if let Ok(range) = exception.parse::<IpNet>() {
        return address.is_some_and(|address| range.contains(&address));
    }
    if let Ok(only) = exception.parse::<IpAddr>() {
        return address == Some(only);
    }
    if let Ok(only) = exception.parse::<SocketAddr>() {
        return address == Some(only.ip()) && port == Some(only.port());
    }

    let pattern = match exception.split_once(':') {
        Some((pattern, only)) if only.parse().ok() == port => pattern,
        Some(_) => return false,
        None => exception,
    };
    let Some(name) = server.domain().filter(|_| !pattern.is_empty()) else { return false };
    match pattern.strip_prefix("*.").or_else(|| pattern.strip_prefix('.')) {
        Some(parent) => name.ends_with(&format!(".{parent}")),
        None => name == pattern || name.ends_with(&format!(".{pattern}")),
    }
}
