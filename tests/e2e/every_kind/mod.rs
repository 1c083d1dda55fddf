//! Every built-in kind that the server has reads the same in protobuf as in JSON.
//!
//! No valid object has all of its fields, so the objects go straight into etcd, past the server's validation.

mod generate;

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, future::BoxFuture};
use generate::{Filling, Generator};
use http::Method;
use kubeloop::{
    Identity, Object, PartialObjectMetadata,
    client::{
        Api, Client, Config, HttpTransport, ListOptions, Request, Resource, Response, Transport, TransportError,
        WatchEvent, WatchOptions,
    },
    informer::{InformerOptions, SharedInformer},
    k8s_openapi::api::core::v1::{Node, Pod, Secret},
    testing::ControlPlane,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{Cluster, eventually, minor_version};

const SAMPLES: [(&str, Filling); 3] =
    [("sample-empty", Filling::Empty), ("sample-full", Filling::Full), ("sample-zero", Filling::Zero)];

/// Holds whatever it is given.
#[derive(Debug, PartialEq, Deserialize)]
struct Whole(Value);

impl Object for Whole {
    fn identity(&self) -> Identity<'_> {
        let text = |field| self.0["metadata"][field].as_str().unwrap_or_default();
        let [name, namespace, uid, resource_version] = ["name", "namespace", "uid", "resourceVersion"].map(text);
        Identity { name, namespace, uid, resource_version }
    }
}

/// Notes the resources that come as JSON.
struct Spy(HttpTransport, Arc<Mutex<BTreeSet<String>>>);

impl Transport for Spy {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        Box::pin(async move {
            let plural = request.path.split('?').next().unwrap().rsplit('/').next().unwrap().to_owned();
            let response = self.0.send(request).await?;
            if response.headers["content-type"].to_str().unwrap().starts_with("application/json") {
                self.1.lock().insert(plural);
            }
            Ok(response)
        })
    }
}

struct Comparison {
    clients: [Client; 2],
    /// A version from before the samples were stored.
    before: String,
    minor: u32,
}

impl Comparison {
    /// The samples by list, by watch and by streaming list.
    async fn read<K: Object>(&self, api: Api<K>) -> Vec<K> {
        let is_sample = |object: &K| SAMPLES.iter().any(|(name, _)| object.name() == *name);
        let mut found = eventually("the samples", async || {
            let list = api.list(&ListOptions::default()).await.map_err(|error| error.to_string())?;
            assert!(list.undecodable.is_empty(), "{:?}", list.undecodable);
            let samples = Vec::from_iter(list.items.into_iter().filter(is_sample));
            if samples.len() == SAMPLES.len() { Ok(samples) } else { Err(api.resource().to_string()) }
        })
        .await;
        let streaming = (self.minor >= 34).then(|| WatchOptions::default().initial_events());
        for options in [WatchOptions::default().resource_version(&self.before)].into_iter().chain(streaming) {
            let (mut events, mut samples) = (api.watch(&options).await.unwrap(), Vec::new());
            while samples.len() < SAMPLES.len() {
                match events.next().await.unwrap().unwrap() {
                    WatchEvent::Added(object) if is_sample(&object) => samples.push(object),
                    WatchEvent::Undecodable(error) => panic!("{error}"),
                    _ => {}
                }
            }
            samples.sort_by_key(Object::key);
            found.extend(samples);
        }
        found
    }

    async fn read_both<K: Object>(&self, resource: &Resource) -> [Vec<K>; 2] {
        let [json, protobuf] = self.clients.each_ref().map(|it| it.api_at(resource.clone()).with_managed_fields());
        [self.read(json).await, self.read(protobuf).await]
    }

    async fn assert_equal<K: Object + PartialEq + Debug>(&self, resource: &Resource) {
        let [json, protobuf] = self.read_both::<K>(resource).await;
        assert!(json == protobuf, "{resource}");

        let options = InformerOptions::default().streaming(false).packed(true);
        let packed = SharedInformer::new(self.clients[1].api_at::<K>(resource.clone()).with_managed_fields(), options);
        packed.run(async { _ = packed.wait_for_sync().await }).await.unwrap();
        assert!(json[..SAMPLES.len()].iter().all(|sample| *packed.lister().get(&sample.key()).unwrap() == *sample));
    }
}

/// Where two objects differ.
fn differences_between(at: &str, json: &Value, protobuf: &Value) -> Vec<String> {
    match (json, protobuf) {
        (Value::Object(one), Value::Object(other)) => {
            let keys = BTreeSet::from_iter(one.keys().chain(other.keys()));
            let differences = keys.into_iter().flat_map(|key| match (one.get(key), other.get(key)) {
                (Some(one), Some(other)) => differences_between(&format!("{at}.{key}"), one, other),
                // Some fields were `null` in one release and left out in another, which is the same to serde.
                (Some(Value::Null), None) | (None, Some(Value::Null)) => Vec::new(),
                (one, other) => vec![format!("{at}.{key}: {one:?} in JSON, and {other:?}")],
            });
            differences.collect()
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.iter().zip(other).flat_map(|(one, other)| differences_between(at, one, other)).collect()
        }
        _ if json == protobuf => Vec::new(),
        _ => vec![format!("{at}: {json} in JSON, and {protobuf}")],
    }
}

