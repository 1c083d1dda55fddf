//! A client certificate with its key.

use std::sync::Arc;

use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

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
        let signer = any_supported_type(&read_key(key)?).map_err(|_| {
            let advice = "use an intact RSA key of 2048 to 4096 bits, or one for P-256, P-384 or Ed25519";
            ConfigError::unsupported(&key.place(), "a private key of this type or size", advice)
        })?;
        let certificates = chain.certificates()?;

        // rustls has a check for this, but its parser refuses X.509 version 1, which is what `openssl x509 -req`
        // long produced and the API server accepts. In every version, a certificate holds its public key verbatim.
        if let (Some(leaf), Some(public_key)) = (certificates.first(), signer.public_key())
            && !contains(leaf, &public_key)
        {
            return Err(ConfigError::invalid(key.place(), "is not the key of the client certificate"));
        }
        Ok(Self(Arc::new(CertifiedKey::new(certificates, signer))))
    }
}

fn read_key(source: &Source) -> Result<PrivateKeyDer<'static>, ConfigError> {
    let pem = source.read()?;
    if contains(&pem, b"BEGIN ENCRYPTED PRIVATE KEY") || contains(&pem, b"Proc-Type: 4,ENCRYPTED") {
        let advice = "decrypt it with `openssl pkey`";
        return Err(ConfigError::unsupported(&source.place(), "an encrypted private key", advice));
    }
    // The parser's own errors quote the input.
    PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| ConfigError::invalid(source.place(), "holds no PEM private key in PKCS#1, PKCS#8 or SEC1 form"))
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
