//! **service-cidr** keeps the ServiceCIDR `kubernetes`, from which Services get their addresses: it creates it,
//! extends it to dual stack and marks it ready. See `docs/controllers/service-cidr.md`.
//!
//! After kube-apiserver, `pkg/controlplane/controller/defaultservicecidr`.

mod object;
mod versions;

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use object::ServiceCidr;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use kubeloop::{
    ObjectKey,
    client::{Api, Patch, Resource},
    controllers::{Context, Controller, SyncError, addresses::DualStack},
    events::{EventRecorder, ObjectRef},
    informer::Lister,
    selector::FieldSelector,
    workqueue::Exponential,
};

/// The name of the controller and its queue.
pub const NAME: &str = "service-cidr";
/// The source of its events, and its field manager.
const COMPONENT: &str = "kubernetes-service-cidr-controller";
const OBJECT: &str = "kubernetes";
const WORKERS: usize = 1;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const RESYNC: Duration = Duration::from_secs(10);

const WRITE_FAILED: &str = "KubernetesDefaultServiceCIDRError";
const TERMINATING: &str = "the ServiceCIDR is being deleted, so it gives out no addresses; \
    it stays until other ServiceCIDRs cover those that are in use";
const INCONSISTENT: &str = "KubernetesDefaultServiceCIDRInconsistent";
/// For a `Ready` condition that gives no reason of its own.
const NOT_READY: &str = "KubernetesDefaultServiceCIDRNotReady";

/// What the default ServiceCIDR should hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The ranges of Services' addresses. Their order matters.
    pub ranges: DualStack,
}

impl Config {
    /// The defaults for these ranges.
    pub fn new(ranges: DualStack) -> Self {
        Self { ranges }
    }
}

/// ServiceCIDRs, as served since Kubernetes 1.33.
pub fn service_cidrs() -> Resource {
    versions::in_version(versions::STABLE)
}

struct DefaultServiceCidr {
    context: Context,
    events: EventRecorder,
    api: Api<ServiceCidr>,
    cache: Lister<ServiceCidr>,
    wanted: Vec<String>,
    inconsistent: Latch,
    not_ready: Latch,
    is_idle: AtomicBool,
}

/// Keeps the default ServiceCIDR until the manager stops.
pub async fn run(context: Context, config: Config) -> Result<(), SyncError> {
    let context = context.with_resync(RESYNC);
    // Nearly every cluster has the stable API, so we only ask what is served once that has turned out to be missing.
    let mut resource = service_cidrs();
    loop {
        let (scope, not_served) = (context.scope(), Arc::new(Notify::new()));
        tokio::select! {
            biased;
            () = not_served.notified() => scope.stop().await,
            outcome = keep(&scope, &config, resource.clone(), not_served.clone()) => return outcome,
            // A scope does not start the informers that our caller may have asked for.
            never = context.ready().then(|()| pending()) => return never,
        }
        resource = versions::discover(&context, &resource).await;
    }
}

/// Works through one version of the API. Notifies `not_served` if the server lacks that, or drops it in an upgrade.
async fn keep(
    context: &Context,
    config: &Config,
    resource: Resource,
    not_served: Arc<Notify>,
) -> Result<(), SyncError> {
    let api = context.client().api_at(resource).fields(FieldSelector::name(OBJECT));
    let informer = context.informer(&api);
    informer.set_watch_error_handler(move |error| {
        if error.is_not_found() {
            not_served.notify_one();
        }
    })?;

    let queue = context.queue(NAME, Exponential::new(FIRST_RETRY, RESYNC));
    context.enqueue(&informer, &queue, |event| (!event.is_resync()).then(|| event.key()))?;
    // In place of the informer's resync, which would pass over an object that is missing.
    context.enqueue_periodically(&queue, ObjectKey::named(OBJECT));

    let controller = DefaultServiceCidr {
        context: context.clone(),
        events: context.events(COMPONENT),
        api,
        cache: informer.lister(),
        wanted: config.ranges.iter().map(ToString::to_string).collect(),
        inconsistent: Latch::default(),
        not_ready: Latch::default(),
        is_idle: false.into(),
    };
    context.run(controller, queue, WORKERS).await
}

impl Controller for DefaultServiceCidr {
    type Key = ObjectKey;
    /// `handle_err` then drops the key, and its periodic add brings it back.
    const MAX_RETRIES: u32 = 15;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let stored = self.cache.get(key);
        let is_terminating = stored.as_ref().is_some_and(|stored| stored.metadata.deletion_timestamp.is_some());
        if self.is_idle.swap(is_terminating, Relaxed) != is_terminating {
            self.context.set_idle(is_terminating.then_some(TERMINATING));
        }
        let Some(stored) = stored else { return self.create().await };
        self.maintain(&stored).await
    }
}

