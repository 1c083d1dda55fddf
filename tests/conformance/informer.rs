//! Shared informers on a scripted server.

mod generate;
mod server;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{
    Env, Object,
    client::Client,
    informer::{Deleted, Event, Index, InformerOptions, Registration, SharedInformer},
};
use tokio::time::sleep;

use self::server::Server;
use crate::script::{Journal, Run, Subject, number};

pub struct Informer {
    server: Server,
    client: Client,
    shared: SharedInformer<ConfigMap>,
    handlers: BTreeMap<String, Registration>,
    indexes: BTreeMap<String, Index<ConfigMap>>,
    journal: Journal,
    running: bool,
}

impl Subject for Informer {
    const KIND: &str = "informer";

    fn new() -> Self {
        let (server, client) = Server::connect();
        let client = client.with_env(Env::simulated(jiff::Timestamp::UNIX_EPOCH, 1));
        let shared = SharedInformer::new(client.api(), InformerOptions::default());
        let (handlers, indexes, journal) = Default::default();
        Self { server, client, shared, handlers, indexes, journal, running: false }
    }

    async fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let (words, journal) = (rest.split(' ').collect::<Vec<_>>(), self.journal.clone());
        let (name, mut lines) = (words[0].to_owned(), Vec::new());
        match verb {
            "informer" => {
                let options = InformerOptions::default().streaming(words[0] == "stream").resync(seconds(words[1]));
                self.shared = SharedInformer::new(self.client.api(), options);
                self.shared.set_watch_error_handler(move |_| journal.note("", "error handler called")).unwrap();
            }
            "handler" => {
                let handler = move |event: Event<_>| {
                    journal.note(&format!("{name} {}", event.key()), format!("{name} {}", tell(&event)));
                };
                self.handlers.insert(
                    words[0].into(),
                    self.shared.handler().resync(seconds(words[1])).on_event(handler).unwrap(),
                );
            }
            "remove" => self.handlers.remove(&name).unwrap().remove(),
            "index" => {
                let values = |map: &ConfigMap| colors(map).split_terminator(',').map(str::to_owned).collect();
                self.indexes.insert(name, self.shared.add_index(words[0], values).unwrap());
            }
            "run" => {
                let shared = self.shared.clone();
                self.running = true;
                tokio::spawn(async move { shared.run(std::future::pending()).await.unwrap() });
            }
            "sleep" => sleep(seconds(words[0])).await,
            "show" => lines = self.show(),
            _ => lines.extend(self.server.step(verb, &words).is_none().then(|| "nobody listens".into())),
        }
        sleep(Duration::from_millis(1)).await;
        lines.extend(self.journal.take());
        if self.running {
            lines.extend(self.server.next_request().await);
        }
        lines
    }

    async fn generate(run: &mut Run<Self>, rng: &mut Rng) {
        generate::script(run, rng).await;
    }
}

impl Informer {
    fn show(&self) -> Vec<String> {
        let all = |maps: Vec<Arc<ConfigMap>>| maps.iter().map(|map| describe(map)).collect::<Vec<_>>().join(" ");
        let store = format!("synced {}, store: {}", self.shared.has_synced(), all(self.shared.lister().list()));
        let indexes = self.indexes.iter().flat_map(|(name, index)| {
            index.values().into_iter().map(move |value| format!("index {name} {value}: {}", all(index.get(&value))))
        });
        [store].into_iter().chain(indexes).collect()
    }
}

fn tell(event: &Event<ConfigMap>) -> String {
    let change = match event {
        Event::Added { initial: true, .. } => "listed".into(),
        Event::Added { .. } => "added".into(),
        Event::Updated { old, .. } => format!("updated {} to", describe(old)),
        Event::Deleted(Deleted::Tombstone(_)) => "vanished".into(),
        _ => "deleted".into(),
    };
    format!("{change} {}", describe(event.object()))
}

fn describe(map: &ConfigMap) -> String {
    format!("{}:{}:{}:{}", map.key(), map.identity().uid, map.identity().resource_version, colors(map))
}

fn colors(map: &ConfigMap) -> &str {
    &map.data.as_ref().unwrap()["colors"]
}

fn seconds(word: &str) -> Duration {
    Duration::from_secs(number(word))
}
