//! The operator on two real API servers, under nothing but what it generates itself.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use kubeloop::testing::ControlPlane;
use serde_json::{Value, json};

use crate::harness::{PATIENCE, Replica, apply, kubectl, mirror, try_kubectl};

const ACCOUNT: &str = "--service-account=default/mirror";

struct Clusters {
    here: ControlPlane,
    there: ControlPlane,
}

impl Clusters {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (here, there) =
            runtime.block_on(async { tokio::try_join!(ControlPlane::start(), ControlPlane::start()) }).unwrap();
        for plane in [&here, &there] {
            ["source", "a", "b"].iter().for_each(|name| _ = kubectl(plane, &format!("create namespace {name}")));
            kubectl(plane, "create serviceaccount mirror");
        }
        apply(&here, &mirror(&["crds"]));
        here.wait_for_definitions().unwrap();
        Self { here, there }
    }

    fn replica(&self, name: &str, kubeconfigs: &[PathBuf; 2], more: &[&str]) -> Replica {
        let flags = ["--remote-kubeconfig", kubeconfigs[1].to_str().unwrap(), "--namespaces=source,a,b", "-v=4"];
        Replica::start(self.here.dir().join(name), &kubeconfigs[0], &[&flags, more].concat())
    }

    /// Goes through all that the operator does. Fails as soon as a server forbids one of the replicas something.
    fn story(&self, replicas: &[&Replica]) -> Result<(), String> {
        let Self { here, there } = self;
        let expect = |plane, arguments: &str, expected: &str| {
            let started = Instant::now();
            loop {
                let found = try_kubectl(plane, arguments, "").unwrap_or_else(|error| error);
                let logs = String::from_iter(replicas.iter().map(|replica| replica.log()));
                if let Some(refusal) = logs.lines().find(|line| line.contains("is forbidden: User")) {
                    return Err(refusal.to_owned());
                } else if found.contains(expected) {
                    return Ok(());
                }
                assert!(started.elapsed() < PATIENCE, "{arguments}: no {expected} in {found}\n{logs}");
            }
        };
        for (kind, name) in [("ConfigMap", "web"), ("Secret", "db")] {
            let source = |value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": "source", "name": name}, "data": {"v": value}});
            let copies_have = |value| {
                let copy = |namespace| format!("get {kind} {name} -n {namespace} -o jsonpath={{.data.v}}");
                [(here, "a"), (here, "b"), (there, "a")]
                    .into_iter()
                    .try_for_each(|(plane, namespace)| expect(plane, &copy(namespace), value))
            };
            let spec = json!({"kind": kind, "name": name, "from": "source", "to": ["a", "b"], "remote": ["a"]});
            apply(
                here,
                &json!({"apiVersion": "example.com/v1", "kind": "Mirror", "metadata": {"name": name}, "spec": spec})
                    .to_string(),
            );
            expect(here, "get events", &format!("there is no source/{name}"))?;
            try_kubectl(here, "create -f -", &source("b25l").to_string()).unwrap();
            copies_have("b25l")?;

            kubectl(here, &format!("run reader-{name} -n a --image=i --labels=example.com/restart-for={name}"));
            try_kubectl(here, "replace -f -", &source("dHdv").to_string()).unwrap();
            copies_have("dHdv")?;
            expect(here, &format!("get pod reader-{name} -n a"), "NotFound")?;
            kubectl(here, &format!("annotate {kind} {name} -n source rotated=today"));
            kubectl(there, &format!("delete {kind} {name} -n a"));
            copies_have("dHdv")?;
            expect(here, &format!("get mirror {name} -o jsonpath={{.status.copies}}"), "3")?;

            kubectl(here, &format!(r#"patch mirror {name} --type=merge -p {{"spec":{{"to":[]}}}}"#));
            expect(here, &format!("get mirror {name} -o jsonpath={{.status.copies}}"), "1")?;
            kubectl(here, &format!("delete mirror {name} --wait=false"));
            expect(here, &format!("get mirror {name}"), "NotFound")?;
            expect(there, &format!("get {kind} {name} -n a"), "NotFound")?;
            kubectl(here, &format!("delete {kind} {name} -n source"));
        }
        Ok(())
    }

    /// Removes what a story that failed has left behind.
    fn tidy(&self) {
        for name in kubectl(&self.here, "get mirrors -o name").lines() {
            kubectl(&self.here, &format!(r#"patch {name} --type=merge -p {{"metadata":{{"finalizers":null}}}}"#));
        }
        for plane in [&self.here, &self.there] {
            for namespace in ["source", "a", "b"] {
                kubectl(plane, &format!("delete configmaps,secrets,pods --all -n {namespace}"));
            }
        }
        kubectl(&self.here, "delete mirrors,leases,events --all");
    }

    /// Records a story as an administrator, and gives the roles that come of it: those for here, and for there.
    fn record(&self, recording: &Path) -> [String; 2] {
        let recording = recording.to_str().unwrap();
        let replica =
            self.replica("recorded", &[self.here.kubeconfig(), self.there.kubeconfig()], &["--record", recording]);
        self.story(&[&replica]).unwrap();
        replica.stop();
        assert!(mirror(&["replay", recording]).contains("all as recorded"));
        [mirror(&["rbac", recording, ACCOUNT]), mirror(&["rbac", recording, ACCOUNT, "--cluster=remote"])]
    }

    fn accounts(&self) -> [PathBuf; 2] {
        [&self.here, &self.there].map(|plane| plane.kubeconfig_for_service_account("default", "mirror").unwrap())
    }
}

#[test]
fn fixture_of_a_run_whose_roles_then_serve_two_replicas() {
    let clusters = Clusters::start();
    let recording = clusters.here.dir().join("recording.jsonl");
    let roles = clusters.record(&recording);
    assert!(!["b25l", "dHdv"].iter().any(|value| secret_lines(&recording).contains(value)));
    if std::env::var_os("KUBELOOP_FIXTURES").is_some() {
        let text = std::fs::read_to_string(&recording).unwrap();
        std::fs::write(
            "testdata/recording.jsonl",
            text.replace(clusters.there.kubeconfig().to_str().unwrap(), "remote.yaml"),
        )
        .unwrap();
    }
    assert!(kubectl(&clusters.here, "explain mirror.spec.from").contains("The namespace of the source."));
    assert!(mirror(&["drive", recording.to_str().unwrap()]).contains("+ remote:Secret a/db"));

    clusters.tidy();
    apply(&clusters.here, &roles[0]);
    apply(&clusters.there, &roles[1]);
    assert!(try_kubectl(&clusters.here, "get secrets -A --as=system:serviceaccount:default:mirror", "").is_err());
    let [one, other] = ["one", "other"].map(|name| clusters.replica(name, &clusters.accounts(), &[]));
    clusters.story(&[&one, &other]).unwrap();

    let (leader, standby) = if one.log().contains("became the leader") { (one, other) } else { (other, one) };
    let readiness = standby.get("/readyz?verbose");
    assert!(
        readiness.contains("[+]informer remote:secrets ok") && readiness.contains("[+]mirrors decode ok"),
        "{readiness}"
    );
    assert!(
        leader.get("/mirrors").starts_with("HTTP/1.0 200")
            && leader.get("/metrics").contains("mirror_copies_written_total 1")
    );
    let is_of_a_sync =
        |line: &Value| line["controller"] == "mirror" && line["key"] == "web" && line["spans"].is_array();
    assert!(leader.log().lines().any(|line| is_of_a_sync(&line.parse().unwrap())));
    leader.stop();
    kubectl(&clusters.here, "delete events --all");
    clusters.story(&[&standby]).unwrap();
}

fn secret_lines(recording: &Path) -> String {
    let text = std::fs::read_to_string(recording).unwrap();
    text.lines().filter(|line| line.contains("Secret") || line.contains("secrets")).collect()
}

#[test]
#[ignore = "takes minutes: make e2e-long"]
fn taking_any_one_rule_away_makes_it_fail() {
    let clusters = Clusters::start();
    let roles = clusters.record(&clusters.here.dir().join("recording.jsonl"));
    let (planes, accounts) = ([&clusters.here, &clusters.there], clusters.accounts());
    planes.iter().zip(&roles).for_each(|(plane, roles)| apply(plane, roles));
    let mut taken = 0;
    for (plane, roles) in planes.iter().zip(&roles) {
        for role in serde_saphyr::from_multiple::<Value>(roles).unwrap() {
            for place in 0..role["rules"].as_array().map_or(0, Vec::len) {
                let mut smaller = role.clone();
                let rule = smaller["rules"].as_array_mut().unwrap().remove(place);
                clusters.tidy();
                apply(plane, &smaller.to_string());
                let replica = clusters.replica("short-of-a-rule", &accounts, &[]);
                assert!(clusters.story(&[&replica]).is_err(), "it does not need {rule} in {}", role["metadata"]);
                apply(plane, &role.to_string());
                taken += 1;
            }
        }
    }
    println!("each of {taken} rules is needed");
    assert!(taken > 10);
}