impl DefaultServiceCidr {
    async fn create(&self) -> Result<(), SyncError> {
        match self.api.create(&json!({"metadata": {"name": OBJECT}, "spec": {"cidrs": self.wanted}})).await {
            Ok(created) => {
                self.context.note(format_args!("created ServiceCIDR {OBJECT} with {}", self.wanted.join(",")));
                self.maintain(&created).await
            }
            // Someone else was quicker. Its event will bring this key back.
            Err(error) if error.is_already_exists() => Ok(()),
            Err(error) => {
                let missing = ObjectRef::named(self.api.resource(), OBJECT);
                self.events.warning(&missing, WRITE_FAILED, format_args!("cannot create it: {error}"));
                Err(error.into())
            }
        }
    }

    /// Services work with the object as it is, so a write that fails here just waits for the next resync.
    async fn maintain(&self, stored: &ServiceCidr) -> Result<(), SyncError> {
        let (about, wanted) = (ObjectRef::of(self.api.resource(), stored), self.wanted.join(","));
        self.inconsistent.reset_if(stored.cidrs() == self.wanted);
        self.not_ready.reset_if(stored.ready().status != "False");
        match next_step(stored, &self.wanted) {
            NextStep::AddSecondFamily => {
                let patch = Patch::merge(json!({"spec": {"cidrs": self.wanted}})).if_unchanged(stored);
                match self.api.patch(OBJECT, &patch).await {
                    Ok(_) => self.context.note(format_args!("extended ServiceCIDR {OBJECT} to {wanted}")),
                    // The change that we had not seen will bring this key back.
                    Err(error) if error.is_conflict() => {}
                    Err(error) => return Err(self.give_up(&about, format!("cannot extend it to {wanted}: {error}"))),
                }
            }
            // The apply is forced, so only the version keeps it off a `Ready=False` or an object that we have not seen.
            NextStep::MarkReady => {
                match self.api.patch_status(OBJECT, &self.ready_patch().if_unchanged(stored)).await {
                    Ok(_) => self.context.note(format_args!("marked ServiceCIDR {OBJECT} as ready")),
                    Err(error) if error.is_conflict() => {}
                    Err(error) => return Err(self.give_up(&about, format!("cannot mark it ready: {error}"))),
                }
            }
            NextStep::WarnInconsistent if self.inconsistent.trip(stored) => {
                let message = format!("it holds {}, but the configured ranges are {wanted}", stored.cidrs().join(","));
                self.events.warning(&about, INCONSISTENT, message);
            }
            NextStep::WarnNotReady if self.not_ready.trip(stored) => {
                let ready = stored.ready();
                let reason = if ready.reason.is_empty() { NOT_READY } else { &ready.reason };
                self.events.warning(&about, reason, format_args!("it is not ready: {}", ready.message));
            }
            NextStep::WarnInconsistent | NextStep::WarnNotReady | NextStep::Nothing => {}
        }
        Ok(())
    }

    fn give_up(&self, about: &ObjectRef, problem: String) -> SyncError {
        self.events.warning(about, WRITE_FAILED, &problem);
        SyncError::permanent(problem)
    }

    fn ready_patch(&self) -> Patch {
        let ready = json!({
            "type": "Ready",
            "status": "True",
            "message": "The default ServiceCIDR holds the configured ranges",
            "lastTransitionTime": self.context.env().timestamp(),
        });
        let body = json!({
            "apiVersion": self.api.resource().api_version(),
            "kind": self.api.resource().kind(),
            "metadata": {"name": OBJECT},
            "status": {"conditions": [ready]},
        });
        Patch::apply(COMPONENT, body).force()
    }
}

/// Lets a problem be reported once, until it clears or the object is replaced. It holds that object's UID.
#[derive(Default)]
struct Latch(Mutex<Option<String>>);

impl Latch {
    /// Whether the problem is news.
    fn trip(&self, object: &ServiceCidr) -> bool {
        let uid = &object.metadata.uid;
        std::mem::replace(&mut *self.0.lock(), uid.clone()) != *uid
    }

    fn reset_if(&self, cleared: bool) {
        self.0.lock().take_if(|_| cleared);
    }
}

enum NextStep {
    AddSecondFamily,
    MarkReady,
    WarnInconsistent,
    WarnNotReady,
    Nothing,
}

fn next_step(stored: &ServiceCidr, wanted: &[String]) -> NextStep {
    match (stored.cidrs(), wanted) {
        _ if stored.metadata.deletion_timestamp.is_some() => NextStep::Nothing,
        // The only change to the ranges that the server allows.
        ([only], [primary, _]) if only == primary => NextStep::AddSecondFamily,
        (cidrs, _) if cidrs != wanted => NextStep::WarnInconsistent,
        _ => match stored.ready().status.as_str() {
            "Unknown" => NextStep::MarkReady,
            // Whoever said so knows something that we do not.
            "False" => NextStep::WarnNotReady,
            _ => NextStep::Nothing,
        },
    }
}
