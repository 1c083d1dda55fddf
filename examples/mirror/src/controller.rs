//! The controller.
//!
//! A copy in this cluster is owned by its Mirror, so the garbage collector deletes it in the end. An owner reference
//! cannot reach into the second cluster. The copies there are found by a label, and cleaned up under a finalizer.
//! So whoever clones such a copy must take its labels off, or the clone is deleted as one that is not wanted.
//!
//! It assumes that admission does not change the data of a copy. It would otherwise mend that copy without end, and
//! evict its readers each time.
//!
//! Its workers start once it has listed both clusters. So while the second is out of reach, a process that starts or
//! takes over serves no Mirror at all, and `/readyz` says why. In one that runs already, each sync that needs it keeps a
//! worker until its request times out. To avoid both, give each cluster a controller of its own.

use std::{sync::Arc, time::Duration};

use kubeloop::{
    DynamicObject,
    client::{DeleteOptions, ListOptions},
    http::Response,
    informer::{Event, InformerOptions},
    metrics::Counter,
    operator::{Finalizer, condition, owner_reference, owners, set_condition},
    prelude::*,
    selector::{FieldSelector, LabelSelector},
};
use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Flags, REMOTE,
    resource::{Kind, Mirror, mirrors},
    restart::{self, LONGEST_LABEL, RESTART_UP_TO},
};

/// The name of the controller, its queue and its Events.
pub const NAME: &str = "mirror";
/// On a copy: the name of its Mirror.
const COPY_OF: &str = "example.com/mirror";
/// On a copy: the UID of its Mirror. Another cluster may have a Mirror of the same name, whose copies are not ours.
const OWNER: &str = "example.com/mirror-uid";
/// The fields that are copied.
const CONTENT: [&str; 3] = ["data", "binaryData", "type"];
const FINALIZER: Finalizer = Finalizer("example.com/remote-copies");
/// How long a request that got no answer, or a 5xx, may still be on its way.
const IN_DOUBT: Duration = Duration::from_secs(5);

struct Mirrorer {
    context: Context,
    /// A dry run has none.
    events: Option<EventRecorder>,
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
    let mut flags = flags.clone();
    flags.namespaces.retain(|name| !name.is_empty());
    let options = InformerOptions::default().namespaces(&flags.namespaces);
    manager.informer_options(options).sharded_controller(NAME, |context| run(context, flags))
}

async fn run(context: Context, flags: Flags) -> Result<(), SyncError> {
    let home = if flags.dry_run { context.client().clone().dry_run() } else { context.client().clone() };
    let (api, queue) = (home.api_at::<Mirror>(mirrors()), context.queue(NAME, default_controller_rate_limiter()));
    let informer = context.informer(&api);
    let by_name = informer.add_index("name", |mirror| vec![mirror.spec.name.clone()])?;
    context.enqueue(&informer, &queue, |event| (!only_rewords_a_complaint(event)).then(|| event.key()))?;

    let mut places = Vec::new();
    let remote = flags.remote_kubeconfig.map(|_| (home.cluster(REMOTE), true));
    for (client, is_remote) in [(home, false)].into_iter().chain(remote) {
        for kind in [Kind::ConfigMap, Kind::Secret] {
            let api = client.api_at::<DynamicObject>(kind.resource());
            let objects = context.informer(&api);
            let by_mirror = objects.add_index("mirror", move |copy| {
                Vec::from_iter(copy.label(OWNER).filter(|_| is_at_home(copy) != is_remote).map(String::from))
            })?;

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
            places.push(Place { kind, is_remote, api, cache: objects.lister(), by_mirror });
        }
    }

    let (listed, checked) = (informer.lister(), informer.lister());
    context.add_route("/mirrors", move |_| {
        Response::new(listed.keys().iter().map(|key| key.to_string() + "\n").collect())
    });
    // One odd Mirror must not hold up a rollout. But a release that can read none should not replace one that can.
    context.add_check("mirrors decode", move || match checked.undecodable().first() {
        Some(odd) if checked.keys().is_empty() => Err(odd.to_string()),
        _ => Ok(()),
    });
    let controller = Mirrorer {
        context: context.clone(),
        events: (!flags.dry_run).then(|| context.events(NAME)),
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
        if mirror.is_deleting() && !FINALIZER.is_on(&mirror.metadata) {
            return Ok(());
        }
        if let Some(obstacle) = self.obstacle(&mirror) {
            return self.report(&mirror, &[obstacle]).await;
        }
        if mirror.is_deleting() {
            return self.report_if_failed(&mirror, self.release(&mirror).await).await;
        }
        if !mirror.spec.remote.is_empty() {
            self.add_finalizer(&mirror).await?;
        }
        self.check_that_a_missing_source_is_gone(&mirror).await?;
        let mut problems = Vec::new();
        let copied = self.make_copies(&mirror, &mut problems).await;
        let mut outcome = copied.and(self.restart_readers(&mirror).await);
        let would_wait_again = outcome.as_ref().is_err_and(got_no_answer);
        if mirror.spec.remote.is_empty() && FINALIZER.is_on(&mirror.metadata) && !would_wait_again {
            outcome = outcome.and(self.release(&mirror).await);
        }
        match &outcome {
            Err(error) if cache_was_behind(error) => return outcome,
            Err(error) => problems.push(error.to_string()),
            Ok(()) => {}
        }
        self.report(&mirror, &problems).await.and(outcome)
    }
}

