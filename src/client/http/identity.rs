//! A client certificate with its key.

use std::sync::Arc;

use rustls::{
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::algorithms::PrivateKey;
use crate::client::{ConfigError, config::Source};

#[derive(Clone)]
pub(super) struct TlsIdentity(pub Arc<CertifiedKey>);

impl PartialEq for TlsIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl TlsIdentity {
    /// Reads a PEM chain, leaf first, and its key in PKCS#1, PKCS#8 or SEC1 form.
    pub fn read(chain: &Source, key: &Source) -> Result<Self, ConfigError> {
        let signer = PrivateKey::from_der(read_key(key)?.secret_der()).ok_or_else(|| {
            let advice = "use an intact RSA key of 2048 to 8192 bits, or one for P-256, P-384, P-521 or Ed25519";
            ConfigError::unsupported(&key.place(), "a private key of this type or size", advice)
        })?;
        let certificates = chain.certificates()?;

        // rustls has a check for this, but its parser refuses X.509 version 1, which is what `openssl x509 -req`
        // long produced and the API server accepts. In every version, a certificate holds its public key verbatim.
        if certificates.first().is_some_and(|leaf| !contains(leaf, signer.public_bytes())) {
            return Err(ConfigError::invalid(key.place(), "is not the key of the client certificate"));
        }
        Ok(Self(Arc::new(CertifiedKey::new(certificates, Arc::new(signer)))))
    }
}

fn read_key(source: &Source) -> Result<PrivateKeyDer<'static>, ConfigError> {
    let pem = source.read()?;
    if contains(&pem, b"BEGIN ENCRYPTED PRIVATE KEY") || contains(&pem, b"Proc-Type: 4,ENCRYPTED") {
        let advice = "decrypt it with `openssl pkey`";
        return Err(ConfigError::unsupported(&source.place(), "an encrypted private key", advice));
    }
    // Tools label a key as they like. As in Go, any label that ends in `PRIVATE KEY` will do, and the content decides.
    let text = String::from_utf8_lossy(&pem);
    let relabelled = text.lines().map(|line| match line.trim_end().split_once(' ') {
        Some(("-----BEGIN", label)) if label.ends_with("PRIVATE KEY-----") => "-----BEGIN PRIVATE KEY-----",
        Some(("-----END", label)) if label.ends_with("PRIVATE KEY-----") => "-----END PRIVATE KEY-----",
        _ => line,
    });
    // The parser's own errors quote the input.
    PrivateKeyDer::from_pem_slice(Vec::from_iter(relabelled).join("\n").as_bytes())
        .map_err(|_| ConfigError::invalid(source.place(), "holds no PEM private key in PKCS#1, PKCS#8 or SEC1 form"))
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
