//! kubectl is the judge: with each form of kubeconfig, both it and we ask the server who we are, and must agree.

mod judge;
mod matrix;
pub mod proxy;

use std::fs;

use http::{Method, header::CONTENT_TYPE};
use kubeloop::client::{Config, HttpTransport, Request, Transport};
use serde_json::{Value, json};
use tokio::process::Command;

use self::{
    judge::{
        Judge,
        Verdict::{self, Refused, User},
        run,
    },
    proxy::{acceptor, listen, socks, tunnel},
};

/// Configuration comes from the environment, so our side runs in a child process, as kubectl does: this test
/// again, with this variable set.
const AS_CHILD: &str = "KUBELOOP_TEST_WHOAMI";
const THIS_TEST: &str = "kubeconfig::we_and_kubectl_agree_on_every_form";

#[tokio::test]
async fn we_and_kubectl_agree_on_every_form() {
    if std::env::var_os(AS_CHILD).is_some() {
        println!("\nreview: {}", who_am_i().await.unwrap_or_else(|error| panic!("{error}")));
        return;
    }
    let mut judge = Judge::start(Vec::new()).await;
    tokens(&mut judge).await;
    client_certificates(&mut judge).await;
    servers(&mut judge).await;
    proxies(&mut judge).await;
    plugins(&mut judge).await;
    files(&mut judge).await;
    assert!(judge.disagreements.is_empty(), "{}", judge.disagreements.join("\n\n"));
}

