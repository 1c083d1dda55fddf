//! What controllers of Pods and Deployments need: keyed lists, scale, eviction, dry runs, and kinds of their own.

use std::time::Duration;

use http::{Method, header::CONTENT_TYPE};
use kubeloop::{
    client::{Patch, Request, Resource},
    k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{Pod, Secret},
        policy::v1::PodDisruptionBudget,
    },
};
use serde_json::{Value, json};

use super::{Scope, named, ok, refusal};

impl Scope {
    /// A request to a path below `/namespaces/NAMESPACE/` in `prefix`.
    async fn raw(
        &self,
        method: Method,
        prefix: &str,
        path: &str,
        body: Value,
    ) -> Result<Value, kubeloop::client::Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut request = Request::new(method, format!("{prefix}/namespaces/{}/{path}", self.namespace));
        if !body.is_null() {
            request.headers.insert(CONTENT_TYPE, content_type.parse().unwrap());
            request.body = body.to_string().into();
        }
        Ok(serde_json::from_slice(&self.client.send(request).await?.bytes(1 << 20).await.unwrap()).unwrap())
    }
}

fn deployment(containers: Value) -> Value {
    let labels = json!({"app": "web"});
    let mut template = json!({"metadata": {"labels": labels}});
    template["spec"]["containers"] = containers;
    json!({"metadata": {"name": "web"}, "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}})
}

/// `app=a:1,X,:80 sidecar=s:1`: the image, the variables and the ports of each.
fn containers(deployment: &Value) -> String {
    let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let show = |container: &Value| {
        let variables = list(&container["env"]).into_iter().map(|it| format!(",{}", it["name"]));
        let ports = list(&container["ports"]).into_iter().map(|it| format!(",:{}", it["containerPort"]));
        format!("{}={}{}", container["name"], container["image"], String::from_iter(variables.chain(ports)))
            .replace('"', "")
    };
    Vec::from_iter(list(&deployment["spec"]["template"]["spec"]["containers"]).iter().map(show)).join(" ")
}

pub async fn a_second_manager_applies_to_keyed_lists(scope: Scope) {
    let api = scope.api(Resource::of::<Deployment>());
    let app = json!({"name": "app", "image": "a:1", "env": [{"name": "X"}], "ports": [{"containerPort": 80}]});
    api.create(&deployment(json!([app]))).await.unwrap();
    let apply = |list: Value| {
        Patch::apply(
            "injector",
            json!({"metadata": {"name": "web"}, "spec": {"template": {"spec": {"containers": list}}}}),
        )
    };
    let after = async |patch| containers(&ok(api.patch("web", &patch).await));

    let more = json!({"name": "app", "env": [{"name": "Y"}], "ports": [{"containerPort": 81}]});
    assert_eq!(
        after(apply(json!([more, {"name": "sidecar", "image": "s:1"}]))).await,
        "app=a:1,X,Y,:80,:81 sidecar=s:1"
    );
    assert_eq!(refusal(api.patch("web", &apply(json!([{"name": "app", "image": "a:2"}]))).await), "409 Conflict");
    assert_eq!(after(apply(json!([{"name": "sidecar", "image": "s:2"}]))).await, "app=a:1,X,:80 sidecar=s:2");
    assert_eq!(after(apply(json!([{"name": "app", "image": "a:2"}])).force()).await, "app=a:2,X,:80");

    let image = json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "a:3"}]}}}});
    assert_eq!(after(Patch::strategic(image)).await, "app=a:3,X,:80");
}

