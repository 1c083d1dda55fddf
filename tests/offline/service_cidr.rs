use std::time::Duration;

use kubeloop::{
    client::Resource,
    controllers::service_cidr::{self, Config, service_cidrs},
    k8s_openapi::api::core::v1::Event,
    manager::Manager,
    testing::{Fault, MemoryServer},
};
use serde_json::{Value, json};

use crate::harness::*;

const A: &str = "10.16.0.0/16";
const B: &str = "2001:db8::/64";
const FAILED: &str = "Warning KubernetesDefaultServiceCIDRError";
const INCONSISTENT: &str = "Warning KubernetesDefaultServiceCIDRInconsistent";

struct Cluster(MemoryServer);

fn ready(status: &str, reason: &str) -> Value {
    let condition = json!({"type": "Ready", "status": status, "reason": reason, "message": "100%s full"});
    json!({"status": {"conditions": [{"type": "Other", "status": "False"}, condition]}})
}

impl Cluster {
    fn holding(cidrs: &[&str]) -> Self {
        let cluster = Self(MemoryServer::new());
        cluster.0.create(&service_cidrs(), json!({"metadata": {"name": "other"}, "spec": {"cidrs": [A]}}));
        if !cidrs.is_empty() {
            cluster.store(cidrs);
        }
        cluster
    }

    fn store(&self, cidrs: &[&str]) {
        self.0.create(&service_cidrs(), json!({"metadata": {"name": "kubernetes"}, "spec": {"cidrs": cidrs}}));
    }

    async fn change(&self, patch: Value) {
        self.0.patch(&service_cidrs(), "kubernetes", patch);
        settle().await;
    }

    fn manager(&self, wanted: &[&str]) -> Manager {
        let config = Config::new(wanted.join(",").parse().unwrap());
        Manager::new(self.0.client()).controller(service_cidr::NAME, |context| service_cidr::run(context, config))
    }

    async fn start(&self, wanted: &[&str]) -> Running {
        Running::start(self.manager(wanted)).await
    }

    fn steps(&self) -> Vec<&'static str> {
        let step = |write: &kubeloop::testing::LoggedRequest| match write.method.as_str() {
            "POST" => "create",
            "PATCH" if write.path.contains("/status") => "status",
            "PATCH" => "extend",
            _ => panic!("unexpected: {write}"),
        };
        writes(&self.0).iter().map(step).collect()
    }

    fn refuse(&self, method: &'static str) {
        self.0.inject(move |request| {
            (request.method == method && request.path.contains("/servicecidrs")).then_some(Fault::Status(500))
        });
    }

    fn only_event(&self) -> Value {
        let [event] = &self.0.list(&Resource::of::<Event>())[..] else { panic!("{:?}", events(&self.0)) };
        event.clone()
    }
}

