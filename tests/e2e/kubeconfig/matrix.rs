//! Certificates in every combination of key, encoding, label, signature and extension. They are made for each run.

use std::path::Path;

use serde_json::json;
use tokio::process::Command;

use super::judge::{Judge, Verdict, run};

/// A name, and the arguments of `openssl genpkey`.
const KEYS: [(&str, &str); 6] = [
    ("rsa2048", "-algorithm RSA -pkeyopt rsa_keygen_bits:2048"),
    ("rsa3072", "-algorithm RSA -pkeyopt rsa_keygen_bits:3072"),
    ("p256", "-algorithm EC -pkeyopt ec_paramgen_curve:P-256"),
    ("p384", "-algorithm EC -pkeyopt ec_paramgen_curve:P-384"),
    ("p521", "-algorithm EC -pkeyopt ec_paramgen_curve:P-521"),
    ("ed25519", "-algorithm ED25519"),
];
const WEAK_KEY: (&str, &str) = ("rsa1024", "-algorithm RSA -pkeyopt rsa_keygen_bits:1024");
const LABELS: [&str; 3] = ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"];
const PSS: &str = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";

/// A name, the extensions of the server's certificate beside its name, and those of its authority.
const EXTENSIONS: [(&str, &str, &str); 14] = [
    ("server-use", "extendedKeyUsage=serverAuth", ""),
    ("client-use", "extendedKeyUsage=clientAuth", ""),
    ("any-use", "extendedKeyUsage=anyExtendedKeyUsage", ""),
    ("critical-use", "extendedKeyUsage=critical,serverAuth,clientAuth", ""),
    ("encipherment-only", "keyUsage=critical,keyEncipherment", ""),
    ("leaf-is-authority", "basicConstraints=critical,CA:true", ""),
    ("unknown", "1.2.3.4=ASN1:UTF8String:x", ""),
    ("unknown-critical", "1.2.3.4=critical,ASN1:UTF8String:x", ""),
    ("policies", "certificatePolicies=1.2.3.4", ""),
    ("critical-policies", "certificatePolicies=critical,1.2.3.4", ""),
    ("name-permitted", "", "nameConstraints=critical,permitted;DNS:test"),
    ("name-excluded", "", "nameConstraints=critical,excluded;DNS:test"),
    ("authority-signs-certificates", "", "keyUsage=critical,keyCertSign"),
    ("authority-for-servers", "", "extendedKeyUsage=serverAuth"),
];

/// What kubectl takes and we do not, with the words in which we say so.
const ONLY_KUBECTL: [(&str, &str); 8] = [
    ("key-rsa1024", TOO_WEAK),
    ("signed-rsa1024-sha256", TOO_WEAK),
    ("signed-rsa1024-sha384", TOO_WEAK),
    ("signed-rsa1024-sha512", TOO_WEAK),
    ("client-rsa1024", "use an intact RSA key of 2048 to 8192 bits"),
    ("any-use", "an extended key usage that does not name serverAuth"),
    ("leaf-is-authority", "the server's certificate is marked as an authority"),
    ("critical-policies", "a critical extension that we cannot check"),
];
const TOO_WEAK: &str = "an RSA key of less than 2048 bits";

/// A certificate of the API server's, which it presents to those who ask for `NAME.test`.
struct Served {
    name: String,
    key: &'static str,
    authority_key: &'static str,
    signature: String,
    extensions: (&'static str, &'static str),
}