pub async fn scale_reads_and_writes_the_replicas(scope: Scope) {
    let api = scope.api(Resource::of::<Deployment>());
    api.create(&deployment(json!([{"name": "app", "image": "a"}]))).await.unwrap();
    let scale = async |method, body| scope.raw(method, "/apis/apps/v1", "deployments/web/scale", body).await;
    let mut read = scale(Method::GET, Value::Null).await.unwrap();
    assert_eq!(
        json!([read["kind"], read["spec"]["replicas"], read["status"]["selector"]]),
        json!(["Scale", 1, "app=web"])
    );
    assert_eq!(scale(Method::PATCH, json!({"spec": {"replicas": 3}})).await.unwrap()["spec"]["replicas"], 3);
    let scaled = ok(api.get("web").await);
    assert_eq!([&scaled["spec"]["replicas"], &scaled["metadata"]["generation"]], [3, 2]);

    read["spec"]["replicas"] = 4.into();
    assert_eq!(refusal(scale(Method::PUT, read).await), "409 Conflict");
    assert_eq!(refusal(scale(Method::PATCH, json!({"spec": {"replicas": -1}})).await), "422 Invalid");
    assert_eq!(refusal(scale(Method::PATCH, json!({"spec": {"replicas": "3"}})).await), "422 Invalid");

    assert_eq!(scale(Method::PATCH, json!({"spec": {"replicas": 0}})).await.unwrap()["spec"], json!({}));
    assert_eq!(api.scale("web").await.unwrap().spec.unwrap().replicas, Some(0));
    ok(api.patch("web", &Patch::merge(json!({"spec": {"replicas": null}}))).await);
    assert_eq!(api.scale("web").await.unwrap().spec.unwrap().replicas, Some(1));
}

pub async fn an_eviction_deletes_a_pod_while_its_budget_allows(scope: Scope) {
    let (pods, budgets) = (scope.api(Resource::of::<Pod>()), scope.api(Resource::of::<PodDisruptionBudget>()));
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    budgets.create(&json!({"metadata": {"name": "b"}, "spec": spec})).await.unwrap();
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2});
    budgets.patch_status("b", &Patch::merge(json!({"status": status}))).await.unwrap();
    let evict = async |name: &str| {
        let spec = json!({"containers": [{"name": "c", "image": "i"}]});
        pods.create(&json!({"metadata": {"name": name, "labels": {"app": "web"}}, "spec": spec})).await.unwrap();
        let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        pods.patch_status(name, &Patch::merge(json!({"status": running}))).await.unwrap();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        scope.raw(Method::POST, "/api/v1", &format!("pods/{name}/eviction"), eviction).await
    };
    assert_eq!(evict("one").await.unwrap()["status"], "Success");
    assert_eq!(refusal(pods.get("one").await), "404 NotFound");
    let refused = evict("two").await;
    let details = refused.as_ref().err().and_then(|error| error.status()?.details.clone()).unwrap();
    assert_eq!(details.causes[0].reason, "DisruptionBudget");
    assert_eq!(refusal(refused), "429 TooManyRequests");
    assert!(pods.get("two").await.is_ok());
}

pub async fn a_dry_run_is_answered_and_changes_nothing(scope: Scope) {
    let before = ok(scope.maps().create(&named("a")).await);
    let dry = async |method, path: &str, body| scope.raw(method, "/api/v1", &format!("{path}?dryRun=All"), body).await;
    assert_eq!(dry(Method::POST, "configmaps", named("b")).await.unwrap()["metadata"]["name"], "b");
    assert_eq!(refusal(dry(Method::POST, "configmaps", named("a")).await), "409 AlreadyExists");
    assert_eq!(dry(Method::PATCH, "configmaps/a", json!({"data": {"k": "v"}})).await.unwrap()["data"]["k"], "v");
    dry(Method::DELETE, "configmaps/a", Value::Null).await.unwrap();
    assert_eq!(
        (ok(scope.maps().get("a").await), refusal(scope.maps().get("b").await)),
        (before, "404 NotFound".into())
    );
    // The query of a deletion that has a body is ignored.
    dry(Method::DELETE, "configmaps/a", json!({"gracePeriodSeconds": 0})).await.unwrap();
    assert_eq!(refusal(scope.maps().get("a").await), "404 NotFound");
}

