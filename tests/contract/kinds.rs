//! The rules of single kinds.

use std::time::Duration;

use kubeloop::{
    client::{DeleteOptions, LogOptions, Patch, Resource},
    k8s_openapi::api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
};
use serde_json::json;

use super::{Scope, merge, named, ok, refusal};

const A: &str = "10.16.0.0/24";
const B: &str = "10.17.0.0/24";
const SIX: &str = "2001:db8::/112";

pub async fn pod_cidrs_are_set_once(scope: Scope) {
    let nodes = scope.api(Resource::of::<Node>());
    for (name, spec, stored) in [
        ("single", json!({"podCIDR": A}), json!([A])),
        ("list", json!({"podCIDRs": [A, SIX]}), json!([A, SIX])),
        ("disagreeing", json!({"podCIDR": A, "podCIDRs": [B, SIX]}), json!([A])),
    ] {
        nodes.create(&named(name)).await.unwrap();
        let node = ok(nodes.patch(name, &Patch::strategic(json!({"spec": spec}))).await);
        assert_eq!((&node["spec"]["podCIDR"], &node["spec"]["podCIDRs"]), (&json!(A), &stored));
        assert_eq!(ok(merge(&nodes, name, json!({"spec": {"podCIDR": A}})).await), node);
        for change in [json!({"podCIDR": B}), json!({"podCIDR": null, "podCIDRs": null})] {
            assert_eq!(refusal(merge(&nodes, name, json!({"spec": change})).await), "422 Invalid");
        }
    }
    assert_eq!(refusal(merge(&nodes, "single", json!({"spec": {"podCIDRs": [A, SIX]}})).await), "422 Invalid");
    for cidrs in [json!(["nonsense"]), json!([A, B])] {
        let node = json!({"metadata": {"name": "bad"}, "spec": {"podCIDRs": cidrs}});
        assert_eq!(refusal(nodes.create(&node).await), "422 Invalid");
    }
    merge(&nodes, "single", json!({"spec": {"providerID": "p://1"}})).await.unwrap();
    assert_eq!(refusal(merge(&nodes, "single", json!({"spec": {"providerID": "p://2"}})).await), "422 Invalid");
}

pub async fn a_service_cidr_may_only_gain_a_second_family(scope: Scope) {
    let api = scope.api(Resource::cluster("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs"));
    let with = |cidrs: &[&str]| json!({"metadata": {"name": "extra"}, "spec": {"cidrs": cidrs}});
    for cidrs in [&[][..], &["nonsense"], &[A, B], &[A, SIX, B]] {
        assert_eq!(refusal(api.create(&with(cidrs)).await), "422 Invalid", "{cidrs:?}");
    }
    api.create(&with(&[A])).await.unwrap();
    for cidrs in [&[B][..], &[SIX, A], &[A, B]] {
        assert_eq!(refusal(merge(&api, "extra", with(cidrs)).await), "422 Invalid", "{cidrs:?}");
    }
    merge(&api, "extra", with(&[A, SIX])).await.unwrap();
    assert_eq!(refusal(merge(&api, "extra", with(&[A])).await), "422 Invalid");

    let no_reason = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let ready = ok(api.patch_status("extra", &Patch::strategic(no_reason)).await);
    assert_eq!(ready["status"]["conditions"][0]["status"], "True");
}

pub async fn a_scheduled_pod_gets_a_grace_period(scope: Scope) {
    let (pods, options) = (scope.api(Resource::of::<Pod>()), DeleteOptions::default);
    for (name, node) in [("waiting", ""), ("scheduled", "n1")] {
        let spec = json!({"nodeName": node, "containers": [{"name": "c", "image": "i"}]});
        let pod = json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Running"}});
        assert_eq!(ok(pods.create(&pod).await)["status"]["phase"], "Pending");
        pods.delete(name, &options()).await.unwrap();
    }
    assert_eq!(refusal(pods.get("waiting").await), "404 NotFound");
    assert_eq!(ok(pods.get("scheduled").await)["metadata"]["deletionGracePeriodSeconds"], 30);
    pods.delete("scheduled", &options().grace_period(Duration::ZERO)).await.unwrap();
    assert_eq!(refusal(pods.get("scheduled").await), "404 NotFound");
}

pub async fn a_lease_is_updated_only_with_a_version(scope: Scope) {
    let leases = scope.api(Resource::of::<Lease>());
    let created = leases.update(&named("a")).await.unwrap();
    assert_eq!(refusal(leases.update(&named("a")).await), "422 Invalid");
    leases.update(&created).await.unwrap();
    leases.delete("a", &DeleteOptions::default()).await.unwrap();
    assert_eq!(refusal(leases.update(&created).await), "409 Conflict");
}