/// Each version of each resource that is stored, and is not defined by a server of its own within the API server.
async fn stored_resources(client: &Client) -> Vec<Resource> {
    let mut stored = Vec::new();
    for api_version in client.api_versions().await.unwrap() {
        let path = if api_version == "v1" { "/api/v1".into() } else { format!("/apis/{api_version}") };
        let discovery = get(client, &path).await;
        for resource in client.resources(&api_version).await.unwrap() {
            let listed = discovery["resources"].as_array().unwrap().iter().find(|it| it["name"] == resource.plural());
            if listed.unwrap()["verbs"].as_array().unwrap().contains(&json!("watch")) {
                stored.push(resource);
            }
        }
    }
    stored.retain(|resource| !matches!(resource.group(), "apiextensions.k8s.io" | "apiregistration.k8s.io"));
    stored
}

async fn get(client: &Client, path: &str) -> Value {
    let response = client.send(Request::new(Method::GET, path)).await.unwrap();
    serde_json::from_slice(&response.bytes(usize::MAX).await.unwrap()).unwrap()
}

fn folder_in_etcd(resource: &Resource) -> String {
    let folder = match resource.plural() {
        "nodes" => "minions",
        "services" => "services/specs",
        "endpoints" => "services/endpoints",
        "ingresses" => "ingress",
        "replicationcontrollers" => "controllers",
        "podsecuritypolicies" => "podsecuritypolicy",
        plural => plural,
    };
    format!("/registry/{folder}{}", if resource.is_namespaced() { "/default" } else { "" })
}

async fn store_samples(cluster: &Cluster, resources: &[Resource]) {
    let log = std::fs::read_to_string(cluster.plane.dir().join("etcd.log")).unwrap();
    let address = log.split(r#""advertise-client-urls":[""#).nth(1).unwrap().split('"').next().unwrap();
    let etcd = Client::new(&Config::new(address)).unwrap().with_qps(0.0, 0);
    let (mut generator, mut folders) = (Generator::new(get(&cluster.client, "/openapi/v2").await), BTreeSet::new());
    // The versions of a resource share their objects.
    for resource in resources.iter().filter(|resource| folders.insert(folder_in_etcd(resource))) {
        for (name, filling) in SAMPLES {
            let mut object = generator.object(resource.api_version(), resource.kind(), filling);
            let metadata = &mut object["metadata"];
            (metadata["name"], metadata["resourceVersion"]) = (name.into(), Value::Null);
            metadata["namespace"] = resource.is_namespaced().then_some("default").into();
            let [key, value] = [format!("{}/{name}", folder_in_etcd(resource)), object.to_string()];
            let mut put = Request::new(Method::POST, "/v3/kv/put");
            put.body = json!({"key": STANDARD.encode(key), "value": STANDARD.encode(value)}).to_string().into();
            etcd.send(put).await.unwrap();
        }
    }
}

#[tokio::test]
async fn both_codecs_give_equal_objects_of_every_kind() {
    let plane = ControlPlane::builder()
        .api_server_flag("--runtime-config=api/all=true")
        .api_server_flag("--feature-gates=AllAlpha=true,AllBeta=true")
        // It would act on the samples of its own kinds.
        .api_server_flag("--enable-priority-and-fairness=false");
    let cluster = Cluster::on(plane.start().await.unwrap());
    let (resources, in_json) = (stored_resources(&cluster.client).await, Arc::default());
    let spy = Spy(HttpTransport::new(&cluster.plane.config()).unwrap(), Arc::clone(&in_json));
    let comparison = Comparison {
        clients: [cluster.client.clone().with_protobuf(false), Client::from_transport(spy)],
        before: get(&cluster.client, "/api/v1/secrets").await["metadata"]["resourceVersion"].as_str().unwrap().into(),
        minor: minor_version(&cluster.plane),
    };
    store_samples(&cluster, &resources).await;

    comparison.assert_equal::<Pod>(&Resource::of::<Pod>()).await;
    comparison.assert_equal::<Node>(&Resource::of::<Node>()).await;
    comparison.assert_equal::<Secret>(&Resource::of::<Secret>()).await;
    comparison.assert_equal::<PartialObjectMetadata>(&Resource::of::<Pod>()).await;
    assert_eq!(*in_json.lock(), BTreeSet::new());

    let mut differences = BTreeSet::new();
    for resource in &resources {
        let [json, protobuf] = comparison.read_both::<Whole>(resource).await;
        for (Whole(json), Whole(protobuf)) in json.iter().zip(&protobuf) {
            let at = format!("{} {} {}", resource.api_version(), resource.kind(), json["metadata"]["name"]);
            differences.extend(differences_between(&at, json, protobuf));
        }
    }
    // Old servers leave an empty address out of their JSON. No object that passed validation has one.
    let is_an_empty_address = |difference: &String| {
        let in_list = |list| difference.ends_with(&format!(r#".{list}.ip: None in JSON, and Some(String(""))"#));
        comparison.minor < 31 && ["hostAliases", "podIPs", "hostIPs"].into_iter().any(in_list)
    };
    differences.retain(|difference| !is_an_empty_address(difference));
    assert!(differences.is_empty(), "{differences:#?}");

    // Kubernetes has dropped some fields and versions since, so the table lacks them.
    let in_json = in_json.lock();
    println!("{} resources, of which these went back to JSON: {in_json:?}", resources.len());
    assert!(resources.len() > 50 && in_json.len() < resources.len() / 4);
}
