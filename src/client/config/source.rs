//! Certificates, keys and tokens, which a kubeconfig gives either inline or by path.

use std::path::PathBuf;

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{ConfigError, error::shown, text::read_file};

/// Bytes that may be secret, and the setting that they came from.
#[derive(Clone)]
pub(in crate::client) struct Source {
    setting: String,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Inline(Vec<u8>),
    File(PathBuf),
}

impl Source {
    pub fn inline(setting: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { setting: setting.into(), content: Content::Inline(bytes.into()) }
    }

    pub fn file(setting: impl Into<String>, path: PathBuf) -> Self {
        Self { setting: setting.into(), content: Content::File(path) }
    }

    /// Whether to read it again as time passes. To open a pipe again could wait for a writer that never comes.
    pub fn may_rotate(&self) -> bool {
        matches!(&self.content, Content::File(path) if path.is_file() || !path.exists())
    }

    /// Names the source in a message.
    pub fn place(&self) -> String {
        match &self.content {
            Content::Inline(_) => self.setting.clone(),
            Content::File(path) => format!("{} ({})", self.setting, shown(path)),
        }
    }

    pub fn read(&self) -> Result<Vec<u8>, ConfigError> {
        match &self.content {
            Content::Inline(bytes) => Ok(bytes.clone()),
            Content::File(path) => read_file(path).map_err(|cause| ConfigError::read(&self.setting, path, cause)),
        }
    }

    /// Reads one or more PEM certificates, ignoring whatever else stands between them.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        // Damaged blocks are skipped, as in Go. The parser's own errors quote the input, which may hold a key as well.
        let bytes = self.read()?;
        // Each is parsed alone, or one that lacks its end would swallow the next.
        let lines = Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n'));
        let pieces = lines.chunk_by(|_, line| !line.starts_with(b"-----BEGIN ")).map(<[_]>::concat);
        let blocks = Vec::from_iter(pieces.flat_map(|piece| Vec::from_iter(CertificateDer::pem_slice_iter(&piece))));
        let problem =
            if blocks.is_empty() { "holds no PEM certificate" } else { "holds a damaged or incomplete PEM block" };
        let found = Vec::from_iter(blocks.into_iter().flatten());
        if found.is_empty() {
            return Err(ConfigError::invalid(self.place(), problem));
        }
        Ok(found)
    }
}
