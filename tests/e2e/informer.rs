//! Informers on the real server: through a crash, and ahead of a watch that lags.

use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kubeloop::{
    DynamicObject, Object, PartialObjectMetadata,
    client::{
        Api, Client, Config, DeleteOptions, HttpTransport, ListOptions, Patch, Request, Resource, Response, Transport,
        TransportError,
    },
    informer::{Deleted, Event, InformerFactory, InformerOptions, SharedInformer},
    testing::ControlPlane,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::client::{Compact, connect, define_widgets, eventually, named, pod};

/// A connection that can be held still. Meanwhile no request leaves, and no byte of a watch arrives.
struct Valve {
    server: HttpTransport,
    open: watch::Receiver<bool>,
    watches_only: bool,
}

impl Transport for Valve {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        if self.watches_only && !request.is_watch() {
            return self.server.send(request);
        }
        let open = self.open.clone();
        let pass = move || {
            let mut open = open.clone();
            async move { drop(open.wait_for(|open| *open).await) }
        };
        async move {
            pass().await;
            let mut response = self.server.send(request).await?;
            response.body = response.body.then(move |chunk| pass().map(|()| chunk)).boxed();
            Ok(response)
        }
        .boxed()
    }
}

fn behind_valve(config: &Config, watches_only: bool) -> (Client, watch::Sender<bool>) {
    let (valve, open) = watch::channel(true);
    (Client::from_transport(Valve { server: HttpTransport::new(config).unwrap(), open, watches_only }), valve)
}

fn versions<'a, K: Object>(objects: impl IntoIterator<Item = &'a K>) -> Vec<String> {
    objects.into_iter().map(|object| format!("{:?}", object.identity())).collect()
}

fn cached<K: Object>(informer: &SharedInformer<K>) -> Vec<String> {
    versions(informer.lister().list().iter().map(|object| &**object))
}

async fn served<K: Object>(api: &Api<K>) -> Vec<String> {
    versions(&api.list(&ListOptions::default()).await.unwrap().items)
}

fn snapshots(client: &Client, method: &str) -> u32 {
    let (page, label) = (client.env().render_metrics(), format!("method=\"{method}\""));
    let lines = page.lines().filter(|line| line.starts_with("kubeloop_informer_snapshots") && line.contains(&label));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
}

/// An informer of any type, and the changes that its handler has heard of.
struct Observer {
    cached: Box<dyn Fn() -> Vec<String>>,
    heard: Arc<Mutex<Vec<String>>>,
}

fn observe<K: Object>(factory: &InformerFactory, client: &Client, options: InformerOptions) -> Observer {
    let api = client.api_at::<K>(Resource::of::<ConfigMap>()).namespace("default");
    let (informer, heard) = (factory.configured(&api, |_| options), Arc::new(Mutex::new(Vec::new())));
    let sink = heard.clone();
    let handler = move |event: Event<K>| {
        let change = match &event {
            _ if event.is_resync() => return,
            Event::Added { .. } => "added",
            Event::Updated { old, new } if old.identity().uid != new.identity().uid => "replaced",
            Event::Updated { .. } => "changed",
            Event::Deleted(Deleted::Tombstone(_)) => "vanished",
            _ => "deleted",
        };
        sink.lock().unwrap().push(format!("{change} {}", event.key().name()));
    };
    informer.add_handler(handler).unwrap();
    Observer { cached: Box::new(move || cached(&informer)), heard }
}

/// Checks that each handler has heard exactly this since the last check, and that each cache equals the server.
async fn expect(observers: &[Observer], maps: &Api<ConfigMap>, changes: &[&str]) {
    for Observer { cached, heard } in observers {
        eventually(async || heard.lock().unwrap().len() >= changes.len(), true).await;
        assert_eq!(std::mem::take(&mut *heard.lock().unwrap()), changes);
        assert_eq!(cached(), served(maps).await);
    }
}

