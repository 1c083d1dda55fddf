//! Gives an informer its store, its intake and its observer.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use parking_lot::RwLock;

use super::InformerOptions;
use crate::{
    Object,
    client::{Api, SeveralNamespaces},
    events::EventRecorder,
    informer::{
        DEFAULT_PAGE_SIZE, IndexedMap, Intake, KeepDecoded, ListWatch, Lister, ReflectorConfig, SharedInformer,
    },
    instruments::{InformerHealth, KeepPacked, OwnWrites, veto_if_misled},
};

impl<K: Object> SharedInformer<K> {
    /// An informer for the objects that `api` covers. It does nothing until it is [run](Self::run).
    #[expect(clippy::needless_pass_by_value, reason = "the signature is public")]
    pub fn new(api: Api<K>, options: InformerOptions) -> Self {
        Self::assemble(api, &options, None)
    }

    pub(super) fn assemble(api: Api<K>, options: &InformerOptions, events: Option<EventRecorder>) -> Self {
        let client = api.client().clone();
        let env = client.env();

        let namespaces = options.namespaces_of(&api);
        let api = if namespaces.is_empty() { api } else { in_namespaces(&api, &namespaces) };
        let store = Arc::new(RwLock::new(OwnWrites::over(IndexedMap::new()).for_namespaces(&namespaces)));
        let cache = Lister { store: store.clone(), after_read: veto_if_misled };
        let intake: Box<dyn Intake<K>> = if options.packed && K::PROTOBUF.is_none() {
            Box::new(KeepPacked::new(cache.clone()))
        } else {
            Box::new(KeepDecoded)
        };
        let name = api.collection().to_string();
        let health = Arc::new(InformerHealth::new(name, events, env.metrics().clone(), env.tracer.clone()));
        let list_watch = ListWatch { api, intake, transform: OnceLock::new(), cache, observer: health.clone() };
        let reflector_config = ReflectorConfig {
            use_watch_list: options.streaming && namespaces.is_empty(),
            // Lists of several namespaces are of the latest version, which the server's cache may not answer.
            page_size: options.page_size.or((!namespaces.is_empty()).then_some(DEFAULT_PAGE_SIZE)),
            min_watch_timeout: options.min_watch_timeout,
            clock: env.clock.clone(),
            random: env.random.clone(),
        };
        let informer = Self::from_parts(list_watch, reflector_config, options.resync);

        health.attach(&informer);
        env.probes.add(&health);
        store.write().informer = Arc::downgrade(&informer.0);
        client.listen_for_writes(&store);
        informer
    }
}

fn in_namespaces<K: Object>(api: &Api<K>, namespaces: &BTreeSet<String>) -> Api<K> {
    let mut paths = Vec::new();
    for namespace in namespaces {
        let Ok(path) = api.resource().path(Some(namespace)) else {
            if namespace.is_empty() {
                tracing::error!(
                    "the list of namespaces has an empty name, shown as `/`; for all namespaces, give none"
                );
            }
            // Each request then fails, and says which name is bad.
            return api.clone().namespace(if namespace.is_empty() { "/" } else { namespace });
        };
        paths.push(path);
    }
    api.with_client(api.client().clone().map_transport(|inner| SeveralNamespaces::new(inner, paths)))
}
