//! Files and values, as people and tools write them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use url::Url;

/// For a kubeconfig, a key, a token or a bundle of certificates. A kubeconfig of 2,000 clusters has about 12 MiB.
const MAX_FILE_BYTES: u64 = 32 << 20;

pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is longer than the limit of 32 MiB"));
    }
    Ok(bytes)
}

/// Go cannot tell an empty string from a missing one, so tools write either.
pub(super) fn given(value: Option<&String>) -> Option<&str> {
    value.map(String::as_str).filter(|value| !value.is_empty())
}

pub(super) fn parse_url(text: &str, default_scheme: &str) -> Result<Url, String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("{default_scheme}://{text}") };
    Url::parse(&text).map_err(|error| format!("is not a URL: {error}"))
}