#[tokio::test]
async fn caches_catch_up_after_a_crash_and_a_compaction_by_stream_and_by_fallback() {
    let mut plane = ControlPlane::start().await.unwrap();
    let maps = connect(&plane.config()).api::<ConfigMap>().namespace("default");
    let (client, valve) = behind_valve(&plane.config(), false);
    let (factory, options) = (InformerFactory::new(InformerOptions::default()), InformerOptions::default());
    let observers = [
        observe::<ConfigMap>(&factory, &client, options.clone()),
        observe::<DynamicObject>(&factory, &client, options.clone().packed(true)),
        observe::<PartialObjectMetadata>(&factory, &client, options.clone()),
        observe::<Compact>(&factory, &client, options.page_size(1)),
    ];
    for name in ["changed", "old-0", "reborn", "same"] {
        maps.create(&named(name)).await.unwrap();
    }
    factory.start();
    expect(&observers, &maps, &["added changed", "added old-0", "added reborn", "added same"]).await;

    let rounds = if crate::harness::minor_version(&plane) >= 27 {
        [("WatchList=true", "stream", "list"), ("WatchList=false", "list", "stream")]
    } else {
        [("", "list", "stream"); 2]
    };
    for (round, (gate, used, unused)) in rounds.into_iter().enumerate() {
        let before = [used, unused].map(|method| snapshots(&client, method));
        let (old, new) = (format!("old-{round}"), format!("old-{}", round + 1));
        // The first crash cuts the watches. The valve keeps them cut while the server is up to be written to.
        // The second crash wipes the history in the server's memory, as the compaction does in etcd.
        valve.send_replace(false);
        let fresh = connect(&plane.config()).api::<ConfigMap>().namespace("default");
        plane.start_api_server(&[]).await.unwrap();
        fresh.create(&named(&new)).await.unwrap();
        fresh.patch("changed", &Patch::merge(json!({"data": {"round": round.to_string()}}))).await.unwrap();
        fresh.delete(&*old, &DeleteOptions::default()).await.unwrap();
        fresh.delete("reborn", &DeleteOptions::default()).await.unwrap();
        fresh.create(&named("reborn")).await.unwrap();
        plane.compact().await.unwrap();
        plane.start_api_server(&[&format!("--feature-gates={gate}")]).await.unwrap();
        valve.send_replace(true);

        expect(
            &observers,
            &maps,
            &[&format!("vanished {old}"), "changed changed", &format!("added {new}"), "replaced reborn"],
        )
        .await;
        assert_eq!([used, unused].map(|method| snapshots(&client, method)), [before[0] + 4, before[1]], "{used}");

        // The watch goes on from there, and brings no deletion a second time.
        maps.create(&named("live")).await.unwrap();
        maps.delete("live", &DeleteOptions::default()).await.unwrap();
        expect(&observers, &maps, &["added live", "deleted live"]).await;
    }
}

#[tokio::test]
async fn own_writes_are_read_while_the_watch_lags() {
    let plane = ControlPlane::start().await.unwrap();
    let (client, valve) = behind_valve(&plane.config(), true);
    // The server answers a deletion differently for each of these.
    let resources = [Resource::of::<ConfigMap>(), Resource::of::<Pod>(), define_widgets(&client).await];
    for resource in resources {
        let object = |name| if resource.kind() == "Pod" { pod(name) } else { named(name) };
        let api =
            client.api_at::<DynamicObject>(resource.clone()).namespace("default").labels("!hidden".parse().unwrap());
        for name in ["a", "b", "c"] {
            api.create(&object(name)).await.unwrap();
        }
        let factory = InformerFactory::new(InformerOptions::default());
        let informer = factory.informer(&api);
        factory.start();
        eventually(async || cached(&informer), served(&api).await).await;

        valve.send_replace(false);
        let held_at = informer.lister().resource_version();
        let check = async |step: &str| assert_eq!(cached(&informer), served(&api).await, "{resource}: {step}");
        let patch = async |name: &str, metadata: Value| {
            api.patch(name, &Patch::merge(json!({"metadata": metadata}))).await.unwrap()
        };
        api.create(&object("d")).await.unwrap();
        check("create").await;
        api.delete("a", &DeleteOptions::default()).await.unwrap();
        check("delete").await;
        api.create(&object("a")).await.unwrap();
        check("create again").await;
        patch("b", json!({"finalizers": ["example.com/hold"]})).await;
        check("add a finalizer").await;
        api.delete("b", &DeleteOptions::default()).await.unwrap();
        check("delete with a finalizer").await;
        patch("b", json!({"finalizers": null})).await;
        check("remove the last finalizer").await;
        patch("c", json!({"labels": {"hidden": ""}})).await;
        check("leave the selection").await;
        assert_eq!((cached(&informer).len(), informer.lister().resource_version()), (2, held_at));

        valve.send_replace(true);
        let last =
            patch("d", json!({"labels": {"last": ""}})).await.identity().resource_version.parse::<u64>().unwrap();
        eventually(async || informer.lister().resource_version().parse::<u64>().unwrap() >= last, true).await;
        check("caught up").await;
    }
}
