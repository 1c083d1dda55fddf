//! The headers that a configuration adds to requests. Mirrors `transport/round_trippers.go`.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header::USER_AGENT};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::client::{
    Config, ConfigError,
    config::{Impersonation, Source},
};

/// What is escaped in the key of an extra. The server unescapes every `%XX`, so escaping more than a header name
/// requires does no harm.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) fn user_agent(config: &Config) -> Result<HeaderValue, ConfigError> {
    value("the user agent", config.user_agent.as_bytes())
}

/// `User-Agent` and the impersonation headers.
pub(super) fn fixed(config: &Config) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    headers.insert(USER_AGENT, user_agent(config)?);
    let Some(Impersonation { user, uid, groups, extra }) = &config.impersonation else { return Ok(headers) };

    headers.insert("impersonate-user", value("kubeconfig field `as`", user.as_bytes())?);
    if let Some(uid) = uid {
        headers.insert("impersonate-uid", value("kubeconfig field as-uid", uid.as_bytes())?);
    }
    for group in groups {
        headers.append("impersonate-group", value("kubeconfig field as-groups", group.as_bytes())?);
    }
    for (key, items) in extra {
        let place = "kubeconfig field as-user-extra";
        let name = HeaderName::try_from(format!("impersonate-extra-{}", utf8_percent_encode(key, ESCAPED)))
            .map_err(|_| ConfigError::invalid(place, "has a key that is too long for an HTTP header"))?;
        for item in items {
            headers.append(&name, value(place, item.as_bytes())?);
        }
    }
    Ok(headers)
}

pub(super) fn bearer(source: &Source) -> Result<HeaderValue, ConfigError> {
    match source.read()?.trim_ascii() {
        [] => Err(ConfigError::invalid(source.place(), "is empty")),
        token => value(&source.place(), &[b"Bearer ", token].concat()),
    }
}

pub(super) fn basic(username: &str, password: &str) -> Result<HeaderValue, ConfigError> {
    value("the password", format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))).as_bytes())
}

fn value(place: &str, bytes: &[u8]) -> Result<HeaderValue, ConfigError> {
    HeaderValue::from_bytes(bytes)
        .map_err(|_| ConfigError::invalid(place, "holds a line break or another control character"))
}