async fn who_am_i() -> Result<Value, Box<dyn std::error::Error>> {
    let mut request = Request::new(Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews");
    request.headers.insert(CONTENT_TYPE, "application/json".parse()?);
    request.body = "{}".into();
    let response = HttpTransport::new(&Config::infer()?)?.send(request).await?;
    if !response.status.is_success() {
        return Err(response.status.to_string().into());
    }
    Ok(serde_json::from_slice(&response.bytes(1 << 20).await?)?)
}

const ADMIN: Verdict = User("admin");

async fn tokens(judge: &mut Judge) {
    let token = judge.token.clone();
    judge.write("token", format!("{token}\r\n"));
    let extra = json!({"example.com/50%": ["a", "b"], "Scope": ["c"]});
    for (name, user, verdict) in [
        ("token", json!({}), ADMIN),
        ("wrong token", json!({"token": "wrong"}), Refused("401")),
        ("token file", json!({"token": null, "tokenFile": "token"}), ADMIN),
        ("token file beats token", json!({"token": "wrong", "tokenFile": "token"}), ADMIN),
        ("token stands in for a missing file", json!({"tokenFile": "absent"}), ADMIN),
        ("missing token file", json!({"token": null, "tokenFile": "absent"}), Refused("tokenFile: cannot read")),
        ("token and password", json!({"username": "a", "password": "b"}), Refused("both a token and")),
        ("token file and a password alone", json!({"token": null, "tokenFile": "token", "password": "b"}), ADMIN),
        ("token and a password alone", json!({"password": "b"}), Refused("both a token and")),
        ("empty fields", json!({"as": "", "as-groups": null, "client-key": "", "exec": null, "tokenFile": ""}), ADMIN),
        ("key without certificate", json!({"client-key": "absent"}), ADMIN),
        (
            "impersonation",
            json!({"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}),
            User("zoë"),
        ),
        ("groups without a user", json!({"as-groups": ["a"]}), Refused("no user to impersonate")),
        ("auth provider", json!({"auth-provider": {"name": "gcp"}}), Refused("auth-provider \"gcp\" is not supported")),
    ] {
        judge.form(name, &json!({}), &user, &[], verdict).await;
    }
}

async fn client_certificates(judge: &mut Judge) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/kubeconfig/make-certificates");
    run(Command::new("bash").arg(script).current_dir(judge.plane.dir())).await;
    let files = |chain: &str, key: &str| json!({"token": null, "client-certificate": chain, "client-key": key});
    for name in ["sec1", "chain", "version1"] {
        judge.form(name, &json!({}), &files(&format!("{name}.crt"), &format!("{name}.key")), &[], User(name)).await;
    }
    let inline =
        json!({"client-certificate-data": judge.base64("sec1.crt"), "client-key-data": judge.base64("sec1.key")});
    for (name, user, verdict) in [
        ("inline certificate beside a token", inline, User("sec1")),
        ("certificate and key in one file", files("bundle.pem", "bundle.pem"), User("bundle")),
        ("another certificate's key", files("sec1.crt", "chain.key"), Refused("is not the key of")),
        ("encrypted key", files("sec1.crt", "encrypted.key"), Refused("an encrypted private key is not supported")),
    ] {
        judge.form(name, &json!({}), &user, &[], verdict).await;
    }
}

async fn servers(judge: &mut Judge) {
    let port = judge.plane.port();
    let own = judge.self_signed.path().join("crt");
    judge.write("both.crt", judge.read(&own) + &judge.read("ca.crt"));
    judge.write("torn.crt", format!("{0}\n{1}{0}", &judge.read(&own)[..200], judge.read("ca.crt")));
    let data = judge.base64("ca.crt");
    let wrapped = format!("{}\n{}\n", &data[..64], &data[64..]);
    let (_gateway, gateway) = judge.gateway("/k8s/clusters/c-1/").await;
    for (name, cluster, verdict) in [
        ("inline authority", json!({"certificate-authority": null, "certificate-authority-data": data}), ADMIN),
        ("wrapped base64", json!({"certificate-authority": "", "certificate-authority-data": wrapped}), ADMIN),
        ("an authority between two torn ones", json!({"certificate-authority": "torn.crt"}), ADMIN),
        ("two authorities", json!({"certificate-authority": "both.crt"}), ADMIN),
        ("the server's certificate as authority", json!({"certificate-authority": "server.crt"}), ADMIN),
        ("wrong authority", json!({"certificate-authority": own}), Refused("invalid peer certificate")),
        ("system roots", json!({"certificate-authority": null}), Refused("certificate")),
        ("insecure", json!({"certificate-authority": null, "insecure-skip-tls-verify": true}), ADMIN),
        ("insecure with an authority", json!({"insecure-skip-tls-verify": true}), Refused("has both")),
        ("host name and slash", json!({"server": format!("https://localhost:{port}/")}), ADMIN),
        ("tls-server-name", json!({"tls-server-name": "kubernetes"}), ADMIN),
        ("wrong tls-server-name", json!({"tls-server-name": "other.test"}), Refused("not valid for name")),
        // The server presents this certificate only to a client that sends its name.
        ("self-signed, chosen by name", json!({"certificate-authority": own, "tls-server-name": "own.test"}), ADMIN),
        ("no compression", json!({"disable-compression": true, "extensions": [{"name": "a", "extension": {}}]}), ADMIN),
    ] {
        judge.form(name, &cluster, &json!({}), &[], verdict).await;
    }
    // The gateway adds the administrator's token only to a request that has none.
    judge.form("path prefix over http", &json!({"server": gateway}), &json!({"token": "wrong"}), &[], ADMIN).await;

    let authority = judge.plane.dir().join("ca.crt");
    let trusted = [("SSL_CERT_FILE", authority.to_str().unwrap())];
    let none = json!({});
    judge
        .form("authority among the system roots", &json!({"certificate-authority": null}), &none, &trusted, ADMIN)
        .await;
    let cluster = json!({"certificate-authority": own});
    judge.form("authority replaces the system roots", &cluster, &none, &trusted, Refused("invalid peer")).await;
    judge.form("HTTP/1.1", &none, &none, &[("DISABLE_HTTP2", "1")], ADMIN).await;
}

async fn proxies(judge: &mut Judge) {
    let port = judge.plane.port();
    let tls = acceptor(&judge.read("server.crt"), &judge.read("server.key"));
    let (_connect, connect) = listen(move |client| tunnel(client, port)).await;
    let (_secure, secure) = listen(move |client| {
        let handshake = tls.accept(client);
        async move { tunnel(handshake.await?, port).await }
    })
    .await;
    let (_socks, socks) = listen(move |client| socks(client, port)).await;
    // Hangs up on everyone. A server at this port is reached only through a proxy, and a proxy there must be avoided.
    let (_dead, dead) = listen(async |_| Ok(())).await;

    let none = json!({});
    for url in [
        format!("http://127.0.0.1:{connect}"),
        format!("https://127.0.0.1:{secure}"),
        format!("socks5://127.0.0.1:{socks}"),
    ] {
        let mut cluster = json!({"server": format!("https://localhost:{dead}"), "proxy-url": url});
        judge.form(&url, &cluster, &none, &[("NO_PROXY", "*")], ADMIN).await;
        // The server presents this certificate only to a client that sends its name. kubectl would ask an `https`
        // proxy for that name too.
        if !url.starts_with("https") {
            cluster["certificate-authority"] = json!(judge.self_signed.path().join("crt"));
            cluster["tls-server-name"] = "own.test".into();
            judge.form(&format!("tls-server-name through {url}"), &cluster, &none, &[], ADMIN).await;
        }
    }
    let by_ipv6 = json!({
        "server": format!("https://[::1]:{dead}"), "tls-server-name": "127.0.0.1",
        "proxy-url": format!("http://127.0.0.1:{connect}"),
    });
    judge.form("an IPv6 address through a proxy", &by_ipv6, &none, &[], ADMIN).await;
    // 0.0.0.0 leads to this machine, yet does not count as loopback, for which the variables are ignored.
    let remote = |port| json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "kubernetes"});
    let (working, broken) = (format!("127.0.0.1:{connect}"), format!("http://127.0.0.1:{dead}"));
    judge.form("https_proxy", &remote(dead), &none, &[("https_proxy", &working)], ADMIN).await;
    let range = [("HTTPS_PROXY", broken.as_str()), ("NO_PROXY", "example.com, 0.0.0.0/8")];
    judge.form("NO_PROXY with a range", &remote(port), &none, &range, ADMIN).await;
    judge.form("loopback needs no NO_PROXY", &none, &none, &[("HTTPS_PROXY", &broken)], ADMIN).await;
}