impl Served {
    fn new(name: String) -> Self {
        Self { name, key: "p256", authority_key: "p256", signature: String::new(), extensions: ("", "") }
    }

    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for (key, _) in KEYS.into_iter().chain([WEAK_KEY]) {
            all.push(Self { key, ..Self::new(format!("key-{key}")) });
            for digest in ["sha1", "sha256", "sha384", "sha512"] {
                let signed = |how: &str, signature| Self {
                    authority_key: key,
                    signature,
                    ..Self::new(format!("signed-{key}-{how}"))
                };
                if key.starts_with("rsa") && key != WEAK_KEY.0 {
                    all.push(signed(&format!("pss-{digest}"), format!("-{digest} {PSS}")));
                }
                all.push(signed(digest, format!("-{digest}")));
            }
        }
        for (name, own, of_authority) in EXTENSIONS {
            all.push(Self { extensions: (own, of_authority), ..Self::new(name.to_owned()) });
        }
        all
    }

    /// Writes `NAME.crt`, and its authority `NAME.ca`.
    async fn issue(&self, folder: &Path) {
        let Self { name, key, authority_key, signature, extensions: (own, of_authority) } = self;
        let sections = format!(
            "[authority]\nbasicConstraints=critical,CA:true\n{of_authority}\n[own]\nsubjectAltName=DNS:{name}.test\n{own}\n"
        );
        std::fs::write(folder.join("extensions"), sections).unwrap();
        let request = "req -x509 -config extensions -days 1";
        openssl(
            folder,
            &format!("{request} -extensions authority -subj /CN=ca -key {authority_key}.ca-key -out {name}.ca"),
        )
        .await;
        let issuer = format!("-CA {name}.ca -CAkey {authority_key}.ca-key {signature}");
        openssl(folder, &format!("{request} -extensions own -subj /CN=own -key {key}.key {issuer} -out {name}.crt"))
            .await;
    }
}

async fn openssl(folder: &Path, arguments: &str) {
    run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder)).await;
}

fn verdict(name: &str) -> Verdict {
    let exception = ONLY_KUBECTL.iter().find(|(start, _)| name.starts_with(start));
    exception.map_or(Verdict::Same, |(_, words)| Verdict::Unsupported(words))
}

#[tokio::test]
async fn we_take_the_certificates_that_kubectl_takes_and_no_others() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, served) = (scratch.path(), Served::all());
    for (name, arguments) in KEYS.into_iter().chain([WEAK_KEY]) {
        openssl(folder, &format!("genpkey {arguments} -out {name}.key")).await;
        openssl(folder, &format!("genpkey {arguments} -out {name}.ca-key")).await;
    }
    let mut flags = Vec::new();
    for certificate @ Served { name, key, .. } in &served {
        certificate.issue(folder).await;
        flags.push(format!("--tls-sni-cert-key={0}/{name}.crt,{0}/{key}.key:{name}.test", folder.display()));
    }
    let mut judge = Judge::start(flags).await;

    for Served { name, .. } in &served {
        let authority = folder.join(format!("{name}.ca"));
        let cluster = json!({"certificate-authority": authority, "tls-server-name": format!("{name}.test")});
        judge.form(name, &cluster, &json!({}), &[], verdict(name)).await;
    }
    for (key, _) in KEYS.into_iter().chain([WEAK_KEY]) {
        client_keys(&mut judge, folder, key).await;
    }
    assert!(judge.disagreements.is_empty(), "{}", judge.disagreements.join("\n\n"));
    assert!(judge.accepted_by_both >= 70, "{}", judge.accepted_by_both);
}

/// One key in each of its encodings, under each label.
async fn client_keys(judge: &mut Judge, folder: &Path, key: &str) {
    let issuer = format!("-CA {0}/ca.crt -CAkey {0}/ca.key", judge.plane.dir().display());
    openssl(folder, &format!("req -x509 -days 1 -subj /CN={key} -key {key}.key {issuer} -out client.crt")).await;
    for (encoding, option) in [("pkcs8", ""), ("traditional", "-traditional")] {
        if (key, encoding) == ("ed25519", "traditional") {
            continue;
        }
        openssl(folder, &format!("pkey -in {key}.key {option} -out encoded")).await;
        let encoded = std::fs::read_to_string(folder.join("encoded")).unwrap();
        let body = Vec::from_iter(encoded.lines().filter(|line| !line.starts_with('-'))).join("\n");
        for label in LABELS {
            judge.write("client.key", format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"));
            let user =
                json!({"token": null, "client-certificate": folder.join("client.crt"), "client-key": "client.key"});
            let name = format!("client-{key} in {encoding} as {label}");
            judge.form(&name, &json!({}), &user, &[], verdict(&name)).await;
        }
    }
}