impl Mirrorer {
    async fn add_finalizer(&self, mirror: &Mirror) -> Result<(), SyncError> {
        self.report_if_failed(mirror, FINALIZER.add(&self.api, &mirror.metadata).await).await
    }

    async fn report_if_failed<T>(
        &self,
        mirror: &Mirror,
        outcome: Result<T, impl Into<SyncError>>,
    ) -> Result<T, SyncError> {
        match outcome.map_err(Into::into) {
            Err(error) if !cache_was_behind(&error) => self.report(mirror, &[error.to_string()]).await.and(Err(error)),
            outcome => outcome,
        }
    }

    /// Why this process must not touch the copies of `mirror`. What it cannot see is not gone.
    fn obstacle(&self, mirror: &Mirror) -> Option<String> {
        let spec = &mirror.spec;
        let is_watched = |name: &&String| self.namespaces.iter().any(|watched| watched.is_empty() || watched == *name);
        let at_home = [&spec.from].into_iter().chain(&spec.to).filter(|_| !mirror.is_deleting());
        let needs_remote = !spec.remote.is_empty() || FINALIZER.is_on(&mirror.metadata);
        if mirror.name().len() > LONGEST_LABEL {
            Some(format!("its name is longer than {LONGEST_LABEL} characters"))
        } else if at_home.clone().chain(&spec.remote).any(String::is_empty) && !mirror.is_deleting() {
            Some("one of its namespaces has no name".into())
        } else if needs_remote && !self.places.iter().any(|place| place.is_remote) {
            Some("the operator needs --remote-kubeconfig for its remote copies".into())
        } else if !mirror.is_deleting() && self.source_of(mirror).is_some_and(|source| is_a_copy(&source)) {
            Some(format!(
                "{}/{} is itself a copy: it has {COPY_OF}, {OWNER} or a Mirror as owner",
                spec.from, spec.name
            ))
        } else {
            let unwatched = at_home.chain(&spec.remote).find(|name| !is_watched(name))?;
            Some(format!("the namespace {unwatched} is not among --namespaces"))
        }
    }

    /// Without a source, all copies are deleted. But its cache may be behind that of the Mirrors, so this asks the server.
    async fn check_that_a_missing_source_is_gone(&self, mirror: &Mirror) -> Result<(), SyncError> {
        let (spec, uid) = (&mirror.spec, mirror.identity().uid);
        let has_copies = self.places.iter().any(|place| !place.by_mirror.keys(uid).is_empty());
        let Some(home) = self.home_of(spec.kind) else { return Ok(()) };
        if has_copies && self.source_of(mirror).is_none() {
            let source = home.api.clone().namespace(&spec.from).fields(FieldSelector::name(&spec.name));
            let listed = source.list(&ListOptions::default()).await;
            if !self.report_if_failed(mirror, listed).await?.items.is_empty() {
                return Err("the cache does not show the source yet".into());
            }
            if !self.report_if_failed(mirror, self.is_current(mirror).await).await? {
                return Err("the cache does not show the Mirror's latest spec yet".into());
            }
        }
        Ok(())
    }

    fn source_of(&self, mirror: &Mirror) -> Option<Arc<DynamicObject>> {
        self.home_of(mirror.spec.kind)?.cache.get(&ObjectKey::new(&mirror.spec.from, &mirror.spec.name))
    }

    fn home_of(&self, kind: Kind) -> Option<&Place> {
        self.places.iter().find(|place| place.kind == kind && !place.is_remote)
    }

