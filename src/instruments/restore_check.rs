//! Notices that the cluster was restored from a backup, and makes an informer list everything again.
//!
//! After a restore, the server's versions are lower than those that we have seen. It accepts a watch from a version
//! in its future, and then reports nothing until it gets there. No error ever tells the reflector. So each time that a
//! watch is opened again, this asks the server for its present version, beside the informer and without holding it up.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};

use crate::{
    Identity, Object, PartialObjectMetadata,
    client::{Api, Error, ListOptions, Request, Response, Transport, TransportError},
    informer::{IndexFn, Objects, SharedInformer, Stored, StoredObject},
    runtime::signal::Signal,
    selector::{FieldSelector, LabelSelector},
};

/// The least time between two questions, however often watches break.
const PAUSE: Duration = Duration::from_secs(5);
const MOST_REFUSALS: u32 = 3;

pub struct RestoreCheck {
    /// The informer's collection.
    api: Api<PartialObjectMetadata>,
    requests: Arc<Signal<RequestsSeen>>,
}

/// What the informer has asked the server.
#[derive(Clone, Copy, Default)]
struct RequestsSeen {
    highest_version: u64,
    watches_opened: u64,
}

/// The transport under the informer.
struct RequestTap {
    inner: Arc<dyn Transport>,
    requests: Arc<Signal<RequestsSeen>>,
}

impl RestoreCheck {
    /// Also returns the `Api` that the informer must use. `permitted` is a namespace to ask in, if not all may be.
    pub fn new<K: Object>(api: &Api<K>, permitted: Option<&String>) -> (Self, Api<K>) {
        let requests = Arc::new(Signal::default());
        let tapped = api.client().clone().map_transport(|inner| RequestTap { inner, requests: requests.clone() });
        let collection = api.collection();
        let metadata = api.client().api_at(collection.resource.clone());
        let metadata = metadata.namespace(collection.namespace.as_ref().or(permitted).map_or("", String::as_str));
        let metadata = metadata.fields(collection.fields.clone()).labels(collection.labels.clone());
        (Self { api: metadata, requests }, api.with_client(tapped))
    }

    pub async fn run<K: Object>(self, informer: SharedInformer<K>) -> Infallible {
        let (mut watches_checked, mut refusals, mut has_warned) = (1, 0, false);
        loop {
            self.requests.wait_until(|seen| seen.watches_opened > watches_checked).await;
            let seen = self.requests.get();
            match self.server_version().await {
                Ok(Some(version)) if version < seen.highest_version => {
                    tracing::warn!(
                        informer = informer.0.name,
                        ours = seen.highest_version,
                        version,
                        "the server's version has gone back, as after a restore from a backup; listing everything again"
                    );
                    self.requests.update(|seen| seen.highest_version = 0);
                    distrust_cache(&informer);
                    informer.make_current(Instant::now());
                }
                Err(error) if error.failure().is_some() || error.status().is_some_and(|status| status.code >= 429) => {
                    sleep(PAUSE).await;
                    continue;
                }
                // A server that is still starting may refuse what the others allow.
                Err(_) if refusals < MOST_REFUSALS => {
                    refusals += 1;
                    sleep(PAUSE).await;
                    continue;
                }
                Err(error) if !has_warned => {
                    has_warned = true;
                    let informer = &informer.0.name;
                    tracing::warn!(informer, %error, "cannot ask for the server's version, and may miss a restore");
                }
                Ok(_) | Err(_) => {}
            }
            (watches_checked, refusals) = (seen.watches_opened, 0);
            sleep(PAUSE).await;
        }
    }

    /// `None` if it is not a number, or is the 0 of an API that has no versions.
    async fn server_version(&self) -> Result<Option<u64>, Error> {
        let first_object = ListOptions::default().limit(1);
        // A selector on anything but the name can make the server search the whole collection, so that is left out
        // unless our role insists on it.
        let mut api = self.api.clone().labels(LabelSelector::everything());
        if api.collection().fields.fields().any(|field| field != "metadata.name") {
            api = api.fields(FieldSelector::everything());
        }
        let list = match api.list(&first_object).await {
            Err(error) if error.is_forbidden() => self.api.list(&first_object).await?,
            outcome => outcome?,
        };
        Ok(list.resource_version.parse().ok().filter(|&version| version > 0))
    }
}

impl Transport for RequestTap {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, TransportError>> {
        let is_watch = request.is_watch();
        if let Some(version) = request.query("resourceVersion").and_then(|version| version.parse().ok()) {
            self.requests.update(|seen| seen.highest_version = seen.highest_version.max(version));
        }
        async move {
            let response = self.inner.send(request).await?;
            if is_watch && response.status.is_success() {
                self.requests.update(|seen| seen.watches_opened += 1);
            }
            Ok(response)
        }
        .boxed()
    }

    fn json_only(&self) -> bool {
        self.inner.json_only()
    }
}

/// The restored server hands out the same versions again, for other content. So the next list must not take any cached
/// object for unchanged.
fn distrust_cache<K: Object>(informer: &SharedInformer<K>) {
    let mut store = informer.0.cache.store.write();
    let mut objects = Objects::new();
    for (key, object) in &store.contents().objects {
        objects.insert(key.clone(), Arc::new(OfUnknownVersion(object.clone())));
    }
    let version = store.contents().resource_version.clone();
    let undecodable =
        Vec::from_iter(store.contents().undecodable.iter().map(|(key, it)| (key.clone(), it.error.clone())));
    store.replace(objects, &version);
    for (key, error) in undecodable {
        store.mark_undecodable(key, error);
    }
}

/// A cached object that matches no version of the server's.
struct OfUnknownVersion<K>(Stored<K>);

impl<K: Object> StoredObject<K> for OfUnknownVersion<K> {
    fn identity(&self) -> Identity<'_> {
        Identity { resource_version: "", ..self.0.identity() }
    }

    fn object(self: Arc<Self>) -> Arc<K> {
        self.0.clone().object()
    }

    fn index_values(&self, position: usize, function: &IndexFn<K>) -> Vec<String> {
        self.0.index_values(position, function)
    }
}
