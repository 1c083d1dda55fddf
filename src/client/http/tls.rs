//! Deciding whether a server is the one we mean. Mirrors `transport/transport.go`.
//!
//! rustls does the checking. A verifier of our own is needed for what Go allows beyond it: checking another name
//! than the one dialled, trusting a certificate because it is itself among the roots, and not checking at all.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::SingleCertAndKey,
};

use super::{algorithms, identity::TlsIdentity};
use crate::client::{ConfigError, config::Source};

/// What a server's certificate is checked against.
#[derive(Clone, Debug)]
pub(super) enum Roots {
    System(Arc<rustls_platform_verifier::Verifier>),
    Listed { certificates: Arc<[CertificateDer<'static>]>, store: Arc<RootCertStore> },
    Unchecked,
}

impl Roots {
    pub fn system() -> Result<Self, ConfigError> {
        rustls_platform_verifier::Verifier::new(provider())
            .map(|verifier| Self::System(Arc::new(verifier)))
            .map_err(|error| ConfigError::invalid("the system's root certificates", error.to_string()))
    }

    pub fn read(source: &Source) -> Result<Self, ConfigError> {
        let certificates = source.certificates()?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        if store.is_empty() {
            return Err(ConfigError::invalid(source.place(), "holds no well-formed X.509 certificate"));
        }
        Ok(Self::Listed { certificates: certificates.into(), store: Arc::new(store) })
    }

    /// Roots that vouch for no one.
    pub fn none() -> Self {
        Self::Listed { certificates: Arc::default(), store: Arc::new(RootCertStore::empty()) }
    }

    /// The certificates that a CA file supplied.
    pub fn listed(&self) -> &[CertificateDer<'static>] {
        match self {
            Self::Listed { certificates, .. } => certificates,
            Self::System(_) | Self::Unchecked => &[],
        }
    }
}

/// Passed to whatever needs it and never installed, so the process's default stays the application's choice.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, which no API server requires")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { signature_verification_algorithms: algorithms::VERIFICATION, ..ring::default_provider() })
}

/// TLS 1.2 or 1.3.
pub(super) fn client_config(
    roots: Roots,
    name: Option<ServerName<'static>>,
    identity: Option<&TlsIdentity>,
) -> Result<ClientConfig, Error> {
    let provider = provider();
    let verifier = Verifier { roots, name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(TlsIdentity(key)) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone()))),
        None => builder.with_no_client_auth(),
    })
}

#[derive(Debug)]
struct Verifier {
    roots: Roots,
    /// `tls-server-name`.
    name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name = self.name.as_ref().unwrap_or(dialled);
        match &self.roots {
            Roots::Unchecked => Ok(ServerCertVerified::assertion()),
            Roots::System(system) => system.verify_server_cert(leaf, intermediates, name, ocsp, now),
            Roots::Listed { certificates, store } => {
                let parsed = ParsedCertificate::try_from(leaf)?;
                let verify = |store, chain| {
                    verify_server_cert_signed_by_trust_anchor(&parsed, store, chain, now, self.algorithms.all)
                };
                let no_issuers = RootCertStore::empty();
                if certificates.contains(leaf) {
                    // With no issuer to try, any objection is to the certificate itself.
                    verify(&no_issuers, &[])
                        .or_else(|error| is_only_about_the_chain(&error).then_some(()).ok_or(error))?;
                } else {
                    verify(store, intermediates)?;
                }
                verify_server_name(&parsed, name)?;
                Ok(ServerCertVerified::assertion())
            }
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// A certificate that is itself a root needs no issuer, and may be marked as a CA, as `openssl req -x509` does.
/// webpki checks the dates before it raises either objection, so an expired certificate is still refused.
fn is_only_about_the_chain(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}
