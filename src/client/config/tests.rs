use std::{fs, path::Path};

use serde_json::json;
use tempfile::TempDir;

use super::*;

const SERVER: &str = "server: 'https://api.test'";
const EXEC_V1BETA1: &str = "apiVersion: client.authentication.k8s.io/v1beta1";

/// A machine of its own: a folder for the home directory and the service account, and no variables.
struct Machine {
    dir: TempDir,
    environment: Environment,
    options: ConfigOptions,
}

impl Machine {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let environment = Environment {
            home: Some(dir.path().to_owned()),
            service_account_dir: dir.path().join("sa"),
            ..Environment::default()
        };
        Self { dir, environment, options: ConfigOptions::default() }
    }

    fn pod() -> Self {
        let mut pod = Self::new();
        pod.set("KUBERNETES_SERVICE_HOST", "10.96.0.1");
        pod.set("KUBERNETES_SERVICE_PORT", "443");
        pod.write("sa/token", "pod-token");
        pod.write("sa/ca.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
        pod.write("sa/namespace", "team\n");
        pod
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn set(&mut self, name: &str, value: impl Into<std::ffi::OsString>) {
        self.environment.variables.insert(name.into(), value.into());
    }

    fn list(&mut self, paths: &[&Path]) {
        self.set("KUBECONFIG", std::env::join_paths(paths).unwrap());
    }

    fn load(&self) -> Result<Config, String> {
        let shorten = |error: ConfigError| error.to_string().replace(self.dir.path().to_str().unwrap(), "~");
        Config::load_from(&self.options, &self.environment).map_err(shorten)
    }

    fn load_text(&self, text: impl AsRef<[u8]>) -> Result<Config, String> {
        self.write(".kube/config", text);
        self.load()
    }
}

fn kubeconfig(cluster: &str, user: &str) -> String {
    format!(
        "current-context: x\ncontexts: [{{name: x, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
    )
}

fn load(cluster: &str, user: &str) -> Result<Config, String> {
    Machine::new().load_text(kubeconfig(cluster, user))
}

fn token(config: &Config) -> String {
    let (Auth::Token(source) | Auth::TokenFile { file: source, .. }) = &config.auth else { panic!("{config:?}") };
    String::from_utf8(source.read().unwrap()).unwrap()
}

fn plugin(config: Config) -> ExecConfig {
    let Auth::Exec(plugin) = config.auth else { panic!("no plugin") };
    plugin
}

#[track_caller]
fn assert_refused(outcome: Result<Config, String>, expected: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

#[test]
fn explicit_path_comes_before_the_variable_and_that_before_the_home_file() {
    let mut machine = Machine::new();
    assert_eq!(machine.load_text(kubeconfig("server: 'https://home'", "")).unwrap().server(), "https://home");
    machine.set("KUBECONFIG", "");
    assert_eq!(machine.load().unwrap().server(), "https://home");
    machine.list(&[&machine.write("listed", kubeconfig("server: 'https://listed'", ""))]);
    assert_eq!(machine.load().unwrap().server(), "https://listed");
    machine.options.kubeconfig = Some(machine.write("explicit", kubeconfig("server: 'https://explicit'", "")));
    assert_eq!(machine.load().unwrap().server(), "https://explicit");
}

#[test]
fn explicit_path_must_exist() {
    let mut pod = Machine::pod();
    pod.options.kubeconfig = Some(pod.dir.path().join("absent"));
    assert_refused(pod.load(), "kubeconfig: cannot read ~/absent: No such file");
}

#[test]
fn variable_never_falls_back_to_the_home_file() {
    let mut machine = Machine::new();
    machine.list(&[&machine.dir.path().join("absent")]);
    assert_refused(machine.load_text(kubeconfig(SERVER, "")), "KUBECONFIG=~/absent is missing");
}

#[test]
fn missing_empty_and_repeated_files_in_the_list_do_no_harm() {
    let mut machine = Machine::new();
    let (empty, comment) = (machine.write("empty", ""), machine.write("comment", "# nothing\n"));
    let real = machine.write("real", kubeconfig(SERVER, ""));
    machine.list(&[&machine.dir.path().join("absent"), Path::new(""), &empty, &comment, &real, &real]);
    assert_eq!(machine.load().unwrap().server(), "https://api.test");
}

#[test]
fn unparsable_file_is_named_with_its_line() {
    let machine = Machine::new();
    assert_refused(machine.load_text("kind: Config\nclusters:\n- name: a\n  cluster: 5\n"), "~/.kube/config: line 4,");
    assert_refused(machine.load_text("kind: Config\nusers: ]\n"), "~/.kube/config: line 2,");
    assert_refused(machine.load_text("// note\n{}"), "line 1, column 1: expected `key: value` fields");
    assert_refused(machine.load_text("users: me"), "line 1, column 8: expected a list");
    assert_refused(machine.load_text("kind: Pod\n"), "~/.kube/config: is not a kubeconfig");
}

#[test]
fn name_repeated_within_one_file_is_refused() {
    for kind in ["cluster", "user", "context"] {
        let outcome = Machine::new().load_text(format!("{kind}s: [{{name: a}}, {{name: a}}]"));
        assert_refused(outcome, &format!("~/.kube/config: {kind} \"a\": is defined twice"));
    }
}

#[test]
fn first_file_supplies_the_whole_entry_and_the_first_current_context_wins() {
    let mut machine = Machine::new();
    let first = machine.write("first", "current-context: ''\nusers: [{name: u, user: {token: first}}]");
    let second = machine.write("second", kubeconfig(SERVER, "token: second, as: someone"));
    machine.list(&[&first, &second, &machine.write("third", "current-context: other")]);
    let config = machine.load().unwrap();
    assert_eq!((token(&config).as_str(), config.impersonation.is_none()), ("first", true));
}

#[test]
fn relative_paths_start_at_the_file_that_defines_the_entry() {
    let mut machine = Machine::new();
    let user = "users: [{name: u, user: {tokenFile: token, client-certificate: crt, client-key: ../a/key}}]";
    let second = machine.write("b/config", kubeconfig(&format!("{SERVER}, certificate-authority: ca"), ""));
    machine.list(&[&machine.write("a/config", user), &second]);
    for name in ["a/token", "a/crt", "a/key", "b/ca"] {
        machine.write(name, name);
    }
    let config = machine.load().unwrap();
    assert_eq!(token(&config), "a/token");
    assert!(matches!(config.trust, Trust::Authority(source) if source.read().unwrap() == b"b/ca"));
    let ClientCertificate { chain, key } = config.client_certificate.unwrap();
    assert_eq!((chain.read().unwrap(), key.read().unwrap()), (b"a/crt".into(), b"a/key".into()));
}

#[test]
fn plugin_command_is_relative_to_the_file_only_if_it_has_a_separator() {
    let machine = Machine::new();
    let command = |command| {
        let user = format!("exec: {{{EXEC_V1BETA1}, command: {command}}}");
        plugin(machine.load_text(kubeconfig(SERVER, &user)).unwrap()).command
    };
    assert_eq!(command("aws"), Path::new("aws"));
    assert_eq!(command("bin/aws"), machine.dir.path().join(".kube/bin/aws"));
}

#[test]
fn context_override_wins_and_only_its_entries_are_checked() {
    let mut machine = Machine::new();
    let text = "current-context: broken
contexts: [{name: broken, context: {cluster: broken}}, {name: good, context: {cluster: good, namespace: team}}]
clusters: [{name: broken, cluster: {}}, {name: good, cluster: {server: 'https://good'}}]";
    assert_refused(machine.load_text(text), "cluster \"broken\": has no server");
    machine.options.context = Some("good".into());
    assert_eq!(machine.load().unwrap().namespace(), "team");
    machine.options.context = Some("typo".into());
    assert_refused(machine.load(), r#"there is no context "typo"; the contexts are ["broken", "good"]"#);
}

#[test]
fn context_that_is_unselected_or_points_nowhere_is_explained() {
    let refused = |from, to, expected| {
        assert_refused(Machine::new().load_text(kubeconfig(SERVER, "").replace(from, to)), expected);
    };
    refused("current-context: x", "", r#"sets no current-context; choose one of ["x"]"#);
    refused("cluster: c,", "cluster: d,", r#"context "x": its cluster "d" is not defined"#);
    refused("user: u}", "user: v}", r#"context "x": its user "v" is not defined"#);
}

#[test]
fn master_replaces_the_server_and_its_tls_name_but_keeps_the_user() {
    let mut machine = Machine::new();
    machine.options.master = Some("https://other:8443".into());
    assert_eq!(machine.load().unwrap().host(), "other:8443");
    let config = machine.load_text(kubeconfig(&format!("{SERVER}, tls-server-name: inner"), "token: t")).unwrap();
    assert_eq!((config.server(), token(&config).as_str(), &config.tls_server_name), ("https://other:8443", "t", &None));
}

#[test]
fn contradictory_or_incomplete_entries_are_refused_by_name() {
    for (cluster, expected) in [
        ("certificate-authority: a, certificate-authority-data: AAAA", "has both certificate-authority and"),
        ("certificate-authority: absent", "certificate-authority: cannot read ~/.kube/absent"),
        ("certificate-authority-data: '%'", "certificate-authority-data: is not base64"),
        ("certificate-authority-data: AAAA, insecure-skip-tls-verify: true", "has both a certificate authority and"),
        ("tls-server-name: 'a b'", "tls-server-name: is not a host name"),
        ("proxy-url: 'ftp://proxy'", "proxy-url: a proxy of scheme ftp is not supported"),
    ] {
        assert_refused(
            load(&format!("{SERVER}, {cluster}"), ""),
            &format!("~/.kube/config: cluster \"c\": {expected}"),
        );
    }
    for (user, expected) in [
        ("client-certificate: a, client-certificate-data: AAAA", "has both client-certificate and"),
        ("client-certificate-data: AAAA, client-key: a, client-key-data: AAAA", "has both client-key and"),
        ("client-certificate-data: AAAA, client-key: absent", "client-key: cannot read ~/.kube/absent"),
        ("client-certificate-data: AAAA", "has a client certificate, but neither client-key"),
        ("token: t, username: me", "has both a token and a username"),
        ("as-uid: '1'", "has as-uid, as-groups or as-user-extra, but no user"),
        ("as-groups: [a]", "has as-uid, as-groups or as-user-extra, but no user"),
        ("as-user-extra: {a: [b]}", "has as-uid, as-groups or as-user-extra, but no user"),
        ("auth-provider: {name: oidc}", "auth-provider \"oidc\" is not supported; use an exec plugin"),
    ] {
        assert_refused(load(SERVER, user), &format!("~/.kube/config: user \"u\": {expected}"));
    }
    assert_refused(load("server: 'ftp://a'", ""), "server: must start with https://");
}

#[test]
fn plain_http_gets_no_credentials_but_keeps_impersonation_and_proxy() {
    let user = "token: t, client-certificate-data: AAAA, client-key-data: AAAA, as: me";
    let config = load("server: 'http://api.test', proxy-url: 'http://proxy'", user).unwrap();
    assert!(matches!(config.auth, Auth::None) && config.client_certificate.is_none());
    assert!(config.impersonation.is_some() && config.proxy().unwrap().is_some());
}

#[test]
fn server_without_a_scheme_is_https_only_if_something_asks_for_tls() {
    let server = |cluster, user| load(&format!("server: 'api:6443', {cluster}"), user).unwrap().server().to_owned();
    assert_eq!(server("", "token: t"), "http://api:6443");
    assert_eq!(server("certificate-authority-data: AAAA", ""), "https://api:6443");
    assert_eq!(server("insecure-skip-tls-verify: true", ""), "https://api:6443");
    assert_eq!(server("", "client-certificate-data: AAAA, client-key-data: AAAA"), "https://api:6443");
}

#[test]
fn service_account_is_used_only_when_no_kubeconfig_selects_a_server() {
    let pod = Machine::pod();
    let config = pod.load().unwrap();
    assert_eq!((config.host().as_str(), token(&config).as_str()), ("10.96.0.1:443", "pod-token"));
    assert!(matches!(config.trust, Trust::Authority(_)));
    assert_eq!(pod.load_text("clusters: null\ncurrent-context: ''").unwrap().host(), "10.96.0.1:443");
    assert_eq!(pod.load_text(kubeconfig(SERVER, "")).unwrap().host(), "api.test:443");
    assert_refused(pod.load_text(kubeconfig("", "")), "has no server");
}

#[test]
fn in_cluster_needs_both_variables_and_the_token() {
    let mut pod = Machine::pod();
    let in_cluster = |pod: &Machine| in_cluster::config(&pod.environment).map_err(|error| error.to_string());
    fs::remove_file(pod.dir.path().join("sa/token")).unwrap();
    assert_refused(in_cluster(&pod), "sa/token: No such file");
    assert_refused(pod.load(), "no Kubernetes configuration");
    pod.set("KUBERNETES_SERVICE_PORT", "");
    assert_refused(in_cluster(&pod), "KUBERNETES_SERVICE_PORT");
}

#[test]
fn in_cluster_brackets_ipv6_and_survives_a_bad_authority() {
    let mut pod = Machine::pod();
    pod.set("KUBERNETES_SERVICE_HOST", "fd00::1");
    pod.write("sa/ca.crt", "");
    let config = pod.load().unwrap();
    assert_eq!(config.host(), "[fd00::1]:443");
    assert!(matches!(config.trust, Trust::SystemRoots));
}

#[test]
fn namespace_is_the_contexts_then_the_pods_then_default() {
    let text = kubeconfig(SERVER, "");
    assert_eq!(Machine::new().load_text(&text).unwrap().namespace(), "default");
    let mut pod = Machine::pod();
    assert_eq!(pod.load().unwrap().namespace(), "team");
    pod.set("POD_NAMESPACE", "from-variable");
    assert_eq!(pod.load_text(&text).unwrap().namespace(), "from-variable");
    assert_eq!(pod.load_text(text.replace("user: u}", "user: u, namespace: own}")).unwrap().namespace(), "own");
}

#[test]
fn plugin_needs_a_command_a_known_version_and_in_v1_a_mode() {
    let exec = |fields: &str| load(SERVER, &format!("exec: {{{fields}}}"));
    let v1 = "command: a, apiVersion: client.authentication.k8s.io/v1";
    assert_refused(exec(EXEC_V1BETA1), "exec: has no command");
    assert_refused(exec("command: a"), "exec: has no apiVersion");
    assert_refused(exec(&format!("{v1}alpha1")), "v1alpha1\" is not supported");
    assert_refused(exec(v1), "interactiveMode must be");
    assert_eq!(plugin(exec(&format!("{v1}, interactiveMode: Never")).unwrap()).interactive, Interactive::Never);
    assert_eq!(plugin(exec(&format!("{v1}beta1")).unwrap()).interactive, Interactive::IfAvailable);
}

#[test]
fn plugin_that_asks_is_told_the_cluster_and_its_extension() {
    let machine = Machine::new();
    machine.write(".kube/ca", "PEM");
    let cluster = format!(
        "{SERVER}, certificate-authority: ca, tls-server-name: inner, proxy-url: 'socks5://p', \
         disable-compression: true, \
         extensions: [{{name: other, extension: 1}}, {{name: client.authentication.k8s.io/exec, extension: {{a: b}}}}]"
    );
    let told = |asks| {
        let user = format!("exec: {{{EXEC_V1BETA1}, command: a, provideClusterInfo: {asks}}}");
        plugin(machine.load_text(kubeconfig(&cluster, &user)).unwrap()).cluster
    };
    let expected = json!({
        "server": "https://api.test", "certificate-authority-data": "UEVN", "tls-server-name": "inner",
        "proxy-url": "socks5://p", "disable-compression": true, "config": {"a": "b"},
    });
    assert_eq!((told(true), told(false)), (Some(expected), None));
}

#[test]
fn plugin_gives_way_to_any_other_credential() {
    for other in ["token: t", "tokenFile: t", "username: me", "client-certificate-data: AAAA, client-key-data: AAAA"] {
        let config = load(SERVER, &format!("{other}, exec: {{{EXEC_V1BETA1}, command: a}}")).unwrap();
        assert!(!matches!(config.auth, Auth::Exec(_)), "{other}");
    }
}

#[test]
fn proxy_url_applies_whatever_no_proxy_says() {
    let mut machine = Machine::new();
    machine.set("NO_PROXY", "*");
    for scheme in ["socks5", "SOCKS5"] {
        let cluster = format!("server: 'https://127.0.0.1', proxy-url: '{scheme}://p:1'");
        let config = machine.load_text(kubeconfig(&cluster, "")).unwrap();
        assert_eq!(config.proxy().unwrap().unwrap().as_str(), "socks5h://p:1");
    }
}

#[test]
fn proxy_variables_follow_the_scheme_and_spare_loopback_and_no_proxy() {
    let mut machine = Machine::new();
    machine.set("https_proxy", "secure:3128");
    machine.set("HTTP_PROXY", "http://plain:3128");
    let exceptions = "10.96.0.0/12, fd00::/8,192.0.2.1,192.0.2.2:6443,, Corp.test,.sub.test,*.star.test,port.test:6443";
    machine.set("no_proxy", exceptions);
    let proxy = |machine: &Machine, server: &str| {
        let proxy = Config::anonymous(server, "https", &machine.environment).proxy().unwrap();
        proxy.map(|url| url.to_string())
    };
    assert_eq!(proxy(&machine, "http://api.test").unwrap(), "http://plain:3128/");
    for server in ["api.test", "10.112.0.1", "192.0.2.2", "notcorp.test", "sub.test", "star.test", "port.test"] {
        assert_eq!(proxy(&machine, server).as_deref(), Some("http://secure:3128/"), "{server}");
    }
    let loopback = ["localhost", "127.0.0.2", "[::1]"];
    let addresses = ["10.96.0.1", "[fd00::1]", "192.0.2.1:1", "192.0.2.2:6443"];
    let names = ["corp.test", "a.corp.test", "a.sub.test", "a.star.test", "port.test:6443"];
    for server in loopback.into_iter().chain(addresses).chain(names) {
        assert_eq!(proxy(&machine, server), None, "{server}");
    }
    machine.set("NO_PROXY", "*");
    assert_eq!(proxy(&machine, "192.0.2.9"), None);
}

#[test]
fn null_empty_and_unknown_fields_are_ignored() {
    let cluster = format!("{SERVER}, certificate-authority: '', proxy-url: null, extensions: null, future: [1]");
    let user = "token: t, tokenFile: '', as: '', as-groups: null, as-user-extra: {}, exec: null, auth-provider: ~";
    assert_eq!(token(&load(&cluster, user).unwrap()), "t");
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let text = format!("\u{feff}{}", kubeconfig(SERVER, "token: t").replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(token(&Machine::new().load_text(bytes).unwrap()), "t");
    }
}

#[test]
fn debug_output_holds_no_credential() {
    let mut options = ConfigOptions::default();
    let url = options.master.insert("https://me:hunter2@api.test/prefix/?key=hunter2".into()).clone();
    assert_eq!(Config::new(&url).server(), "https://api.test/prefix");
    let mut shown = format!("{options:?} {:?} {:?}", Config::new(url), Config::new("https://me:hunter2@a b"));
    for user in
        ["token: hunter2", "password: hunter2", &format!("exec: {{{EXEC_V1BETA1}, command: a, args: [hunter2]}}")]
    {
        let config = load(&format!("{SERVER}, proxy-url: 'http://me:hunter2@p'"), user).unwrap();
        shown = format!("{shown} {config:?}");
    }
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn errors_hold_no_credential() {
    let mut messages = Vec::new();
    for field in [
        "token: [hunter2]",
        "token: \"hunter2",
        "token: \"\\qhunter2\"",
        "token: *hunter2",
        "token: @hunter2",
        "token: !a!hunter2 b",
        "token: !!int hunter2",
        "token: hunter2: b",
        "as-groups: hunter2",
        "exec: hunter2",
        "exec: {provideClusterInfo: hunter2}",
        "client-certificate-data: hunter2",
        "client-certificate: LS0tLS1CRUdJThunter2",
    ] {
        let text =
            kubeconfig(SERVER, "").replace("[{name: u, user: {}}]", &format!("\n- name: u\n  user:\n    {field}"));
        messages.push(Machine::new().load_text(text).expect_err(field));
    }
    messages.push(Machine::new().load_text("hunter2").unwrap_err());
    messages.push(load("server: 'https://me:hunter2@a b'", "").unwrap_err());
    messages.push(load(&format!("{SERVER}, proxy-url: 'http://me:hunter2@a b'"), "").unwrap_err());
    let mut machine = Machine::new();
    machine.set("KUBECONFIG", kubeconfig(SERVER, "token: hunter2"));
    messages.push(machine.load().unwrap_err());
    assert!(!messages.concat().contains("hunter2"), "{messages:#?}");
}

#[test]
fn a_limit_that_is_hit_is_named() {
    let long = Machine::new().load_text(" ".repeat(33 << 20)).unwrap_err();
    assert!(long.ends_with("it is longer than the limit of 32 MiB"), "{long}");

    let level = |n: u32| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let laughs = format!("a0: &a0 x\n{}preferences: *a11\nclusters: *a11", String::from_iter((1..12).map(level)));
    let expanding = Machine::new().load_text(laughs).unwrap_err();
    assert!(expanding.contains("limit"), "{expanding}");
}

#[test]
fn comments_and_values_that_are_never_used_do_not_stop_the_load() {
    let commented_out = format!("extensions:\n{}- name: e\n", "# - name: old\n".repeat(100));
    for rest in [&commented_out, "extensions: [{name: e, extension: {revision: 52e4817}}]\n"] {
        Machine::new().load_text(kubeconfig(SERVER, "") + rest).unwrap();
    }
}

#[test]
fn a_proxy_whose_template_was_not_filled_in_is_not_passed_over() {
    let config = load(&format!("{SERVER}, proxy-url: 'http://${{PROXY_HOST}}:3128'"), "");
    let proxy = config.and_then(|config| config.proxy().map_err(|error| error.to_string()));
    assert!(proxy.as_ref().is_err_and(|error| error.contains("proxy-url")), "{proxy:?}");
}

#[test]
fn a_kubeconfigs_content_in_the_variable_does_not_send_a_pod_to_its_own_cluster() {
    let mut pod = Machine::pod();
    pod.set("KUBECONFIG", kubeconfig(SERVER, &format!("token: {}", "s3cret".repeat(100))));
    let error = pod.load().unwrap_err();
    assert!(error.contains("too long") && !error.contains("s3cret"), "{error}");
}