    /// Adds what stands in the way to `problems`. A copy that is refused does not hold up the others. But a cluster that
    /// does not answer is left until the retry, since each further request would wait as long again.
    async fn make_copies(&self, mirror: &Mirror, problems: &mut Vec<String>) -> Result<(), SyncError> {
        let spec = &mirror.spec;
        let source = self.source_of(mirror);
        let content = source.as_deref().map(content_of).unwrap_or_default();
        problems.extend(source.is_none().then(|| format!("there is no {}/{}", spec.from, spec.name)));
        let mut outcome = Ok(());

        for place in &self.places {
            let namespaces = if place.is_remote { &spec.remote } else { &spec.to };
            let namespaces = namespaces.iter().filter(|_| place.kind == spec.kind && source.is_some());
            let wanted = Vec::from_iter(namespaces.map(|namespace| ObjectKey::new(namespace, &spec.name)));
            for copy in place.by_mirror.get(mirror.identity().uid) {
                // The type of a Secret cannot change, so that takes a new copy.
                if !wanted.contains(&copy.key()) || copy.fields.get("type") != content.get("type") {
                    // Somebody may have taken it over since, by taking our marks off.
                    let options = DeleteOptions::default().if_same(&copy).if_unchanged(&copy);
                    match place.api.delete_if_exists(copy.key(), &options).await.map_err(SyncError::from) {
                        Err(error) if got_no_answer(&error) => return Err(error),
                        deleted => outcome = outcome.and(deleted.map(drop)),
                    }
                }
            }
            for key in &wanted {
                let written = match place.cache.get(key) {
                    None => self.create_copy(place, mirror, key, &content).await,
                    Some(other)
                        if other.label(OWNER) != Some(mirror.identity().uid)
                            || is_at_home(&other) == place.is_remote =>
                    {
                        problems.push(format!("{key} is taken"));
                        continue;
                    }
                    Some(copy) if content_of(&copy) != content => self.mend_copy(place, &copy, &content).await,
                    Some(_) => continue,
                };
                match written {
                    Err(error) if got_no_answer(&error) => return Err(error),
                    written => outcome = outcome.and(written),
                }
            }
        }
        outcome
    }

    async fn create_copy(
        &self,
        place: &Place,
        mirror: &Mirror,
        key: &ObjectKey,
        content: &Content,
    ) -> Result<(), SyncError> {
        let owned_by = Vec::from_iter((!place.is_remote).then(|| owner_reference(&mirrors(), mirror)));
        let mut labels = json!({COPY_OF: mirror.name(), OWNER: mirror.identity().uid});
        // It may take the place of an earlier one.
        if let Some(mark) = restart::mark_for(&place.api, key).await? {
            labels[RESTART_UP_TO] = mark.into();
        }
        let mut copy = Value::from(content.clone());
        copy["metadata"] =
            json!({"namespace": key.namespace(), "name": key.name(), "labels": labels, "ownerReferences": owned_by});
        if let Err(error) = place.api.create(&copy).await {
            if error.status().is_none_or(|status| status.code >= 500) {
                *self.in_doubt_until.lock().await = Instant::now() + IN_DOUBT;
            }
            return Err(error.into());
        }
        self.written.inc();
        Ok(())
    }

    async fn mend_copy(&self, place: &Place, copy: &DynamicObject, content: &Content) -> Result<(), SyncError> {
        let mut steps = Vec::new();
        if let Some(mark) = restart::mark_for(&place.api, &copy.key()).await? {
            let path = format!("/metadata/labels/{}", RESTART_UP_TO.replace('/', "~1"));
            steps.push(json!({"op": "add", "path": path, "value": mark}));
        }
        for field in CONTENT.into_iter().filter(|field| content.get(*field) != copy.fields.get(*field)) {
            steps.push(match content.get(field) {
                Some(value) => json!({"op": "add", "path": format!("/{field}"), "value": value}),
                None => json!({"op": "remove", "path": format!("/{field}")}),
            });
        }
        place.api.patch(copy.key(), &Patch::json(json!(steps)).if_unchanged(copy)).await?;
        self.written.inc();
        Ok(())
    }

    async fn restart_readers(&self, mirror: &Mirror) -> Result<(), SyncError> {
        let mut outcome = Ok(());
        for place in &self.places {
            for copy in place.by_mirror.get(mirror.identity().uid) {
                if copy.label(RESTART_UP_TO).is_some() && !self.is_current(mirror).await? {
                    return outcome;
                }
                match restart::evict_if_marked(&place.api, &copy).await {
                    Err(error) if got_no_answer(&error) => return Err(error),
                    evicted => outcome = outcome.and(evicted),
                }
            }
        }
        outcome
    }

    /// The cache may show an old spec, or a Mirror whose copies are being collected. So ask before a step that does harm.
    async fn is_current(&self, mirror: &Mirror) -> Result<bool, SyncError> {
        let listed = self.api.clone().fields(FieldSelector::name(mirror.name())).list(&ListOptions::default()).await?;
        let state = |it: &Mirror| (it.metadata.uid.clone(), it.metadata.generation, it.is_deleting());
        Ok(listed.items.iter().any(|now| state(now) == state(mirror)))
    }