async fn plugins(judge: &mut Judge) {
    let (v1, v1beta1) = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1");
    let reply =
        |version, status| json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
    let token = json!({"token": judge.token, "expirationTimestamp": "2999-01-01T00:00:00+02:00"});
    let expired = json!({"token": judge.token, "expirationTimestamp": "2001-01-01T00:00:00Z"});
    let certificate =
        json!({"clientCertificateData": judge.read("chain.crt"), "clientKeyData": judge.read("chain.key")});
    let yaml = format!("apiVersion: {v1}\nkind: ExecCredential\nstatus:\n  token: '{}'\n", judge.token);

    let told = judge.plane.dir().join("told");
    let user = |version, output: &str| {
        json!({"token": null, "exec": {
            "apiVersion": version, "interactiveMode": "IfAvailable", "provideClusterInfo": true, "command": "sh",
            "args": ["-c", r#"printenv KUBERNETES_EXEC_INFO >>"$0"; printenv OUTPUT"#, told],
            "env": [{"name": "OUTPUT", "value": output}],
        }})
    };
    let extensions = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]);
    let with_a_slash = json!({"server": format!("https://127.0.0.1:{}/", judge.plane.port())});
    for cluster in [json!({}), with_a_slash, json!({"tls-server-name": "kubernetes", "extensions": extensions})] {
        judge.write("told", "");
        judge.form("plugin", &cluster, &user(v1, &reply(v1, &token)), &[], ADMIN).await;
        let told = judge.read("told");
        let told: Vec<Value> = serde_json::Deserializer::from_str(&told).into_iter().map(Result::unwrap).collect();
        assert!(told.len() == 2 && told[0] == told[1], "the plugin was told different things: {told:#?}");
    }

    let mut needs_terminal = user(v1, &reply(v1, &token));
    needs_terminal["exec"]["interactiveMode"] = "Always".into();
    let mut with_its_own_path = user(v1, &reply(v1, &token));
    with_its_own_path["exec"]["args"][1] = r#"printf %s "$OUTPUT""#.into();
    with_its_own_path["exec"]["env"].as_array_mut().unwrap().push(json!({"name": "PATH", "value": "/nonexistent"}));
    let for_ever = json!({"token": judge.token, "expirationTimestamp": "9999-12-31T23:59:59Z"});
    let mut unused = user(v1, "nonsense");
    unused["token"] = judge.token.as_str().into();
    for (name, user, verdict) in [
        ("v1beta1 plugin", user(v1beta1, &reply(v1beta1, &token)), ADMIN),
        ("plugin with an expired token", user(v1, &reply(v1, &expired)), ADMIN),
        ("plugin with a certificate", user(v1, &reply(v1, &certificate)), User("chain")),
        ("plugin that names no kind", user(v1, &yaml.replace("kind: ExecCredential\n", "")), ADMIN),
        ("plugin that prints YAML", user(v1, &yaml), ADMIN),
        ("plugin of another version", user(v1, &reply(v1beta1, &token)), Refused("the kubeconfig's apiVersion")),
        ("plugin without its terminal", needs_terminal, Refused("not a terminal")),
        ("plugin that is given another PATH", with_its_own_path, ADMIN),
        ("plugin whose token lasts for ever", user(v1, &reply(v1, &for_ever)), ADMIN),
        ("plugin beside a token", unused, ADMIN),
    ] {
        judge.form(name, &json!({}), &user, &[], verdict).await;
    }
}

