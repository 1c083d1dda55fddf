//! What the control plane is filled with.

use std::io::{IsTerminal, stderr};

use futures_util::{StreamExt, stream};
use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use kubeloop::client::{Client, Request};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::Result;

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const NAMESPACES: usize = 50;
const PODS_PER_NODE: usize = 30;
const PODS_PER_APP: usize = 100;
const STARTED: &str = "2026-01-01T00:00:00Z";
const JOBS: &str = "/api/v1/namespaces/default/configmaps";
const WRITERS: usize = 8;

#[derive(Clone, Copy)]
pub enum Workload {
    /// The standard one: running Pods of two containers, 100 from each template.
    Pods(usize),
    /// The same, but each Pod has a template of its own.
    DistinctPods(usize),
    /// Nodes with addresses and no pod CIDR.
    Nodes(usize),
    /// ConfigMaps whose job is done.
    Jobs(usize),
}

impl Workload {
    pub fn name(self) -> String {
        match self {
            Self::Pods(count) => format!("{count}-pods"),
            Self::DistinctPods(count) => format!("{count}-distinct-pods"),
            Self::Nodes(count) => format!("{count}-nodes"),
            Self::Jobs(count) => format!("{count}-jobs"),
        }
    }

    pub async fn load(self, client: &Client) -> Result {
        eprintln!("loading {}", self.name());
        let (count, per_app) = match self {
            Self::Pods(count) => (count, PODS_PER_APP),
            Self::DistinctPods(count) => (count, 1),
            Self::Nodes(count) => {
                return for_each(count, async |n| create(client, "/api/v1/nodes", &node(n), "kubelet").await).await;
            }
            Self::Jobs(count) => {
                return for_each(count, async |n| create(client, JOBS, &job(n), "kubectl").await).await;
            }
        };
        for team in 0..NAMESPACES {
            let namespace = json!({"metadata": {"name": format!("team-{team}")}});
            create(client, "/api/v1/namespaces", &namespace, "kubectl").await?;
        }
        for_each(count, async |index| {
            let pod = Pod { index, app: index / per_app };
            create(client, &pod.collection(), &pod.manifest(), "kube-controller-manager").await?;
            pod.patch_status(client, pod.status()).await
        })
        .await
    }
}

/// Changes the status of the first `count` Pods of the standard workload, then changes it back.
pub async fn touch(client: &Client, count: usize) -> Result {
    for message in [json!("touched"), Value::Null] {
        let pod = |index| Pod { index, app: index / PODS_PER_APP };
        for_each(count, async |index| pod(index).patch_status(client, json!({"message": message})).await).await?;
    }
    Ok(())
}

/// Gives the ConfigMap at `index` a job that is not done.
pub async fn set_job(client: &Client, index: usize, job: usize) -> Result {
    let (path, patch) = (format!("{JOBS}/job-{index}"), json!({"data": {"job": job.to_string()}}));
    write(client, (Method::PATCH, "application/merge-patch+json"), &path, &patch, "kubectl").await
}

pub async fn create(client: &Client, path: &str, object: &Value, manager: &str) -> Result {
    write(client, (Method::POST, "application/json"), path, object, manager).await
}

async fn write(client: &Client, (method, media): (Method, &str), path: &str, body: &Value, manager: &str) -> Result {
    let mut request = Request::new(method, format!("{path}?fieldManager={manager}"));
    request.headers.insert(CONTENT_TYPE, media.parse()?);
    // Nobody reads the reply, and this form costs the server least.
    request.headers.insert(ACCEPT, format!("{PROTOBUF},application/json").parse()?);
    request.body = body.to_string().into();
    client.send(request).await?.bytes(usize::MAX).await?;
    Ok(())
}

pub async fn for_each(count: usize, step: impl AsyncFn(usize) -> Result) -> Result {
    let mut steps = stream::iter(0..count).map(|index| step(index)).buffer_unordered(WRITERS).enumerate();
    while let Some((done, outcome)) = steps.next().await {
        outcome?;
        if done % 100 == 0 && stderr().is_terminal() {
            eprint!("{done} of {count}\r");
        }
    }
    Ok(())
}