pub async fn string_data_is_stored_as_data(scope: Scope) {
    let secret = json!({"metadata": {"name": "s"}, "data": {"a": "MQ=="}, "stringData": {"b": "2"}});
    let stored = ok(scope.api(Resource::of::<Secret>()).create(&secret).await);
    assert_eq!([&stored["data"], &stored["stringData"]], [&json!({"a": "MQ==", "b": "Mg=="}), &Value::Null]);
    let slip = json!({"metadata": {"name": "t"}, "stringData": {"port": 5432}});
    assert_eq!(refusal(scope.api(Resource::of::<Secret>()).create(&slip).await), "400 BadRequest");
}

pub async fn a_definition_serves_its_kind_with_its_keyed_lists(scope: Scope) {
    let member = json!({"type": "object", "required": ["id"], "properties": {"id": {"type": "string"}}});
    let members = json!({"type": "array", "items": member, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id"]});
    let schema = json!({"type": "object", "properties": {"members": members, "status": {"type": "string"}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"kind": "Party", "plural": "parties"});
    let spec = json!({"group": "example.org", "scope": "Namespaced", "names": names, "versions": [version]});
    let definitions =
        Resource::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    scope.api(definitions).create(&json!({"metadata": {"name": "parties.example.org"}, "spec": spec})).await.unwrap();

    let parties = scope.api(Resource::namespaced("example.org/v1", "Party", "parties"));
    let join = |id: &str| Patch::apply(id, json!({"metadata": {"name": "p"}, "members": [{"id": id}]}));
    while parties.create(&json!({"metadata": {"name": "p"}, "status": "no subresource"})).await.is_err() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    parties.patch("p", &join("one")).await.unwrap();
    let party = ok(parties.patch("p", &join("two")).await);
    assert_eq!(json!([party["members"], party["status"]]), json!([[{"id": "one"}, {"id": "two"}], "no subresource"]));

    parties.patch("p", &Patch::apply("one", named("p"))).await.unwrap();
    assert_eq!(ok(parties.patch("p", &Patch::apply("two", named("p"))).await)["members"], Value::Null);
}

pub async fn a_pod_that_is_not_ready_is_evicted_without_its_budget_unless_it_has_two(scope: Scope) {
    let (pods, budgets) = (scope.api(Resource::of::<Pod>()), scope.api(Resource::of::<PodDisruptionBudget>()));
    for (name, healthy, policy, expected) in [
        ("enough", 2, "IfHealthyBudget", None),
        ("few", 1, "IfHealthyBudget", Some(429)),
        ("always", 1, "AlwaysAllow", None),
        ("twice", 2, "IfHealthyBudget", Some(500)),
    ] {
        let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": name}}, "unhealthyPodEvictionPolicy": policy});
        let status =
            json!({"observedGeneration": 1, "currentHealthy": healthy, "desiredHealthy": 2, "expectedPods": 3});
        for number in 0..=u8::from(name == "twice") {
            let name = format!("{name}-{number}");
            budgets.create(&json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
            budgets.patch_status(&*name, &Patch::merge(json!({"status": status}))).await.unwrap();
        }
        let spec = json!({"containers": [{"name": "c", "image": "i"}]});
        pods.create(&json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec})).await.unwrap();
        pods.patch_status(name, &Patch::merge(json!({"status": {"phase": "Running"}}))).await.unwrap();
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": {"dryRun": ["All"]},
        });
        let outcome = scope.raw(Method::POST, "/api/v1", &format!("pods/{name}/eviction"), eviction).await;
        assert_eq!(outcome.err().map(|error| error.status().unwrap().code), expected, "{name}");
        pods.get(name).await.unwrap();
    }
}

pub async fn a_deployments_annotation_that_comes_with_its_status_is_no_new_generation(scope: Scope) {
    let api = scope.api(Resource::namespaced("apps/v1", "Deployment", "deployments"));
    let labels = json!({"app": "a"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    api.create(&json!({"metadata": {"name": "a"}, "spec": spec})).await.unwrap();
    let patch = Patch::merge(json!({"metadata": {"annotations": {"revision": "1"}}}));
    let metadata = ok(api.patch_status("a", &patch).await)["metadata"].take();
    assert_eq!((&metadata["annotations"]["revision"], &metadata["generation"]), (&json!("1"), &json!(1)));
}