#[tokio::test(start_paused = true)]
async fn the_stored_ranges_decide_what_is_written() {
    for (wanted, stored, steps) in [
        (&[A, B][..], &[][..], &["create", "status"][..]),
        (&[A, B], &[A, B], &["status"]),
        (&[A, B], &[A], &["extend", "status"]),
        (&[B, A], &[B], &["extend", "status"]),
        (&[A, B], &["fd00::/112"], &[]),
        (&[A, B], &[B], &[]),
        (&[A, B], &[B, A], &[]),
        (&[B, A], &[A], &[]),
        (&[A], &[A, B], &[]),
    ] {
        let cluster = Cluster::holding(stored);
        let _running = cluster.start(wanted).await;
        pass(60).await;
        assert_eq!(cluster.steps(), steps, "{wanted:?} over {stored:?}");
        if steps.is_empty() {
            let event = cluster.only_event();
            let message = event["message"].as_str().unwrap();
            assert!(message.contains(&wanted.join(",")) && message.contains(&stored.join(",")), "{message}");
            assert_eq!((events(&cluster.0), &event["count"]), (vec![INCONSISTENT.into()], &json!(1)));
        } else {
            assert_eq!(cluster.0.get(&service_cidrs(), "kubernetes").unwrap()["spec"]["cidrs"], json!(wanted));
            assert_eq!(events(&cluster.0), [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_created_in_canonical_text_marked_by_a_forced_apply_and_back_at_once_when_deleted() {
    let cluster = Cluster::holding(&[]);
    let _running = cluster.start(&["10.16.1.2/16", "2001:DB8:0::/64"]).await;
    let [create, apply] = &writes(&cluster.0)[..] else { panic!("expected two writes") };
    assert_eq!(create.body["spec"], json!({"cidrs": [A, B]}));
    assert!(apply.path.ends_with("/kubernetes/status?fieldManager=kubernetes-service-cidr-controller&force=true"));
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z",
        "message": "The default ServiceCIDR holds the configured ranges"});
    assert_eq!(apply.body["status"], json!({"conditions": [ready]}));

    cluster.0.delete(&service_cidrs(), "kubernetes");
    settle().await;
    assert_eq!(cluster.steps(), ["create", "status"]);
}

#[tokio::test(start_paused = true)]
async fn a_readiness_that_the_cache_has_not_seen_is_not_overwritten() {
    let cluster = Cluster::holding(&[A, B]);
    let _running = cluster.start(&[A, B]).await;
    cluster.0.delay_watches(Duration::from_secs(2));
    cluster.change(ready("Unknown", "Why")).await;
    pass(1).await;
    cluster.change(ready("False", "Why")).await;
    pass(60).await;
    let stored = cluster.0.get(&service_cidrs(), "kubernetes").unwrap();
    assert_eq!((&stored["status"], cluster.steps()), (&ready("False", "Why")["status"], vec!["status"; 2]));
    assert_eq!(events(&cluster.0), ["Warning Why"]);
}

#[tokio::test(start_paused = true)]
async fn only_an_unknown_readiness_is_overwritten() {
    for (status, steps) in [("True", &[][..]), ("False", &[]), ("Perhaps", &[]), ("Unknown", &["status"])] {
        let cluster = Cluster::holding(&[A, B]);
        cluster.change(ready(status, "Why")).await;
        let _running = cluster.start(&[A, B]).await;
        assert_eq!(cluster.steps(), steps, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminating_object_is_left_alone_and_the_controller_says_that_it_is_idle() {
    for stored in [&[A, B][..], &[A], &[B]] {
        let cluster = Cluster::holding(stored);
        cluster.change(json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        cluster.0.delete(&service_cidrs(), "kubernetes");
        let (client, config) = (cluster.0.client(), Config::new(format!("{A},{B}").parse().unwrap()));
        let manager = Manager::new(client.clone()).controller(service_cidr::NAME, |it| service_cidr::run(it, config));
        let _running = Running::start(manager).await;
        assert_eq!(cluster.0.take_writes(), []);
        assert!(client.env().render_metrics().contains(r#"kubeloop_controller_idle{controller="service-cidr""#));
    }
}

#[tokio::test(start_paused = true)]
async fn losing_the_race_to_create_is_no_problem_and_hides_none() {
    for (theirs, expected) in [(A, &[][..]), (B, &[INCONSISTENT])] {
        let cluster = Cluster::holding(&[]);
        cluster.0.inject(|request| request.is_write().then_some(Fault::Delay(Duration::from_secs(1))));
        let _running = cluster.start(&[A]).await;
        cluster.store(&[theirs]);
        pass(5).await;
        assert_eq!(writes(&cluster.0)[0].status, Some(409));
        assert_eq!(events(&cluster.0), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn not_ready_is_reported_in_its_own_words_once_until_it_clears() {
    for (reason, expected) in [("Full", "Full"), ("", "KubernetesDefaultServiceCIDRNotReady")] {
        let cluster = Cluster::holding(&[A]);
        cluster.change(ready("False", reason)).await;
        let _running = cluster.start(&[A]).await;
        pass(60).await;
        let event = cluster.only_event();
        assert_eq!((&event["reason"], &event["count"]), (&json!(expected), &json!(1)));
        assert_eq!(event["message"], "it is not ready: 100%s full");
        assert_eq!(event["source"]["component"], "kubernetes-service-cidr-controller");

        cluster.change(ready("True", "")).await;
        cluster.change(ready("False", reason)).await;
        assert_eq!(cluster.only_event()["count"], 2);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inconsistency_that_clears_and_returns_is_reported_again() {
    let cluster = Cluster::holding(&[B]);
    let _running = cluster.start(&[A]).await;
    cluster.0.delete(&service_cidrs(), "kubernetes");
    pass(1).await;
    cluster.change(json!({"spec": {"cidrs": [A, B]}})).await;
    assert_eq!(events(&cluster.0), [INCONSISTENT; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_extension_or_apply_warns_and_waits_for_the_next_pass() {
    for stored in [&[A][..], &[A, B]] {
        let cluster = Cluster::holding(stored);
        cluster.refuse("PATCH");
        let _running = cluster.start(&[A, B]).await;
        pass(25).await;
        assert_eq!((gaps(&writes(&cluster.0)), events(&cluster.0)), (vec![10_000; 2], vec![FAILED.into()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_create_warns_by_name_backs_off_fifteen_times_and_is_then_dropped() {
    let cluster = Cluster::holding(&[]);
    cluster.refuse("POST");
    let _running = Running::start(cluster.manager(&[A]).resync(Duration::ZERO)).await;
    pass(3600).await;
    assert_eq!(gaps(&writes(&cluster.0)), [&[100, 200, 400, 800, 1600, 3200, 6400][..], &[10_000; 8]].concat());
    let about = json!({"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "name": "kubernetes"});
    assert_eq!((events(&cluster.0), &cluster.only_event()["involvedObject"]), (vec![FAILED.into()], &about));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_key_returns_with_the_resync() {
    let cluster = Cluster::holding(&[]);
    cluster.refuse("POST");
    let _running = Running::start(cluster.manager(&[A]).resync(Duration::from_secs(300))).await;
    pass(299).await;
    cluster.0.inject(|_| None);
    assert_eq!(cluster.steps(), ["create"; 16]);
    pass(1).await;
    assert_eq!(cluster.steps(), ["create", "status"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_hangs_does_not_outlast_a_shutdown() {
    let cluster = Cluster::holding(&[]);
    cluster.0.inject(|request| request.is_write().then_some(Fault::Hang));
    let running = cluster.start(&[A]).await;
    let asked = tokio::time::Instant::now();
    running.stop().await.unwrap();
    assert_eq!((asked.elapsed().as_secs(), cluster.steps()), (20, vec!["create"]));
}

#[tokio::test(start_paused = true)]
async fn a_server_without_the_stable_api_leaves_it_idle_until_the_beta_api_is_served() {
    let cluster = Cluster(MemoryServer::new());
    cluster.0.unserve(&service_cidrs());
    let (client, config) = (cluster.0.client(), Config::new(A.parse().unwrap()));
    let manager = Manager::new(client.clone()).controller(service_cidr::NAME, |it| service_cidr::run(it, config));
    let _running = Running::start(manager).await;
    pass(5).await;
    let is_idle = || client.env().render_metrics().contains(r#"kubeloop_controller_idle{controller="service-cidr""#);
    assert!(is_idle());

    let beta = Resource::cluster("networking.k8s.io/v1beta1", "ServiceCIDR", "servicecidrs");
    cluster.0.serve(beta.clone());
    pass(11).await;
    let created = cluster.0.get(&beta, "kubernetes").unwrap();
    assert_eq!([&created["spec"]["cidrs"][0], &created["status"]["conditions"][0]["status"]], [A, "True"]);
    assert!(!is_idle());
}

#[tokio::test(start_paused = true)]
async fn an_object_that_does_not_decode_is_not_created_again() {
    let cluster = Cluster::holding(&[A]);
    cluster.change(json!({"status": {"conditions": 5}})).await;
    let _running = cluster.start(&[A]).await;
    pass(60).await;
    assert_eq!((cluster.steps(), events(&cluster.0)), (vec![], vec!["Warning Undecodable".to_owned()]));
}

#[test]
fn the_recorded_fixture_replays() {
    assert_fixture_replays("service-cidr");
}

#[test]
fn bad_flags_are_refused() {
    assert_refused(&["--controllers=service-cidr"], "--service-cluster-ip-range: service-cidr needs it");
    for ranges in ["10.0.0.0", "10.0.0.0/33", "10.0.0.0/16,10.1.0.0/16"] {
        assert_refused(&[&format!("--service-cluster-ip-range={ranges}")], "--service-cluster-ip-range");
    }
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_was_asked_for_before_the_controller_runs_is_started() {
    let server = kubeloop::testing::MemoryServer::new();
    let manager = kubeloop::manager::Manager::new(server.client()).controller("c", |context| {
        context.informer(&context.client().api_at::<kubeloop::DynamicObject>(nodes()));
        let config = kubeloop::controllers::service_cidr::Config::new("10.96.0.0/16".parse().unwrap());
        kubeloop::controllers::service_cidr::run(context, config)
    });
    let _running = Running::start(manager).await;
    assert_eq!(server.open_watches().len(), 2);
}

#[test]
fn it_is_not_ready_while_its_lists_get_404_although_discovery_has_the_resource() {
    let drive = kubeloop::drive::Drive::parse("f", "wait: 3s").unwrap();
    let outcome = drive.run(|client| {
        let wire = kubeloop::testing::Faulty::new(MemoryServer::new());
        wire.inject(|request| request.path.contains("/servicecidrs").then_some(Fault::Status(404)));
        let (client, config) = (
            kubeloop::client::Client::from_transport(wire).with_env(client.env().clone()),
            Config::new(A.parse().unwrap()),
        );
        Manager::new(client).controller(service_cidr::NAME, |context| service_cidr::run(context, config))
    });
    assert!(outcome.to_string().contains("is not ready: not served: servicecidrs"), "{outcome}");
}