fn job(index: usize) -> Value {
    let settings = hex_digest(&index.to_string()).repeat(8);
    let metadata = json!({"name": format!("job-{index}"), "labels": {"app": "bench"}});
    json!({"metadata": metadata, "data": {"job": "0", "done": "0", "settings": settings}})
}

fn node(index: usize) -> Value {
    let name = format!("node-{index}");
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "spec": {"providerID": format!("gce://project/zone-a/{name}")},
        "status": {"addresses": [
            {"type": "InternalIP", "address": address(0, index + 1)},
            {"type": "Hostname", "address": name},
        ]},
    })
}

struct Pod {
    index: usize,
    app: usize,
}

impl Pod {
    fn collection(&self) -> String {
        format!("/api/v1/namespaces/team-{}/pods", self.app % NAMESPACES)
    }

    fn replica_set(&self) -> String {
        format!("app-{}-{}", self.app, &self.noise("template")[..9])
    }

    fn name(&self) -> String {
        format!("{}-{}", self.replica_set(), self.index)
    }

    fn image(&self, container: &str) -> String {
        format!("registry.example/{container}-{0}:1.{0}.0", self.app)
    }

    /// 64 hexadecimal digits that all Pods of one template share.
    fn noise(&self, purpose: &str) -> String {
        hex_digest(&format!("{} {purpose}", self.app))
    }

    fn manifest(&self) -> Value {
        let (app, id) = (format!("app-{}", self.app), self.noise("template"));
        let uid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..32]].join("-");
        json!({
            "metadata": {
                "name": self.name(),
                "ownerReferences": [{
                    "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": self.replica_set(), "uid": uid,
                    "controller": true, "blockOwnerDeletion": true,
                }],
                "labels": {"app": app, "pod-template-hash": &id[..9], "tier": "backend"},
                "annotations": {"prometheus.io/scrape": "true", "checksum/config": self.noise("config")},
            },
            "spec": {
                "nodeName": format!("node-{}", self.index / PODS_PER_NODE),
                "containers": [self.container("main", 8080), self.container("proxy", 9090)],
                "volumes": [{"name": "config", "configMap": {"name": app}}],
            },
        })
    }

    fn container(&self, name: &str, port: u16) -> Value {
        let probe = json!({"httpGet": {"path": "/healthz", "port": port}});
        let setting = |n| json!({"name": format!("SETTING_{n}"), "value": &self.noise(&format!("{name} {n}"))[..20]});
        json!({
            "name": name, "image": self.image(name), "args": [format!("--port={port}"), "--log=json"],
            "ports": [{"name": name, "containerPort": port}],
            "env": (0..6).map(setting).collect::<Vec<_>>(),
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "livenessProbe": probe, "readinessProbe": probe,
            "volumeMounts": [{"name": "config", "mountPath": "/etc/config", "readOnly": true}],
        })
    }

    fn status(&self) -> Value {
        let (pod_ip, host_ip) = (address(128, self.index + 1), address(0, self.index / PODS_PER_NODE + 1));
        let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": STARTED}));
        let containers = ["main", "proxy"].map(|name| {
            json!({
                "name": name, "ready": true, "started": true, "restartCount": 0, "image": self.image(name),
                "imageID": format!("registry.example/{name}-{}@sha256:{}", self.app, self.noise(name)),
                "containerID": format!("containerd://{}", hex_digest(&format!("pod {} {name}", self.index))),
                "state": {"running": {"startedAt": STARTED}},
            })
        });
        json!({
            "phase": "Running", "startTime": STARTED, "conditions": conditions, "containerStatuses": containers,
            "podIP": pod_ip, "podIPs": [{"ip": pod_ip}], "hostIP": host_ip, "hostIPs": [{"ip": host_ip}],
        })
    }

    async fn patch_status(&self, client: &Client, status: Value) -> Result {
        let path = format!("{}/{}/status", self.collection(), self.name());
        let patch = json!({"status": status});
        write(client, (Method::PATCH, "application/merge-patch+json"), &path, &patch, "kubelet").await
    }
}

fn address(first: usize, index: usize) -> String {
    format!("10.{}.{}.{}", first + (index >> 16), index >> 8 & 255, index & 255)
}

fn hex_digest(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
