//! The informer, on a scripted server and paused time.

mod bad_input;
mod deltas;
mod factory;
mod footprint;
mod handlers;
mod indexer;
mod lists;
mod own_writes;
mod packed;
mod protobuf;
mod resync;
mod streams;
mod watches;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Event, InformerError, InformerOptions, SharedInformer};
use crate::{
    Object,
    assembly::AnyInformer,
    client::{Api, Client, Failure, Request, tests::script::*},
    instruments::verb,
};

/// Longer than the first backoff step.
const FIRST_BACKOFF: Duration = Duration::from_millis(1600);

/// Options for an informer that takes its snapshots with a plain list.
fn plain() -> InformerOptions {
    InformerOptions::default().streaming(false)
}

/// What a handler has been told.
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    fn handler(&self) -> impl FnMut(Event<Widget>) + Send + use<> {
        let heard = self.clone();
        move |event| heard.0.lock().push(describe(&event))
    }

    /// Everything since the last look, once all tasks have come to rest.
    async fn take(&self) -> Vec<String> {
        settle().await;
        std::mem::take(&mut self.0.lock())
    }
}

const NOTHING: [&str; 0] = [];

fn describe(event: &Event<Widget>) -> String {
    match event {
        Event::Updated { old, new } if !event.is_resync() => {
            format!("updated {} to {}", show(&**old), new.identity().resource_version)
        }
        _ => format!("{} {}", verb(event), show(&**event.object())),
    }
}

fn shown(objects: Vec<Arc<Widget>>) -> Vec<String> {
    objects.into_iter().map(|object| show(&*object)).collect()
}

/// A request in a few words, such as `list at 0 limit 500`.
fn summary(request: &Request) -> String {
    let verb = if request.is_watch() { "watch" } else { "list" };
    let verb = request.query("sendInitialEvents").map_or(verb, |_| "stream");
    let parts = [("resourceVersion", "at"), ("continue", "continue"), ("limit", "limit")];
    let parts = parts.iter().filter_map(|(name, word)| Some(format!("{word} {}", request.query(name)?)));
    [verb.to_owned()].into_iter().chain(parts).collect::<Vec<_>>().join(" ")
}

/// An informer with one handler, and its server.
struct Rig {
    script: Arc<Script>,
    client: Client,
    informer: SharedInformer<Widget>,
    heard: Heard,
    stop: CancellationToken,
}

impl Rig {
    fn new(options: InformerOptions) -> Self {
        Self::narrowed(options, |api| api)
    }

    fn narrowed(options: InformerOptions, narrow: impl FnOnce(Api<Widget>) -> Api<Widget>) -> Self {
        let ((script, client), heard) = (Script::connect(), Heard::default());
        let informer = SharedInformer::new(narrow(widgets(&client)), options);
        informer.add_handler(heard.handler()).unwrap();
        Self { script, client, informer, heard, stop: CancellationToken::new() }
    }

    fn start(&self) -> JoinHandle<Result<(), InformerError>> {
        tokio::spawn(self.informer.run_until(self.stop.clone()))
    }

    /// Starts it with a plain list at version 10, forgets what that caused, and returns the watch that follows.
    async fn sync(&self, items: &[Value]) -> Feed {
        let watch = self.script.list(10, items).feed();
        self.start();
        assert_eq!(self.heard.take().await.len(), items.len());
        self.script.requests();
        watch
    }

    /// Ends `watch` as too old, answers the list that follows, and returns the next watch.
    async fn relist(&self, watch: Feed, version: u64, items: &[Value]) -> Feed {
        watch.error(410, "Expired");
        let watch = self.script.list(version, items).feed();
        while self.informer.lister().resource_version() != version.to_string() {
            sleep(SECOND / 10).await;
        }
        watch
    }

    /// The requests since the last look, once all tasks have come to rest.
    async fn asked(&self) -> Vec<String> {
        settle().await;
        self.script.requests().iter().map(summary).collect()
    }

    async fn cached(&self) -> Vec<String> {
        settle().await;
        shown(self.informer.lister().list())
    }

    async fn readiness(&self) -> Result<(), String> {
        settle().await;
        self.client.env().probes.all()[0].readiness().unwrap().verdict
    }
}