    async fn release(&self, mirror: &Mirror) -> Result<(), SyncError> {
        self.remove_remote_copies(mirror).await?;
        Ok(FINALIZER.remove(&self.api, &mirror.metadata).await?)
    }

    /// Nothing will look for them once the Mirror is gone. So this asks the server, and not a cache that may be behind.
    async fn remove_remote_copies(&self, mirror: &Mirror) -> Result<(), SyncError> {
        let in_doubt_until = *self.in_doubt_until.lock().await;
        tokio::time::sleep_until(in_doubt_until).await;
        for place in self.places.iter().filter(|place| place.is_remote) {
            let copies =
                place.api.clone().labels(LabelSelector::everything().and_equals(OWNER, mirror.identity().uid)?);
            for namespace in &self.namespaces {
                let listed = copies.clone().namespace(namespace).list(&ListOptions::default()).await?;
                for copy in listed.items.into_iter().filter(|copy| !is_at_home(copy)) {
                    let options = DeleteOptions::default().if_same(&copy).if_unchanged(&copy);
                    copies.delete_if_exists(copy.key(), &options).await?;
                }
            }
        }
        Ok(())
    }

    async fn report(&self, synced: &Mirror, problems: &[String]) -> Result<(), SyncError> {
        // Read again: the caches already show what this sync wrote. Of a newer spec, the next sync will tell.
        let (key, spec_of) = (synced.key(), |it: &Mirror| (it.metadata.uid.clone(), it.metadata.generation));
        let Some(mirror) = self.mirrors.get(&key).filter(|now| spec_of(now) == spec_of(synced)) else { return Ok(()) };
        let mut status = mirror.status.clone();
        status.copies = self
            .places
            .iter()
            .map(|place| place.by_mirror.keys(mirror.identity().uid).len())
            .sum::<usize>()
            .try_into()?;
        let (reason, message) = (if problems.is_empty() { "Copied" } else { "Incomplete" }, problems.join("; "));
        let ready = condition(self.context.env(), &mirror.metadata, "Ready", problems.is_empty(), reason, &message);
        if set_condition(&mut status.conditions, ready)
            && !problems.is_empty()
            && let Some(events) = &self.events
        {
            events.warning(&ObjectRef::of(self.api.resource(), &mirror), reason, &message);
        }
        if status != mirror.status {
            self.api.patch_status(key, &Patch::merge(json!({"status": status})).if_unchanged(&mirror)).await?;
        }
        Ok(())
    }
}

fn is_a_copy(object: &DynamicObject) -> bool {
    object.label(COPY_OF).is_some() || object.label(OWNER).is_some() || is_at_home(object)
}

/// Only those at home have an owner reference. That tells them apart if both clusters are one, until orphaning takes the
/// reference away: a copy at home may then go with the remote ones.
fn is_at_home(copy: &DynamicObject) -> bool {
    copy.metadata
        .owner_references
        .iter()
        .flatten()
        .any(|owner| owner.kind == "Mirror" && owner.api_version == mirrors().api_version())
}

/// The text of an error may differ each time, as by a port. To sync for each new wording would undo the backoff.
fn only_rewords_a_complaint(event: &Event<Mirror>) -> bool {
    let Event::Updated { old, new } = event else { return false };
    let complaint =
        |it: &Mirror| it.status.conditions.iter().find(|it| it.status == "False").map(|it| it.message.clone());
    let rest = |it: &Mirror| {
        (it.metadata.uid.clone(), it.metadata.generation, it.metadata.finalizers.clone(), it.status.copies)
    };
    matches!((complaint(old), complaint(new)), (Some(before), Some(after)) if before != after) && rest(old) == rest(new)
}

/// The retry will then do better, so it is nothing for a Mirror's status.
fn cache_was_behind(error: &SyncError) -> bool {
    let error = error.cause().downcast_ref::<kubeloop::client::Error>();
    error.is_some_and(|error| error.is_conflict() || error.is_already_exists())
}

/// A 504 counts as an answer. It may come from a slow webhook, which concerns one namespace only.
fn got_no_answer(error: &SyncError) -> bool {
    error.cause().downcast_ref::<kubeloop::client::Error>().is_some_and(|error| error.failure().is_some())
}

type Content = Map<String, Value>;

fn content_of(object: &DynamicObject) -> Content {
    CONTENT.into_iter().filter_map(|field| Some((field.to_owned(), object.fields.get(field)?.clone()))).collect()
}
