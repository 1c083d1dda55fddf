//! Sorts reqwest's errors by the recovery that they call for.
//!
//! Go compares messages. We walk the chain of sources and ask the first layer that knows what happened.

use std::{error::Error, io};

use rustls::{AlertDescription as Alert, CertificateError};

use crate::client::{Failure, TransportError};

pub(super) fn convert(host: &str, error: &(dyn Error + 'static)) -> TransportError {
    let chain = || std::iter::successors(error.source(), |&error| cause(error));
    let is_timeout = error.downcast_ref().is_some_and(reqwest::Error::is_timeout);
    let failure = chain().find_map(classify).unwrap_or(if is_timeout { Failure::Timeout } else { Failure::Other });
    // The outermost text adds nothing but the URL, and calls a broken connection an error in decoding.
    let detail = error
        .source()
        .map_or("the request failed".into(), |cause| TransportError::from_chain(failure, cause).to_string());
    match chain().find_map(|error| in_plain_words(error.downcast_ref()?)) {
        Some(words) => TransportError::new(failure, format!("{host}: {words} ({detail})")),
        None => TransportError::new(failure, format!("{host}: {detail}")),
    }
}

/// What is wrong with a server's TLS, where rustls only has a code for it.
fn in_plain_words(error: &rustls::Error) -> Option<&'static str> {
    if let rustls::Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity) = error {
        return Some(
            "the server refused the TLS handshake; it may want a client certificate, or lack what we offer: AES-GCM \
             or ChaCha20, with X25519, P-256 or P-384",
        );
    }
    let rustls::Error::InvalidCertificate(problem) = error else { return None };
    Some(match problem {
        CertificateError::UnknownIssuer => {
            "the server's certificate is not from an authority that we were told to trust"
        }
        CertificateError::BadSignature => {
            "a signature by the server or its authority is wrong, or was made with an RSA key of less than 2048 bits"
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "the server's certificate is signed in a way that we do not accept; use SHA-256 or better, with RSA, \
             P-256, P-384, P-521 or Ed25519"
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "the server's certificate, or its authority's, has an extended key usage that does not name serverAuth"
        }
        CertificateError::Other(other) => match other.0.downcast_ref()? {
            webpki::Error::CaUsedAsEndEntity => {
                "the server's certificate is marked as an authority; issue it with CA:FALSE, or list it as the \
                 certificate-authority itself"
            }
            webpki::Error::EndEntityUsedAsCa => "the server's certificate is signed by one that is no authority",
            webpki::Error::UnsupportedCertVersion => "a certificate of the server's is older than X.509 version 3",
            webpki::Error::UnsupportedCriticalExtension => {
                "a certificate of the server's has a critical extension that we cannot check"
            }
            webpki::Error::NameConstraintViolation => {
                "the server's certificate has a name that its authority may not issue"
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// Like `Error::source`, which for these two types skips the error that they wrap.
fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return Some(error.get_ref()?);
    }
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        return Some(error.get_io()?);
    }
    error.source()
}

fn classify(error: &(dyn Error + 'static)) -> Option<Failure> {
    use io::ErrorKind as Kind;
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return match error.kind() {
            Kind::ConnectionRefused => Some(Failure::Refused),
            Kind::TimedOut => Some(Failure::Timeout),
            Kind::ConnectionReset
            | Kind::ConnectionAborted
            | Kind::NotConnected
            | Kind::BrokenPipe
            | Kind::UnexpectedEof => Some(Failure::Lost),
            _ => None,
        };
    }
    if error.is::<tower::timeout::error::Elapsed>() {
        return Some(Failure::Timeout);
    }
    if let Some(error) = error.downcast_ref::<hyper::Error>() {
        // hyper's only timer in a client is the one that waits for the answer to a ping.
        let lost = error.is_timeout() || error.is_incomplete_message() || error.is_canceled() || error.is_closed();
        return lost.then_some(Failure::Lost);
    }
    // `GOAWAY` or `RST_STREAM` from the server.
    error.downcast_ref::<h2::Error>()?.is_remote().then_some(Failure::Lost)
}
