//! Garbage collection and the deletion of namespaces. On the real server, kube-controller-manager does these.

use std::time::Duration;

use kubeloop::{
    client::{DeleteOptions, Propagation, Resource},
    k8s_openapi::api::{batch::v1::Job, core::v1::Namespace},
};
use serde_json::{Value, json};

use super::{Scope, merge, named, ok, refusal};

const HOLD: &str = "example.com/hold";

impl Scope {
    /// A ConfigMap. Its owners wait for it, if they are deleted in the foreground.
    async fn create_owned(&self, name: &str, owners: &[&Value], finalizers: &[&str]) -> Value {
        let reference = |owner: &&Value| {
            let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
            let (version, kind) = (&owner["apiVersion"], &owner["kind"]);
            json!({"apiVersion": version, "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true})
        };
        let references = Value::from_iter(owners.iter().map(reference));
        ok(self
            .maps()
            .create(&json!({"metadata": {"name": name, "ownerReferences": references, "finalizers": finalizers}}))
            .await)
    }

    async fn delete_map(&self, name: &str, policy: Propagation) {
        self.maps().delete(name, &DeleteOptions::default().propagation(policy)).await.unwrap();
    }

    async fn release(&self, name: &str) {
        merge(&self.maps(), name, json!({"metadata": {"finalizers": null}})).await.unwrap();
    }

    /// Waits until the ConfigMaps are these. Each is its name, `!` if it is being deleted, and `<OWNER` for each owner.
    async fn comes_to(&self, expected: &str) {
        let show = |map: &kubeloop::DynamicObject| {
            let owners = map.metadata.owner_references.iter().flatten().map(|owner| format!("<{}", owner.name));
            let mark = if map.metadata.deletion_timestamp.is_some() { "!" } else { "" };
            format!("{}{mark}{}", map.metadata.name.as_ref().unwrap(), String::from_iter(owners))
        };
        let mut found = String::new();
        for _ in 0..1000 {
            let maps = self.maps().list(&kubeloop::client::ListOptions::default()).await.unwrap().items;
            found = Vec::from_iter(maps.iter().map(show)).join(" ");
            if found == expected {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(found, expected);
    }
}

pub async fn dependents_go_after_their_last_owner(scope: Scope) {
    let (one, two) = (scope.create_owned("one", &[], &[]).await, scope.create_owned("two", &[], &[]).await);
    let child = scope.create_owned("child", &[&one], &[]).await;
    scope.create_owned("grandchild", &[&child], &[HOLD]).await;
    scope.create_owned("shared", &[&one, &two], &[]).await;
    scope.delete_map("one", Propagation::Background).await;
    scope.comes_to("grandchild!<child shared<two two").await;
    scope.create_owned("late", &[&one], &[]).await;
    scope.release("grandchild").await;
    scope.comes_to("shared<two two").await;
}

pub async fn a_collected_job_takes_its_dependents_along(scope: Scope) {
    let top = scope.create_owned("top", &[], &[]).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "top", "uid": top["metadata"]["uid"]});
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}});
    let job = json!({"metadata": {"name": "job", "ownerReferences": [owner]}, "spec": {"template": pod}});
    let job = ok(scope.api(Resource::of::<Job>()).create(&job).await);
    scope.create_owned("child", &[&job], &[]).await;
    scope.delete_map("top", Propagation::Background).await;
    scope.comes_to("").await;
}

pub async fn an_owner_counts_only_within_its_namespace(scope: Scope) {
    let (elsewhere, owner) = (Scope::new(scope.client.clone()).await, scope.create_owned("owner", &[], &[]).await);
    let child = scope.create_owned("child", &[&owner], &[]).await;
    let roles = scope.api(Resource::cluster("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"));
    let metadata = json!({"name": scope.namespace, "ownerReferences": child["metadata"]["ownerReferences"]});
    roles.create(&json!({"metadata": metadata})).await.unwrap();
    elsewhere.create_owned("stray", &[&owner], &[]).await;
    elsewhere.comes_to("").await;

    scope.delete_map("owner", Propagation::Background).await;
    scope.comes_to("").await;
    roles.get(&*scope.namespace).await.unwrap();
}

pub async fn in_the_foreground_an_owner_waits_for_its_dependents(scope: Scope) {
    let owner = scope.create_owned("owner", &[], &[]).await;
    let child = scope.create_owned("child", &[&owner], &[]).await;
    scope.create_owned("grandchild", &[&child], &[HOLD]).await;
    scope.delete_map("owner", Propagation::Foreground).await;
    scope.comes_to("child!<owner grandchild!<child owner!").await;
    scope.release("grandchild").await;
    scope.comes_to("").await;
}

pub async fn orphans_stay_and_lose_their_reference(scope: Scope) {
    let owner = scope.create_owned("owner", &[], &[]).await;
    scope.create_owned("child", &[&owner], &[]).await;
    scope.delete_map("owner", Propagation::Orphan).await;
    scope.comes_to("child").await;
}

pub async fn a_deleted_namespace_is_emptied_takes_nothing_new_and_then_goes(scope: Scope) {
    scope.create_owned("held", &[], &[HOLD]).await;
    scope.create_owned("plain", &[], &[]).await;
    let namespaces = scope.api(Resource::of::<Namespace>());
    namespaces.delete(&*scope.namespace, &DeleteOptions::default()).await.unwrap();
    scope.comes_to("held!").await;
    assert_eq!(ok(namespaces.get(&*scope.namespace).await)["status"]["phase"], "Terminating");
    assert_eq!(refusal(scope.maps().create(&named("new")).await), "403 Forbidden");

    scope.release("held").await;
    while namespaces.get(&*scope.namespace).await.is_ok() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(refusal(namespaces.delete("default", &DeleteOptions::default()).await), "403 Forbidden");
}

pub async fn a_second_deletion_can_change_the_policy(scope: Scope) {
    let owner = scope.create_owned("owner", &[], &[HOLD]).await;
    scope.create_owned("child", &[&owner], &[]).await;
    // Once this one has gone, the collector knows of the child too.
    let other = scope.create_owned("other", &[], &[]).await;
    scope.create_owned("sign", &[&other], &[]).await;
    scope.delete_map("other", Propagation::Background).await;
    scope.delete_map("owner", Propagation::Background).await;
    scope.comes_to("child<owner owner!").await;
    scope.delete_map("owner", Propagation::Orphan).await;
    scope.comes_to("child owner!").await;
}

pub async fn a_namespace_can_orphan_what_it_owns(scope: Scope) {
    let namespaces = scope.client.api_at::<kubeloop::DynamicObject>(Resource::of::<Namespace>());
    let orphan = DeleteOptions::default().propagation(Propagation::Orphan);
    let name = format!("{}-owner", scope.namespace);
    let owner = ok(namespaces.create(&json!({"metadata": {"name": name, "finalizers": [HOLD]}})).await);
    scope.create_owned("child", &[&owner], &[]).await;
    // Once this one has gone, the collector knows of the child too.
    let other = scope.create_owned("other", &[], &[]).await;
    scope.create_owned("sign", &[&other], &[]).await;
    scope.delete_map("other", Propagation::Background).await;
    scope.comes_to(&format!("child<{name}")).await;
    namespaces.delete(&*name, &orphan).await.unwrap();
    scope.comes_to("child").await;
}
