//! Keys and signatures, as far as Go's TLS takes them.
//!
//! rustls runs on ring here, which lacks P-521, large RSA keys and ECDSA with SHA-512. AWS-LC has them, so it does all
//! signing and checking. rustls' own feature for AWS-LC stays off: with two providers turned on, every other user of
//! rustls in the same program that does not name one would panic.

use std::sync::Arc;

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaEncoding, RsaKeyPair},
};
use rustls::{
    SignatureAlgorithm, SignatureScheme as Scheme,
    crypto::WebPkiSupportedAlgorithms,
    sign::{Signer, SigningKey},
};
use webpki::aws_lc_rs as check;

/// `all` is for the signatures in certificates, and `mapping` for those in a handshake. TLS 1.3 uses only the first
/// algorithm of a scheme.
pub(super) static VERIFICATION: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: &[
        check::ECDSA_P256_SHA256,
        check::ECDSA_P256_SHA384,
        check::ECDSA_P256_SHA512,
        check::ECDSA_P384_SHA256,
        check::ECDSA_P384_SHA384,
        check::ECDSA_P384_SHA512,
        check::ECDSA_P521_SHA256,
        check::ECDSA_P521_SHA384,
        check::ECDSA_P521_SHA512,
        check::ED25519,
        check::RSA_PSS_2048_8192_SHA256_LEGACY_KEY,
        check::RSA_PSS_2048_8192_SHA384_LEGACY_KEY,
        check::RSA_PSS_2048_8192_SHA512_LEGACY_KEY,
        check::RSA_PKCS1_2048_8192_SHA256,
        check::RSA_PKCS1_2048_8192_SHA384,
        check::RSA_PKCS1_2048_8192_SHA512,
        check::RSA_PKCS1_2048_8192_SHA256_ABSENT_PARAMS,
        check::RSA_PKCS1_2048_8192_SHA384_ABSENT_PARAMS,
        check::RSA_PKCS1_2048_8192_SHA512_ABSENT_PARAMS,
    ],
    mapping: &[
        (
            Scheme::ECDSA_NISTP256_SHA256,
            &[check::ECDSA_P256_SHA256, check::ECDSA_P384_SHA256, check::ECDSA_P521_SHA256],
        ),
        (
            Scheme::ECDSA_NISTP384_SHA384,
            &[check::ECDSA_P384_SHA384, check::ECDSA_P256_SHA384, check::ECDSA_P521_SHA384],
        ),
        (
            Scheme::ECDSA_NISTP521_SHA512,
            &[check::ECDSA_P521_SHA512, check::ECDSA_P256_SHA512, check::ECDSA_P384_SHA512],
        ),
        (Scheme::ED25519, &[check::ED25519]),
        (Scheme::RSA_PSS_SHA512, &[check::RSA_PSS_2048_8192_SHA512_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA384, &[check::RSA_PSS_2048_8192_SHA384_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA256, &[check::RSA_PSS_2048_8192_SHA256_LEGACY_KEY]),
        (Scheme::RSA_PKCS1_SHA512, &[check::RSA_PKCS1_2048_8192_SHA512]),
        (Scheme::RSA_PKCS1_SHA384, &[check::RSA_PKCS1_2048_8192_SHA384]),
        (Scheme::RSA_PKCS1_SHA256, &[check::RSA_PKCS1_2048_8192_SHA256]),
    ],
};

static RSA_SCHEMES: [(Scheme, &dyn RsaEncoding); 6] = [
    (Scheme::RSA_PSS_SHA512, &signature::RSA_PSS_SHA512),
    (Scheme::RSA_PSS_SHA384, &signature::RSA_PSS_SHA384),
    (Scheme::RSA_PSS_SHA256, &signature::RSA_PSS_SHA256),
    (Scheme::RSA_PKCS1_SHA512, &signature::RSA_PKCS1_SHA512),
    (Scheme::RSA_PKCS1_SHA384, &signature::RSA_PKCS1_SHA384),
    (Scheme::RSA_PKCS1_SHA256, &signature::RSA_PKCS1_SHA256),
];

/// A client's private key, and the scheme that it signs with.
#[derive(Clone, Debug)]
pub(super) enum PrivateKey {
    Rsa(Arc<RsaKeyPair>, Scheme, &'static dyn RsaEncoding),
    Ecdsa(Arc<EcdsaKeyPair>, Scheme),
    Ed25519(Arc<Ed25519KeyPair>),
}

impl PrivateKey {
    /// Reads PKCS#1, PKCS#8 or SEC1, whichever it is.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        if let Ok(key) = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)) {
            let (scheme, encoding) = RSA_SCHEMES[0];
            return Some(Self::Rsa(Arc::new(key), scheme, encoding));
        }
        for (curve, scheme) in [
            (&signature::ECDSA_P256_SHA256_ASN1_SIGNING, Scheme::ECDSA_NISTP256_SHA256),
            (&signature::ECDSA_P384_SHA384_ASN1_SIGNING, Scheme::ECDSA_NISTP384_SHA384),
            (&signature::ECDSA_P521_SHA512_ASN1_SIGNING, Scheme::ECDSA_NISTP521_SHA512),
        ] {
            if let Ok(key) = EcdsaKeyPair::from_private_key_der(curve, der) {
                return Some(Self::Ecdsa(Arc::new(key), scheme));
            }
        }
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok().map(|key| Self::Ed25519(Arc::new(key)))
    }

    /// The public key, as it stands in a certificate.
    pub fn public_bytes(&self) -> &[u8] {
        match self {
            Self::Rsa(key, ..) => key.public_key().as_ref(),
            Self::Ecdsa(key, _) => key.public_key().as_ref(),
            Self::Ed25519(key) => key.public_key().as_ref(),
        }
    }
}

impl SigningKey for PrivateKey {
    fn choose_scheme(&self, offered: &[Scheme]) -> Option<Box<dyn Signer>> {
        if let Self::Rsa(key, ..) = self {
            let &(scheme, encoding) = RSA_SCHEMES.iter().find(|(scheme, _)| offered.contains(scheme))?;
            return Some(Box::new(Self::Rsa(key.clone(), scheme, encoding)));
        }
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self {
            Self::Rsa(..) => SignatureAlgorithm::RSA,
            Self::Ecdsa(..) => SignatureAlgorithm::ECDSA,
            Self::Ed25519(_) => SignatureAlgorithm::ED25519,
        }
    }
}

impl Signer for PrivateKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature = match self {
            Self::Rsa(key, _, encoding) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(*encoding, &SystemRandom::new(), message, &mut signature).map(|()| signature)
            }
            Self::Ecdsa(key, _) => key.sign(&SystemRandom::new(), message).map(|signature| signature.as_ref().to_vec()),
            Self::Ed25519(key) => key.try_sign(message).map(|signature| signature.as_ref().to_vec()),
        };
        signature.map_err(|_| rustls::Error::General("cannot sign with the client key".into()))
    }

    fn scheme(&self) -> Scheme {
        match self {
            Self::Rsa(_, scheme, _) | Self::Ecdsa(_, scheme) => *scheme,
            Self::Ed25519(_) => Scheme::ED25519,
        }
    }
}