pub async fn more_than_workloads_count_generations(scope: Scope) {
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let deployment = json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}});
    let (annotate, label) =
        (json!({"metadata": {"annotations": {"a": "b"}}}), json!({"metadata": {"labels": {"a": "b"}}}));
    let webhooks = "admissionregistration.k8s.io/v1";
    for (resource, mut object, expected) in [
        (Resource::namespaced("apps/v1", "Deployment", "deployments"), deployment, [2, 2]),
        (
            Resource::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
            json!({"addressType": "IPv4"}),
            [1, 2],
        ),
        (Resource::namespaced("v1", "PodTemplate", "podtemplates"), json!({"template": template}), [1, 1]),
        (
            Resource::cluster(webhooks, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
            json!({}),
            [1, 1],
        ),
        (
            Resource::cluster("networking.k8s.io/v1", "IngressClass", "ingressclasses"),
            json!({"spec": {"controller": "a.io/b"}}),
            [1, 1],
        ),
        (Resource::cluster("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"), json!({"value": 1}), [1, 1]),
        (Resource::cluster("resource.k8s.io/v1", "DeviceClass", "deviceclasses"), json!({}), [1, 1]),
    ] {
        let (api, name) = (scope.api(resource.clone()), &*scope.namespace);
        object["metadata"] = json!({"name": name});
        api.create(&object).await.unwrap();
        for (change, expected) in [&annotate, &label].into_iter().zip(expected) {
            assert_eq!(
                merge(&api, name, change.clone()).await.unwrap().metadata.generation,
                Some(expected),
                "{resource}"
            );
        }
    }
}

