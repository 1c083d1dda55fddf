//! The keys, certificates and token that one control plane runs on. All are made anew for it.

use std::{fs, io, path::Path};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes the files that the API server's flags name, and returns the administrator's token.
pub(super) fn write_all(dir: &Path) -> io::Result<String> {
    for (name, pem) in generate().map_err(io::Error::other)? {
        fs::write(dir.join(name), pem)?;
    }
    // The public half of a key that is thrown away at once: a handy source of unguessable bytes.
    let token = BASE64_URL_SAFE_NO_PAD.encode(KeyPair::generate().map_err(io::Error::other)?.public_key_raw());
    fs::write(dir.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
    Ok(token)
}

fn generate() -> Result<[(&'static str, String); 6], rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "kubeloop test authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server = CertificateParams::new(["127.0.0.1", "localhost", "kubernetes"].map(String::from))?;
    server.distinguished_name.push(DnType::CommonName, "kube-apiserver");
    let (server_key, token_key) = (KeyPair::generate()?, KeyPair::generate()?);
    Ok([
        ("ca.crt", authority.pem()),
        ("ca.key", authority.key().serialize_pem()),
        ("server.crt", server.signed_by(&server_key, &authority)?.pem()),
        ("server.key", server_key.serialize_pem()),
        ("sa.key", token_key.serialize_pem()),
        ("sa.pub", token_key.public_key_pem()),
    ])
}
