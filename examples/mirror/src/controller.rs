//! The controller.
//!
//! A copy in this cluster is owned by its Mirror, so the garbage collector deletes it in the end. An owner reference
//! cannot reach into the second cluster. The copies there are found by a label, and cleaned up under a finalizer.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kubeloop::{
    DynamicObject, PartialObjectMetadata,
    client::{DeleteOptions, ListOptions},
    http::Response,
    informer::{Event, InformerOptions},
    metrics::Counter,
    operator::{Finalizer, condition, owner_reference, owners, set_condition},
    prelude::*,
    selector::LabelSelector,
};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Flags, REMOTE,
    resource::{Kind, Mirror, mirrors},
};

/// The name of the controller, its queue and its Events.
pub const NAME: &str = "mirror";
/// On a copy: the name of its Mirror.
const COPY_OF: &str = "example.com/mirror";
/// On a Pod: the name of a copy that it reads only when it starts. It is evicted when that changes.
const RESTART_FOR: &str = "example.com/restart-for";
const FINALIZER: Finalizer = Finalizer("example.com/remote-copies");
/// How long a request whose connection broke may still be on its way.
const IN_DOUBT: Duration = Duration::from_secs(5);

struct Mirrorer {
    context: Context,
    events: EventRecorder,
    api: Api<Mirror>,
    mirrors: Lister<Mirror>,
    places: Vec<Place>,
    /// Those that it may list. An empty name is all.
    namespaces: Vec<String>,
    written: Counter,
    in_doubt_until: Mutex<Instant>,
}

/// The objects of one kind in one cluster.
struct Place {
    kind: Kind,
    is_remote: bool,
    api: Api<DynamicObject>,
    cache: Lister<DynamicObject>,
    by_mirror: Index<DynamicObject>,
}

/// Adds the controller to `manager`.
pub fn install(flags: &Flags, manager: Manager) -> Manager {
    let (flags, options) = (flags.clone(), InformerOptions::default().namespaces(&flags.namespaces));
    manager.informer_options(options).sharded_controller(NAME, |context| run(context, flags))
}

async fn run(context: Context, flags: Flags) -> Result<(), SyncError> {
    let (api, queue) =
        (context.client().api_at::<Mirror>(mirrors()), context.queue(NAME, default_controller_rate_limiter()));
    let informer = context.informer(&api);
    let by_name = informer.add_index("name", |mirror| vec![mirror.spec.name.clone()])?;
    context.enqueue(&informer, &queue, |event| [event.key()])?;

    let mut places = Vec::new();
    let remote = flags.remote_kubeconfig.map(|_| (context.client().cluster(REMOTE), true));
    for (client, is_remote) in [(context.client().clone(), false)].into_iter().chain(remote) {
        for kind in [Kind::ConfigMap, Kind::Secret] {
            let api = client.api_at::<DynamicObject>(kind.resource());
            let objects = context.informer(&api);
            let by_mirror =
                objects.add_index("mirror", |copy| Vec::from_iter(copy.label(COPY_OF).map(String::from)))?;

            // A source has changed, or something that is in the way of a copy.
            let by_name = by_name.clone();
            context.enqueue(&objects, &queue, move |event| match event.object() {
                copy if copy.label(COPY_OF).is_some() && !matches!(event, Event::Deleted(_)) => Vec::new(),
                other => by_name.keys(other.name()),
            })?;
            // A copy has changed.
            if is_remote {
                context.enqueue(&objects, &queue, |event| event.object().label(COPY_OF).map(ObjectKey::named))?;
            } else {
                context.enqueue(&objects, &queue, owners(mirrors()))?;
            }
            let api = if flags.dry_run { api.dry_run() } else { api };
            places.push(Place { kind, is_remote, api, cache: objects.lister(), by_mirror });
        }
    }

    let (listed, checked) = (informer.lister(), informer.lister());
    context.add_route("/mirrors", move |_| {
        Response::new(listed.keys().iter().map(|key| key.to_string() + "\n").collect())
    });
    context.add_check("mirrors decode", move || checked.undecodable().first().map_or(Ok(()), |it| Err(it.to_string())));
    let controller = Mirrorer {
        context: context.clone(),
        events: context.events(NAME),
        api,
        mirrors: informer.lister(),
        places,
        namespaces: if flags.namespaces.is_empty() { vec![String::new()] } else { flags.namespaces },
        written: context.env().metrics().counter("mirror_copies_written_total", "Copies made or mended", &[]),
        in_doubt_until: Mutex::new(Instant::now()),
    };
    context.run(controller, queue, 4).await
}

impl Controller for Mirrorer {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(mirror) = self.mirrors.get(key) else { return Ok(()) };
        if mirror.is_deleting() {
            self.remove_remote_copies(&mirror).await?;
            return Ok(FINALIZER.remove(&self.api, &mirror.metadata).await?);
        }
        FINALIZER.add(&self.api, &mirror.metadata).await?;
        let problems = self.make_copies(&mirror).await?;
        self.report(key, &problems).await
    }
}