pub async fn a_disruption_budget_may_have_any_name_that_fits_into_a_path(scope: Scope) {
    let budgets = scope.api(Resource::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"));
    let budget = json!({"metadata": {"name": "myApp_pdb"}, "spec": {"minAvailable": 1}});
    assert_eq!(ok(budgets.create(&budget).await)["metadata"]["name"], "myApp_pdb");
    for name in ["shop/web", "100%", ".."] {
        let budget = json!({"metadata": {"name": name}, "spec": {"minAvailable": 1}});
        assert_eq!(refusal(budgets.create(&budget).await), "422 Invalid");
    }
}

pub async fn some_names_are_labels_and_some_kinds_are_created_by_an_update(scope: Scope) {
    let services = scope.api(Resource::namespaced("v1", "Service", "services"));
    let service = |name: &str| json!({"metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}});
    for api in [&services, &scope.api(Resource::cluster("v1", "Namespace", "namespaces"))] {
        for name in ["my.site", &"a".repeat(64)] {
            assert_eq!(refusal(api.create(&service(name)).await), "422 Invalid");
        }
    }
    let generated = scope.maps().create(&json!({"metadata": {"generateName": "a".repeat(100)}})).await.unwrap();
    assert_eq!(generated.metadata.name.unwrap().len(), 63);

    services.update(&service("a")).await.unwrap();
    for resource in [
        Resource::namespaced("v1", "Endpoints", "endpoints"),
        Resource::namespaced("v1", "LimitRange", "limitranges"),
        Resource::namespaced("rbac.authorization.k8s.io/v1", "Role", "roles"),
    ] {
        scope.api(resource).update(&named("b")).await.unwrap();
    }
    assert_eq!(refusal(scope.maps().update(&named("b")).await), "404 NotFound");
}

pub async fn a_privileged_replication_controller_has_a_scale_with_its_selector(scope: Scope) {
    let api = scope.api(Resource::namespaced("v1", "ReplicationController", "replicationcontrollers"));
    let container = json!({"name": "c", "image": "i", "securityContext": {"privileged": true}});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
    api.create(&json!({"metadata": {"name": "a"}, "spec": {"selector": {"app": "web"}, "template": template}}))
        .await
        .unwrap();
    assert_eq!(api.scale("a").await.unwrap().status.unwrap().selector.as_deref(), Some("app=web"));
}

pub async fn an_apply_to_a_nodes_status_may_annotate_it(scope: Scope) {
    let (nodes, name) = (scope.api(Resource::of::<Node>()), &*scope.namespace);
    nodes.create(&named(name)).await.unwrap();
    let patch = Patch::apply("one", json!({"metadata": {"name": name, "annotations": {"a": "b"}}}));
    assert_eq!(ok(nodes.patch_status(name, &patch).await)["metadata"]["annotations"]["a"], "b");
}

pub async fn newer_kinds_are_updated_only_with_a_version(scope: Scope) {
    let (admission, storage) = ("admissionregistration.k8s.io/v1", "storage.k8s.io/v1");
    let attachment = json!({"attacher": "a", "nodeName": "n", "source": {"persistentVolumeName": "v"}});
    for (resource, mut object, needs_one) in [
        (Resource::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"), json!({}), true),
        (
            Resource::cluster(admission, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
            json!({}),
            true,
        ),
        (
            Resource::cluster(admission, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
            json!({"spec": {"policyName": "absent", "validationActions": ["Audit"]}}),
            true,
        ),
        (Resource::cluster("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"), json!({"handler": "h"}), true),
        (Resource::cluster(storage, "CSIDriver", "csidrivers"), json!({"spec": {}}), true),
        (Resource::cluster(storage, "CSINode", "csinodes"), json!({"spec": {}}), true),
        (Resource::cluster(storage, "VolumeAttachment", "volumeattachments"), json!({"spec": attachment}), true),
        (
            Resource::namespaced(storage, "CSIStorageCapacity", "csistoragecapacities"),
            json!({"storageClassName": "c"}),
            true,
        ),
        (Resource::cluster(storage, "StorageClass", "storageclasses"), json!({"provisioner": "p"}), false),
    ] {
        object["metadata"] = json!({"name": scope.namespace});
        let api = scope.api(resource.clone());
        api.create(&object).await.unwrap();
        assert_eq!(api.update(&object).await.is_err_and(|error| error.is_invalid()), needs_one, "{resource}");
    }
}

pub async fn only_a_pod_has_a_log_or_can_be_evicted(scope: Scope) {
    scope.maps().create(&named("a")).await.unwrap();
    assert_eq!(refusal(scope.maps().evict("a", &DeleteOptions::default()).await), "404 NotFound");
    assert_eq!(refusal(scope.maps().logs("a", &LogOptions::default()).await), "404 NotFound");
    scope.maps().get("a").await.unwrap();
}

pub async fn a_finished_pod_keeps_the_grace_period_of_its_deletion(scope: Scope) {
    let (pods, spec) =
        (scope.api(Resource::of::<Pod>()), json!({"nodeName": "n", "containers": [{"name": "c", "image": "i"}]}));
    pods.create(&json!({"metadata": {"name": "a"}, "spec": spec})).await.unwrap();
    pods.delete("a", &DeleteOptions::default()).await.unwrap();
    pods.patch_status("a", &Patch::merge(json!({"status": {"phase": "Failed"}}))).await.unwrap();
    pods.delete("a", &DeleteOptions::default()).await.unwrap();
    assert_eq!(ok(pods.get("a").await)["metadata"]["deletionGracePeriodSeconds"], 30);
}

pub async fn a_write_of_the_status_leaves_some_metadata_alone(scope: Scope) {
    let pod = json!({"containers": [{"name": "c", "image": "i"}]});
    let deployment =
        json!({"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}});
    let attachment = json!({"attacher": "a", "nodeName": "n", "source": {"persistentVolumeName": "v"}});
    let owner = ok(scope.maps().create(&named("owner")).await)["metadata"]["uid"].take();
    let change = Patch::merge(json!({"metadata": {
        "labels": {"a": "b"}, "finalizers": ["example.com/a"],
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner}],
    }}));
    for (resource, spec, expected) in [
        (Resource::of::<Pod>(), pod, [true, true, false]),
        (Resource::namespaced("apps/v1", "Deployment", "deployments"), deployment, [false, true, true]),
        (Resource::namespaced("resource.k8s.io/v1", "ResourceClaim", "resourceclaims"), json!({}), [false; 3]),
        (Resource::cluster("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments"), attachment, [false; 3]),
    ] {
        let api = scope.api(resource.clone());
        api.create(&json!({"metadata": {"name": scope.namespace}, "spec": spec})).await.unwrap();
        let metadata = ok(api.patch_status(&*scope.namespace, &change).await)["metadata"].take();
        assert_eq!(
            ["labels", "finalizers", "ownerReferences"].map(|it| !metadata[it].is_null()),
            expected,
            "{resource}"
        );
    }
}

pub async fn a_controller_revision_keeps_what_is_empty(scope: Scope) {
    let revisions = scope.api(Resource::namespaced("apps/v1", "ControllerRevision", "controllerrevisions"));
    let data = json!({"args": [], "labels": {}});
    let created = revisions.create(&json!({"metadata": {"name": "a"}, "revision": 1, "data": data})).await;
    assert_eq!(ok(created)["data"], data);
    let apply = Patch::apply("ours", json!({"metadata": {"name": "b"}, "revision": 1, "data": {"steps": [data]}}));
    assert_eq!(ok(revisions.patch("b", &apply).await)["data"], ok(revisions.patch("b", &apply).await)["data"]);
}

pub async fn an_object_of_another_kind_is_refused(scope: Scope) {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}});
    assert_eq!(refusal(scope.maps().create(&secret).await), "400 BadRequest");
}
