//! Values as people and tools write them.

use url::Url;

/// Go cannot tell an empty string from a missing one, so tools write either.
pub(super) fn given(value: Option<&String>) -> Option<&str> {
    value.map(String::as_str).filter(|value| !value.is_empty())
}

pub(super) fn parse_url(text: &str, default_scheme: &str) -> Result<Url, String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("{default_scheme}://{text}") };
    Url::parse(&text).map_err(|error| format!("is not a URL: {error}"))
}