impl Mirrorer {
    /// Gives what stands in the way.
    async fn make_copies(&self, mirror: &Mirror) -> Result<Vec<String>, SyncError> {
        let spec = &mirror.spec;
        let source_key = ObjectKey::new(&spec.from, &spec.name);
        let home = self.places.iter().find(|place| place.kind == spec.kind && !place.is_remote);
        let source = home.and_then(|home| home.cache.get(&source_key)).filter(|source| source.label(COPY_OF).is_none());
        let mut problems = Vec::from_iter(source.is_none().then(|| format!("there is no {source_key}")));

        for place in &self.places {
            let namespaces = if place.is_remote { &spec.remote } else { &spec.to };
            let namespaces = namespaces.iter().filter(|_| place.kind == spec.kind && source.is_some());
            let wanted = Vec::from_iter(namespaces.map(|namespace| ObjectKey::new(namespace, &spec.name)));
            for stray in place.by_mirror.get(mirror.name()).iter().filter(|copy| !wanted.contains(&copy.key())) {
                place.api.delete_if_exists(stray.key(), &DeleteOptions::default().if_same(stray)).await?;
            }
            let data = source.as_deref().map(data_of).unwrap_or_default();
            for key in &wanted {
                match place.cache.get(key) {
                    None => self.create_copy(place, mirror, key, &data).await?,
                    Some(other) if other.label(COPY_OF) != Some(mirror.name()) => {
                        problems.push(format!("{key} is taken"));
                    }
                    Some(copy) if data_of(&copy) != data => self.mend_copy(place, &copy, &data).await?,
                    Some(_) => {}
                }
            }
        }
        Ok(problems)
    }

    async fn create_copy(
        &self,
        place: &Place,
        mirror: &Mirror,
        key: &ObjectKey,
        data: &Value,
    ) -> Result<(), SyncError> {
        let owned_by = Vec::from_iter((!place.is_remote).then(|| owner_reference(&mirrors(), mirror)));
        let labels = json!({COPY_OF: mirror.name()});
        let metadata =
            json!({"namespace": key.namespace(), "name": key.name(), "labels": labels, "ownerReferences": owned_by});
        if let Err(error) = place.api.create(&json!({"metadata": metadata, "data": data})).await {
            if error.failure().is_some() {
                *self.in_doubt_until.lock().await = Instant::now() + IN_DOUBT;
            }
            return Err(error.into());
        }
        self.written.inc();
        Ok(())
    }

    async fn mend_copy(&self, place: &Place, copy: &DynamicObject, data: &Value) -> Result<(), SyncError> {
        let patch = Patch::json(json!([{"op": "add", "path": "/data", "value": data}])).if_unchanged(copy);
        place.api.patch(copy.key(), &patch).await?;
        self.written.inc();

        let pods = place
            .api
            .client()
            .api_at::<PartialObjectMetadata>(Resource::of::<Pod>())
            .namespace(copy.identity().namespace);
        let readers = pods.labels(LabelSelector::everything().and_equals(RESTART_FOR, copy.name())?);
        for pod in readers.list(&ListOptions::default()).await?.items {
            readers.evict(pod.key(), &DeleteOptions::default().if_same(&pod)).await?;
        }
        Ok(())
    }

    /// Nothing will look for them once the Mirror is gone. So this asks the server, and not a cache that may be behind.
    async fn remove_remote_copies(&self, mirror: &Mirror) -> Result<(), SyncError> {
        let in_doubt_until = *self.in_doubt_until.lock().await;
        tokio::time::sleep_until(in_doubt_until).await;
        for place in self.places.iter().filter(|place| place.is_remote) {
            let copies = place.api.clone().labels(LabelSelector::everything().and_equals(COPY_OF, mirror.name())?);
            for namespace in &self.namespaces {
                for copy in copies.clone().namespace(namespace).list(&ListOptions::default()).await?.items {
                    copies.delete_if_exists(copy.key(), &DeleteOptions::default().if_same(&copy)).await?;
                }
            }
        }
        Ok(())
    }

    async fn report(&self, key: &ObjectKey, problems: &[String]) -> Result<(), SyncError> {
        // Read again: the caches already show what this sync wrote.
        let Some(mirror) = self.mirrors.get(key) else { return Ok(()) };
        let mut status = mirror.status.clone();
        status.copies =
            self.places.iter().map(|place| place.by_mirror.keys(key.name()).len()).sum::<usize>().try_into()?;
        let (reason, message) = (if problems.is_empty() { "Copied" } else { "Incomplete" }, problems.join("; "));
        let ready = condition(self.context.env(), &mirror.metadata, "Ready", problems.is_empty(), reason, &message);
        if set_condition(&mut status.conditions, ready) && !problems.is_empty() {
            self.events.warning(&ObjectRef::of(self.api.resource(), &mirror), reason, &message);
        }
        if status != mirror.status {
            self.api.patch_status(key, &Patch::merge(json!({"status": status})).if_unchanged(&mirror)).await?;
        }
        Ok(())
    }
}

fn data_of(object: &DynamicObject) -> Value {
    object.fields.get("data").cloned().unwrap_or_else(|| json!({}))
}
