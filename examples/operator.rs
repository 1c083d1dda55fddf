//! A whole operator. Each `Website` owns a Deployment, and reports in its status whether that is available.
//!
//! It shows owners, server-side apply, conditions, a finalizer, requeueing after a delay, events and leader election.
//! Install `testdata/crds/websites.yaml`, or use `make cluster`, then `cargo run --example operator`.

use std::time::Duration;

use kubeloop::{
    client::DeleteOptions,
    k8s_openapi::{
        api::apps::v1::{Deployment, DeploymentSpec},
        apimachinery::pkg::apis::meta::v1::Condition,
    },
    operator::{CustomObject, Finalizer, condition, is_controlled_by, owner_reference, owners, set_condition},
    prelude::*,
};
use serde::Deserialize;
use serde_json::json;

const NAME: &str = "website-operator";
const FINALIZER: Finalizer = Finalizer("example.com/take-offline");
/// How long a site may be unavailable before it counts as stuck.
const PATIENCE: Duration = Duration::from_secs(120);

type Website = CustomObject<Spec, Status>;

#[derive(Deserialize)]
struct Spec {
    image: String,
    replicas: i32,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

struct Operator {
    context: Context,
    events: EventRecorder,
    queue: RateLimitingQueue<ObjectKey>,
    api: Api<Website>,
    sites: Lister<Website>,
    deployments: Lister<Deployment>,
}

pub(crate) async fn run(context: Context) -> Result<(), SyncError> {
    let resource = Resource::namespaced("example.com/v1", "Website", "websites");
    let api = context.client().api_at(resource.clone());
    let (sites, deployments) = (context.informer(&api), context.informer(&context.api::<Deployment>()));

    let queue = context.queue(NAME, default_controller_rate_limiter());
    context.enqueue(&sites, &queue, |event| [event.key()])?;
    context.enqueue(&deployments, &queue, owners(resource))?;

    let (events, sites, deployments) = (context.events(NAME), sites.lister(), deployments.lister());
    let operator = Operator { context: context.clone(), events, queue: queue.clone(), api, sites, deployments };
    context.run(operator, queue, 4).await
}

impl Controller for Operator {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        let Some(site) = self.sites.get(key) else { return Ok(()) };
        let (deployment, about) = (self.deployments.get(key), ObjectRef::of(self.api.resource(), &*site));
        let owned = deployment.as_deref().filter(|deployment| is_controlled_by(&deployment.metadata, &*site));

        if site.metadata.deletion_timestamp.is_some() {
            // `kubectl delete --cascade=orphan` asks to keep it. The garbage collector then takes our reference off it.
            if let Some(deployment) = owned.filter(|_| !Finalizer("orphan").is_on(&site.metadata)) {
                let this_one = DeleteOptions::default().if_same(deployment).if_unchanged(deployment);
                if self.context.api::<Deployment>().delete_if_exists(key, &this_one).await? {
                    self.events.normal(&about, "TakenOffline", "deleted its Deployment");
                }
            }
            return Ok(FINALIZER.remove(&self.api, &site.metadata).await?);
        }
        if deployment.is_some() && owned.is_none() {
            self.events.warning(&about, "NameTaken", "a Deployment of this name belongs to someone else");
            self.report(key).await?;
            // Retrying in five milliseconds will not help. The resync will look again.
            return Err(SyncError::permanent("the name is taken"));
        }
        FINALIZER.add(&self.api, &site.metadata).await?;

        if !owned.is_some_and(|deployment| is_as_wanted(deployment, &site.spec)) {
            if let Err(refusal) = self.context.api::<Deployment>().patch(key, &self.deployment_for(&site)).await {
                self.report(key).await?;
                return Err(refusal.into());
            }
            self.events.normal(&about, "Deployed", format_args!("{} × {}", site.spec.replicas, site.spec.image));
        }
        self.report(key).await
    }
}

impl Operator {
    fn deployment_for(&self, site: &Website) -> Patch {
        // A selector cannot change. So if the name is taken and our cache has not seen that yet, the apply fails.
        let labels = json!({"example.com/website": site.metadata.uid});
        let deployment = json!({
            "metadata": {"name": site.name(), "ownerReferences": [owner_reference(self.api.resource(), site)]},
            "spec": {
                "replicas": site.spec.replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": site.spec.image}]}},
            },
        });
        Patch::apply(NAME, deployment).force()
    }

    async fn report(&self, key: &ObjectKey) -> Result<(), SyncError> {
        // Read again: the caches already show what this sync wrote.
        let Some(site) = self.sites.get(key) else { return Ok(()) };
        let owned = self.deployments.get(key).filter(|deployment| is_controlled_by(&deployment.metadata, &*site));
        let available = owned.as_ref().and_then(|deployment| deployment.status.as_ref()?.available_replicas);
        let (available, deployed) = (available.unwrap_or(0), owned.filter(|it| is_as_wanted(it, &site.spec)));
        let is_ready = deployed.as_deref().is_some_and(is_rolled_out) && available >= site.spec.replicas;

        let (env, mut conditions) = (self.context.env(), site.status.conditions.clone());
        let unready = conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status == "False");
        let waited = unready.and_then(|since| env.now().duration_since(since.last_transition_time.0).try_into().ok());
        let reason = match PATIENCE.checked_sub(waited.unwrap_or_default()) {
            _ if is_ready => "Available",
            // No event will tell us that time has passed.
            Some(left) => {
                self.queue.add_after(key.clone(), left + Duration::from_secs(1));
                "Starting"
            }
            // A rolling update may take long, and the Deployment has a deadline of its own for that.
            None if available > 0 && deployed.as_deref().is_some_and(is_progressing) => "Updating",
            None => "Stuck",
        };
        let message = format!("{available} of {} replicas are available", site.spec.replicas);
        if set_condition(&mut conditions, condition(env, &site.metadata, "Ready", is_ready, reason, &message)) {
            self.api
                .patch_status(key, &Patch::merge(json!({"status": {"conditions": conditions}})).if_unchanged(&*site))
                .await?;
        }
        Ok(())
    }
}

/// This takes it that no admission policy rewrites the image. Where one does, compare an annotation that holds it.
fn is_as_wanted(deployment: &Deployment, wanted: &Spec) -> bool {
    // `spec` is optional in the older versions of Kubernetes. This line compiles with any.
    let Some(spec) = Option::<&DeploymentSpec>::from(&deployment.spec) else { return false };
    let mut containers = spec.template.spec.iter().flat_map(|pod| &pod.containers);
    spec.replicas == Some(wanted.replicas)
        && containers.any(|container| container.image.as_ref() == Some(&wanted.image))
}

/// During an update, the Pods of the old image still count as available.
fn is_rolled_out(deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation >= deployment.metadata.generation && status.updated_replicas == status.replicas
    })
}

/// Its rollout is neither complete, nor paused, nor given up.
fn is_progressing(deployment: &Deployment) -> bool {
    let conditions = deployment.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let mut reasons = conditions.filter_map(|condition| condition.reason.as_deref());
    !reasons.any(|reason| ["NewReplicaSetAvailable", "DeploymentPaused", "ProgressDeadlineExceeded"].contains(&reason))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let client = Client::infer().map_err(|error| error.to_string())?;
    let election = LeaderElection::new(client.default_namespace(), NAME);
    Ok(Manager::new(client).leader_election(election).controller(NAME, run).run(termination()).await?)
}