const NULL_ITEMS: &str =
    "{name: a, user: {as-groups: [null], as-user-extra: {k: [null]}, exec: {args: [a, null], env: [null]}}}";

async fn files(judge: &mut Judge) {
    let yaml =
        String::from_utf8(run(Command::from(judge.plane.kubectl()).args(["config", "view", "--raw"])).await).unwrap();
    let json = judge.read("kubeconfig");
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| windows(text).encode_utf16().flat_map(bytes).collect();
    let anchored = format!("shared: &shared {{token: '{}'}}\n", judge.token)
        + &yaml.replace(&format!("token: {}", judge.token), "<<: *shared");
    let sharing =
        |number| format!("- {{name: c{number}, cluster: {{server: 'https://c', certificate-authority-data: *ca}}}}\n");
    let fleet = format!("ca: &ca {}\n", judge.base64("ca.crt"))
        + &yaml.replace("\nclusters:\n", &format!("\nclusters:\n{}", String::from_iter((0..2000).map(sharing))));
    let forms: [(_, Vec<u8>, _); _] = [
        ("YAML", yaml.clone().into(), ADMIN),
        ("CRLF and a byte-order mark", windows(&yaml).into(), ADMIN),
        ("UTF-16 little-endian", utf16(&yaml, u16::to_le_bytes), ADMIN),
        ("UTF-16 big-endian", utf16(&yaml, u16::to_be_bytes), ADMIN),
        ("JSON with tabs", json.replace("  ", "\t").into(), ADMIN),
        ("JSON in UTF-16", utf16(&json, u16::to_le_bytes), ADMIN),
        ("no kind or version", yaml.replace("kind: Config\n", "").replace("apiVersion: v1\n", "").into(), ADMIN),
        ("second document", format!("---\n{yaml}---\ncurrent-context: other\n").into(), ADMIN),
        ("repeated key", format!("current-context: other\n{yaml}").into(), ADMIN),
        ("anchor and merge key", anchored.into(), ADMIN),
        ("2,000 clusters that share an anchor", fleet.into(), ADMIN),
        ("stray field", yaml.replace("\nusers:\n", "\nusers:\n- {name: a, user: {}, cluster: a}\n").into(), ADMIN),
        (
            "null items of another user",
            yaml.replace("\nusers:\n", &format!("\nusers:\n- {NULL_ITEMS}\n")).into(),
            ADMIN,
        ),
        ("null list item", yaml.replace("\nusers:\n", "\nusers:\n- null\n").into(), ADMIN),
        ("repeated name", yaml.replace("\nusers:\n", "\nusers:\n- name: test\n").into(), Refused("is defined twice")),
        ("unknown context", yaml.replace("current-context: test", "current-context: a").into(), Refused("no context")),
        ("tab for indentation", yaml.replace("    token", "\ttoken").into(), Refused(": line ")),
    ];
    for (name, bytes, verdict) in forms {
        judge.write("form", bytes);
        judge.compare(name, &["form"], &[], verdict).await;
    }

    fs::create_dir(judge.plane.dir().join("sub")).unwrap();
    judge.write("sub/user", "users: [{name: test, user: {client-certificate: ../sec1.crt, client-key: ../sec1.key}}]");
    judge.write("empty", "");
    judge.compare("merged", &["absent", "empty", "sub/user", "kubeconfig"], &[], User("sec1")).await;
    judge.compare("merged the other way", &["kubeconfig", "sub/user"], &[], ADMIN).await;

    let elsewhere = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(&elsewhere, judge.plane.dir().join("link")).unwrap();
    judge.write("link/user", judge.read("sub/user"));
    judge.compare("`..` from a linked folder", &["link/user", "kubeconfig"], &[], User("sec1")).await;
}
