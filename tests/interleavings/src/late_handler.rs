//! One thread runs an informer through a list and three changes. Another adds a handler, at any moment.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use kubeloop::{
    Object, PartialObjectMetadata,
    client::{Client, Request, Resource, Response, Transport, TransportError},
    http::StatusCode,
    informer::{Event, InformerOptions, SharedInformer},
    serde_json::json,
};
use shuttle::thread;
use tokio::task::yield_now;

use crate::schedules::for_each_schedule;

const INTERRUPTIONS: usize = 2;
/// The type of each event, and the name in it. Its place is its version.
const EVENTS: [(&str, &str); 5] =
    [("ADDED", "a"), ("BOOKMARK", ""), ("ADDED", "b"), ("MODIFIED", "a"), ("DELETED", "b")];

struct Server;

impl Transport for Server {
    fn send(&self, _: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let frames = stream::iter((1..).zip(EVENTS)).then(|(version, (kind, name))| async move {
            yield_now().await;
            let annotations = json!({"k8s.io/initial-events-end": "true"});
            let metadata = json!({"name": name, "resourceVersion": format!("{version}"), "annotations": annotations});
            Ok(json!({"type": kind, "object": {"metadata": metadata}}).to_string().into())
        });
        async { Ok(Response::new(StatusCode::OK, frames.chain(stream::pending()).boxed())) }.boxed()
    }
}

/// Each event must fit what the handler has heard before.
fn follow(view: &mut BTreeMap<String, String>, event: &Event<PartialObjectMetadata>) {
    let (name, version) = (event.object().name().to_owned(), event.object().identity().resource_version.to_owned());
    match event {
        Event::Added { .. } => assert_eq!(view.insert(name, version), None, "a repeat"),
        Event::Updated { old, .. } => assert_eq!(view.insert(name, version), old.metadata.resource_version),
        Event::Deleted(_) => assert!(view.remove(&name).is_some(), "a gap"),
        _ => panic!("a kind of event that this test does not know"),
    }
}

async fn let_the_informer_work() {
    for _ in 0..20 {
        yield_now().await;
    }
}

#[test]
fn a_handler_that_joins_misses_no_change_and_hears_none_twice() {
    for_each_schedule(INTERRUPTIONS, || {
        let api = Client::from_transport(Server).api_at(Resource::cluster("v1", "Node", "nodes"));
        let informer = SharedInformer::new(api, InformerOptions::default());
        let view = Arc::new(Mutex::new(BTreeMap::new()));
        let (joined, seen) = (informer.clone(), view.clone());
        let joining = thread::spawn(move || joined.add_handler(move |event| follow(&mut seen.lock().unwrap(), &event)));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let run = informer.run(async {
            let_the_informer_work().await;
            joining.join().unwrap().unwrap();
            let_the_informer_work().await;
        });
        runtime.block_on(run).unwrap();
        assert_eq!(*view.lock().unwrap(), BTreeMap::from([("a".into(), "4".into())]));
    });
}
